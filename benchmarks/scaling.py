"""How time and memory grow with ten times the people or the trials, and how soon the command line answers."""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path

from common import check_workload, command, fit, shown
from workloads import write

# By workload: the larger ones, with their scales.
GROWTH = {
    "race-lexical": {"people": ("race-lexical", 10), "trials": ("race-lexical-long", 1)},
    "race-irt": {"people": ("race-irt", 10)},
    "ltrm": {"people": ("ltrm", 10)},
    "stm": {"people": ("stm", 10)},
}


def growth() -> Iterator[dict]:
    """Whole processes from an empty cache, until converged."""
    for usual, larger in GROWTH.items():
        timings = {}
        for more, (workload, scale) in ({"": (usual, 1)} | larger).items():
            with tempfile.TemporaryDirectory() as name:
                data = write(workload, folder := Path(name), seed=3, scale=scale)
                timings[more] = timing = fit(usual, data, folder / "fit")[1]
                check_workload(data, folder / "fit")
            row = {"workload": usual, "ten_times": more, "process_s": timing.seconds, "peak_gb": timing.peak_gb}
            time_ratio, memory_ratio = timing.seconds / timings[""].seconds, timing.peak_gb / timings[""].peak_gb
            yield shown(row | {"time_ratio": time_ratio, "memory_ratio": memory_ratio})


def start_up() -> Iterator[dict]:
    with tempfile.TemporaryDirectory() as name:
        (config := Path(name) / "typo.yaml").write_text("model: {sigmma: 1}")
        for title, arguments, status in (("--help", ["--help"], 0), ("a mistake in a config", ["fit", config], 2)):
            seconds = statistics.median(command(*arguments, allowed=(status,)).seconds for _ in range(5))
            yield shown({"work": title, "process_s": seconds})
