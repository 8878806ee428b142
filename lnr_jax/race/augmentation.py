"""Drawing the finishing times that a trial does not show, which turns the race into a model of Gaussian data."""

import jax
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
    and no trial bounds one that is not `available`. Any other response that is not in the race gives NaN.
    """
    if jnp.ndim(mu) == 0:
        raise ValueError("mu needs a last axis of accumulators; give a lone accumulator as [mu].")
    mu, sigma, present = (
        jnp.asarray(mu),
        jnp.asarray(sigma),
        jnp.asarray(True if available is None else available, bool),
    )
    elapsed, response = jnp.asarray(rt) - jnp.asarray(shift), jnp.asarray(response)
    *batch, count = jnp.broadcast_shapes(
        mu.shape, sigma.shape, present.shape, (*elapsed.shape, 1), (*response.shape, 1)
    )
    bound = jnp.where(elapsed > 0, jnp.log(jnp.where(elapsed > 0, elapsed, 1)), -jnp.inf)
    winner = jnp.where((elapsed > 0) & (response >= 0), response, count)

    def draw_loser(k: Array, drawn: Array) -> Array:
        def pick(x: Array) -> Array:
            this, following = (jnp.take(jnp.atleast_1d(x), i, -1, mode="clip") for i in (k, k + 1))
            return jnp.where(k < winner, this, following)

        lower = jnp.where(pick(present), bound, -jnp.inf)
        return drawn.at[k].set(truncated_normal(jax.random.fold_in(key, k), lower, pick(mu), pick(sigma), tuple(batch)))

    # A loop over the losers spares the winner's draw, and lets XLA vectorise over trials instead of this short axis.
    empty = jnp.zeros((count, *batch), jnp.result_type(float, bound, mu, sigma))
    drawn = jax.lax.fori_loop(0, count - (winner < count).all(), draw_loser, empty)
    columns = [jnp.where(i == winner, bound, jnp.where(i < winner, drawn[i], drawn[i - 1])) for i in range(count)]
    valid = (response >= -1) & (response < count) & ~jnp.isnan(elapsed)
    return jnp.stack([jnp.where(valid, column, jnp.nan) for column in columns], -1)
