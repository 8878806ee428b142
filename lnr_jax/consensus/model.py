"""The LTRM and the multi-culture LTRM, as one NumPyro program.

Only the priors fix a culture's overall scale. So the sites that the ratings see are in units of the noise of that
culture's average informant, and competence is relative to the culture's mean. The scale then drops out of the
likelihood, and an informant's three numbers mean the same in every culture.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.stats import norm
from jaxtyping import Array, Bool, Float, Int
from numpyro import distributions as dist
from scipy.special import ndtri

from lnr_jax.consensus.density import between, log_between, mix_cultures
from lnr_jax.consensus.jumps import CultureJumps
from lnr_jax.consensus.priors import SortedGaps, bend, log_gamma_density, make_priors, straight_moments, thresholds_of
from lnr_jax.consensus.starts import Rough
from lnr_jax.consensus.variables import Reporter
from lnr_jax.data.design import Slot
from lnr_jax.data.ratings import Ratings
from lnr_jax.data.tiles import MAX_WIDTH, Tiles
from lnr_jax.inference.model import Model
from lnr_jax.inference.sites import MAX_SHARED
from lnr_jax.numerics.arrow import Values
from lnr_jax.numerics.categories import MISSING
from lnr_jax.numerics.small import add_rows, as_rows
from lnr_jax.regression.parameter import PERSON
from lnr_jax.regression.priors import Prior, PriorBook

_MOSTLY_FILLED = 0.5
_MOST_GRID_ITEMS = 4 * MAX_WIDTH  # rounding grows with the length of a single-precision sum
_STEP_LIKE = -30.0  # below this log difficulty an item is a step function to rounding, and products would overflow


class Arrays(NamedTuple):
    """A tile holds ratings by one informant. In a table with few blanks, it has a place for every item."""

    item: Int[Values, "width #tiles"]
    code: Int[Values, "width tiles"]
    filled: Bool[Values, "width tiles"]
    person: Int[Values, " tiles"]
    likely: Float[Values, "people cultures"]  # memberships at the start; they affect only speed
    anchor: Int[Values, " cultures"]  # the threshold from which truths are measured


def _arrange(ratings: Ratings) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The first four of `Arrays`. A full grid needs no gather or scatter by rating."""
    items, people = len(ratings.items), len(ratings.people)
    if items <= _MOST_GRID_ITEMS and len(ratings.code) >= _MOSTLY_FILLED * items * people:
        grid = np.full((items, people), MISSING, ratings.code.dtype)
        grid[ratings.item, ratings.person] = ratings.code
        if (filled := grid != MISSING).sum() == len(ratings.code):  # no rating is repeated
            return np.arange(items)[:, None], grid.clip(0), filled, np.arange(people)
    tiles = Tiles.plan([Slot(ratings.person, np.ones(1))] * 3, ratings.person, [ratings.code, ratings.item])
    return ratings.item[tiles.trial], ratings.code[tiles.trial], tiles.filled, ratings.person[tiles.trial[0]]


@jax.custom_vjp
def _bounds(threshold: Float[Array, "cultures thresholds"], code: Int[Array, "width tiles"]) -> tuple[Array, Array]:
    """Each rating's lower and upper threshold in each culture. Their gradient is one masked sum, and no scatter."""
    return between(threshold[:, None], code[:, None])


def _bounds_backward(saved: tuple[Array, Array], slopes: tuple[Array, Array]) -> tuple[Array, None]:
    (threshold, code), (lower, upper) = saved, slopes
    above = code[:, None] - np.arange(threshold.shape[1], dtype=np.int8)[:, None, None, None]
    return jnp.where(above == 1, lower, jnp.where(above == 0, upper, 0)).sum(3).sum(1).T, None


_bounds.defvjp(lambda *arguments: (_bounds(*arguments), arguments), _bounds_backward)


def sample_shared(priors: dict[str, Prior], concentration: float, cultures: int, categories: int) -> dict[str, Any]:
    """The cultures' hyperparameters, thresholds and shares, on their natural scales."""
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


