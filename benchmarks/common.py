"""What the benchmarks share: finding the peers, and timing the command line."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
CONFIGS = HERE.parent / "configs"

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
    words = [sys.executable, "-c", "from lnr_jax.run.cli import app; app()", *map(str, arguments)]
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile() as output:
        began, environment = time.perf_counter(), os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache or empty)}
        process = subprocess.Popen(words, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - began, os.waitstatus_to_exitcode(status)
        if process.returncode not in allowed:
            output.seek(0)
            raise RuntimeError(f"lnr-jax {' '.join(words[3:])} failed:\n{output.read().decode()[-2000:]}")
    return Timing(seconds, round(usage.ru_maxrss / 2**20, 2), process.returncode)


def fit(config: Path | str, data: Path, out: Path, *options: str, **how) -> tuple[dict, Timing]:
    """Its run.json and its timing, with the report off. `config` is a file, or the name of one in configs/."""
    config = config if isinstance(config, Path) else CONFIGS / f"{config}.yaml"
    timing = command("fit", config, "--data", data, "--out", out, "--overwrite", "--set=report=false", *options, **how)
    return json.loads((out / "run.json").read_text("utf-8")), timing


def script(name: str, *arguments: object) -> object:
    """Another benchmark in a process of its own. Its last line is JSON."""
    words = [sys.executable, HERE / name, *map(str, arguments)]
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines()[-1])


def shown(row: dict) -> dict:
    """Rounded, and printed as it comes."""
    row = {name: float(f"{x:.3g}") if isinstance(x, float) else x for name, x in row.items()}
    print(", ".join(f"{name} {x}" for name, x in row.items()), file=sys.stderr, flush=True)
    return row
