"""The `mml` engine: marginal maximum likelihood by adaptive quadrature, with its checks."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from lnr_jax.errors import InputError, listing
from lnr_jax.inference.ascent import COMPLEX_STEP, Ascent, Marginal, Matrices, Positions, Setting, largest_shift, times
from lnr_jax.inference.integration import Scores, finer_points
from lnr_jax.inference.options import Inference
from lnr_jax.inference.outcome import Outcome, Verdict
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.runtime import start_runtime
from lnr_jax.inference.summary import INTERVAL, row_names
from lnr_jax.numerics.quadrature import is_product

MAX_SIZE = 3000  # coordinates
MAX_SHIFT = 0.05  # standard errors: from the maximum, and under a finer rule
FIRST_POINTS = 5
DRAWS = 1000
_ROUGHLY = 1.0  # standard errors from the maximum, where the rule is checked
_TINY_VARIANCE = 1e-4  # the slope at zero is taken here, since the sd's slope at zero is always zero
_USUAL_VARIANCE = 0.2
_NEAR_ZERO = 5.0  # standard errors; a variance closer than this gets a profile interval
_UNKNOWN = 20.0  # a coordinate's standard error beyond which the data do not determine it
_Z = NormalDist().inv_cdf(INTERVAL[1])


class _Maximum(NamedTuple):
    positions: Positions
    setting: Setting
    gradient: Positions
    root: Matrices
    shift: Float[np.ndarray, " sets"]  # under the next finer rule, in standard errors
    log_likelihood: Float[np.ndarray, " sets"]
    error: Float[np.ndarray, " sets"]  # of that


@dataclass(frozen=True)
class Estimate:
    outcome: Outcome
    parameters: Any
    scores: Scores


@contextmanager
def _ascent(models: Sequence[Marginal], options: Inference, progress: Progress) -> Iterator[Ascent]:
    if (size := len(models[0].start)) > MAX_SIZE:
        raise InputError(f"mml takes up to {MAX_SIZE:,} parameters, not {size:,}. Use hmc.", ("inference", "method"))
    # A trial step may leave the parameters' range; the line search sees that and backs off.
    with start_runtime() as runtime, np.errstate(all="ignore"):
        with progress.phase("compile"):
            ascent = Ascent(models, options, runtime)
        yield ascent


def _allowed_shift(setting: Setting) -> float:
    """Between two random rules, the largest of many shifts is mostly noise, of which each rule has half."""
    return MAX_SHIFT if is_product(setting.dimensions) else 2 * MAX_SHIFT


def _maximise(ascent: Ascent, positions: Positions, setting: Setting, *, refine: bool) -> _Maximum:
    """With `refine`, the rule grows until a finer one leaves the estimates alone."""
    ladder = list(finer_points(setting.points, setting.dimensions))
    if not ladder:
        raise InputError(f"that is too many for {setting.dimensions} dimensions.", ("inference", "points"))
    while True:
        positions, here, root = ascent.climb(positions, setting, _ROUGHLY)
        finer = ascent.evaluate(positions, setting._replace(points=ladder[0]))
        shift = largest_shift(root, finer.gradient - here.gradient)
        if not (refine and len(ladder) > 1 and (shift > _allowed_shift(setting)).any()):
            break
        setting = setting._replace(points=ladder.pop(0))
    positions, here, root = ascent.climb(positions, setting)
    # The log-likelihood needs more points than its maximum does, but only once.
    value, enough = here.log_likelihood, 0.02 if is_product(setting.dimensions) else 0.5
    for points in ladder:
        coarser, value = value, ascent.evaluate(positions, setting._replace(points=points)).log_likelihood
        if not (np.abs(value - coarser) > enough + 3e-8 * np.abs(value)).any():
            break
    return _Maximum(positions, setting, here.gradient, root, shift, value, np.abs(value - coarser))


def _with_variance(positions: Positions, variance: Any) -> Positions:
    return np.column_stack([positions[:, :-1], np.broadcast_to(variance, len(positions))])


def _search(ascent: Ascent, options: Inference) -> tuple[_Maximum, _Maximum | None, np.ndarray]:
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
    guess = np.where(step > _NEAR_ZERO * se, _USUAL_VARIANCE, np.minimum(_TINY_VARIANCE + step, _USUAL_VARIANCE))
    start = _with_variance(null.positions, guess * inside)
    return (
        _maximise(ascent, start, everything._replace(free=_with_variance(everything.free, inside)), refine=refine),
        null,
        se,
    )


def _profile(ascent: Ascent, best: _Maximum, null: _Maximum, se: np.ndarray) -> Float[np.ndarray, "2 sets"]:
    """Where the variance's profile log-likelihood has fallen by half the chi-square quantile."""
    setting = best.setting._replace(dimensions=ascent.integrator.dimensions, free=null.setting.free)
    setting = setting._replace(points=min(setting.points, max(finer_points(0, setting.dimensions))))
    peak, variance = ascent.survey(best.positions, setting)[0].log_likelihood, best.positions[:, -1]
    at_zero, ends = np.sqrt(np.maximum(2 * (best.log_likelihood - null.log_likelihood), 0)), []
    # The root of the deviance is nearly linear in the variance, which suits the secant method.
    for wanted, first in ((at_zero > _Z, variance * (1 - _Z / at_zero)), (at_zero >= 0, variance + _Z * se)):
        positions, last, guess = best.positions, (variance, 0.0), np.where(wanted, first, 0)
        for _ in range(12 * wanted.any()):
            positions, here, _ = ascent.climb(_with_variance(positions, guess), setting, 0.05)
            drop = np.sqrt(np.maximum(2 * (peak - here.log_likelihood), 0))
            if not (unsettled := wanted & (np.abs(drop - _Z) > 0.005)).any():
                break
            secant = guess + (_Z - drop) * (guess - last[0]) / (drop - last[1])
            last, guess = (guess, drop), np.where(unsettled, np.clip(secant, guess / 4, guess * 4), guess)
        ends.append(guess)
    return np.array(ends)


