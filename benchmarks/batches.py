"""Time 200 small fits as one batch, and as separate calls of `lnr-jax fit`.

python benchmarks/batches.py [WORKLOAD ...] [--separate N] [--together N]
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import CONFIGS, command, print_calls, require
from workloads import WORKLOADS

FITS = 200


def one_person(rng: np.random.Generator) -> pd.DataFrame:
    key = np.arange(300) % 2
    finish = rng.normal(-0.1, 0.15) - rng.uniform(0.5, 0.9) * np.eye(2)[key] + 0.5 * rng.normal(size=(300, 2))
    rt = rng.uniform(0.2, 0.35) + np.exp(finish.min(1))
    return pd.DataFrame({"person": 1, "stimulus": key, "response": finish.argmin(1), "rt": rt.round(4)})


SMALL = {
    "race": (CONFIGS / "race.yaml", one_person),
    "stm": (CONFIGS / "stm.yaml", lambda rng: WORKLOADS["stm"](rng, 250 / 12_003)[0]),
}


def run(cache: Path, *arguments: object) -> None:
    command(*arguments, "--set=report=false", cache=cache, allowed=(0, 3))


def measure(name: str, folder: Path, fits: int, separate: int, together: int | None) -> None:
    """The batch starts from an empty compilation cache, and the separate calls from the one that it leaves."""
    (config, make), rng, cache = SMALL[name], np.random.default_rng(1), folder / "cache"
    for i in range(fits):
        make(rng).to_csv(folder / f"{i}.csv", index=False)
    batch = {"jobs": [{"config": str(config), "data": "*.csv"}], "together": together}
    (folder / "batch.yaml").write_text(json.dumps(batch))
    began = time.perf_counter()
    run(cache, "batch", folder / "batch.yaml", "--out", folder / "batch")
    batched, jobs = time.perf_counter() - began, pd.read_csv(folder / "batch/jobs.csv", index_col="data")

    def call(i: int) -> None:
        run(cache, "fit", config, "--data", folder / f"{i}.csv", "--out", out := folder / f"fit-{i}", "--overwrite")
        ours, alone = (pd.read_csv(x / "summary.csv") for x in (folder / "batch" / jobs.job[f"{i}.csv"], out))
        close = (ours.estimate - alone.estimate).abs() <= 0.3 * alone.sd.fillna(0) + 1e-9
        require(close, f"the batch and the call disagree on {i}.csv")

    print(
        f"{name}: {fits} fits as a batch in {batched:.0f} s, {(jobs.status == 'converged').sum()} converged", flush=True
    )
    print_calls(call, separate, fits, batched)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(SMALL))
    parser.add_argument("--fits", type=int, default=FITS)
    parser.add_argument("--separate", type=int, default=FITS, help="calls whose mean time stands for all")
    parser.add_argument("--together", type=int, help="fits to vmap together")
    args = parser.parse_args()
    for name in args.workloads:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder), args.fits, min(args.separate, args.fits), args.together)


if __name__ == "__main__":
    main()
