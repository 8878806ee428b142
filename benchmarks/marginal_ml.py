"""Time marginal maximum likelihood with standard errors beside mirt, on the same data and cores.

    python benchmarks/marginal_ml.py [--models stm grm] [--out DIR]

Needs Rscript with mirt and jsonlite. docs/benchmarks.md gives the method.
"""

import argparse
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
from time_to_answer import HERE, run_cold

import lnr_jax

REPEATS = 3


def run_mirt(model: str, data: Path) -> dict:
    began = time.perf_counter()
    output = subprocess.run(["Rscript", HERE / "mirt.R", model, data], check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output) | {"process": time.perf_counter() - began}


def later_fit(model: str, data: Path) -> float:
    """From a DataFrame, as mirt's own figure is, in a process that has fitted before."""
    frame, seconds = pd.read_csv(data), []
    for _ in range(1 + REPEATS):
        began = time.perf_counter()
        lnr_jax.fit_config(HERE.parent / "configs" / f"{model}.yaml", frame, progress=False)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["stm", "grm"])
    parser.add_argument("--out", type=Path, default=HERE / "out")
    args = parser.parse_args()
    subprocess.run([sys.executable, HERE / "workloads.py", "stm", args.out], check=True)
    data, rows = args.out / "stm.csv", {}
    for model in args.models:
        records, walls, peaks = zip(
            *(run_cold(model, data, args.out / f"{model}-fit") for _ in range(REPEATS)), strict=True
        )
        peers = pd.DataFrame([run_mirt(model, data) for _ in range(REPEATS if model == "grm" else 1)])
        cold, later = statistics.median(walls), later_fit(model, data)
        rows[model] = {
            "lnr_jax, whole process, s": cold,
            "lnr_jax, a later fit, s": later,
            "lnr_jax, peak GB": max(peaks),
            "mirt, whole process, s": peers.process.median(),
            "mirt, fit alone, s": peers.seconds.median(),
            "mirt's process / ours": peers.process.median() / cold,
            "mirt's fit alone / our process": peers.seconds.median() / cold,
            "mirt's fit alone / our later fit": peers.seconds.median() / later,
            "difference in log-likelihood": records[0]["log_likelihood"] - peers.log_likelihood[0],
        }
    (args.out / "marginal_ml.json").write_text(json.dumps(rows, indent=2))
    print(pd.DataFrame(rows).round(3).to_string())


if __name__ == "__main__":
    main()
