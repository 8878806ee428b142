"""Sampling until converged, with any warmed-up sampler."""

import math
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
import xarray as xr

from lnr_jax.inference.chains import Positions, Stats, concatenate_draws
from lnr_jax.inference.convergence import MAX_DIVERGENCE_RATE, MIN_CHAINS, USUAL_ESS, judge
from lnr_jax.inference.deviance import criterion
from lnr_jax.inference.geometry import Geometry
from lnr_jax.inference.model import SiteDraws
from lnr_jax.inference.options import Inference
from lnr_jax.inference.outcome import Outcome, Verdict
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.summary import summarise
from lnr_jax.inference.target import Target
from lnr_jax.machine import require_memory

FIRST_CHECK = 2000  # draws over all chains, for the usual ESS
GROWTH = (1.2, 1.5)  # the least, where the ESS is nearly there, and the most
_MARGIN = 1.15
MAX_STORED = 100_000_000  # values; beyond this, draws are thinned
_MIN_STORED_DRAWS = 4000  # over all chains, so that thinning cannot keep a fit from converging
_STORED_BYTES, _WORKING_BYTES = 10, 3000  # for each parameter: in a stored draw and its copies, and in a chain
_EARLY_CHECK, _STANDING_STILL = 30, 2.0  # after a collapsed warm-up: so many draws, and the R-hat that ends the fit
_PATIENCE, _APART = 750, 1.3  # after so many draws a chain, this R-hat means separate modes, or an ESS of about ten
_ROUND = 50  # iterations between updates of the progress bar


class Sampler(Protocol):
    geometry: Geometry

    def snapshot(self) -> dict[str, Any]:
        """All that `restore` needs. Nothing in it is changed afterwards."""

    def restore(self, snapshot: dict[str, Any]) -> None: ...

    def warm_up(self, progress: Progress) -> Iterator[None]:
        """Do what is left of it, yielding wherever a snapshot may be taken."""

    def advance(self, iterations: int) -> tuple[Positions, Stats]:
        """At least this many positions a chain, with their statistics."""

    def collapse(self) -> str:
        """If warm-up left a step too short for a whole trajectory, a clause that says so and names any cause."""

    def adjust(self, efficiency: float, diverging: bool) -> None:
        """Told after a failed check: the least ESS a draw, and whether too many recent transitions diverged."""


class _Store:
    """Every `thin`-th draw, with `thin` doubling whenever they outgrow the memory allowed.

    Attributes are replaced, never changed in place, so that a shallow copy of them is a snapshot.
    """

    def __init__(self, goal: int = 0) -> None:
        self.parts: list[xr.Dataset] = []
        self.stats: list[Stats] = []
        self.deviances: list[np.ndarray] = []
        self.sites: SiteDraws = {}  # the last round's
        self.first_sites: SiteDraws = {}  # the first round's, of one chain
        self.sums: dict[str, np.ndarray] = {}
        self.drawn, self.thin, self.checked, self.goal = 0, 1, 0, goal

    def add(self, part: xr.Dataset, stats: Stats) -> None:
        numbers = self.drawn + np.arange(part.sizes["draw"])
        self.drawn += len(numbers)
        self.stats = [*self.stats, stats]
        self.parts = [*self.parts, self._thinned(part.assign_coords(draw=numbers))]
        kept = self.drawn // self.thin * part.sizes["chain"]
        if kept > 2 * _MIN_STORED_DRAWS and kept * sum(x[0, 0].size for x in part.values()) > MAX_STORED:
            self.thin *= 2
            self.parts = [self._thinned(part) for part in self.parts]

    def _thinned(self, part: xr.Dataset) -> xr.Dataset:
        return part if self.thin == 1 else part.isel(draw=np.flatnonzero(part.draw % self.thin == 0))

    def gather(self) -> tuple[xr.Dataset, Stats]:
        self.parts, self.stats = [xr.concat(self.parts, "draw", join="override")], [concatenate_draws(self.stats)]
        return self.parts[0], self.stats[0]


def _first_goal(options: Inference) -> int:
    share = min(1, options.min_ess / USUAL_ESS)
    return options.draws or min(options.max_draws, math.ceil(share * max(200, FIRST_CHECK / options.chains)))


def require_room(size: int, options: Inference, progress: Progress) -> None:
    """For the draws of `size` parameters up to the first check, and for what the chains hold at one time."""
    stored = min(_first_goal(options) * options.chains, 2 * _MIN_STORED_DRAWS)
    needed = size * (_STORED_BYTES * stored + _WORKING_BYTES * options.chains)
    purpose = f"sampling {size:,} parameters in {options.chains} chains"
    require_memory(needed, purpose, "Use fewer chains, group effects or people; or, for a threshold model, mml.")
    progress.checkpoints.require_space(size * stored * np.float32().nbytes)


