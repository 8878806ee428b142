"""The search for a marginal likelihood's maximum: refining the rule, the boundary, and the curvature there."""

from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from lnr_jax.errors import InputError
from lnr_jax.inference.ascent import Ascent, Matrices, Positions, Setting, largest_shift, times
from lnr_jax.inference.integration import finer_points
from lnr_jax.inference.options import Inference
from lnr_jax.inference.summary import INTERVAL
from lnr_jax.numerics.quadrature import is_product

MAX_SHIFT = 0.05  # standard errors from the maximum
FIRST_POINTS = 5
_ROUGHLY = 1.0  # standard errors from the maximum, where the rule is checked
_TINY_VARIANCE = 1e-4  # the slope at zero is taken here, since the sd's slope at zero is always zero
_USUAL_VARIANCE = 0.2
NEAR_ZERO = 5.0  # standard errors; a variance closer than this gets a profile interval
Z = NormalDist().inv_cdf(INTERVAL[1])


class Maximum(NamedTuple):
    positions: Positions
    setting: Setting
    gradient: Positions
    root: Matrices
    shift: Float[np.ndarray, " sets"]  # under the next finer rule, in standard errors
    log_likelihood: Float[np.ndarray, " sets"]
    error: Float[np.ndarray, " sets"]  # of that


def shift_limits(setting: Setting) -> tuple[float, float]:
    """The shifts under a finer rule at which the points are raised, and at which a fit fails, in standard errors.

    Between two random rules, the largest of many shifts is mostly noise.
    """
    return (0.02, MAX_SHIFT) if is_product(setting.dimensions) else (0.1, 0.1)


def _maximise(ascent: Ascent, positions: Positions, setting: Setting, *, refine: bool) -> Maximum:
    """Climb to the maximum. With `refine`, the rule grows until a finer one leaves the estimates alone."""
    ladder = list(finer_points(setting.points, setting.dimensions))
    if not ladder:
        raise InputError(f"that is too many for {setting.dimensions} dimensions.", ("inference", "points"))
    while True:
        positions, here, root = ascent.climb(positions, setting, _ROUGHLY)
        finer = ascent.evaluate(positions, setting._replace(points=ladder[0]))
        shift = largest_shift(root, finer.gradient - here.gradient)
        reached = largest_shift(root, here.gradient) <= _ROUGHLY  # more points are no help to a search that is lost
        if not (refine and len(ladder) > 1 and (reached & (shift > shift_limits(setting)[0])).any()):
            break
        setting = setting._replace(points=ladder.pop(0))
    positions, here, root = ascent.climb(positions, setting)
    # The log-likelihood needs more points than its maximum does, but only once.
    value, enough = here.log_likelihood, 0.02 if is_product(setting.dimensions) else 0.5
    for points in ladder:
        coarser, value = value, ascent.evaluate(positions, setting._replace(points=points)).log_likelihood
        if not (np.abs(value - coarser) > enough + 3e-8 * np.abs(value)).any():
            break
    return Maximum(positions, setting, here.gradient, root, shift, value, np.abs(value - coarser))


def _with_variance(positions: Shaped[np.ndarray, "sets size"], variance: Any) -> Shaped[np.ndarray, "sets size"]:
    return np.column_stack([positions[:, :-1], np.broadcast_to(variance, len(positions))])


def search(ascent: Ascent, options: Inference) -> tuple[Maximum, Maximum | None, np.ndarray]:
    """The maximum; the one with the variance at zero; and the standard error that the variance has there."""
    everything = Setting(
        options.points or FIRST_POINTS, ascent.integrator.dimensions, np.ones(ascent.start.shape, bool)
    )
    refine = options.points is None
    if not ascent.models[0].variance:
        return _maximise(ascent, ascent.start, everything, refine=refine), None, np.zeros(0)
    without = everything._replace(dimensions=everything.dimensions - 1, free=_with_variance(everything.free, False))
    null = _maximise(ascent, _with_variance(ascent.start, 0.0), without, refine=refine)
    most = list(finer_points(0, everything.dimensions))[-2]
    everything = everything._replace(points=min(null.setting.points, most) if refine else everything.points)
    edge, root = ascent.survey(_with_variance(null.positions, _TINY_VARIANCE), everything)
    se = np.linalg.norm(root[..., -1], axis=1)
    step = times(root.mT, times(root, edge.gradient))[:, -1]
    if not (inside := step > 0).any():
        return null, null, se
    # Far from zero, one step from there falls well short.
    guess = np.where(step > NEAR_ZERO * se, _USUAL_VARIANCE, np.minimum(_TINY_VARIANCE + step, _USUAL_VARIANCE))
    start = _with_variance(null.positions, guess * inside)
    everything = everything._replace(free=_with_variance(everything.free, inside))
    best = _maximise(ascent, start, everything, refine=refine)
    if not is_product(everything.dimensions):  # a random rule's errors cancel in a small difference if it is one rule
        at_zero, at_best = (ascent.survey(x.positions, best.setting)[0].log_likelihood for x in (null, best))
        value = np.where(at_best - at_zero < NEAR_ZERO**2, best.log_likelihood - at_best + at_zero, null.log_likelihood)
        null = null._replace(log_likelihood=value)
    return best, null, se


