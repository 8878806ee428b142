"""The conditions that a user asks about, set on the trials that could have them."""

import ast
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from lnr_jax.data.design import Covariate
from lnr_jax.data.expressions import evaluate
from lnr_jax.data.formula import columns_of
from lnr_jax.data.labels import label, option_label
from lnr_jax.data.options import Data
from lnr_jax.data.syntax import names_in, parse
from lnr_jax.data.table import Moments, Table
from lnr_jax.data.tiles import combine
from lnr_jax.errors import InputError, listing, nearest
from lnr_jax.race.fitted import FittedRace
from lnr_jax.race.formulas import is_covariate

MAX_CONDITIONS, MAX_WITH_PEOPLE = 500, 20_000
RATE = "contaminant_rate"
_FEW_VALUES = 8  # of a covariate that may stand for conditions with deadlines, windows or options of their own

type Conditions = str | Mapping[str, Any] | pd.DataFrame
type Marked = Bool[np.ndarray, " trials"]


class Scenario(NamedTuple):
    """Values for some columns, and the trials to set them on. A unit is all the people together, or one of them."""

    settings: dict[str, Any]  # in the table's own form
    rows: Int[np.ndarray, " distinct"]  # one of each set of trials that the model cannot tell apart, by unit
    counts: Float[np.ndarray, " distinct"]  # of the trials that each stands for
    observed: Int[np.ndarray, " observed"]  # the trials that do have these values
    unit: Int[np.ndarray, " trials"]  # -1 for a person who was not asked about
    units: int


class Plan(NamedTuple):
    columns: list[str]
    scenarios: list[Scenario]
    places: dict[tuple[str, ...], tuple[int, int]]  # by each condition's labels, its scenario and unit


def inputs_of(fitted: FittedRace) -> set[str]:
    """The columns that can change a prediction."""
    data, derive = fitted.data, fitted.run["config"]["data"]["derive"]
    names = {name for text in fitted.run["formulas"].values() for name in columns_of(text)}
    names |= {column for own in data.per_option.values() for column in own.values()}
    names |= names_in(parse(data.available or "1"))
    for name, expression in reversed(derive.items()):
        names |= names_in(parse(expression)) if name in names else set()
    return set(filter(None, [*map(fitted.table.find, names), fitted.trials.stimulus, fitted.trials.person.name]))


def _header(fitted: FittedRace, name: str) -> str:
    """Return the column that a name stands for. As in formulas, `person` is the column of people."""
    return fitted.trials.person.name if name == "person" else fitted.table.find(name) or name


def _every_level(fitted: FittedRace, name: str, reference_first: bool) -> list[str]:
    """Return a factor's levels in the order of the data, or else with the reference first."""
    if is_covariate(fitted, name):
        raise InputError(f"{name} holds numbers, so give the values to predict for.")
    factor = fitted.table.factor(name)
    if not reference_first:
        return factor.shown
    reference = fitted.variables.reference(factor)
    return [reference, *(level for level in factor.shown if level != reference)]


def _as_records(fitted: FittedRace, conditions: Conditions, contrasted: bool) -> tuple[list[str], list[tuple], bool]:
    """The columns, each condition's values, and whether every level of some factor was asked for."""
    if not isinstance(conditions, str | Mapping | pd.DataFrame):
        raise InputError(
            f"the conditions are a {type(conditions).__name__}. Give a column's name, a DataFrame, or a dictionary "
            "such as {'condition': None, 'block': [1, 2]}, where None stands for every level."
        )
    names = [conditions] if isinstance(conditions, str) else [str(name) for name in conditions]
    inputs = inputs_of(fitted)
    for name in names:
        if _header(fitted, name) not in inputs:
            raise InputError(f"the race does not depend on a column {name!r}. {nearest(name, inputs)}")
    if len({_header(fitted, name) for name in names}) < len(names):
        raise InputError(f"{listing(names)} name a column twice. Give all its values at once.")
    if isinstance(conditions, pd.DataFrame):
        return names, list(conditions.itertuples(index=False, name=None)), False
    given = [None] if isinstance(conditions, str) else list(conditions.values())
    lists = [
        _every_level(fitted, _header(fitted, name), contrasted and name == names[0])
        if own is None
        else list(own)
        if np.ndim(own)
        else [own]
        for name, own in zip(names, given, strict=True)
    ]
    too_many = math.prod(map(len, lists)) > MAX_WITH_PEOPLE
    return names, [] if too_many else [row[::-1] for row in product(*lists[::-1])], any(x is None for x in given)


