"""A race model with its data: fitting it, and checking the fit."""

from typing import Any

from lnr_jax.data.options import Data
from lnr_jax.data.table import Table
from lnr_jax.errors import listing
from lnr_jax.inference.engines import run_engine
from lnr_jax.inference.options import Inference
from lnr_jax.inference.progress import Progress
from lnr_jax.race.autocorrelation import check_autocorrelation
from lnr_jax.race.model import RaceModel
from lnr_jax.race.options import Race
from lnr_jax.race.sweep import with_sweep
from lnr_jax.results.findings import Findings


class Study:
    def __init__(self, table: Table, data: Data, model: Race, inference: Inference) -> None:
        self._race = race = RaceModel(table, data, model, inference.precision)
        self._model, self._inference = with_sweep(race, conjugate=inference.method == "gibbs"), inference
        self.options, self.audit = race.options, race.audit
        self.data = data.model_copy(
            update={"person": race.trials.person.name, "stimulus": race.trials.stimulus or False}
        )

    def run(self, progress: Progress) -> Findings:
        race, model = self._race, self._model
        record: dict[str, Any] = {"formulas": race.formulas, "priors": race.priors}
        if model.sweep is not None and self._inference.method == "gibbs":
            record["conjugate"] = model.sweep.draws
            progress.say(f"Conjugate steps: {listing(model.sweep.draws) or 'none'}")
        outcome = run_engine(model, self._inference, progress)
        if race.series and race.trials.deadline is None:
            progress.say(
                "The autocorrelation is not checked, since that needs the deadlines of the answered trials too."
            )
        elif race.series:
            with progress.phase("predictive"):
                record["autocorrelation"] = check_autocorrelation(race, outcome.sites, self._inference.seed)
        return Findings(outcome, record, race.groupings)
