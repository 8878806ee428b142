"""Drawing the finishing times that a trial does not show, which turns the race into a model of Gaussian data."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from lnr_jax.numerics.truncated import truncated_normal


def augment(
    key: Array,
    rt: Float[ArrayLike, "*#batch"],
    response: Int[ArrayLike, "*#batch"],
    mu: Float[ArrayLike, "*#batch accumulators"],
    sigma: Float[ArrayLike, "..."],
    shift: Float[ArrayLike, "*#batch"] = 0.0,
    available: Bool[ArrayLike, "..."] | None = None,
) -> Float[Array, "*batch accumulators"]:
    """Every accumulator's log finishing time: log(rt - shift) for the winner, and a draw above that for each loser.

    A `response` of -1 is a time-out at `rt`, where all lose. A trial at or below its shift bounds no accumulator,
    and no trial bounds one that is not `available`.
    """
    mu = jnp.asarray(mu)
    if mu.ndim == 0:
        raise ValueError("mu needs a last axis of accumulators; give a lone accumulator as [mu].")
    elapsed = (jnp.asarray(rt) - shift)[..., None]
    seen = (elapsed > 0) & jnp.asarray(True if available is None else available, bool)
    bound = jnp.where(seen, jnp.log(jnp.where(elapsed > 0, elapsed, 1)), -jnp.inf)
    count = jnp.broadcast_shapes(mu.shape, jnp.shape(sigma))[-1]
    won = seen & (jnp.asarray(response)[..., None] == jnp.arange(count))
    return jnp.where(won, bound, truncated_normal(key, bound, mu, sigma, won.shape))
