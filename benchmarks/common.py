"""What the benchmarks share: finding the peers, timing the command line, and checking answers."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from lnr_jax.machine import cores

HERE = Path(__file__).parent
CONFIGS = HERE.parent / "configs"
# A child reports its own peak memory, since the figure that its parent can read starts at the parent's.
_MEASURED = """
import atexit; atexit.register(lambda: print(open("/proc/self/status").read()))
from lnr_jax.run.cli import app; app()
"""

if (_peers := Path(os.environ.get("PEERS", HERE / "out/peers")).absolute()).exists():
    os.environ["PATH"] += f"{os.pathsep}{_peers / 'bin'}"
    os.environ.setdefault("CMDSTAN", str(_peers / "bin/cmdstan"))
    for _compiler in _peers.glob("bin/*-conda-linux-gnu-g++"):
        os.environ.setdefault("CXX", str(_compiler))


class Timing(NamedTuple):
    seconds: float
    peak_gb: float
    status: int


def command(*arguments: object, cache: Path | None = None, allowed: tuple[int, ...] = (0,)) -> Timing:
    """`lnr-jax` as a whole process, from an empty compilation cache unless one is given."""
    words = [sys.executable, "-c", _MEASURED, *map(str, arguments)]
    with tempfile.TemporaryDirectory() as empty:
        began, environment = time.perf_counter(), os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache or empty)}
        process = subprocess.run(words, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - began
    if process.returncode not in allowed:
        raise RuntimeError(f"lnr-jax {' '.join(words[3:])} failed:\n{process.stderr[-2000:]}")
    peak_kb = int(process.stdout.rpartition("VmHWM:")[2].split()[0])
    return Timing(seconds, round(peak_kb / 2**20, 2), process.returncode)


def fit(config: Path | str, data: Path, out: Path, *options: str, **how) -> tuple[dict, Timing]:
    """Its run.json and its timing, with the report off. `config` is a file, or the name of one in configs/."""
    config = config if isinstance(config, Path) else CONFIGS / f"{config}.yaml"
    timing = command("fit", config, "--data", data, "--out", out, "--overwrite", "--set=report=false", *options, **how)
    return json.loads((out / "run.json").read_text("utf-8")), timing


def require(holds: object, complaint: str) -> None:
    if not np.all(holds):
        raise SystemExit(complaint)


def rows_of(summary: Path, parameter: str) -> pd.DataFrame:
    return pd.read_csv(summary, index_col=0).filter(regex=rf"^{parameter}(\[|$)", axis=0)


def require_truth(summary: pd.DataFrame, truth: object, what: object) -> None:
    """Estimates lie within their sds of the true values and follow them, which draws from the prior would not."""
    errors = (summary.estimate.to_numpy() - truth) / summary.sd.to_numpy()
    follows = np.corrcoef(summary.estimate, truth)[0, 1] > 0.5
    require(follows and np.sqrt(np.mean(errors**2)) < 2.5, f"the fit of {what} misses the true values")


def check_workload(data: Path, out: Path) -> None:
    truth = json.loads(data.with_suffix(".truth.json").read_text())
    name, ours = next(x for x in (("psi", "shift"), ("b", "shift_bias"), ("beta", "midpoint")) if x[0] in truth)
    require_truth(rows_of(out / "summary.csv", ours), truth[name], data.name)


def print_calls(call: Callable[[int], object], made: int, standing_for: int, batched: float) -> None:
    """Separate calls beside a batch's seconds: in turn, and then one a core. The first call only warms the cache."""
    call(0)
    for at_once in (1, cores()):
        began = time.perf_counter()
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(call, range(made)))
        whole = (time.perf_counter() - began) * standing_for / made
        print(f"  as calls, {at_once} at a time: {whole:.0f} s, {whole / batched:.1f} times as long", flush=True)


def script(name: str, *arguments: object) -> object:
    """Another benchmark in a process of its own. Its last line is JSON."""
    words = [sys.executable, HERE / name, *map(str, arguments)]
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1])


def shown(row: dict) -> dict:
    """Rounded, and printed as it comes."""
    row = {name: float(f"{x:.3g}") if isinstance(x, float) else x for name, x in row.items()}
    print(", ".join(f"{name} {x}" for name, x in row.items()), file=sys.stderr, flush=True)
    return row
