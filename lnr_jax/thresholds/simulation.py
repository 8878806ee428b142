"""Whole questionnaires simulated from a threshold model."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Int
from numpyro import handlers

from lnr_jax.data.options import Data, Simulation
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError
from lnr_jax.inference.runtime import full_precision
from lnr_jax.regression.ratings import rating_design, write_ratings
from lnr_jax.regression.simulation import PARAMETERS, draw_sites, true_values
from lnr_jax.thresholds.model import Arrays, ThresholdModel
from lnr_jax.thresholds.options import Thresholds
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
        steps, unordered = model.steps_of(deviation), questionnaire.options.logit == "adjacent"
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
        fixed["trait_root"] = np.linalg.cholesky(matrix)
    lacking = {"style_sd", "discrimination"} - model.arrays.priors.keys()
    return {name: value for name, value in given.items() if name not in lacking}, fixed


def _answers(
    model: ThresholdModel, fixed: dict[str, np.ndarray], arrays: Arrays, key: Array
) -> tuple[Any, Int[Array, "items people"]]:
    with handlers.trace() as trace, handlers.substitute(data=fixed):
        parameters, values = model.latents(arrays)
    likelihood = model.likelihood

    def log_probability(category: Array) -> Array:
        people = arrays.people._replace(response=jnp.full_like(arrays.people.response, category))
        return likelihood.by_answer(likelihood.items(parameters, people), values, people)

    exists = model.questionnaire.exists
    log_probs = jnp.where(exists[..., None], jax.lax.map(log_probability, jnp.arange(len(exists))), -jnp.inf)
    sites = {name: site["value"] for name, site in trace.items() if site["type"] != "plate"}
    return sites, jax.random.categorical(key, log_probs, 0)


def simulate(design: Table | None, data: Data, options: Thresholds, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    """The design's rows with new answers, and the true values."""
    table = rating_design(design, data)
    questionnaire = Questionnaire(table, data, options)
    model = ThresholdModel(questionnaire)
    given, fixed = _as_sites((data.simulate or Simulation()).parameters, model)
    with full_precision():
        keys = jax.random.split(jax.random.key(seed))
        _, (sites, answers) = draw_sites(
            partial(_answers, model, fixed, key=keys[0]), model.arrays, given, model.ranges, keys[1]
        )
    ratings = questionnaire.ratings
    frame = write_ratings(table, data, ratings, model.in_data_order(answers, 1)[ratings.item, ratings.person])
    return frame, true_values(model.report, sites)
