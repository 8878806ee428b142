"""Polychoric correlations of many tables at once."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, ArrayLike, Bool, Float

LIMIT = 0.995  # a table with no discordant pair has its maximum at 1
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(16)
_EDGE = 8.0  # the threshold beyond a category that is empty
MAX_STEPS = 30
_SETTLED = 2e-3  # Newton's method doubles the digits, so the step after one this small hardly matters


def polychoric(counts: Float[ArrayLike, "*batch rows columns"]) -> Float[Array, "*batch"]:
    """The two-step estimate: thresholds from the margins, then the correlation by maximum likelihood.

    It is NaN where either variable is constant. Use float64: cell probabilities are differences.
    """
    return solve(counts, MAX_STEPS)[0]


def solve(counts: ArrayLike, steps: int | Array) -> tuple[Float[Array, "*batch"], Bool[Array, "*batch"]]:
    """The correlations after at most so many Newton steps, kept inside a bracket, and which have not settled."""
    counts = jnp.moveaxis(jnp.asarray(counts, float), (-2, -1), (0, 1))  # the batch last, to vectorise over it
    total, margins = counts.sum((0, 1)), (counts.sum(1), counts.sum(0))
    h, k = (jnp.clip(ndtri(x.cumsum(0)[:-1] / jnp.maximum(total, 1)), -_EDGE, _EDGE) for x in margins)
    squares, products = (h[:, None] ** 2 + k**2) / 2, h[:, None] * k
    independent = margins[0][:, None] * margins[1] / jnp.maximum(total, 1) ** 2

    def rate(sine: Array, secant_squared: Array) -> Array:
        """Return the slope of the bivariate distribution function at each corner.

        It is taken in the angle whose sine is the correlation.
        """
        return jnp.exp((products * sine - squares) * secant_squared) / (2 * np.pi)

    def cells(corners: Array) -> Array:
        return jnp.diff(jnp.diff(jnp.pad(corners, [(1, 1), (1, 1), *[(0, 0)] * total.ndim]), axis=0), axis=1)

    def step(state: tuple) -> tuple:
        count, angle, low, high, _ = state
        sines = jnp.sin(jnp.tensordot(np.append(_NODES + 1, 2).astype(angle.dtype) / 2, angle, 0))

        # The scan keeps XLA from taking the sine again at every corner.
        def add(sums: tuple[Array, Array], node: tuple) -> tuple[tuple[Array, Array], None]:
            return (sums[0] + node[0] * (here := rate(*node[1:])), here), None

        nodes = np.append(_WEIGHTS, 0).astype(angle.dtype), sines, (secants := 1 / (1 - sines * sines))
        (area, last), _ = jax.lax.scan(add, (jnp.zeros_like(products),) * 2, nodes)
        sine, secant_squared = sines[-1], secants[-1]
        bend = last * (products * (1 + sine * sine) - 2 * sine * squares) * secant_squared**1.5
        probability = independent + cells(area * angle / 2)
        first, second = (cells(x) / jnp.maximum(probability, 1e-30) for x in (last, bend))
        slope, curvature = (jnp.where(counts > 0, counts * x, 0).sum((0, 1)) for x in (first, first * first - second))
        # An observed cell whose probability has vanished says that the correlation is too strong.
        lost = ((counts > 0) & (probability < 50 * jnp.finfo(angle.dtype).eps)).any((0, 1))
        rising = jnp.where(lost, angle < 0, slope > 0)
        low, high = jnp.where(rising, angle, low), jnp.where(rising, high, angle)
        newton = jnp.clip(angle + slope / curvature, -most, most)
        moved = jnp.where(~lost & (curvature > 0) & (low <= newton) & (newton <= high), newton, (low + high) / 2)
        return count + 1, moved, low, high, varies & (jnp.abs(moved - angle) > _SETTLED)

    varies, most = (margins[0].max(0) < total) & (margins[1].max(0) < total), jnp.full_like(total, np.arcsin(LIMIT))
    # The start regresses the table on its slope at independence.
    slope = cells(rate(jnp.zeros_like(total), jnp.ones_like(total))) / jnp.maximum(independent, 1e-12)
    start = jnp.nan_to_num((counts * slope).sum((0, 1)) / (total * (independent * slope**2).sum((0, 1))))
    first_state = 0, jnp.arcsin(jnp.clip(start, -0.9, 0.9)), -most, most, varies
    _, angle, *_, moving = jax.lax.while_loop(lambda state: (state[0] < steps) & state[4].any(), step, first_state)
    return jnp.where(varies, jnp.sin(angle), jnp.nan), moving
