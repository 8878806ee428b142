"""BlackJAX transitions on the whitened posterior, and jumps between a person's modes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from blackjax.mcmc import hmc, nuts
from blackjax.mcmc.integrators import IntegratorState
from jaxtyping import Array, Float, Int

from lnr_jax.inference.chains import Stats
from lnr_jax.inference.geometry import Geometry
from lnr_jax.inference.target import Target, with_gradient
from lnr_jax.numerics.arrow import Values, join

_MAX_DOUBLINGS = 8
_OUTER_KICK = 0.1931833275037836
_JUMPS = 2
_JUMP_RANGE = (1.5, 12.0)  # in conditional sds


class Plan(NamedTuple):
    """The settings of one iteration."""

    key: Int[Values, "2"]
    step_size: Float[Values, ""]
    steps: Int[Values, ""]


class History(NamedTuple):
    positions: Float[Values, "*draws size"]
    stats: Stats
    whitened: hmc.HMCState


def two_stage(log_density: Callable, _: Callable) -> Callable[[IntegratorState, Array], IntegratorState]:
    """McLachlan's integrator for a unit mass. With frequencies this alike, its steps are 3 or 4 times leapfrog's.

    BlackJAX's unrolls the two stages, which compiles the gradient twice.
    """

    def step(state: IntegratorState, size: Array) -> IntegratorState:
        def stage(state: Any, kick: Array) -> tuple[IntegratorState, None]:
            momentum = state.momentum + kick * size * state.logdensity_grad
            position = state.position + size / 2 * momentum
            value, gradient = jax.value_and_grad(log_density)(position)
            return IntegratorState(position, momentum + (0.5 - kick) * size * gradient, value, gradient), None

        return jax.lax.scan(stage, state, jnp.array([_OUTER_KICK, 0.5 - _OUTER_KICK]))[0]

    return step


def has_jumps(target: Target) -> bool:
    return target.model.multimodal in target.layout.columns


def jump(key: Array, target: Target, geometry: Geometry, centre: Array, whitened: Array, data: Any) -> Array:
    """Metropolis jumps for all people at once, each accepted or refused alone.

    A person's multimodal coordinate leaps by several sds, and the rest of the block follows it along the ridge.
    """
    columns, people = target.layout.columns[target.model.multimodal or ""], target.partition.people
    shared, loose, blocks = target.partition.split(whitened)
    pick, length, sign, threshold = jax.random.uniform(key, (4, _JUMPS + 1, people))
    low, high = _JUMP_RANGE
    # The first leap has no length: it evaluates the current point without a second copy of the density.
    leaps = (jnp.sign(sign - 0.5) * low * (high / low) ** length).at[0].set(0)
    choices = columns.start + (pick[:, 0] * (columns.stop - columns.start)).astype(int)

    def attempt(current: tuple[Array, Array], proposal: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array], None]:
        (blocks, log_density), (column, leap, uniform) = current, proposal
        ridge = geometry.root.blocks[:, :, column]
        moved = blocks + ridge * (leap / jnp.linalg.norm(ridge, axis=1))[:, None]
        position = geometry.position(centre, join(shared, loose, moved))
        proposed = target.evaluate(position, geometry.stand_ins, data).by_person
        accept = jnp.log(uniform) < proposed - log_density
        return (jnp.where(accept[:, None], moved, blocks), jnp.where(accept, proposed, log_density)), None

    (blocks, _), _ = jax.lax.scan(attempt, (blocks, jnp.full(people, -jnp.inf)), (choices, leaps, threshold))
    return join(shared, loose, blocks)


def build_kernel(target: Target, method: str) -> Callable:
    """A function that takes one chain through a batch of plans, returning its positions and statistics."""

    def run(
        state: hmc.HMCState, plans: Plan, centre: Array, geometry: Geometry, data: Any
    ) -> tuple[hmc.HMCState, History]:
        log_density = with_gradient(lambda whitened: geometry.whitened_gradient(target, centre, whitened, data))
        unit = jnp.ones(target.partition.size)

        def transition(state: hmc.HMCState, plan: Plan) -> tuple[hmc.HMCState, History]:
            key = jax.random.wrap_key_data(plan.key, impl="threefry2x32")
            if has_jumps(target):
                key, jump_key = jax.random.split(key)
                state = hmc.init(jump(jump_key, target, geometry, centre, state.position, data), log_density)
            if method == "nuts":
                state, info = nuts.build_kernel()(key, state, log_density, plan.step_size, unit, _MAX_DOUBLINGS)
            else:
                state, info = hmc.build_kernel(two_stage)(key, state, log_density, plan.step_size, unit, plan.steps)
            steps = info.num_integration_steps
            stats = Stats(info.acceptance_rate, info.is_divergent, steps, plan.step_size, info.energy, state.logdensity)
            return state, History(geometry.position(centre, state.position), stats, state)

        return jax.lax.scan(transition, state, plans)

    return run
