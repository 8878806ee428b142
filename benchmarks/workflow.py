"""Time the report at the papers' sizes, and a recovery study against as many separate fits.

python benchmarks/workflow.py [--reports WORKLOAD ...] [--recoveries CONFIG ...] [--separate N]
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import numpy as np
from common import CONFIGS, command
from workloads import WORKLOADS

REPLICATES = 100


def timed(cache: Path, *arguments: object) -> float:
    return command(*arguments, "--overwrite", cache=cache).seconds


def time_report(name: str, folder: Path) -> None:
    """What the report and its predictive draws add to a fit, from an empty compilation cache."""
    WORKLOADS[name](np.random.default_rng(1), 1.0)[0].to_csv(data := folder / "data.csv", index=False)
    whole = timed(folder / name, "fit", CONFIGS / f"{name}.yaml", "--data", data, "--out", out := folder / "fit")
    if "could not be drawn" in (out / "report.html").read_text("utf-8"):
        raise SystemExit(f"a picture of {name} failed")
    seconds = json.loads((out / "run.json").read_text("utf-8"))["seconds"]
    print(f"{name}: report {seconds['report']:.1f} s, writing {seconds['writing']:.1f} s, of {whole:.1f} s", flush=True)


def time_recovery(name: str, folder: Path, separate: int) -> None:
    """The separate fits are favoured: no report, a warm cache, and their data come free."""
    config, data, fits = CONFIGS / f"{name}.yaml", folder / "data.csv", []
    for seed in range(1 + separate):
        timed(folder / "simulate", "simulate", config, "--out", data, "--seed", seed)
        fits.append(
            timed(folder / "warm", "fit", config, "--data", data, "--out", folder / "fit", "--set=report=false")
        )
    batched = timed(folder / f"cold-{name}", "recover", config, "--out", folder / "study", "--replicates", REPLICATES)
    each = statistics.mean(fits[1:])
    print(
        f"{name}: {batched:.0f} s batched, {each:.1f} s a fit; {batched / each / REPLICATES:.3f} of the cost",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reports", nargs="*", default=["race-irt", "race-lexical", "ltrm", "mc-ltrm", "stm"])
    parser.add_argument("--recoveries", nargs="*", default=["race-irt", "ltrm", "stm"])
    parser.add_argument("--separate", type=int, default=3, help="fits whose mean time stands for 100")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name in args.reports:
            time_report(name, Path(folder))
        for name in args.recoveries:
            time_recovery(name, Path(folder), args.separate)


if __name__ == "__main__":
    main()
