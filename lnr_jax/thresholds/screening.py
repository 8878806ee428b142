"""What is wrong with a questionnaire, found before fitting it."""

import numpy as np
from jaxtyping import Float

from lnr_jax.errors import InputError, listing
from lnr_jax.numerics.categories import MISSING
from lnr_jax.thresholds.questionnaire import Questionnaire

_MIN_ITEMS = 3
_CLEAR_Z, _CLEAR_CORRELATION = 3.0, 0.1  # an item must pass both to count as related to its trait, either way round
_MAX_PEOPLE = 50_000  # enough for a correlation


def screen(questionnaire: Questionnaire) -> tuple[Float[np.ndarray, " items"], list[str]]:
    """Return each item's rough loading on its trait, and any warnings."""
    _refuse_unidentified(questionnaire)
    items, reverse = np.array(questionnaire.items), questionnaire.ratings.reverse
    loadings, correlation, answers = _loadings(questionnaire)
    clear = np.abs(correlation) > np.maximum(_CLEAR_Z / np.sqrt(answers), _CLEAR_CORRELATION)
    if (against := clear & (correlation < 0)).any():
        raise InputError(
            f"these items look reversed, as they run against the rest of their trait: {listing(items[against], 50)}. "
            f"If they are, set data.reverse to [{listing(items[against ^ reverse], len(items))}]; if they measure "
            "something else, use model.traits or data.ignore."
        )
    unused = [
        f"{item} ({listing(scale[k] for k in np.flatnonzero(counts[: len(scale)] == 0))})"
        for item, scale, counts in zip(items, questionnaire.ratings.scales, questionnaire.chosen.T, strict=True)
        if not counts[: len(scale)].all()
    ]
    warnings = {
        f"Categories that nobody chose, which keep their place on the scale: {listing(unused, 30)}.": unused,
        f"Items with no clear relation to the rest of their trait: {listing(items[~clear])}. Check their keys; their "
        "midpoints and deviations say little.": not clear.all(),
    }
    return loadings, [text for text, applies in warnings.items() if applies]


def _refuse_unidentified(questionnaire: Questionnaire) -> None:
    items, options, trait_of = np.array(questionnaire.items), questionnaire.options, questionnaire.trait_of
    if (constant := (questionnaire.chosen > 0).sum(0) < 2).any():
        raise InputError(
            f"{questionnaire.table.source}: these items have no answers, or the same one from everyone, so they say "
            f"nothing of the trait: {listing(items[constant], 50)}. List them in data.ignore."
        )
    if len(items) < _MIN_ITEMS:
        raise InputError(f"the model needs at least {_MIN_ITEMS} items, and there are only {listing(items)}.")
    for t, name in enumerate(questionnaire.traits):
        if (trait_of == t).sum() < 2:
            raise InputError("a trait needs at least two items.", ("model", "traits", name))
    if options.variant == "stm" and len(questionnaire.exists) == 2:
        raise InputError("with two categories there are no thresholds to scale. Use grm.", ("model", "variant"))
    if len(set(trait_of[~questionnaire.in_dif])) < len(set(trait_of)):
        message = (
            "leave out at least one item of each trait. Without such anchors, DIF looks like a difference in trait."
        )
        raise InputError(message, ("model", "dif", "items"))


def _loadings(questionnaire: Questionnaire) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One factor a trait, turned so that most items load on it positively; each item's correlation with the rest."""
    first, pattern = questionnaire.patterns()
    stride = len(pattern) // _MAX_PEOPLE + 1
    sampled = np.sort(pattern)[::stride]
    people = first[sampled]
    response = questionnaire.response[:, people]
    answered = response != MISSING
    answers = np.maximum(answered.sum(1), 1)
    centred = (response - ((response * answered).sum(1) / answers)[:, None]) * answered
    centred /= np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9
    loadings, with_rest = np.zeros((2, len(response)))
    for trait in np.unique(questionnaire.trait_of):
        own = questionnaire.trait_of == trait
        products = centred[own] @ centred[own].T
        between = products - np.diag(products.diagonal())
        values, vectors = np.linalg.eigh(between)
        weights = vectors[:, -1] * np.sign(np.sign(vectors[:, -1]).sum() + np.sign(vectors[0, -1] or 1) / 2)
        loadings[own] = weights * np.sqrt(max(values[-1], 0) * len(weights) / (len(weights) - 1))
        rest = weights @ products @ weights - 2 * weights * (products @ weights) + weights**2
        with_rest[own] = between @ weights / np.sqrt(np.maximum(rest, 1e-9))
    return loadings, with_rest, answers
