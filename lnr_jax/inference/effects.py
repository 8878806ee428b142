"""Group effects in coordinates that suit both scarce and plentiful data.

Centred effects make a funnel where data are scarce, and non-centred ones a curved ridge where they are plentiful.
Here an effect is mean + root @ z, where mean and root belong to its conditional posterior under a Gaussian
stand-in for the likelihood, and so move with the variance components. The Jacobian is included: a poor
stand-in costs speed, never accuracy.
"""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float
from numpyro import distributions as dist

from lnr_jax.numerics.arrow import Values
from lnr_jax.numerics.normal import LOG_SQRT_2PI
from lnr_jax.numerics.small import covariance_root, times

MAX_COLUMNS = 64
_SKEW, _SKEW_WIDTH = 0.8, 0.55  # far from zero, the slope of `skew` is 1 plus or minus the first


class StandIn(NamedTuple):
    """The log-likelihood of each level's effects, to second order around `anchor`."""

    anchor: Float[Values, "levels columns"]
    slope: Float[Values, "levels columns"]
    precision: Float[Values, "levels columns columns"]


class Conditional(NamedTuple):
    value: Float[Values, "levels columns"]
    mean: Float[Values, "levels columns"]
    root: Float[Values, "levels columns columns"]


def gaussian_base(fn: dist.Distribution) -> dist.Normal | dist.MultivariateNormal | None:
    """The Gaussian under a site's wrappers, if it is one that can be reparameterised."""
    columns = math.prod(fn.event_shape)
    while isinstance(fn, dist.ExpandedDistribution | dist.Independent):
        fn = fn.base_dist
    if type(fn) is dist.Normal or (type(fn) is dist.MultivariateNormal and fn.event_shape == (columns,)):
        return fn if columns <= MAX_COLUMNS else None
    return None


def skew(step: Array) -> tuple[Array, Array]:
    """A hyperbola that keeps small steps, stretches those down and compresses those up; and its slope."""
    radius = jnp.hypot(step, _SKEW_WIDTH)
    return step - _SKEW * (radius - _SKEW_WIDTH), 1 - _SKEW * step / radius


def unskew(changes: Float[np.ndarray, "levels columns"]) -> Float[np.ndarray, "levels columns"]:
    """Return the changes with their first column as it was before `skew`."""
    moved, flatness = changes[:, :1] - _SKEW * _SKEW_WIDTH, 1 - _SKEW**2
    step = (moved + _SKEW * np.sqrt(moved**2 + flatness * _SKEW_WIDTH**2)) / flatness
    return np.concatenate([step, changes[:, 1:]], 1)


def transport(
    fn: dist.Distribution, z: Float[Array, "levels columns"], stand_in: StandIn, skewed: bool = False
) -> tuple[Conditional, Float[Array, " levels"]]:
    """The effects at `z`, and each level's log prior plus log Jacobian. `Model.skewed` explains the last argument."""
    base = gaussian_base(fn)
    assert base is not None
    anchor, slope, precision = stand_in
    identity = jnp.eye(z.shape[1])
    loc = jnp.broadcast_to(base.loc, fn.shape()).reshape(z.shape)
    # In units of the prior (u = loc + scale @ standard) nothing is inverted, so a variance of zero is harmless.
    if isinstance(base, dist.Normal):
        # Flat, since XLA's sums over a short last axis are several times slower.
        information = jnp.diagonal(precision, axis1=1, axis2=2) if z.shape[1] > 1 else precision
        sd = jnp.broadcast_to(base.scale, fn.shape())
        sd, loc, anchor, slope, information = (x.ravel() for x in (sd, loc, anchor, slope, information))
        shrink = lax.rsqrt(1 + sd * sd * information)
        centre = shrink * shrink * sd * (slope + information * (anchor - loc))
        standard = centre + shrink * z.ravel()
        value, mean, root = (x.reshape(z.shape) for x in (loc + sd * standard, loc + sd * centre, sd * shrink))
        conditional = Conditional(value, mean, root[..., None] * identity)
    else:
        scale = jnp.broadcast_to(base.scale_tril, (*fn.shape(), z.shape[1])).reshape(precision.shape)
        # Both factors are lower triangular, so the root does not rotate as the prior changes.
        inverse = covariance_root(identity + scale.mT @ precision @ scale)
        shrink, root = jnp.diagonal(inverse, axis1=1, axis2=2), scale @ inverse
        lead = times(root.mT, slope + times(precision, anchor - loc))
        standard = times(inverse, lead + z)
        if skewed:
            step = root[:, 0, 0] * z[:, 0]
            change, stretch = skew(step)
            standard = standard.at[:, 0].add((change - step) / scale[:, 0, 0])
            shrink = shrink.at[:, 0].multiply(stretch)
        conditional = Conditional(loc + times(scale, standard), loc + times(root, lead), root)
    return conditional, (jnp.log(shrink) - 0.5 * standard * standard - LOG_SQRT_2PI).reshape(z.shape).sum(1)
