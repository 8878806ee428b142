"""The chance that an accumulator wins within a span of time: a withheld response, or one whose time was rounded."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from lnr_jax.numerics import normal
from lnr_jax.race.density import log_survival, losers, standardise, winners

_NODES = 20  # on either side of the integrand's peak
_FALL = 16.0  # in log units from the peak, where the integral ends
_NEWTON_STEPS = 6
_FAR = 30.0  # a z-score beyond which the no-go accumulator has certainly finished

Rivals = list[tuple[Array, Array, Array]]  # each other accumulator's z-score as offset + ratio * z, and its presence


def _log_integrand(z: Array, rivals: Rivals) -> Array:
    """The density of an accumulator finishing first, at its own z-score. It is concave."""
    tails = (jnp.where(races, normal.log_survival(offset + ratio * z), 0) for offset, ratio, races in rivals)
    return sum(tails, -0.5 * z * z - normal.LOG_SQRT_2PI)


def _bulk(start: Array, end: Array, rivals: Rivals) -> tuple[Array, Array]:
    """Return the integrand's peak between the ends, and the points on either side at which it is negligible."""

    def with_slope(z: Array) -> tuple[Array, Array]:
        return jax.jvp(lambda z: _log_integrand(z, rivals), (z,), (jnp.ones_like(z),))

    def climb(_: int, z: Array) -> Array:
        slope, curvature = jax.jvp(lambda z: with_slope(z)[1], (z,), (jnp.ones_like(z),))
        return z - slope / curvature

    peak = jnp.clip(jax.lax.fori_loop(0, _NEWTON_STEPS, climb, jnp.zeros_like(end)), start, end)
    floor, reach = _log_integrand(peak, rivals) - _FALL, (2 * _FALL) ** 0.5

    def close_in(_: int, sides: Array) -> Array:
        value, slope = with_slope(sides)
        return jnp.where(value < floor, sides - (value - floor) / slope, sides)

    return peak, jax.lax.fori_loop(0, _NEWTON_STEPS, close_in, jnp.stack([peak - reach, peak + reach]))


@jax.jit
def _log_wins(start: Array, end: Array, rivals: Rivals) -> Array:
    """Return the log-probability of winning between two z-scores, by a Gauss-Legendre rule on each side of the peak.

    The integral does not depend on where they meet, so that needs no gradient.
    """
    peak, (left, right) = _bulk(*jax.lax.stop_gradient((start, end, rivals)))
    nodes, weights = (
        x.astype(end.dtype).reshape(-1, 1, *[1] * end.ndim) for x in np.polynomial.legendre.leggauss(_NODES)
    )
    widths = jnp.stack([jnp.where(start >= left, start, left), jnp.where(end <= right, end, right)]) - peak
    values = _log_integrand(peak + widths * (nodes + 1) / 2, rivals)
    top = jax.lax.stop_gradient(values.max((0, 1)))
    sides = (jnp.exp(values - top) * weights).sum(0) * widths / 2
    return top + jnp.log(sides[1] - sides[0])


def log_withheld(
    time: Float[ArrayLike, "*#batch"],
    mu: Float[ArrayLike, "*#batch accumulators"],
    sigma: Float[ArrayLike, "..."],
    shift: Float[ArrayLike, "*#batch"] = 0.0,
    available: Bool[ArrayLike, "..."] | None = None,
    *,
    nogo: int,
) -> Float[Array, "*batch"]:
    """Log-probability of no response by `time`, which may be inf: accumulator `nogo` has won, or none has finished.

    Arguments broadcast as in `log_survival`. The no-go accumulator must be available.
    """
    unfinished = log_survival(time, mu, sigma, shift, available)
    present = jnp.asarray(True if available is None else available, bool)
    elapsed = jnp.broadcast_to(jnp.asarray(time, unfinished.dtype) - shift, unfinished.shape)
    mus, sigmas, races = (
        jnp.unstack(x, axis=-1)
        for x in jnp.broadcast_arrays(jnp.where(present, mu, 0), jnp.where(present, sigma, 1), present)
    )
    rivals = [((mus[nogo] - m) / s, sigmas[nogo] / s, r) for m, s, r in zip(mus, sigmas, races, strict=True)]
    del rivals[nogo]
    log_elapsed = jnp.log(jnp.where((elapsed <= 0) | (elapsed == jnp.inf), 1, elapsed))
    end = jnp.where(elapsed == jnp.inf, _FAR, (log_elapsed - mus[nogo]) / sigmas[nogo])
    return jnp.where(elapsed <= 0, 0, jnp.logaddexp(unfinished, _log_wins(jnp.full_like(end, -jnp.inf), end, rivals)))


def log_answered_between(
    earliest: Float[ArrayLike, "*#batch"],
    latest: Float[ArrayLike, "*#batch"],
    response: Int[ArrayLike, "*#batch"],
    mu: Float[ArrayLike, "*#batch accumulators"],
    sigma: Float[ArrayLike, "..."],
    shift: Float[ArrayLike, "*#batch"] = 0.0,
    available: Bool[ArrayLike, "..."] | None = None,
) -> Float[Array, "*batch"]:
    """Log-probability that accumulator `response` wins between two times. Arguments broadcast as in `log_density`."""
    response = jnp.asarray(response)
    since_earliest, _, first = standardise(earliest, mu, sigma, shift, available)
    since_latest, _, last = standardise(latest, mu, sigma, shift, available)
    scores, sigmas, present = zip(*last, strict=True)
    end, own_sigma = winners(scores, response), winners(sigmas, response)
    start = jnp.where(since_earliest > 0, winners([z for z, _, _ in first], response), -jnp.inf)
    others = zip(*(losers(x, response) for x in (scores, sigmas, present)), strict=True)
    rivals = [(z - end * own_sigma / s, own_sigma / s, races) for z, s, races in others]
    start, end = jnp.broadcast_arrays(start, end)
    return jnp.where(since_latest > 0, _log_wins(start, end, rivals), -jnp.inf)
