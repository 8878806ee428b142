"""Settings for the processes that are ours alone: the command line and a batch's workers."""

import atexit
import gc
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lnr_jax.errors import InputError


def set_up_process() -> None:
    """Before JAX is imported."""
    # Imports and tracing make millions of lasting objects; scanning them, at exit too, would cost a second.
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lnr-jax"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


@contextmanager
def interruptible() -> Iterator[None]:
    """A polite kill, such as a scheduler's, acts as Ctrl-C does, so that progress is saved."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def join_processes(coordinator: str | None, processes: int | None, process: int | None) -> bool:
    """What is not given, JAX takes from SLURM or MPI. Returns whether this process is the first."""
    import jax

    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    try:
        # JAX would otherwise listen on every network, whichever address is named.
        jax.distributed.initialize(coordinator, processes, process, coordinator_bind_address=coordinator)
    except (ValueError, IndexError, RuntimeError) as error:
        raise InputError(
            f"cannot join the other processes ({str(error).strip().removesuffix('.')}). Start them with srun or "
            "mpirun, or give each --coordinator HOST:PORT, --processes and --process."
        ) from None
    return jax.process_index() == 0
