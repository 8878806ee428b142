"""Showing where a fit is, and timing its phases."""

import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from rich import progress as bars
from rich.console import Console

_TITLES = {
    "data": "Reading the data",
    "compile": "Tracing the model",
    "start": "Finding a start",
    "warmup": "Warming up",
    "sampling": "Sampling",
    "optimising": "Optimising",
    "information": "Finding standard errors",
    "scoring": "Scoring people",
    "diagnostics": "Checking",
    "replicates": "Fitting replicates",
    "checks": "Checking the jobs",
    "jobs": "Fitting",
    "verdict": "Comparing the fit with the data",
    "predictive": "Simulating from the fit",
}


class Progress:
    def __init__(self, *, show: bool, log: TextIO | None = None) -> None:
        """Lines go to `log`, or else to the standard error."""
        self.seconds: dict[str, float] = defaultdict(float)
        self._console = Console(
            file=log, stderr=True, quiet=not show, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
        self._bar: bars.Progress | None = None
        self._open: dict[str, float] = {}  # when the phase in hand began

    def say(self, text: str) -> None:
        self._console.print(text)

    def announce(self, text: str) -> None:
        """Say a line even when all else is quiet."""
        (Console(stderr=True, markup=False, soft_wrap=True) if self._console.quiet else self._console).print(text)

    def so_far(self) -> dict[str, float]:
        """Return the seconds by phase, with the phase in hand counted up to now."""
        now = time.perf_counter()
        return self.seconds | {name: self.seconds.get(name, 0) + now - began for name, began in self._open.items()}

    def warn(self, text: str) -> None:
        """Say a line, or raise it as a warning if all else is quiet."""
        if self._console.quiet:
            warnings.warn(text, stacklevel=2)
        self.say(text)

    @contextmanager
    def phase(self, name: str, total: int | None = None, completed: int = 0) -> Iterator[None]:
        console, self._open[name] = self._console, time.perf_counter()
        columns = (
            bars.TextColumn(_TITLES[name]),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
        )
        live = not console.quiet and (console.is_terminal or console.is_jupyter)
        self._bar = bars.Progress(*columns, console=console, transient=True, refresh_per_second=4) if live else None
        if self._bar is not None:
            self._bar.add_task("", total=total, completed=completed)
            self._bar.start()
        elif name not in self.seconds:
            self.say(f"{_TITLES[name]}...")
        try:
            yield
        finally:
            self.seconds[name] += time.perf_counter() - self._open.pop(name)
            if self._bar is not None:
                self._bar.stop()

    def advance(self, count: int) -> None:
        if self._bar is not None:
            self._bar.advance(self._bar.task_ids[0], count)
