"""How much each informant's answers tell about the truth, and who does not seem to do the task."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import bdtr, ndtri

from lnr_jax.consensus.draws import Draws
from lnr_jax.data.ratings import Ratings
from lnr_jax.errors import listing

ONE_ANSWER, EXTREME, REVERSED, UNRELATED = "one answer", "only the ends", "reversed", "unrelated"
MEANINGS = {
    ONE_ANSWER: "gave one answer to nearly every item",
    REVERSED: "answered against the consensus, as if the scale were reversed",
    UNRELATED: "gave answers that have no clear relation to the consensus",
    EXTREME: "used hardly any but the two ends of the scale",
}

_FALSE_ALARM = 0.01  # of each flag, over all informants
_NEARLY_ALL = 0.8  # of an informant's answers
_FAR_FEWER = 0.25  # other answers than the rest of the panel gave to the same items
_CLEARLY_NEGATIVE = -0.2
_MATTERS = 0.05  # of all ratings


class Raters(NamedTuple):
    agreement: Float[np.ndarray, " people"]  # the correlation of the answers with the truths; 0 if undefined
    flag: np.ndarray  # a key of `MEANINGS`, or ""
    weight: Float[np.ndarray, " people"]  # in the answer key's thresholds


def _keeps_to(ratings: Ratings, categories: Bool[np.ndarray, "people categories"]) -> Bool[np.ndarray, " people"]:
    """Who nearly always answers in some categories, where the others who rated the same items do not."""
    person, item, people = ratings.person, ratings.item, len(ratings.people)
    chosen = np.zeros((len(ratings.items), categories.shape[1]))
    np.add.at(chosen, (item, ratings.code), 1)
    outside = ~categories[person, ratings.code]
    others_outside = ((chosen[item] * ~categories[person]).sum(1) - outside) / np.maximum(chosen.sum(1)[item] - 1, 1)
    counts = np.bincount(person, minlength=people)
    own, expected = np.bincount(person[outside], minlength=people), np.bincount(person, others_outside, people)
    beyond_chance = bdtr(own, counts, expected / np.maximum(counts, 1)) < _FALSE_ALARM / people
    return beyond_chance & (own <= (1 - _NEARLY_ALL) * counts) & (own <= _FAR_FEWER * expected)


def _agreement(ratings: Ratings, draws: Draws) -> Float[np.ndarray, " people"]:
    person, people = ratings.person, len(ratings.people)
    culture, counts = draws.membership.mean(0).argmax(1), np.bincount(person, minlength=people).clip(1)
    truth = draws.truth.mean(0, dtype=float)[culture[person], ratings.item]
    x, y = (values - (np.bincount(person, values, people) / counts)[person] for values in (ratings.code, truth))
    xy, xx, yy = (np.bincount(person, terms, people) for terms in (x * y, x * x, y * y))
    return xy / np.sqrt(xx * yy + 1e-12)


def assess_raters(ratings: Ratings, draws: Draws) -> Raters:
    people, width = len(ratings.people), len(ratings.scales[0])
    used = np.bincount(ratings.person * width + ratings.code, minlength=people * width).reshape(people, width)
    counts, agreement, categories = used.sum(1), _agreement(ratings, draws), np.arange(width)
    fisher, error = np.arctanh(agreement.clip(-0.99, 0.99)), np.maximum(counts - 3, 1e-9) ** -0.5
    typical, limit = np.median(fisher[ratings.person]), -ndtri(_FALSE_ALARM / people)
    flags = {
        ONE_ANSWER: _keeps_to(ratings, categories == used.argmax(1)[:, None]),
        REVERSED: (fisher < -limit * error) & (agreement < _CLEARLY_NEGATIVE),
        UNRELATED: (fisher < typical - limit * error) & (fisher < np.minimum(2.5 * error, typical / 3)),
        EXTREME: _keeps_to(ratings, np.tile(np.isin(categories, [0, width - 1]), (people, 1))),
    }
    flag = np.select(list(flags.values()), list(flags), "")
    weight = counts * np.where(flag == "", agreement.clip(0) ** 2, 0)
    return Raters(agreement, flag, weight)


def _who_did_what(ratings: Ratings, raters: Raters, flags: Iterable[str]) -> str:
    named = {flag: ratings.people[raters.flag == flag] for flag in flags}
    return "; ".join(
        f"informant{'s' * (len(people) > 1)} {listing(people)} {MEANINGS[flag]}"
        for flag, people in named.items()
        if len(people)
    )


def name_flagged(ratings: Ratings, raters: Raters) -> list[str]:
    """A warning, if anyone is flagged."""
    text = _who_did_what(ratings, raters, MEANINGS)
    return [f"These have no say in the answer key's thresholds: {text}. per_person.csv flags them."] if text else []


def misfit_of_raters(ratings: Ratings, raters: Raters) -> list[str]:
    """A sentence for the verdict on fit, if enough ratings come from people whom no noisy appraisal describes."""
    share = np.isin(raters.flag, [ONE_ANSWER, REVERSED])[ratings.person].mean()
    if share < _MATTERS:
        return []
    return [
        f"The model misses {share:.0%} of the ratings, which are no appraisal of the items: "
        f"{_who_did_what(ratings, raters, [ONE_ANSWER, REVERSED])}. The answer key allows for them, but they distort "
        "the culture's thresholds and the spread of competence and biases. Correct or leave out their rows, and report "
        "that."
    ]
