"""A fitted threshold model beside its answers."""

from functools import cached_property, partial

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float, Int

from lnr_jax.data.options import Data
from lnr_jax.data.table import Table
from lnr_jax.results.adequacy import Check
from lnr_jax.results.fitted import Piece, Pointwise, draw_count, piece_size
from lnr_jax.results.ratings import FittedRatings
from lnr_jax.results.result import Result
from lnr_jax.thresholds.checks import questionnaire_checks
from lnr_jax.thresholds.likelihood import Likelihood, Parameters, People
from lnr_jax.thresholds.options import Thresholds
from lnr_jax.thresholds.questionnaire import Questionnaire
from lnr_jax.thresholds.variables import people_in, unname_parameters

_NAMES = {
    "stm": "the scaled threshold model (Lubbe and Schuster, J. Educational and Behavioral Statistics 45, 86-107)",
    "grm": "the graded response model",
    "prm": "the person reliability model",
    "grddm": "the graded response differential discrimination model",
}


def _with_people(parameters: Parameters) -> Parameters:
    return jax.tree.map(lambda x: x[..., None].astype(np.float32), parameters)


@partial(jax.jit, static_argnums=0)
def _by_answer(
    likelihood: Likelihood, draws: Parameters, values: Array, people: People
) -> Float[Array, "draws items people"]:
    return jax.vmap(lambda own, x: likelihood.by_answer(likelihood.items(_with_people(own), people), x, people))(
        draws, values
    )


@partial(jax.jit, static_argnums=(0, 1))
def _chances(likelihood: Likelihood, standard: bool, parameters: Parameters, values: Array, people: People) -> Array:
    """Return each category's chance.

    If `values` are `standard` normal, they are first turned into draws from the population.
    """
    parameters = _with_people(parameters)
    if standard:
        values = likelihood(likelihood.prepare(parameters, people), values, people)[1][: likelihood.dimensions]
    return jnp.exp(likelihood.by_category(parameters, values, people))