def sandwich_root(ascent: Ascent, best: Maximum, root: Matrices) -> Matrices:
    """Return the root of the covariance under sampling weights, from that of the inverse information."""
    values, vectors = np.linalg.eigh(root @ ascent.gradient_variance(best.positions, best.setting) @ root.mT)
    return (vectors * np.sqrt(np.maximum(values, 0))[:, None]) @ vectors.mT @ root


def design_effect(ascent: Ascent, best: Maximum) -> Float[np.ndarray, " sets"]:
    """Return the factor by which sampling weights inflate the likelihood ratio of the variance, also at zero."""
    if ascent.models[0].squares is None:
        return np.ones(len(best.positions))
    dimensions = ascent.integrator.dimensions
    setting = Setting(min(best.setting.points, max(finer_points(0, dimensions))), dimensions, best.setting.free | True)
    positions = _with_variance(best.positions, np.maximum(best.positions[:, -1], _TINY_VARIANCE))
    root = ascent.survey(positions, setting)[1]
    column = times(root.mT, root[..., -1])
    return np.vecdot(column, times(ascent.gradient_variance(positions, setting), column)) / column[:, -1]


def profile_interval(
    ascent: Ascent, best: Maximum, null: Maximum, se: np.ndarray, inflation: np.ndarray
) -> Float[np.ndarray, "2 sets"]:
    """Return where the variance's profile log-likelihood has fallen by half the chi-square quantile, or NaN."""
    setting = best.setting._replace(dimensions=ascent.integrator.dimensions, free=null.setting.free)
    setting = setting._replace(points=min(setting.points, max(finer_points(0, setting.dimensions))))
    peak, variance = ascent.survey(best.positions, setting)[0].log_likelihood, best.positions[:, -1]
    at_zero, ends = np.sqrt(np.maximum(2 * (best.log_likelihood - null.log_likelihood), 0) / inflation), []
    # The root of the deviance is nearly linear in the variance, which suits the secant method.
    for wanted, first in ((at_zero > Z, variance * (1 - Z / at_zero)), (at_zero >= 0, variance + Z * se)):
        positions, last, guess = best.positions, (variance, 0.0), np.where(wanted, first, 0)
        unsettled = wanted
        for _ in range(12 * wanted.any()):
            positions, here, _ = ascent.climb(_with_variance(positions, guess), setting, 0.05)
            drop = np.sqrt(np.maximum(2 * (peak - here.log_likelihood), 0) / inflation)
            if not (unsettled := wanted & (np.abs(drop - Z) > 0.005)).any():
                break
            secant = guess + (Z - drop) * (guess - last[0]) / (drop - last[1])
            last, guess = (guess, drop), np.where(unsettled, np.clip(secant, guess / 4, guess * 4), guess)
        ends.append(np.where(wanted & unsettled, np.nan, guess))
    return np.array(ends)


def covariance_root(ascent: Ascent, best: Maximum) -> tuple[Matrices, np.ndarray]:
    """Return a root of the covariance, its longest rows first, and whether the information is positive definite."""
    # In a small sample, a rule that suffices for the estimates can leave their standard errors 5% off.
    setting = best.setting._replace(points=max(best.setting.points, 9 if is_product(best.setting.dimensions) else 7))
    scales = np.linalg.norm(best.root, axis=1)
    information = np.nan_to_num(ascent.information(best.positions, setting, scales))
    scaled = scales[..., None] * information * scales[:, None] + np.eye(scales.shape[1]) * ~setting.free[:, None]
    values, vectors = np.linalg.eigh(scaled)
    return vectors.mT * scales[:, None] / np.sqrt(np.maximum(np.abs(values), 1e-12))[..., None], values[:, 0] > 0
