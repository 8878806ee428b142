"""A consensus model with its data: fitting it, checking it, and choosing among several."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr

from lnr_jax.consensus.checks import run_checks
from lnr_jax.consensus.density import log_prob
from lnr_jax.consensus.draws import Draws
from lnr_jax.consensus.model import ConsensusModel
from lnr_jax.consensus.options import Consensus
from lnr_jax.consensus.starts import rough_fit
from lnr_jax.consensus.tables import make_tables
from lnr_jax.data.options import Data
from lnr_jax.data.ratings import Ratings, read_ratings
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, listing
from lnr_jax.inference.engines import run_engine
from lnr_jax.inference.options import Inference
from lnr_jax.inference.outcome import Outcome
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.runtime import full_precision
from lnr_jax.results.findings import Findings

CANDIDATE_DRAWS = 2500  # the default budget a chain in a comparison, where surplus cultures may never converge
_DISAGREE = 0.5  # between two chains' mean memberships
_EMPTY = 1.0  # expected members


def read_panel(table: Table, data: Data) -> Ratings:
    ratings = read_ratings(table, data)
    if len(set(ratings.categories)) > 1:
        message = "all items share their thresholds in this model, so they need the same number of categories."
        raise InputError(message, ("data", "item_scales"))
    if min(len(np.unique(x)) for x in (ratings.person, ratings.item)) < 2:
        raise InputError(f"{table.source}: a consensus takes ratings of at least two items by at least two informants.")
    return ratings


class Study:
    def __init__(self, table: Table, data: Data, model: Consensus, inference: Inference) -> None:
        self._ratings = ratings = read_panel(table, data)
        self.options, self.data = model, data.model_copy(update={"person": ratings.person_column})
        if max(model.cultures) > len(ratings.people):
            raise InputError(f"there are only {len(ratings.people)} informants.", ("model", "cultures"))
        if len(model.candidates()) > 1 and "max_draws" not in inference.model_fields_set:
            inference = inference.model_copy(update={"max_draws": CANDIDATE_DRAWS})
        self._inference, rough = (
            inference,
            {count: rough_fit(ratings, count, inference.seed) for count in model.cultures},
        )
        self._models = {
            (cultures, free): ConsensusModel(ratings, rough[cultures], free, model.priors, inference.dtype)
            for cultures, free in model.candidates()
        }

    def audit(self) -> list[str]:
        ratings = self._ratings
        cells = len(np.unique(ratings.person.astype(int) * len(ratings.items) + ratings.item))
        unused = np.array(ratings.scales[ratings.reverse.argmin()])[
            np.bincount(ratings.code, minlength=ratings.categories[0]) == 0
        ]
        unrated = np.array(ratings.items)[np.bincount(ratings.item, minlength=len(ratings.items)) == 0]
        lines = {
            f"Repeated ratings, taken as independent: {len(ratings.code) - cells:,}": cells < len(ratings.code),
            f"Categories that nobody chose, whose thresholds rest on the prior: {listing(unused)}": len(unused),
            f"Items with no rating, whose truths rest on the prior: {listing(unrated)}": len(unrated),
        }
        return [*ratings.audit, *(line for line, applies in lines.items() if applies)]

    def _fit(self, cultures: int, free: bool, progress: Progress) -> Findings:
        ratings, model, seed = self._ratings, self._models[cultures, free], self._inference.seed
        outcome = run_engine(model.model(seed), self._inference, progress)
        draws = Draws.of(outcome.posterior)
        with progress.phase("predictive"):
            checks = run_checks(ratings, draws, self.options, seed)
        with progress.phase("diagnostics"):
            tables = make_tables(ratings, draws) | ({} if checks.scree is None else {"scree": checks.scree})
            criteria = _dic(ratings, draws, outcome)
        members = draws.membership.mean(0).sum(0)
        empty = [
            f"Culture {v + 1} is empty: its estimates are only the priors'. Fit fewer cultures."
            for v in np.flatnonzero(members < _EMPTY)
        ]
        record = {
            "priors": model.priors,
            "cultures": cultures,
            "difficulty": "free" if free else "fixed",
            "members": members.tolist(),
            "checks": {"cultures": checks.cultures, "difficulty": checks.difficulty},
            "warnings": empty,
        }
        verdict = replace(outcome.verdict, problems=[*disagreement(outcome.posterior), *outcome.verdict.problems])
        return Findings(
            replace(outcome, verdict=verdict, criteria=criteria), record, {"item": "item", "person": "person"}, tables
        )

    def run(self, progress: Progress) -> Findings:
        if len(self._models) == 1:
            return self._fit(*next(iter(self._models)), progress)
        rows, best = [], None
        for cultures, free in self._models:
            progress.say(
                f"Fitting {cultures} culture{'s' * (cultures > 1)}, with difficulty {'free' if free else 'fixed'}"
            )
            found = self._fit(cultures, free, progress)
            rows.append(row := _candidate(found))
            # Without the culture check, nothing would speak against too few cultures but DIC.
            fewest = cultures if row["culture check p"] is not None else np.inf
            rank = (0, fewest) if row["verdict"] == "adequate" else (1, not found.outcome.verdict.converged), row["dic"]
            if best is None or rank < best[0]:
                best = rank, found
        assert best is not None
        ((inadequate, _), _), found = best
        record = found.record | {"candidates": rows, "recommended": not inadequate}
        return found._replace(
            record=record,
            tables=(found.tables or {})
            | {"candidates": pd.DataFrame(rows).set_index("cultures").fillna(np.nan).infer_objects()},
        )


def disagreement(posterior: xr.Dataset) -> list[str]:
    if "membership" not in posterior:
        return []
    by_chain = posterior["membership"].mean("draw")
    people = posterior["person"].values[((by_chain.max("chain") - by_chain.min("chain")) > _DISAGREE).any("culture")]
    return [f"the chains found different partitions, and disagree on the culture of {listing(people)}"] * bool(
        len(people)
    )


def _dic(ratings: Ratings, draws: Draws, outcome: Outcome) -> dict[str, float]:
    """Given the informants' cultures, and averaged over their probabilities."""
    mean, row, at_mean = draws.mean(), outcome.summary.loc["deviance"], 0.0
    with full_precision():
        for v, membership in enumerate(mean.membership.T):
            each = jax.jit(log_prob)(ratings.code, *mean.by_rating(ratings, np.full(len(membership), v)))
            at_mean -= 2 * membership[ratings.person] @ np.asarray(each)
    p_d, mcse = row.estimate - at_mean, 2 * row.sd / np.sqrt(row.get("ess_bulk", len(draws.truth)))
    return {
        "dic": float(row.estimate + p_d),
        "p_d": float(p_d),
        "mean_deviance": float(row.estimate),
        "dic_mcse": float(mcse),
    }


def _candidate(found: Findings) -> dict[str, Any]:
    record, checks = found.record, found.record["checks"]
    faults = {
        "not converged": not found.outcome.verdict.converged,
        "an empty culture": min(record["members"]) < _EMPTY,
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
