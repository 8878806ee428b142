"""The NumPyro sites behind a model's formulas: fixed effects, and the populations that group effects come from.

These records hold names and shapes. Every number, the priors' included, arrives in `constants` when they run, so two
records that are equal can share their compiled code.
"""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float
from numpyro import distributions as dist

from lnr_jax.numerics.arrow import Values
from lnr_jax.regression.links import Link
from lnr_jax.regression.priors import Prior

PERSON = "person"  # the plate
JOINT_SITE = "effects of each person"
IN_USE = "coefficients in use"  # a constant that is 0 for the coefficients that are held at zero, and otherwise 1

type Constants = dict[str, Any]


@dataclass(frozen=True)
class GroupEffect:
    """One of the terms before the bar, as `match` is in `(1 + match | person)`."""

    name: str
    size: int
    mean: str | None  # the site of the fixed effect that it is centred on


@dataclass(frozen=True)
class GroupSites:
    """The sds, any correlations, and the effects of one group term."""

    site: str
    effects: tuple[GroupEffect, ...]
    correlation: str | None
    shape: tuple[int, ...]  # (levels,), or (levels of each person, people) if they are nested in people

    @property
    def columns(self) -> int:
        return sum(effect.size for effect in self.effects)

    @property
    def in_person_plate(self) -> bool:
        return len(self.shape) == 2

    @property
    def is_by_person(self) -> bool:
        return self.in_person_plate and self.shape[0] == 1

    def mean(
        self, fixed: dict[str, Values], batch: tuple[int, ...] = (), xp: Any = np
    ) -> Float[Values, "*batch columns"]:
        """Return the population's mean, from the values of the fixed effects."""
        parts = [
            fixed[effect.mean].reshape(*batch, -1) if effect.mean else xp.zeros((*batch, effect.size))
            for effect in self.effects
        ]
        return xp.concatenate(parts, -1)

    def precision(self, values: dict[str, Array]) -> Float[Array, "columns columns"]:
        """Return the population's precision matrix, from the values of the sites."""
        sd = jnp.concatenate([jnp.ravel(values[f"sd_{effect.name}"]) for effect in self.effects])
        inverse_root = jnp.linalg.inv(values[self.correlation]) if self.correlation else jnp.eye(self.columns)
        whitening = inverse_root / sd
        return whitening.T @ whitening

    def _sample_sds(self, constants: Constants) -> Float[Array, " columns"]:
        names = [f"sd_{effect.name}" for effect in self.effects]
        return jnp.concatenate([jnp.ravel(numpyro.sample(name, constants[name].distribution())) for name in names])

    def sample_root(self, constants: Constants) -> Float[Array, "columns columns"]:
        """Declare the sds and any correlations, and return the Cholesky factor of the population's covariance."""
        sd = self._sample_sds(constants)
        if not self.correlation:
            return jnp.diag(sd)
        lkj = dist.LKJCholesky(self.columns, constants[self.correlation], validate_args=False)
        return sd[:, None] * numpyro.sample(self.correlation, lkj)

    def sample(self, constants: Constants, fixed: dict[str, Values]) -> Float[Array, " size"]:
        """Declare all the sites, and return every level's deviations from the mean."""
        mean = self.mean(fixed, xp=jnp)
        population: dist.Distribution
        if self.correlation:
            population = dist.MultivariateNormal(mean, scale_tril=self.sample_root(constants), validate_args=False)
        else:
            population = dist.Normal(mean, self._sample_sds(constants), validate_args=False).to_event(1)
        with ExitStack() as plates:
            if self.in_person_plate:
                plates.enter_context(numpyro.plate(PERSON, self.shape[1], dim=-1))
            plates.enter_context(numpyro.plate(f"levels of {self.site}", self.shape[0], dim=-len(self.shape)))
            return jnp.ravel(numpyro.sample(self.site, population) - mean)


