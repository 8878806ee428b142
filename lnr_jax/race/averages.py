"""A condition's measures, averaged over the study's own trials and people."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr
from jaxtyping import Float, Int, Real

from lnr_jax.inference.runtime import Runtime
from lnr_jax.machine import cores
from lnr_jax.race.fitted import FittedRace
from lnr_jax.race.outcomes import Outcomes, Recording, expected_outcomes
from lnr_jax.race.responses import positions, read_available
from lnr_jax.race.settings import RATE, Scenario, with_settings
from lnr_jax.race.trials import Trials, race_variables
from lnr_jax.race.window import Window
from lnr_jax.results.fitted import draw_count

_PIECE = 64  # rows at a time, under all draws


class Averages(NamedTuple):
    """NaN where a measure is undefined, as the time of errors is if there can be none."""

    observed: Float[np.ndarray, "units measures"]
    plain: Float[np.ndarray, "units measures draws"]
    reweighted: Float[np.ndarray, "units measures draws"]  # with new weights on the people in each draw


def _fractions(outcomes: Outcomes, key: np.ndarray | None, trials: Trials) -> dict[str, Any]:
    """Return each measure's numerator and denominator by trial. The measure is the ratio of their sums."""
    chance, timed, seconds, late = outcomes
    chosen, found = chance.sum(0), {}
    responses: dict[str, Any] = {"mean_rt_ms": True}
    if key is not None:
        correct = (np.arange(len(chance))[:, None] == key)[..., None]
        found["accuracy"] = (chance * correct).sum(0), chosen
        responses |= {"correct_rt_ms": correct, "error_rt_ms": ~correct}
    found |= {name: (1000 * (seconds * x).sum(0), (timed * x).sum(0)) for name, x in responses.items()}
    found |= {f"share[{name}]": (own, chosen) for name, own in zip(trials.accumulators, chance, strict=True)}
    return found | ({"timeouts": (late, chosen + late)} if (trials.choice < 0).any() else {})


def _add_by_unit(sums: Float[np.ndarray, "2 units measures draws"], terms: np.ndarray, unit: np.ndarray) -> None:
    """Add terms with the axes (measures, 2, rows, draws) to their units' sums. `unit` must ascend."""
    units, starts = np.unique(unit, return_index=True)
    for own, start, stop in zip(units, starts, [*starts[1:], len(unit)], strict=False):
        sums[:, own] += terms[:, :, start:stop].sum(2).swapaxes(0, 1)


def _quotient(sums: Real[np.ndarray, "2 ..."]) -> np.ndarray:
    return np.where(sums[1] > 0, sums[0], np.nan) / np.where(sums[1] > 0, sums[1], 1)


class Averager:
    def __init__(self, fitted: FittedRace, draws: xr.Dataset, seed: int, race_only: bool, runtime: Runtime) -> None:
        self._fitted, self._draws, self._race_only, self._runtime = fitted, draws, race_only, runtime
        # Exponential weights are Dirichlet once they are normalised. All conditions share them.
        shape = len(fitted.trials.person.levels), draw_count(draws)
        self._weights = np.random.default_rng(seed).standard_exponential(shape, np.float32)
        self._inherited = fitted.inherited_variance(draws) if fitted.options.ar1 else None
        self.measures = list(self._observed_fractions(np.arange(1)))

    def _observed_fractions(self, rows: Int[np.ndarray, " rows"]) -> dict[str, Any]:
        trials = self._fitted.trials
        key = None if trials.key is None else trials.key[rows]
        return _fractions(Outcomes.observed(trials, rows, self._fitted.time_limit), key, trials)

    def _observed(self, scenario: Scenario) -> Float[np.ndarray, "units measures"]:
        fractions, unit = self._observed_fractions(scenario.observed).values(), scenario.unit[scenario.observed]
        sums = [[np.bincount(unit, x[:, 0], scenario.units) for x in pair] for pair in fractions]
        return _quotient(np.transpose(sums, (1, 2, 0)))

    def _prepare(self, scenario: Scenario) -> tuple[Trials, dict[str, Any]]:
        """The scenario's distinct trials with its settings, and the formulas on them."""
        fitted, trials, rows = self._fitted, self._fitted.trials, scenario.rows
        table, key = with_settings(fitted, rows, scenario.settings), None
        if trials.key is not None:
            key = positions(table, trials.stimulus, trials.accumulators) if trials.stimulus else trials.key[rows]
        window = None if self._race_only else trials.window
        own = replace(
            trials,
            rt=trials.rt[rows],
            response=trials.response[rows],
            person=replace(trials.person, codes=trials.person.codes[rows]),
            deadline=np.full(len(rows), np.inf) if self._race_only else fitted.deadlines[0][rows],
            available=read_available(table, fitted.data, trials.accumulators, trials.nogo, whole=False),
            window=window and Window(window.low[rows], window.high[rows]),
            key=key,
        )
        variables = replace(race_variables(table, own, fitted.data, fitted.options), fitted=True)
        return own, fitted.formulas(self._draws, variables, without=RATE if self._race_only else "")

    def __call__(self, scenario: Scenario) -> Averages:
        fitted, (trials, formulas) = self._fitted, self._prepare(scenario)
        recording = Recording.of(trials, None if self._race_only else fitted.contaminant, fitted.time_limit)

        def terms(rows: Int[np.ndarray, " piece"]) -> Float[np.ndarray, "measures 2 piece draws"]:
            padded = np.resize(rows, _PIECE)  # so that all pieces share a compilation
            values = {name: formula(padded) for name, formula in formulas.items()}
            if self._inherited is not None:
                values["sigma"] = np.sqrt(values["sigma"] ** 2 + self._inherited[:, scenario.rows[padded]])
            own = jax.tree.map(lambda x: x[..., padded], recording)
            outcomes = jax.device_get(expected_outcomes(fitted.by_option(values), own, trials.nogo))
            fractions = _fractions(outcomes, None if trials.key is None else trials.key[padded], fitted.trials)
            return np.array(list(fractions.values()))[:, :, : len(rows)] * scenario.counts[rows, None]

        def add_up(part: Int[np.ndarray, " rows"]) -> np.ndarray:
            plain, reweighted = sums = np.zeros((2, 2, scenario.units, len(self.measures), draw_count(self._draws)))
            for first in range(0, len(part), _PIECE):
                rows = part[first : first + _PIECE]
                own, unit = terms(rows), scenario.unit[scenario.rows[rows]]
                _add_by_unit(plain, own, unit)
                _add_by_unit(reweighted, own * self._weights[trials.person.codes[rows]], unit)
            return sums

        parts = np.array_split(np.arange(len(scenario.rows)), min(cores(), -(-len(scenario.rows) // _PIECE)))
        plain, reweighted = np.sum(self._runtime.map(add_up, parts), 0)
        return Averages(self._observed(scenario), _quotient(plain), _quotient(reweighted))
