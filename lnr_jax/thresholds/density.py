"""The scaled threshold model and its relatives, as pure JAX functions.

Arguments broadcast against each other, except that `deviation` has one more axis, last, of thresholds. An item with
fewer categories than the others is padded there with `inf`. Responses count from 0.
"""

from typing import Any, get_args

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from lnr_jax.numerics.categories import checked, every_category
from lnr_jax.thresholds.answers import log_answer, select, styled
from lnr_jax.thresholds.options import Constraint, Logit, Variant


def _check(name: str, given: str, choices: Any) -> None:
    if given not in get_args(choices):
        raise ValueError(f"{name} is one of {', '.join(get_args(choices))}, not {given!r}.")


def midpoint_weights(exists: Any, constraint: Constraint) -> Any:
    """The weights that average an item's thresholds to its midpoint. The median is by position, not by size."""
    count = exists.sum(-1, keepdims=True)
    counted = exists if constraint == "sum" else exists & (abs(2 * exists.cumsum(-1) - count - 1) <= 1)
    return counted / counted.sum(-1, keepdims=True)


def split_thresholds(
    thresholds: Float[ArrayLike, "*batch thresholds"], constraint: Constraint = "median"
) -> tuple[Float[Array, "*batch"], Float[Array, "*batch thresholds"]]:
    """An item's midpoint and deviations."""
    _check("constraint", constraint, Constraint)
    thresholds = jnp.asarray(thresholds) * 1.0
    exists = thresholds != jnp.inf
    weights = midpoint_weights(exists, constraint).astype(thresholds.dtype)
    midpoint = (weights * jnp.where(exists, thresholds, 0)).sum(-1)
    return midpoint, thresholds - midpoint[..., None]


def scale_thresholds(
    midpoint: Float[ArrayLike, "*#batch"],
    deviation: Float[ArrayLike, "*#batch thresholds"],
    style: Float[ArrayLike, "*#batch"],
) -> Float[Array, "*batch thresholds"]:
    """A person's own thresholds in the scaled threshold model."""
    return jnp.asarray(midpoint)[..., None] + jnp.asarray(style)[..., None] * jnp.asarray(deviation)


def log_prob(
    response: ArrayLike,
    trait: Float[ArrayLike, "*#batch"],
    discrimination: Float[ArrayLike, "*#batch"],
    midpoint: Float[ArrayLike, "*#batch"],
    deviation: Float[ArrayLike, "*#batch thresholds"],
    style: Float[ArrayLike, "*#batch"] = 1.0,
    *,
    variant: Variant = "stm",
    logit: Logit = "cumulative",
) -> Float[Array, "*batch"]:
    """The log-probability of each response: 0 if it is missing (-1 or NaN), and -inf if the item has no such one."""
    _check("variant", variant, Variant)
    _check("logit", logit, Logit)
    numbers = [jnp.asarray(x) for x in (trait, discrimination, midpoint, deviation, style)]
    trait, discrimination, midpoint, deviation, style = (x.astype(jnp.result_type(*numbers, 1.0)) for x in numbers)
    exists = deviation != jnp.inf
    response, allowed = checked(response, exists.sum(-1))
    unit = 1 if variant == "grddm" else discrimination[..., None]
    offsets = jnp.unstack(unit * jnp.where(exists, deviation, 0), axis=-1)
    selected = select(logit, response, list(offsets), [True, *jnp.unstack(exists, axis=-1)])
    location, scale = styled(variant, discrimination * (trait - midpoint), style)
    return jnp.where(allowed, log_answer(logit, response, selected, location, scale), -jnp.inf)


def category_log_probs(
    trait: Float[ArrayLike, "*#batch"],
    discrimination: Float[ArrayLike, "*#batch"],
    midpoint: Float[ArrayLike, "*#batch"],
    deviation: Float[ArrayLike, "*#batch thresholds"],
    style: Float[ArrayLike, "*#batch"] = 1.0,
    **kind: Any,
) -> Float[Array, "*batch categories"]:
    """`log_prob` of every category. `kind` is its `variant` and `logit`."""
    parameters = trait, discrimination, midpoint, deviation, style
    return every_category(lambda response: log_prob(response, *parameters, **kind), deviation)


def simulate(key: Array, *parameters: ArrayLike, shape: tuple[int, ...] = (), **more: Any) -> Int[Array, "*batch"]:
    """Responses for the arguments of `category_log_probs`, whose batch shape is broadcast with `shape`."""
    log_probs = category_log_probs(*parameters, **more)
    return jax.random.categorical(key, log_probs, shape=jnp.broadcast_shapes(shape, log_probs.shape[:-1]))
