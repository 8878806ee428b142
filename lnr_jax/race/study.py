"""A race model with its data: fitting it, and checking the fit."""

from typing import Any

import numpy as np
import xarray as xr

from lnr_jax.data.options import Data
from lnr_jax.data.table import Table
from lnr_jax.errors import listing
from lnr_jax.inference.checkpoints import Checkpoints
from lnr_jax.inference.engines import run_engine
from lnr_jax.inference.model import Model
from lnr_jax.inference.options import Inference
from lnr_jax.inference.progress import Progress
from lnr_jax.race.audit import audit_trials
from lnr_jax.race.autocorrelation import check_autocorrelation
from lnr_jax.race.model import RaceModel, refuse_sweep
from lnr_jax.race.options import Race
from lnr_jax.race.sweep import with_sweep
from lnr_jax.regression.linear import Linear
from lnr_jax.regression.undetermined import undetermined
from lnr_jax.results.findings import Findings


class Study:
    def __init__(self, table: Table, data: Data, model: Race, inference: Inference) -> None:
        conjugate = inference.method == "gibbs"  # whose steps take each group term on its own
        self._race = race = RaceModel(table, data, model, inference.precision, joint=not conjugate)
        if conjugate:
            refuse_sweep(race.trials, "gibbs", ("inference", "method"))
        self._model, self._inference = with_sweep(race, conjugate=conjugate), inference
        self.options = race.options
        self._facts, self._doubts = audit_trials(table, data, race.trials)
        if model.usual_sigma is None and (hasty := race.options.usual_sigma):
            self._facts.append(
                f"People who often answered before they can have seen the stimulus: {listing(hasty)}. They keep the "
                "population's sigma (model.usual_sigma), so that the race does not chase those times"
            )
        self.data = race.resolved(data)

    def outline(self) -> xr.Dataset:
        return self._race.outline()

    def model(self) -> Model:
        return self._model

    def audit(self) -> list[str]:
        series = self._race.series
        return [
            *self._facts,
            *([series.audit()] if series else []),
            *(f"Formula for {name}: {text.strip()}" for name, text in self._race.formulas.items()),
            *self._race.predictor_audit,
            *(f"Warning: {doubt}" for doubt in self._doubts),
        ]

    def _resting_on_priors(self) -> list[str]:
        """An accumulator that never wins is known only to be slow enough."""
        mu, choice = self._race.predictors["mu"], self._race.trials.choice
        assert isinstance(mu, Linear)
        return undetermined(mu, choice[choice >= 0], np.flatnonzero(choice >= 0))

    def run(self, progress: Progress, checkpoints: Checkpoints) -> Findings:
        race, model = self._race, self._model
        record: dict[str, Any] = {"formulas": race.formulas, "priors": race.priors, "warnings": self._doubts}
        if model.sweep is not None and self._inference.method == "gibbs":
            record["conjugate"] = model.sweep.draws
            progress.say(f"Conjugate steps: {listing(model.sweep.draws) or 'none'}")
        outcome = run_engine(model, self._inference, progress, checkpoints)
        with progress.phase("diagnostics"):
            record["rest_on_priors"] = self._resting_on_priors()
        if race.series and (race.trials.deadline is None or race.trials.nogo is not None):
            progress.say("The autocorrelation is not checked, since that needs a time or a deadline on every trial.")
        elif race.series:
            with progress.phase("predictive"):
                record["autocorrelation"] = check_autocorrelation(race, outcome.sites, self._inference.seed)
        return Findings(outcome, record, race.groupings)
