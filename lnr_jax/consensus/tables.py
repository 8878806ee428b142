"""The answer key, the informants and the cultures' differences, as a field worker wants them."""

from itertools import combinations

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy.special import expit

from lnr_jax.consensus.draws import Draws
from lnr_jax.data.ratings import Ratings, by_source_row
from lnr_jax.data.table import Table
from lnr_jax.inference.summary import INTERVAL

MIN_DIFFERENCE = 0.95  # the probability of different answers from which an item is listed


def crowd_thresholds(
    draws: Draws, counts: Int[np.ndarray, " people"]
) -> Float[np.ndarray, "draws cultures thresholds"]:
    """The members' own thresholds, weighted by competence times ratings.

    A culture's thresholds are those of its average informant, who in a poor crowd is a poor guide to the scale.
    """
    weights = draws.membership.mT * (draws.competence * counts)[:, None] + 1e-30
    scale, shift = (
        weights @ x[..., None] / weights.sum(2, keepdims=True) for x in (draws.scale_bias, draws.shift_bias)
    )
    return scale * draws.threshold + shift


def _answers(draws: Draws, counts: Int[np.ndarray, " people"]) -> Int[np.ndarray, "draws cultures items"]:
    answers = np.zeros(draws.truth.shape, np.int8)
    for cut in np.moveaxis(crowd_thresholds(draws, counts), 2, 0):
        answers += draws.truth > cut[..., None]
    return answers


def make_tables(table: Table, ratings: Ratings, draws: Draws) -> dict[str, pd.DataFrame]:
    counts = np.bincount(ratings.person, minlength=len(ratings.people))
    answers, labels, items = _answers(draws, counts), np.array(ratings.scales, object), np.arange(len(ratings.items))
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
    per_person, membership = {"ratings": counts}, draws.membership.mean(0, dtype=float)
    if cultures > 1:
        per_person |= {"culture": membership.argmax(1) + 1, "culture probability": membership.max(1)}
    tables = {
        "item": pd.DataFrame(per_item, pd.Index(ratings.items, name="item")),
        "person": by_source_row(table, ratings, pd.DataFrame(per_person))
        .fillna({"ratings": 0})
        .astype({"ratings": int}),
    }
    return tables | ({"differences": _differences(ratings, answers, key)} if cultures > 1 else {})


def _differences(ratings: Ratings, answers: Int[np.ndarray, "draws cultures items"], key: np.ndarray) -> pd.DataFrame:
    """On the rating scale, since each culture has a latent scale of its own."""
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
