"""What the verdict on fit compares for any table of ratings: the use of categories, and correlations between items."""

import numpy as np
from jaxtyping import Bool, Float, Int

from lnr_jax.data.ratings import Ratings
from lnr_jax.results.adequacy import Check, Influence, Kind, ratio, share_check

CATEGORIES, CORRELATIONS = Kind("the use of categories", "%", 0), Kind("correlations between items", "", 2)

# The largest gaps that would not matter.
CATEGORY_TOLERANCE = 5.0  # points
CORRELATION_TOLERANCE = 0.1

MIN_ANSWERS = 30  # behind a statistic
_MAX_ITEMS, _MAX_CELLS = 100, 5_000_000  # that are correlated; and of those items by people

Codes = Int[np.ndarray, "sets answers"]  # the data, and then their replicates


def sums_by(group: Int[np.ndarray, " answers"], groups: int, terms: np.ndarray) -> Float[np.ndarray, "sets groups"]:
    return np.array([np.bincount(group, own, groups) for own in terms])


def category_counts(ratings: Ratings, codes: Codes) -> Int[np.ndarray, "sets items categories"]:
    items, width = len(ratings.items), ratings.categories.max()
    weight = None if ratings.weight is None else ratings.weight[ratings.person]
    counts = np.array([np.bincount(ratings.item * width + own, weight, items * width) for own in codes])
    return counts.reshape(len(codes), items, width)


def category_use(ratings: Ratings, codes: Codes, advice: str) -> list[Check]:
    """Return checks of the categories' shares by item, and over all items if they have one scale and few ratings."""
    width = ratings.categories.max()
    counts = category_counts(ratings, codes)
    totals = counts.sum(2)
    item, code = np.nonzero((totals[0, :, None] >= MIN_ANSWERS) & (np.arange(width) < ratings.categories[:, None]))
    names = [f"the share of {ratings.scales[j][k]!r} for {ratings.items[j]}" for j, k in zip(item, code, strict=True)]

    def influence(rows: Bool[np.ndarray, " answers"], k: int) -> Float[np.ndarray, "sets people"]:
        return sums_by(ratings.person[rows], len(ratings.people), codes[:, rows] == k)

    def share(names: list[str], hits: np.ndarray, totals: np.ndarray, influence: Influence) -> Check:
        return share_check(CATEGORIES, names, hits, totals, CATEGORY_TOLERANCE, advice, influence)

    checks = [
        share(names, counts[:, item, code], totals[:, item], lambda i: influence(ratings.item == item[i], code[i]))
    ]
    if len(set(ratings.categories)) == 1 and np.median(totals[0]) < MIN_ANSWERS:
        names = [f"the share of {text!r}" for text in ratings.scales[ratings.reverse.argmin()]]
        pooled = counts.sum(1)
        checks.append(share(names, pooled, pooled.sum(1, keepdims=True), lambda k: influence(ratings.item >= 0, k)))
    return checks


def correlate(
    grid: Float[np.ndarray, "items people"], answered: Float[np.ndarray, "items people"], pairs: np.ndarray
) -> Float[np.ndarray, "items items"]:
    """Over the `pairs` of answers that each two items have. `grid` is zero where there is no answer."""
    mean = ratio(grid @ answered.T, pairs, MIN_ANSWERS)
    square = ratio((grid * grid) @ np.sign(answered).T, pairs, MIN_ANSWERS)
    variance = square - mean * mean
    covariance = ratio(grid @ grid.T, pairs, MIN_ANSWERS) - mean * mean.T
    return np.where(np.minimum(variance, variance.T) > 1e-4, covariance, np.nan) / np.sqrt(variance * variance.T)


class ItemGrid:
    """The most answered items, by people."""

    def __init__(self, ratings: Ratings) -> None:
        counts = np.bincount(ratings.item, minlength=len(ratings.items))
        most = min(_MAX_ITEMS, max(2, _MAX_CELLS // len(ratings.people)), (counts >= MIN_ANSWERS).sum())
        self.items = np.sort(np.argsort(-counts, kind="stable")[:most])
        self._rows = np.flatnonzero(np.isin(ratings.item, self.items))
        self._places = np.searchsorted(self.items, ratings.item[self._rows]), ratings.person[self._rows]
        self._centres = (np.bincount(ratings.item, ratings.code, len(counts)) / counts.clip(1))[
            ratings.item[self._rows]
        ]
        self.answered = np.zeros((len(self.items), len(ratings.people)), np.float32)
        # Every sum is of products of two grids, so each carries the root of the weight.
        self._root = np.float32(1) if ratings.weight is None else np.sqrt(ratings.weight[self._places[1]])
        self.answered[self._places] = self._root

    def __call__(self, codes: Int[np.ndarray, " answers"]) -> Float[np.ndarray, "items people"]:
        """The codes less their item's observed mean. Of repeated ratings, the last counts."""
        grid = np.zeros_like(self.answered)
        grid[self._places] = (codes[self._rows] - self._centres) * self._root
        return grid

    def correlations(self, codes: Codes, people: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray]:
        """By set and pair of items, in the order of the upper triangle; and the people behind each pair."""
        answered, upper = self.answered[:, people], np.triu_indices(len(self.items), 1)
        pairs = answered @ answered.T
        return np.array([correlate(self(own)[:, people], answered, pairs)[upper] for own in codes]), pairs[upper]


def item_correlations(ratings: Ratings, codes: Codes, advice: str) -> Check:
    """Pearson's, of the codes after reverse keys."""
    grid = ItemGrid(ratings)
    values, pairs = grid.correlations(codes, np.s_[:])
    first, second = np.triu_indices(len(grid.items), 1)
    labels = [ratings.items[j] for j in grid.items]
    names = [f"the correlation of {labels[a]} and {labels[b]}" for a, b in zip(first, second, strict=True)]

    def influence(i: int) -> Float[np.ndarray, "sets people"]:
        both = np.sign(grid.answered[first[i]] * grid.answered[second[i]])
        x, y = np.stack([grid(own)[[first[i], second[i]]] * both for own in codes], 1)
        x, y = x / x[0].std(), y / y[0].std()
        return x * y - values[0, i] * (x * x + y * y) / 2

    scores = np.arctanh(values.clip(-0.999, 0.999))
    return Check(CORRELATIONS, names, values, CORRELATION_TOLERANCE, advice, scores, pairs.clip(1) ** -0.5, influence)
