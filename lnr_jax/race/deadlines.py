"""Which trials ran out of time, and when."""

import ast

import numpy as np
from jaxtyping import Bool, Float

from lnr_jax.data.expressions import evaluate, holds
from lnr_jax.data.options import SECONDS, Data
from lnr_jax.data.syntax import parse
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, blame

_KEY = ("data", "deadline")
_MAX_RATIO = 50  # of a deadline to the median time
_MAX_OVERRUNS = 0.05  # software may record a few answers just past the deadline


def reads_rt(expression: str | None, table: Table, options: Data) -> bool:
    names = (node.id for node in ast.walk(parse(expression or "0")) if isinstance(node, ast.Name))
    return table.find(options.rt) in map(table.find, names)


def timed_out(table: Table, options: Data) -> Bool[np.ndarray, " trials"]:
    if options.timeout is None:
        if options.deadline is not None:
            raise InputError("say which rows ran out of time in data.timeout.", _KEY)
        return np.zeros(len(table), bool)
    with blame("data", "timeout"):
        if (rows := holds(parse(options.timeout), table)).all():
            raise InputError("it holds on every row, which leaves no responses.")
        if options.deadline is None:
            raise InputError("time-outs need their deadline. Give a number or a column in data.deadline.")
    return rows


def read_deadlines(table: Table, options: Data, late: Bool[np.ndarray, " trials"]) -> Float[np.ndarray, " trials"]:
    """In seconds. Only an answered trial's may be inf, or NaN for unknown."""
    if options.deadline is None:
        return np.full(len(table), np.inf)
    with blame(*_KEY):
        given = evaluate(parse(options.deadline), table)
        if reads_rt(options.timeout, table, options) and reads_rt(options.deadline, table, options):
            raise InputError("if a slow time makes a trial a time-out, the deadline is the cut-off, not that time.")
        remedy = "Give a positive time there, in the unit of the response times."
        missing = late & ~((given > 0) & (given < np.inf))
        table.refuse(options.rt, missing, "belongs to a time-out with no deadline", remedy)
    return (given * SECONDS[options.time_unit]).round(9)


def check_deadlines(
    deadline: Float[np.ndarray, " trials"], late: Bool[np.ndarray, " trials"], answers: Float[np.ndarray, " answered"]
) -> None:
    """A deadline in the wrong unit would bias every estimate."""
    if (share := np.mean(answers > deadline[~late])) > _MAX_OVERRUNS:
        advice = "Check its value and unit, or make such trials time-outs too in data.timeout."
        raise InputError(f"{share:.0%} of the answers came after their deadline. {advice}", _KEY)
    if late.any() and (typical := np.median(deadline[late])) > _MAX_RATIO * np.median(answers):
        message = f"the deadline, {typical:g} s, is far beyond the median time, {np.median(answers):g} s."
        raise InputError(f"{message} Check its unit.", _KEY)
