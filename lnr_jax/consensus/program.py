"""The LTRM and the multi-culture LTRM, as one NumPyro program, which holds no data.

Only the priors fix a culture's overall scale. So the sites that the ratings see are in units of the noise of that
culture's average informant, and competence is relative to the culture's mean. The scale then drops out of the
likelihood, and an informant's three numbers mean the same in every culture.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.stats import norm
from jaxtyping import Array, Bool, Float, Int
from numpyro import distributions as dist

from lnr_jax.consensus.density import between, log_between, mix_cultures
from lnr_jax.consensus.priors import SortedGaps, bend, log_gamma_density, straight_moments, thresholds_of
from lnr_jax.numerics.arrow import Values
from lnr_jax.numerics.small import add_rows, as_rows
from lnr_jax.regression.population import PERSON
from lnr_jax.regression.priors import Prior

_STEP_LIKE = -30.0  # below this log difficulty an item is a step function to rounding, and products would overflow


class Arrays(NamedTuple):
    """A tile holds ratings by one informant. In a table with few blanks, it has a place for every item."""

    item: Int[Values, "width #tiles"]
    code: Int[Values, "width tiles"]
    filled: Bool[Values, "width tiles"]
    person: Int[Values, " tiles"]
    likely: Float[Values, "people cultures"]  # memberships at the start; they affect only speed
    anchor: Int[Values, " cultures"]  # the threshold from which truths are measured
    priors: dict[str, Prior]


@jax.custom_vjp
def _bounds(threshold: Float[Array, "cultures thresholds"], code: Int[Array, "width tiles"]) -> tuple[Array, Array]:
    """Return each rating's lower and upper threshold in each culture.

    Their gradient is one masked sum, and no scatter.
    """
    return between(threshold[:, None], code[:, None])


def _bounds_backward(saved: tuple[Array, Array], slopes: tuple[Array, Array]) -> tuple[Array, None]:
    (threshold, code), (lower, upper) = saved, slopes
    above = code[:, None] - np.arange(threshold.shape[1], dtype=np.int8)[:, None, None, None]
    return jnp.where(above == 1, lower, jnp.where(above == 0, upper, 0)).sum(3).sum(1).T, None


_bounds.defvjp(lambda *arguments: (_bounds(*arguments), arguments), _bounds_backward)


def sample_shared(priors: dict[str, Prior], concentration: float, cultures: int, categories: int) -> dict[str, Any]:
    """Declare and return the cultures' hyperparameters, thresholds and shares, on their natural scales."""
    own: dict[str, Any] = {
        name: numpyro.sample(name, prior.distribution()) for name, prior in priors.items() if name != "threshold"
    }
    gaps = (
        numpyro.sample("gaps", SortedGaps(priors["threshold"].base(), cultures, categories - 2))
        if categories > 2
        else np.zeros((cultures, 0))
    )
    share = numpyro.sample("share", dist.Dirichlet(np.full(cultures, concentration))) if cultures > 1 else np.ones(1)
    return own | {"threshold": numpyro.deterministic("threshold", thresholds_of(jnp.asarray(gaps))), "share": share}


