"""A table's rows as checked race trials, and the names that race formulas add."""

import ast
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from lnr_jax.data.design import Covariate, Variables
from lnr_jax.data.formula import Atom, columns_of, parse_formula
from lnr_jax.data.labels import Factor, option_label, quoted
from lnr_jax.data.options import SECONDS, Data
from lnr_jax.data.sources import PERSON_HEADERS
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, blame, listing, nearest
from lnr_jax.race.contaminants import ContaminantTimes
from lnr_jax.race.deadlines import check_deadlines, read_deadlines, reads_rt, unanswered
from lnr_jax.race.likelihood import Observed
from lnr_jax.race.options import Race
from lnr_jax.race.responses import (
    advice_on_no_response,
    nogo_position,
    positions,
    read_answers,
    read_available,
    stimulus_column,
)
from lnr_jax.race.rounding import Rounding, read_rounding
from lnr_jax.race.window import Window, read_window, trim

_PLAUSIBLE_MEDIAN = (0.03, 150.0)  # seconds
_FEW_STEPS = 20  # with a median of so few whole units, rounding may give a time of 0
_MAX_RATIO, _MIN_TRIALS = 100, 5  # of a person's median time to everyone's, given so many trials


@dataclass(frozen=True)
class Trials:
    rt: Float[np.ndarray, " trials"]  # seconds; the deadline, for a time-out
    response: Int[np.ndarray, " trials"]  # -1 for a time-out
    accumulators: list[str]
    person: Factor
    stimulus: str | None  # the column
    deadline: Float[np.ndarray, " trials"] | None  # seconds, or inf; None if it is known only for the time-outs
    nogo: int | None  # the accumulator that wins unseen; a withheld response is then stored as a time-out
    available: Bool[np.ndarray, "options trials"] | None
    window: Window | None
    key: Int[np.ndarray, " trials"] | None  # the correct option, if every trial has one
    rounding: Rounding | None = (
        None  # then an answer's `rt` is the middle of its interval, and `window` is of exact times
    )

    @property
    def choice(self) -> Int[np.ndarray, " trials"]:
        """The response, counting a withheld one as the no-go option."""
        return self.response if self.nogo is None else np.where(self.response < 0, self.nogo, self.response)

    @property
    def offered(self) -> Int[np.ndarray, " trials"]:
        """The number of options."""
        return np.full(len(self.rt), len(self.accumulators)) if self.available is None else self.available.sum(0)

    @property
    def timed(self) -> Float[np.ndarray, " trials"]:
        """`rt`, with NaN for a withheld response, whose deadline says nothing of how long the race takes."""
        return self.rt if self.nogo is None else np.where(self.response < 0, np.nan, self.rt)

    @property
    def median_times(self) -> Float[np.ndarray, " people"]:
        return pd.Series(self.timed).groupby(self.person.codes).median().to_numpy()

    @property
    def intervals(self) -> tuple[Float[np.ndarray, " trials"], Float[np.ndarray, " trials"]]:
        """The earliest and latest that each answer can have come. A deadline cuts the interval that it lies in."""
        half = self.rounding.step / 2 if self.rounding else 0
        earliest, latest = self.rt - half, self.rt + half
        if self.deadline is not None:
            latest = np.where(earliest + 1e-9 < self.deadline, np.minimum(latest, self.deadline), latest)
        return earliest, latest

    def observed(self, contaminant: ContaminantTimes | None, dtype: type) -> Observed:
        """Return the arrays that the density of the answered trials takes."""
        rt, available = np.where(self.rt < np.inf, self.rt, 1), None if self.available is None else list(self.available)
        other = None if contaminant is None else (contaminant.log_prob(rt) - np.log(self.offered)).astype(dtype)
        return Observed(rt.astype(dtype), self.response.astype(np.int8), None, other, available)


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
        if not (same.any() or self.fitted):
            raise InputError(
                f"{name} is never true: column {column!r} holds {listing(self.table.texts(column)[1], 5)}, "
                f"but the accumulators are {listing(self.accumulators)}. Use the same labels for both."
            )
        return Covariate(name, same.astype(float))


def read_person(table: Table, options: Data, model: Race) -> Factor:
    name = options.person or table.find("person")
    if name is None:
        groupings = set()
        for key in ("mu", "sigma", "shift"):
            with blame("model", key):
                groups = parse_formula(getattr(model, key) or "1").groups
            groupings |= {group.by[0].text for group in groups if len(group.by) == 1}
        rivals = {header for name in PERSON_HEADERS if (header := table.find(name))}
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


def _times(table: Table, options: Data, late: Bool[np.ndarray, " trials"]) -> Float[np.ndarray, " trials"]:
    """Return the recorded times in seconds, with NaN on the `late` rows."""
    name = quoted(options.rt)
    with blame("data", "rt"):
        given = np.where(late, np.nan, table.numbers_or_nan(options.rt))
        if (unknown := ~late & ~np.isfinite(given)).any():
            several = table.column(options.rt).astype(str).str.match(r"\[.*,").to_numpy(bool, na_value=False)
            table.refuse(options.rt, unknown & several, "holds several times", "Keep the first key and its time.")
            remedy = advice_on_no_response(f"not finite({name})")
            if unknown[0]:
                remedy += " If the row only describes the columns, set data.first_row."
            table.refuse(options.rt, unknown, "is not a finite number", remedy)
        can_be_zero = options.resolution and options.rounding != "up"
        impossible = given < 0 if can_be_zero else given <= 0
        remedy = advice_on_no_response(f"{name} <= 0")
        if (given == 0).any() and np.nanmedian(given) < _FEW_STEPS and not np.nansum(given % 1):
            remedy += " If these are quick responses that were rounded to 0, set data.resolution."
        table.refuse(options.rt, impossible, "is not a possible response time", remedy)
    _refuse_implausible_unit(table, options, float(np.nanmedian(given)))
    return (given * SECONDS[options.time_unit]).round(9)


