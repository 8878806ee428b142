"""The threshold models with priors, as a NumPyro program, which holds no data.

An item's deviations are made of steps outward from its midpoint, so a middle category is two steps wide.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Bool, Float, Int
from numpyro import distributions as dist

from lnr_jax.regression.population import PERSON
from lnr_jax.regression.priors import Prior
from lnr_jax.thresholds.density import midpoint_weights
from lnr_jax.thresholds.likelihood import Likelihood, Parameters, People, population
from lnr_jax.thresholds.options import Constraint

_LOGITS = "logits_"  # begins the sites that record `Parameters`
TRAIT_ROOT = "root of trait_correlation"  # a site; no covariate's effect can be named so


class Arrays(NamedTuple):
    people: People
    priors: dict[str, Prior]


def parameters_in(sites: dict[str, Any]) -> Parameters:
    return Parameters(*(sites.get(_LOGITS + name) for name in Parameters._fields))


@dataclass(frozen=True)
class ThresholdProgram:
    likelihood: Likelihood  # in which every category of an item's scale is possible
    constraint: Constraint
    in_dif: tuple[bool, ...]  # by item
    effects: tuple[tuple[str, tuple[str, ...]], ...]  # each kind of effect of the covariates, with its sites
    concentration: float  # of the LKJ prior on the traits' correlations; 0 with one trait
    dtype: str  # of each answer's term

    @property
    def _exists(self) -> Bool[np.ndarray, "items categories"]:
        return np.array(self.likelihood.possible).T

    @property
    def has_step(self) -> Bool[np.ndarray, "items steps"]:
        return self._exists[:, 2:]

    @property
    def _widths(self) -> Int[np.ndarray, "items steps"]:
        categories = self._exists.sum(1, keepdims=True)
        is_middle = 2 * np.arange(self.has_step.shape[1]) + 3 == categories
        return self.has_step * (1 + is_middle)

    def steps_of(self, deviation: Float[np.ndarray, "items thresholds"]) -> Float[np.ndarray, " steps"]:
        return np.diff(deviation)[self.has_step] / self._widths[self.has_step]

    def _deviation(self, steps: Array | int) -> Float[Array, "thresholds items"]:
        gaps = jnp.zeros(self._widths.shape).at[self.has_step].set(steps) * self._widths
        heights = np.tri(len(gaps.T) + 1, len(gaps.T), -1) @ gaps.T
        weights = midpoint_weights(self._exists[:, 1:], self.constraint).T
        return heights - (weights * heights).sum(0)

    def _sample_parameters(self, priors: dict[str, Prior]) -> Parameters:
        own: dict[str, Any] = {name: numpyro.sample(name, prior.distribution()) for name, prior in priors.items()}
        slope = jnp.broadcast_to(own.get("discrimination", 1.0), own["midpoint"].shape)
        deviation = self._deviation(own.get("step", 0))
        effects = {kind: jnp.concatenate([own[site] for site in sites], 1).T for kind, sites in self.effects}
        to_items = np.eye(len(slope))[np.array(self.in_dif)]
        found = {
            "slope": slope,
            "centre": slope * own["midpoint"],
            "offset": deviation * (1 if self.likelihood.variant == "grddm" else slope),
            "trait_effect": effects.get("trait"),
            "trait_sd_effect": effects.get("log_trait_sd"),
        }
        if self.concentration:
            lkj = dist.LKJCholesky(self.likelihood.traits, self.concentration)
            found["trait_root"] = numpyro.sample(TRAIT_ROOT, lkj)
        if "style_sd" in own:
            found |= {"style_sd": own["style_sd"], "style_mean": own.get("log_style_mean", -(own["style_sd"] ** 2) / 2)}
        if "log_style" in effects:
            found["style_effect"] = effects["log_style"][:, 0]
        if "dif_midpoint" in effects:
            found["dif_centre"] = slope * (effects["dif_midpoint"] @ to_items)
        if "dif_log_discrimination" in effects:
            found["dif_log_slope"] = effects["dif_log_discrimination"] @ to_items
        return Parameters(**{n: numpyro.deterministic(_LOGITS + n, x) for n, x in found.items() if x is not None})

    def sample_sites(self, arrays: Arrays) -> tuple[Parameters, Float[Array, "dimensions people"]]:
        """Declare the latent sites. Return the parameters with their axis of people, and the traits and log style."""
        flat = self._sample_parameters(arrays.priors)
        parameters = Parameters(*(None if x is None else x[..., None] for x in flat))
        trait_mean, trait_sd, _, style_mean, _ = population(parameters, arrays.people)
        # In units of its items' slopes, a trait is a group effect with a variance, which the engines know to treat.
        members = np.eye(self.likelihood.traits)[list(self.likelihood.trait_of)]
        unit = jnp.exp(jnp.log(flat.slope) @ (members / members.sum(0)))
        mean = unit * (0 if trait_mean is None else trait_mean.T)
        sd = unit * (1 if trait_sd is None else trait_sd.T)
        traits: dist.Distribution
        if flat.trait_root is None:
            traits = dist.Normal(mean, sd).to_event(1)
        else:
            traits = dist.MultivariateNormal(mean, scale_tril=sd[..., None] * flat.trait_root)
        with numpyro.plate(PERSON, arrays.people.response.shape[1]):
            values = [numpyro.deterministic("trait", numpyro.sample("logit_trait", traits) / unit).T]
            if flat.style_sd is not None:
                log_style = numpyro.sample("log_style", dist.Normal(style_mean, flat.style_sd, validate_args=False))
                values.append(jnp.asarray(log_style)[None])
        return parameters, jnp.concatenate(values)

    def __call__(self, arrays: Arrays) -> None:
        parameters, values = self.sample_sites(arrays)
        parameters = Parameters(*(None if x is None else x.astype(self.dtype) for x in parameters))
        items = self.likelihood.items(parameters, arrays.people)
        by_person = self.likelihood.given(items, values.astype(self.dtype), arrays.people)
        with numpyro.plate(PERSON, len(by_person)):
            numpyro.factor("answers", by_person.astype(float))
