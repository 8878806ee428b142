"""Settings for the processes that are ours alone: the command line and a batch's workers."""

import atexit
import gc
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from lnr_jax.errors import InputError
from lnr_jax.run.cache import use_cache

type Handler = Callable[[int, FrameType | None], object]


def set_up_process() -> None:
    """Prepare the process for fitting. Call it before JAX is imported."""
    # Imports and tracing make millions of lasting objects; scanning them, at exit too, would cost a second.
    gc.set_threshold(200_000, 20, 100)
    atexit.register(gc.freeze)
    use_cache()


def _is_stopping() -> bool:
    """Whether this thread is cleaning up after an interrupt or a call to exit."""
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt | SystemExit):
        error = error.__context__
    return error is not None


def unless_stopping(handler: Handler) -> Handler:
    """A signal handler that does not break into the saving that an earlier signal began."""
    return lambda number, frame: None if _is_stopping() else handler(number, frame)


def _ignore(*_: object) -> None:
    """Unlike SIG_IGN, this is not passed on to child processes."""


@contextmanager
def interruptible() -> Iterator[None]:
    """A polite kill, such as a scheduler's, acts as Ctrl-C does, so that progress is saved.

    It often comes twice: `timeout` sends it to the process, and then to its group. So once it has come, it is
    ignored during the clean-up and afterwards, while the process leaves.
    """
    afterwards = signal.getsignal(signal.SIGTERM)

    def interrupt(*_: object) -> None:
        nonlocal afterwards
        afterwards = _ignore
        raise KeyboardInterrupt

    try:
        signal.signal(signal.SIGTERM, unless_stopping(interrupt))
        yield
    finally:
        signal.signal(signal.SIGTERM, afterwards)


def join_processes(coordinator: str | None, processes: int | None, process: int | None) -> bool:
    """What is not given, JAX takes from SLURM or MPI. Returns whether this process is the first."""
    import jax

    jax.config.update("jax_enable_preemption_service", False)  # it would swallow SIGTERM
    # Only the first process writes the cache. If it alone found a program there, the others would wait for it to
    # take its share in tuning that program's kernels.
    jax.config.update("jax_enable_compilation_cache", False)
    try:
        # JAX would otherwise listen on every network, whichever address is named.
        jax.distributed.initialize(coordinator, processes, process, coordinator_bind_address=coordinator)
    except (ValueError, IndexError, RuntimeError) as error:
        raise InputError(
            f"cannot join the other processes ({str(error).strip().removesuffix('.')}). Start them with srun or "
            "mpirun, or give each --coordinator HOST:PORT, --processes and --process."
        ) from None
    return jax.process_index() == 0
