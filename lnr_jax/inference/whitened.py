"""The `hmc`, `nuts` and `gibbs` engines: warm-up and sampling on the whitened posterior."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from blackjax.mcmc.hmc import HMCState
from scipy.special import ndtri

from lnr_jax.errors import listing
from lnr_jax.inference.chains import Chains, Positions, Stats, concatenate_draws
from lnr_jax.inference.convergence import MAX_DIVERGENCE_RATE
from lnr_jax.inference.geometry import Geometry, Position, disperse, find_mode, refresh, rescale, translate
from lnr_jax.inference.kernels import Chain, History, Plan, build_kernel, leaps_of
from lnr_jax.inference.options import Inference
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.target import BATCH, Target
from lnr_jax.numerics.arrow import Arrow

DEFAULT_WARMUP = 150
_QUARTER_TURN = math.pi / 2  # after this long, a standard normal's draw is independent of the last
_GOLDEN = (math.sqrt(5) - 1) / 2
_MAX_STEPS = 128
_SHORTEST = 2 * _QUARTER_TURN / _MAX_STEPS  # below this step, the limit on steps cuts trajectories short
_BEYOND_HELP = _SHORTEST / 10  # the last window of warm-up cannot raise such a step to `_SHORTEST`
_STEEP = 5.0  # times the typical person's whitened gradient
_MAX_REACH = 12.0
_GOOD_EFFICIENCY = 0.3
_MUCH = 3.0
_MAX_TRIALS, _TRIAL = 7, 250
_SAVED = ("geometry", "_centre", "_states", "_iteration", "_step_size", "_reach", "_window", "_histories", "_first")


class WhitenedSampler:
    """All chains share one geometry, step size and sequence of trajectory lengths, so they can move in lock step."""

    def __init__(self, target: Target, options: Inference, method: str) -> None:
        self._target, self._options = target, options
        self._iteration = 0
        # Divergences among the kept draws count for good, so near walls, trial runs find a step that has few.
        self._tries_steps = target.model.has_walls and not options.warmup
        self._step_size = 0.5
        # Trajectories last 0.5 + u + reach * u^2 quarter turns, u uniform. Metropolis steps add a cost worth spreading.
        self._reach = 1.5 if leaps_of(target) else 0.0
        zeros = np.zeros(target.partition.size)
        common = self._arguments(zeros, Geometry(target.non_centred, Arrow.diagonal(target.partition, zeros + 1)))
        example = Chain(HMCState(zeros, np.float64(0), zeros), target.data.latents), self._plan(0, 0), *common
        self._states: list[Chain] = []
        self._window, self._histories = 0, list[History]()  # of warm-up
        self._first: Any = None
        self._chains = Chains(
            target.runtime,
            options,
            build_kernel(target, method),
            *example,
            plan_axes=Plan(0, None, None),
            kept=(target.kernels, method),
        )

    def _arguments(self, centre: Position, geometry: Geometry) -> tuple:
        sweep = self._target.model.sweep
        inverse = jax.device_put(geometry.root.inverse().single()) if sweep is not None and sweep.draws else None
        return centre, geometry.on_device(), inverse, self._target.data

    def _plan(self, chain: int, first: int) -> Plan:
        keys = np.random.SeedSequence([self._options.seed, chain, first]).generate_state(2 * BATCH).reshape(BATCH, 2)
        u = (first + np.arange(BATCH)) * _GOLDEN % 1
        duration = _QUARTER_TURN * (0.5 + u + self._reach * u * u)
        steps = np.minimum(np.ceil(duration / self._step_size), _MAX_STEPS).astype(int)
        return Plan(keys, np.minimum(duration / steps, self._step_size), steps)

    def place(self, geometry: Geometry, positions: list[Position]) -> None:
        """Put a chain at each position. Chains that have run keep their latents."""
        # In the layout of a restored one, since NumPy's rounding depends on it.
        self.geometry = geometry = geometry._replace(root=jax.tree.map(np.ascontiguousarray, geometry.root))
        self._centre, inverse = np.mean(positions, 0), geometry.root.inverse()
        self._common = self._arguments(self._centre, geometry)
        latents = [state.latents for state in self._states] or [self._target.data.latents] * len(positions)
        self._states = []
        for position, own in zip(positions, latents, strict=True):
            value, gradient, *_ = self._target.probe(position, geometry.stand_ins)
            state = HMCState(inverse.times(position - self._centre), value, geometry.root.transpose_times(gradient))
            self._states.append(Chain(state, own))

    def snapshot(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in _SAVED}

    def restore(self, snapshot: dict[str, Any]) -> None:
        vars(self).update(snapshot)
        self._common = self._arguments(self._centre, self.geometry)

    def _run(self, iterations: int, **options: Any) -> Any:
        firsts = range(self._iteration, self._iteration + iterations, BATCH)
        plans = [[self._plan(chain, first) for first in firsts] for chain in range(len(self._states))]
        self._states, history = self._chains.advance(self._states, plans, *self._common, **options)
        self._iteration += len(firsts) * BATCH
        return history

    def advance(self, iterations: int) -> tuple[Positions, Stats]:
        return self._run(iterations, keep=lambda history: history[:2])

    def warm_up(self, progress: Progress) -> Iterator[None]:
        if not self._states:
            with progress.phase("start"):
                mode, geometry = find_mode(self._target)
                self.place(geometry, disperse(self._target, geometry, mode, self._options))
            yield
        iterations = self._options.warmup or DEFAULT_WARMUP
        windows = (0.3, self._refresh), (0.4, self._rescale), (0.3, self._settle)
        with progress.phase("warmup", total=iterations, completed=self._iteration):
            for share, finish in windows[self._window :]:
                for batch in range(len(self._histories), math.ceil(share * iterations / BATCH)):
                    self._histories = [*self._histories, self._run(BATCH)]
                    self.tune_step_size(self._histories[-1].stats, gain=1 / (1 + batch / 2))
                    progress.advance(BATCH)
                    yield
                finish(concatenate_draws(self._histories[len(self._histories) // 5 :]))
                beyond_help = self._window > 0 and self._step_size < _BEYOND_HELP
                self._window, self._histories = len(windows) if beyond_help else self._window + 1, []
                yield
                if beyond_help:
                    break
            while self._tries_steps and self._window < (last := len(windows) + _MAX_TRIALS):
                self._window = last if self._try_step() else self._window + 1
                yield

    def collapse(self) -> str:
        if self._step_size >= _SHORTEST:
            return ""
        text = f"warm-up collapsed: its step size fell to {self._step_size:.1g}, and the chains hardly move"
        if members := self._target.model.members:
            blocks = [self._target.partition.split(x.whitened.logdensity_grad)[2] for x in self._states]
            steepness = np.linalg.norm(np.reshape(blocks, (len(blocks), len(members), -1)), axis=2).max(0)
            steep = np.flatnonzero(steepness > max(_STEEP * np.median(steepness), steepness.max() / _STEEP))
            if len(steep):
                names = listing((members[i] for i in steep[np.argsort(-steepness[steep])]), 5)
                text += f"; the posterior has a spike or a cliff for {'people' if steep[1:].size else 'person'} {names}"
        return text

    def tune_step_size(self, stats: Stats, gain: float = 1.0) -> None:
        """The acceptance rate is about 2 Phi(-c step^2), which can be solved for the step."""
        rates = np.nan_to_num(stats.acceptance_rate).mean(1)
        # A chain that is stuck must slow the others down, or it would never leave.
        rate = np.clip(rates.min() if rates.min() < 0.05 else rates.mean(), 0.01, 0.9999)
        ratio = math.sqrt(ndtri(self._options.target_accept / 2) / ndtri(rate / 2))
        least = _SHORTEST if self._target.model.has_walls else 0  # no step is short enough for a wall
        self._step_size = float(np.clip(self._step_size * np.clip(ratio, 0.3, 1.5) ** gain, least, 1.5))

    def _move_to(self, new: Geometry, history: History) -> None:
        target, old = self._target, self.geometry.stand_ins
        lasts = list(history.positions[:, -1])
        self.place(new, lasts if new.stand_ins is old else [translate(target, x, old, new.stand_ins) for x in lasts])

    def _refresh(self, history: History) -> None:
        self._first = self.geometry, self._step_size, history.whitened
        self._move_to(refresh(self._target, self.geometry, np.concatenate(history.positions))[1], history)

    def _rescale(self, history: History) -> None:
        """A refresh rests on one point. If that misled it, and the mode's geometry was serving, go back to that."""
        geometry, states = self.geometry, history.whitened
        first, step_size, first_states = self._first
        spreads = first_states.position[..., : self._target.partition.shared].std((0, 1))
        if self._step_size < step_size / _MUCH and (spreads < _MUCH).all():
            geometry, self._step_size, states = first, step_size, first_states
        self._move_to(rescale(geometry, states.position, states.logdensity_grad), history)

    def _settle(self, history: History) -> None:
        if not self._tries_steps:
            self.adjust(_GOOD_EFFICIENCY, history.stats.diverging.any())

    def _try_step(self) -> bool:
        """Whether a trial run had few divergences. If not, the step is shortened."""
        rate = self._run(_TRIAL, keep=lambda history: history.stats.diverging).mean()
        if rate <= MAX_DIVERGENCE_RATE / 2 or self._step_size <= _SHORTEST:
            return True
        for _ in range(1 + (rate > 3 * MAX_DIVERGENCE_RATE)):
            self.adjust(_GOOD_EFFICIENCY, diverging=True)
        return False

    def adjust(self, efficiency: float, diverging: bool) -> None:
        """Any step size and length leave the posterior unchanged, so the draws made so far stay valid."""
        if efficiency < _GOOD_EFFICIENCY:
            mean_length = (1 + self._reach / 3) * min(2, math.sqrt(_GOOD_EFFICIENCY / efficiency))
            self._reach = min(_MAX_REACH, 3 * (mean_length - 1))
        # Very slow mixing often means a stiff region that chains can neither enter nor leave.
        shorter = self._step_size * (0.7 if diverging else 0.85 if efficiency < _GOOD_EFFICIENCY / 3 else 1)
        self._step_size = max(shorter, min(self._step_size, _SHORTEST))