def _fixes(first: np.ndarray, second: np.ndarray) -> bool:
    return bool(np.ptp(second) > 0 and combine([first, second]).max() == combine([first]).max())


class _Planner:
    def __init__(self, fitted: FittedRace, headers: list[str], people: list[int] | None) -> None:
        """`headers` are the columns to set, other than the person's; `people` are those asked about, if any are."""
        self._fitted, self._headers, trials = fitted, headers, fitted.trials
        deadline, trusted = fitted.deadlines
        self._limits = combine([deadline if trusted else np.zeros(fitted.size), *(trials.window or ())])
        self._offered = combine([np.zeros(fitted.size, int), *(() if trials.available is None else trials.available)])
        self._unit, self._units = np.zeros(fitted.size, int), 1
        if people is not None:
            self._unit, self._units = pd.Index(people).get_indexer(trials.person.codes), len(people)
        others = sorted(inputs_of(fitted) - set(headers))
        columns = (pd.factorize(fitted.table.frame[x], use_na_sentinel=False)[0] for x in others)
        history = [np.arange(fitted.size)] if fitted.options.ar1 else []  # no two trials have the same
        self._alike = combine([self._unit + 1, self._limits, *history, *columns])
        self._setting = cache(self._read_setting)

    def _can_take(self, header: str, has: Marked) -> Marked:
        """The rows on which a factor could be set to the level that some rows have."""
        fitted, trials = self._fitted, self._fitted.trials
        own, design = fitted.table.texts(header)[0], [self._limits, self._offered]
        design += [] if trials.key is None or header == trials.stimulus else [trials.key]
        factors = [x.codes for x in (trials.person, *fitted.factors.values()) if x.name != header]
        variables = [x for formula in fitted.summarised.values() for x in formula.variables]
        numbers = [x.values for x in variables if isinstance(x, Covariate) and x.values.ndim == 1]
        # Where one fixes the other, as a word's frequency fixes that it is a word, neither can be set alone.
        if any(_fixes(own, x) for x in (*factors, *design, *numbers)) or any(_fixes(x, own) for x in factors):
            return has
        for grouping in (x for formula in fitted.summarised.values() for x in formula.groupings):
            others = [x.codes for x in grouping if x.name != header and x.codes.ndim == 1]
            if others and any(x.name == header for x in grouping):
                design.append(combine(others))
        return np.all([np.isin(x, x[has]) for x in design], 0)

    def _read_setting(self, header: str, value: Any) -> tuple[Any, Marked, Marked]:
        """The value in the table's own form, the rows that have it, and the rows that could have it."""
        table = self._fitted.table
        if not is_covariate(self._fitted, header):
            has = _rows_with(table, header, value)
            return table.frame[header].iloc[has.argmax()], has, self._can_take(header, has)
        number = Table.from_frame(pd.DataFrame({header: [value]}), "the conditions").numbers(header)[0]
        numbers = table.numbers_or_nan(header)
        has = np.isclose(numbers, number, rtol=1e-9, atol=0)
        is_condition = has.any() and len(pd.unique(numbers)) <= _FEW_VALUES
        sets_rules = is_condition and (_fixes(numbers, self._limits) or _fixes(numbers, self._offered))
        return number, has, has if sets_rules else np.ones_like(has)

    def scenario(self, values: tuple) -> Scenario:
        settings, observed, eligible = {}, self._unit >= 0, self._unit >= 0
        for header, value in zip(self._headers, values, strict=True):
            settings[header], has, can_have = self._setting(header, value)
            observed, eligible = observed & has, eligible & can_have
        rows = np.flatnonzero(eligible)
        _, first, counts = np.unique(self._alike[rows], return_index=True, return_counts=True)
        return Scenario(
            settings, rows[first], counts.astype(np.float32), np.flatnonzero(observed), self._unit, self._units
        )


