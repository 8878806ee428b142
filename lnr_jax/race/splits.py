"""The ways in which a fitted race's trials fall into conditions: by its factors, and along its covariates."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from lnr_jax.data.formula import columns_of
from lnr_jax.data.labels import Factor
from lnr_jax.race.formulas import FittedTrials, is_covariate

_MAX_LEVELS, _MAX_CROSSED = 100, 48
_BINS, _BIN_TRIALS = 8, 100  # a covariate has at most so many bins, of about so many trials or more


class Split(NamedTuple):
    """Its reference level comes first, or its lowest bin."""

    name: str
    codes: Int[np.ndarray, " trials"]
    levels: list[str]
    centres: Float[np.ndarray, " levels"] | None = None  # a covariate's mean in each bin


def _by_level(fitted: FittedTrials, factor: Factor) -> Split:
    reference = fitted.variables.reference(factor)
    order = np.argsort([level != reference for level in factor.levels], kind="stable")
    return Split(factor.name, np.argsort(order)[factor.codes], [factor.levels[i] for i in order])


def _binned(name: str, values: Float[np.ndarray, " trials"]) -> Split:
    """A bin for each value if there are few, and otherwise bins of about equal size."""
    tops = np.unique(values)
    if len(tops) > _BINS:
        count = int(np.clip(len(values) // _BIN_TRIALS, 2, _BINS))
        # Not the largest value, so that there are two bins even if most trials have that one.
        inner = np.quantile(values, np.arange(1, count) / count, method="lower").clip(max=tops[-2])
        tops = np.unique([*inner, tops[-1]])
    codes = np.searchsorted(tops, values)
    bottoms = [values[codes == i].min() for i in range(len(tops))]
    levels = [f"{a:.4g}" if a == b else f"{a:.4g} to {b:.4g}" for a, b in zip(bottoms, tops, strict=True)]
    return Split(name, codes, levels, np.bincount(codes, values) / np.bincount(codes))


def _columns(fitted: FittedTrials) -> list[str]:
    """Return the columns that the formulas name, or that hold a named covariate's value for each option."""
    names = {name for text in fitted.run["formulas"].values() for name in columns_of(text)}
    names |= {column for name in names for column in fitted.data.per_option.get(name, {}).values()}
    return sorted(set(filter(None, map(fitted.table.find, names))))


def covariate_splits(fitted: FittedTrials) -> list[Split]:
    """Along each column of numbers, whatever transform a formula applies to it. A blank counts as the median."""
    splits = []
    for name in (name for name in _columns(fitted) if is_covariate(fitted, name)):
        values = fitted.table.numbers_or_nan(name)
        known = np.isfinite(values)
        if known.any() and np.ptp(values[known]) > 0:
            median = np.median(values[known])
            filled = np.where(known, values, median)
            splits.append(_binned(name, filled))
    return splits


def formula_splits(fitted: FittedTrials) -> list[Split]:
    """Return the splits by the formulas' columns of labels, unless they have very many, and along covariates."""
    splits = [_by_level(fitted, factor) for factor in fitted.factors.values() if len(factor.levels) <= _MAX_LEVELS]
    for name in _columns(fitted):  # such as the column in `match(cue)`
        if name not in (*fitted.factors, fitted.trials.person.name, fitted.trials.stimulus) and not is_covariate(
            fitted, name
        ):
            codes, labels = fitted.table.texts(name)
            splits.append(Split(name, codes, [text or "blank" for text in labels]))
    return [*(x for x in splits if 1 < len(x.levels) <= _MAX_LEVELS), *covariate_splits(fitted)]


def stimulus_splits(fitted: FittedTrials) -> list[Split]:
    """Return the split by the correct option, unless a formula has it as a factor."""
    trials = fitted.trials
    if trials.key is None or not trials.stimulus or trials.stimulus in fitted.factors:
        return []
    used, codes = np.unique(trials.key, return_inverse=True)
    return [Split(trials.stimulus, codes, [trials.accumulators[i] for i in used])] if len(used) > 1 else []


def crossed_pairs(splits: list[Split]) -> list[tuple[Split, Split]]:
    """The pairs that have few combinations, and more than either has levels."""
    pairs = []
    for first, second in combinations(splits, 2):
        cells = np.count_nonzero(np.bincount(first.codes * len(second.levels) + second.codes))
        if max(len(first.levels), len(second.levels)) < cells <= _MAX_CROSSED:
            pairs.append((first, second))
    return pairs
