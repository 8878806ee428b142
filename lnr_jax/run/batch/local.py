"""A worker process for each device of this machine."""

import _thread
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from importlib.metadata import entry_points
from typing import Any, Self

import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor, cpu_count
from loky.backend import get_context

from lnr_jax.machine import memory
from lnr_jax.run.batch import worker
from lnr_jax.run.batch.jobs import Job
from lnr_jax.run.batch.worker import Reply
from lnr_jax.run.process import interruptible, set_up_process

ATTEMPTS = 3
DIED = f"its worker died {ATTEMPTS} times, as happens when memory runs out. Give it more, or use fewer workers."
CPU_ONLY = {"JAX_PLATFORMS": "cpu"}
_WORKER_BYTES = 4e9
_SAVING_SECONDS = 60  # that an interrupted worker gets
_WAKING_SECONDS = 0.5  # Windows notices Ctrl-C only between waits


def _end_with(launcher: int) -> None:
    """A worker must not outlive its launcher, and keep a job's folder from the next one."""
    with suppress(psutil.Error):
        psutil.Process(launcher).wait()
    os._exit(1)


def _interrupt_at(request: Any) -> None:
    """A worker sends itself SIGTERM, since on Windows one from another process would kill it outright."""
    request.acquire()
    while True:  # its work may not have begun yet
        if hasattr(signal, "pthread_kill"):  # a real signal also ends a wait for other threads
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
        else:
            _thread.interrupt_main(signal.SIGTERM)
        time.sleep(_WAKING_SECONDS)


def _start_worker(launcher: int, stop_request: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the launcher passes Ctrl-C on
    threading.Thread(target=_end_with, args=[launcher], daemon=True).start()
    threading.Thread(target=_interrupt_at, args=[stop_request], daemon=True).start()
    set_up_process()


def _call(function: Callable, *arguments: Any) -> Any:
    with interruptible():
        return function(*arguments)


class _Worker:
    """A pool of one, since a death would stop all the others in a larger pool."""

    def __init__(self, environment: dict[str, str]) -> None:
        # loky takes compiled code for a leak, and would keep replacing the process.
        self._environment = environment | {"LOKY_MAX_MEMORY_LEAK_SIZE": str(2 * _WORKER_BYTES)}
        self._pool: ProcessPoolExecutor | None = None
        self._stop_request: Any = None  # a semaphore, since setting an event waits for a process that may have died

    def submit(self, function: Callable, *arguments: Any) -> Future:
        if self._pool is not None:
            with suppress(BrokenProcessPool):
                return self._pool.submit(_call, function, *arguments)
        self._stop_request = get_context().Semaphore(0)
        self._pool = ProcessPoolExecutor(
            1, initializer=_start_worker, initargs=(os.getpid(), self._stop_request), env=self._environment
        )
        return self._pool.submit(_call, function, *arguments)

    def interrupt(self) -> None:
        self._stop_request.release()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
        self._pool = self._stop_request = None


def visible_gpus() -> list[str]:
    """Return the GPUs as CUDA_VISIBLE_DEVICES names them.

    Another process looks, since JAX holds on to what it finds.
    """
    if not entry_points(group="jax_plugins"):
        return []
    scout = _Worker({"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    try:
        count = scout.submit(worker.count_gpus).result()
    finally:
        scout.close()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(number) for number in range(count)]


def environments(gpus: list[str], workers: int | None) -> list[dict[str, str]]:
    """Return each worker's environment. Workers that share a GPU take its memory as they need it."""
    if not gpus:
        return [{}] * (workers or max(1, min(cpu_count(), int(memory() / _WORKER_BYTES))))
    sharing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} if (workers or 0) > len(gpus) else {}
    return [{"CUDA_VISIBLE_DEVICES": gpus[i % len(gpus)]} | sharing for i in range(workers or len(gpus))]


class Workers:
    """Each starts when it first gets work."""

    def __init__(self, environments: list[dict[str, str]]) -> None:
        self._all = [_Worker(environment) for environment in environments]
        self._running: dict[Future, tuple[_Worker, list[Job], int]] = {}

    def __len__(self) -> int:
        return len(self._all)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the workers. Those still at work save their progress first."""
        running, self._running = self._running, {}
        try:
            for busy, *_ in running.values():
                busy.interrupt()
            wait(running, _SAVING_SECONDS)
        finally:
            for each in self._all:
                each.close()

    def run(
        self, function: Callable[[list[Job]], list[Reply]], groups: Iterable[list[Job]], say: Callable[[str], None]
    ) -> Iterator[tuple[Job, Reply]]:
        """Yield the jobs' replies as they finish. The jobs of a worker that dies are tried again, one at a time."""
        waiting, idle = deque((group, 1) for group in groups), list(self._all)
        while waiting or self._running:
            while waiting and idle:
                (group, attempt), free = waiting.popleft(), idle.pop()
                self._running[free.submit(function, group)] = free, group, attempt
            for future in wait(self._running, _WAKING_SECONDS, FIRST_COMPLETED).done:
                free, group, attempt = self._running.pop(future)
                idle.append(free)
                if not isinstance(future.exception(), BrokenProcessPool | KeyboardInterrupt):
                    if any(reply.unexpected for reply in future.result()):
                        free.close()
                    yield from zip(group, future.result(), strict=True)
                elif attempt < ATTEMPTS:
                    say(f"A worker died. Trying again: {', '.join(job.name for job in group)}")
                    waiting.extendleft(([job], attempt + 1) for job in group)
                else:
                    yield from ((job, Reply(DIED)) for job in group)
