"""The `hmc`, `nuts` and `gibbs` engines: warm-up and sampling on the whitened posterior.

Warm-up has three windows, each of which tunes the step size. After the first, the curvature is measured again in the
bulk of the posterior. After the second, the geometry is rescaled by the chains' spread.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from blackjax.mcmc.hmc import HMCState

from lnr_jax.errors import listing
from lnr_jax.inference import tuning
from lnr_jax.inference.chains import Chains, Positions, Stats, concatenate_draws
from lnr_jax.inference.convergence import MAX_DIVERGENCE_RATE
from lnr_jax.inference.geometry import Geometry, Position, disperse, find_mode, refresh, rescale, translate
from lnr_jax.inference.kernels import Chain, History, Plan, build_kernel, metropolis_moves
from lnr_jax.inference.options import Inference
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.target import BATCH, Target
from lnr_jax.inference.tuning import GOOD_EFFICIENCY, SHORTEST_STEP, Tuning
from lnr_jax.numerics.arrow import Arrow

DEFAULT_WARMUP = 150
_WINDOWS = 0.3, 0.4, 0.3  # shares of warm-up
_BEYOND_HELP = SHORTEST_STEP / 10  # the last window cannot raise such a step to `SHORTEST_STEP`
_STEEP = 5.0  # times the typical person's whitened gradient
_MUCH = 3.0
_MAX_TRIALS, _TRIAL_ITERATIONS = 7, 250


class FirstWindow(NamedTuple):
    """How the chains fared under the mode's geometry."""

    geometry: Geometry
    step_size: float
    whitened: HMCState


class State(NamedTuple):
    """All that the chains' later draws depend on. A checkpoint holds it as it is."""

    geometry: Geometry
    centre: Position
    chains: Sequence[Chain]
    tuning: Tuning
    iteration: int = 0
    window: int = 0  # of warm-up; trial runs count as further windows
    histories: Sequence[History] = ()  # of that window so far
    first_window: FirstWindow | None = None


