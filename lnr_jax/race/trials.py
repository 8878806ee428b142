"""A table's rows as checked race trials, and the names that race formulas add."""

import ast
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from lnr_jax.data.design import Covariate, Variables
from lnr_jax.data.formula import Atom, parse_formula
from lnr_jax.data.options import SECONDS, Data
from lnr_jax.data.table import Factor, Table, option_label, quoted
from lnr_jax.errors import InputError, blame, listing, nearest
from lnr_jax.race.deadlines import check_deadlines, read_deadlines, reads_rt, timed_out
from lnr_jax.race.options import Race

MAX_ACCUMULATORS = 32
_PLAUSIBLE_MEDIAN = (0.03, 150.0)  # seconds
_RARE = 0.01
_NO_RESPONSE = ("na", "nan", "n/a", "none", "null", "timeout", "miss")
_PERSON_HEADERS = ("id", "subject", "subjects", "subj", "participant", "pp")


@dataclass(frozen=True)
class Trials:
    rt: Float[np.ndarray, " trials"]  # seconds; the deadline, for a time-out
    response: Int[np.ndarray, " trials"]  # -1 for a time-out
    accumulators: list[str]
    person: Factor
    stimulus: str | None  # the column
    deadline: Float[np.ndarray, " trials"] | None  # seconds, or inf; None if it is known only for the time-outs


@dataclass
class RaceVariables(Variables):
    accumulators: list[str] = field(default_factory=list)
    options: Data = field(default_factory=Data)

    def resolve(self, atom: Atom, *, grouping: bool = False) -> Factor | Covariate:
        match atom.node:
            case ast.Call(ast.Name("match"), [ast.Name(column)], []):
                return self._match(atom.text, column)
            case ast.Name("match") if "match" not in self.special:
                if (key := stimulus_column(self.table, self.options)) is None:
                    raise InputError(
                        "'match' needs the column of correct options: name it in data.stimulus, or give model.mu "
                        f"without 'match'. The columns are: {listing(self.table.frame.columns)}."
                    )
                remedy = (
                    f"The options are {listing(self.accumulators)}. Use the same labels in both columns, list an "
                    f"option that nobody chose in data.accumulators, or write match({quoted(key)}) if such trials "
                    "have no correct option."
                )
                self.table.refuse(key, positions(self.table, key, self.accumulators) < 0, "is never a response", remedy)
                self.special["match"] = self._match("match", key)
        return super().resolve(atom, grouping=grouping)

    def _match(self, name: str, column: str) -> Covariate:
        same = np.arange(len(self.accumulators))[:, None] == positions(self.table, column, self.accumulators)
        if not same.any():
            raise InputError(
                f"{name} is never true: column {column!r} holds {listing(self.table.texts(column)[1], 5)}, "
                f"but the accumulators are {listing(self.accumulators)}. Use the same labels for both."
            )
        return Covariate(name, same.astype(float))


def positions(table: Table, column: str, accumulators: list[str]) -> Int[np.ndarray, " trials"]:
    """The accumulator that each row names, or -1."""
    codes, labels = table.texts(column, option_label)
    return pd.Index(accumulators).get_indexer(labels)[codes]


def stimulus_column(table: Table, options: Data) -> str | None:
    if options.stimulus is False:
        return None
    with blame("data", "stimulus"):
        return str(table.column(options.stimulus).name) if options.stimulus else table.find("stimulus")


def read_person(table: Table, options: Data, model: Race) -> Factor:
    name = options.person or table.find("person")
    if name is None:
        groupings = set()
        for key in ("mu", "sigma", "shift"):
            with blame("model", key):
                groups = parse_formula(getattr(model, key) or "1").groups
            groupings |= {group.by[0].text for group in groups if len(group.by) == 1}
        rivals = {header for name in _PERSON_HEADERS if (header := table.find(name))}
        if len(groupings) != 1 or groupings == {"person"} or (rivals and table.find(*groupings) not in rivals):
            raise InputError(
                "name the column that says whose trial a row is. "
                f"{nearest(min(rivals, default='person'), table.frame.columns)} "
                "For the data of one person, add 'person: 1' to data.derive.",
                ("data", "person"),
            )
        name = groupings.pop()
    with blame("data", "person"):
        return table.factor(name)


def _times(table: Table, options: Data) -> Float[np.ndarray, " trials"]:
    with blame("data", "rt"):
        table.refuse(
            options.rt, ~np.isfinite(given := table.numbers_or_nan(options.rt)), "is not a finite number",
            f"Set data.decimal if it uses another decimal mark. Give 'not finite({quoted(options.rt)})' as "
            "data.timeout if such trials ran out of time, and otherwise add it to data.exclude.",
        )  # fmt: skip
        remedy = f"Add '{quoted(options.rt)} <= 0' to data.exclude."
        table.refuse(options.rt, given <= 0, "is not a possible response time", remedy)
    median, (low, high) = np.median(given), _PLAUSIBLE_MEDIAN
    if options.time_unit != "min" and not low <= median * SECONDS[options.time_unit] <= high:
        likely = "ms (milliseconds)" if median > high and options.time_unit == "s" else "s (seconds)"
        raise InputError(
            f"the median of column {options.rt!r} in {table.source} is {median:g} {options.time_unit}, which is not "
            f"plausible. Set data.time_unit to {likely}, or for very slow tasks give the times in min.",
            ("data", "time_unit"),
        )
    return (given * SECONDS[options.time_unit]).round(9)


