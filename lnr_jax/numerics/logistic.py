"""The probability that a standard logistic variable lies in an interval, without cancellation in either tail."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

_SERIES_END = 0.25


def one_minus_decay(x: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """1 - exp(-x), for x of 0 or more. A series costs less than XLA's expm1."""
    small, series = jnp.minimum(x, _SERIES_END), jnp.zeros_like(x)
    for k in range(jnp.finfo(x.dtype).bits // 5, 0, -1):
        series = small * (1 / math.factorial(k) - series)
    return jnp.where(x < _SERIES_END, series, 1 - jnp.exp(-x))


def _parts(lower: Array, upper: Array, width: Array) -> tuple[Array, Array, Array, Array]:
    # Unlike abs, a `where` has a derivative at zero that agrees with the branches taken from it.
    below, above = (jnp.exp(jnp.where(x > 0, -x, x)) for x in (lower, upper))
    inside = one_minus_decay(width)
    value = jnp.minimum(upper, 0) - jnp.maximum(lower, 0) + jnp.log(inside / ((1 + below) * (1 + above)))
    return (
        value,
        -jnp.where(lower > 0, 1, below) / (1 + below),
        jnp.where(upper > 0, above, 1) / (1 + above),
        (1 - inside) / inside,
    )


@jax.custom_jvp
def log_interval(
    lower: Float[Array, "*#batch"], upper: Float[Array, "*#batch"], width: Float[Array, "*#batch"]
) -> Float[Array, "*#batch"]:
    """log P(lower < X < upper). The caller knows `width`, which is upper - lower, more exactly than they do."""
    return _parts(lower, upper, width)[0]


@log_interval.defjvp
def _log_interval_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    _, *slopes = _parts(*primals)
    return log_interval(*primals), slopes[0] * tangents[0] + slopes[1] * tangents[1] + slopes[2] * tangents[2]
