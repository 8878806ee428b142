"""People's answers given their traits and style, for every engine. People lie on the last axis of every array."""

from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from lnr_jax.numerics.arrow import Values
from lnr_jax.numerics.small import add_rows, as_rows
from lnr_jax.thresholds.answers import log_answer, select, styled


class Parameters(NamedTuple):
    """In logits, where an item that hardly discriminates is no singularity. What a model lacks is None.

    The likelihood takes them with a last axis that broadcasts against people; elsewhere draws come first.
    """

    slope: Float[Values, " items"]
    centre: Float[Values, " items"]
    offset: Float[Values, "thresholds items"]
    trait_root: Float[Values, "traits traits"] | None = None  # of their correlations
    trait_effect: Float[Values, "columns traits"] | None = None
    trait_sd_effect: Float[Values, "columns traits"] | None = None  # on its log
    style_mean: Float[Values, ""] | None = None  # of its log
    style_sd: Float[Values, ""] | None = None
    style_effect: Float[Values, " columns"] | None = None
    dif_centre: Float[Values, "columns items"] | None = None
    dif_log_slope: Float[Values, "columns items"] | None = None


class People(NamedTuple):
    response: Int[Values, "items people"]
    trait: Float[Values, "columns people"] | None
    trait_sd: Float[Values, "columns people"] | None
    style: Float[Values, "columns people"] | None
    dif: Float[Values, "columns people"] | None


class Items(NamedTuple):
    """The items as each person meets them."""

    slope: Float[Array, "items #people"]
    centre: Float[Array, "items #people"]
    selected: list[Float[Array, "items people"]]


class Population(NamedTuple):
    """The distribution that each person comes from."""

    trait_mean: Float[Array, "traits people"] | None
    trait_sd: Float[Array, "traits people"] | None
    trait_root: Float[Array, "traits traits #people"] | None
    style_mean: Float[Array, " #people"] | None
    style_sd: Float[Array, " #people"] | None


def _dot(weights: Any, values: Any) -> Any:
    """Return the sum of products over the first axes, which are short."""
    return reduce(jnp.add, (w * x for w, x in zip(weights, values, strict=True)))


def population(parameters: Parameters, people: People) -> Population:
    style_mean = parameters.style_mean
    if people.style is not None:
        style_mean = style_mean + _dot(parameters.style_effect, people.style)
    trait_mean = None if people.trait is None else _dot(parameters.trait_effect, people.trait)
    trait_sd = None if people.trait_sd is None else jnp.exp(_dot(parameters.trait_sd_effect, people.trait_sd))
    return Population(trait_mean, trait_sd, parameters.trait_root, style_mean, parameters.style_sd)


@dataclass(frozen=True)
class Likelihood:
    """Hashable, so that fits of one form share their compiled code."""

    variant: str
    logit: str
    trait_of: tuple[int, ...]  # by item
    possible: tuple[tuple[bool, ...], ...]  # by category and item

    @property
    def traits(self) -> int:
        return max(self.trait_of) + 1

    @property
    def dimensions(self) -> int:
        return self.traits + (self.variant != "grm")

    def items(self, parameters: Parameters, people: People) -> Items:
        slope, centre, offset = parameters[:3]
        if parameters.dif_centre is not None:
            centre = centre + _dot(parameters.dif_centre, people.dif)
        if parameters.dif_log_slope is not None:
            factor = jnp.exp(_dot(parameters.dif_log_slope, people.dif))
            slope, centre, offset = factor * slope, factor * centre, offset * (1 if self.variant == "grddm" else factor)
        possible = list(np.array(self.possible)[..., None])
        return Items(slope, centre, select(self.logit, people.response, list(jnp.unstack(offset)), possible))

    def by_answer(
        self, items: Items, values: Float[Array, "dimensions people"], people: People
    ) -> Float[Array, "items people"]:
        """Return each answer's log-probability. `values` are the traits, and then the log style."""
        trait, style = (as_rows(x, len(people.response)) for x in (values[0], jnp.exp(values[-1])))
        if self.traits > 1:
            trait = np.eye(self.dimensions, dtype=values.dtype)[list(self.trait_of)] @ values
        location, scale = styled(self.variant, items.slope * trait - items.centre, style)
        return log_answer(self.logit, people.response, items.selected, location, scale)

    def by_category(
        self, parameters: Parameters, values: Float[Array, "dimensions people"], people: People
    ) -> Float[Array, "categories items people"]:
        def log_probability(category: Array) -> Array:
            answering = people._replace(response=jnp.full_like(people.response, category))
            return self.by_answer(self.items(parameters, answering), values, answering)

        found = jax.lax.map(log_probability, jnp.arange(len(self.possible)))
        return jnp.where(np.array(self.possible)[..., None], found, -jnp.inf)

    def given(self, items: Items, values: Float[Array, "dimensions people"], people: People) -> Float[Array, " people"]:
        return add_rows(self.by_answer(items, values, people))

    def prepare(self, parameters: Parameters, people: People) -> tuple[Items, Population]:
        return self.items(parameters, people), population(parameters, people)

    def __call__(
        self, prepared: tuple[Items, Population], latent: Float[Array, "dimensions people"], people: People
    ) -> tuple[Float[Array, " people"], Float[Array, "scores people"]]:
        """Return the log-likelihood at standard normal `latent`, and the traits, log style and style there."""
        items, (trait_mean, trait_sd, trait_root, style_mean, style_sd) = prepared
        values = latent[: self.traits]
        values = values if trait_root is None else _dot(trait_root.swapaxes(0, 1), values)
        values = values if trait_sd is None else values * trait_sd
        values = values if trait_mean is None else values + trait_mean
        if style_mean is None or style_sd is None:
            return self.given(items, values, people), values
        values = jnp.concatenate([values, style_mean + style_sd * latent[-1:]])
        return self.given(items, values, people), jnp.concatenate([values, jnp.exp(values[-1:])])
