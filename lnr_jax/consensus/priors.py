"""The appendix's priors, and the densities that they need."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, constraints

from lnr_jax.errors import InputError
from lnr_jax.numerics.gamma import log_gamma
from lnr_jax.regression.priors import Prior, PriorBook

_WIDE, _VAGUE, _NEAR_ONE = "normal(0, sqrt(10))", "gamma(1, 0.1)", "gamma(4, 4)"
BY_CULTURE = {
    "truth_mean": _WIDE,
    "truth_precision": _VAGUE,
    "competence_mean": _NEAR_ONE,
    "competence_precision": _NEAR_ONE,
    "scale_bias_precision": _VAGUE,
    "shift_bias_precision": _VAGUE,
}


def make_priors(book: PriorBook, cultures: int, free: bool, categories: int) -> tuple[dict[str, Prior], float]:
    """Return the priors by site, and the concentration of the Dirichlet prior on the cultures' shares."""
    priors = {
        name: book.prior(name, default, [], (cultures,), -np.inf if name == "truth_mean" else 0)
        for name, default in BY_CULTURE.items()
        if categories > 2 or name != "scale_bias_precision"
    }
    if free:
        default = _NEAR_ONE if cultures == 1 else _VAGUE
        priors["difficulty_precision"] = book.prior("difficulty_precision", default, [], (), 0)
    if categories > 2:
        priors["threshold"] = book.prior("threshold", _WIDE, [], ())
        if priors["threshold"].low is not None:
            raise InputError("this prior must cover all numbers, as normal does.", ("model", "priors", "threshold"))
    concentration = book.concentration("share", "dirichlet(1)") if cultures > 1 else 0.0
    book.refuse_unused(unless=["scale_bias_precision", "difficulty_precision", "threshold", "share"])
    if flat := [name for name, prior in priors.items() if prior.family == "flat"]:
        message = "only the priors fix this model's scale and origin, so none can be flat."
        raise InputError(message, ("model", "priors", flat[0]))
    return priors, concentration


def thresholds_of(gaps: Float[Array, "*batch gaps"]) -> Float[Array, "*batch thresholds"]:
    """Return the thresholds that have these gaps, ascend, and sum to zero."""
    heights = np.tri(gaps.shape[-1] + 1, gaps.shape[-1], -1)
    return gaps @ (heights - heights.mean(0)).T


class SortedGaps(Distribution):
    """The gaps between thresholds that are all but one drawn from `base`, completed to a sum of zero, and sorted."""

    support = constraints.independent(constraints.positive, 1)
    pytree_data_fields = ("base",)

    def __init__(self, base: Distribution, cultures: int, gaps: int) -> None:
        self.base = base
        super().__init__((cultures,), (gaps,), validate_args=False)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        """Sum over which threshold was not drawn, and over the orders of the others."""
        each = jnp.asarray(self.base.log_prob(thresholds_of(value)))
        count = each.shape[-1]
        log_orders, log_jacobian = math.lgamma(count), -math.log(count)
        return each.sum(-1) + jax.nn.logsumexp(-each, -1) + log_orders + log_jacobian

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        drawn = jnp.asarray(self.base.sample(key, self.shape(sample_shape)))
        return jnp.diff(jnp.sort(jnp.concatenate([drawn, -drawn.sum(-1, keepdims=True)], -1)))


def log_gamma_density(log_value: Array, shape: Array) -> Array:
    """Return the log-density of the log of a gamma variable with mean 1."""
    return shape * (log_value - jnp.exp(log_value)) + (shape * jnp.log(shape) - log_gamma(shape))


def bend(straight: Array) -> tuple[Array, Array]:
    """A gamma variable's log, and the log slope, from a coordinate in which its tails are normal whatever its shape.

    The log itself has a long left tail and a wall on the right, which no one step size suits.
    """
    q = jnp.sqrt(1 + straight * straight / 4) - straight / 2
    return -2 * jnp.log(q) - (q - 1) ** 2 / 2, jnp.log(q * (2 + q * q - q) / (1 + q * q))


def straight_moments(shape: Array) -> tuple[Array, Array]:
    """Roughly the mean and sd of that coordinate, for a gamma variable with mean 1."""
    sd = jax.lax.rsqrt(shape)
    return -sd * sd / (3 + sd), sd
