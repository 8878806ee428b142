"""DIC, and the choice among models with different numbers of cultures."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from lnr_jax.consensus.density import log_prob
from lnr_jax.consensus.draws import Draws
from lnr_jax.data.ratings import Ratings
from lnr_jax.inference.runtime import Runtime
from lnr_jax.results.findings import Findings

EMPTY = 1.0  # a culture with fewer expected members


class Dic:
    """Given the informants' cultures, and averaged over their probabilities."""

    def __init__(self, ratings: Ratings, runtime: Runtime) -> None:
        self._ratings, each = ratings, np.zeros(len(ratings.code))
        thresholds = np.zeros((len(each), ratings.categories[0] - 1))
        self._log_prob = runtime.compile(log_prob, ratings.code, each, thresholds, *[each] * 4)

    def __call__(self, draws: Draws, deviance: pd.Series) -> dict[str, float]:
        """Return DIC and its parts, given the summary's row for the deviance."""
        ratings, mean, at_mean = self._ratings, draws.mean(), 0.0
        for v, membership in enumerate(mean.membership.T):
            each = self._log_prob(ratings.code, *mean.by_rating(ratings, np.full(len(membership), v)))
            at_mean -= 2 * membership[ratings.person] @ np.asarray(each)
        p_d, mcse = deviance.estimate - at_mean, 2 * deviance.sd / np.sqrt(deviance.get("ess_bulk", len(draws.truth)))
        found = {"dic": deviance.estimate + p_d, "p_d": p_d, "mean_deviance": deviance.estimate, "dic_mcse": mcse}
        return {name: float(value) for name, value in found.items()}


def _candidate(found: Findings) -> dict[str, Any]:
    record, checks = found.record, found.record["checks"]
    faults = {
        "not converged": not found.outcome.verdict.converged,
        "an empty culture": min(record["members"]) < EMPTY,
        "fails the culture check": checks["cultures"]["passed"] is False,
        "fails the difficulty check": checks["difficulty"]["passed"] is False,
    }
    return {
        "cultures": record["cultures"],
        "difficulty": record["difficulty"],
        "dic": found.outcome.criteria["dic"],
        "p_d": found.outcome.criteria["p_d"],
        "culture check p": checks["cultures"].get("p"),
        "difficulty check p": checks["difficulty"].get("p"),
        "verdict": "; ".join(fault for fault, applies in faults.items() if applies) or "adequate",
    }


def recommend(fits: Iterable[Findings]) -> Findings:
    """The best fit, with a table of all. Only the best so far is kept in memory."""
    rows, best = [], None
    for found in fits:
        rows.append(row := _candidate(found))
        # Without the culture check, nothing but DIC would speak against too few cultures.
        fewest = row["cultures"] if row["culture check p"] is not None else np.inf
        rank = (0, fewest) if row["verdict"] == "adequate" else (1, not found.outcome.verdict.converged), row["dic"]
        if best is None or rank < best[0]:
            best = rank, found
    assert best is not None
    ((inadequate, _), _), found = best
    table = pd.DataFrame(rows).set_index("cultures").fillna(np.nan).infer_objects()
    record = found.record | {"candidates": rows, "recommended": not inadequate}
    return found._replace(record=record, tables=(found.tables or {}) | {"candidates": table})
