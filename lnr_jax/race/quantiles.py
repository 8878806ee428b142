"""What a trial leaves unobserved, as quantiles that are uniform given the trial, whatever the parameters."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from lnr_jax.data.tiles import ByOption
from lnr_jax.numerics.arrow import Values
from lnr_jax.numerics.normal import log_survival
from lnr_jax.numerics.truncated import inverse_log_survival
from lnr_jax.race.density import losers, standardise, winners
from lnr_jax.race.likelihood import Observed, TrialParameters, contaminant_chance


class Latents(NamedTuple):
    log_shares: list[Float[Values, " trials"]]
    """For each loser, the share of its possible finishing times that lie beyond its own. If a trial can have no
    winner, one more serves the accumulator that `winners` picks."""
    contaminated: Bool[Values, " trials"] | None
    threshold: Float[Values, " trials"] | None = None
    """Instead of `contaminated`: a trial is a contaminant while its chance of being one exceeds this."""


def count_shares(observed: Observed, accumulators: int) -> int:
    return accumulators - (observed.timed_out is None and observed.log_contaminant is None)


def _bounds(observed: Observed, race: TrialParameters, contaminated: Array | None) -> tuple[Array, Array, ByOption]:
    """Whether a trial has a winner, the winner's z-score, and the log of the mass that each share divides."""
    elapsed, _, accumulators = standardise(observed.rt, *race.stacked(), None)
    seen = elapsed > 0 if contaminated is None else (elapsed > 0) & ~contaminated
    z = [score for score, _, _ in accumulators]
    tails = [log_survival(score) for score in losers(z, observed.response)]
    tails.append(jnp.zeros_like(z[0]) if observed.timed_out is None else observed.timed_out * log_survival(z[0]))
    if (offered := observed.available) is not None:  # an option that was not offered may finish at any time
        tails = [x * races for x, races in zip(tails, [*losers(offered, observed.response), offered[0]], strict=True)]
    return seen & (observed.response >= 0), winners(z, observed.response), [jnp.where(seen, x, 0) for x in tails]


def scores(observed: Observed, race: TrialParameters, latents: Latents) -> ByOption:
    """The z-score of each accumulator's log finishing time."""
    contaminated, place = latents.contaminated, jnp.maximum(observed.response, 0)
    if latents.threshold is not None:
        contaminated = latents.threshold < contaminant_chance(observed, race)
    won, winner, tails = _bounds(observed, race, contaminated)
    z = [inverse_log_survival(share + tail) for share, tail in zip(latents.log_shares, tails, strict=False)]
    z.append(jnp.where(won, winner, z.pop()) if len(z) == len(tails) else winner)
    return [jnp.where(i == place, z[-1], jnp.where(i < place, z[i], z[i - 1])) for i in range(len(z))]


def to_latents(
    observed: Observed, race: TrialParameters, z: ByOption, contaminated: Array | None, spare: Float[Array, " trials"]
) -> Latents:
    """The inverse of `scores`. A winner's share matters only if the trial turns into a contaminant; it is `spare`."""
    won, _, tails = _bounds(observed, race, contaminated)
    ordered = [*losers(z, observed.response), winners(z, observed.response)]
    shares = [jnp.minimum(log_survival(x) - tail, -1e-30) for x, tail in zip(ordered, tails, strict=True)]
    shares.append(jnp.where(won, spare, shares.pop()))
    return Latents(shares[: count_shares(observed, len(z))], contaminated)
