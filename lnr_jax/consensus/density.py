"""The latent truth rater model, as pure JAX functions.

Arguments broadcast against each other, except that `threshold` has one more axis, last, along which it ascends.
Responses count from 0.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from lnr_jax.numerics.categories import FAR, MISSING, checked, every_category
from lnr_jax.numerics.normal import log_interval


def between(threshold: Float[Array, "*#batch thresholds"], response: Int[Array, "*#batch"]) -> tuple[Array, Array]:
    """The thresholds below and above each response."""
    lower, upper = (jnp.asarray(x, threshold.dtype) for x in (-FAR, FAR))
    for k, value in enumerate(jnp.unstack(threshold, axis=-1)):
        lower, upper = jnp.where(response == k + 1, value, lower), jnp.where(response == k, value, upper)
    return lower, upper


def log_between(lower: Array, upper: Array, truth: Array, sd: Array, scale_bias: Any, shift_bias: Any) -> Array:
    """That an appraisal falls between two of the culture's thresholds, as the informant moves them."""
    offset = shift_bias - truth
    # Divisions, since XLA would repeat all that leads up to a product in each of its many consumers.
    return log_interval(
        (scale_bias * lower + offset) / sd, (scale_bias * upper + offset) / sd, scale_bias * (upper - lower) / sd
    )


def log_prob(
    response: ArrayLike,
    truth: Float[ArrayLike, "*#batch"],
    threshold: Float[ArrayLike, "*#batch thresholds"],
    competence: Float[ArrayLike, "*#batch"],
    difficulty: Float[ArrayLike, "*#batch"] = 1.0,
    scale_bias: Float[ArrayLike, "*#batch"] = 1.0,
    shift_bias: Float[ArrayLike, "*#batch"] = 0.0,
) -> Float[Array, "*batch"]:
    """The log-probability of each response: 0 if it is missing (-1 or NaN), and -inf if the scale has no such one."""
    numbers = [jnp.asarray(x) for x in (truth, threshold, competence, difficulty, scale_bias, shift_bias)]
    truth, threshold, competence, difficulty, *biases = (x.astype(jnp.result_type(*numbers, 1.0)) for x in numbers)
    response, allowed = checked(response, threshold.shape[-1])
    value = log_between(*between(threshold, response), truth, jnp.sqrt(difficulty / competence), *biases)
    return jnp.where(allowed, jnp.where(response == MISSING, 0, value), -jnp.inf)


def category_log_probs(
    truth: ArrayLike, threshold: ArrayLike, *rest: ArrayLike, **named: ArrayLike
) -> Float[Array, "*batch categories"]:
    """`log_prob` of every category."""
    return every_category(lambda response: log_prob(response, truth, threshold, *rest, **named), threshold)


def simulate(
    key: Array,
    truth: Float[ArrayLike, "*#batch"],
    threshold: Float[ArrayLike, "*#batch thresholds"],
    competence: Float[ArrayLike, "*#batch"],
    difficulty: Float[ArrayLike, "*#batch"] = 1.0,
    scale_bias: Float[ArrayLike, "*#batch"] = 1.0,
    shift_bias: Float[ArrayLike, "*#batch"] = 0.0,
    *,
    shape: tuple[int, ...] = (),
) -> Int[Array, "*batch"]:
    """Responses, in the arguments' batch shape broadcast with `shape`."""
    arguments = [jnp.asarray(x) for x in (truth, competence, difficulty, scale_bias, shift_bias)]
    shape = jnp.broadcast_shapes(shape, (threshold := jnp.asarray(threshold)).shape[:-1], *(x.shape for x in arguments))
    return respond(jax.random.normal(key, shape), arguments[0], threshold, *arguments[1:])


def respond(
    noise: Any, truth: Any, threshold: Any, competence: Any, difficulty: Any, scale_bias: Any, shift_bias: Any
) -> Any:
    """The responses that standard normal noise leads to, in JAX or NumPy."""
    appraisal = truth + noise * (difficulty / competence) ** 0.5
    return (((appraisal - shift_bias) / scale_bias)[..., None] > threshold).sum(-1)


def mix_cultures(
    log_joint: Float[ArrayLike, "*#batch cultures"], share: Float[ArrayLike, "*#batch cultures"]
) -> tuple[Float[Array, "*batch"], Float[Array, "*batch cultures"]]:
    """An informant's log-density with the culture summed out, and the probability of each culture.

    `log_joint` is the log-probability of all the informant's ratings in each culture, plus that of any of the
    informant's parameters whose prior depends on the culture.
    """
    weighted = jnp.asarray(log_joint) + jnp.log(jnp.asarray(share))
    return jax.nn.logsumexp(weighted, -1), jax.nn.softmax(weighted, -1)
