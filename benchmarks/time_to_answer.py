"""Time lnr_jax and its peers, one after another, on the same data and cores.

    python benchmarks/time_to_answer.py [--workloads NAME ...] [--peers NAME ...] [--methods auto gibbs] [--out DIR]

Prints a table and writes results.json. docs/benchmarks.md gives the metric and the peers' set-up.
"""

import argparse
import json
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from common import HERE, check_workload, fit, require, rows_of, script, shown
from workloads import write

# Chains, warm-up and draws. The shortened runs favour the peer.
PEER_SETTINGS = {
    ("race-irt", "numpyro"): (4, 1000, 1000),
    ("race-irt", "stan"): (4, 1000, 1000),
    ("race-lexical", "numpyro"): (2, 500, 1000),
    ("race-lexical", "stan"): (1, 300, 500),
    ("race-lexical-ar", "plain-gibbs"): (2, 1000, 15_000),
    ("race-lexical-ar-strong", "plain-gibbs"): (2, 1000, 15_000),
    ("ltrm", "numpyro"): (4, 1000, 1000),
    ("ltrm", "jags"): (2, 500, 2000),
    ("mc-ltrm", "jags"): (1, 100, 200),
    ("stm-small", "numpyro"): (4, 1000, 1000),
    ("stm-small", "stan"): (4, 1000, 1000),
    ("stm", "numpyro"): (2, 500, 1000),
}
WORKLOADS, PEERS = (list(dict.fromkeys(names)) for names in zip(*PEER_SETTINGS, strict=True))
_RATIOS = {"ratio": "time_to_answer_s", "ratio_to_our_warm": "warm_answer_s"}  # a peer is always cold
_MOST_Z, _RELIABLE_ESS = 5, 50  # a peer with fewer effective draws does not know its own error
CONFIGS = {"race-lexical-ar-strong": "race-lexical-ar", "stm": "stm-bayes", "stm-small": "stm-bayes"}
# A parameter to compare, by the start of the workload's name: ours, and the peers'.
COMPARED = {
    "race": ("shift", "psi"),
    "stm": ("discrimination", "a"),
    "ltrm": ("scale_bias", "a"),
    "mc": ("scale_bias", "a"),
}


def run_peer(peer: str, workload: str, data: Path, out: Path, shorten: int) -> dict:
    chains, warmup, draws = PEER_SETTINGS[workload, peer]
    options = f"--chains={chains}", f"--warmup={warmup // shorten}", f"--draws={draws // shorten}"
    return script("peers.py", peer, workload, data, out, *options)


def run_ours(workload: str, data: Path, out: Path, method: str, seed: int, cache: Path | None, *more: str) -> dict:
    options = *more, f"--seed={seed}", f"--set=inference.method={method}"
    record, timing = fit(CONFIGS.get(workload, workload), data, out, *options, cache=cache)
    check_workload(data, out)
    sampling, ess = record["seconds"]["sampling"], record["diagnostics"]["min_ess_bulk"]
    return {
        "workload": workload,
        "engine": f"lnr_jax {method}",
        "time_to_answer_s": timing.seconds - sampling + sampling * 400 / ess,
        "process_s": timing.seconds,
        "sampling_s": sampling,
        "min_ess": round(ess),
        "peak_gb": timing.peak_gb,
    }


def cold_and_warm(workload: str, data: Path, out: Path, method: str, repeats: int) -> dict:
    """Medians. Each warm run has new data of the same shape, and the cache that one cold run left."""
    cold, warm = [], []
    for seed in range(repeats):
        with tempfile.TemporaryDirectory() as name:
            cold.append(run_ours(workload, data, out, method, seed, cache := Path(name) / "cache"))
            other = write(workload, Path(name), seed=2 + seed)
            warm.append(run_ours(workload, other, Path(name) / "fit", method, seed, cache))
    cold, warm = (sorted(runs, key=lambda run: run["time_to_answer_s"])[repeats // 2] for runs in (cold, warm))
    return cold | {"warm_answer_s": warm["time_to_answer_s"], "warm_process_s": warm["process_s"]}


def check_agreement(workload: str, ours: Path, theirs: Path) -> float | str:
    """The largest difference between posterior means, in joint Monte Carlo errors."""
    mine, peer = map(rows_of, (ours / "summary.csv", theirs), COMPARED[workload.partition("-")[0]])
    error = np.hypot(mine.sd.to_numpy() / np.sqrt(mine.ess_bulk.to_numpy()), peer.mcse_mean.to_numpy())
    z = np.abs((mine.estimate.to_numpy() - peer["mean"].to_numpy()) / error)[peer.ess_bulk > _RELIABLE_ESS]
    require(z <= _MOST_Z, f"{theirs.name} and lnr_jax differ by {z.max(initial=0):.1f} Monte Carlo errors")
    return round(float(z.max()), 1) if len(z) else "too few draws"


def measure(
    out: Path, workloads: Sequence[str], peers: Sequence[str] = PEERS, methods: Sequence[str] = ("auto",),
    repeats: int = 3, shorten: int = 1,
) -> Iterator[dict]:  # fmt: skip
    for workload in workloads:
        data, folder = write(workload, out), out / f"{workload}-fit"
        for method in reversed(methods):
            yield shown(ours := cold_and_warm(workload, data, folder, method, repeats))
        for peer in (peer for peer in peers if (workload, peer) in PEER_SETTINGS):
            row = run_peer(peer, workload, data, out, shorten)
            z = check_agreement(workload, folder, out / f"{workload}.{peer}.csv")
            row = {name: row[name] for name in ("workload", "engine", "time_to_answer_s", "sampling_s", "min_ess")}
            ratios = {name: row["time_to_answer_s"] / ours[x] for name, x in _RATIOS.items()}
            yield shown(row | ratios | {"largest_z": z})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workloads", nargs="+", default=WORKLOADS)
    parser.add_argument("--peers", nargs="*", default=PEERS)
    parser.add_argument("--methods", nargs="+", default=["auto"], help="our engines; ratios refer to the first")
    parser.add_argument("--repeats", type=int, default=3, help="our runs, of which the median is reported")
    parser.add_argument("--shorten", type=int, default=1, help="divides the peers' runs, which favours them")
    parser.add_argument("--out", type=Path, default=HERE / "out")
    rows = list(measure(**vars(args := parser.parse_args())))
    (args.out / "results.json").write_text(json.dumps(rows, indent=2))
    print(pd.DataFrame(rows).to_string(index=False, na_rep=""))


if __name__ == "__main__":
    main()