def _rows_with(table: Table, header: str, value: Any) -> Marked:
    has = table.positions(header, [option_label(value)], option_label) == 0
    if not has.any():
        raise InputError(f"the fit has no {header} {label(value)!r}. {nearest(label(value), table.texts(header)[1])}")
    return has


def _person_codes(fitted: FittedRace, values: list[Any]) -> list[int]:
    person, table = fitted.trials.person, fitted.table
    known = {level: code for code, level in enumerate(person.levels)}
    return [
        known[label(x)] if label(x) in known else person.codes[_rows_with(table, person.name, x).argmax()]
        for x in values
    ]


def plan_conditions(fitted: FittedRace, conditions: Conditions, contrasted: bool) -> Plan:
    """Conditions that differ only in the person share a scenario, and a factor's impossible levels are skipped.

    If they are to be `contrasted`, the first factor's levels begin with the model's reference.
    """
    names, records, every_level = _as_records(fitted, conditions, contrasted)
    headers, person = [_header(fitted, name) for name in names], fitted.trials.person.name
    settings = [tuple(x for x, header in zip(row, headers, strict=True) if header != person) for row in records]
    numbers = {values: number for number, values in enumerate(dict.fromkeys(settings))}
    if not (names and 0 < len(numbers) <= MAX_CONDITIONS and len(records) <= MAX_WITH_PEOPLE):
        raise InputError(f"give 1 to {MAX_CONDITIONS} conditions, or up to {MAX_WITH_PEOPLE:,} with each person's.")
    people, units = None, np.zeros(len(records), int)
    if person in headers:
        units, people = pd.factorize(np.array(_person_codes(fitted, [x[headers.index(person)] for x in records])))
    planner = _Planner(fitted, [header for header in headers if header != person], people)
    scenarios = [planner.scenario(values) for values in numbers]
    possible = [set(scenario.unit[scenario.rows].tolist()) for scenario in scenarios]
    places, ruled_out = {}, []
    for row, values, unit in zip(records, settings, units.tolist(), strict=True):
        if unit in possible[numbers[values]]:
            places[tuple(map(label, row))] = numbers[values], unit
        else:
            ruled_out.append(listing(f"{name} {value}" for name, value in zip(names, row, strict=True)))
    if ruled_out and not (every_level and places):
        raise InputError(f"the design rules out {ruled_out[0]}.")
    return Plan(names, scenarios, places)


def with_settings(fitted: FittedRace, rows: Int[np.ndarray, " rows"], settings: dict[str, Any]) -> Table:
    table = replace(fitted.table, frame=fitted.table.frame.iloc[rows].assign(**settings), parent=fitted.table, uses={})
    changed = set(settings)
    for name, expression in Data.model_validate(fitted.run["config"]["data"]).derive.items():
        if name not in settings and changed & set(map(table.find, names_in(node := parse(expression)))):
            derived = evaluate(node, replace(table, moments=_moments_behind(name, node, fitted.table)), strict=True)
            table.frame[name], changed = derived, changed | {name}
    return table


def _moments_behind(name: str, node: ast.expr, table: Table) -> Moments:
    """Return those that give the stored column. Release 0.1 could store the mean of other rows."""
    stored = table.numbers_or_nan(name)
    for moments in (table.moments, Moments()):
        again = evaluate(node, replace(table, moments=moments), strict=True)
        if np.allclose(again, stored, rtol=1e-6, atol=1e-9, equal_nan=True):
            return moments
    raise InputError(f"the fit does not hold the mean and sd behind {name}. Set {name} itself, or fit again.")
