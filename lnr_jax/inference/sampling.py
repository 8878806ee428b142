"""Sampling until converged, with any sampler."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
import xarray as xr

from lnr_jax.inference.chains import Positions, Stats
from lnr_jax.inference.checkpoints import Checkpoints
from lnr_jax.inference.convergence import MAX_DIVERGENCE_RATE, MIN_CHAINS, USUAL_ESS, judge
from lnr_jax.inference.deviance import criterion
from lnr_jax.inference.draws import MIN_STORED_DRAWS, KeptDraws
from lnr_jax.inference.options import Inference
from lnr_jax.inference.outcome import Outcome, Verdict
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.summary import summarise
from lnr_jax.inference.target import Target
from lnr_jax.machine import require_memory

FIRST_CHECK = 2000  # draws over all chains, for the usual ESS
GROWTH = (1.2, 1.5)  # of the draws between checks: the least, where the ESS is nearly there, and the most
_MARGIN = 1.15
_STORED_BYTES, _WORKING_BYTES = 10, 3000  # for each parameter: in a stored draw and its copies, and in a chain
_EARLY_CHECK, _STANDING_STILL = 30, 2.0  # after a collapsed warm-up: so many draws, and the R-hat that ends the fit
_PATIENCE, _APART = 750, 1.3  # after so many draws a chain, this R-hat means separate modes, or an ESS of about ten
_ROUND = 50  # iterations between updates of the progress bar


class Sampler[State](Protocol):
    """Its state is a NamedTuple with a `geometry`. No method changes a state, so any one can be a checkpoint."""

    def init(self) -> State: ...

    def warm_up(self, state: State, progress: Progress) -> Iterator[State]:
        """Do what is left of warm-up, yielding the state after each stretch."""

    def advance(self, state: State, iterations: int) -> tuple[State, Positions, Stats]:
        """Return the state after at least so many iterations, with each one's position and statistics."""

    def collapse(self, state: State) -> str:
        """Return a clause that says so, and names any cause, if warm-up left too short a step."""

    def adjust(self, state: State, efficiency: float, *, diverging: bool) -> State:
        """Return the state to go on from after a failed check, given the least ESS a draw."""


class Run(NamedTuple):
    """How far sampling has come."""

    state: Any  # the sampler's
    kept: KeptDraws
    goal: int  # the draws a chain at the next check
    checked: int = 0  # and at the last one


def _first_goal(options: Inference) -> int:
    share = min(1, options.min_ess / USUAL_ESS)
    return options.draws or min(options.max_draws, math.ceil(share * max(200, FIRST_CHECK / options.chains)))


def require_room(size: int, options: Inference, checkpoints: Checkpoints) -> None:
    """Refuse `size` parameters if the chains, and their draws up to the first check, would not fit."""
    stored = min(_first_goal(options) * options.chains, 2 * MIN_STORED_DRAWS)
    needed = size * (_STORED_BYTES * stored + _WORKING_BYTES * options.chains)
    purpose = f"sampling {size:,} parameters in {options.chains} chains"
    require_memory(needed, purpose, "Use fewer chains, group effects or people; or, for a threshold model, mml.")
    checkpoints.require_space(size * stored * np.float32().nbytes)


def _draw_round(sampler: Sampler, target: Target, run: Run, count: int) -> Run:
    state, positions, stats = sampler.advance(run.state, count)
    stats = Stats(*(values[:, :count] for values in stats))
    sites, log_prior = target.sites(positions[:, :count], state.geometry.stand_ins)
    kept = run.kept.add(target.report(sites), stats, sites, deviance=2 * (log_prior - stats.lp))
    return run._replace(state=state, kept=kept)


def _final_verdict(
    verdict: Verdict, summary: pd.DataFrame, run: Run, collapse: str, options: Inference
) -> Verdict | None:
    """Return the verdict that ends the fit, or None if more draws are wanted and could help."""
    budget, r_hat = options.draws or options.max_draws, summary.r_hat.max()
    if collapse and not r_hat < _STANDING_STILL:
        return Verdict([collapse, *verdict.problems], verdict.figures | {"collapsed": True})
    if _PATIENCE <= run.goal < budget and r_hat > _APART:
        apart = f"the chains are still far apart after {run.goal} draws, so more would not help"
        return Verdict([apart, *verdict.problems], verdict.figures | {"apart": True})
    has_overflowed = not np.isfinite(summary.estimate).all()
    has_too_few_chains = options.chains < MIN_CHAINS and run.goal >= _first_goal(options)
    # More draws cannot help once the divergences are all that is wrong, and exceed what the whole budget allows.
    divergences = run.kept.diverging.sum()
    is_hopeless = len(verdict.problems) == 1 and divergences > MAX_DIVERGENCE_RATE * budget * options.chains
    is_over = verdict.converged or run.goal == budget or has_overflowed or has_too_few_chains or is_hopeless
    return verdict if is_over else None


