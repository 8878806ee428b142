"""The lognormal race as a NumPyro distribution."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float
from numpyro.distributions import Distribution, constraints

from lnr_jax.race import density


class LognormalRace(Distribution):
    """A distribution over pairs (rt, response) on the last axis, with responses counted from 0.

    Arguments broadcast as in `lnr_jax.race.log_density`. With `contaminant`, a distribution of times, a share
    `contaminant_rate` of trials take their time from it and their response at random.
    """

    arg_constraints: dict[str, Any] = {
        "mu": constraints.real_vector,
        "sigma": constraints.independent(constraints.positive, 1),
        "shift": constraints.real,
        "contaminant_rate": constraints.unit_interval,
    }
    support = constraints.real_vector
    pytree_data_fields = ("mu", "sigma", "shift", "available", "contaminant_rate", "contaminant")

    def __init__(
        self,
        mu: Float[ArrayLike, "*#batch accumulators"],
        sigma: Float[ArrayLike, "..."],
        shift: Float[ArrayLike, "*#batch"] = 0.0,
        *,
        available: Bool[ArrayLike, "..."] | None = None,
        contaminant_rate: Float[ArrayLike, "*#batch"] | None = None,
        contaminant: Distribution | None = None,
        validate_args: bool | None = None,
    ) -> None:
        if (contaminant is None) != (contaminant_rate is None):
            raise ValueError("Give contaminant and contaminant_rate together, or neither.")
        self.mu, self.sigma, self.shift = jnp.asarray(mu), jnp.atleast_1d(jnp.asarray(sigma)), jnp.asarray(shift)
        self.available = None if available is None else jnp.asarray(available, bool)
        self.contaminant_rate = jnp.asarray(0.0 if contaminant_rate is None else contaminant_rate)
        self.contaminant = contaminant
        batch_shape = jnp.broadcast_shapes(
            self._present().shape[:-1],
            self.shift.shape,
            self.contaminant_rate.shape,
            () if contaminant is None else contaminant.batch_shape,
        )
        super().__init__(batch_shape, event_shape=(2,), validate_args=validate_args)

    def _present(self) -> Bool[Array, "*batch accumulators"]:
        return jnp.broadcast_arrays(True if self.available is None else self.available, self.mu, self.sigma)[0]

    def log_prob(self, value: Float[ArrayLike, "*batch 2"], intermediates: Any = None) -> Float[Array, "*batch"]:
        if jnp.shape(value)[-1:] != (2,):
            raise ValueError("A value is a pair on the last axis: jnp.stack([rt, response], axis=-1).")
        rt, response = jnp.unstack(jnp.asarray(value), axis=-1)
        log_race = density.log_density(rt, response, self.mu, self.sigma, self.shift, self.available)
        if self.contaminant is None:
            return log_race
        present = self._present()
        chosen = present & (response[..., None] == jnp.arange(present.shape[-1]))
        log_guess = jnp.log(chosen.sum(-1, log_race.dtype) / present.sum(-1, log_race.dtype))
        return density.contaminate(log_race, self.contaminant_rate, self.contaminant.log_prob(rt) + log_guess)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Float[Array, "*batch 2"]:
        shape = sample_shape + self.batch_shape
        race_key, which_key, time_key, guess_key = jax.random.split(key, 4)
        rt, response = density.simulate(race_key, self.mu, self.sigma, self.shift, self.available, shape)
        if self.contaminant is not None:
            contaminated = jax.random.bernoulli(which_key, self.contaminant_rate, shape)
            guess = jax.random.categorical(guess_key, jnp.where(self._present(), 0, -jnp.inf), shape=shape)
            rt = jnp.where(contaminated, self.contaminant.expand(shape).sample(time_key), rt)
            response = jnp.where(contaminated, guess, response)
        return jnp.stack([rt, response.astype(rt.dtype)], axis=-1)