def _draw_round(sampler: Sampler, target: Target, store: _Store, count: int) -> None:
    positions, stats = sampler.advance(count)
    store.sites, log_prior = target.sites(positions[:, :count], sampler.geometry.stand_ins)
    store.first_sites = store.first_sites or {name: x[:1].copy() for name, x in store.sites.items()}
    store.add(target.report(store.sites), Stats(*(values[:, :count] for values in stats)))
    store.deviances = [*store.deviances, 2 * (log_prior - stats.lp[:, :count])]
    store.sums = {name: store.sums.get(name, 0) + x.sum((0, 1)) for name, x in store.sites.items()}


def sample(sampler: Sampler, method: str, target: Target, options: Inference, progress: Progress) -> Outcome:
    store, budget = _Store(_first_goal(options)), options.draws or options.max_draws

    def checkpoint() -> None:
        progress.checkpoints.offer((target.snapshot(), sampler.snapshot(), dict(vars(store))))

    if saved := progress.checkpoints.begin():
        target.restore(saved[0])
        sampler.restore(saved[1])
        vars(store).update(saved[2])
        if store.first_sites:
            target.report(store.first_sites)  # which settles any arbitrary labels as they were
    del saved  # which would keep a second copy of the draws
    for _ in sampler.warm_up(progress):
        checkpoint()
    if sampler.collapse() and not (store.drawn or options.draws):
        store.goal = min(store.goal, _EARLY_CHECK)
    while True:
        with progress.phase("sampling", total=(goal := store.goal), completed=store.drawn):
            while (count := min(_ROUND, goal - store.drawn)) > 0:
                _draw_round(sampler, target, store, count)
                progress.advance(count)
                checkpoint()
        with progress.phase("diagnostics"):
            posterior, stats = store.gather()
            checkpoint()  # so that the pieces are freed
            summary = summarise(posterior, mcmc=True, map_over=target.runtime.map)
            verdict = judge(summary, posterior, int(stats.diverging.sum()), stats.diverging.size, options.min_ess)
        if (collapse := sampler.collapse()) and not summary.r_hat.max() < _STANDING_STILL:
            verdict = Verdict([collapse, *verdict.problems], verdict.figures | {"collapsed": True})
            break
        if goal < budget and goal >= _PATIENCE and summary.r_hat.max() > _APART:
            apart = f"the chains are still far apart after {goal} draws, so more would not help"
            verdict = Verdict([apart, *verdict.problems], verdict.figures | {"apart": True})
            break
        if not np.isfinite(summary.estimate).all():  # no later draw can undo that
            break
        too_few_chains = options.chains < MIN_CHAINS and goal >= _first_goal(options)
        # More draws cannot help once the divergences are all that is wrong, and exceed what the whole budget allows.
        hopeless = len(verdict.problems) == 1 and stats.diverging.sum() > MAX_DIVERGENCE_RATE * budget * options.chains
        if verdict.converged or hopeless or goal == budget or too_few_chains:
            break
        if target.model.abandon and target.model.abandon(posterior):
            break
        progress.say(f"After {goal} draws a chain, {verdict.problems[0]}; sampling on.")
        efficiency = summary[["ess_bulk", "ess_tail"]].min(axis=None) / stats.diverging.size
        sampler.adjust(efficiency, stats.diverging[:, store.checked :].mean() > MAX_DIVERGENCE_RATE / 2)
        shortfall = options.min_ess / (efficiency * stats.diverging.size)
        growth = np.clip(_MARGIN * shortfall, *GROWTH) if shortfall > 1 else GROWTH[1]
        store.checked, store.goal = goal, min(budget, _ROUND * math.ceil(growth * goal / _ROUND))
        store.goal = max(store.goal, _first_goal(options))
    verdict.figures.update(chains=options.chains, draws=store.drawn, thin=store.thin)
    by_draw, criteria, means = stats._asdict(), {}, {name: x / stats.diverging.size for name, x in store.sums.items()}
    if target.model.has_deviance:
        with progress.phase("diagnostics"):
            by_draw["deviance"] = np.concatenate(store.deviances, 1)
            criteria = criterion(target, sampler.geometry.stand_ins, by_draw["deviance"], means)
    kept = {name: (("chain", "draw"), values[:, :: store.thin]) for name, values in by_draw.items()}
    return Outcome(
        method, posterior, xr.Dataset(kept, {"draw": posterior.draw}), summary, verdict, store.sites, means, criteria
    )
