"""The normal distribution above a bound, by inversion on the log scale, which holds however far out the bound is."""

import math
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Real
from scipy.special import ndtri_exp

from lnr_jax.numerics.normal import hazard, horner, log_survival

_LOG_HALF = math.log(0.5)
_WIDEST = (-2 * _LOG_HALF) ** -0.25
_DEGREE = {32: 12, 64: 20}


@cache
def _ratio_polynomial(bits: int) -> list[float]:
    """Coefficients, highest first, of z / w, where w^2 = -2 log P(Z > z), in w^-1/2 mapped to [-1, 1]."""

    def exact(mapped: np.ndarray) -> np.ndarray:
        w = (_WIDEST * (1 + mapped) / 2) ** -2
        return -ndtri_exp(-w * w / 2) / w

    series = np.polynomial.Chebyshev.interpolate(exact, _DEGREE[bits])
    return np.polynomial.chebyshev.cheb2poly(series.coef)[::-1].tolist()


@jax.custom_jvp
def inverse_log_survival(log_p: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """The z at which log P(Z > z) is `log_p`, for a finite `log_p` below zero."""
    log_p = jnp.asarray(log_p)
    upper, bits = log_p < _LOG_HALF, max(32, jnp.finfo(log_p.dtype).bits)
    log_tail = jnp.where(upper, log_p, jnp.log(-jnp.expm1(log_p)))
    w = jnp.sqrt(-2 * log_tail)
    z = w * horner(_ratio_polynomial(bits), 2 / _WIDEST / jnp.sqrt(w) - 1)
    if bits > 32:  # one Newton step doubles the digits
        z += (log_survival(z) - log_tail) / hazard(z)
    return z / jnp.where(upper, 1, -1)  # XLA repeats no division, so the polynomial is evaluated once


@inverse_log_survival.defjvp
def _inverse_log_survival_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    z = inverse_log_survival(*primals)
    return z, -tangents[0] / hazard(z)


def random_log_share(key: Array, shape: tuple[int, ...], dtype: jnp.dtype) -> Float[Array, "*shape"]:
    """The log of a uniform draw that is neither 0 nor 1."""
    return jnp.log(jax.random.uniform(key, shape, dtype) + jnp.finfo(dtype).eps / 2)


def truncated_normal(
    key: Array,
    lower: Real[ArrayLike, "*#batch"],
    mean: Real[ArrayLike, "*#batch"] = 0.0,
    sd: Real[ArrayLike, "*#batch"] = 1.0,
    shape: tuple[int, ...] = (),
) -> Float[Array, "*batch"]:
    """Draws of Normal(mean, sd) given that they exceed `lower`, which may be -inf.

    The arguments broadcast against `shape`, and the draws take their precision.
    """
    dtype = jnp.result_type(float, *map(jnp.asarray, (lower, mean, sd)))
    lower, mean, sd = (jnp.asarray(x, dtype) for x in (lower, mean, sd))
    log_share = random_log_share(key, jnp.broadcast_shapes(lower.shape, mean.shape, sd.shape, shape), dtype)
    bounded = lower != -jnp.inf  # an infinite z-score would put NaN in the gradients
    log_mass = jnp.where(bounded, log_survival((jnp.where(bounded, lower, 0) - mean) / sd), 0)
    return jnp.maximum(mean + sd * inverse_log_survival(log_mass + log_share), lower)
