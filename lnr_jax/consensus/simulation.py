"""Whole tables of ratings simulated from a consensus model."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpyro import handlers

from lnr_jax.consensus.draws import Draws
from lnr_jax.consensus.options import Consensus
from lnr_jax.consensus.priors import make_priors
from lnr_jax.consensus.program import sample_shared
from lnr_jax.consensus.study import read_panel
from lnr_jax.consensus.variables import name_parameters, relabelling
from lnr_jax.data.options import Data, Simulation
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError
from lnr_jax.regression.priors import PriorBook
from lnr_jax.regression.ratings import rating_design, write_ratings
from lnr_jax.regression.simulation import PARAMETERS, DesignSimulator, site_sampler, stack_draws


def _vectors(given: dict[str, Any], cultures: int, categories: int) -> dict[str, np.ndarray]:
    """Take the thresholds and the shares out of `given`, and return them as values of their sites."""
    sites = {}
    for name, size in (("threshold", categories - 1), ("share", cultures)):
        if (value := given.pop(name, None)) is None or size == 1:
            continue
        if isinstance(value, str) or np.size(value) not in (size, size * cultures if name == "threshold" else size):
            raise InputError(f"this takes a list of {size} numbers.", (*PARAMETERS, name))
        values = np.resize(np.array(value, float), (cultures, size))
        positive, total = (np.diff(values), 0) if name == "threshold" else (values[0], 1)
        if not ((positive > 0).all() and np.allclose(values.sum(1), total, atol=0.01)):
            raise InputError(
                f"they must {'be positive' if total else 'ascend'} and sum to {total}.", (*PARAMETERS, name)
            )
        sites["share" if total else "gaps"] = positive / positive.sum() if total else positive
    return sites


class Simulator(DesignSimulator):
    def __init__(self, design: Table | None, data: Data, options: Consensus) -> None:
        (cultures, free), *others = options.candidates()
        if others:
            message = "simulating takes one number of cultures, and one kind of difficulty."
            raise InputError(message, ("model", "cultures"))
        self._data, self._options = data.model_copy(update={"exclude_constant": False}), options
        self._table = rating_design(design, data)
        self._ratings = ratings = read_panel(self._table, self._data)
        self.size, categories = len(ratings.code), ratings.categories[0]
        priors, concentration = make_priors(book := PriorBook(options.priors), cultures, free, categories)
        lacking = {"difficulty_precision", "scale_bias_precision"} - priors.keys()
        given = {name: x for name, x in (data.simulate or Simulation()).parameters.items() if name not in lacking}
        program = partial(sample_shared, concentration=concentration, cultures=cultures, categories=categories)
        fixed = handlers.substitute(program, data=_vectors(given, cultures, categories))
        self._shared = site_sampler(fixed, priors, given, book.ranges)

    def _values(self, seed: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        values, items, people = self._shared(seed)[1], len(self._ratings.items), len(self._ratings.people)
        culture = rng.choice(cultures := len(values["share"]), people, p=values["share"])

        def gamma(shape: Any, size: int) -> np.ndarray:
            return np.maximum(rng.gamma(shape, 1 / shape, size), 1e-300)

        mean = values["competence_mean"][culture]
        values |= {
            "truth": rng.normal(values["truth_mean"], values["truth_precision"] ** -0.5, (items, cultures)).T,
            "competence": mean * gamma(mean**2 * values["competence_precision"][culture], people),
            "shift_bias": rng.normal(0, values["shift_bias_precision"][culture] ** -0.5),
            "membership": np.eye(cultures)[culture],
        }
        if "difficulty_precision" in values:
            values["difficulty"] = gamma(values["difficulty_precision"], items)
        if "scale_bias_precision" in values:
            values["scale_bias"] = gamma(values["scale_bias_precision"][culture], people)
        return values

    def parameters(self, seeds: list[int]) -> xr.Dataset:
        return name_parameters(self._ratings, stack_draws([self._values(x, np.random.default_rng(x)) for x in seeds]))

    def __call__(self, seed: int) -> tuple[Table, xr.Dataset]:
        ratings, rng = self._ratings, np.random.default_rng(seed)
        truth = name_parameters(ratings, stack_draws([self._values(seed, rng)]))
        return write_ratings(self._table, self._data, ratings, Draws.of(truth).at(0).respond(ratings, rng)), truth

    def for_fitting(self, *, freeze_priors: bool) -> tuple[Data, Consensus]:
        return self._data, self._options

    def aligned(self, truth: xr.Dataset, posterior: xr.Dataset) -> xr.Dataset:
        """A true membership is 0 or 1, which has no rank among probabilities, so it is left out."""
        if "membership" not in truth:
            return truth
        order = relabelling(truth["membership"].values, posterior["membership"].values.mean((0, 1)))[0, 0]
        return truth.isel(culture=order).assign_coords(culture=truth["culture"]).drop_vars("membership")
