"""A fitted race beside its trials."""

import math
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Array, Float, Int

from lnr_jax.data.design import Variables
from lnr_jax.data.labels import Factor
from lnr_jax.data.options import Data
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, listing
from lnr_jax.machine import require_memory
from lnr_jax.race.checks import RaceChecks
from lnr_jax.race.contaminants import ContaminantTimes
from lnr_jax.race.deadlines import infer_deadlines
from lnr_jax.race.defaults import LINKS
from lnr_jax.race.draws import Recorder
from lnr_jax.race.likelihood import TrialParameters, log_likelihood
from lnr_jax.race.options import Race
from lnr_jax.race.series import read_series
from lnr_jax.race.splits import formula_splits
from lnr_jax.race.tallies import Answer, Event, window_ends
from lnr_jax.race.trials import race_variables, read_trials
from lnr_jax.regression.fitted import FittedFormula
from lnr_jax.results.adequacy import Check
from lnr_jax.results.fitted import Fitted, Pointwise, Section, draw_count, in_pieces, thinned
from lnr_jax.results.result import Result

OFTEN = 0.05  # a contaminant rate
NEAR_ZERO = 0.1  # of the typical person's shift
_SUMMARY_DRAWS = 400
_LIMIT_FACTOR = 2  # times the 99% quantile, rounded up to one digit

Formulas = dict[str, FittedFormula]

_log_answered = jax.jit(log_likelihood)


@partial(jax.jit, static_argnums=2)
def _log_event(event: Event | Answer, parameters: TrialParameters, nogo: int | None) -> Array:
    return event.log_probability(parameters, nogo)


