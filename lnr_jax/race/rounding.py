"""Times that are known only to an interval, since the software rounded them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from lnr_jax.data.options import SECONDS, Data
from lnr_jax.errors import InputError
from lnr_jax.race.window import Window

_COARSE = 0.2  # a step's share of the interquartile range, from which rounding is allowed for by default
_COMMON, _FEW = 0.02, 5  # a time that the grid is judged by has this share of the trials, and at least so many
_ON_GRID = 0.95  # of the times
_SLACK = 0.02  # steps
_BELOW = {"nearest": 0.5, "down": 0.0, "up": 1.0}

Times = Float[np.ndarray, " trials"]


class Rounding(NamedTuple):
    step: float  # seconds
    below: float  # how many steps a time can have been below the recorded one

    @property
    def to_middle(self) -> float:
        """The seconds from a recorded time to the middle of its interval."""
        return self.step * (0.5 - self.below)

    def middle(self, exact: Times) -> Times:
        """Return the middle of the interval that each time falls in."""
        return np.floor(exact / self.step + self.below) * self.step + self.to_middle

    def widened(self, window: Window) -> Window:
        """Return the exact times that are recorded as inside the window."""
        first, last = np.ceil(window.low / self.step - _SLACK), np.floor(window.high / self.step + _SLACK)
        return Window(np.maximum(first - self.below, 0) * self.step, (last + 1 - self.below) * self.step)


def _share_on_grid(times: Times, step: float) -> float:
    return float(np.mean(np.abs(times / step - np.round(times / step)) < _SLACK))


def _coarse_step(times: Times) -> float:
    """Return the step that the times lie on, or 0 if there is none that is coarse enough to matter."""
    counts = pd.Series(times).value_counts()
    common = np.sort(counts.index[counts >= max(_COMMON * len(times), _FEW)])
    if len(common) < 2:
        return 0.0
    step = float(np.diff(common).min().round(9))
    step = float(common[-1] / max(np.round(common[-1] / step), 1))  # more exact for a step such as 1/30
    is_coarse = step >= _COARSE * np.subtract(*np.quantile(times, [0.75, 0.25]))
    return round(step, 9) if is_coarse and _share_on_grid(times, step) >= _ON_GRID else 0.0


def read_rounding(answers: Times | None, options: Data) -> Rounding | None:
    """Return how the times were rounded, if they were.

    `answers` are the recorded times in seconds, or None if they are about to be simulated.
    """
    if options.resolution is not None:
        step = options.resolution * SECONDS[options.time_unit]
        if step and answers is not None and (share := _share_on_grid(answers, step)) < _ON_GRID:
            message = f"only {share:.0%} of the times are multiples of it. Give it in their unit, {options.time_unit}."
            raise InputError(message, ("data", "resolution"))
    else:
        step = 0.0 if answers is None else _coarse_step(answers)
        if not step and options.rounding != "nearest":
            raise InputError("give the step in data.resolution too.", ("data", "rounding"))
    return Rounding(step, _BELOW[options.rounding]) if step else None
