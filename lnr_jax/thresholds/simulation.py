"""Whole questionnaires simulated from a threshold model."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import numpyro
import xarray as xr
from jaxtyping import Array, Int
from numpyro import handlers

from lnr_jax.data.options import Data, Simulation
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError
from lnr_jax.regression.ratings import rating_design, write_ratings
from lnr_jax.regression.simulation import PARAMETERS, DesignSimulator, site_sampler, stack_draws
from lnr_jax.thresholds.model import ThresholdModel
from lnr_jax.thresholds.options import Thresholds
from lnr_jax.thresholds.program import TRAIT_ROOT, Arrays
from lnr_jax.thresholds.questionnaire import Questionnaire


def _as_sites(given: dict[str, Any], model: ThresholdModel) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Values for reported parameters, as values for the sites behind them: plain sites, and the others."""
    given, questionnaire, fixed = dict(given), model.questionnaire, {}

    def numbers(name: str) -> np.ndarray:
        if isinstance(value := given.pop(name), str):
            raise InputError("this takes numbers, not a distribution.", (*PARAMETERS, name))
        return np.asarray(value, float)

    if not isinstance(slopes := given.get("discrimination", 1), str) and not np.all(slopes):
        raise InputError("it must be above zero.", (*PARAMETERS, "discrimination"))
    if "style_variance" in given:
        if (variance := numbers("style_variance")).size != 1 or variance.item() < 0:
            raise InputError("this takes one number, 0 or more.", (*PARAMETERS, "style_variance"))
        given["style_sd"] = variance.item() ** 0.5
    if "deviation" in given:
        values, exists = numbers("deviation"), questionnaire.exists[1:].T
        if values.size != exists.sum() and (exists.sum(1) != values.size).any():
            raise InputError(
                f"give one item's {exists.sum(1).max()} deviations, or every item's.", (*PARAMETERS, "deviation")
            )
        deviation = np.zeros(exists.shape)
        deviation[exists] = np.resize(values, exists.sum())
        steps, unordered = model.program.steps_of(deviation), questionnaire.options.logit == "adjacent"
        if np.abs((questionnaire.weights.T * deviation).sum(1)).max() > 1e-6 or not (unordered or (steps > 0).all()):
            raise InputError(
                f"they must ascend, with a {questionnaire.options.constraint} of zero.", (*PARAMETERS, "deviation")
            )
        given |= {"step": steps.tolist()} if len(steps) else {}
    if "trait_correlation" in given and len(questionnaire.traits) > 1:
        matrix = np.eye(len(questionnaire.traits))
        if (values := numbers("trait_correlation")).size not in (1, pairs := len(matrix) * (len(matrix) - 1) // 2):
            raise InputError(f"give one correlation, or all {pairs}.", (*PARAMETERS, "trait_correlation"))
        matrix.T[np.triu_indices(len(matrix), 1)] = values
        if np.linalg.eigvalsh(matrix)[0] <= 0:
            raise InputError("no traits can have these correlations.", (*PARAMETERS, "trait_correlation"))
        fixed[TRAIT_ROOT] = np.linalg.cholesky(matrix)
    lacking = {"style_sd", "discrimination"} - model.arrays.priors.keys()
    return {name: value for name, value in given.items() if name not in lacking}, fixed


class Simulator(DesignSimulator):
    def __init__(self, design: Table | None, data: Data, options: Thresholds) -> None:
        self._data = data.model_copy(update={"exclude_constant": False})
        self._table = rating_design(design, data)
        self._model = model = ThresholdModel(Questionnaire(self._table, self._data, options))
        self.size = len(model.questionnaire.ratings.code)
        self._options = model.questionnaire.options
        given, self._fixed = _as_sites((data.simulate or Simulation()).parameters, model)
        if given and options.trait_sd is None:  # groups get a difference in spread only if the user asks for one
            given = {name: 0.0 for name in model.ranges if name.startswith("log_trait_sd_")} | given
        self._sampler = partial(site_sampler, data=model.arrays, given=given, ranges=model.ranges)

    def _program(self, arrays: Arrays, *, answering: bool) -> tuple[dict[str, Any], Int[Array, "items people"] | None]:
        with handlers.trace() as trace, handlers.substitute(data=self._fixed):
            parameters, values = self._model.program.sample_sites(arrays)
        sites = {name: site["value"] for name, site in trace.items() if site["type"] != "plate"}
        if not answering:
            return sites, None
        log_probs = self._model.likelihood.by_category(parameters, values, arrays.people)
        return sites, jax.random.categorical(numpyro.prng_key(), log_probs, 0)  # type: ignore[arg-type]

    @cached_property
    def _draw(self) -> Callable:
        return self._sampler(partial(self._program, answering=True))

    def parameters(self, seeds: list[int]) -> xr.Dataset:
        draw = self._sampler(partial(self._program, answering=False))
        return self._model.report(stack_draws([draw(seed)[1][0] for seed in seeds]))

    def __call__(self, seed: int) -> tuple[Table, xr.Dataset]:
        (sites, answers), ratings = self._draw(seed)[1], self._model.questionnaire.ratings
        codes = self._model.in_data_order(answers, 1)[ratings.item, ratings.person]
        return write_ratings(self._table, self._data, ratings, codes), self._model.report(stack_draws([sites]))

    def for_fitting(self, *, freeze_priors: bool) -> tuple[Data, Thresholds]:
        return self._data, self._options
