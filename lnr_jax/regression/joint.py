"""A person's effects on several parameters, as one site.

The model is the same as with a site for each group term. But the engines fit a Gaussian approximation to each site
given all the others, which is far too narrow where effects trade off across sites, as a shift, a mean and a sigma do.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.linalg import block_diag
from jaxtyping import Array, Float
from numpyro import distributions as dist

from lnr_jax.regression.linear import Linear
from lnr_jax.regression.parameter import PERSON, Predictor

SITE = "effects of each person"
_MAX_COLUMNS = 24  # each gradient factorises a matrix of this size for every person


class JointEffects:
    """Of the terms such as `(1 + match | person)` in some predictors, in their order."""

    def __init__(self, predictors: dict[str, Predictor]) -> None:
        linear = {name: x for name, x in predictors.items() if isinstance(x, Linear)}
        self.groups = [(name, group) for name, x in linear.items() for group in x.groups if group.is_by_person]
        self._predictors = {name: linear[name] for name, _ in self.groups}

    @property
    def is_worthwhile(self) -> bool:
        return len(self._predictors) > 1 and sum(group.columns for _, group in self.groups) <= _MAX_COLUMNS

    def sample(self, constants: dict[str, Any]) -> dict[str, Float[Array, " columns"]]:
        """Declare the sites of the predictors that have such terms, and return their coefficients."""
        fixed = {name: predictor.sample_fixed(constants[name]) for name, predictor in self._predictors.items()}
        means = [group.mean(fixed[name], xp=jnp) for name, group in self.groups]
        roots = [group.sample_root(constants[name]) for name, group in self.groups]
        population = dist.MultivariateNormal(jnp.concatenate(means), scale_tril=block_diag(*roots), validate_args=False)
        with numpyro.plate(PERSON, self.groups[0][1].shape[1]):
            effects = jnp.asarray(numpyro.sample(SITE, population))
        parts = jnp.split(effects, np.cumsum([len(mean) for mean in means])[:-1], axis=1)
        deviations = {
            group.site: jnp.ravel(numpyro.deterministic(group.site, part[None]) - mean)
            for (_, group), part, mean in zip(self.groups, parts, means, strict=True)
        }
        return {name: x.complete(constants[name], fixed[name], deviations) for name, x in self._predictors.items()}

    def start(self, separate: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From the starting values of a site for each term."""
        sites = [group.site for _, group in self.groups]
        others = {name: value for name, value in separate.items() if name not in sites}
        return others | {SITE: np.concatenate([separate[site][0] for site in sites], 1)}
