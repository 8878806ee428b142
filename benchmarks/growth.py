"""Whether the time of some large jobs grows in proportion to their size.

    python benchmarks/growth.py [CASE ...]

Each case runs at one size and at ten times that size, and must then take at most twelve times as long.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from common import command, require

from lnr_jax.data.options import Data
from lnr_jax.data.ratings import read_ratings
from lnr_jax.data.sources import open_table

MOST = 12


def write_trials(folder: Path, levels: int, each: int) -> None:
    rng, rows = np.random.default_rng(0), levels * each
    key = rng.integers(2, size=rows)
    finish = rng.normal(0, 0.5, (rows, 2)) - np.eye(2)[key]
    columns = {"person": rng.integers(10, size=rows), "level": np.arange(rows) % levels, "stimulus": key}
    columns |= {"response": finish.argmin(1), "rt": (0.3 + np.exp(finish.min(1))).round(4)}
    pd.DataFrame(columns).to_csv(folder / "trials.csv", index=False)


def splits(folder: Path, scale: int) -> float:
    """A batch's dry run."""
    write_trials(folder, 40 * scale, 200)
    (folder / "c.yaml").write_text("data: {file: trials.csv}\nmodel: {mu: match, sigma: 1, shift: 1}")
    (folder / "batch.yaml").write_text("jobs: [{config: c.yaml, split_by: level}]")
    return command("batch", folder / "batch.yaml", "--dry-run").seconds


def sum_contrasts(folder: Path, scale: int) -> float:
    """A whole fit, until it converges."""
    write_trials(folder, 20 * scale, 100)
    model = "{mu: match + level + (1 | person), sigma: 1, contrasts: {level: sum}}"
    (folder / "c.yaml").write_text(f"data: {{file: trials.csv}}\nmodel: {model}\nreport: false")
    return command("fit", folder / "c.yaml").seconds


def reading(path: Path, options: Data) -> float:
    began = time.perf_counter()
    read_ratings(open_table(path, options), options)
    return time.perf_counter() - began


def crowd(folder: Path, scale: int) -> float:
    """Reading five ratings of each item."""
    rng, item = np.random.default_rng(0), np.repeat(np.arange(4000 * scale), 5)
    columns = {"person": rng.integers(200, size=len(item)), "item": item, "response": rng.integers(1, 6, len(item))}
    pd.DataFrame(columns).to_csv(folder / "ratings.csv", index=False)
    return reading(folder / "ratings.csv", Data(item="item", scale=[1, 5]))


def named_items(folder: Path, scale: int) -> float:
    """Reading a wide table whose items are all listed."""
    answers = pd.DataFrame(np.random.default_rng(0).integers(1, 6, (50, 200 * scale))).add_prefix("q")
    answers.to_csv(folder / "answers.csv", index=False)
    return reading(folder / "answers.csv", Data(items=list(answers), scale=[1, 5]))


CASES: dict[str, Callable[[Path, int], float]] = {x.__name__: x for x in (splits, sum_contrasts, crowd, named_items)}


def seconds_of(case: str, scale: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return CASES[case](Path(folder), scale)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"of: {', '.join(CASES)}")
    ratios = []
    for name in parser.parse_args().cases:
        small, large = (float(np.median([seconds_of(name, scale) for _ in range(3)])) for scale in (1, 10))
        ratios.append(large / small)
        print(f"{name}: {small:.3g} s, and {large:.3g} s at ten times the size: {ratios[-1]:.1f} times", flush=True)
    require(max(ratios) <= MOST, "that is too slow")
