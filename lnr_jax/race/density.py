"""The lognormal race as pure functions.

Accumulator i finishes at shift + exp(Normal(mu[i], sigma[i])), and the first to finish gives the response.
Accumulators lie on the last axis of `mu`. `sigma` and `available` broadcast against `mu`, and every other
argument against `mu` without that axis. Results take the precision of the inputs.
"""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Real

from lnr_jax.numerics import normal


def standardise(
    time: ArrayLike, mu: ArrayLike, sigma: ArrayLike, shift: ArrayLike, available: ArrayLike | None
) -> tuple[Array, Array, list[tuple[Array, Array, Array]]]:
    """Time since the shift, its log, and each accumulator's z-score, sigma and presence.

    Stand-ins replace whatever lies outside the support, since a NaN there would reach the gradients.
    """
    dtype = jnp.result_type(float, *(jnp.asarray(x) for x in (time, mu, sigma, shift)))
    time, mu, sigma, shift = (jnp.asarray(x, dtype) for x in (time, mu, sigma, shift))
    if mu.ndim == 0:
        raise ValueError("mu needs a last axis of accumulators; give a lone accumulator as [mu].")
    elapsed = time - shift
    log_elapsed = jnp.log(jnp.where((elapsed <= 0) | (elapsed == jnp.inf), 1, elapsed))
    present = jnp.asarray(True if available is None else available, bool)
    if available is not None:
        mu, sigma = jnp.where(present, mu, 0), jnp.where(present, sigma, 1)
    count = jnp.broadcast_shapes(mu.shape, sigma.shape)[-1]

    def each(x: Array) -> tuple[Array, ...]:
        # One array an accumulator lets XLA vectorise over trials instead of over this short axis.
        parts = jnp.unstack(jnp.atleast_1d(x), axis=-1)
        return parts * (count // len(parts))

    columns = zip(each(mu), each(sigma), each(present), strict=True)
    return elapsed, log_elapsed, [((log_elapsed - m) * (1 / s), s, p) for m, s, p in columns]


def winners(values: Sequence[Array], response: Array) -> Array:
    """Return the winner's value on each trial, given an array for each accumulator. A time-out gets the first."""
    chosen = values[0]
    for i, value in enumerate(values[1:], 1):
        chosen = jnp.where(response == i, value, chosen)
    return chosen


def losers(values: Sequence[Array], response: Array) -> list[Array]:
    """The values that `winners` leaves, in order."""
    return [jnp.where(i < response, this, following) for i, (this, following) in enumerate(pairwise(values))]


def log_density(
    rt: Float[ArrayLike, "*#batch"],
    response: Real[ArrayLike, "*#batch"],
    mu: Float[ArrayLike, "*#batch accumulators"],
    sigma: Float[ArrayLike, "..."],
    shift: Float[ArrayLike, "*#batch"] = 0.0,
    available: Bool[ArrayLike, "..."] | None = None,
) -> Float[Array, "*batch"]:
    """Log-density of accumulator `response` (counted from 0) winning at time `rt`.

    It is -inf, with zero gradients, at or below the shift and for a response that is not in the race.
    """
    elapsed, log_elapsed, accumulators = standardise(rt, mu, sigma, shift, available)
    response = jnp.asarray(response)
    scores, sigmas, present = zip(*accumulators, strict=True)
    of_winner = partial(winners, response=response)
    winner = of_winner(scores)
    total = -0.5 * winner * winner - log_elapsed - of_winner([jnp.log(normal.SQRT_2PI * s) for s in sigmas])
    # Survival is the costly part, so the losers are picked out before it is evaluated.
    for score, races in zip(losers(scores, response), losers(present, response), strict=True):
        total += jnp.where(races, normal.log_survival(score), 0)
    in_race = of_winner([p & (response == i) for i, p in enumerate(present)])
    return jnp.where((elapsed <= 0) | (elapsed == jnp.inf) | ~in_race, -jnp.inf, total)


def log_survival(
    time: Float[ArrayLike, "*#batch"],
    mu: Float[ArrayLike, "*#batch accumulators"],
    sigma: Float[ArrayLike, "..."],
    shift: Float[ArrayLike, "*#batch"] = 0.0,
    available: Bool[ArrayLike, "..."] | None = None,
) -> Float[Array, "*batch"]:
    """Log-probability that no accumulator has finished by `time`."""
    elapsed, _, accumulators = standardise(time, mu, sigma, shift, available)
    total = sum(jnp.where(present, normal.log_survival(z), 0) for z, _, present in accumulators)
    return jnp.where(elapsed <= 0, 0, jnp.where(elapsed == jnp.inf, -jnp.inf, total))


def _log_sum(first: Array, second: Array) -> Array:
    """Return `logaddexp` in one exp and one log, its gradient included."""
    larger = first > second
    high, low = jnp.where(larger, first, second), jnp.where(larger, second, first)
    return high + jnp.log(1 + jnp.exp(low - jnp.where(high == -jnp.inf, 0, high)))


def contaminate(
    log_race: Float[ArrayLike, "*#batch"],
    rate: Float[ArrayLike, "*#batch"],
    log_contaminant: Float[ArrayLike, "*#batch"],
) -> Float[Array, "*batch"]:
    """Log of (1 - rate) * race + rate * contaminant, for densities or survivals alike.

    A contaminant's density covers its response too: for a random guess, subtract log(options).
    """
    rate = jnp.asarray(rate)
    log_rate = jnp.where(rate == 0, -jnp.inf, jnp.log(jnp.where(rate == 0, 1, rate)))
    return _log_sum(jnp.log1p(-rate) + log_race, log_rate + log_contaminant)


def simulate(
    key: Array,
    mu: Float[ArrayLike, "*#batch accumulators"],
    sigma: Float[ArrayLike, "..."],
    shift: Float[ArrayLike, "*#batch"] = 0.0,
    available: Bool[ArrayLike, "..."] | None = None,
    shape: tuple[int, ...] = (),
) -> tuple[Float[Array, "*batch"], Int[Array, "*batch"]]:
    """Draw (rt, response), broadcasting the parameters' batch against `shape`."""
    mu, sigma, shift = jnp.asarray(mu), jnp.asarray(sigma), jnp.asarray(shift)
    present = jnp.asarray(True if available is None else available, bool)
    size = jnp.broadcast_shapes(mu.shape, sigma.shape, present.shape, (*shift.shape, 1), (*shape, 1))
    noise = jax.random.normal(key, size, jnp.result_type(float, mu, sigma, shift))
    log_times = jnp.where(present, mu + sigma * noise, jnp.inf)
    return shift + jnp.exp(log_times.min(-1)), log_times.argmin(-1)
