"""The probability of one answer, in the form that every variant shares.

The k-th logit is `location - scale * offsets[k]`. Categories and offsets are lists, since XLA vectorises poorly over
a short axis.
"""

from functools import reduce
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from lnr_jax.numerics.categories import FAR, MISSING
from lnr_jax.numerics.logistic import log_interval


def styled(variant: str, location: Array, style: Any) -> tuple[Array, Any]:
    """The location and the scale of a person with this style."""
    return location * style if variant in ("prm", "grddm") else location, style if variant in ("stm", "prm") else 1.0


def select(logit: str, response: Int[Array, "*batch"], offsets: list[Array], possible: list[Any]) -> list[Array]:
    """What an answer needs of its item, whoever gave it. `possible` says whether the item has each category."""

    def pick(values: list[Any], otherwise: float) -> Array:
        return reduce(lambda rest, k: jnp.where(response == k, values[k], rest), range(len(values)), otherwise)  # type: ignore

    if logit == "cumulative":
        below, above = (list(accumulate(side, lambda a, b: a | b)) for side in (possible, possible[::-1]))
        lower = [jnp.where(any_below, x, -FAR) for any_below, x in zip(below, offsets, strict=False)]
        upper = [jnp.where(any_above, x, FAR) for any_above, x in zip(above[-2::-1], offsets, strict=True)]
        return [pick([-FAR, *lower], -FAR), pick(upper, FAR)]
    costs = [jnp.zeros_like(offsets[0]), *accumulate(offsets)]
    own, answered = pick(costs, 0), response != MISSING
    return [
        jnp.where(answered, jnp.where(exists, cost - own, FAR), FAR * (k > 0))
        for k, (cost, exists) in enumerate(zip(costs, possible, strict=True))
    ]


def log_answer(
    logit: str, response: Int[Array, "*#batch"], selected: list[Array], location: Array, scale: Any
) -> Float[Array, "*#batch"]:
    """Zero for a missing answer."""
    if logit == "cumulative":
        lower, upper = selected
        return log_interval(scale * lower - location, scale * upper - location, scale * (upper - lower))
    chosen = jnp.maximum(response, 0).astype(location.dtype)
    log_odds = [(k - chosen) * location - scale * cost for k, cost in enumerate(selected)]
    peak = jax.lax.stop_gradient(reduce(jnp.maximum, log_odds))
    return -peak - jnp.log(reduce(jnp.add, (jnp.exp(x - peak) for x in log_odds)))