class WhitenedSampler:
    """All chains share one geometry, step size and sequence of trajectory lengths, so they can move in lock step."""

    def __init__(self, target: Target, options: Inference, method: str) -> None:
        self._target, self._options = target, options
        # Divergences among the kept draws count for good, so near walls, trial runs find a step that has few.
        self._trials = _MAX_TRIALS if target.model.has_walls and not options.warmup else 0
        self._first_tuning = tuning.init(has_metropolis_steps=bool(metropolis_moves(target)))
        self._uploaded: tuple[Geometry, tuple] | None = None
        zeros = np.zeros(target.partition.size)
        chain = Chain(HMCState(zeros, np.float64(0), zeros), target.data.latents)
        geometry = Geometry(target.non_centred, Arrow.diagonal(target.partition, zeros + 1))
        self._chains = Chains(
            target.runtime,
            options,
            build_kernel(target, method),
            chain,
            self._plan(self._first_tuning, 0, 0),
            *self._arguments(zeros, geometry),
            plan_axes=Plan(0, None, None),
            kept=(target.kernels, method),
        )

    def _arguments(self, centre: Position, geometry: Geometry) -> tuple:
        """Return the kernel's arguments that all chains share. A geometry goes to the device only once."""
        if self._uploaded is None or self._uploaded[0] is not geometry:
            sweep = self._target.model.sweep
            inverse = jax.device_put(geometry.root.inverse().single()) if sweep is not None and sweep.draws else None
            self._uploaded = geometry, (geometry.on_device(), inverse)
        return centre, *self._uploaded[1], self._target.data

    def _plan(self, tuned: Tuning, chain: int, first: int) -> Plan:
        keys = np.random.SeedSequence([self._options.seed, chain, first]).generate_state(2 * BATCH).reshape(BATCH, 2)
        return Plan(keys, *tuning.trajectories(tuned, first + np.arange(BATCH)))

    def _place(self, geometry: Geometry, positions: list[Position], latents: list[Any]) -> State:
        # In the layout of a restored one, since NumPy's rounding depends on it.
        geometry = geometry._replace(root=jax.tree.map(np.ascontiguousarray, geometry.root))
        centre, inverse, chains = np.mean(positions, 0), geometry.root.inverse(), []
        for position, own in zip(positions, latents, strict=True):
            value, gradient, *_ = self._target.probe(position, geometry.stand_ins)
            whitened = HMCState(inverse.times(position - centre), value, geometry.root.transpose_times(gradient))
            chains.append(Chain(whitened, own))
        return State(geometry, centre, chains, self._first_tuning)

    def start_at(self, geometry: Geometry, positions: list[Position]) -> State:
        """Return the state with a new chain at each position."""
        return self._place(geometry, positions, [self._target.data.latents] * len(positions))

    def init(self) -> State:
        mode, geometry = find_mode(self._target)
        return self.start_at(geometry, disperse(self._target, geometry, mode, self._options))

    def _run(self, state: State, iterations: int, keep: Callable = lambda history: history) -> tuple[State, Any]:
        firsts = range(state.iteration, state.iteration + iterations, BATCH)
        plans = [[self._plan(state.tuning, chain, first) for first in firsts] for chain in range(len(state.chains))]
        common = self._arguments(state.centre, state.geometry)
        chains, history = self._chains.advance(state.chains, plans, *common, keep=keep)
        return state._replace(chains=chains, iteration=state.iteration + len(firsts) * BATCH), history

    def advance(self, state: State, iterations: int) -> tuple[State, Positions, Stats]:
        state, (positions, stats) = self._run(state, iterations, keep=lambda history: history[:2])
        return state, positions, stats

    def tune_step_size(self, state: State, stats: Stats, gain: float = 1.0) -> State:
        least = SHORTEST_STEP if self._target.model.has_walls else 0  # no step is short enough for a wall
        tuned = tuning.update_step_size(state.tuning, stats.acceptance_rate, self._options.target_accept, gain, least)
        return state._replace(tuning=tuned)

    def adjust(self, state: State, efficiency: float, *, diverging: bool) -> State:
        return state._replace(tuning=tuning.update_for_mixing(state.tuning, efficiency, diverging=diverging))

    def warm_up(self, state: State, progress: Progress) -> Iterator[State]:
        iterations = self._options.warmup or DEFAULT_WARMUP
        with progress.phase("warmup", total=iterations, completed=state.iteration):
            while state.window < len(_WINDOWS) + self._trials:
                if state.window >= len(_WINDOWS):
                    state = self._try_step_size(state)
                elif len(state.histories) < math.ceil(_WINDOWS[state.window] * iterations / BATCH):
                    state = self._extend_window(state)
                    progress.advance(BATCH)
                else:
                    state = self._close_window(state)
                yield state

    def _extend_window(self, state: State) -> State:
        gain = 1 / (1 + len(state.histories) / 2)
        state, history = self._run(state, BATCH)
        return self.tune_step_size(state, history.stats, gain)._replace(histories=[*state.histories, history])

    def _close_window(self, state: State) -> State:
        history = concatenate_draws(state.histories[len(state.histories) // 5 :])
        if state.window == 0:
            state = self._refresh(state, history)
        elif state.window == 1:
            state = self._rescale(state, history)
        elif not self._trials:
            state = self.adjust(state, GOOD_EFFICIENCY, diverging=bool(history.stats.diverging.any()))
        is_beyond_help = state.window > 0 and state.tuning.step_size < _BEYOND_HELP
        return state._replace(window=len(_WINDOWS) if is_beyond_help else state.window + 1, histories=())

    def _move_to(self, state: State, geometry: Geometry, history: History) -> State:
        """Return the state with its chains where the history left them, under a new geometry."""
        positions, old = list(history.positions[:, -1]), state.geometry.stand_ins
        if geometry.stand_ins is not old:
            positions = [translate(self._target, position, old, geometry.stand_ins) for position in positions]
        placed = self._place(geometry, positions, [chain.latents for chain in state.chains])
        return state._replace(geometry=placed.geometry, centre=placed.centre, chains=placed.chains)

    def _refresh(self, state: State, history: History) -> State:
        first_window = FirstWindow(state.geometry, state.tuning.step_size, history.whitened)
        _, geometry = refresh(self._target, state.geometry, np.concatenate(history.positions))
        return self._move_to(state, geometry, history)._replace(first_window=first_window)

    def _rescale(self, state: State, history: History) -> State:
        """Rescale the refreshed geometry; or the mode's, if that was serving and the refresh made steps far shorter."""
        first = state.first_window
        assert first is not None
        geometry, whitened = state.geometry, history.whitened
        spreads = first.whitened.position[..., : self._target.partition.shared].std((0, 1))
        if state.tuning.step_size < first.step_size / _MUCH and (spreads < _MUCH).all():
            geometry, whitened = first.geometry, first.whitened
            state = state._replace(tuning=state.tuning._replace(step_size=first.step_size))
        rescaled = rescale(geometry, whitened.position, whitened.logdensity_grad)
        return self._move_to(state, rescaled, history)._replace(first_window=None)

    def _try_step_size(self, state: State) -> State:
        """Make a trial run. If it has few divergences, warm-up ends; otherwise the step is shortened."""
        state, diverging = self._run(state, _TRIAL_ITERATIONS, keep=lambda history: history.stats.diverging)
        if diverging.mean() <= MAX_DIVERGENCE_RATE / 2 or state.tuning.step_size <= SHORTEST_STEP:
            return state._replace(window=len(_WINDOWS) + self._trials)
        state = self.adjust(state, GOOD_EFFICIENCY, diverging=True)
        if diverging.mean() > 3 * MAX_DIVERGENCE_RATE:
            state = self.adjust(state, GOOD_EFFICIENCY, diverging=True)
        return state._replace(window=state.window + 1)

    def _steep_people(self, state: State) -> list[str]:
        """Return the people whose whitened gradients are far larger than the others', the largest first."""
        members = self._target.model.members
        if not members:
            return []
        blocks = [self._target.partition.split(chain.whitened.logdensity_grad)[2] for chain in state.chains]
        steepness = np.linalg.norm(np.reshape(blocks, (len(blocks), len(members), -1)), axis=2).max(0)
        steep = np.flatnonzero(steepness > max(_STEEP * np.median(steepness), steepness.max() / _STEEP))
        return [members[i] for i in steep[np.argsort(-steepness[steep])]]

    def collapse(self, state: State) -> str:
        if state.tuning.step_size >= SHORTEST_STEP:
            return ""
        text = f"warm-up collapsed: its step size fell to {state.tuning.step_size:.1g}, and the chains hardly move"
        people = self._steep_people(state)
        if not people:
            return text
        whose = f"{'person' if len(people) == 1 else 'people'} {listing(people, 5)}"
        return f"{text}; the posterior has a spike or a cliff for {whose}"
