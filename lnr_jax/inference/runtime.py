"""Compiling in the background, and running on every core."""

import os
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache, partial
from importlib import import_module
from threading import RLock
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

from lnr_jax.inference.options import Inference

_MAX_COMPILED = 64
_COMPILED: dict[Hashable, Callable] = {}

TRACING = RLock()  # NumPyro's handlers are one stack for all threads


@contextmanager
def full_precision() -> Iterator[None]:
    """JAX keeps these settings by thread, so the user's own are untouched."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def vectorised(options: Inference) -> bool:
    return jax.default_backend() != "cpu" if options.vectorise_chains is None else options.vectorise_chains


class Runtime:
    """Threads for one fit. Compiled functions and NumPy release the interpreter's lock, so they run in parallel."""

    def __init__(self, workers: ThreadPoolExecutor, compilers: ThreadPoolExecutor, chains: int) -> None:
        self._workers, self._compilers = workers, compilers
        self.options: dict[str, Any] = {}
        if jax.default_backend() == "cpu":
            self.options["xla_cpu_prefer_vector_width"] = 512
            if chains >= cores():  # with every core busy, splitting an operation only adds hand-overs
                self.options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return list(self._workers.map(full_precision()(function), items))

    def compile(self, function: Callable, *example: Any) -> Callable:
        """Trace now, and wait for the compiler at the first call."""
        with TRACING:
            lowered = jax.jit(function).lower(*example)
        future = self._compilers.submit(full_precision()(lowered.compile), self.options)
        return lambda *arguments: future.result()(*arguments)

    def compile_once(self, function: Callable, static: Hashable, *example: Any) -> Callable:
        """As `compile`, for `function(static, ...)`, but a later fit with the same shapes reuses the result."""
        leaves, structure = jax.tree.flatten(example)
        key = function, static, structure, *((leaf.shape, leaf.dtype) for leaf in leaves)
        if key not in _COMPILED:
            if len(_COMPILED) >= _MAX_COMPILED:
                _COMPILED.clear()
            _COMPILED[key] = self.compile(partial(function, static), *example)
        return _COMPILED[key]


@cache
def _thread_pools() -> ThreadpoolController:
    """Found once, since the search takes longer than a small fit's diagnostics."""
    import_module("scipy.linalg")  # which has a pool of its own
    return ThreadpoolController()


def one_blas_thread() -> AbstractContextManager:
    """BLAS threads spin between the small products made here, and would starve the chains."""
    return _thread_pools().limit(limits=1, user_api="blas")


@contextmanager
def start_runtime(chains: int | None = None) -> Iterator[Runtime]:
    """Without `chains`, the work is taken to fill every core."""
    workers, compilers = ThreadPoolExecutor(cores()), ThreadPoolExecutor(3)
    try:
        with full_precision(), one_blas_thread():
            yield Runtime(workers, compilers, chains or cores())
    finally:
        workers.shutdown(cancel_futures=True)
        compilers.shutdown()  # later fits may wait for these
