"""What a race is expected to give on a trial: each option's chance, and its mean time, by quadrature."""

from functools import partial, reduce
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from lnr_jax.numerics.arrow import Values
from lnr_jax.numerics.normal import LOG_SQRT_2PI, log_survival
from lnr_jax.race.contaminants import ContaminantTimes
from lnr_jax.race.likelihood import TrialParameters
from lnr_jax.race.tallies import Event
from lnr_jax.race.trials import Trials

_REACH = 5.0  # sds of a log finishing time
_POINTS, _TAIL_POINTS = 28, 12  # up to the limit on times, and beyond it
_GRID = 4096  # steps, for the contaminants' mean


class Outcomes(NamedTuple):
    """Of a recorded trial. For an observed one, the chances are 0 or 1."""

    chance: Float[Values, "options rows draws"]  # that the option is chosen; a withheld response chooses no-go
    timed: Float[Values, "options rows draws"]  # that it is given by the limit on times
    seconds: Float[Values, "options rows draws"]  # that chance, times its mean time then
    late: Float[Values, "rows draws"]  # the chance of a time-out

    @classmethod
    def observed(cls, trials: Trials, rows: np.ndarray, limit: float) -> Self:
        options, rt = np.arange(len(trials.accumulators))[:, None], trials.rt[rows]
        timed = (trials.response[rows] == options) & (rt <= limit)
        found = trials.choice[rows] == options, timed, np.where(timed, rt, 0), trials.choice[rows] < 0
        return cls(*(x[..., None].astype(float) for x in found))


class Recording(NamedTuple):
    """How trials are recorded, and what contaminants add to them. Times are in seconds."""

    offered: Bool[Values, "options rows"]
    earliest: Float[Values, " rows"]  # of a recorded response
    limit: Float[Values, " rows"]  # of one that counts in a mean time
    latest: Float[Values, " rows"]
    silence: Event  # no response by the deadline
    keeps_silence: Bool[Values, " rows"]  # false where the window would drop such a trial
    stray: Float[Values, "3 rows"]  # the first three of `Outcomes`, for one option of a contaminant

    @classmethod
    def of(cls, trials: Trials, contaminant: ContaminantTimes | None, limit: float) -> Self:
        every, deadline = np.arange(len(trials.rt)), trials.deadline
        assert deadline is not None
        earliest, end = (0 * every, np.inf) if trials.window is None else (trials.window.low, trials.window.high)
        latest = np.minimum(deadline, end)
        cut = np.clip(limit, earliest, latest)
        stray = np.zeros((3, len(every)))
        if contaminant is not None:
            grid = np.linspace(0, cut.max(), _GRID + 1)
            moments = np.cumsum([0, *(np.diff(contaminant.cdf(grid)) * (grid[1:] + grid[:-1]) / 2)])
            before, by_cut, by_latest = contaminant.cdf(np.stack([earliest, cut, latest]))
            seconds = np.interp(cut, grid, moments) - np.interp(earliest, grid, moments)
            stray = np.stack([by_latest - before, by_cut - before, seconds]) / trials.offered
        offered = (
            np.ones((len(trials.accumulators), len(every)), bool) if trials.available is None else trials.available
        )
        return cls(
            offered,
            earliest.astype(np.float32),
            cut.astype(np.float32),
            latest.astype(np.float32),
            Event.of(trials, every, [deadline], contaminant, np.float32),
            (deadline <= end) | (trials.nogo is not None),
            stray.astype(np.float32),
        )


def _wins(
    values: TrialParameters, offered: Bool[Array, "options rows 1"], after: Array, by: Array, points: int
) -> Float[Array, "2 options rows draws"]:
    """Return each accumulator's chance of winning between two times, and that chance times its mean time then."""
    rivals = list(zip(values.mu, values.sigma, offered, strict=True))

    def least(each: list[Array]) -> Array:
        return reduce(jnp.minimum, (jnp.where(races, x, jnp.inf) for x, races in zip(each, offered, strict=True)))

    def log_elapsed(time: Array) -> Array:
        return jnp.log(jnp.maximum(time - values.shift, 1e-30))

    high = jnp.minimum(least([mu + _REACH * sigma for mu, sigma, _ in rivals]), log_elapsed(by))
    low = jnp.maximum(least([mu - _REACH * sigma for mu, sigma, _ in rivals]), log_elapsed(after))
    # Only wide accumulators reach far below `high`, so the nodes in log time spread out with the distance from it.
    scale = _REACH * least(values.sigma)
    span = jnp.log1p(jnp.maximum(high - low, 0) / scale)
    log_heights = [-jnp.log(sigma) - LOG_SQRT_2PI for sigma in values.sigma]

    def add(sums: list[Array], node: tuple) -> tuple[list[Array], None]:
        stretch = scale * jnp.exp(span * node[0])
        log_time = high + scale - stretch
        scores = [(log_time - mu) / sigma for mu, sigma, _ in rivals]
        survivals = [jnp.where(races, log_survival(z), 0) for z, races in zip(scores, offered, strict=True)]
        log_silence = sum(survivals)
        masses = [
            jnp.where(races, node[1] * span * stretch * jnp.exp(height - z * z / 2 + log_silence - own), 0)
            for z, own, height, races in zip(scores, survivals, log_heights, offered, strict=True)
        ]
        time = values.shift + jnp.exp(jnp.minimum(log_time, 30))
        return [total + x for total, x in zip(sums, [*masses, *(time * x for x in masses)], strict=True)], None

    nodes, weights = np.polynomial.legendre.leggauss(points)
    rule = ((nodes + 1) / 2).astype(span.dtype), (weights / 2).astype(span.dtype)
    sums, _ = jax.lax.scan(add, [jnp.zeros_like(span)] * (2 * len(rivals)), rule)
    return jnp.stack(sums).reshape(2, len(rivals), *span.shape)


@partial(jax.jit, static_argnums=2)
def expected_outcomes(values: TrialParameters, recording: Recording, nogo: int | None) -> Outcomes:
    """Return each row's expected outcomes, under parameters that have the axes (rows, draws)."""
    offered, earliest, limit, latest, silence, keeps_silence, stray = jax.tree.map(lambda x: x[..., None], recording)
    timed, seconds = _wins(values, offered, earliest, limit, _POINTS)
    found = jnp.stack([timed + _wins(values, offered, limit, latest, _TAIL_POINTS)[0], timed, seconds])
    if values.rate is not None:
        found = (1 - values.rate) * found + values.rate * stray[:, None] * offered
    late = jnp.exp(silence.log_probability(values, nogo)) * keeps_silence
    if nogo is not None:
        found, late = found.at[:, nogo].set(0).at[0, nogo].set(late), 0 * late
    kept = jnp.maximum(found[0].sum(0) + late, 1e-30)  # below 1 where a window drops trials
    return Outcomes(found[0] / kept, found[1] / kept, found[2] / kept, late / kept)
