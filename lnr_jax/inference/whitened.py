"""The `hmc` and `nuts` engines: warm-up and sampling on the whitened posterior."""

import math

import numpy as np
from blackjax.mcmc.hmc import HMCState
from jaxtyping import Float
from scipy.special import ndtri

from lnr_jax.inference.chains import Chains, concatenate_draws
from lnr_jax.inference.geometry import Geometry, Position, disperse, find_mode, fit_stand_ins, rewhiten, translate
from lnr_jax.inference.kernels import Chain, Plan, Stats, build_kernel
from lnr_jax.inference.options import Inference
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.target import BATCH, Target
from lnr_jax.numerics.arrow import Arrow

Positions = Float[np.ndarray, "chain draw size"]

DEFAULT_WARMUP = 200
_WINDOWS = (0.15, 0.25, 0.3, 0.3)  # shares of the warm-up; the geometry is refreshed after the first two
_QUARTER_TURN = math.pi / 2  # after this long, a standard normal's draw is independent of the last
_MAX_STEPS = 256
_GOLDEN = (math.sqrt(5) - 1) / 2


class WhitenedSampler:
    """All chains share one geometry, step size and trajectory length, adapted from their pooled statistics."""

    def __init__(self, target: Target, options: Inference, method: str) -> None:
        self.target, self.options = target, options
        self.iteration = 0
        self.step_size, self.duration = target.partition.size**-0.25, _QUARTER_TURN
        zeros = np.zeros(target.partition.size)
        example = Geometry(target.non_centred, Arrow.diagonal(target.partition, zeros)).on_device()
        self._chains = Chains(
            target.runtime, options, build_kernel(target, method),
            Chain(zeros, HMCState(zeros, np.float64(0), zeros)), self._plan(0, 0), example, target.data,
            plan_axes=Plan(0, None, None),
        )  # fmt: skip

    def _plan(self, chain: int, first: int) -> Plan:
        keys = np.random.SeedSequence([self.options.seed, chain, first]).generate_state(2 * BATCH).reshape(BATCH, 2)
        jitter = 0.5 + (first + np.arange(BATCH)) * _GOLDEN % 1
        steps = np.clip(np.round(self.duration * jitter / self.step_size), 1, _MAX_STEPS).astype(int)
        return Plan(keys, np.full(BATCH, self.step_size), steps)

    def place(self, geometry: Geometry, positions: list[Position]) -> None:
        self.geometry, self._on_device = geometry, geometry.on_device()
        self._states = []
        for position in positions:
            value, gradient, *_ = self.target.probe(position, geometry.stand_ins)
            state = HMCState(np.zeros_like(position), value, geometry.root.transpose_times(gradient))
            self._states.append(Chain(position, state))

    def advance(self, iterations: int) -> tuple[Positions, Stats]:
        firsts = range(self.iteration, self.iteration + iterations, BATCH)
        plans = [[self._plan(chain, first) for first in firsts] for chain in range(len(self._states))]
        self._states, history = self._chains.advance(self._states, plans, self._on_device, self.target.data)
        self.iteration += len(firsts) * BATCH
        return history

    def warm_up(self, progress: Progress) -> None:
        with progress.phase("start"):
            mode, geometry = find_mode(self.target)
            self.place(geometry, disperse(self.target, geometry, mode, self.options))
        batches = [math.ceil(share * (self.options.warmup or DEFAULT_WARMUP) / BATCH) for share in _WINDOWS]
        with progress.phase("warmup", total=sum(batches) * BATCH):
            for window, count in enumerate(batches):
                positions, stats = self._adapt(count, progress)
                if window < 2:
                    self._refresh(positions)
                else:
                    self._adapt_duration(positions)

    def _adapt(self, batches: int, progress: Progress) -> tuple[Positions, Stats]:
        histories = []
        for batch in range(batches):
            histories.append(self.advance(BATCH))
            self.tune_step_size(histories[-1][1], gain=1 / (1 + batch / 2))
            progress.advance(BATCH)
        return concatenate_draws(histories)

    def tune_step_size(self, stats: Stats, gain: float = 1.0) -> None:
        """Leapfrog's acceptance rate is about 2 Phi(-c step^2), which can be solved for the step."""
        rates = np.nan_to_num(stats.acceptance_rate).mean(1)
        # A chain that is stuck must slow the others down, or it would never leave.
        rate = np.clip(rates.min() if rates.min() < 0.05 else rates.mean(), 0.01, 0.9999)
        ratio = math.sqrt(ndtri(self.options.target_accept / 2) / ndtri(rate / 2))
        self.step_size = min(1.0, self.step_size * float(np.clip(ratio, 0.3, 1.5)) ** gain)

    def _refresh(self, positions: Positions) -> None:
        target, old = self.target, self.geometry.stand_ins
        new = fit_stand_ins(target, positions[:, positions.shape[1] // 3 :].mean((0, 1)), old)
        current = [translate(target, position, old, new) for position in positions[:, -1]]
        self.place(rewhiten(target, Geometry(new, self.geometry.root), current[:4], floor=0.25), current)

    def _adapt_duration(self, positions: Positions) -> None:
        pass

    def step_more_carefully(self) -> None:
        self.step_size *= 0.7
