"""A consensus model with its data: fitting it, checking it, and choosing among several."""

from dataclasses import replace
from functools import partial

import numpy as np
import xarray as xr

from lnr_jax.consensus.checks import Checker
from lnr_jax.consensus.comparison import EMPTY, Dic, recommend
from lnr_jax.consensus.draws import Draws
from lnr_jax.consensus.model import ConsensusModel
from lnr_jax.consensus.options import Consensus
from lnr_jax.consensus.raters import assess_raters, name_flagged
from lnr_jax.consensus.starts import rough_fit
from lnr_jax.consensus.tables import make_tables
from lnr_jax.data.options import Data
from lnr_jax.data.ratings import Ratings, read_ratings
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, listing
from lnr_jax.inference.checkpoints import Checkpoints
from lnr_jax.inference.engines import run_engine
from lnr_jax.inference.model import Model
from lnr_jax.inference.options import Inference
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.runtime import start_runtime
from lnr_jax.results.findings import Findings

CANDIDATE_DRAWS = 2500  # the default budget a chain in a comparison, where surplus cultures may never converge
_CLEAR_FAILURE = 6.0  # sds of an eigenvalue, which no further sampling will undo
_DISAGREE = 0.5  # between two chains' mean memberships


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
        self._table, self._ratings = table, (ratings := read_panel(table, data))
        self.options, self.data = model, data.model_copy(update={"person": ratings.person_column})
        if inference.method == "gibbs":
            raise InputError("gibbs is for the race. Use auto.", ("inference", "method"))
        if max(model.cultures) > len(ratings.people):
            raise InputError(f"there are only {len(ratings.people)} informants.", ("model", "cultures"))
        if len(model.candidates()) > 1 and "max_draws" not in inference.model_fields_set:
            inference = inference.model_copy(update={"max_draws": CANDIDATE_DRAWS})
        self._inference = inference
        rough = {count: rough_fit(ratings, count, inference.seed) for count in model.cultures}
        self._models = {
            (cultures, free): ConsensusModel(ratings, rough[cultures], free, model.priors, inference.dtype)
            for cultures, free in model.candidates()
        }

    def outline(self) -> xr.Dataset:
        """No parameter is named after a column."""
        return xr.Dataset()

    def model(self) -> Model:
        """The first candidate's."""
        return next(iter(self._models.values())).model()

    def audit(self) -> list[str]:
        ratings = self._ratings
        cells = len(np.unique(ratings.person.astype(int) * len(ratings.items) + ratings.item))
        labels = np.array(ratings.scales[ratings.reverse.argmin()])
        unused = labels[np.bincount(ratings.code, minlength=len(labels)) == 0]
        unrated = np.array(ratings.items)[np.bincount(ratings.item, minlength=len(ratings.items)) == 0]
        lines = {
            f"Repeated ratings, taken as independent: {len(ratings.code) - cells:,}": cells < len(ratings.code),
            f"Categories that nobody chose, whose thresholds rest on the prior: {listing(unused)}": len(unused),
            f"Items with no rating, whose truths rest on the prior: {listing(unrated)}": len(unrated),
        }
        return [*ratings.audit, *(line for line, applies in lines.items() if applies)]

    def _fit(
        self, cultures: int, free: bool, checker: Checker, dic: Dic, progress: Progress, checkpoints: Checkpoints
    ) -> Findings:
        if len(self._models) > 1:
            progress.say(f"Fitting cultures: {cultures}, difficulty: {'free' if free else 'fixed'}")
        ratings, model = self._ratings, self._models[cultures, free]
        abandon = partial(_is_out_of_the_running, checker) if len(self._models) > 1 else None
        outcome = run_engine(replace(model.model(), abandon=abandon), self._inference, progress, checkpoints)
        draws = Draws.of(outcome.posterior)
        with progress.phase("predictive"):
            checks = checker(draws)
        with progress.phase("diagnostics"):
            raters = assess_raters(ratings, draws)
            tables = make_tables(self._table, ratings, draws, raters)
            if checks.scree is not None:
                tables["scree"] = checks.scree
            criteria = dic(draws, outcome.summary.loc["deviance"])
        members = draws.membership.mean(0).sum(0)
        empty = [
            f"Culture {v + 1} is empty: its estimates are only the priors'. Fit fewer cultures."
            for v in np.flatnonzero(members < EMPTY)
        ]
        record = {
            "priors": model.priors,
            "cultures": cultures,
            "difficulty": "free" if free else "fixed",
            "members": members.tolist(),
            "checks": {"cultures": checks.cultures, "difficulty": checks.difficulty},
            "warnings": [*empty, *name_flagged(ratings, raters)],
        }
        verdict = replace(outcome.verdict, problems=[*disagreement(outcome.posterior), *outcome.verdict.problems])
        return Findings(
            replace(outcome, verdict=verdict, criteria=criteria), record, {"item": "item", "person": "person"}, tables
        )

    def run(self, progress: Progress, checkpoints: Checkpoints) -> Findings:
        with start_runtime() as runtime:
            with progress.phase("compile"):
                checker = Checker(self._ratings, self.options, self._inference.seed, runtime)
                dic = Dic(self._ratings, runtime)
            fits = (self._fit(cultures, free, checker, dic, progress, checkpoints) for cultures, free in self._models)
            return next(fits) if len(self._models) == 1 else recommend(fits)


def _is_out_of_the_running(checker: Checker, posterior: xr.Dataset) -> bool:
    draws = Draws.of(posterior)
    if draws.membership.mean(0).sum(0).min() < EMPTY:
        return True
    check = checker(draws).cultures
    return check["passed"] is False and check["z"] > _CLEAR_FAILURE


def disagreement(posterior: xr.Dataset) -> list[str]:
    if "membership" not in posterior:
        return []
    by_chain = posterior["membership"].mean("draw")
    people = posterior["person"].values[((by_chain.max("chain") - by_chain.min("chain")) > _DISAGREE).any("culture")]
    problem = f"the chains found different partitions, and disagree on the culture of {listing(people)}"
    return [problem] if len(people) else []
