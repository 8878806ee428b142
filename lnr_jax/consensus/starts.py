"""A rough fit of the ratings as numbers, which finds the dominant partition and the starting values."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp, softmax

from lnr_jax.data.ratings import Ratings

_RESTARTS = 24
_ITERATIONS = 30
_PRIOR_RATINGS = 3.0  # a person's offset and variance are shrunk as if by this many typical ratings


class Rough(NamedTuple):
    membership: Float[np.ndarray, "cultures people"]
    level: Float[np.ndarray, "cultures items"]  # in codes
    offset: Float[np.ndarray, " people"]
    variance: Float[np.ndarray, " people"]
    score: float


def _sums(index: np.ndarray, rows: np.ndarray, size: int) -> np.ndarray:
    return np.stack([np.bincount(index, row, size) for row in rows])


def _refine(ratings: Ratings, membership: Float[np.ndarray, "cultures people"], iterations: int) -> Rough:
    """EM in which each rating is predicted from the others of its item, so that sparse items cannot fit themselves."""
    person, item, people, items = ratings.person, ratings.item, len(ratings.people), len(ratings.items)
    counts, spread = np.bincount(person, minlength=people), ratings.code.var() + 0.1
    offset, variance = np.zeros(people), np.full(people, spread / 2)
    for _ in range(iterations):
        weights, values = (membership / variance)[:, person], ratings.code - ratings.code.mean() - offset[person]
        precision, total = _sums(item, weights, items) + 2 / spread, _sums(item, weights * values, items)
        others = precision[:, item] - weights
        residuals = values - (total[:, item] - weights * values) / others
        predictive = variance[person] + 1 / others
        log_joint = -_sums(person, residuals**2 / predictive + np.log(predictive), people) / 2
        log_joint += np.log(membership.mean(1, keepdims=True) + 1 / people)
        membership = (membership + softmax(log_joint, 0)) / 2  # damped, since all people move at once
        own = membership[:, person]
        offset = (counts * offset + np.bincount(person, (own * residuals).sum(0), people)) / (counts + _PRIOR_RATINGS)
        squares = (own * residuals**2 * variance[person] / predictive).sum(0)
        typical = squares.mean() + 0.05
        variance = (np.bincount(person, squares, people) + _PRIOR_RATINGS * typical) / (counts + _PRIOR_RATINGS)
    return Rough(membership, ratings.code.mean() + total / precision, offset, variance, logsumexp(log_joint, 0).sum())


def _seeded(ratings: Ratings, cultures: int, rng: np.random.Generator) -> Float[np.ndarray, "cultures people"]:
    """One founder a culture, each chosen for disagreeing with the earlier ones."""
    person, people, items = ratings.person, len(ratings.people), len(ratings.items)
    counts = np.bincount(person, minlength=people)
    centred = ratings.code - (np.bincount(person, ratings.code, people) / np.maximum(counts, 1))[person]
    agreement, chance = [], counts.astype(float)
    for _ in range(cultures):
        own = person == rng.choice(people, p=chance / chance.sum())
        profile = np.bincount(ratings.item[own], centred[own], items)[ratings.item]
        products, *squares = _sums(person, np.stack([centred * profile, centred**2, profile**2]), people)
        agreement.append(products / np.sqrt(squares[0] * squares[1] + 1))
        chance = counts * (1.01 - np.max(agreement, 0)) ** 2
    return softmax(10 * np.array(agreement) + rng.normal(0, 0.1, (cultures, people)), 0)


def rough_fit(ratings: Ratings, cultures: int, seed: int) -> Rough:
    if cultures == 1:
        return _refine(ratings, np.ones((1, len(ratings.people))), _ITERATIONS // 3)
    rng = np.random.default_rng(seed)
    tried = [_refine(ratings, _seeded(ratings, cultures, rng), _ITERATIONS // 3) for _ in range(_RESTARTS)]
    finalists = sorted(tried, key=lambda rough: -rough.score)[:4]
    return max((_refine(ratings, rough.membership, _ITERATIONS) for rough in finalists), key=lambda rough: rough.score)
