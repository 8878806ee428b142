"""The `variational` engine: a Gaussian in whitened coordinates, checked by a few steps of exact sampling."""

from typing import Any

import jax
import numpy as np
import optax
import pandas as pd
import xarray as xr

from lnr_jax.inference.geometry import Geometry, Position, find_mode, refresh
from lnr_jax.inference.options import Inference
from lnr_jax.inference.outcome import Outcome, Verdict, per_unit
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.summary import summarise
from lnr_jax.inference.target import BATCH, Target
from lnr_jax.inference.whitened import WhitenedSampler
from lnr_jax.numerics.arrow import Arrow

DEFAULT_DRAWS = 1000
MAX_SHIFT = 0.35  # sds
MAX_SD_RATIO = 1.3
MAX_UNIT_FAILURES = 0.02
_STEPS = 150  # in each of two rounds, with the geometry refreshed between them
_CHECK_CHAINS = 32
_MIN_ACCEPTANCE = 0.4


class Variational:
    def __init__(self, target: Target, options: Inference) -> None:
        self._target, self._options = target, options
        self._rng = np.random.default_rng(options.seed)
        self._checker = WhitenedSampler(target, options.model_copy(update={"chains": _CHECK_CHAINS}), "hmc")
        self._adam = optax.adam(optax.cosine_decay_schedule(0.1, _STEPS, alpha=0.02), b1=0.7, b2=0.95)
        self._update = jax.jit(self._adam.update)

    def _optimise(self, centre: Position, geometry: Geometry, progress: Progress) -> tuple[Position, Geometry]:
        """Maximise the evidence bound over a mean and a log scale for each whitened coordinate."""
        target, root = self._target, geometry.root

        def slope(whitened: Position) -> Position:
            return root.transpose_times(target.gradient(centre + root.times(whitened), geometry.stand_ins))

        parameters = np.zeros((2, len(centre)))
        state: Any = self._adam.init(parameters)
        for _ in range(_STEPS):
            mean, scale, noise = parameters[0], np.exp(parameters[1]), self._rng.normal(size=len(centre))
            # Mirrored draws, and the entropy's gradient taken along the path, leave no noise if the fit is exact.
            ahead, behind = target.runtime.map(slope, [mean + scale * noise, mean - scale * noise])
            ascent = np.stack([(ahead + behind) / 2, noise * (scale * (ahead - behind) / 2 + noise)])
            if np.isfinite(ascent).all():
                change, state = self._update(-ascent, state)
                parameters = parameters + np.asarray(change)
            progress.advance(1)
        scaled = root.compose(Arrow.diagonal(target.partition, np.exp(parameters[1])))
        return centre + root.times(parameters[0]), geometry._replace(root=scaled)

    def _draw(self, centre: Position, geometry: Geometry, count: int) -> list[Position]:
        return [centre + geometry.root.times(self._rng.normal(size=len(centre))) for _ in range(count)]

    def fit(self, progress: Progress) -> Outcome:
        target = self._target
        with progress.phase("start"):
            centre, geometry = find_mode(target)
        with progress.phase("optimising", total=2 * _STEPS):
            centre, geometry = self._optimise(centre, geometry, progress)
            centre, geometry = self._optimise(*refresh(target, geometry, centre[None]), progress)
        with progress.phase("sampling"):
            draws = self._draw(centre, geometry, self._options.draws or DEFAULT_DRAWS)
            sites, _ = target.sites(np.array([draws]), geometry.stand_ins)
            posterior = target.report(sites)
        with progress.phase("diagnostics"):
            state = self._checker.start_at(geometry, self._draw(centre, geometry, _CHECK_CHAINS))
            state, _, stats = self._checker.advance(state, BATCH)
            _, positions, stats = self._checker.advance(self._checker.tune_step_size(state, stats), 2 * BATCH)
            moved = target.report(target.sites(positions, geometry.stand_ins)[0])
            summary, exact = (summarise(x, mcmc=False) for x in (posterior, moved))
            summary["check_shift"] = (exact.estimate - summary.estimate) / summary.sd
            summary["check_sd_ratio"] = exact.sd / summary.sd
        verdict = _judge(summary, posterior, stats.acceptance_rate.mean())
        return Outcome(
            "variational", posterior, None, summary, verdict, sites, {n: x.mean((0, 1)) for n, x in sites.items()}
        )


def _judge(summary: pd.DataFrame, posterior: xr.Dataset, acceptance: float) -> Verdict:
    """Exact transitions leave an exact approximation unchanged, so whatever they move was wrong."""
    shift, ratio = summary.check_shift.abs(), np.exp(np.abs(np.log(summary.check_sd_ratio)))
    many, failed = summary.variable.isin(per_unit(posterior)), (shift > MAX_SHIFT) | (ratio > MAX_SD_RATIO)
    problems = [
        f"exact sampling moves {name} by {row.check_shift:+.2f} sd and multiplies its sd by {row.check_sd_ratio:.2f}"
        for name, row in summary[failed & ~many].head(5).iterrows()
    ]
    if (share := failed[many].mean()) > MAX_UNIT_FAILURES:
        problems.append(f"exact sampling moves {share:.0%} of the per-person and per-item parameters too far")
    if not acceptance >= _MIN_ACCEPTANCE:
        problems.append("the approximation is too far from the posterior to be checked")
    figures = {"max_shift_sd": float(shift.max()), "max_sd_ratio": float(ratio.max()), "draws": posterior.sizes["draw"]}
    return Verdict(problems, figures)