def _after_failed_check(sampler: Sampler, run: Run, summary: pd.DataFrame, options: Inference) -> Run:
    """Return the run with its sampler adjusted, and with the goal of the next check."""
    diverging = run.kept.diverging
    efficiency = summary[["ess_bulk", "ess_tail"]].min(axis=None) / diverging.size
    state = sampler.adjust(
        run.state, efficiency, diverging=diverging[:, run.checked :].mean() > MAX_DIVERGENCE_RATE / 2
    )
    shortfall = options.min_ess / (efficiency * diverging.size)
    growth = np.clip(_MARGIN * shortfall, *GROWTH) if shortfall > 1 else GROWTH[1]
    goal = min(options.draws or options.max_draws, _ROUND * math.ceil(growth * run.goal / _ROUND))
    return Run(state, run.kept, max(goal, _first_goal(options)), checked=run.goal)


def _outcome(method: str, target: Target, run: Run, summary: pd.DataFrame, verdict: Verdict) -> Outcome:
    kept = run.kept
    (posterior,), (stats,) = kept.parts, kept.stats
    figures = verdict.figures | {"chains": posterior.sizes["chain"], "draws": kept.drawn, "thin": kept.thin}
    means = {name: total / stats.diverging.size for name, total in kept.sums.items()}
    by_draw, criteria = stats._asdict(), {}
    if target.model.has_deviance:
        by_draw["deviance"] = np.concatenate(kept.deviances, 1)
        criteria = criterion(target, run.state.geometry.stand_ins, by_draw["deviance"], means)
    thinned = {name: (("chain", "draw"), values[:, :: kept.thin]) for name, values in by_draw.items()}
    sample_stats = xr.Dataset(thinned, {"draw": posterior.draw})
    return Outcome(
        method, posterior, sample_stats, summary, Verdict(verdict.problems, figures), kept.last_sites, means, criteria
    )


def _start_or_resume(
    sampler: Sampler, target: Target, options: Inference, progress: Progress, checkpoints: Checkpoints
) -> Run:
    saved = checkpoints.begin()
    if saved is None:
        with progress.phase("start"):
            run = Run(sampler.init(), KeptDraws(), _first_goal(options))
        checkpoints.offer((target.snapshot(), run))
        return run
    snapshot, run = saved
    target.restore(snapshot)
    if run.kept.first_sites:
        target.report(run.kept.first_sites)  # which settles any arbitrary labels as they were
    return run


def sample(
    sampler: Sampler, method: str, target: Target, options: Inference, progress: Progress, checkpoints: Checkpoints
) -> Outcome:
    run = _start_or_resume(sampler, target, options, progress, checkpoints)
    for state in sampler.warm_up(run.state, progress):
        run = run._replace(state=state)
        checkpoints.offer((target.snapshot(), run))
    if sampler.collapse(run.state) and not (run.kept.drawn or options.draws):
        run = run._replace(goal=min(run.goal, _EARLY_CHECK))
    while True:
        with progress.phase("sampling", total=run.goal, completed=run.kept.drawn):
            while run.kept.drawn < run.goal:
                count = min(_ROUND, run.goal - run.kept.drawn)
                run = _draw_round(sampler, target, run, count)
                progress.advance(count)
                checkpoints.offer((target.snapshot(), run))
        with progress.phase("diagnostics"):
            run = run._replace(kept=run.kept.joined())
            checkpoints.offer((target.snapshot(), run))  # so that the pieces are freed
            (posterior,), (stats,) = run.kept.parts, run.kept.stats
            summary = summarise(posterior, mcmc=True, map_over=target.runtime.map)
            verdict = judge(summary, posterior, int(stats.diverging.sum()), stats.diverging.size, options.min_ess)
            final = _final_verdict(verdict, summary, run, sampler.collapse(run.state), options)
            if final is not None or (target.model.abandon and target.model.abandon(posterior)):
                return _outcome(method, target, run, summary, final or verdict)
        progress.say(f"After {run.goal} draws a chain, {verdict.problems[0]}; sampling on.")
        run = _after_failed_check(sampler, run, summary, options)
