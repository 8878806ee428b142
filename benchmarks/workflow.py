"""Time the report at the papers' sizes, and a recovery study against as many separate fits.

python benchmarks/workflow.py [--reports WORKLOAD ...] [--recoveries CONFIG ...] [--separate N]
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import CONFIGS, command, print_calls, require
from workloads import WORKLOADS

REPLICATES = 100


def timed(cache: Path, *arguments: object) -> float:
    return command(*arguments, "--overwrite", cache=cache).seconds


def time_report(name: str, folder: Path) -> None:
    """What the report and its predictive draws add to a fit, from an empty compilation cache."""
    WORKLOADS[name](np.random.default_rng(1), 1.0)[0].to_csv(data := folder / "data.csv", index=False)
    whole = timed(folder / name, "fit", CONFIGS / f"{name}.yaml", "--data", data, "--out", out := folder / "fit")
    require("could not be drawn" not in (out / "report.html").read_text("utf-8"), f"a picture of {name} failed")
    seconds = json.loads((out / "run.json").read_text("utf-8"))["seconds"]
    print(f"{name}: report {seconds['report']:.1f} s, writing {seconds['writing']:.1f} s, of {whole:.1f} s", flush=True)


def time_recovery(name: str, folder: Path, separate: int) -> None:
    """The separate fits are favoured: no report, a warm cache, and their data come free."""
    config, study = CONFIGS / f"{name}.yaml", folder / "study"
    batched = timed(folder / f"cold-{name}", "recover", config, "--out", study, "--replicates", REPLICATES)
    require(pd.read_csv(study / "recovery.csv").coverage.median() > 0.85, f"{name}'s intervals miss the truth")
    print(f"{name}: {REPLICATES} replicates in {batched:.0f} s", flush=True)
    for seed in range(separate):
        timed(folder / "warm", "simulate", config, "--out", folder / f"{seed}.csv", "--seed", seed)

    def call(seed: int) -> None:
        data, out = folder / f"{seed}.csv", folder / f"fit-{seed}"
        timed(folder / "warm", "fit", config, "--data", data, "--out", out, "--set=report=false")

    print_calls(call, separate, REPLICATES, batched)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", nargs="*", default=["race-irt", "race-lexical", "ltrm", "mc-ltrm", "stm"])
    parser.add_argument("--recoveries", nargs="*", default=["race-irt", "ltrm", "stm"])
    parser.add_argument("--separate", type=int, default=4, help="fits whose mean time stands for 100")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in args.reports:
            time_report(name, Path(folder))
        for name in args.recoveries:
            time_recovery(name, Path(folder), args.separate)


if __name__ == "__main__":
    main()
