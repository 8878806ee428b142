"""Which trials had no response, and by when."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from lnr_jax.data.expressions import evaluate, holds
from lnr_jax.data.labels import option_label
from lnr_jax.data.options import SECONDS, Data
from lnr_jax.data.syntax import names_in, parse
from lnr_jax.data.table import Table
from lnr_jax.data.tiles import combine
from lnr_jax.errors import InputError, blame
from lnr_jax.race.responses import positions, stimulus_column

_KEY = ("data", "deadline")
_MAX_RATIO = 50  # of a deadline to the median time
_JITTER = 1.05  # the ratio up to which two recorded deadlines are the same one
_MAX_OVERRUNS = 0.05  # software may record a few answers just past the deadline


def reads_rt(expression: str | None, table: Table, options: Data) -> bool:
    return table.find(options.rt) in map(table.find, names_in(parse(expression or "0")))


def _withheld(table: Table, options: Data) -> Bool[np.ndarray, " trials"]:
    """The rows whose response is the no-go option; without `data.timeout`, also those that have none."""
    nogo = [option_label(options.nogo)]
    if options.accuracy:
        if (stimulus := stimulus_column(table, options)) is None:
            raise InputError("accuracy says which responses were withheld only together with data.stimulus.")
        return table.numbers_or_nan(options.accuracy) == (positions(table, stimulus, nogo) == 0)
    if options.response == "response" and not table.find(options.response):
        return table.blank(options.rt) & (options.timeout is None)
    return (positions(table, options.response, nogo) == 0) | (table.blank(options.response) & (options.timeout is None))


def unanswered(table: Table, options: Data) -> Bool[np.ndarray, " trials"]:
    """Time-outs, or withheld responses."""
    rows = np.zeros(len(table), bool)
    if options.timeout is None and options.nogo is None:
        if options.deadline is not None:
            raise InputError("say which rows ran out of time in data.timeout.", _KEY)
        return rows
    with blame("data", "timeout" if options.timeout else "nogo"):
        if options.deadline is None:
            raise InputError("trials with no response need their deadline. Give a number or a column in data.deadline.")
        rows |= holds(parse(options.timeout or "0"), table) | (bool(options.nogo) and _withheld(table, options))
        if rows.all():
            raise InputError("it holds on every row, which leaves no responses.")
    return rows


def read_deadlines(table: Table, options: Data, late: Bool[np.ndarray, " trials"]) -> Float[np.ndarray, " trials"]:
    """Return each trial's deadline in seconds.

    An answered trial's may be NaN for unknown, and a time-out's cannot be inf.
    """
    if options.deadline is None:
        return np.full(len(table), np.inf)
    with blame(*_KEY):
        given = evaluate(parse(options.deadline), table)
        if reads_rt(options.timeout, table, options) and reads_rt(options.deadline, table, options):
            raise InputError("if a slow time makes a trial a time-out, the deadline is the cut-off, not that time.")
        remedy = "Give a positive time there, in the unit of the response times."
        missing = late & ~((given > 0) & ((given < np.inf) | bool(options.nogo)))
        table.refuse(options.rt, missing, "belongs to a time-out with no deadline", remedy)
    return (given * SECONDS[options.time_unit]).round(9)


def check_deadlines(
    deadline: Float[np.ndarray, " trials"], late: Bool[np.ndarray, " trials"], answers: Float[np.ndarray, " answered"]
) -> None:
    """A deadline in the wrong unit would bias every estimate."""
    if (share := np.mean(answers > deadline[~late])) > _MAX_OVERRUNS:
        advice = "Check its value and unit, or make such trials time-outs too in data.timeout."
        raise InputError(f"{share:.0%} of the answers came after their deadline. {advice}", _KEY)
    if late.any() and np.inf > (typical := np.median(deadline[late])) > _MAX_RATIO * np.median(answers):
        message = f"the deadline, {typical:g} s, is far beyond the median time, {np.median(answers):g} s."
        raise InputError(f"{message} Check its unit.", _KEY)


def infer_deadlines(
    rt: Float[np.ndarray, " trials"],
    late: Bool[np.ndarray, " trials"],
    person: Int[np.ndarray, " trials"],
    factors: list[Int[np.ndarray, " trials"]],
) -> tuple[Float[np.ndarray, " trials"], bool]:
    """Every trial's deadline from those of the time-outs, and whether the design accounts for how they differ.

    The first grouping within which the time-outs agree lends theirs to its answered trials.
    """
    known, everyone = pd.Series(np.where(late, rt, np.nan)), np.zeros(len(rt), int)
    coarse_first = sorted([everyone, person, *factors, combine([everyone, *factors])], key=np.max)
    for group in [*coarse_first, combine([person, *factors])]:
        latest, earliest = (known.groupby(group).transform(end) for end in ("max", "min"))
        if agreed := not (latest > _JITTER * earliest).any():
            break
    return known.fillna(latest).fillna(known.max()).fillna(np.inf).to_numpy(), agreed
