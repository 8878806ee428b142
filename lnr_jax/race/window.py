"""Trimming times to a window."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from lnr_jax.data.expressions import evaluate
from lnr_jax.data.options import SECONDS, Data
from lnr_jax.data.syntax import parse
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, blame
from lnr_jax.race.deadlines import read_deadlines, reads_rt

_KEY = ("data", "window")
_MAX_TRIMMED = 0.5


class Window(NamedTuple):
    """In seconds."""

    low: Float[np.ndarray, " trials"]
    high: Float[np.ndarray, " trials"]


def read_window(table: Table, options: Data) -> Window | None:
    if options.window is None or options.window == (None, None):
        return None
    with blame(*_KEY):
        if any(reads_rt(end, table, options) for end in options.window):
            raise InputError("a trial's window cannot depend on its own time.")
        low, high = (
            (evaluate(parse(end or open_end), table) * SECONDS[options.time_unit]).round(9)
            for end, open_end in zip(options.window, ("0", "inf"), strict=True)
        )
        table.refuse(options.rt, ~(low < high), "has no window", "Give [shortest, longest], with no blanks.")
    return Window(low, high)


def trim(table: Table, options: Data, late: Bool[np.ndarray, " rows"]) -> Bool[np.ndarray, " rows"]:
    """Leave out the rows outside the window, and return which were kept.

    A time-out lies at its deadline. A withheld response has no time, and always stays.
    """
    if (window := read_window(table, options)) is None:
        return np.ones(len(table), bool)
    with blame("data", "rt"):
        rt = (table.numbers_or_nan(options.rt) * SECONDS[options.time_unit]).round(9)
    rt = np.where(late, np.nan if options.nogo else read_deadlines(table, options, late), rt)
    fast, slow = ~late & (rt < window.low) & (window.low > 0), rt > window.high
    if (share := np.mean(fast | slow)) > _MAX_TRIMMED:
        message = f"{share:.0%} of the trials lie outside it. Give it in the unit of the times, {options.time_unit}."
        raise InputError(message, _KEY)
    table.leave_out(fast, "faster than data.window")
    table.leave_out(slow[~fast], "slower than data.window")
    return ~(fast | slow)
