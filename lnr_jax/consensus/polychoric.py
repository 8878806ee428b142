"""Polychoric correlations of many tables at once."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Float

LIMIT = 0.995  # a table with no discordant pair has its maximum at 1
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
_EDGE = 8.0  # the threshold beyond a category that is empty
_MAX_STEPS = 30
_SETTLED = 1e-3  # Newton's method doubles the digits, so the step after one this small hardly matters


def polychoric(counts: Float[ArrayLike, "*batch rows columns"]) -> Float[Array, "*batch"]:
    """The two-step estimate: thresholds from the margins, then the correlation by maximum likelihood.

    It is NaN where either variable is constant. Use float64: cell probabilities are differences.
    """
    counts = jnp.moveaxis(jnp.asarray(counts, float), (-2, -1), (0, 1))  # the batch last, to vectorise over it
    total, margins = counts.sum((0, 1)), (counts.sum(1), counts.sum(0))
    h, k = (jnp.clip(ndtri(x.cumsum(0)[:-1] / jnp.maximum(total, 1)), -_EDGE, _EDGE) for x in margins)
    squares, products = (h[:, None] ** 2 + k**2) / 2, h[:, None] * k
    independent = margins[0][:, None] * margins[1] / jnp.maximum(total, 1) ** 2

    def rate(angle: Array) -> Array:
        """Of the bivariate distribution function at each corner, in the arcsine of the correlation."""
        sine = jnp.sin(angle)
        return jnp.exp((products * sine - squares) * (1 / (1 - sine * sine))) / (2 * np.pi)

    def cells(corners: Array) -> Array:
        return jnp.diff(jnp.diff(jnp.pad(corners, [(1, 1), (1, 1), *[(0, 0)] * total.ndim]), axis=0), axis=1)

    def step(state: tuple) -> tuple:
        count, angle, low, high, _ = state
        area, _ = jax.lax.scan(
            lambda area, node: (area + node[1] * rate(angle * (node[0] + 1) / 2), None),
            jnp.zeros_like(products), (_NODES.astype(angle.dtype), _WEIGHTS.astype(angle.dtype)),
        )  # fmt: skip
        probability = independent + cells(area * angle / 2)
        first, second = (
            cells(x) / jnp.maximum(probability, 1e-30) for x in jax.jvp(rate, (angle,), (jnp.ones_like(angle),))
        )
        slope, curvature = (jnp.where(counts > 0, counts * x, 0).sum((0, 1)) for x in (first, first * first - second))
        # An observed cell whose probability has vanished says that the correlation is too strong.
        lost = ((counts > 0) & (probability < 50 * jnp.finfo(angle.dtype).eps)).any((0, 1))
        rising = jnp.where(lost, angle < 0, slope > 0)
        low, high = jnp.where(rising, angle, low), jnp.where(rising, high, angle)
        newton = jnp.clip(angle + slope / curvature, -most, most)
        moved = jnp.where(~lost & (curvature > 0) & (low <= newton) & (newton <= high), newton, (low + high) / 2)
        return count + 1, moved, low, high, jnp.where(varies, jnp.abs(moved - angle), 0).max()

    varies, most = (margins[0].max(0) < total) & (margins[1].max(0) < total), jnp.full_like(total, np.arcsin(LIMIT))
    # The start regresses the table on its slope at independence.
    slope = cells(rate(jnp.zeros_like(total))) / jnp.maximum(independent, 1e-12)
    start = jnp.nan_to_num((counts * slope).sum((0, 1)) / (total * (independent * slope**2).sum((0, 1))))
    first_state = 0, jnp.arcsin(jnp.clip(start, -0.9, 0.9)), -most, most, jnp.ones((), total.dtype)
    angle = jax.lax.while_loop(lambda state: (state[0] < _MAX_STEPS) & (state[4] > _SETTLED), step, first_state)[1]
    return jnp.where(varies, jnp.sin(angle), jnp.nan)