class FittedModel(Fitted):
    unit = "trial"
    left_out = "one trial, predicted from the same person's other trials and from everyone else's"

    def __init__(self, result: Result, table: Table, data: Data, options: Race) -> None:
        super().__init__(result)
        self.table, self.data, self.options = table, data, options
        self.trials = trials = read_trials(table, data, options)
        self.variables = race_variables(table, trials, data, options)
        density = self.run["priors"].get("contaminant density")
        self.contaminant = ContaminantTimes(density, trials.timed) if density else None
        options_in_order = {"description": f"counted from 0 among {', '.join(trials.accumulators)}; -1 for none"}
        self.observed = xr.Dataset(
            {
                "rt": (self.unit, trials.timed.astype(np.float32), {"description": "seconds; a time-out's deadline"}),
                "response": (self.unit, trials.response.astype(np.int8), options_in_order),
            },
            {self.unit: table.frame.index.to_numpy(np.int32)},
        )

    def identity(self) -> pd.DataFrame:
        trials = self.trials
        return pd.DataFrame({
            "person": pd.Categorical.from_codes(trials.person.codes, trials.person.levels),
            "response": pd.Categorical.from_codes(trials.response, trials.accumulators),
            "rt": trials.rt.round(6),
            "resolution": trials.rounding.step if trials.rounding else 0.0,
            "window's start": trials.window.low.round(6) if trials.window else 0.0,
            "window's end": trials.window.high.round(6) if trials.window else np.inf,
        })  # fmt: skip

    def formulas(self, draws: xr.Dataset, variables: Variables | None = None, *, without: str = "") -> Formulas:
        return {
            name: FittedFormula(name, LINKS[name], text, variables or self.variables, draws)
            for name, text in self.run["formulas"].items()
            if name != without
        }

    @cached_property
    def summarised(self) -> Formulas:
        """Under enough draws for a picture."""
        return self.formulas(thinned(self.posterior, _SUMMARY_DRAWS))

    @cached_property
    def factors(self) -> dict[str, Factor]:
        """The formulas' factors that vary by trial, other than the person."""
        found = {name: factor for formula in self.summarised.values() for name, factor in formula.factors.items()}
        return {name: factor for name, factor in found.items() if name != self.trials.person.name}

    @cached_property
    def deadlines(self) -> tuple[Float[np.ndarray, " trials"], bool]:
        """Each trial's, and whether they can be trusted where the data give only the time-outs'."""
        trials = self.trials
        if trials.deadline is not None:
            return trials.deadline, True
        few_valued = [x.codes for x in formula_splits(self) if x.centres is None or len(x.levels) == 2]
        return infer_deadlines(trials.rt, trials.response < 0, trials.person.codes, few_valued)

    def inherited_variance(self, draws: xr.Dataset) -> Float[np.ndarray, "#options trials draws"]:
        """Under AR(1), what the trials before each one add to the variance of its log finishing times."""
        require_memory(
            12 * self.size * draw_count(draws) * len(self.trials.accumulators), "AR(1) predictions", "Fit fewer people."
        )
        series = read_series(self.table, self.data, self.trials.person)
        assert series is not None
        variance = self.formulas(draws)["sigma"](np.arange(self.size)) ** 2
        for i, rho in enumerate(draws["rho"].values.ravel()):
            variance[..., i] = series.inherited_variance(variance[..., i].T, float(rho)).T
        return variance

    @cached_property
    def time_limit(self) -> float:
        """The seconds up to which a time counts in a mean, since a long pause or a heavy tail would swamp it."""
        limit = _LIMIT_FACTOR * np.quantile(self.trials.rt[self.trials.response >= 0], 0.99)
        unit = 10.0 ** math.floor(math.log10(limit))
        return round(math.ceil(limit / unit) * unit, 9)

    def by_option(self, values: dict[str, Any]) -> TrialParameters:
        return TrialParameters.of(values, len(self.trials.accumulators))

    def replicate(self, draws: xr.Dataset, rng: np.random.Generator) -> dict[str, np.ndarray]:
        series = read_series(self.table, self.data, self.trials.person) if self.options.ar1 else None
        record = Recorder(replace(self.trials, deadline=self.deadlines[0]), series, self.contaminant)
        rows = np.arange(self.size)
        with np.errstate(over="ignore"):  # a prior's draws can be wild
            values = {name: np.moveaxis(x(rows), 2, 0).copy() for name, x in self.formulas(draws).items()}
        rt, response = (np.empty((draw_count(draws), self.size), dtype) for dtype in (np.float32, np.int8))
        for i in range(len(rt)):
            rho = float(draws["rho"].values.flat[i]) if series else None
            rt[i], response[i] = record(self.by_option({name: x[i] for name, x in values.items()}), rho, rng)
        return {"rt": rt if self.trials.nogo is None else np.where(response < 0, np.nan, rt), "response": response}

    @property
    def person_labels(self) -> list[str]:
        return self.trials.person.levels

    def checks(self, sets: dict[str, np.ndarray]) -> list[Check]:
        if not self.deadlines[1]:
            raise InputError("the deadline varies, and is known only for time-outs. Give its column in data.deadline.")
        return list(RaceChecks(self, sets["rt"], sets["response"]))

    def pointwise(self, draws: xr.Dataset) -> Pointwise:
        trials, formulas, late = self.trials, self.formulas(draws), self.trials.response < 0
        observed, every = trials.observed(self.contaminant, np.float32), np.arange(self.size)
        rounded = trials.rounding and Answer.of(trials, every, list(trials.intervals), self.contaminant, np.float32)
        silence = Event.of(trials, every, [trials.rt], self.contaminant, np.float32) if late.any() else None
        kept = trials.window and Event.of(trials, every, window_ends(trials), self.contaminant, np.float32)

        def evaluate(answered: bool, rows: Int[np.ndarray, " piece"]) -> Float[Array, "piece draws"]:
            parameters = self.by_option({name: formula(rows) for name, formula in formulas.items()})
            own, event, window = jax.tree.map(
                lambda x: x[rows, None], (observed, rounded if answered else silence, kept)
            )
            value = _log_answered(own, parameters) if event is None else _log_event(event, parameters, trials.nogo)
            return value if window is None else value - _log_event(window, parameters, trials.nogo)

        cost = draw_count(draws) * (len(trials.accumulators) // 2 or 1)
        quadrature = 1 if trials.nogo is None and not rounded else 40
        answers = in_pieces(every[~late], cost * (quadrature if kept or rounded else 1), partial(evaluate, True))
        return answers + in_pieces(every[late], cost * quadrature, partial(evaluate, False))

    def model_in_words(self) -> str:
        trials, formulas = self.trials, self.run["formulas"]
        links = {
            "mu": "mean log finishing time",
            "sigma": "its sd",
            "shift": "shift",
            "contaminant_rate": "contaminant rate",
        }
        sentences = {
            f"We fitted a lognormal race (Rouder et al., doi 10.1007/s11336-013-9396-3) with the accumulators "
            f"{listing(trials.accumulators)} to {self.size:,} trials of {len(trials.person.levels):,} people, with "
            "times in seconds.": True,
            f"Its formulas were: {'; '.join(f'{links[name]} ~ {text.strip()}' for name, text in formulas.items())}. "
            "The sd and the shift have a log link, and any rate a logit link.": True,
            "A share of trials were modelled as contaminants, with a random response and a time from the contaminant "
            "density.": self.contaminant,
            f"These people had no effects of their own on the sd: {listing(self.options.usual_sigma or [], 50)}.": (
                self.options.usual_sigma
            ),
            "Each accumulator's residuals followed an AR(1) process over trials.": self.options.ar1,
            f"The {(trials.response < 0).sum():,} time-outs were censored at their deadline.": self.data.timeout
            and not self.data.nogo,
            f"A withheld response was a win of {self.data.nogo}, or no finish, by the deadline.": self.data.nogo,
            "Times were trimmed to a window, and the likelihood was truncated to it.": trials.window,
            "The times had been rounded, so each counted as an interval.": trials.rounding,
            "Only the options offered on a trial took part in its race.": trials.available is not None,
        }
        return " ".join(text for text, applies in sentences.items() if applies)

    def by_person(self, name: str) -> Float[np.ndarray, "draws people"] | None:
        """A shift or a rate, at the mean of each person's trials on the link's scale; None if all have the same."""
        if (formula := self.summarised.get(name)) is None or self.trials.person.name not in formula.factors:
            return None
        return formula.natural(formula.mean(self.trials.person.codes)).T

    def unusual_people(self) -> pd.DataFrame:
        """Who guesses often, and whose shift presses against zero."""
        people = pd.DataFrame(index=pd.Index(self.trials.person.levels, name="person")).assign(why="")
        if (rate := self.by_person("contaminant_rate")) is not None:
            people["contaminant rate"] = rate.mean(0)
            people.loc[np.median(rate, 0) > OFTEN, "why"] = "guesses often"
        if (shift := self.by_person("shift")) is not None:
            people["shift, ms"], people["its lower limit"] = 1000 * shift.mean(0), 1000 * np.quantile(shift, 0.025, 0)
            pressed = people["its lower limit"] < NEAR_ZERO * people["shift, ms"].median()
            people.loc[pressed, "why"] = (people.why[pressed] + "; shift near zero").str.removeprefix("; ")
        fastest = (
            pd.Series(np.where(self.trials.response < 0, np.nan, self.trials.rt))
            .groupby(self.trials.person.codes)
            .min()
        )
        people = people.assign(**{"fastest, ms": 1000 * fastest.to_numpy()})[people.why != ""]
        return people if rate is None else people.sort_values("contaminant rate", ascending=False)

    def sections(self) -> list[Section]:
        from lnr_jax.race.conditions import report_sections

        text = (
            f"People with a contaminant rate above {OFTEN:.0%}, or whose shift may be under {NEAR_ZERO:.0%} of the "
            "typical person's, which usually means that fast guesses have dragged it down"
        )
        people = self.unusual_people()
        unusual = Section(
            "People to look at", f"{text}{'.' if len(people) else ': none.'}", people if len(people) else None
        )
        by_person = any(self.by_person(name) is not None for name in ("shift", "contaminant_rate"))
        return [*report_sections(self), *[unusual] * by_person]
