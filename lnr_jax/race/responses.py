"""Which options there are, which a trial offered, and which was chosen."""

from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from lnr_jax.data.expressions import holds
from lnr_jax.data.labels import natural_order, option_label, quoted
from lnr_jax.data.options import Data
from lnr_jax.data.syntax import parse
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, blame, listing

MAX_ACCUMULATORS = 32
_RARE = 0.01
_NO_RESPONSE = ("na", "nan", "n/a", "none", "null", "timeout", "miss")

Answers = tuple[list[str], Int[np.ndarray, " trials"]]


def advice_on_no_response(condition: str) -> str:
    """Return the remedy for rows that may be time-outs, which must never be simply to leave them out."""
    return (
        f'If these trials had no response in time, give "{condition}" as data.timeout, and their deadline as '
        "data.deadline: leaving them out would bias the estimates. Only rows that are no trials, or faults of "
        "recording, belong in data.exclude."
    )


def _refuse_blank(table: Table, column: str) -> None:
    table.refuse(column, table.blank(column), "is blank", advice_on_no_response(f"missing({quoted(column)})"))


def positions(table: Table, column: str, accumulators: list[str]) -> Int[np.ndarray, " trials"]:
    """The accumulator that each row names, or -1."""
    return table.positions(column, accumulators, option_label)


def stimulus_column(table: Table, options: Data) -> str | None:
    if options.stimulus is False:
        return None
    with blame("data", "stimulus"):
        return str(table.column(options.stimulus).name) if options.stimulus else table.find("stimulus")


def _declared(table: Table, options: Data) -> list[str] | None:
    labels = None if options.accumulators is None else [option_label(text) for text in options.accumulators]
    if labels is not None and (not labels or len(set(map(table.fold, labels))) < len(labels)):
        raise InputError("list each option once.", ("data", "accumulators"))
    return labels


def _refuse_too_many(accumulators: list[str]) -> None:
    if len(accumulators) > MAX_ACCUMULATORS:
        raise InputError(f"there are {len(accumulators):,} response options; the limit is {MAX_ACCUMULATORS}.")


def _stray(labels: list[str], keys: set[str], rare: Bool[np.ndarray, " options"]) -> Bool[np.ndarray, " options"]:
    """An option is sometimes correct, or a number among three or more that are; with no keys, it is common."""
    is_key = np.array([text in keys for text in labels])
    if len(keys) > 1 and keys <= set(labels):
        low, *_, high = sorted(map(natural_order, keys))
        rare = ~is_key & [not (len(keys) > 2 and high[0] == 0 and low < natural_order(text) < high) for text in labels]
    return (rare & (len(labels) > 2)) | (~is_key & [text.lower() in _NO_RESPONSE for text in labels])


def _choices(table: Table, options: Data, stimulus: str | None) -> Answers:
    column, declared = options.response, _declared(table, options)
    _refuse_blank(table, column)
    response = table.factor(column, option_label)
    _refuse_too_many(accumulators := declared or response.levels)
    if declared is None:
        keys = {table.fold(key) for key in table.texts(stimulus, option_label)[1]} if stimulus else set()
        rare = np.bincount(response.codes) < _RARE * len(table)
        if (stray := _stray([*map(table.fold, accumulators)], keys, rare)[response.codes]).any():
            first = accumulators[response.codes[stray][0]]
            remedy = advice_on_no_response(f"{quoted(column)} == {first!r}")
            remedy += " If it is an option, list every option in data.accumulators."
            table.refuse(column, stray, "does not look like one of the options", remedy)
    chosen = positions(table, column, accumulators)
    remedy = f"Those are {listing(accumulators)}. If it is an option, add it there. "
    remedy += advice_on_no_response(f"{quoted(column)} not in {accumulators}")
    table.refuse(column, chosen < 0, "is not in data.accumulators", remedy)
    return accumulators, chosen


