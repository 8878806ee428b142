"""BlackJAX transitions on the whitened posterior, and the moves that are interleaved with them."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc import hmc, nuts
from blackjax.mcmc.integrators import IntegratorState
from jaxtyping import Array, Float, Int

from lnr_jax.inference.chains import Stats
from lnr_jax.inference.geometry import Geometry
from lnr_jax.inference.model import Inputs
from lnr_jax.inference.target import Target, as_key, with_gradient
from lnr_jax.numerics.arrow import Arrow, Values, join

_MAX_DOUBLINGS = 8
_OUTER_KICK = 0.1931833275037836
# The range of a Metropolis step, in the conditional sds that warm-up found.
_JUMP = (1.5, 12.0)
_WALK = (0.7, 3.0)


class Plan(NamedTuple):
    """The settings of one iteration."""

    key: Int[Values, "2"]
    step_size: Float[Values, ""]
    steps: Int[Values, ""]


class Chain(NamedTuple):
    whitened: hmc.HMCState
    latents: Any


class History(NamedTuple):
    positions: Float[Values, "*draws size"]
    stats: Stats
    whitened: hmc.HMCState


def two_stage(log_density: Callable, _: Callable) -> Callable[[IntegratorState, Array], IntegratorState]:
    """McLachlan's integrator for a unit mass. With frequencies this alike, its steps are 3 or 4 times leapfrog's.

    BlackJAX's unrolls the two stages, which compiles the gradient twice.
    """

    def step(state: IntegratorState, size: Array) -> IntegratorState:
        def stage(index: Array, state: Any) -> IntegratorState:
            kick = jnp.where(index == 0, _OUTER_KICK, 0.5 - _OUTER_KICK)
            momentum = state.momentum + kick * size * state.logdensity_grad
            position = state.position + size / 2 * momentum
            value, gradient = jax.value_and_grad(log_density)(position)
            return IntegratorState(position, momentum + (0.5 - kick) * size * gradient, value, gradient)

        return jax.lax.fori_loop(0, jnp.where(size == 0, 1, 2), stage, state)

    return step


def _nuts_step(key: Array, state: hmc.HMCState, log_density: Callable, plan: Plan, start: Array | None) -> tuple:
    """Make one NUTS transition, from `start` if other moves have left the chain there."""
    state = state if start is None else hmc.init(start, log_density)
    return nuts.build_kernel()(key, state, log_density, plan.step_size, jnp.ones(len(state.position)), _MAX_DOUBLINGS)


def _hmc_step(key: Array, state: hmc.HMCState, log_density: Callable, plan: Plan, start: Array | None) -> tuple:
    """Make one HMC transition, from `start` if other moves have left the chain there."""

    def move(state: hmc.HMCState, lengths: tuple) -> tuple[hmc.HMCState, hmc.HMCInfo]:
        return hmc.build_kernel(two_stage)(
            key, state, log_density, lengths[0], jnp.ones(len(state.position)), lengths[1]
        )

    if start is None:
        return move(state, plan[1:])
    # A step of no length away from a density of zero evaluates the start, without compiling the gradient again.
    unknown = hmc.HMCState(start, jnp.array(-jnp.inf), jnp.zeros_like(start))
    state, infos = jax.lax.scan(move, unknown, (jnp.stack([0, plan.step_size]), jnp.stack([1, plan.steps])))
    return state, jax.tree.map(lambda leaf: leaf[1], infos)


def metropolis_moves(target: Target) -> list[tuple[int, int, float, float]]:
    """Return, for each Metropolis step of an iteration, the range of its block columns and of its length."""
    model, columns = target.model, target.layout.columns
    moves = []
    if (jumping := columns.get(model.multimodal or "")) is not None:
        stop = jumping.stop if model.multimodal_columns is None else jumping.start + model.multimodal_columns
        moves += [(jumping.start, stop, *_JUMP)] * 2
    if (walking := columns.get(model.walked or "")) is not None:
        moves.append((walking.start, walking.stop, *_WALK))
    return moves


def metropolis_sweep(
    key: Array, target: Target, geometry: Geometry, centre: Array, whitened: Array, data: Inputs
) -> Array:
    """Metropolis steps for all people at once, each accepted or refused alone.

    One of a person's coordinates leaps, and the rest of the block follows it along the ridge.
    """
    moves, people = metropolis_moves(target), target.partition.people
    # The first leap has no length: it evaluates the current point without a second copy of the density.
    start, stop, low, high = np.array([moves[0], *moves]).T[..., None]
    shared, loose, blocks = target.partition.split(whitened)
    pick, length, sign, threshold = jax.random.uniform(key, (4, len(start), people))
    leaps = (jnp.sign(sign - 0.5) * low * (high / low) ** length).at[0].set(0)
    choices = (start + pick * (stop - start)).astype(int)[:, 0]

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
    """Return a function that takes one chain through a batch of plans, and gives its positions and statistics.

    It needs `inverse`, the inverse of the geometry's root, only if the model's sweep draws sites.
    """
    sweep = target.model.sweep

    def run(
        chain: Chain, plans: Plan, centre: Array, geometry: Geometry, inverse: Arrow | None, data: Inputs
    ) -> tuple[Chain, History]:
        def interleave(keys: Array, whitened: Array, data: Inputs) -> tuple[Array, Inputs]:
            if metropolis_moves(target):
                if sweep is not None:
                    sites = target.evaluate(geometry.position(centre, whitened), geometry.stand_ins, data).values
                    data = data._replace(latents=sweep.before_metropolis(keys[0], sites, data))
                whitened = metropolis_sweep(keys[1], target, geometry, centre, whitened, data)
            if sweep is not None:
                position = geometry.position(centre, whitened)
                moved, latents = target.sweep(jax.random.key_data(keys[2]), position, geometry.stand_ins, data)
                data = data._replace(latents=latents)
                if inverse is not None:
                    whitened += inverse.times((moved - position).astype(inverse.blocks.dtype))
            return whitened, data

        def transition(chain: Chain, plan: Plan) -> tuple[Chain, History]:
            key, state, own = as_key(plan.key), chain.whitened, data._replace(latents=chain.latents)
            start = None
            if metropolis_moves(target) or sweep is not None:
                keys = jax.random.split(key, 4)
                key, (start, own) = keys[3], interleave(keys, state.position, own)
            log_density = with_gradient(lambda whitened: geometry.whitened_gradient(target, centre, whitened, own))
            step = _nuts_step if method == "nuts" else _hmc_step
            state, info = step(key, state, log_density, plan, start)
            steps = info.num_integration_steps
            stats = Stats(info.acceptance_rate, info.is_divergent, steps, plan.step_size, info.energy, state.logdensity)
            return Chain(state, own.latents), History(geometry.position(centre, state.position), stats, state)

        return jax.lax.scan(transition, chain, plans)

    return run