def _table(
    model: Marginal, position: np.ndarray, root: Float[np.ndarray, "rows size"]
) -> tuple[pd.DataFrame, np.ndarray]:
    """Estimates with the delta method's standard errors, and their slopes along the rows of `root`."""
    reported = model.report(model.parameters(position + 1j * COMPLEX_STEP * root[None])).values()
    values = np.concatenate([x.values.reshape(len(root), -1) for x in reported], 1)
    estimate, slopes = values[0].real, values.imag / COMPLEX_STEP
    sd, names = np.linalg.norm(slopes, axis=0), [name for x in reported for name in row_names(x)]
    columns = {"estimate": estimate, "sd": sd, "lower": estimate - _Z * sd, "upper": estimate + _Z * sd}
    table = pd.DataFrame(columns, pd.Index(names, name="parameter"))
    table["variable"] = [x.name for x in reported for _ in range(x[0, 0].size)]
    return table[exists := ~np.isnan(estimate)], slopes[:, exists]


def _outcome(model: Marginal, best: _Maximum, root: np.ndarray, definite: bool, options: Inference) -> Outcome:
    """For one data set. The rows of `root` give its covariance, the least determined first."""
    table, slopes = _table(model, best.positions, root)
    distance = largest_shift(root[None], best.gradient[None]).item()
    problems = []
    if not (definite and np.linalg.norm(root, axis=0).max() < _UNKNOWN):
        size = (np.abs(slopes[0] if not definite else table.sd) / (1 + table.estimate.abs())).sort_values()
        problems.append(f"the data do not determine {listing(size.index[size >= size.max() / 3][::-1], 4)}")
        table[["sd", "lower", "upper"]] = np.nan
    elif not distance < MAX_SHIFT:
        problems.append(f"the search ended {distance:.2g} standard errors from the maximum")
    if not best.shift < _allowed_shift(best.setting):
        problems.append(
            f"more than {best.setting.points} points would move estimates by {best.shift:.2g} standard errors"
        )
    figures = {
        "rule": "Gauss-Hermite" if is_product(best.setting.dimensions) else "spherical-radial",
        "points": best.setting.points,
        "finer_rule_shift_se": float(best.shift),
        "distance_se": distance,
        "log_likelihood_error": float(best.error),
    }
    size, people, value = len(model.start), int(model.counts.sum()), float(best.log_likelihood)
    criteria = {"log_likelihood": value, "aic": 2 * (size - value), "bic": size * math.log(people) - 2 * value}
    draws = best.positions + np.random.default_rng(options.seed).normal(size=(1, options.draws or DRAWS, size)) @ root
    if model.variance:
        draws[..., -1] = np.maximum(draws[..., -1], 0)
    posterior = model.report(model.parameters(draws)).astype(np.float32)
    posterior.attrs["description"] = "Draws from the normal approximation to the estimates, not from a posterior"
    return Outcome("mml", posterior, None, table, Verdict(problems, figures), {}, {}, criteria | {"parameters": size})


