"""The race with formulas as a NumPyro program, which holds no data."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpyro
from jaxtyping import Array, Float, Int

from lnr_jax.data.tiles import ByOption, Gathered, PackedDesign, sum_down
from lnr_jax.inference.sites import factor_by_person
from lnr_jax.numerics.arrow import Values
from lnr_jax.race import autoregression
from lnr_jax.race.halves import Halves
from lnr_jax.race.likelihood import Observed, TrialParameters, log_likelihood
from lnr_jax.race.quantiles import Latents
from lnr_jax.race.tallies import Tally
from lnr_jax.regression.conjugate import Pattern
from lnr_jax.regression.population import Population

type Designs = dict[str, PackedDesign]
type Covariates = dict[str, list[ByOption]]


class Arrays(NamedTuple):
    observed: Observed  # in tiles
    count: Float[Values, "width tiles"]  # of answered trials
    person: Int[Values, " tiles"]
    designs: Designs
    constants: dict[str, Any]
    tallies: dict[str, Tally]
    halves: Halves | None = None
    pattern: Pattern | None = None


def _covariates(designs: Designs) -> Covariates:
    return {name: design.covariates for name, design in designs.items()}


def _gather(coefficients: dict[str, Array], designs: Designs) -> dict[str, Gathered]:
    return {name: design.gather(coefficients[name]) for name, design in designs.items()}


@dataclass(frozen=True)
class RaceProgram:
    population: Population
    accumulators: int
    nogo: int | None
    dtype: type  # of each trial's term
    rows: int  # of a tile, which are evaluated at once

    def _natural(self, gathered: dict[str, Gathered], covariates: Covariates) -> TrialParameters:
        values = {"shift": [jnp.zeros((), self.dtype)]}
        for sites in self.population.parameters:
            name = sites.parameter
            values[name] = [sites.natural(x) for x in gathered[name].at(covariates[name])]
        return TrialParameters.of(values, self.accumulators)

    def parameters(self, coefficients: dict[str, Array], designs: Designs) -> TrialParameters:
        """Return each trial's parameters, as arrays that broadcast to (width, tiles)."""
        return self._natural(_gather(coefficients, designs), _covariates(designs))

    def sample_sites(self, constants: dict[str, Any]) -> tuple[dict[str, Array], Array | None]:
        """Declare the latent sites, and return the coefficients and any rho."""
        coefficients = self.population.sample(constants)
        if "rho" not in constants:
            return coefficients, None
        rho = numpyro.sample("rho", constants["rho"].distribution())
        return coefficients, jnp.asarray(rho, self.dtype)

    def sample_parameters(self, arrays: Arrays) -> tuple[TrialParameters, Array | None]:
        """Declare the latent sites, and return each trial's parameters and any rho."""
        coefficients, rho = self.sample_sites(arrays.constants)
        return self.parameters(coefficients, arrays.designs), rho

    def _log_terms(self, gathered: dict[str, Gathered], trials: tuple) -> Float[Array, "rows tiles"]:
        observed, count, covariates = trials
        each = log_likelihood(observed, self._natural(gathered, covariates))
        return count * jnp.where(count > 0, each, 0)

    def _observe_independent_trials(self, arrays: Arrays) -> None:
        coefficients = self.population.sample(arrays.constants)
        for name, tally in arrays.tallies.items():
            log_mass = tally.event.log_probability(self.parameters(coefficients, tally.designs), self.nogo)
            factor_by_person(name, tally.power * jnp.ravel(log_mass).astype(float), tally.person)
        if "rounded" in arrays.tallies:  # no trial is left with a density
            return
        trials = arrays.observed, arrays.count, _covariates(arrays.designs)
        terms = sum_down(self._log_terms, _gather(coefficients, arrays.designs), trials, self.rows)
        factor_by_person("trials", terms.astype(float), arrays.person)

    def _observe_series(self, arrays: Arrays, latents: Latents) -> None:
        parameters, rho = self.sample_parameters(arrays)
        assert arrays.halves is not None and rho is not None
        terms = autoregression.log_terms(arrays.halves, parameters, rho, latents)
        factor_by_person("trials", terms.astype(float), arrays.halves.person)

    def __call__(self, arrays: Arrays, latents: Latents | None = None) -> None:
        """Declare the sites and the likelihood. Only a model with AR(1) residuals has `latents`."""
        if latents is None:
            self._observe_independent_trials(arrays)
        else:
            self._observe_series(arrays, latents)
