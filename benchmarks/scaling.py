"""How time and memory grow with ten times the people or the trials, and how soon the command line answers."""

import json
import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from common import command, fit, shown
from workloads import write

# By config: the usual workload, the larger ones with their scales, and a parameter with the name of its truth.
GROWTH = {
    "race-lexical": (
        "race-lexical",
        {"people": ("race-lexical", 10), "trials": ("race-lexical-long", 1)},
        "shift",
        "psi",
    ),
    "race-irt": ("race-irt", {"people": ("race-irt", 10)}, "shift", "psi"),
    "ltrm": ("ltrm", {"people": ("ltrm", 10)}, "shift_bias", "b"),
    "stm": ("stm", {"people": ("stm", 10)}, "midpoint", "beta"),
}


def growth(configs: tuple[str, ...] = tuple(GROWTH)) -> Iterator[dict]:
    """Whole processes from an empty cache. Each converges, with a parameter's estimates near its true values."""
    for config in configs:
        usual, larger, parameter, true_name = GROWTH[config]
        timings = {}
        for more, (workload, scale) in ({"": (usual, 1)} | larger).items():
            with tempfile.TemporaryDirectory() as name:
                data = write(workload, folder := Path(name), seed=3, scale=scale)
                timings[more] = timing = fit(config, data, folder / "fit")[1]
                found = pd.read_csv(folder / "fit/summary.csv", index_col=0).filter(regex=rf"^{parameter}\[", axis=0)
                errors = (
                    found.estimate - json.loads(data.with_suffix(".truth.json").read_text())[true_name]
                ) / found.sd
            if np.sqrt(np.mean(errors**2)) > 2.5:
                raise SystemExit(f"{config} missed the true {parameter} with ten times the {more}")
            times = {
                "time_ratio": timing.seconds / timings[""].seconds,
                "memory_ratio": timing.peak_gb / timings[""].peak_gb,
            }
            yield shown(
                {"workload": config, "ten_times": more, "process_s": timing.seconds, "peak_gb": timing.peak_gb} | times
            )


def start_up() -> Iterator[dict]:
    with tempfile.TemporaryDirectory() as name:
        (config := Path(name) / "typo.yaml").write_text("model: {sigmma: 1}")
        for title, arguments, status in (("--help", ["--help"], 0), ("a mistake in a config", ["fit", config], 2)):
            seconds = statistics.median(command(*arguments, allowed=(status,)).seconds for _ in range(5))
            yield shown({"work": title, "process_s": seconds})
