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
_NARROW = {32: 0.1, 64: 1e-3}  # intervals whose width times (1 + their distance from zero) is below this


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


def _bits(x: Array) -> int:
    return max(32, jnp.finfo(x.dtype).bits)


def _capped(x: Array) -> Array:
    """Return x within bounds at which the product of two such numbers cannot overflow."""
    return jnp.minimum(x, jnp.finfo(x.dtype).max ** 0.5 / 2)


def _excess(x: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """hazard(x) - x, for x of 0 or more."""
    reciprocal = 1 / (x + _PIVOT)
    return horner(_excess_polynomial(_bits(x)), 1 - 2 * _PIVOT * reciprocal) * reciprocal


def _one_log(near_one: Array, odds: Array, otherwise: Array) -> Array:
    """log(1 + odds) or log(otherwise). A short series stands in for log1p, which costs twice as much."""
    series = odds * horner([(-1) ** k / (k + 1) for k in range(_bits(odds) // 8, -1, -1)], odds)
    return jnp.where(~near_one | (odds > _SERIES_END), jnp.log(jnp.where(near_one, 1 + odds, otherwise)), series)


def _tail(z: Float[Array, "*batch"]) -> tuple[Array, Array, Array]:
    """Log-survival, hazard and hazard - z, from one exp, one log and one polynomial."""
    z = jnp.asarray(z)
    upper, x = z >= 0, _capped(jnp.abs(z))
    hazard = x + (excess := _excess(x))
    density = jnp.exp(-0.5 * x * x - LOG_SQRT_2PI)
    odds = density / (hazard - density)  # of lying beyond x
    log_term = _one_log(~upper, odds, SQRT_2PI * hazard)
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


@jax.custom_jvp
def _upper_hazard(x: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Return the normal density over the survival function, for x of 0 or more."""
    return x + _excess(x)


_upper_hazard.defjvps(lambda tangent, value, x: value * _excess(x) * tangent)


def _interval(lower: Array, upper: Array, width: Array) -> tuple[Array, Array, Array, Array]:
    """The log-probability, and its slope in each argument, from two exps and one log.

    Mirrored so that the far end is in the upper tail, each end's tail is its density over its hazard.
    """
    mirrored = lower + upper < 0
    near, far = jnp.where(mirrored, -upper, lower), jnp.where(mirrored, -lower, upper)
    middle, log_density = (near + far) / 2, -0.5 * near * near - LOG_SQRT_2PI
    fall = _capped(width) * _capped(middle)  # of the log-density, from the near end to the far one
    ratio, density = jnp.exp(-fall), jnp.exp(log_density)
    near_hazard, far_hazard = (_upper_hazard(_capped(x)) for x in (jnp.where(near < 0, -near, near), far))
    # Over a narrow interval a difference of tails would lose its digits, and a corrected trapezoid is exact.
    narrow = width + fall < _NARROW[_bits(width)]
    short, slight = jnp.where(narrow, width, 0), jnp.where(narrow, fall, 0)
    trapezoid = short * (1 + ratio) / 2 * (1 + (short * short - slight * slight) / 12)
    across, both = (near < 0) & ~narrow, near_hazard * far_hazard
    outside = density * (far_hazard + ratio * near_hazard)
    mass = jnp.where(across, both - outside, far_hazard - ratio * near_hazard)
    # Across zero, the odds against the interval; otherwise the near end's density over the probability.
    quotient = jnp.where(narrow, 1, jnp.where(across, outside, both)) / jnp.where(narrow, trapezoid, mass)
    steepness = jnp.where(across, density * (1 + quotient), quotient)
    # The far end is the near one plus the width, which keeps two large slopes from cancelling.
    along = -steepness * one_minus_decay(fall)
    value = jnp.where(across, 0, log_density) - _one_log(across, jnp.where(across, quotient, 0), quotient)
    return value, jnp.where(mirrored, 0, along), jnp.where(mirrored, -along, 0), steepness * ratio


@jax.custom_jvp
def log_interval(
    lower: Float[Array, "*batch"], upper: Float[Array, "*batch"], width: Float[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """log P(lower < Z < upper). The caller knows `width`, which is upper - lower, more exactly than they do."""
    return _interval(lower, upper, width)[0]


@log_interval.defjvp
def _log_interval_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    return log_interval(*primals), reduce(jnp.add, map(jnp.multiply, _interval(*primals)[1:], tangents))
