"""Fits of one form, a thread each, whose calls to the device meet and run as one vmapped call."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Lock
from typing import Any

import jax

from lnr_jax.devices import chosen_device
from lnr_jax.inference.runtime import full_precision, one_blas_thread

_COHORT: ContextVar["Cohort | None"] = ContextVar("cohort", default=None)


class Cohort:
    def __init__(self, size: int) -> None:
        self.size, self._stopped, self.turn = size, False, Lock()
        self._lock, self._left = Lock(), 0
        self._waiting: list[tuple[Hashable, Callable, Any, Future]] = []

    def meet(self, key: Hashable, run_all: Callable[[list[Any]], Sequence[Any]], item: Any) -> Any:
        """Return the result for one item.

        Once every member is waiting, one `run_all` takes the items of all who came with this key.
        """
        with self._lock:
            if self._stopped:
                raise KeyboardInterrupt
            self._waiting.append((key, run_all, item, result := Future[Any]()))
        self._release()
        return result.result()

    def leave(self) -> None:
        if _COHORT.get() is None:
            return
        _COHORT.set(None)
        with self._lock:
            self._left += 1
        self._release()

    def stop(self) -> None:
        """Interrupt each member at its next meeting."""
        with self._lock:
            self._stopped, calls, self._waiting = True, self._waiting, []
        for *_, result in calls:
            result.set_exception(KeyboardInterrupt())

    def _release(self) -> None:
        groups = defaultdict(list)
        with self._lock:
            if len(self._waiting) + self._left < self.size:
                return
            calls, self._waiting = self._waiting, []
        for key, *call in calls:
            groups[key].append(call)
        for (run_all, *_), items, futures in (zip(*group, strict=True) for group in groups.values()):
            try:
                with full_precision():
                    results = run_all(list(items))
            except Exception as error:
                for future in futures:
                    future.set_exception(error)
            else:
                for future, result in zip(futures, results, strict=True):
                    future.set_result(result)


def current_cohort() -> Cohort | None:
    return _COHORT.get()


@contextmanager
def on_its_own() -> Iterator[None]:
    """Leave the cohort for the rest of a member's work, which members then do in turn."""
    if (cohort := _COHORT.get()) is None:
        yield
        return
    cohort.leave()
    with cohort.turn:
        yield


def run_together(fits: Sequence[Callable[[], Any]]) -> list[Any]:
    """Their results, in order."""
    if len(fits) == 1:
        return [fits[0]()]
    cohort, device = Cohort(len(fits)), chosen_device()

    def member(fit: Callable[[], Any]) -> Any:
        _COHORT.set(cohort)
        with jax.default_device(device):
            try:
                return fit()
            finally:
                cohort.leave()

    with one_blas_thread(), ThreadPoolExecutor(len(fits)) as pool:
        try:
            running = [pool.submit(member, fit) for fit in fits]
            while wait(running, timeout=0.5).not_done:  # on Windows, Ctrl-C does not end a wait
                pass
        finally:
            cohort.stop()
    return [future.result() for future in running]