@dataclass(frozen=True)
class ConsensusProgram:
    cultures: int
    items: int
    categories: int
    free_difficulty: bool
    from_mean: bool  # whether truths are measured from their mean, and not from `Arrays.anchor`
    concentration: float  # of the Dirichlet prior on the cultures' shares
    dtype: str  # of each rating's term

    def _items(
        self, shared: dict[str, Any], unit: Array, anchor: Array
    ) -> tuple[Float[Array, "cultures items"], Array | None]:
        """Declare the items' sites, and return their truths in noise units and any log difficulties."""
        mean, sd = (x[:, None] for x in (unit * shared["truth_mean"], unit * jax.lax.rsqrt(shared["truth_precision"])))
        origin = mean if self.from_mean else (unit * shared["threshold"][np.arange(self.cultures), anchor])[:, None]
        with numpyro.plate("item", self.items):
            with numpyro.plate("culture", self.cultures):
                truth = origin + numpyro.sample("position", dist.Normal(mean - origin, sd))
            numpyro.deterministic("truth", truth / unit[:, None])
            if not self.free_difficulty:
                return jnp.asarray(truth), None
            # The engines reparameterise a normal site; the factor then makes its prior the gamma.
            shape = shared["difficulty_precision"]
            guide = dist.Normal(*straight_moments(shape))
            site = jnp.asarray(numpyro.sample("straight_difficulty", guide))
            log_difficulty, log_slope = bend(site)
            log_prior = log_gamma_density(numpyro.deterministic("log_difficulty", log_difficulty), shape)
            numpyro.factor("difficulty_prior", log_prior + log_slope - guide.log_prob(site))
        return jnp.asarray(truth), log_difficulty

    def _informants(
        self, shared: dict[str, Any], unit: Array, likely: Array
    ) -> tuple[list[Array], Float[Array, "cultures people"]]:
        """Declare the informants' site, and return their shift bias, log competence and any log scale bias.

        The second result is the log factor that turns the site's normal guide into each culture's prior.
        """
        shift_sd = unit * jax.lax.rsqrt(shared["shift_bias_precision"])
        shapes = [shared["competence_mean"] ** 2 * shared["competence_precision"]]
        if self.categories > 2:
            shapes.append(shared["scale_bias_precision"])
        means, sds = zip((0 * unit, shift_sd), *map(straight_moments, shapes), strict=True)
        guide = dist.Normal(likely @ jnp.stack(means, 1), likely @ jnp.stack(sds, 1)).to_event(1)
        values = jnp.asarray(numpyro.sample("informant", guide))
        shift, *straight = jnp.unstack(values, axis=1)
        logs, log_slopes = bend(jnp.stack(straight))
        numpyro.deterministic("informant_logs", logs.T)
        log_prior = norm.logpdf(shift, 0, shift_sd[:, None]) + sum(
            log_gamma_density(x, k[:, None]) for x, k in zip(logs, shapes, strict=True)
        )
        return [shift, *logs], log_prior + sum(log_slopes) - guide.log_prob(values)

    def _log_likelihood(
        self, arrays: Arrays, truth: Array, threshold: Array, log_difficulty: Array | None, informants: list[Array]
    ) -> Float[Array, "cultures people"]:
        def take(values: Array, index: Array) -> Array:
            return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False).astype(self.dtype)

        def by_rating(values: Array) -> Array:
            width, tiles = arrays.code.shape
            return as_rows(take(values, arrays.person), width * self.cultures).reshape(width, -1, tiles)

        shift, sd = by_rating(informants[0]), by_rating(jnp.exp(-informants[1] / 2))
        scale = by_rating(jnp.exp(informants[2])) if informants[2:] else 1.0
        if log_difficulty is not None:
            sd = sd * take(jnp.exp(jnp.maximum(log_difficulty, _STEP_LIKE) / 2), arrays.item[:, None])
        lower, upper = _bounds(threshold.astype(self.dtype), arrays.code)
        truths = jnp.stack([take(own, arrays.item) for own in truth], 1)
        by_tile = add_rows(jnp.where(arrays.filled[:, None], log_between(lower, upper, truths, sd, scale, shift), 0))
        return jnp.zeros((self.cultures, len(informants[0]))).at[:, arrays.person].add(by_tile.astype(float))

    def __call__(self, arrays: Arrays) -> None:
        shared = sample_shared(arrays.priors, self.concentration, self.cultures, self.categories)
        unit = jnp.sqrt(shared["competence_mean"])
        truth, log_difficulty = self._items(shared, unit, arrays.anchor)
        with numpyro.plate(PERSON, len(arrays.likely)):
            informants, log_prior = self._informants(shared, unit, arrays.likely)
            log_likelihood = self._log_likelihood(
                arrays, truth, unit[:, None] * shared["threshold"], log_difficulty, informants
            )
            total, membership = mix_cultures((log_prior + log_likelihood).T, shared["share"])
            numpyro.factor("ratings", total)
        numpyro.deterministic("membership", membership)
        numpyro.deterministic("deviance", -2 * (membership * log_likelihood.T).sum())
