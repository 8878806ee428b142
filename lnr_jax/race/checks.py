"""What the verdict on fit compares for a race: choices, time-outs, quantiles of times, and effects on them."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from lnr_jax.data.formula import parse_formula
from lnr_jax.data.labels import quoted
from lnr_jax.race.formulas import FittedTrials
from lnr_jax.race.splits import Split, crossed_pairs, formula_splits, stimulus_splits
from lnr_jax.results.adequacy import Check, Kind, ratio, share_check, share_scores

ACCURACY, SHARES = Kind("the accuracy", "%", 1), Kind("the responses' shares", "%", 1)
TIME_OUTS, EFFECTS = Kind("the time-outs", "%", 1), Kind("effects on the mean time", " ms", 0)
TIMES, ERROR_TIMES = Kind("the response times", " ms", 0), Kind("the times of errors", " ms", 0)

# The largest gaps that would not matter.
SHARE_TOLERANCE = 1.5  # points
QUANTILES = np.array([0.1, 0.5, 0.9])
TIME_TOLERANCE, ERROR_TOLERANCE = np.array([0.075, 0.05, 0.1]), np.array([0.25, 0.2, 0.5])  # of each quantile
EFFECT_TOLERANCE, LEAST_EFFECT = 0.15, 0.01  # of the effect; and of the mean time, for an effect near zero

MIN_TRIALS = 20  # behind a statistic
_ALL_PAIRS, _MAX_EFFECTS = 4, 12  # levels of a factor, up to which every pair is compared, and any pair

Marked = Bool[np.ndarray, "sets rows"]


class Cell(NamedTuple):
    name: str  # as it follows a statistic's name
    rows: Int[np.ndarray, " rows"]
    splits: tuple[Split, ...] = ()


def _level_cells(split: Split, within: Cell) -> list[Cell]:
    codes, joint = split.codes[within.rows], " and" if within.splits else " for"
    return [
        Cell(f"{within.name}{joint} {split.name} {level}", within.rows[codes == i], (*within.splits, split))
        for i, level in enumerate(split.levels)
    ]


def _compared_levels(split: Split) -> list[tuple[int, int]]:
    count = len(split.levels)
    if split.centres is not None:
        return [(0, count - 1)]
    if count <= _ALL_PAIRS:
        return list(combinations(range(count), 2))
    return [(0, level) for level in range(1, count)] if count <= _MAX_EFFECTS else []


class RaceChecks:
    """Every array has the data in its first row, and then their replicates."""

    def __init__(self, fitted: FittedTrials, rt: Float[np.ndarray, "sets trials"], response: np.ndarray) -> None:
        self._fitted, trials = fitted, fitted.trials
        self._ms = 1000 * rt
        self._sigma_differs = any(x in fitted.run["formulas"]["sigma"] for x in ("match", "accumulator"))
        self._answered = response >= 0
        self._choice = response if trials.nogo is None else np.where(self._answered, response, trials.nogo)
        self._outcomes: dict[str, Marked] = {}  # the kinds of response whose times are compared
        if trials.key is None:
            self._outcomes = {f"{name!r} responses": response == i for i, name in enumerate(trials.accumulators)}
            self._for_effects = "responses", self._answered
        else:
            correct = response == trials.key
            self._outcomes = {"correct responses": correct, "errors": self._answered & ~correct}
            self._for_effects = "correct responses", correct

    def _by_person(self, terms: Float[np.ndarray, "sets rows"], cell: Cell) -> Float[np.ndarray, "sets people"]:
        person = self._fitted.trials.person
        return np.array([np.bincount(person.codes[cell.rows], own, len(person.levels)) for own in terms])

    def _advice(self, cell: Cell) -> str:
        formulas, trials = self._fitted.run["formulas"], self._fitted.trials
        if trials.key is not None and not self._sigma_differs:
            return "Try a sigma that differs between the correct and the other accumulators, as the default does."
        if not cell.splits:
            return "Try terms for conditions in sigma or shift, and for people in every formula."
        split = cell.splits[-1]
        name = quoted(split.name)
        if split.name == trials.stimulus and split.name not in self._fitted.factors:
            return f"Try adding the term {name} to mu, which lets one stimulus be slower or harder than another."
        if split.centres is not None and len(split.levels) > 2:
            return f"Try a curve in {name}, such as a term I({name}^2) or its bins as a factor, or add it to sigma."
        which = "accumulator" if trials.key is None else "match"
        terms = [{atom.text for atom in term} for term in parse_formula(formulas["mu"]).fixed]
        if any(split.name in term and term & {"match", "accumulator"} for term in terms):
            return f"Try {which} * {name} in sigma, or {name} in shift."
        return f"Try {which} * {name} in mu, and let it vary by person."

    def _share(self, kind: Kind, name: str, hit: Marked, counted: Marked, cell: Cell, advice: str) -> Check:
        hits, totals = hit.sum(1, keepdims=True), counted.sum(1, keepdims=True)

        def influence(_: int) -> np.ndarray:
            return self._by_person(hit - counted * hits[0] / totals[0], cell)

        return share_check(kind, [name + cell.name], hits, totals, SHARE_TOLERANCE, advice, influence)

    def _choices(self, cell: Cell) -> Iterator[Check]:
        trials, choice, advice = self._fitted.trials, self._choice[:, cell.rows], self._advice(cell)
        chose = choice >= 0
        if trials.key is not None:
            yield self._share(ACCURACY, "accuracy", choice == trials.key[cell.rows], chose, cell, advice)
        elif len(trials.accumulators) > 1:
            distinct = trials.accumulators[:1] if len(trials.accumulators) == 2 else trials.accumulators
            for i, name in enumerate(distinct):
                yield self._share(SHARES, f"the share of {name!r}", choice == i, chose, cell, advice)
        if not chose.all():
            advice = (
                "People often hurry as a deadline nears, which a race does not describe. Keep the time-outs in the "
                "data, try sigma or shift by condition or item, and do not report predictions of slow responses."
            )
            yield self._share(TIME_OUTS, "the share of time-outs", ~chose, np.ones_like(chose), cell, advice)

    def _quantiles(self, cell: Cell, outcome: str) -> Iterator[Check]:
        chosen = self._outcomes[outcome][:, cell.rows]
        counts = chosen.sum(1, keepdims=True)
        if counts[0] < MIN_TRIALS:
            return
        ms = np.where(chosen, self._ms[:, cell.rows], np.inf)
        ordered = np.sort(ms, 1)
        values = np.take_along_axis(ordered, (QUANTILES * counts).astype(int), 1)
        # Judged by the share of times below the data's quantile, which is binomial whatever the tails. Ties count half.
        below = sum(np.array([np.searchsorted(own, values[0], side) for own in ordered]) for side in ("left", "right"))
        scores, least_sd = share_scores(ratio(np.asarray(below) / 2, counts), counts[0])

        def influence(position: int) -> np.ndarray:
            return self._by_person((ms <= values[0, position]) - chosen * QUANTILES[position], cell)

        titles = ("10% quantile", "median", "90% quantile")
        names = [f"the {title} of {outcome}{cell.name}" for title in titles]
        kind, tolerance = (ERROR_TIMES, ERROR_TOLERANCE) if outcome == "errors" else (TIMES, TIME_TOLERANCE)
        advice = self._advice(cell)
        if outcome == "errors" and self._sigma_differs:
            advice += " If that does not help, do not report predicted times of errors."
        yield Check(kind, names, values, tolerance * values[0], advice, scores, least_sd, influence)

    def _effects(self, split: Split, within: Cell) -> Iterator[Check]:
        (outcome, chosen), pairs = self._for_effects, _compared_levels(split)
        cells, counted, means = _level_cells(split, within), {}, {}
        for level in {level for pair in pairs for level in pair}:
            ms = self._ms[:, cells[level].rows]
            counted[level] = chosen[:, cells[level].rows] & (ms <= 1000 * self._fitted.time_limit)
            totals = ms.sum(1, float, keepdims=True, where=counted[level])
            means[level] = ratio(totals, counted[level].sum(1, keepdims=True), MIN_TRIALS)

        def part_in_mean(level: int) -> np.ndarray:
            deviations = np.where(counted[level], self._ms[:, cells[level].rows] - means[level][0], 0)
            return self._by_person(deviations, cells[level]) / counted[level][0].sum()

        for first, second in pairs:
            effect = means[second] - means[first]
            name = f"{split.name} {split.levels[second]} less {split.levels[first]} ({outcome}{within.name})"
            tolerance = np.maximum(EFFECT_TOLERANCE * np.abs(effect[0]), LEAST_EFFECT * means[first][0])

            def influence(_: int, first: int = first, second: int = second) -> np.ndarray:
                return part_in_mean(second) - part_in_mean(first)

            advice, depth = self._advice(cells[first]), len(cells[first].splits)
            yield Check(EFFECTS, [name], effect, tolerance, advice, influence=influence, depth=depth)

    def __iter__(self) -> Iterator[Check]:
        everything, own = Cell("", np.arange(self._fitted.size)), formula_splits(self._fitted)
        cells = [everything]
        for split in [*own, *stimulus_splits(self._fitted)]:
            cells += _level_cells(split, everything)
            yield from self._effects(split, everything)
        for pair in crossed_pairs(own):
            cells += [cell for outer in _level_cells(pair[0], everything) for cell in _level_cells(pair[1], outer)]
            for outer, inner in (pair, pair[::-1]):
                for within in _level_cells(outer, everything):
                    yield from self._effects(inner, within)
        for cell in cells:
            if len(cell.rows) >= MIN_TRIALS:
                checks = [*self._choices(cell), *(x for name in self._outcomes for x in self._quantiles(cell, name))]
                yield from (check._replace(depth=len(cell.splits)) for check in checks)
