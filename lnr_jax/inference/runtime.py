"""Compiling in the background, and running on every core."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache, partial
from importlib import import_module
from threading import Lock, RLock
from typing import Any

import jax
from threadpoolctl import ThreadpoolController

from lnr_jax.devices import chosen_device, on_cpu
from lnr_jax.inference.mesh import Mesh
from lnr_jax.inference.options import Inference
from lnr_jax.machine import cores

_MAX_COMPILED = 64
_COMPILED: dict[Hashable, Callable] = {}

TRACING = RLock()  # NumPyro's handlers are one stack for all threads


@contextmanager
def full_precision() -> Iterator[None]:
    """JAX keeps these settings by thread, so the user's own are untouched."""
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def vectorised(options: Inference) -> bool:
    return not on_cpu() if options.vectorise_chains is None else options.vectorise_chains


def compiler_options(chains: int) -> dict[str, Any]:
    if not on_cpu():
        return {}
    skipped = ["tree_reduction_rewriter"]  # it doubles the kernels of every short sum
    if chains >= cores():
        skipped.append("cpu-parallel-task-assigner")  # with every core busy, it only adds hand-overs
    return {"xla_cpu_prefer_vector_width": 512, "xla_disable_hlo_passes": ",".join(skipped)}


class Runtime:
    """Threads for one fit. Compiled functions and NumPy release the interpreter's lock, so they run in parallel."""

    def __init__(self, chains: int, mesh: Mesh | None) -> None:
        self.mesh, self.stopped, self._device = mesh, False, chosen_device()
        # All devices of a mesh must meet the same calls in the same order.
        self._workers, self._compilers = (ThreadPoolExecutor(1 if mesh else count) for count in (cores(), 3))
        self.options = compiler_options(chains)

    def _as_here(self, function: Callable, argument: Any) -> Any:
        """Call a function in another thread, with the settings of the fit's own."""
        with full_precision(), jax.default_device(self._device):
            return function(argument)

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        return list(self._workers.map(partial(self._as_here, function), items))

    def compile(self, function: Callable, *example: Any) -> Callable:
        """Trace now, and wait for the compiler at the first call."""
        with TRACING:
            lowered = mesh.lower(function, *example) if (mesh := self.mesh) else jax.jit(function).lower(*example)
        future = self._compilers.submit(self._as_here, lowered.compile, self.options)
        return lambda *arguments: mesh.call(future.result(), *arguments) if mesh else future.result()(*arguments)

    def compile_once(self, function: Callable, static: Hashable, *example: Any) -> Callable:
        """Compile `function(static, ...)`, unless an earlier fit did so with the same shapes."""
        leaves, structure = jax.tree.flatten(example)
        key = function, static, self._device, self.mesh, structure, *((leaf.shape, leaf.dtype) for leaf in leaves)
        if (compiled := _COMPILED.get(key)) is None:
            if len(_COMPILED) >= _MAX_COMPILED:
                _COMPILED.clear()
            compiled = _COMPILED[key] = self.compile(partial(function, static), *example)
        return compiled

    def stop(self) -> None:
        self.stopped = True
        self._workers.shutdown(cancel_futures=True)
        self._compilers.shutdown()  # later fits may wait for these


@cache
def _thread_pools() -> ThreadpoolController:
    """Return the libraries' thread pools. The search takes longer than a small fit's diagnostics, so it is cached."""
    import_module("scipy.linalg")  # which has a pool of its own
    return ThreadpoolController()


class _BlasLimit:
    """The limit is the whole process's, so the first fit to begin sets it and the last to end lifts it."""

    def __init__(self) -> None:
        self._lock, self._users, self._held = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._held.enter_context(_thread_pools().limit(limits=1, user_api="blas"))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._held.close()


_BLAS_LIMIT = _BlasLimit()


def one_blas_thread() -> AbstractContextManager:
    """BLAS threads spin between the small products made here, and would starve the chains."""
    return _BLAS_LIMIT


@contextmanager
def start_runtime(chains: int | None = None, mesh: Mesh | None = None) -> Iterator[Runtime]:
    """Yield the threads and settings for one fit. Without `chains`, the work is taken to fill every core."""
    runtime = Runtime(chains or cores(), mesh)
    try:
        with full_precision(), one_blas_thread():
            yield runtime
    finally:
        runtime.stop()
