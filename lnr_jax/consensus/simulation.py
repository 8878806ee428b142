"""Whole tables of ratings simulated from a consensus model."""

from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import handlers

from lnr_jax.consensus.density import respond
from lnr_jax.consensus.draws import Draws
from lnr_jax.consensus.model import sample_shared
from lnr_jax.consensus.options import Consensus
from lnr_jax.consensus.priors import make_priors
from lnr_jax.consensus.study import read_panel
from lnr_jax.consensus.variables import name_parameters
from lnr_jax.data.options import Data, Simulation
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError
from lnr_jax.inference.runtime import full_precision
from lnr_jax.regression.priors import PriorBook
from lnr_jax.regression.ratings import rating_design, write_ratings
from lnr_jax.regression.simulation import PARAMETERS, draw_sites, true_values


def _vectors(given: dict[str, Any], cultures: int, categories: int) -> dict[str, np.ndarray]:
    """Takes the thresholds and the shares out of `given`, as values of their sites."""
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


def simulate(design: Table | None, data: Data, options: Consensus, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    """The design's rows with new ratings, and the true values."""
    (cultures, free), *others = options.candidates()
    if others:
        raise InputError("simulating takes one number of cultures, and one kind of difficulty.", ("model", "cultures"))
    ratings = read_panel(table := rating_design(design, data), data)
    categories, items, people = ratings.categories[0], len(ratings.items), len(ratings.people)
    priors, concentration = make_priors(book := PriorBook(options.priors), cultures, free, categories)
    lacking = {"difficulty_precision", "scale_bias_precision"} - priors.keys()
    given = {name: x for name, x in (data.simulate or Simulation()).parameters.items() if name not in lacking}
    program = partial(sample_shared, concentration=concentration, cultures=cultures, categories=categories)
    with full_precision():
        fixed = handlers.substitute(program, data=_vectors(given, cultures, categories))
        _, values = draw_sites(fixed, priors, given, book.ranges, jax.random.key(seed))

    rng = np.random.default_rng(seed)
    culture = rng.choice(cultures, people, p=values["share"])

    def gamma(shape: Any, size: int) -> np.ndarray:
        return np.maximum(rng.gamma(shape, 1 / shape, size), 1e-300)

    mean = values["competence_mean"][culture]
    values |= {
        "truth": rng.normal(values["truth_mean"], values["truth_precision"] ** -0.5, (items, cultures)).T,
        "competence": mean * gamma(mean**2 * values["competence_precision"][culture], people),
        "shift_bias": rng.normal(0, values["shift_bias_precision"][culture] ** -0.5),
        "membership": np.eye(cultures)[culture],
    }
    values |= {"difficulty": gamma(values["difficulty_precision"], items)} if free else {}
    values |= {"scale_bias": gamma(values["scale_bias_precision"][culture], people)} if categories > 2 else {}
    report = partial(name_parameters, ratings)
    draw = Draws.of(report({name: np.asarray(x)[None, None] for name, x in values.items()})).at(0)
    codes = respond(rng.normal(size=len(ratings.code)), *draw.by_rating(ratings, culture))
    return write_ratings(table, data, ratings, codes), true_values(report, values)