class FittedThresholds(FittedRatings):
    def __init__(self, result: Result, table: Table, data: Data, options: Thresholds) -> None:
        self.questionnaire = questionnaire = Questionnaire(table, data, options)
        super().__init__(result, questionnaire.ratings)
        self.likelihood = questionnaire.likelihood(np.array(self.run["scoring"]["possible"]))
        self.estimate = Parameters(**{name: np.array(x) for name, x in self.run["scoring"]["parameters"].items()})

    @cached_property
    def people(self) -> People:
        return self.questionnaire.people(dtype="float32")

    def chances(
        self, values: Float[np.ndarray, "dimensions people"], people: People
    ) -> Float[np.ndarray, "categories items people"]:
        """Return each category's chance, at the estimates."""
        return np.asarray(_chances(self.likelihood, False, self.estimate, values.astype(np.float32), people))

    def replicate(self, draws: xr.Dataset, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Draw new answers. Under maximum likelihood, new people answer the items as they were estimated."""
        ratings, by_ml = self.ratings, self.run["method"] == "mml"
        own, values = (None, None) if by_ml else (unname_parameters(self.questionnaire, draws), people_in(draws))
        codes, shape = (
            np.empty((draw_count(draws), self.size), np.int8),
            (self.likelihood.dimensions, len(ratings.people)),
        )
        for i in range(len(codes)):
            parameters = self.estimate if own is None else jax.tree.map(lambda x, i=i: x[i], own)
            latents = rng.standard_normal(shape, np.float32) if values is None else values[i]
            left, chosen = rng.random(self.people.response.shape, np.float32), np.zeros_like(self.people.response)
            for chance in np.asarray(_chances(self.likelihood, by_ml, parameters, latents, self.people))[:-1]:
                chosen += (left := left - chance) > 0
            codes[i] = np.minimum(chosen[ratings.item, ratings.person], ratings.categories[ratings.item] - 1)
        return {"response": codes}

    def checks(self, sets: dict[str, np.ndarray]) -> list[Check]:
        return questionnaire_checks(self.questionnaire, sets["response"])

    def pointwise(self, draws: xr.Dataset) -> Pointwise:
        ratings, own, values = self.ratings, unname_parameters(self.questionnaire, draws), people_in(draws)
        place = np.full(self.people.response.shape, -1)
        place[ratings.item, ratings.person] = np.arange(self.size)
        size = piece_size(place.shape[1], len(values) * len(place))

        def evaluate(chosen: Int[np.ndarray, " people"]) -> Piece:
            padded = np.resize(chosen, size)
            found = _by_answer(
                self.likelihood, own, values[..., padded], jax.tree.map(lambda x: x[:, padded], self.people)
            )
            item, person = np.nonzero(place[:, chosen] >= 0)
            return place[item, chosen[person]], np.moveaxis(np.asarray(found), 0, -1)[item, person]

        return [
            partial(evaluate, np.arange(first, min(first + size, place.shape[1])))
            for first in range(0, place.shape[1], size)
        ]

    def special_case_of(self, larger: "FittedThresholds") -> int | None:  # type: ignore[override]
        small, large = self.questionnaire, larger.questionnaire
        ours, theirs = small.options, large.options
        freedom = ["one", "equal", "free"].index
        wider = "equal" if theirs.variant == "prm" and ours.variant == "grm" else theirs.discrimination

        def biased(questionnaire: Questionnaire) -> set[tuple[str, bool]]:
            dif, examined = questionnaire.options.dif, np.array(questionnaire.items)[questionnaire.in_dif]
            return {(item, slope) for item in examined for slope in (False, bool(dif and dif.discrimination))}

        def covariates_agree(name: str) -> bool:
            """Whether the larger model's columns span the smaller one's, with people matched by label."""
            order = [np.argsort(x.ratings.people.astype(str)) for x in (small, large)]
            own, other = (x.designs[name].matrix[:, i].T for x, i in zip((small, large), order, strict=True))
            other = np.column_stack([other, np.ones(len(other))])
            return len(own) == len(other) and np.allclose(other @ np.linalg.lstsq(other, own)[0], own, atol=1e-6)

        def by_item(questionnaire: Questionnaire) -> set[tuple]:
            members = [
                frozenset(np.array(questionnaire.items)[questionnaire.trait_of == t]) for t in questionnaire.trait_of
            ]
            return set(zip(questionnaire.items, questionnaire.ratings.reverse, members, strict=True))

        nested = (
            ours.logit == theirs.logit
            and by_item(small) == by_item(large)
            and (ours.variant == "grm" or (ours.variant, ours.constraint) == (theirs.variant, theirs.constraint))
            and freedom(str(ours.discrimination)) <= freedom(str(wider))
            and biased(small) <= biased(large)
            and all(name in large.designs and covariates_agree(name) for name in small.designs)
        )
        return int(ours.variant != theirs.variant) if nested else None

    def model_in_words(self) -> str:
        options, traits = self.questionnaire.options, self.questionnaire.traits
        graded = options.variant == "grm"
        name = (
            "the generalised partial credit model"
            if graded and options.logit == "adjacent"
            else _NAMES[options.variant]
        )
        reversed_items = ", ".join(np.array(self.ratings.items)[self.ratings.reverse])
        sentences = {
            f"We fitted {name}, with {options.logit} logits, to {self.size_in_words()}.": True,
            f"These items were reversed: {reversed_items}.": reversed_items,
            f"There were {len(traits)} correlated traits: {', '.join(traits)}.": len(traits) > 1,
            f"An item's deviations had a {options.constraint} of zero, and the style was lognormal.": not graded,
            "The items had one discrimination.": options.discrimination == "equal",
            "The items' discriminations were fixed at 1.": options.discrimination == "one",
            f"The trait was regressed on {options.trait}.": options.trait != "1",
            f"The log of the trait's sd was regressed on {options.trait_sd}.": options.trait_sd != "1",
            f"Log style was regressed on {options.style}.": options.style != "1",
            f"Differential functioning by {options.dif and options.dif.by} was estimated for "
            f"{', '.join(np.array(self.ratings.items)[self.questionnaire.in_dif])}.": options.dif,
        }
        return " ".join(text for text, applies in sentences.items() if applies)