def _refuse_implausible_unit(table: Table, options: Data, median: float) -> None:
    low, high = _PLAUSIBLE_MEDIAN
    seconds = median * SECONDS[options.time_unit]
    if options.time_unit == "min" or low <= seconds <= high:
        return
    if seconds > high:
        in_minutes = f"{{minutes: {quoted(options.rt)} / {60 / SECONDS[options.time_unit]:g}}}"
        remedy = (
            f"If a trial really takes {seconds / 60:.3g} minutes, confirm that by giving times and deadlines in "
            f"minutes: set data.derive to {in_minutes}, data.rt to minutes and data.time_unit to min."
        )
        if options.time_unit == "s":
            remedy = f"If it takes {median / 1000:.3g} s, set data.time_unit to ms (milliseconds). {remedy}"
    else:
        remedy = "Set data.time_unit to s (seconds) or to min, whichever the times are in."
    raise InputError(
        f"the median of column {options.rt!r} in {table.source} is {median:g} {options.time_unit}, which usually "
        f"means another unit. {remedy}",
        ("data", "time_unit"),
    )


def _refuse_mixed_units(table: Table, options: Data, rt: Float[np.ndarray, " trials"], person: Factor) -> None:
    """Refuse a person whose times seem to be in another unit. `rt` is NaN where there was no response."""
    by_person = pd.Series(rt).groupby(person.codes)
    ratio = (by_person.median() / np.nanmedian(rt)).where(by_person.count() >= _MIN_TRIALS).to_numpy()
    odd = (ratio > _MAX_RATIO) | (ratio < 1 / _MAX_RATIO)
    problem = f"belongs to a person whose times differ from the others' by a factor of over {_MAX_RATIO}"
    table.refuse(options.rt, odd[person.codes], problem, "Give all times in one unit, or exclude such people.")


def read_trials(table: Table, options: Data, model: Race, *, observed: bool = True) -> Trials:
    """Return a table's checked trials, and take those outside the window out of it.

    Unless the times are `observed`, they are placeholders.
    """
    for name in ("mu", "sigma", "shift"):
        with blame("model", name):
            table.respell(
                {options.person or "person", *columns_of(getattr(model, name) or "1")} - {"accumulator", "match"}
            )
    late = unanswered(table, options)
    late = late[trim(table, options, late)] if observed else late
    rt = _times(table, options, late)
    person, stimulus = read_person(table, options, model), stimulus_column(table, options)
    accumulators, response = read_answers(table, options, stimulus, late)
    nogo, deadline = nogo_position(table, options, accumulators), read_deadlines(table, options, late)
    available = read_available(table, options, accumulators, nogo)
    window = read_window(table, options)
    known = not np.isnan(deadline).any() and not reads_rt(options.deadline, table, options)
    if window and not known:
        raise InputError("with data.window, every trial needs its deadline, answered or not.", ("data", "deadline"))
    if observed:
        if options.nogo and not late.any():
            raise InputError("no response is withheld. Say which rows are in data.timeout.", ("data", "nogo"))
        _refuse_mixed_units(table, options, rt, person)
        check_deadlines(deadline, late, rt[~late])
    if observed and available is not None:
        absent = ~late & ~available[response, np.arange(len(table))]
        remedy = "Correct data.available. Only if such rows are faults of recording, exclude them."
        table.refuse(options.accuracy or options.response, absent, "is an option that was not offered", remedy)
    rounding = read_rounding(rt[~late] if observed else None, options)
    if rounding:
        rt, window = rt + rounding.to_middle, window and rounding.widened(window)
    rt[late] = deadline[late]
    key = positions(table, stimulus, accumulators) if stimulus else np.full(len(table), 0 if options.accuracy else -1)
    return Trials(
        rt, response, accumulators, person, stimulus, deadline if known else None, nogo, available, window,
        key if len(accumulators) > 1 and (key >= 0).all() else None, rounding,
    )  # fmt: skip


def _per_option(table: Table, columns: dict[str, str], trials: Trials) -> Float[np.ndarray, "options trials"]:
    """An option that was not offered needs no value, and gets a typical one."""
    by_option = {table.fold(option_label(option)): column for option, column in columns.items()}
    if set(by_option) != set(names := [*map(table.fold, trials.accumulators)]):
        raise InputError(f"give one column for each of the options {listing(trials.accumulators)}.")
    values = np.full((len(names), len(table)), np.nan)
    for i, name in enumerate(names):
        offered = np.s_[:] if trials.available is None else trials.available[i]
        values[i, offered] = replace(table, frame=table.frame[offered]).numbers(by_option[name])
    return np.where(np.isnan(values), np.nanquantile(values, 0.5, method="lower"), values)


def race_variables(table: Table, trials: Trials, options: Data, model: Race) -> RaceVariables:
    names, index = trials.accumulators, np.arange(len(trials.accumulators))[:, None]
    special: dict[str, Any] = {"accumulator": Factor("accumulator", index, names, names)}
    if options.accuracy and trials.stimulus is None:
        special["match"] = Covariate("match", (index == 0).astype(float))
    for name, columns in options.per_option.items():
        with blame("data", "per_option", name):
            special[name] = Covariate(name, _per_option(table, columns, trials))
    for key, listed in ((("data", "factors"), options.factors), (("model", "contrasts"), model.contrasts)):
        for name in listed:
            with blame(*key):
                if name not in special:
                    table.column(name)
    factors = [*options.factors, options.response, *filter(None, [trials.stimulus])]
    return RaceVariables(
        table, trials.person, factors, model.contrasts, special, trials.available, accumulators=names, options=options
    )
