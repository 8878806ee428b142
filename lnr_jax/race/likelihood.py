"""The likelihood of one trial of the formula model: a response or a time-out, from the race or a contaminant."""

from typing import Any, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from lnr_jax.data.tiles import ByOption
from lnr_jax.numerics.arrow import Values
from lnr_jax.race import density


class Observed(NamedTuple):
    rt: Float[Values, "*trials"]  # the deadline, for a time-out
    response: Int[Values, "*trials"]  # -1 for a time-out
    timed_out: Bool[Values, "*trials"] | None
    log_contaminant: Float[Values, "*trials"] | None  # the density, or for a time-out the survival
    available: list[Bool[Values, "*trials"]] | None = None  # by option


def stack_options(by_option: list[Values] | None) -> Array | None:
    """Return one array with the options last, as the pure functions take them."""
    return None if by_option is None else jnp.stack(jnp.broadcast_arrays(*by_option), -1)


class TrialParameters(NamedTuple):
    """Each array broadcasts against the trials."""

    mu: ByOption
    sigma: ByOption
    shift: Array
    rate: Array | None

    @classmethod
    def of(cls, values: dict[str, Any], accumulators: int) -> Self:
        """Make them from each formula's values, which have an entry for each option or one for all."""
        mu, sigma = ([*values[name]] * (accumulators // len(values[name])) for name in ("mu", "sigma"))
        shift: Any = values["shift"][0] if "shift" in values else np.float32(0)
        rate = values["contaminant_rate"][0] if "contaminant_rate" in values else None
        return cls(mu, sigma, shift, rate)

    def stacked(self) -> tuple[Array, Array, Array]:
        """mu, sigma and shift as the pure functions take them."""
        return cast(Array, stack_options(self.mu)), cast(Array, stack_options(self.sigma)), self.shift


def _log_race(observed: Observed, parameters: TrialParameters) -> Float[Array, "*trials"]:
    arguments = *parameters.stacked(), stack_options(observed.available)
    answered = density.log_density(observed.rt, observed.response, *arguments)
    if observed.timed_out is None:
        return answered
    return jnp.where(observed.timed_out, density.log_survival(observed.rt, *arguments), answered)


def log_likelihood(
    observed: Observed, parameters: TrialParameters, contaminated: Bool[Array, "*trials"] | None = None
) -> Float[Array, "*trials"]:
    """Jointly with `contaminated` if that is given, and otherwise summed over it."""
    race, other = _log_race(observed, parameters), observed.log_contaminant
    if other is None or parameters.rate is None:
        return race
    if contaminated is not None:
        race, other = jnp.where(contaminated, -jnp.inf, race), jnp.where(contaminated, other, -jnp.inf)
    return density.contaminate(race, parameters.rate, other)


def contaminant_chance(observed: Observed, parameters: TrialParameters) -> Float[Array, "*trials"]:
    """Return the chance that each trial is a contaminant, with its finishing times integrated out."""
    assert parameters.rate is not None and observed.log_contaminant is not None
    prior_odds = jnp.log(parameters.rate) - jnp.log1p(-parameters.rate)
    return jax.nn.sigmoid(prior_odds + observed.log_contaminant - _log_race(observed, parameters))
