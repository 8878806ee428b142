"""People's traits and styles, with a row for each row of the data."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Float

from lnr_jax.data.expressions import exclude_and_derive
from lnr_jax.data.options import Data
from lnr_jax.data.ratings import by_source_row, item_names
from lnr_jax.data.sources import Source, open_table
from lnr_jax.data.table import Moments, Table
from lnr_jax.errors import InputError, listing
from lnr_jax.inference.integration import Scores, score_people
from lnr_jax.inference.options import Inference
from lnr_jax.inference.progress import Progress
from lnr_jax.numerics.categories import MISSING
from lnr_jax.thresholds.likelihood import Likelihood, Parameters
from lnr_jax.thresholds.options import Thresholds
from lnr_jax.thresholds.questionnaire import Questionnaire

_OF_THE_FIT_ALONE: dict[str, Any] = {
    "file": None, "items": [], "ignore": [], "only": {}, "weights": None, "weights_are": None,
}  # fmt: skip


def score_names(questionnaire: Questionnaire) -> list[str]:
    """Return the names of the likelihood's scores, in their order."""
    traits = [f"trait[{name}]" for name in questionnaire.traits] if len(questionnaire.traits) > 1 else ["trait"]
    return traits + ([] if questionnaire.options.variant == "grm" else ["log_style", "style"])


def integrate(
    questionnaire: Questionnaire, likelihood: Likelihood, parameters: Parameters, options: Inference
) -> Scores:
    first, pattern = questionnaire.patterns()
    return Scores(*(x[:, pattern] for x in score_people(likelihood, questionnaire.people(first), parameters, options)))


def from_draws(posterior: xr.Dataset) -> tuple[Float[np.ndarray, "scores people"], Float[np.ndarray, "scores people"]]:
    """Means and sds."""
    trait = posterior["trait"].values
    draws = [*np.moveaxis(trait.reshape(*trait.shape[:3], -1), 3, 0)]
    draws += [np.log(posterior["style"].values), posterior["style"].values] if "style" in posterior else []
    return np.array([x.mean((0, 1), dtype=float) for x in draws]), np.array([x.std((0, 1)) for x in draws], float)


def reliability(questionnaire: Questionnaire, scores: Scores) -> dict[str, float]:
    """The share of each score's variance that lies between the people's posterior means."""
    mean, sd = (x[:, questionnaire.answers > 0] for x in scores[:2])
    weight = questionnaire.ratings.weight
    average = partial(np.average, axis=1, weights=None if weight is None else weight[questionnaire.answers > 0])
    variance = average((mean - average(mean)[:, None]) ** 2)
    named = zip(score_names(questionnaire), variance, variance + average(sd**2), strict=True)
    return {name: float(between / total) for name, between, total in named if name != "style" and total > 1e-9}


def score_table(questionnaire: Questionnaire, scores: Scores) -> pd.DataFrame:
    """Scores are blank for people with no answer, and for a wide table's rows that were left out."""
    ratings, table = questionnaire.ratings, questionnaire.table
    columns: dict[str, np.ndarray] = {"answers": questionnaire.answers}
    for name, *values in zip(score_names(questionnaire), *scores, strict=True):
        for suffix, value in zip(("", " sd", " mode", " mode se"), values, strict=True):
            if name != "log_style":
                columns[name + suffix] = np.where(questionnaire.answers > 0, value, np.nan)
    return by_source_row(table, ratings, pd.DataFrame(columns)).fillna({"answers": 0}).astype({"answers": int})


def scoring_record(questionnaire: Questionnaire, likelihood: Likelihood, parameters: Parameters) -> dict[str, Any]:
    """Everything that scoring new people takes, besides the config."""
    return {
        "items": questionnaire.items,
        "categories": questionnaire.ratings.categories.tolist(),
        "reverse": [
            item for item, turned in zip(questionnaire.items, questionnaire.ratings.reverse, strict=True) if turned
        ],
        "traits": {
            name: [item for item, own in zip(questionnaire.items, likelihood.trait_of, strict=True) if own == t]
            for t, name in enumerate(questionnaire.traits)
        },
        "possible": likelihood.possible,
        "parameters": {name: x.tolist() for name, x in parameters._asdict().items() if x is not None},
        "levels": questionnaire.variables.levels,
        "moments": questionnaire.table.moments.record(),
    }


def _score(
    table: Table, data: Data, model: Thresholds, record: dict, options: Inference, progress: Progress
) -> pd.DataFrame:
    """New people, under the parameters of `scoring_record`."""
    if data.items or data.ignore:
        raise InputError("the items are those of the fit.", ("data", "items" if data.items else "ignore"))
    data = data.model_copy(update={"items": record["items"]})
    given = item_names(table, data) if data.item else record["items"]
    fitted, present = ({name.casefold() for name in names} for names in (record["items"], given))
    if unknown := [name for name in given if name.casefold() not in fitted]:
        table.doubts.append(f"The answers to {listing(unknown)} are not used, since the fit has no such item.")
    if absent := [name for name in record["items"] if name.casefold() not in present]:
        table.doubts.append(f"Nobody answered these items of the fit: {listing(absent)}. Check their spelling.")
        blanks = table.frame.iloc[[0] * len(absent)].astype(object)
        blanks[table.find(data.item or "")], blanks[table.find(data.response) or data.response] = absent, ""
        table = replace(table, frame=pd.concat([table.frame, blanks]))
    model = model.model_copy(update={"traits": record["traits"]})
    questionnaire = Questionnaire(table, data, model, record["levels"])
    if questionnaire.ratings.categories.tolist() != record["categories"]:
        raise InputError("the items must have as many categories as they had in the fit.", ("data", "scale"))
    possible, response = np.array(record["possible"]), questionnaire.response
    unseen = (response != MISSING) & ~possible[response, np.arange(len(response))[:, None]]
    response[unseen], questionnaire.answers = MISSING, questionnaire.answers - unseen.sum(0)
    progress.say("\n".join([*replace(table, doubts=[]).audit(), *questionnaire.ratings.audit]))
    for doubt in table.doubts:
        progress.warn(doubt)
    if unseen.any():
        items = listing(np.array(questionnaire.items)[unseen.any(1)])
        progress.warn(f"{unseen.sum():,} answers to {items} are not used: nobody in the fit chose their category.")
    parameters = Parameters(**{name: np.array(x) for name, x in record["parameters"].items()})
    with progress.phase("scoring"):
        return score_table(
            questionnaire, integrate(questionnaire, questionnaire.likelihood(possible), parameters, options)
        )


def score_new_people(run: dict[str, Any], source: Source, changes: dict[str, Any], progress: Progress) -> pd.DataFrame:
    """Score a table under a fit's record. `changes` are to the fit's options for reading it."""
    config, record = run["config"], run["scoring"]
    data = Data.model_validate(config["data"] | _OF_THE_FIT_ALONE | {"reverse": record["reverse"]} | changes)
    table = open_table(source, data)
    table.moments = Moments(record["moments"])
    exclude_and_derive(table, data)
    model, inference = Thresholds.model_validate(config["model"]), Inference.model_validate(config["inference"])
    return _score(table, data, model, record, inference, progress)
