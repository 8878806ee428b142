"""The autocorrelation of response times, observed and predicted, which shows whether AR(1) is needed and enough."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Float
from numpyro.handlers import substitute

from lnr_jax.inference.model import SiteDraws
from lnr_jax.inference.runtime import start_runtime
from lnr_jax.inference.summary import INTERVAL
from lnr_jax.race.likelihood import TrialParameters
from lnr_jax.race.model import RaceModel
from lnr_jax.race.program import Arrays
from lnr_jax.race.series import Series

LAGS = 20
_REPLICATES = 120
_SOFTNESS = 0.81  # in sigmas; it gives the mean of the faster of two equal accumulators
_CLIPPED = 0.025  # of a person's times at each end, so that stray trials carry no weight


class _Autocorrelation:
    def __init__(self, series: Series) -> None:
        """Trials are laid on a line, with zeros in the gaps and between series."""
        self._place = np.empty(len(series.trial), int)
        self._place[series.trial] = np.cumsum(np.where(series.linked, np.minimum(series.steps, LAGS + 1), LAGS + 1))
        self.pairs = self._products(np.ones(len(self._place)))

    def _products(self, values: Float[np.ndarray, " trials"]) -> Float[np.ndarray, " lags"]:
        line = np.bincount(self._place, values)
        return np.array([np.einsum("i,i", line[lag:], line[: len(line) - lag]) for lag in range(LAGS + 1)])

    def __call__(self, values: Float[np.ndarray, " trials"]) -> Float[np.ndarray, " lags"]:
        covariance = self._products(values) / np.maximum(self.pairs, 1)
        return covariance[1:] / covariance[0]


def _typical_log_time(parameters: TrialParameters) -> Float[Array, "*width #tiles"]:
    """Return roughly each trial's mean log time, by a soft minimum of the accumulators."""
    mu, sigma, shift = parameters.stacked()
    softness = _SOFTNESS * sigma.mean(-1)
    return jnp.log(shift + jnp.exp(-softness * jax.nn.logsumexp(-mu / softness[..., None], -1)))


def check_autocorrelation(race: RaceModel, draws: SiteDraws, seed: int) -> list[dict[str, Any]]:
    """A row for each lag. Each draw centres the data and its own replicate alike, so fitting favours neither."""
    assert race.series is not None and race.trials.deadline is not None
    log_deadline = np.log(race.trials.deadline)
    person, log_rt, correlate = race.trials.person.codes, np.log(race.trials.rt), _Autocorrelation(race.series)
    by_person, counts = pd.Series(log_rt).groupby(person), np.bincount(person)
    low, high = (by_person.transform("quantile", share).to_numpy() for share in (_CLIPPED, 1 - _CLIPPED))
    spread = pd.Series(log_rt.clip(low, high)).groupby(person).transform("std").to_numpy()
    spread = np.where(spread > 0, spread, np.inf)
    chains, length = next(iter(draws.values())).shape[:2]

    def sites_of(number: int) -> dict[str, np.ndarray]:
        return {name: x[number % chains, number // chains % length] for name, x in draws.items()}

    def predict(sites: dict[str, Array], arrays: Arrays) -> tuple[TrialParameters, Array | None, Array]:
        parameters, rho = substitute(race.program.sample_parameters, sites)(arrays)
        return parameters, rho, _typical_log_time(parameters)

    def compare(number: int) -> list[np.ndarray]:
        parameters, rho, typical = compiled(sites_of(number), arrays)
        rt, _ = race.recorder(race.by_row(parameters), rho and float(rho), np.random.default_rng([seed, number]))
        typical = np.minimum(race.tiles.unpack(typical), log_deadline).clip(low, high)
        residuals = ((x.clip(low, high) - typical) / spread for x in (log_rt, np.log(rt)))
        return [correlate(x - (np.bincount(person, x) / counts)[person]) for x in residuals]

    with start_runtime(chains) as runtime:
        arrays = jax.device_put(race.arrays)
        compiled = runtime.compile(predict, sites_of(0), arrays)
        observed, predicted = np.swapaxes(runtime.map(compare, range(_REPLICATES)), 0, 1)
    lower, upper = np.quantile(predicted, INTERVAL, 0)
    table = pd.DataFrame({
        "lag": np.arange(1, LAGS + 1), "pairs": correlate.pairs[1:].astype(int), "observed": observed.mean(0),
        "predicted": predicted.mean(0), "sd": predicted.std(0, ddof=1), "lower": lower, "upper": upper,
    })  # fmt: skip
    return table[table.pairs > 0].dropna().round(5).to_dict("records")
