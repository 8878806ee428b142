"""The race paper's own sweep for its AR(1) lexical decision model, with the full conditional for the losers.

It is compiled and vectorised as well as we can, but has no interleaved moves. Arrays are (accumulator, person, trial),
so everyone needs the same number of trials, in order. It borrows only a truncated normal and a Cholesky factor.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from lnr_jax import truncated_normal
from lnr_jax.numerics.small import covariance_root

PRIOR_SHAPE, PRIOR_SCALE, PRIOR_VARIANCE = 1.0, 0.1, 5.0


class Data(NamedTuple):
    rt: jax.Array
    won: jax.Array
    condition: jax.Array
    dummies: jax.Array  # (person, trial, condition)
    grams: jax.Array  # the coefficients of 1, -rho and rho^2 in each person's X'A'AX
    kinds: jax.Array  # (condition, word or nonword)


class Parameters(NamedTuple):
    effect: jax.Array
    person_effect: jax.Array
    psi: jax.Array
    sigma2: jax.Array
    rho: jax.Array
    interaction_var: jax.Array
    person_var: jax.Array
    effect_var: jax.Array
    kind_mean: jax.Array


class State(NamedTuple):
    finish: jax.Array
    mean: jax.Array
    step: jax.Array  # of each shift's Metropolis proposal
    parameters: Parameters


def prepare(K, L, rt, response, condition, kind, **_):
    rt, response, condition = (np.reshape(x, (K, -1)) for x in (rt, response - 1, condition - 1))
    now = np.eye(L)[condition]
    before = np.asarray(lag(now.mT)).mT
    grams = np.stack([now.mT @ now, now.mT @ before + before.mT @ now, before.mT @ before])
    return jax.device_put(Data(rt, response == np.arange(2)[:, None, None], condition, now, grams, np.eye(2)[kind - 1]))


def start(data):
    people, conditions = len(data.rt), len(data.kinds)
    psi = 0.8 * data.rt.min(1)
    finish = jnp.log(data.rt - psi[:, None]) + 0.7 * ~data.won
    effect = jnp.einsum("akt,ktl->al", finish, data.dummies) / data.dummies.sum((0, 1))
    variances = jnp.full((3, 2, 1), 0.03, psi.dtype)
    scalars = jnp.array([0.25, 0.0])
    parameters = Parameters(effect, jnp.zeros((2, people)), psi, *scalars, *variances, jnp.zeros((2, 2)))
    cells = jnp.broadcast_to(effect[:, None], (2, people, conditions))
    return State(finish, by_trial(cells, data), jnp.full(people, 0.003, psi.dtype), parameters)


def lag(x):
    return jnp.pad(x[..., :-1], ((0, 0), (0, 0), (1, 0)))


def lead(x):
    return jnp.pad(x[..., 1:], ((0, 0), (0, 0), (0, 1)))


def by_trial(cells, data):
    return jnp.take_along_axis(cells, data.condition[None], 2, mode="promise_in_bounds")


def draw_losers(key, finish, mean, p, data):
    bound, trials = jnp.log(data.rt - p.psi[:, None]), finish.shape[2]
    precision = jnp.where(jnp.arange(trials) < trials - 1, 1 + p.rho**2, 1)
    halves = [finish[..., 0::2], finish[..., 1::2]]
    for first, own_key in enumerate(jax.random.split(key)):
        own, other = (slice(i, None, 2) for i in (first, 1 - first))
        u, won = halves[1 - first] - mean[..., other], data.won[..., own]
        centre = mean[..., own] + p.rho * (u + (lead if first else lag)(u)) / precision[own]
        loser = jnp.where(won[0], centre[1], centre[0])
        drawn = truncated_normal(own_key, bound[:, own], loser, jnp.sqrt(p.sigma2 / precision[own]))
        halves[first] = jnp.where(won, bound[:, own], drawn)
    return jnp.stack(halves, -1).reshape(finish.shape)


def draw_cells(key, finish, p, data):
    conditions = len(data.kinds)
    filtered = finish - p.rho * lag(finish)
    gram = data.grams[0] - p.rho * data.grams[1] + p.rho**2 * data.grams[2]
    precision = gram / p.sigma2 + jnp.eye(conditions) / p.interaction_var[..., None, None]
    cell = jnp.arange(2 * len(data.rt)).reshape(2, -1, 1) * conditions + data.condition
    totals = jnp.zeros(cell.size // cell.shape[2] * conditions).at[cell].add(filtered - p.rho * lead(filtered))
    slope = totals.reshape(2, -1, conditions) / p.sigma2
    slope += (p.effect[:, None] + p.person_effect[..., None]) / p.interaction_var[..., None]
    root = covariance_root(precision.reshape(-1, conditions, conditions)).reshape(precision.shape)
    return (root @ (root.mT @ slope[..., None] + jax.random.normal(key, (*slope.shape, 1))))[..., 0]


def draw_population(key, cells, p, data):
    keys, (_, people, conditions) = jax.random.split(key, 3), cells.shape

    def normal(key, total, precision):
        return total / precision + jax.random.normal(key, total.shape) / jnp.sqrt(precision)

    total = (cells - p.person_effect[..., None]).sum(1) / p.interaction_var + p.kind_mean @ data.kinds.T / p.effect_var
    effect = normal(keys[0], total, people / p.interaction_var + 1 / p.effect_var)
    total = (cells - effect[:, None]).sum(2) / p.interaction_var
    person_effect = normal(keys[1], total, conditions / p.interaction_var + 1 / p.person_var)
    kind_mean = normal(
        keys[2], effect @ data.kinds / p.effect_var, data.kinds.sum(0) / p.effect_var + 1 / PRIOR_VARIANCE
    )
    return p._replace(effect=effect, person_effect=person_effect, kind_mean=kind_mean)


def draw_variances(key, cells, u, p, data):
    gamma_key, rho_key = jax.random.split(key)
    groups = (
        (cells - p.effect[:, None] - p.person_effect[..., None]).reshape(2, -1),
        p.person_effect,
        p.effect - p.kind_mean @ data.kinds.T,
    )
    counts = np.concatenate([np.full(len(x), x.shape[1]) for x in groups] + [[u.size]])
    squares = jnp.concatenate([(x * x).sum(1) for x in groups] + [((u - p.rho * lag(u)) ** 2).sum(2).sum()[None]])
    variances = (PRIOR_SCALE + squares / 2) / jax.random.gamma(gamma_key, PRIOR_SHAPE + counts / 2)
    interaction_var, person_var, effect_var = variances[:6].reshape(3, 2, 1)
    spread = (lag(u) ** 2).sum(2).sum()
    rho = (u * lag(u)).sum(2).sum() / spread + jnp.sqrt(variances[6] / spread) * jax.random.normal(rho_key)
    return p._replace(
        interaction_var=interaction_var, person_var=person_var, effect_var=effect_var, sigma2=variances[6],
        rho=jnp.where(jnp.abs(rho) < 1, rho, p.rho),
    )  # fmt: skip


def move_shifts(key, finish, mean, step, p, data):
    """The losers keep their distance from the winner, so only the winner's time has a Jacobian."""
    step_key, accept_key = jax.random.split(key)
    psi = p.psi + step * jax.random.normal(step_key, step.shape)
    change = jnp.log((data.rt - psi[:, None]) / (data.rt - p.psi[:, None]))[None]
    innovations, moved = (x - p.rho * lag(x) for x in (finish[:1] + finish[1:] - mean[:1] - mean[1:], change))
    log_ratio = -(moved * (innovations + moved) / p.sigma2 + change)[0].sum(1)
    accept = (psi > 0) & (jnp.log(jax.random.uniform(accept_key, step.shape)) < log_ratio)
    return jnp.where(accept[:, None], finish + change, finish), p._replace(psi=jnp.where(accept, psi, p.psi)), accept


@jax.jit
def run(state, keys, tuning, data):
    """A sweep for each key. `tuning` is the rate at which the proposals adapt."""

    def sweep(state, key):
        (finish, mean, step, p), keys = state, jax.random.split(key, 5)
        finish = draw_losers(keys[0], finish, mean, p, data)
        cells = draw_cells(keys[1], finish, p, data)
        mean, p = by_trial(cells, data), draw_population(keys[2], cells, p, data)
        p = draw_variances(keys[3], cells, finish - mean, p, data)
        finish, p, accepted = move_shifts(keys[4], finish, mean, step, p, data)
        return State(finish, mean, step * jnp.exp(tuning * (accepted - 0.44)), p), p

    return jax.lax.scan(sweep, state, keys)