class ConsensusModel:
    def __init__(self, ratings: Ratings, rough: Rough, free: bool, priors: dict[str, str], dtype: str) -> None:
        self._ratings, self._rough, self._free, self._dtype = ratings, rough, free, dtype
        self._cultures, self._categories = len(rough.membership), len(ratings.scales[0])
        # With one culture, many items can be the blocks. With several they get no joint whitening, so their common
        # level must be a coordinate of its own.
        many = rough.level.size > MAX_SHARED / 2
        self._plate = "item" if many and self._cultures == 1 and len(ratings.items) > len(ratings.people) else PERSON
        self._from_mean = many and self._plate == PERSON
        # Otherwise truths are measured from a well-used threshold, since one beside an unused category moves them all.
        mean_code = (
            rough.membership[:, ratings.person] @ ratings.code / rough.membership[:, ratings.person].sum(1).clip(1e-9)
        )
        book = PriorBook(priors)
        self._priors, self._concentration = make_priors(book, self._cultures, free, self._categories)
        self.priors = book.resolved
        item, code, filled, person = _arrange(ratings)
        self.arrays = Arrays(
            item.astype(np.int32),
            code,
            filled,
            person.astype(np.int32),
            rough.membership.T.round(3),
            np.minimum(mean_code.astype(int), self._categories - 2),
        )

    def _items(
        self, shared: dict[str, Any], unit: Array, anchor: Array
    ) -> tuple[Float[Array, "cultures items"], Array | None]:
        """Truths in noise units, and log difficulties."""
        mean, sd = (x[:, None] for x in (unit * shared["truth_mean"], unit * jax.lax.rsqrt(shared["truth_precision"])))
        origin = mean if self._from_mean else (unit * shared["threshold"][np.arange(self._cultures), anchor])[:, None]
        with numpyro.plate("item", len(self._ratings.items)):
            with numpyro.plate("culture", self._cultures):
                truth = origin + numpyro.sample("position", dist.Normal(mean - origin, sd))
            numpyro.deterministic("truth", truth / unit[:, None])
            if not self._free:
                return jnp.asarray(truth), None
            # The engines reparameterise a normal site; the factor then makes its prior the gamma.
            guide = dist.Normal(*straight_moments(shape := shared["difficulty_precision"]))
            log_difficulty, log_slope = bend(site := jnp.asarray(numpyro.sample("straight_difficulty", guide)))
            log_prior = log_gamma_density(numpyro.deterministic("log_difficulty", log_difficulty), shape)
            numpyro.factor("difficulty_prior", log_prior + log_slope - guide.log_prob(site))
        return jnp.asarray(truth), log_difficulty

    def _informants(
        self, shared: dict[str, Any], unit: Array, likely: Array
    ) -> tuple[list[Array], Float[Array, "cultures people"]]:
        """Shift bias, log competence and any log scale bias; and what turns their guide into each culture's prior."""
        shift_sd = unit * jax.lax.rsqrt(shared["shift_bias_precision"])
        shapes = [shared["competence_mean"] ** 2 * shared["competence_precision"]]
        shapes += [shared["scale_bias_precision"]] if self._categories > 2 else []
        mean, sd = (
            likely @ jnp.stack(x, 1) for x in zip((0 * unit, shift_sd), *map(straight_moments, shapes), strict=True)
        )
        guide = dist.Normal(mean, sd).to_event(1)
        shift, *straight = jnp.unstack(values := jnp.asarray(numpyro.sample("informant", guide)), axis=1)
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
            return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False).astype(self._dtype)

        def by_rating(values: Array) -> Array:
            width, tiles = arrays.code.shape
            return as_rows(take(values, arrays.person), width * self._cultures).reshape(width, -1, tiles)

        shift, sd = by_rating(informants[0]), by_rating(jnp.exp(-informants[1] / 2))
        scale = by_rating(jnp.exp(informants[2])) if informants[2:] else 1.0
        if log_difficulty is not None:
            sd = sd * take(jnp.exp(jnp.maximum(log_difficulty, _STEP_LIKE) / 2), arrays.item[:, None])
        lower, upper = _bounds(threshold.astype(self._dtype), arrays.code)
        truths = jnp.stack([take(own, arrays.item) for own in truth], 1)
        by_tile = add_rows(jnp.where(arrays.filled[:, None], log_between(lower, upper, truths, sd, scale, shift), 0))
        return jnp.zeros((self._cultures, len(informants[0]))).at[:, arrays.person].add(by_tile.astype(float))

    def program(self, arrays: Arrays) -> None:
        shared = sample_shared(self._priors, self._concentration, self._cultures, self._categories)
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

    def _start(self) -> dict[str, np.ndarray]:
        """The rough fit, with codes mapped to the normal quantiles of their frequencies."""
        rough, code, ones = self._rough, self._ratings.code, np.ones(self._cultures)
        counts = np.bincount(code, minlength=self._categories) + 1.0
        noise = np.sqrt(np.exp(np.log(rough.variance).mean()))
        cuts = ndtri(counts.cumsum()[:-1] / counts.sum()) * max(code.std() / noise, 1)
        truth = (rough.level - code.mean()) / noise - cuts.mean()
        mean, sd, unit = truth.mean(1), np.maximum(truth.std(1), 0.3), 1.2
        informant = np.column_stack([-rough.offset / noise, np.log(noise**2 / rough.variance), 0 * rough.offset])
        start = {
            "truth_mean": mean / unit,
            "truth_precision": (unit / sd) ** 2,
            "competence_mean": unit**2 * ones,
            "competence_precision": 1.5 * ones,
            "scale_bias_precision": 10 * ones,
            "shift_bias_precision": unit**2 * ones / (informant[:, 0].var() + 0.05),
            "difficulty_precision": np.array(4.0),
            "gaps": np.outer(ones, np.maximum(np.diff(cuts), 0.05)) / unit,
            "share": (rough.membership.sum(1) + 1) / (rough.membership.sum() + self._cultures),
            "position": truth - (mean if self._from_mean else (cuts - cuts.mean())[self.arrays.anchor])[:, None],
            "informant": informant[:, : 2 + (self._categories > 2)],
        }
        return {name: value if name == "share" else value.round(5) for name, value in start.items()}

    def model(self) -> Model:
        multimodal, report = "informant" if self._cultures > 1 else None, Reporter(self._ratings)
        return Model(
            self.program,
            self.arrays,
            self._plate,
            self._start(),
            multimodal=multimodal,
            sweep=CultureJumps(self.program) if multimodal else None,
            report=report,
            holds_start=True,
            has_walls=True,
            whitens_well=True,
            signature=(
                self._cultures,
                self._categories,
                self._free,
                self._from_mean,
                self._dtype,
                *self.priors.items(),
            ),
        )
