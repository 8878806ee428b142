"""Time marginal maximum likelihood with standard errors beside mirt, on the same data and cores.

    python benchmarks/marginal_ml.py [--models stm grm] [--out DIR]

Needs Rscript with mirt and jsonlite. docs/benchmarks.md gives the method.
"""

import argparse
import json
import statistics
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
from common import CONFIGS, HERE, fit, require, shown
from workloads import write

import lnr_jax

REPEATS = 3
_MOST_DIFFERENCE = 0.5  # between log-likelihoods, from the two sides' quadrature


def run_mirt(model: str, data: Path) -> dict:
    began = time.perf_counter()
    output = subprocess.run(["Rscript", HERE / "mirt.R", model, data], check=True, stdout=subprocess.PIPE).stdout
    return json.loads(output) | {"process": time.perf_counter() - began}


def later_fit(model: str, data: Path) -> float:
    """From a DataFrame, as mirt's own figure is, in a process that has fitted before."""
    frame, seconds = pd.read_csv(data), []
    for _ in range(1 + REPEATS):
        began = time.perf_counter()
        lnr_jax.fit_config(CONFIGS / f"{model}.yaml", frame, progress=False)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds[1:])


def measure(out: Path, models: Sequence[str] = ("stm", "grm")) -> Iterator[dict]:
    data = write("stm", out)
    for model in models:
        records, timings = zip(*(fit(model, data, out / f"{model}-fit") for _ in range(REPEATS)), strict=True)
        peer = pd.DataFrame([run_mirt(model, data) for _ in range(REPEATS if model == "grm" else 1)])
        difference = abs(records[0]["log_likelihood"] - peer.log_likelihood[0])
        require(difference <= _MOST_DIFFERENCE, f"the log-likelihoods of {model} differ by {difference}")
        cold, later, theirs = (
            statistics.median(x.seconds for x in timings),
            later_fit(model, data),
            float(peer.seconds.median()),
        )
        row = {"workload": model, "process_s": cold, "later_fit_s": later, "peak_gb": max(x.peak_gb for x in timings)}
        row |= {"mirt_process_s": float(peer.process.median()), "mirt_fit_s": theirs}
        yield shown(row | {"ratio": theirs / cold, "later_ratio": theirs / later})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--models", nargs="+", default=["stm", "grm"])
    parser.add_argument("--out", type=Path, default=HERE / "out")
    rows = list(measure(**vars(args := parser.parse_args())))
    (args.out / "marginal_ml.json").write_text(json.dumps(rows, indent=2))
    print(pd.DataFrame(rows).to_string(index=False))


if __name__ == "__main__":
    main()
