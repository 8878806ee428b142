"""The distribution of the contaminants' times."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from lnr_jax.errors import InputError, blame
from lnr_jax.regression.priors import Prior, make_prior

_CHUNK = 1024  # times are drawn in whole chunks, so that replicates share a compilation

Times = Float[np.ndarray, "*times"]


@jax.jit
def _log_prob(prior: Prior, times: Array) -> Array:
    return jnp.where(prior.distribution().support(times), prior.base().log_prob(times), -jnp.inf)


@jax.jit
def _cdf(prior: Prior, times: Array) -> Array:
    return jnp.where(times == jnp.inf, 1, prior.base().cdf(jnp.clip(times, prior.low, prior.high)))


@partial(jax.jit, static_argnums=2)
def _sample(prior: Prior, seed: int, chunks: int) -> Array:
    return prior.base().sample(jax.random.key(seed), (chunks * _CHUNK,))


class ContaminantTimes:
    """The default has mass near zero and a polynomial tail, and no single trial can change its scale."""

    def __init__(self, text: str | None, rt: Times) -> None:
        from_data = {
            None: f"half_cauchy({np.nanmedian(rt):.2g})",
            "uniform": f"uniform({np.nanmin(rt)}, {np.nanmax(rt)})",
        }
        self.text = from_data.get(text, text) or ""
        with blame("model", "contaminants", "density"):
            self._prior = make_prior([self.text], ())
            if self._prior.low is None or self._prior.low < 0:
                raise InputError(f"{text} is not a distribution of positive times. Use one such as half_normal(0.2).")

    def log_prob(self, times: Times) -> Times:
        with jax.enable_x64(True):
            return np.asarray(_log_prob(self._prior, times))

    def cdf(self, times: Times) -> Times:
        with jax.enable_x64(True):
            return np.asarray(_cdf(self._prior, times))

    def sample(self, count: int, rng: np.random.Generator) -> Times:
        chunks = 4 ** math.ceil(math.log(count // _CHUNK + 1, 4))
        with jax.enable_x64(True):
            return np.asarray(_sample(self._prior, rng.integers(2**31), chunks))[:count]