@dataclass(frozen=True)
class LinearSites:
    """The sites of a parameter whose link is the sum of fixed and group effects."""

    parameter: str
    link: Link
    fixed: tuple[str, ...]
    groups: tuple[GroupSites, ...]

    def sample_fixed(self, constants: Constants) -> dict[str, Any]:
        return {name: numpyro.sample(name, constants[name].distribution()) for name in self.fixed}

    def sample_rest(
        self, constants: Constants, fixed: dict[str, Any], deviations: dict[str, Array]
    ) -> Float[Array, " columns"]:
        """Declare the group terms that `deviations` lacks, and return all the coefficients."""
        parts = [jnp.ravel(value) for value in fixed.values()]
        for group in self.groups:
            parts.append(deviations[group.site] if group.site in deviations else group.sample(constants, fixed))
        coefficients = jnp.concatenate(parts)
        return coefficients * constants[IN_USE] if IN_USE in constants else coefficients

    def sample(self, constants: Constants) -> Float[Array, " columns"]:
        return self.sample_rest(constants, self.sample_fixed(constants), {})

    def natural(self, linear_predictor: Array) -> Array:
        return self.link.traced_inverse(linear_predictor)


@dataclass(frozen=True)
class CellSites:
    """The one site of a parameter that has a free value in each cell, with its prior on the natural scale."""

    parameter: str
    shape: tuple[int, ...]
    person_axis: int | None

    def sample(self, prior: Prior) -> Float[Array, " columns"]:
        with ExitStack() as plates:
            if self.person_axis is not None:
                dim = self.person_axis - len(self.shape)
                plates.enter_context(numpyro.plate(PERSON, self.shape[self.person_axis], dim=dim))
            return jnp.ravel(numpyro.sample(self.parameter, prior.distribution()))

    def natural(self, linear_predictor: Array) -> Array:
        return linear_predictor


@dataclass(frozen=True)
class Population:
    """The sites of all of a model's parameters."""

    parameters: tuple[LinearSites | CellSites, ...]
    joint: tuple[LinearSites, ...] = ()
    """The parameters whose terms by person, such as `(1 + match | person)`, share one site.

    The model is the same as with a site for each term. But the engines fit a Gaussian approximation to each site given
    all the others, which is far too narrow where a person's effects on different parameters trade off.
    """

    @property
    def joint_groups(self) -> list[tuple[str, GroupSites]]:
        """The terms in the joint site, in the order of its columns, each with its parameter's name."""
        return [(sites.parameter, group) for sites in self.joint for group in sites.groups if group.is_by_person]

    def sample(self, constants: dict[str, Any]) -> dict[str, Float[Array, " _columns"]]:
        """Declare every site, and return each parameter's coefficients. `constants` are by parameter too."""
        joint = self._sample_joint(constants) if self.joint else {}
        coefficients = {}
        for sites in self.parameters:
            name = sites.parameter
            coefficients[name] = joint[name] if name in joint else sites.sample(constants[name])
        return coefficients

    def _sample_joint(self, constants: dict[str, Any]) -> dict[str, Float[Array, " _columns"]]:
        groups = self.joint_groups
        fixed = {sites.parameter: sites.sample_fixed(constants[sites.parameter]) for sites in self.joint}
        means = [group.mean(fixed[name], xp=jnp) for name, group in groups]
        roots = [group.sample_root(constants[name]) for name, group in groups]
        population = dist.MultivariateNormal(jnp.concatenate(means), scale_tril=block_diag(*roots), validate_args=False)
        _, people = groups[0][1].shape
        with numpyro.plate(PERSON, people):
            effects = jnp.asarray(numpyro.sample(JOINT_SITE, population))
        parts = jnp.split(effects, np.cumsum([len(mean) for mean in means])[:-1], axis=1)
        deviations = {
            group.site: jnp.ravel(numpyro.deterministic(group.site, part[None]) - mean)
            for (_, group), part, mean in zip(groups, parts, means, strict=True)
        }
        return {
            sites.parameter: sites.sample_rest(constants[sites.parameter], fixed[sites.parameter], deviations)
            for sites in self.joint
        }
