"""The standard normal's upper tail and intervals, exact with their first two derivatives for any argument.

JAX's own `log_ndtr` and `erfcx` lose their gradients, or their values, far in the tail.
"""

import math
from functools import cache, reduce

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.special import erfcx

from lnr_jax.numerics.logistic import one_minus_decay

SQRT_2PI = math.sqrt(2 * math.pi)
LOG_SQRT_2PI = math.log(SQRT_2PI)

# x >= 0 is mapped to (x - _PIVOT) / (x + _PIVOT), on which a short polynomial is exact to rounding.
_PIVOT = 4.0
_DEGREE = {32: 10, 64: 24}
_SERIES_END = 0.025
_LONG = 13
_NARROW = {32: 0.01, 64: 2e-5}  # intervals below this width


@cache
def _excess_polynomial(bits: int) -> list[float]:
    """Coefficients, highest first, of (hazard(x) - x) * (x + _PIVOT) in the mapped variable."""

    def exact(mapped: np.ndarray) -> np.ndarray:
        x = _PIVOT * (1 + mapped) / (1 - mapped)
        continued_fraction = np.zeros_like(x)
        for k in range(400, 0, -1):
            continued_fraction = k / (x + continued_fraction)
        near_zero = 2 / (SQRT_2PI * erfcx(x / math.sqrt(2))) - x
        return np.where(x < 1.5, near_zero, continued_fraction) * (x + _PIVOT)

    series = np.polynomial.Chebyshev.interpolate(exact, _DEGREE[bits])
    return np.polynomial.chebyshev.cheb2poly(series.coef)[::-1].tolist()


def horner(coefficients: list[float], x: Array) -> Array:
    """Highest power first. A long polynomial is split into its even and odd powers, which a core can overlap."""
    if len(coefficients) > _LONG:
        even, odd = (horner(coefficients[(len(coefficients) - i) % 2 :: 2], x * x) for i in (1, 0))
        return even + x * odd
    return reduce(lambda total, coefficient: total * x + coefficient, coefficients, jnp.zeros_like(x))


def _tail(z: Float[Array, "*batch"]) -> tuple[Array, Array, Array]:
    """Log-survival, hazard and hazard - z, from one exp, one log and one polynomial."""
    z = jnp.asarray(z)
    upper, bits = z >= 0, max(32, jnp.finfo(z.dtype).bits)
    x = jnp.minimum(jnp.abs(z), jnp.finfo(z.dtype).max ** 0.5 / 2)
    reciprocal = 1 / (x + _PIVOT)
    mapped = 1 - 2 * _PIVOT * reciprocal
    excess = horner(_excess_polynomial(bits), mapped) * reciprocal
    hazard = x + excess
    density = jnp.exp(-0.5 * x * x - LOG_SQRT_2PI)
    odds = density / (hazard - density)  # of lying beyond x
    # log1p costs twice as much as log, and is needed only where a short series does as well.
    series = odds * horner([(-1) ** k / (k + 1) for k in range(bits // 8, -1, -1)], odds)
    log_term = jnp.where(upper | (odds > _SERIES_END), jnp.log(jnp.where(upper, SQRT_2PI * hazard, 1 + odds)), series)
    # Ending in a division, which XLA will not repeat, keeps the polynomial from being fused into every consumer.
    value = jnp.where(upper, hazard, density * hazard) / jnp.where(upper, 1, hazard - density)
    return (
        jnp.where(upper, -0.5 * z * z, 0) - log_term,
        value,
        jnp.where(upper, excess, value + x),
    )


@jax.custom_jvp
def hazard(z: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Density over survival."""
    return _tail(z)[1]


@hazard.defjvp
def _hazard_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    _, value, excess = _tail(*primals)
    return value, value * excess * tangents[0]


@jax.custom_jvp
def log_survival(z: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """log P(Z > z)."""
    return _tail(z)[0]


@log_survival.defjvp
def _log_survival_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return log_survival(*primals), -hazard(*primals) * tangents[0]


def _interval(lower: Array, upper: Array, width: Array) -> tuple[Array, Array, Array, Array]:
    """The log-probability, and its slope in each argument."""
    mirrored = lower + upper < 0
    near, far = jnp.where(mirrored, -upper, lower), jnp.where(mirrored, -lower, upper)
    log_near, near_hazard, far_hazard = log_survival(near), hazard(near), hazard(far)
    # The fall in log-survival is the hazard's integral. Over a narrow interval, a difference would lose its digits.
    narrow = width < _NARROW[max(32, jnp.finfo(width.dtype).bits)]
    fall = jnp.where(narrow, width * (near_hazard + far_hazard) / 2, log_near - log_survival(far))
    inside = one_minus_decay(fall)
    odds = (1 - inside) / inside
    along = -near_hazard + odds * (far_hazard - near_hazard)  # as both ends move
    # The far end is the near one plus the width, which keeps two large slopes from cancelling.
    return log_near + jnp.log(inside), jnp.where(mirrored, 0, along), jnp.where(mirrored, -along, 0), odds * far_hazard


@jax.custom_jvp
def log_interval(
    lower: Float[Array, "*batch"], upper: Float[Array, "*batch"], width: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """log P(lower < Z < upper). The caller knows `width`, which is upper - lower, more exactly than they do."""
    return _interval(lower, upper, width)[0]


@log_interval.defjvp
def _log_interval_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return log_interval(*primals), reduce(jnp.add, map(jnp.multiply, _interval(*primals)[1:], tangents))
