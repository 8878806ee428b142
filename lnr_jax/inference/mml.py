"""The `mml` engine: marginal maximum likelihood by adaptive quadrature, with its checks."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from lnr_jax.errors import InputError, listing
from lnr_jax.inference.ascent import COMPLEX_STEP, Ascent, Marginal, Setting, largest_shift
from lnr_jax.inference.checkpoints import Checkpoints
from lnr_jax.inference.cohort import current_cohort
from lnr_jax.inference.integration import Scores
from lnr_jax.inference.maximum import (
    MAX_SHIFT,
    NEAR_ZERO,
    Maximum,
    Z,
    covariance_root,
    design_effect,
    profile_interval,
    sandwich_root,
    search,
    shift_limits,
)
from lnr_jax.inference.mesh import make_mesh
from lnr_jax.inference.options import Inference
from lnr_jax.inference.outcome import Outcome, Verdict
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.runtime import start_runtime
from lnr_jax.inference.summary import row_names
from lnr_jax.numerics.quadrature import is_product

MAX_SIZE = 3000  # coordinates
DRAWS = 1000
_UNKNOWN = 20.0  # a coordinate's standard error beyond which the data do not determine it


@dataclass(frozen=True)
class Estimate:
    outcome: Outcome
    parameters: Any
    scores: Scores


@contextmanager
def _ascent(
    models: Sequence[Marginal], options: Inference, progress: Progress, checkpoints: Checkpoints
) -> Iterator[Ascent]:
    if (size := len(models[0].start)) > MAX_SIZE:
        raise InputError(f"mml takes up to {MAX_SIZE:,} parameters, not {size:,}. Use hmc.", ("inference", "method"))
    # A trial step may leave the parameters' range; the line search sees that and backs off.
    with start_runtime(mesh=make_mesh(options)) as runtime, np.errstate(all="ignore"):
        if runtime.mesh:
            progress.say(str(runtime.mesh))
        with progress.phase("compile"):
            ascent = Ascent(models, options, runtime, checkpoints)
        checkpoints.begin_steps()
        yield ascent


def _table(
    model: Marginal, position: np.ndarray, root: Float[np.ndarray, "rows size"]
) -> tuple[pd.DataFrame, np.ndarray]:
    """Estimates with the delta method's standard errors, and their slopes along the rows of `root`."""
    reported = model.report(model.parameters(position + 1j * COMPLEX_STEP * root[None])).values()
    values = np.concatenate([x.values.reshape(len(root), -1) for x in reported], 1)
    estimate, slopes = values[0].real, values.imag / COMPLEX_STEP
    sd, names = np.linalg.norm(slopes, axis=0), [name for x in reported for name in row_names(x)]
    columns = {"estimate": estimate, "sd": sd, "lower": estimate - Z * sd, "upper": estimate + Z * sd}
    table = pd.DataFrame(columns, pd.Index(names, name="parameter"))
    table["variable"] = [x.name for x in reported for _ in range(x[0, 0].size)]
    return table[exists := ~np.isnan(estimate)], slopes[:, exists]


def _outcome(
    model: Marginal, best: Maximum, root: np.ndarray, distance: float, definite: bool, options: Inference
) -> Outcome:
    """Return one data set's outcome. The rows of `root` give its covariance, the least determined first."""
    table, slopes = _table(model, best.positions, root)
    problems = []
    if not (definite and np.linalg.norm(root, axis=0).max() < _UNKNOWN):
        size = (np.abs(slopes[0] if not definite else table.sd) / (1 + table.estimate.abs())).sort_values()
        problems.append(f"the data do not determine {listing(size.index[size >= size.max() / 3][::-1], 4)}")
        table[["sd", "lower", "upper"]] = np.nan
    elif not distance < MAX_SHIFT:
        problems.append(f"the search ended {distance:.2g} standard errors from the maximum")
    if not best.shift < shift_limits(best.setting)[1]:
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
    size, people, value = len(model.start), round(model.counts.sum()), float(best.log_likelihood)
    criteria = {"log_likelihood": value}
    if model.squares is None:  # a weighted log-likelihood is no basis for these
        criteria |= {"aic": 2 * (size - value), "bic": size * math.log(people) - 2 * value}
    draws = best.positions + np.random.default_rng(options.seed).normal(size=(1, options.draws or DRAWS, size)) @ root
    if model.variance:
        draws[..., -1] = np.maximum(draws[..., -1], 0)
    posterior = model.report(model.parameters(draws)).astype(np.float32)
    posterior.attrs["description"] = "Draws from the normal approximation to the estimates, not from a posterior"
    return Outcome("mml", posterior, None, table, Verdict(problems, figures), {}, {}, criteria | {"parameters": size})


