"""What a fitted race predicts for conditions, in accuracy and milliseconds, and the contrasts between them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from lnr_jax.errors import InputError
from lnr_jax.inference.runtime import start_runtime
from lnr_jax.inference.summary import INTERVAL
from lnr_jax.race.averages import Averager
from lnr_jax.race.fitted import FittedRace
from lnr_jax.race.settings import Conditions, Plan, inputs_of, plan_conditions
from lnr_jax.results.fitted import Section, thinned

DRAWS, _REPORT_DRAWS = (200, 1000), (100, 400)  # the fewest and the most
_WORK = 10_000  # distinct trials, beyond which the draws become fewer
_REPORTED_LEVELS = 6


class Measure(NamedTuple):
    observed: float
    plain: Float[np.ndarray, " draws"]
    reweighted: Float[np.ndarray, " draws"]

    def less(self, other: "Measure") -> "Measure":
        return Measure(self.observed - other.observed, self.plain - other.plain, self.reweighted - other.reweighted)


Found = dict[tuple[str, ...], dict[str, Measure]]  # by the condition's labels, and the measure's name


def _measure_all(
    fitted: FittedRace, plan: Plan, seed: int, race_only: bool, draws: tuple[int, int]
) -> tuple[list[str], Found]:
    """The conditions' columns, and the measures that are defined in at least half of the draws."""
    count = np.clip(draws[1] * _WORK // max(len(x.rows) for x in plan.scenarios), *draws)
    with start_runtime() as runtime:
        average = Averager(fitted, thinned(fitted.posterior, int(count)), seed, race_only, runtime)
        averages = {i: average(scenario) for i, scenario in enumerate(plan.scenarios) if len(scenario.rows)}
    found: Found = {}
    for labels, (scenario, unit) in plan.places.items():
        measures = zip(average.measures, map(Measure, *(x[unit] for x in averages[scenario])), strict=True)
        found[labels] = {name: x for name, x in measures if np.isfinite(x.plain).mean() >= 0.5}
    return plan.columns, found


def _describe(fitted: FittedRace, race_only: bool) -> str:
    what = "the race alone, without contaminants, a deadline or a window" if race_only else "the trials as recorded"
    return (
        f"Estimates are for {what}, averaged over the study's own people; their 95% intervals allow for having sampled "
        f"those people. Mean times, predicted and observed, are of responses within {fitted.time_limit:g} s."
    )


def _table(rows: dict[tuple, Measure], columns: list[str], *, signed: bool) -> pd.DataFrame:
    """The estimate gives every trial the same weight, so that the random weights add no error to it."""
    observed, plain, reweighted = map(np.array, zip(*rows.values(), strict=True))
    lower, upper = np.nanquantile(reweighted, INTERVAL, 1)
    table = {"estimate": np.nanmean(plain, 1), "observed": observed, "sd": np.nanstd(reweighted, 1, ddof=1)}
    table |= {"lower": lower, "upper": upper}
    if signed:
        table["p_positive"] = (reweighted > 0).mean(1, where=np.isfinite(reweighted))
    return pd.DataFrame(table, pd.MultiIndex.from_tuples(rows, names=[*columns, "measure"]))


def _predictions(columns: list[str], found: Found) -> pd.DataFrame:
    rows = {(*labels, name): x for labels, own in found.items() for name, x in own.items()}
    return _table(rows, columns, signed=False)


def _contrasts(columns: list[str], found: Found) -> pd.DataFrame:
    rows, references = dict[tuple, Measure](), dict[tuple, tuple[str, dict]]()
    for (value, *within), own in found.items():
        first, base = references.setdefault(tuple(within), (value, own))
        if own is not base:
            rows |= {(f"{value} - {first}", *within, name): own[name].less(base[name]) for name in own if name in base}
    if not rows:
        others = f" within one {' and '.join(columns[1:])}" if columns[1:] else ""
        raise InputError(f"a contrast takes at least two values of {columns[0]}{others}.")
    return _table(rows, columns, signed=True)


def predict(fitted: FittedRace, conditions: Conditions, seed: int, *, race_only: bool, contrast: bool) -> pd.DataFrame:
    """Return predictions or contrasts. The table's `attrs["note"]` says what its means are taken over."""
    race_only = race_only or not fitted.deadlines[1]
    found = _measure_all(fitted, plan_conditions(fitted, conditions, contrast), seed, race_only, DRAWS)
    table = _contrasts(*found) if contrast else _predictions(*found)
    table.attrs["note"] = _describe(fitted, race_only)
    return table


def condition_sections(fitted: FittedRace) -> list[Section]:
    """Return the report's predictions for the formulas' factors with the fewest levels."""
    sections, room, race_only = [], _REPORTED_LEVELS, not fitted.deadlines[1]
    text = (
        f"Each level, and its difference from the reference level. {_describe(fitted, race_only)} lnr-jax predict "
        "gives other conditions, with more draws."
    )
    for name, factor in sorted(fitted.factors.items(), key=lambda item: len(item[1].levels)):
        if 1 < len(factor.levels) <= room and name in inputs_of(fitted):
            room -= len(factor.levels)
            found = _measure_all(fitted, plan_conditions(fitted, name, True), 0, race_only, _REPORT_DRAWS)
            table = pd.concat([_predictions(*found), _contrasts(*found)])
            shares = table.index.get_level_values(-1).str.startswith("share[") & (fitted.trials.key is not None)
            sections.append(Section(f"By {name}", text, table[~shares]))
    return sections