def _declared(options: Data) -> list[str] | None:
    labels = None if options.accumulators is None else [option_label(text) for text in options.accumulators]
    if labels is not None and (not labels or len(set(labels)) < len(labels)):
        raise InputError("list each option once.", ("data", "accumulators"))
    return labels


def _choices(table: Table, options: Data, stimulus: str | None) -> tuple[list[str], Int[np.ndarray, " trials"]]:
    column, declared = options.response, _declared(options)
    response = table.factor(column, option_label)
    accumulators = declared or response.levels
    if declared is None:
        keys = set(table.texts(stimulus, option_label)[1]) if stimulus else set()
        rare = np.bincount(response.codes) < _RARE * len(table)
        stray = np.array([x not in keys for x in accumulators]) if len(keys) > 1 and keys <= set(accumulators) else rare
        stray = (stray & (len(accumulators) > 2)) | [x.lower() in _NO_RESPONSE and x not in keys for x in accumulators]
        if stray.any():
            first = accumulators[response.codes[stray[response.codes]][0]]
            remedy = f'Add "{quoted(column)} == {first!r}" to data.exclude, or list every option in data.accumulators.'
            remedy += " If these are time-outs, give that condition as data.timeout."
            table.refuse(column, stray[response.codes], "does not look like one of the options", remedy)
    chosen = positions(table, column, accumulators)
    remedy = f"Those are {listing(accumulators)}. Add it there, or leave such rows out with data.exclude."
    table.refuse(column, chosen < 0, "is not in data.accumulators", remedy)
    return accumulators, chosen


def _from_accuracy(table: Table, options: Data, stimulus: str | None) -> tuple[list[str], Int[np.ndarray, " trials"]]:
    column = options.accuracy or ""
    correct = table.numbers(column)
    table.refuse(column, ~np.isin(correct, (0, 1)), "is neither 1 nor 0", "Recode it, or exclude such rows.")
    error = (correct == 0).astype(int)
    if stimulus is None:
        if options.accumulators:
            raise InputError("accuracy says which of data.accumulators was chosen only together with data.stimulus.")
        return ["correct", "error"], error
    accumulators = _declared(options) or table.factor(stimulus, option_label).levels
    key = positions(table, stimulus, accumulators)
    if len(accumulators) != 2 or (key < 0).any():
        raise InputError(
            f"accuracy gives the response only with two options, but column {stimulus!r} holds "
            f"{listing(table.texts(stimulus)[1], 5)}. Give data.response, or set data.stimulus to another "
            "column or to false."
        )
    return accumulators, key ^ error


def _answers(table: Table, options: Data, stimulus: str | None) -> tuple[list[str], Int[np.ndarray, " trials"]]:
    with blame("data", "accuracy" if options.accuracy else "response"):
        accumulators, response = (_from_accuracy if options.accuracy else _choices)(table, options, stimulus)
        if len(accumulators) > MAX_ACCUMULATORS:
            raise InputError(f"there are {len(accumulators)} response options; the limit is {MAX_ACCUMULATORS}.")
    return accumulators, response


def read_trials(table: Table, options: Data, model: Race, *, observed: bool = True) -> Trials:
    """Unless the times are `observed`, they are placeholders, and deadlines are not checked against them."""
    late = timed_out(table, options)
    answered = replace(table, frame=table.frame[~late])
    rt, response = np.empty(len(table)), np.full(len(table), -1)
    rt[~late] = _times(answered, options)
    person, stimulus = read_person(table, options, model), stimulus_column(table, options)
    accumulators, response[~late] = _answers(answered, options, stimulus)
    deadline = read_deadlines(table, options, late)
    if observed and options.timeout:
        check_deadlines(deadline, late, rt[~late])
    known = not np.isnan(deadline).any() and not reads_rt(options.deadline, table, options)
    rt[late] = deadline[late]
    return Trials(rt, response, accumulators, person, stimulus, deadline if known else None)


def race_variables(table: Table, trials: Trials, options: Data, model: Race) -> RaceVariables:
    names, index = trials.accumulators, np.arange(len(trials.accumulators))[:, None]
    special: dict[str, Any] = {"accumulator": Factor("accumulator", index, names, names)}
    if options.accuracy and trials.stimulus is None:
        special["match"] = Covariate("match", (index == 0).astype(float))
    for name, columns in options.per_option.items():
        by_option = {option_label(option): column for option, column in columns.items()}
        with blame("data", "per_option", name):
            if set(by_option) != set(names):
                raise InputError(f"give one column for each of the options {listing(names)}.")
            special[name] = Covariate(name, np.stack([table.numbers(by_option[option]) for option in names]))
    for key, listed in ((("data", "factors"), options.factors), (("model", "contrasts"), model.contrasts)):
        for name in listed:
            with blame(*key):
                if name not in special:
                    table.column(name)
    factors = [*options.factors, options.response, *filter(None, [trials.stimulus])]
    return RaceVariables(table, trials.person, factors, model.contrasts, special, accumulators=names, options=options)
