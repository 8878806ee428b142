"""A threshold model with its data: choosing the engine, fitting, and scoring."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from lnr_jax.data.options import Data
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, listing
from lnr_jax.inference import mml
from lnr_jax.inference.ascent import Marginal
from lnr_jax.inference.checkpoints import Checkpoints
from lnr_jax.inference.integration import Scores
from lnr_jax.inference.model import Model
from lnr_jax.inference.options import Inference
from lnr_jax.inference.outcome import Outcome
from lnr_jax.inference.progress import Progress
from lnr_jax.results.findings import Findings
from lnr_jax.thresholds import scores
from lnr_jax.thresholds.coordinates import Coordinates
from lnr_jax.thresholds.likelihood import Likelihood, Parameters
from lnr_jax.thresholds.options import Thresholds
from lnr_jax.thresholds.questionnaire import Questionnaire
from lnr_jax.thresholds.screening import screen
from lnr_jax.thresholds.variables import name_parameters

AUTO_MAX_SIZE = 1500  # parameters; the cost of mml grows with their square


class Study:
    def __init__(self, table: Table, data: Data, model: Thresholds, inference: Inference) -> None:
        self._questionnaire = questionnaire = Questionnaire(table, data, model)
        self._inference, self.options = inference, questionnaire.options
        # The names of the people that a frequency counts are ours, and new people need no such column.
        self.data = data if data.weights else data.model_copy(update={"person": questionnaire.ratings.person_column})
        self._loadings, self._warnings = screen(questionnaire)
        self._coordinates = Coordinates(questionnaire, self._loadings)
        self._by_mml, self._remarks = self._choose_engine()
        if not self._by_mml:
            from lnr_jax.thresholds.model import ThresholdModel  # only now, since NumPyro is slow to import

            self._model = ThresholdModel(questionnaire, inference.dtype)

    def _choose_engine(self) -> tuple[bool, list[str]]:
        """Whether it is `mml`, and what to say of the choice."""
        method, undefined = self._inference.method, ~self._coordinates.defined.midpoint
        needs_priors = undefined.any() and self.options.variant in ("stm", "grddm")
        no_midpoint = (
            f"categories that nobody chose leave {listing(np.array(self._questionnaire.items)[undefined])} without a "
            "finite midpoint for the style to act around"
        )
        if method == "mml" and needs_priors:
            remedy = "Use hmc, whose priors give them one, or list them in data.ignore."
            raise InputError(f"{no_midpoint}. {remedy}", ("inference", "method"))
        if self._questionnaire.ratings.weight is not None:
            if method not in ("auto", "mml") or self.options.priors:
                raise InputError("sampling weights need mml, which takes no priors.", ("data", "weights"))
            if needs_priors:
                raise InputError(f"{no_midpoint}. With sampling weights, list them in data.ignore.")
            return True, []
        if method == "mml" and self.options.priors:
            return True, ["Maximum likelihood uses no priors"]
        if method != "auto":
            return method == "mml", []
        reasons = {
            "the model has priors": self.options.priors,
            no_midpoint: needs_priors,
            f"the model has more than {AUTO_MAX_SIZE:,} parameters": len(self._coordinates.start) > AUTO_MAX_SIZE,
        }
        remarks = [f"The engine is MCMC, since {reason}" for reason, applies in reasons.items() if applies]
        return not remarks, remarks

    def audit(self) -> list[str]:
        return [*self._questionnaire.audit(), *self._warnings, *self._remarks]

    def outline(self) -> xr.Dataset:
        start = self._coordinates.parameters(self._coordinates.start[None, None])
        with np.errstate(all="ignore"):
            return name_parameters(self._questionnaire, None, start)

    def model(self) -> Model | Marginal:
        return self.marginal()[0] if self._by_mml else self._model.model(self._loadings)

    def marginal(self) -> tuple[Marginal, np.ndarray]:
        """Return the model for `mml`, where people who answered alike count as one, and each one's place in it."""
        questionnaire, coordinates = self._questionnaire, self._coordinates
        first, pattern = questionnaire.patterns()
        weight, answered = questionnaire.ratings.weight, questionnaire.answers > 0
        model = Marginal(
            questionnaire.likelihood(questionnaire.chosen > 0),
            questionnaire.people(first),
            np.bincount(pattern, answered if weight is None else answered * weight),
            coordinates.start,
            coordinates.groups,
            coordinates.parameters,
            partial(name_parameters, questionnaire, coordinates.defined),
            None if self.options.variant == "grm" else "style_variance",
            None if weight is None else np.bincount(pattern, answered * weight**2),
        )
        return model, pattern

    def run(self, progress: Progress, checkpoints: Checkpoints) -> Findings:
        questionnaire = self._questionnaire
        estimate = self._maximise if self._by_mml else self._sample
        outcome, likelihood, parameters, people, record = estimate(progress, checkpoints)
        record |= {
            "reliability": scores.reliability(questionnaire, people),
            "scoring": scores.scoring_record(questionnaire, likelihood, parameters),
        }
        return Findings(outcome, record, {"item": "item"}, {"person": scores.score_table(questionnaire, people)})

    def _maximise(self, progress: Progress, checkpoints: Checkpoints) -> tuple[Outcome, Any, Parameters, Scores, dict]:
        (model, pattern), questionnaire = self.marginal(), self._questionnaire
        found = mml.estimate_one(model, self._inference, progress, checkpoints)
        warnings, items = list(self._warnings), np.array(questionnaire.items)
        lacking = np.argwhere(questionnaire.exists[1:].T & ~self._coordinates.defined.threshold)
        if len(lacking):
            warnings.append(
                f"These thresholds are infinite, and cannot be estimated: "
                f"{listing((f'{items[j]} ({k + 1})' for j, k in lacking), 30)}. What depends on them is left out."
            )
        if (negative := found.parameters.slope < 0).any():
            warnings.append(f"The discrimination of {listing(items[negative])} is negative. Check data.reverse.")
        people = Scores(*(x[:, pattern] for x in found.scores))
        return found.outcome, model.conditional, found.parameters, people, {"warnings": warnings}

    def _sample(
        self, progress: Progress, checkpoints: Checkpoints
    ) -> tuple[Outcome, Likelihood, Parameters, Scores, dict]:
        from lnr_jax.inference.engines import run_engine
        from lnr_jax.thresholds.program import parameters_in

        model = self._model
        outcome = run_engine(model.model(self._loadings), self._inference, progress, checkpoints)
        parameters = parameters_in(outcome.means)
        with progress.phase("scoring"):
            modes = scores.integrate(self._questionnaire, model.likelihood, parameters, self._inference)[2:]
            people = Scores(*scores.from_draws(outcome.posterior), *modes)
        return outcome, model.likelihood, parameters, people, {"warnings": self._warnings, "priors": model.priors}
