"""The autocorrelation of response times, observed and predicted, which shows whether AR(1) is needed and enough."""

from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float
from numpyro.handlers import substitute

from lnr_jax.inference.model import SiteDraws
from lnr_jax.inference.runtime import start_runtime
from lnr_jax.inference.summary import INTERVAL
from lnr_jax.race.model import RaceModel
from lnr_jax.race.series import Series
from lnr_jax.race.simulation import draw_trials

LAGS = 20
_FOR_THE_MEAN, _REPLICATES = 40, 120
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


def check_autocorrelation(race: RaceModel, draws: SiteDraws, seed: int) -> list[dict[str, Any]]:
    """A row for each lag. Times are taken as logs, less their predicted mean, over their person's sd."""
    assert race.series is not None
    person, log_rt = race.trials.person.codes, np.log(race.trials.rt)
    low, high = (
        pd.Series(log_rt).groupby(person).transform("quantile", q).to_numpy() for q in (_CLIPPED, 1 - _CLIPPED)
    )
    spread = pd.Series(log_rt.clip(low, high)).groupby(person).transform("std").fillna(0).to_numpy()
    chains, length = next(iter(draws.values())).shape[:2]

    def standardised(log_times: np.ndarray) -> np.ndarray:
        return log_times.clip(low, high) / np.where(spread > 0, spread, np.inf)

    def replicate(number: int) -> np.ndarray:
        sites = {name: x[number % chains, number // chains % length] for name, x in draws.items()}
        rt, _ = draw_trials(race, *parameters(sites, arrays), np.random.default_rng([seed, number]))
        return standardised(np.log(rt))

    with start_runtime(chains) as runtime:
        arrays, correlate = jax.device_put(race.arrays), _Autocorrelation(race.series)
        parameters = runtime.compile(
            lambda sites, arrays: substitute(race.trial_parameters, sites)(arrays),
            {name: x[0, 0] for name, x in draws.items()}, arrays,
        )  # fmt: skip
        mean = np.mean(runtime.map(replicate, range(_FOR_THE_MEAN)), 0)
        numbers = range(_FOR_THE_MEAN, _FOR_THE_MEAN + _REPLICATES)
        predicted = np.array(runtime.map(lambda number: correlate(replicate(number) - mean), numbers))
    lower, upper = np.quantile(predicted, INTERVAL, 0)
    table = pd.DataFrame({
        "lag": np.arange(1, LAGS + 1), "pairs": correlate.pairs[1:].astype(int),
        "observed": correlate(standardised(log_rt) - mean),
        "predicted": predicted.mean(0), "sd": predicted.std(0, ddof=1), "lower": lower, "upper": upper,
    })  # fmt: skip
    return table[table.pairs > 0].dropna().round(5).to_dict("records")