def _member(batch: Maximum, i: int) -> Maximum:
    return Maximum(*(x if isinstance(x, Setting) else x[i] for x in batch))  # type: ignore[arg-type]


def estimate(
    models: Sequence[Marginal],
    options: Inference,
    progress: Progress,
    checkpoints: Checkpoints | None = None,
    *,
    profile: bool = True,
) -> list[Estimate]:
    """Fit data sets that share a conditional and a number of coordinates, as one batch.

    Without `profile`, a variance near zero keeps its Wald interval.
    """
    with _ascent(models, options, progress, checkpoints or Checkpoints(progress)) as ascent:
        with progress.phase("optimising"):
            best, null, se_at_zero = search(ascent, options)
        with progress.phase("information"):
            roots, definite = covariance_root(ascent, best)
            distances = largest_shift(roots, best.gradient).tolist()
            if models[0].squares is not None:
                roots = np.where(definite[:, None, None], sandwich_root(ascent, best, roots), roots)
            outcomes = [
                _outcome(model, _member(best, i), roots[i], distances[i], definite[i], options)
                for i, model in enumerate(models)
            ]
            if null is not None:
                inflation = design_effect(ascent, best)
                se_at_zero = se_at_zero * np.sqrt(inflation)
                positive = best.positions[:, -1] > 0
                se = np.linalg.norm(roots[..., -1], axis=1)
                se = np.where(positive, se, se_at_zero)
                for i in np.flatnonzero(~(largest_shift(null.root, null.gradient) < MAX_SHIFT)).tolist():
                    outcomes[i].verdict.problems.append(f"the fit with {models[i].variance} at zero found no maximum")
                converged = np.array([outcome.verdict.converged for outcome in outcomes])
                near = profile & converged & (best.positions[:, -1] < NEAR_ZERO * se)
                ends = profile_interval(ascent, best, null, se, inflation) if near.any() else None
                for i, (model, outcome) in enumerate(zip(models, outcomes, strict=True)):
                    if ends is not None and near[i]:
                        outcome.summary.loc[model.variance, ["lower", "upper"]] = ends[:, i]
                    if best.positions[i, -1] == 0:
                        outcome.summary.loc[model.variance, "sd"] = se[i]
                    gain = best.log_likelihood[i] - null.log_likelihood[i] if best.positions[i, -1] > 0 else 0
                    outcome.criteria["boundary_test"] = _boundary_test(
                        model, gain / inflation[i], null.log_likelihood[i], near[i]
                    )
        with progress.phase("scoring"):
            parameters = ascent.parameters(best.positions)
            scores = ascent.integrator.scores(parameters)
    each = [jax.tree.map(lambda leaf, i=i: leaf[i], parameters) for i in range(len(models))]
    return [Estimate(*parts) for parts in zip(outcomes, each, scores, strict=True)]


def estimate_one(model: Marginal, options: Inference, progress: Progress, checkpoints: Checkpoints) -> Estimate:
    """Fit one data set. In a cohort, it climbs in one batch with the others of its form."""
    if (cohort := current_cohort()) is None:
        return estimate([model], options, progress, checkpoints)[0]
    with progress.phase("optimising"):
        key = model.form(), options.model_dump_json()
        return cohort.meet(key, lambda models: estimate(models, options, Progress(show=False)), model)


def _boundary_test(model: Marginal, gain: float, null: float, profiled: bool) -> dict[str, Any]:
    """Return the likelihood-ratio test of a variance against zero.

    At zero, the statistic is 0 half the time, and otherwise chi-square with one degree of freedom.
    """
    statistic = max(2 * float(gain), 0.0)
    return {
        "parameter": model.variance,
        "log_likelihood_at_zero": float(null),
        "statistic": statistic,
        "p": math.erfc(math.sqrt(statistic / 2)) / 2 if statistic else 1.0,
        "interval": "profile" if profiled else "Wald",
    }
