"""A researcher's own NumPyro model beside its data. Each batch element of an observed site is one observation."""

from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from lnr_jax.errors import listing
from lnr_jax.inference.runtime import full_precision
from lnr_jax.machine import require_memory
from lnr_jax.results.fitted import Fitted, Pointwise, draw_count, in_pieces, piece_size
from lnr_jax.results.own_model import OfDraw, OwnModel
from lnr_jax.results.result import Result


def _by_draw(function: OfDraw, draws: xr.Dataset, seed: int = 0, cost: int = 1) -> Any:
    """Return a function's results with the draws first. `cost` is the size of one, which bounds how many go at once."""
    count = draw_count(draws)
    values = {str(name): x.values.reshape(count, *x.shape[2:]) for name, x in draws.items()}
    over_draws = jax.jit(lambda each: jax.lax.map(lambda one: function(*one), each, batch_size=piece_size(count, cost)))
    with full_precision():
        return jax.device_get(over_draws((values, jax.random.split(jax.random.key(seed), count))))


def prior_draws(model: OwnModel, posterior: xr.Dataset, count: int, seed: int) -> xr.Dataset | None:
    """Return draws from the priors, labelled as the posterior is; or None if one of them cannot be sampled."""
    if model.prior is None:
        return None
    coords = {"chain": [0], "draw": np.arange(count)}
    values = _by_draw(model.prior, xr.Dataset(coords=coords), seed)
    return xr.Dataset({name: (x.dims, values[name][None].astype(x.dtype)) for name, x in posterior.items()}, coords)


class FittedProgram(Fitted):
    unit = "observation"
    left_out = "one observation, predicted from all the others"

    def __init__(self, result: Result, model: OwnModel) -> None:
        super().__init__(result)
        self._model = model
        data = _by_draw(model.data, self.posterior.isel(chain=[0], draw=[0, -1]))
        # What differs between two draws is a constraint on the parameters, and no data.
        constraints = [name for name, (x, _) in data.items() if not np.array_equal(x[0], x[1], equal_nan=True)]
        self._other_terms = [*model.other_terms, *constraints]
        self._counts = {name: counts[0] for name, (_, counts) in data.items()}
        values = {name: self._unless_masked(name, x)[0] for name, (x, _) in data.items()}
        self.observed = xr.Dataset(
            {name: ([f"{name}_dim_{axis}" for axis in range(x.ndim)], x) for name, x in values.items()}
        )

    def _unless_masked(self, name: str, by_draw: np.ndarray) -> np.ndarray:
        """Return a site's values, whose first axis is draws, with NaN for the observations that a mask hides."""
        counts = self._counts[name]
        if counts.all():
            return by_draw
        event_axes = range(counts.ndim, by_draw.ndim - 1)
        return np.where(np.expand_dims(counts, tuple(event_axes)), by_draw, np.nan)

    @property
    def size(self) -> int:
        return sum(int(counts.sum()) for counts in self._counts.values())

    @property
    def why_no_pointwise(self) -> str:
        if self._other_terms:
            return (
                f"the terms of {listing(self._other_terms)} are factors, are scaled, or observe a parameter, so the "
                "likelihood cannot be told from the prior. Write the data as plain sample sites with obs="
            )
        return "" if self.size else "the model has no observed sites"

    @property
    def why_no_replicates(self) -> str:
        if self._model.replicates is None and not self.why_no_pointwise:
            return "the distribution of an observed site cannot be sampled"
        return self.why_no_pointwise

    def identity(self) -> pd.DataFrame:
        """Return each observation's place and a hash of its value. With no labels, only the place tells them apart."""
        hashes = []
        for name, counts in self._counts.items():
            rows = self.observed[name].values.reshape(counts.size, -1)[counts.ravel()]
            hashes.append(pd.util.hash_pandas_object(pd.DataFrame(rows.astype(np.float32)), index=False))
        return pd.DataFrame({"place": np.arange(self.size), "values": np.concatenate(hashes)})

    def replicate(self, draws: xr.Dataset, rng: np.random.Generator) -> dict[str, np.ndarray]:
        assert self._model.replicates is not None
        by_site = _by_draw(self._model.replicates, draws, int(rng.integers(2**31)), self.size)
        return {name: self._unless_masked(name, values) for name, values in by_site.items()}

    def _log_likelihoods(self, draws: xr.Dataset) -> dict[str, Float[np.ndarray, "draws ..."]]:
        require_memory(12 * self.size * draw_count(draws), "every draw's log-likelihoods", "Fit fewer draws.")
        return _by_draw(self._model.log_likelihoods, draws, cost=self.size)

    def pointwise(self, draws: xr.Dataset) -> Pointwise:
        """Evaluate all the observations at once, since a program cannot be asked for only some."""
        by_site, count = self._log_likelihoods(draws), draw_count(draws)
        parts = [by_site[name].reshape(count, -1)[:, counts.ravel()] for name, counts in self._counts.items()]
        values = np.concatenate(parts, 1)
        return in_pieces(np.arange(self.size), count, lambda rows: np.ascontiguousarray(values[:, rows].T))

    def log_likelihood(self) -> xr.Dataset:
        return self.labelled(self.posterior, self._log_likelihoods(self.posterior))

    def model_in_words(self) -> str:
        return "We fitted a model of our own, written in NumPyro."
