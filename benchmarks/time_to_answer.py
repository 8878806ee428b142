"""Time lnr_jax and its peers, one after another, on the same data and cores.

    python benchmarks/time_to_answer.py [--workloads NAME ...] [--peers NAME ...] [--methods auto gibbs] [--out DIR]

Prints a table and writes results.json. docs/benchmarks.md gives the metric and the peers' set-up.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

HERE = Path(__file__).parent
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
    warmup, draws = warmup // shorten, draws // shorten
    options = [f"--chains={chains}", f"--warmup={warmup}", f"--draws={draws}"]
    command = [sys.executable, HERE / "peers.py", peer, workload, data, out, *options]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1])


def run_cold(config: str, data: Path, out: Path, *options: str) -> tuple[dict, float, float]:
    """The whole process, from an empty compilation cache: its run.json, seconds and peak gigabytes."""
    command = [Path(sys.executable).with_name("lnr-jax"), "fit", HERE.parent / "configs" / f"{config}.yaml", *options]
    with tempfile.TemporaryDirectory() as cache:
        began = time.perf_counter()
        process = subprocess.Popen(
            [*command, f"--data={data}", f"--out={out}", "--set=report=false", "--overwrite", "--quiet"],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": cache},
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(process.pid, 0)
        wall = time.perf_counter() - began
    if status:
        raise SystemExit(f"lnr-jax did not converge on {data}; see {out}")
    return json.loads((out / "run.json").read_text()), wall, round(usage.ru_maxrss / 2**20, 2)


def run_ours(workload: str, data: Path, out: Path, method: str, seed: int) -> dict:
    options = f"--seed={seed}", f"--set=inference.method={method}"
    record, wall, peak = run_cold(CONFIGS.get(workload, workload), data, out, *options)
    sampling, ess = record["seconds"]["sampling"], record["diagnostics"]["min_ess_bulk"]
    return {
        "engine": f"lnr_jax {method}",
        "workload": workload,
        "setup_s": round(wall - sampling, 1),
        "sampling_s": round(sampling, 1),
        "min_ess": round(ess),
        "time_to_answer_s": round(wall - sampling + sampling * 400 / ess, 2),
        "peak_gb": peak,
    }


def largest_disagreement(workload: str, ours: Path, theirs: Path) -> float:
    """Between posterior means, in joint Monte Carlo errors: a timing counts only with the right answer."""
    files, names = (ours / "summary.csv", theirs), COMPARED[workload.partition("-")[0]]
    mine, peer = (
        pd.read_csv(f, index_col=0).filter(regex=rf"^{n}\[", axis=0) for f, n in zip(files, names, strict=True)
    )
    error = np.hypot(mine.sd.to_numpy() / np.sqrt(mine.ess_bulk.to_numpy()), peer.mcse_mean.to_numpy())
    return round(float(np.abs((mine.estimate.to_numpy() - peer["mean"].to_numpy()) / error).max()), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workloads", nargs="+", default=list(dict.fromkeys(name for name, _ in PEER_SETTINGS)))
    parser.add_argument("--peers", nargs="*", default=["numpyro", "stan", "jags", "plain-gibbs"])
    parser.add_argument("--methods", nargs="+", default=["auto"], help="our engines; ratios refer to the first")
    parser.add_argument("--repeats", type=int, default=3, help="our runs, of which the median is reported")
    parser.add_argument("--shorten", type=int, default=1, help="divides the peers' runs, which favours them")
    parser.add_argument("--out", type=Path, default=HERE / "out")
    args = parser.parse_args()
    rows = []
    for workload in args.workloads:
        subprocess.run([sys.executable, HERE / "workloads.py", workload, args.out], check=True)
        data, folder = args.out / f"{workload}.csv", args.out / f"{workload}-fit"
        for method in reversed(args.methods):
            runs = [run_ours(workload, data, folder, method, seed) for seed in range(args.repeats)]
            times = [run["time_to_answer_s"] for run in runs]
            rows.append(ours := runs[times.index(statistics.median_high(times))] | {"all_times_s": times})
        for peer in (peer for peer in args.peers if (workload, peer) in PEER_SETTINGS):
            row = run_peer(peer, workload, data, args.out, args.shorten)
            row["times_ours"] = round(row["time_to_answer_s"] / ours["time_to_answer_s"], 1)
            row["largest_z"] = largest_disagreement(workload, folder, args.out / f"{workload}.{peer}.csv")
            rows.append(row)
        (args.out / "results.json").write_text(json.dumps(rows, indent=2))
    shown = [
        "workload",
        "engine",
        "setup_s",
        "sampling_s",
        "min_ess",
        "time_to_answer_s",
        "times_ours",
        "largest_z",
        "peak_gb",
    ]
    print(pd.DataFrame(rows).reindex(columns=shown).to_string(index=False, na_rep=""))


if __name__ == "__main__":
    main()
