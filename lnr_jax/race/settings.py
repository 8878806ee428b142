"""The conditions that a user asks about, set on the trials that could have them."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from lnr_jax.data.design import Covariate
from lnr_jax.data.expressions import evaluate
from lnr_jax.data.formula import columns_of
from lnr_jax.data.labels import label, option_label
from lnr_jax.data.options import Data
from lnr_jax.data.syntax import names_in, parse
from lnr_jax.data.table import Table
from lnr_jax.data.tiles import combine
from lnr_jax.errors import InputError, listing, nearest

if TYPE_CHECKING:
    from lnr_jax.race.fitted import FittedModel

MAX_CONDITIONS = 500
RATE = "contaminant_rate"  # which has no part in a prediction

Conditions: TypeAlias = str | Mapping[str, Any] | pd.DataFrame


def inputs_of(fitted: "FittedModel") -> set[str | None]:
    """The columns that can change a prediction."""
    data, derive = fitted.data, fitted.run["config"]["data"]["derive"]
    names = {name for key, text in fitted.run["formulas"].items() if key != RATE for name in columns_of(text)}
    names |= {column for own in data.per_option.values() for column in own.values()}
    names |= names_in(parse(data.available or "1"))
    for name, expression in reversed(derive.items()):
        names |= names_in(parse(expression)) if name in names else set()
    return {*map(fitted.table.find, names), fitted.trials.stimulus, fitted.trials.person.name} - {None}


def _is_covariate(fitted: "FittedModel", name: str) -> bool:
    labels = *fitted.factors, fitted.trials.person.name, fitted.trials.stimulus
    return fitted.table.find(name) not in labels and fitted.table.holds_numbers(name)


def as_table(fitted: "FittedModel", conditions: Conditions) -> pd.DataFrame:
    table = fitted.table
    names = [conditions] if isinstance(conditions, str) else list(conditions)
    for name in names:
        if table.find(str(name)) not in (inputs := inputs_of(fitted)):
            raise InputError(f"the race does not depend on a column {name!r}. {nearest(str(name), map(str, inputs))}")
    if not isinstance(conditions, pd.DataFrame):
        values: dict[str, Any] = dict.fromkeys(names) if isinstance(conditions, str) else dict(conditions)
        for name in (name for name, given in values.items() if given is None):
            if _is_covariate(fitted, name):
                raise InputError(f"{name} holds numbers, so give the values to predict for.")
            values[name] = table.factor(name).shown
        lists = [list(given) if np.ndim(given) else [given] for given in values.values()]
        if np.prod([float(len(x)) for x in lists]) <= MAX_CONDITIONS:
            conditions = pd.DataFrame([row[::-1] for row in product(*lists[::-1])], columns=names, dtype=object)
    if not isinstance(conditions, pd.DataFrame) or not (names and 0 < len(conditions) <= MAX_CONDITIONS):
        raise InputError(f"give 1 to {MAX_CONDITIONS} conditions.")
    return conditions


def _can_take(fitted: "FittedModel", header: str, has: Bool[np.ndarray, " trials"]) -> Bool[np.ndarray, " trials"]:
    """The rows on which a factor could be set to the level that some rows have."""
    trials, own = fitted.trials, fitted.table.texts(header)[0]
    design = [] if trials.key is None or header == trials.stimulus else [trials.key]
    design += [] if trials.available is None else [combine(list(trials.available))]
    factors = [x.codes for x in (trials.person, *fitted.factors.values()) if x.name != header]
    variables = [x for formula in fitted.summarised.values() for x in formula.variables]
    numbers = [x.values for x in variables if isinstance(x, Covariate) and x.values.ndim == 1]

    def fixes(first: np.ndarray, second: np.ndarray) -> bool:
        return bool(np.ptp(second) > 0 and combine([first, second]).max() == combine([first]).max())

    # Where one fixes the other, as a word's frequency fixes that it is a word, neither can be set alone.
    nested = any(fixes(own, x) for x in (*factors, *design, *numbers)) or any(fixes(x, own) for x in factors)
    if nested or header == trials.person.name:
        return has
    for grouping in (x for formula in fitted.summarised.values() for x in formula.groupings):
        names = [factor.name for factor in grouping]
        if header in names and trials.person.name not in names:
            design += [
                combine([np.zeros_like(own), *(x.codes for x in grouping if x.name != header and x.codes.ndim == 1)])
            ]
    return np.all([np.ones_like(has), *(np.isin(x, x[has]) for x in design)], 0)


def rows_for(fitted: "FittedModel", condition: dict[str, Any]) -> tuple[Int[np.ndarray, " rows"], dict[str, Any]]:
    """The rows on which a condition could be set, sorted by their design; and its values in the table's own form."""
    table, trials, settings, eligible = fitted.table, fitted.trials, {}, np.ones(fitted.size, bool)
    for name, value in condition.items():
        if _is_covariate(fitted, header := table.find(name) or name):
            settings[header] = Table.from_frame(pd.DataFrame({header: [value]}), "the conditions").numbers(header)[0]
            continue
        if not (has := table.positions(header, [option_label(value)], option_label) == 0).any():
            raise InputError(f"the fit has no {name} {label(value)!r}. {nearest(label(value), table.texts(header)[1])}")
        settings[header] = table.frame[header].iloc[has.argmax()]
        eligible &= _can_take(fitted, header, has)
    if not eligible.any():
        raise InputError(f"the design rules out {listing(f'{name} {value}' for name, value in condition.items())}.")
    others = [x.codes for x in sorted(fitted.factors.values(), key=lambda x: len(x.levels)) if x.name not in settings]
    order = combine([*([] if trials.key is None else [trials.key]), *others, trials.person.codes])
    return np.flatnonzero(eligible)[np.argsort(order[eligible], kind="stable")], settings


def with_settings(fitted: "FittedModel", rows: Int[np.ndarray, " rows"], settings: dict[str, Any]) -> Table:
    table = replace(fitted.table, frame=fitted.table.frame.iloc[rows].assign(**settings), parent=fitted.table, uses={})
    changed = set(settings)
    for name, expression in Data.model_validate(fitted.run["config"]["data"]).derive.items():
        if name not in settings and changed & set(map(table.find, names_in(node := parse(expression)))):
            table.frame[name], changed = evaluate(node, table, strict=True), changed | {name}
    return table
