"""The `numpyro` engine: NumPyro's NUTS with its own warm-up, as a cross-check on the whitened engines."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array
from numpyro.infer.hmc import HMCState, hmc

from lnr_jax.inference.chains import Chains, Positions, Stats
from lnr_jax.inference.geometry import Geometry, disperse, find_mode
from lnr_jax.inference.options import Inference
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.target import BATCH, StandIns, Target, with_gradient

DEFAULT_WARMUP = 1000
_ROUND = 10 * BATCH


class State(NamedTuple):
    geometry: Geometry
    chains: list[HMCState]
    warmed: int = 0  # iterations of warm-up so far


class StockSampler:
    def __init__(self, target: Target, options: Inference) -> None:
        self._target, self._options = target, options
        self._warmup = options.warmup or DEFAULT_WARMUP

        def potential(stand_ins: StandIns, data: Any) -> Any:
            log_density = with_gradient(partial(target.value_and_gradient, stand_ins=stand_ins, data=data))
            return lambda position: -log_density(position)

        initialise, transition = hmc(potential_fn_gen=potential, algo="NUTS")

        def start(position: Array, key: Array, *common: Any) -> HMCState:
            accept = options.target_accept
            return initialise(position, self._warmup, target_accept_prob=accept, model_args=common, rng_key=key)

        def run(state: HMCState, _: None, *common: Any) -> tuple[HMCState, tuple[Array, Stats]]:
            start(state.z, state.rng_key, *common)  # NumPyro builds its adaptation here, inside this trace

            def step(state: HMCState, _: None) -> tuple[HMCState, tuple[Array, Stats]]:
                new = transition(state, model_args=common)
                step_size = state.adapt_state.step_size
                stats = Stats(
                    new.accept_prob, new.diverging, new.num_steps, step_size, new.energy, -new.potential_energy
                )
                return new, (new.z, stats)

            return jax.lax.scan(step, state, length=BATCH)

        common = target.non_centred, target.data
        example = np.zeros(target.partition.size), self._key(0), *common
        self._start = target.runtime.compile(start, *example)
        state = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(start, *example))
        self._chains = Chains(target.runtime, options, run, state, None, *common, plan_axes=None)

    def _key(self, chain: int) -> np.ndarray:
        return np.random.SeedSequence([self._options.seed, chain]).generate_state(2)

    def init(self) -> State:
        target = self._target
        mode, geometry = find_mode(target)
        starts = disperse(target, geometry, mode, self._options)
        chains = [self._start(start, self._key(i), geometry.stand_ins, target.data) for i, start in enumerate(starts)]
        return State(geometry, chains)

    def warm_up(self, state: State, progress: Progress) -> Iterator[State]:
        with progress.phase("warmup", total=self._warmup, completed=state.warmed):
            while state.warmed < self._warmup:
                count = min(_ROUND, self._warmup - state.warmed)
                state = self.advance(state, count)[0]._replace(warmed=state.warmed + count)
                progress.advance(count)
                yield state

    def advance(self, state: State, iterations: int) -> tuple[State, Positions, Stats]:
        plans = [[None] * math.ceil(iterations / BATCH)] * len(state.chains)
        common = state.geometry.stand_ins, self._target.data
        chains, (positions, stats) = self._chains.advance(state.chains, plans, *common)
        return state._replace(chains=chains), positions, stats

    def collapse(self, state: State) -> str:
        return ""  # its steps are not in units of the posterior's spread

    def adjust(self, state: State, efficiency: float, *, diverging: bool) -> State:
        return state  # NumPyro's tuning is left as it is
