"""A worker process for each device of this machine."""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from importlib.metadata import entry_points
from threading import Thread
from typing import Any, Self

import psutil
from loky import BrokenProcessPool, ProcessPoolExecutor

from lnr_jax.machine import cores
from lnr_jax.run.batch import worker
from lnr_jax.run.batch.jobs import Job
from lnr_jax.run.batch.worker import Reply
from lnr_jax.run.process import interruptible, set_up_process

ATTEMPTS = 3
DIED = f"its worker died {ATTEMPTS} times, as happens when memory runs out. Give it more, or use fewer workers."
CPU_ONLY = {"JAX_PLATFORMS": "cpu"}
_WORKER_BYTES = 4e9
_SAVING_SECONDS = 60  # that an interrupted worker gets


def _start_worker(launcher: int) -> None:
    """It must not outlive its launcher, and keep a job's folder from the next one."""

    def follow() -> None:
        with suppress(psutil.Error):
            psutil.Process(launcher).wait()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the launcher passes Ctrl-C on
    Thread(target=follow, daemon=True).start()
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

    def submit(self, function: Callable, *arguments: Any) -> Future:
        if self._pool is not None:
            with suppress(BrokenProcessPool):
                return self._pool.submit(_call, function, *arguments)
        self._pool = ProcessPoolExecutor(1, initializer=_start_worker, initargs=(os.getpid(),), env=self._environment)
        return self._pool.submit(_call, function, *arguments)

    def interrupt(self) -> None:
        for process in list((self._pool._processes or {}).values()) if self._pool else []:
            process.terminate()

    def close(self) -> None:
        if self._pool is not None:
            self._pool.shutdown(kill_workers=True)
        self._pool = None


def visible_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. Another process looks, since JAX holds on to what it finds."""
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
    """One for each worker. Workers that share a GPU take its memory as they need it."""
    if not gpus:
        return [{}] * (workers or max(1, min(cores(), int(psutil.virtual_memory().total / _WORKER_BYTES))))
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
        """Those still at work save their progress first."""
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
        """As they finish. The jobs of a worker that dies are tried again, one at a time."""
        waiting, idle = deque((group, 1) for group in groups), list(self._all)
        while waiting or self._running:
            while waiting and idle:
                (group, attempt), free = waiting.popleft(), idle.pop()
                self._running[free.submit(function, group)] = free, group, attempt
            for future in wait(self._running, return_when=FIRST_COMPLETED).done:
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
