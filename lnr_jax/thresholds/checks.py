"""What the verdict on fit compares for a questionnaire, beyond what it does for any ratings."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from lnr_jax.results.adequacy import Check, Kind, ratio
from lnr_jax.results.rating_checks import MIN_ANSWERS, Codes, ItemGrid, category_use, item_correlations, sums_by
from lnr_jax.thresholds.questionnaire import Questionnaire, formulas_of

EXTREMES = Kind("how people differ in their use of the ends of the scale", " points", 1)
COHERENCE = Kind("how strongly the items go together within groups", "", 2)

# The largest gaps that would not matter.
EXTREMES_TOLERANCE = 0.15  # of the sd
COHERENCE_TOLERANCE = 0.05

_MAX_GROUPS = 12


def _extremes(questionnaire: Questionnaire, codes: Codes) -> Check:
    ratings = questionnaire.ratings
    at_an_end = (codes == 0) | (codes == ratings.categories[ratings.item] - 1)
    shares = 100 * ratio(sums_by(ratings.person, len(ratings.people), at_an_end), questionnaire.answers)
    answered = questionnaire.answers > 0
    average = partial(
        np.average, axis=1, weights=None if ratings.weight is None else ratings.weight[answered], keepdims=True
    )
    sd = np.sqrt(average((shares[:, answered] - average(shares[:, answered])) ** 2))
    advice = "Try model.variant set to stm." if questionnaire.options.variant != "stm" else "Try another model.variant."
    return Check(EXTREMES, ["the sd of their shares of extreme answers"], sd, EXTREMES_TOLERANCE * sd[0] + 0.1, advice)


def _coherence(questionnaire: Questionnaire, codes: Codes) -> Iterator[Check]:
    """A group in which the trait is more spread out has higher correlations, which no style can mimic."""
    ratings = questionnaire.ratings
    formulas = [text for name, text in formulas_of(questionnaire.options).items() if name != "trait_sd"]
    grid, rows = ItemGrid(ratings), np.unique(ratings.row_person, return_index=True)[1]
    first, second = (questionnaire.trait_of[grid.items[x]] for x in np.triu_indices(len(grid.items), 1))
    for term, factor in questionnaire.variables.factors_in(formulas).items():
        counts = np.bincount(group := factor.codes[rows])
        for level in np.argsort(-counts, kind="stable")[: min(_MAX_GROUPS, (counts >= MIN_ANSWERS).sum())]:
            values = grid.correlations(codes, group == level)[0][:, first == second]
            mean = ratio(np.nansum(values, 1, keepdims=True), np.isfinite(values).sum(1, keepdims=True))
            name = f"the mean correlation of a trait's items for {factor.name} {factor.levels[level]}"
            advice = f"Try {term} in model.trait_sd, if it is not there, or else in model.dif."
            yield Check(COHERENCE, [name], mean, COHERENCE_TOLERANCE, advice)


def questionnaire_checks(questionnaire: Questionnaire, codes: Codes) -> list[Check]:
    ratings = questionnaire.ratings
    several = (
        "These items share more, or less, than their traits explain, as when they are worded alike. Try more traits in "
        "model.traits, and a free model.discrimination; until then, scores are less precise than they seem."
    )
    return [
        *category_use(ratings, codes, "Try another model.logit or model.variant, and a free model.discrimination."),
        item_correlations(ratings, codes, several),
        _extremes(questionnaire, codes),
        *_coherence(questionnaire, codes),
    ]