def _covariance_root(ascent: Ascent, best: _Maximum) -> tuple[Matrices, np.ndarray]:
    """Its rows, the longest first, and whether the information is positive definite."""
    # In a small sample, a rule that suffices for the estimates can leave their standard errors 5% off.
    setting = best.setting._replace(points=max(best.setting.points, 9 if is_product(best.setting.dimensions) else 7))
    information = np.nan_to_num(
        ascent.information(best.positions, setting, scales := np.linalg.norm(best.root, axis=1))
    )
    scaled = scales[..., None] * information * scales[:, None] + np.eye(scales.shape[1]) * ~setting.free[:, None]
    values, vectors = np.linalg.eigh(scaled)
    return vectors.mT * scales[:, None] / np.sqrt(np.maximum(np.abs(values), 1e-12))[..., None], values[:, 0] > 0


def _member(batch: _Maximum, i: int) -> _Maximum:
    return _Maximum(*(x if isinstance(x, Setting) else x[i] for x in batch))  # type: ignore[arg-type]


def estimate(
    models: Sequence[Marginal], options: Inference, progress: Progress, *, profile: bool = True
) -> list[Estimate]:
    """Fit data sets that share a conditional and a number of coordinates, as one batch.

    Without `profile`, a variance near zero keeps its Wald interval.
    """
    with _ascent(models, options, progress) as ascent:
        with progress.phase("optimising"):
            best, null, se_at_zero = _search(ascent, options)
        with progress.phase("information"):
            roots, definite = _covariance_root(ascent, best)
            outcomes = [_outcome(m, _member(best, i), roots[i], definite[i], options) for i, m in enumerate(models)]
            if null is not None:
                se = np.where(best.positions[:, -1] > 0, np.linalg.norm(roots[..., -1], axis=1), se_at_zero)
                converged = np.array([outcome.verdict.converged for outcome in outcomes])
                near = profile & converged & (best.positions[:, -1] < _NEAR_ZERO * se)
                ends = _profile(ascent, best, null, se) if near.any() else None
                for i, (model, outcome) in enumerate(zip(models, outcomes, strict=True)):
                    if ends is not None and near[i]:
                        outcome.summary.loc[model.variance, ["lower", "upper"]] = ends[:, i]
                    if best.positions[i, -1] == 0:
                        outcome.summary.loc[model.variance, "sd"] = se[i]
                    gain = best.log_likelihood[i] - null.log_likelihood[i] if best.positions[i, -1] > 0 else 0
                    outcome.criteria["boundary_test"] = _boundary_test(model, gain, null.log_likelihood[i], near[i])
        with progress.phase("scoring"):
            parameters = ascent.parameters(best.positions)
            scores = ascent.integrator.scores(parameters)
    each = [jax.tree.map(lambda leaf, i=i: leaf[i], parameters) for i in range(len(models))]
    return [Estimate(*parts) for parts in zip(outcomes, each, scores, strict=True)]


def _boundary_test(model: Marginal, gain: float, null: float, profiled: bool) -> dict[str, Any]:
    """At a variance of zero, the statistic is 0 half the time, and otherwise chi-square with one degree of freedom."""
    statistic = max(2 * float(gain), 0.0)
    return {
        "parameter": model.variance,
        "log_likelihood_at_zero": float(null),
        "statistic": statistic,
        "p": math.erfc(math.sqrt(statistic / 2)) / 2 if statistic else 1.0,
        "interval": "profile" if profiled else "Wald",
    }
