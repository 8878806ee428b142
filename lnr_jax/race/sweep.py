"""The Gibbs sweep: contaminants and finishing times in two halves, then the parameters that have conjugate steps."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Shaped
from numpyro.handlers import substitute
from scipy import sparse

from lnr_jax.data.tiles import ByOption, combine
from lnr_jax.inference.model import Inputs, Model, Sites
from lnr_jax.numerics.truncated import random_log_share
from lnr_jax.race import autoregression as ar
from lnr_jax.race.halves import Half, pad
from lnr_jax.race.likelihood import TrialParameters, contaminant_chance
from lnr_jax.race.model import RaceModel
from lnr_jax.race.program import Arrays, RaceProgram
from lnr_jax.race.quantiles import Latents, count_shares, scores, to_latents
from lnr_jax.regression.cells import Cells
from lnr_jax.regression.conjugate import Effects, draw_sds, group_evidence, is_inverse_gamma
from lnr_jax.regression.linear import Linear

Rows = Float[Array, "options places"]


class _State(NamedTuple):
    """What the sites imply."""

    coefficients: dict[str, Array]
    odd: TrialParameters
    even: TrialParameters
    rho: Array
    steps: tuple[list[ar.Step], list[ar.Step]]


def _in_order(odd: ByOption, even: ByOption, pairs: int) -> Shaped[Array, "options places"]:
    by_half = [jnp.stack([jnp.broadcast_to(x, pairs) for x in half]) for half in (odd, even)]
    return jnp.stack(by_half, -1).reshape(len(odd), -1)


def draw_half(
    key: Array, half: Half, parameters: TrialParameters, neighbours: list[ar.Between]
) -> tuple[ByOption, Array | None]:
    """Draw the residuals, and which trials are contaminants, from their full conditional.

    The indicator goes first, with the finishing times integrated out: given them, it could never change.
    """
    race, rt, contaminated = ar.given(parameters, neighbours), half.observed.rt, None
    indicator_key, *keys = jax.random.split(key, 1 + count_shares(half.observed, len(race.mu)))
    if parameters.rate is not None:
        contaminated = jax.random.uniform(indicator_key, rt.shape, rt.dtype) < contaminant_chance(half.observed, race)
    drawn = scores(half.observed, race, Latents([random_log_share(k, rt.shape, rt.dtype) for k in keys], contaminated))
    return [found.mean + z * sd for found, z, sd in zip(neighbours, drawn, race.sigma, strict=True)], contaminated


def _state(program: RaceProgram, coefficients: dict[str, Array], sites: Sites, arrays: Arrays) -> _State:
    assert arrays.halves is not None
    odd, even = arrays.halves.parameters(program.parameters(coefficients, arrays.designs))
    rho = jnp.asarray(sites.get("rho", 0), arrays.halves.odd.observed.rt.dtype)
    steps = ar.steps(arrays.halves.odd, odd.sigma, rho), ar.steps(arrays.halves.even, even.sigma, rho)
    return _State(coefficients, odd, even, rho, steps)


def _state_at(program: RaceProgram, sites: Sites, arrays: Arrays) -> _State:
    return _state(program, substitute(program.population.sample, sites)(arrays.constants), sites, arrays)


@dataclass(frozen=True)
class LatentSweep:
    """Draws the finishing times. Independent trials are the case without links, and keep no latents between sweeps."""

    program: RaceProgram
    draws = ()

    def before_metropolis(self, key: Array, sites: Sites, inputs: Inputs) -> Latents | None:
        """Give the indicators quantiles too, so that a shift can jump over trials that are not contaminants yet."""
        arrays, latents = inputs
        if latents is None or latents.contaminated is None:
            return latents
        state = _state_at(self.program, sites, arrays)
        chance = contaminant_chance(arrays.halves.odd.observed, ar.alone(state.odd, state.rho))
        share = jax.random.uniform(key, chance.shape, chance.dtype)
        threshold = jnp.where(latents.contaminated, share * chance, chance + share * (1 - chance))
        return Latents(latents.log_shares, None, threshold)

    def __call__(
        self, key: Array, sites: Sites, inputs: Inputs, draw_sites: Callable[..., Sites] | None = None
    ) -> tuple[Sites, Latents | None]:
        """Return the sites that `draw_sites` draws given the new finishing times, and the new latents."""
        arrays, latents = inputs
        even_key, odd_key, sites_key, spare_key = jax.random.split(key, 4)
        halves, state = arrays.halves, _state_at(self.program, sites, arrays)
        odd = [jnp.zeros_like(halves.odd.observed.rt)] * len(state.odd.mu)
        if latents is not None:
            marginal = ar.alone(state.odd, state.rho)
            odd = [z * sd for z, sd in zip(scores(halves.odd.observed, marginal, latents), marginal.sigma, strict=True)]
        even, _ = draw_half(even_key, halves.even, state.even, ar.even_given_odd(odd, *state.steps))
        odd, contaminated = draw_half(odd_key, halves.odd, state.odd, ar.odd_given_even(even, *state.steps))
        changed = draw_sites(sites_key, sites, arrays, state, odd, even) if draw_sites else {}
        if latents is None:
            return changed, None
        new = _state_at(self.program, sites | changed, arrays) if changed else state
        marginal = ar.alone(new.odd, new.rho)
        z = [(u + (old - mu)) / sd for u, old, mu, sd in zip(odd, state.odd.mu, *marginal[:2], strict=True)]
        spare = random_log_share(spare_key, z[0].shape, z[0].dtype)
        return changed, to_latents(halves.odd.observed, marginal, z, contaminated, spare)


def _designs(race: RaceModel, mu: Linear) -> tuple[sparse.csr_array, sparse.csr_array, np.ndarray]:
    """Return mu's design, that of each row's predecessor, and the classes of equal variance, in series order."""
    series, filled, _ = pad(race.chain, race.trials.person.codes)
    shape = len(race.trials.accumulators), len(race.trials.rt)
    rows = np.arange(shape[0])[:, None] * shape[1] + series.trial
    design = mu.matrix(mu.slots, shape)
    now, before = (
        sparse.diags_array(np.tile(kept, shape[0]).astype(float)) @ design[index.ravel()]
        for index, kept in ((rows, filled), (np.roll(rows, 1, 1), series.linked))
    )
    keys = [np.broadcast_to(x, shape).ravel()[rows] for slot in race.predictors["sigma"].slots for x in slot]
    keys += [np.broadcast_to(x, rows.shape) for x in (series.steps, series.linked, filled)]
    return now, before, combine([key.ravel() for key in keys])


class ConjugateSweep:
    """Draws the finishing times, and then the sites that have conjugate steps. It is compiled with its design."""

    def __init__(self, race: RaceModel) -> None:
        mu, sigma = race.predictors["mu"], race.predictors["sigma"]
        assert isinstance(mu, Linear)
        self._program, self._mu = race.program, mu
        self._latent_sweep = LatentSweep(race.program)
        self._effects = Effects(mu, *_designs(race, mu))
        self.pattern = self._effects.pattern if self._effects.sites else None
        self.draws = [*self._effects.sites, *group_evidence(mu, np.zeros(mu.columns))]
        if isinstance(sigma, Cells) and is_inverse_gamma(sigma.constants):
            self.draws.append("sigma")

    def before_metropolis(self, key: Array, sites: Sites, inputs: Inputs) -> Latents | None:
        return self._latent_sweep.before_metropolis(key, sites, inputs)

    def __call__(self, key: Array, sites: Sites, inputs: Inputs) -> tuple[Sites, Latents | None]:
        return self._latent_sweep(key, sites, inputs, self._draw_sites if self.draws else None)

    def _draw_sites(
        self, key: Array, sites: Sites, arrays: Arrays, state: _State, odd: ByOption, even: ByOption
    ) -> Sites:
        """Draw the variances given the effects, and then the effects given the variances."""
        assert arrays.halves is not None
        sd_key, effect_key = jax.random.split(key)
        pairs = len(odd[0])
        filled = _in_order([arrays.halves.odd.filled], [arrays.halves.even.filled], pairs)

        def rows(state: _State, field: str) -> Rows:
            first, second = ([getattr(step, field) for step in half] for half in state.steps)
            return _in_order(first, second, pairs)

        def pull_back(name: str, state: _State) -> tuple[Rows, Any]:
            """Return a parameter's value in each row, and the transpose of that linear map from its coefficients."""

            def values(own: Array) -> Rows:
                found = _state(self._program, state.coefficients | {name: own}, sites, arrays)
                return _in_order(getattr(found.odd, name), getattr(found.even, name), pairs)

            return jax.vjp(values, state.coefficients[name])

        residual, link = _in_order(odd, even, pairs), rows(state, "link")
        innovation = jnp.where(filled, residual - link * jnp.roll(residual, 1, 1), 0)
        evidence = group_evidence(self._mu, state.coefficients["mu"])
        if "sigma" in self.draws:
            sigma, by_cell = pull_back("sigma", state)
            terms = filled * jnp.ones_like(sigma), (innovation * sigma) ** 2 / rows(state, "variance")
            count, squares = (by_cell(x)[0].reshape(sites["sigma"].shape) for x in terms)
            evidence["sigma"] = count, squares
        changed = draw_sds(sd_key, arrays.constants["mu"] | {"sigma": arrays.constants["sigma"]}, evidence)
        if arrays.pattern is None:
            return changed
        sites = sites | changed
        state = _state_at(self._program, sites, arrays)
        weight = 1 / rows(state, "variance")
        (slope,) = pull_back("mu", state)[1](weight * innovation - jnp.roll(link * weight * innovation, -1, 1))
        known = arrays.constants["mu"], arrays.pattern, state.coefficients["mu"], slope, weight.ravel(), link.ravel()
        return changed | self._mu.site_values(self._effects.draw(effect_key, sites, *known))


def with_sweep(race: RaceModel, *, conjugate: bool) -> Model:
    """Return the race as the engines take it. AR(1) needs a sweep for its latents; `conjugate` adds the other steps."""
    if not conjugate:
        return replace(race.model, sweep=LatentSweep(race.program)) if race.options.ar1 else race.model
    sweep, shift = ConjugateSweep(race), race.predictors.get("shift")
    return replace(
        race.model,
        data=race.arrays._replace(halves=race.halves, pattern=sweep.pattern),
        sweep=sweep,
        walked=shift.person_site if shift else None,
    )