def _from_accuracy(table: Table, options: Data, stimulus: str | None, keys: list[str]) -> Answers:
    column = options.accuracy or ""
    correct = table.numbers_or_nan(column)
    remedy = f"Code correct responses as 1 and errors as 0. {advice_on_no_response(f'{quoted(column)} not in [0, 1]')}"
    table.refuse(column, ~np.isfinite(correct), "is not a finite number", remedy)
    table.refuse(column, ~np.isin(correct, (0, 1)), "is neither 1 nor 0", remedy)
    error = (correct == 0).astype(int)
    if stimulus is None:
        if options.accumulators:
            raise InputError("accuracy says which of data.accumulators was chosen only together with data.stimulus.")
        return ["correct", "error"], error
    accumulators = _declared(table, options) or keys
    key = positions(table, stimulus, accumulators)
    if len(accumulators) != 2 or (key < 0).any():
        raise InputError(
            f"accuracy gives the response only with two options, but column {stimulus!r} holds "
            f"{listing(table.texts(stimulus)[1], 5)}. Give data.response, or set data.stimulus to another "
            "column or to false."
        )
    return accumulators, key ^ error


def _with_nogo(answered: Table, options: Data, stimulus: str | None, keys: list[str]) -> Answers:
    """With one way to respond, its label does not matter, and it needs no column."""
    nogo, known = option_label(options.nogo), _declared(answered, options) or keys
    others = [text for text in known if answered.fold(text) != answered.fold(nogo)]
    has_column = not options.accuracy and answered.find(options.response)
    if options.accuracy:
        return _from_accuracy(answered, options, stimulus, keys)
    if len(others) == len(known) - 1 == 1 and not (has_column and len(answered.labels(options.response)[1]) > 1):
        return known, np.full(len(answered), known.index(others[0]))
    accumulators, chosen = _choices(answered, options, stimulus)
    return (accumulators if options.accumulators else [*accumulators, nogo]), chosen


def read_answers(table: Table, options: Data, stimulus: str | None, late: Bool[np.ndarray, " trials"]) -> Answers:
    """The response is -1 on the `late` rows."""
    answered, response = replace(table, frame=table.frame[~late]) if late.any() else table, np.full(len(table), -1)
    with blame("data", "accuracy" if options.accuracy else "response"):
        keys = table.factor(stimulus, option_label).levels if stimulus and (options.accuracy or options.nogo) else []
        if options.nogo:
            accumulators, response[~late] = _with_nogo(answered, options, stimulus, keys)
        elif options.accuracy:
            accumulators, response[~late] = _from_accuracy(answered, options, stimulus, keys)
        else:
            accumulators, response[~late] = _choices(answered, options, stimulus)
    return accumulators, response


def nogo_position(table: Table, options: Data, accumulators: list[str]) -> int | None:
    if options.nogo is None:
        return None
    if (nogo := table.fold(option_label(options.nogo))) not in (labels := [*map(table.fold, accumulators)]):
        raise InputError(f"it must be one of the options, {listing(accumulators)}.", ("data", "nogo"))
    return labels.index(nogo)


def read_available(
    table: Table, options: Data, accumulators: list[str], nogo: int | None, *, whole: bool = True
) -> Bool[np.ndarray, "options trials"] | None:
    """Return which options each trial offered.

    Unless the table is the `whole` of the data, an option may be absent from it.
    """
    if options.available is None:
        return None
    with blame("data", "available"):
        condition, codes, offered = parse(options.available), np.zeros(len(table), np.int8), []
        for name in accumulators:
            frame = table.frame.assign(accumulator=pd.Categorical.from_codes(codes, [name]))
            offered.append(holds(condition, replace(table, frame=frame)))
        available = np.stack(offered)
        if whole and not (used := available.any(1)).all():
            raise InputError(f"it never holds for the option {listing(np.array(accumulators)[~used])}.")
        if (empty := np.asarray(~available.any(0) if nogo is None else ~available[nogo])).any():
            raise InputError(f"it offers {'no' if nogo is None else 'no no-go'} option at {table.place(empty)}.")
    return None if available.all() else available
