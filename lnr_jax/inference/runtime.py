"""Compiling in the background, and running on every core."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import jax
from threadpoolctl import threadpool_limits


@contextmanager
def full_precision() -> Iterator[None]:
    """JAX keeps these settings by thread, so the user's own are untouched."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Runtime:
    """Threads for one fit. Compiled functions and NumPy release the interpreter's lock, so they run in parallel."""

    def __init__(self, workers: ThreadPoolExecutor, compilers: ThreadPoolExecutor) -> None:
        self._workers, self._compilers = workers, compilers

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return list(self._workers.map(full_precision()(function), items))

    def compile(self, function: Callable, *example: Any) -> Callable:
        """Trace now, since NumPyro's handlers are not thread-safe, and wait for the compiler at the first call."""
        lowered = jax.jit(function).lower(*example)
        options = {"xla_cpu_prefer_vector_width": 512} if jax.default_backend() == "cpu" else None
        future = self._compilers.submit(full_precision()(lowered.compile), options)
        return lambda *arguments: future.result()(*arguments)


@contextmanager
def start_runtime() -> Iterator[Runtime]:
    workers, compilers = ThreadPoolExecutor(cores()), ThreadPoolExecutor(3)
    try:
        # BLAS threads spin between the small products made here, and would starve the chains.
        with full_precision(), threadpool_limits(1, "blas"):
            yield Runtime(workers, compilers)
    finally:
        for pool in (workers, compilers):
            pool.shutdown(cancel_futures=True)
