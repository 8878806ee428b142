"""The answer key, the informants and the cultures' differences, as a field worker wants them."""

from itertools import combinations

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import expit

from lnr_jax.consensus.draws import Draws
from lnr_jax.consensus.raters import Raters
from lnr_jax.data.ratings import Ratings, by_source_row
from lnr_jax.data.table import Table
from lnr_jax.inference.summary import INTERVAL

MIN_DIFFERENCE = 0.95  # the probability of different answers from which an item is listed


def _weighted_median(
    values: Float[np.ndarray, "draws people"], weights: Float[np.ndarray, "draws people"]
) -> Float[np.ndarray, " draws"]:
    order = np.argsort(values, 1)
    below = np.take_along_axis(weights, order, 1).cumsum(1)
    draw, middle = np.arange(len(values)), (below < below[:, -1:] / 2).sum(1)
    return values[draw, order[draw, middle]]


def crowd_thresholds(draws: Draws, raters: Raters) -> Float[np.ndarray, "draws cultures thresholds"]:
    """The median of the members' own thresholds, weighted by how much their answers tell about the truth.

    A culture's thresholds are those of its average informant, who in a poor crowd is a poor guide to the scale. A mean
    would follow the few whose thresholds are extreme.
    """
    found = np.empty(draws.threshold.shape)
    for v, k in np.ndindex(found.shape[1:]):
        own = draws.scale_bias * draws.threshold[:, v, k, None] + draws.shift_bias
        found[:, v, k] = _weighted_median(own, draws.membership[..., v] * (raters.weight + 1e-9) + 1e-30)
    return found


def _answers(draws: Draws, raters: Raters) -> Int[np.ndarray, "draws cultures items"]:
    answers = np.zeros(draws.truth.shape, np.int8)
    for cut in np.moveaxis(crowd_thresholds(draws, raters), 2, 0):
        answers += draws.truth > cut[..., None]
    return answers


def make_tables(table: Table, ratings: Ratings, draws: Draws, raters: Raters) -> dict[str, pd.DataFrame]:
    counts = np.bincount(ratings.person, minlength=len(ratings.people))
    answers, labels, items = _answers(draws, raters), np.array(ratings.scales, object), np.arange(len(ratings.items))
    shares = np.stack([(answers == code).mean(0) for code in range(labels.shape[1])], 2)
    key, cultures = labels[items, shares.argmax(2)], len(shares)
    per_item = {"ratings": np.bincount(ratings.item, minlength=len(items))}
    for v, own in enumerate(shares):
        suffix = f"[{v + 1}]" if cultures > 1 else ""
        ends = [labels[items, (own.cumsum(1) < end).sum(1)] for end in INTERVAL]
        lower, upper = np.where(ratings.reverse, ends[::-1], ends)
        per_item |= {
            f"answer{suffix}": key[v],
            f"answer{suffix} probability": own.max(1),
            f"answer{suffix} lower": lower,
            f"answer{suffix} upper": upper,
            f"inverse_logit_truth{suffix}": expit(draws.truth[:, v]).mean(0, dtype=float),
        }
    per_person = {"ratings": counts, "agreement": raters.agreement, "flag": raters.flag.astype(object)}
    membership = draws.membership.mean(0, dtype=float)
    if cultures > 1:
        per_person |= {"culture": membership.argmax(1) + 1, "culture probability": membership.max(1)}
    tables = {
        "item": pd.DataFrame(per_item, pd.Index(ratings.items, name="item")),
        "person": by_source_row(table, ratings, pd.DataFrame(per_person))
        .fillna({"ratings": 0, "flag": ""})
        .astype({"ratings": int}),
    }
    return tables | ({"differences": _differences(ratings, answers, key)} if cultures > 1 else {})


def _differences(ratings: Ratings, answers: Int[np.ndarray, "draws cultures items"], key: np.ndarray) -> pd.DataFrame:
    """Return the cultures' differences on the rating scale, since each has a latent scale of its own."""
    parts = []
    for first, second in combinations(range(len(key)), 2):
        difference = answers[:, second] - answers[:, first]
        columns = {
            "culture": first + 1,
            "other culture": second + 1,
            "answer": key[first],
            "other answer": key[second],
            "categories apart": np.abs(difference.mean(0)),
            "probability": np.maximum((difference > 0).mean(0), (difference < 0).mean(0)),
        }
        parts.append(pd.DataFrame(columns, pd.Index(ratings.items, name="item")))
    table = pd.concat(parts)
    return table[table.probability >= MIN_DIFFERENCE].sort_values("categories apart", ascending=False, kind="stable")
