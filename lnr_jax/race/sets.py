"""The trials beside their replicates, by condition and outcome, for the pictures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from lnr_jax.data.labels import Factor
from lnr_jax.errors import InputError
from lnr_jax.race.fitted import FittedRace
from lnr_jax.regression.groups import cross
from lnr_jax.results.adequacy import ratio

QUANTILES = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
MIN_TRIALS = 5  # for a quantile or a bin's accuracy
_MAX_CONDITIONS, _MAX_CHOSEN = 16, 60

Names = str | Sequence[str] | None


class Sets(NamedTuple):
    """The data, and then their replicates."""

    rt: Float[np.ndarray, "sets trials"]
    outcome: Int[np.ndarray, "sets trials"]  # -1 with no response
    outcomes: list[str]
    condition: Int[np.ndarray, " trials"]
    conditions: list[str]

    def of(self, rows: np.ndarray) -> "Sets":
        return self._replace(rt=self.rt[:, rows], outcome=self.outcome[:, rows], condition=self.condition[rows])


def _usual_factors(fitted: FittedRace) -> list[Factor]:
    """The formulas' factors, as far as there is room and each splits the conditions further; or else the stimulus."""
    trials, chosen, count = fitted.trials, list[Factor](), 1
    for factor in sorted(fitted.factors.values(), key=lambda x: (x.name == trials.stimulus, len(x.levels))):
        if len(factor.levels) > _MAX_CONDITIONS or (chosen and factor.name == trials.stimulus):
            continue
        if count < (joint := len(cross([*chosen, factor]).levels)) <= _MAX_CONDITIONS:
            chosen, count = [*chosen, factor], joint
    if not chosen and trials.key is not None and trials.stimulus and len(trials.accumulators) <= 4:
        return [fitted.table.factor(trials.stimulus)]
    return chosen


def conditions_of(fitted: FittedRace, by: Names) -> Factor:
    names = [by] if isinstance(by, str) else by
    chosen = _usual_factors(fitted) if names is None else [fitted.table.factor(name) for name in names]
    found = cross(chosen) if chosen else Factor("", np.zeros(fitted.size, int), ["all trials"], [])
    if len(found.levels) > _MAX_CHOSEN:
        raise InputError(f"that gives {len(found.levels)} conditions, and a picture has room for {_MAX_CHOSEN}.")
    return found


def make_sets(fitted: FittedRace, by: Names) -> Sets:
    trials, response, condition = fitted.trials, fitted.beside_replicates("response"), conditions_of(fitted, by)
    outcome, names = response, trials.accumulators
    if trials.key is not None:
        outcome = np.where(response < 0, np.int8(-1), response != trials.key.astype(np.int8))
        names = ["correct", "error"]
    return Sets(1000 * fitted.beside_replicates("rt"), outcome, names, condition.codes, condition.levels)


def count_cells(
    cell: Int[np.ndarray, "*sets trials"], cells: int, weights: np.ndarray
) -> Float[np.ndarray, "sets cells"]:
    sets = zip(*np.broadcast_arrays(cell, weights), strict=True)
    return np.array([np.bincount(own, weight, cells) for own, weight in sets])


def cell_quantiles(sets: Sets) -> tuple[Float[np.ndarray, "sets cells"], Float[np.ndarray, "sets cells quantiles"]]:
    """Return each outcome's share of each condition's trials, and the quantiles of its times."""
    width, answered = len(sets.outcomes), sets.outcome >= 0
    cells = len(sets.conditions) * width
    cell = np.where(answered, sets.condition * width + sets.outcome, cells)
    counts = count_cells(cell, cells + 1, answered)[:, :-1]
    # One sort serves all cells, since a time is folded into the fraction after its cell's number.
    rt = np.nan_to_num(sets.rt).clip(0, 1e7).astype(float)
    ordered = np.sort(cell + rt / 2e7, 1) % 1 * 2e7
    places = (counts.cumsum(1) - counts)[..., None] + QUANTILES * np.maximum(counts[..., None] - 1, 0)
    ends = (
        np.take_along_axis(ordered, x(places).astype(int).clip(0, rt.shape[1] - 1).reshape(len(rt), -1), 1)
        for x in (np.floor, np.ceil)
    )
    below, above = (x.reshape(places.shape) for x in ends)
    quantiles = np.where(counts[..., None] >= MIN_TRIALS, below + places % 1 * (above - below), np.nan)
    return ratio(counts, np.bincount(sets.condition, minlength=len(sets.conditions)).repeat(width)), quantiles
