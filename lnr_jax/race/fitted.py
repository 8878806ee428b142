"""A fitted race: replicating and scoring its trials, and describing it."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Array, Float, Int

from lnr_jax.errors import InputError, listing
from lnr_jax.machine import require_memory
from lnr_jax.race.checks import RaceChecks
from lnr_jax.race.deadlines import infer_deadlines
from lnr_jax.race.draws import Recorder
from lnr_jax.race.formulas import FittedTrials
from lnr_jax.race.likelihood import TrialParameters, log_likelihood
from lnr_jax.race.series import read_series
from lnr_jax.race.splits import formula_splits
from lnr_jax.race.tallies import Answer, Event, window_ends
from lnr_jax.results.adequacy import Check
from lnr_jax.results.fitted import Pointwise, Section, draw_count, in_pieces

OFTEN = 0.05  # a contaminant rate
NEAR_ZERO = 0.1  # of the typical person's shift

_log_answered = jax.jit(log_likelihood)


@partial(jax.jit, static_argnums=2)
def _log_event(event: Event | Answer, parameters: TrialParameters, nogo: int | None) -> Array:
    return event.log_probability(parameters, nogo)


class FittedRace(FittedTrials):
    @property
    def why_no_pointwise(self) -> str:
        if self.options.ar1:
            return "it has AR(1) residuals. Judge it by the interval of rho and by the autocorrelation check"
        return ""

    @cached_property
    def deadlines(self) -> tuple[Float[np.ndarray, " trials"], bool]:
        """Each trial's deadline, and whether they can be trusted where the data give only the time-outs'."""
        trials = self.trials
        if trials.deadline is not None:
            return trials.deadline, True
        few_valued = [x.codes for x in formula_splits(self) if x.centres is None or len(x.levels) == 2]
        return infer_deadlines(trials.rt, trials.response < 0, trials.person.codes, few_valued)

    def inherited_variance(self, draws: xr.Dataset) -> Float[np.ndarray, "#options trials draws"]:
        """Return what earlier trials add to the variance of each one's log finishing times, under AR(1)."""
        require_memory(
            12 * self.size * draw_count(draws) * len(self.trials.accumulators), "AR(1) predictions", "Fit fewer people."
        )
        series = read_series(self.table, self.data, self.trials.person)
        assert series is not None
        variance = self.formulas(draws)["sigma"](np.arange(self.size)) ** 2
        for i, rho in enumerate(draws["rho"].values.ravel()):
            variance[..., i] = series.inherited_variance(variance[..., i].T, float(rho)).T
        return variance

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

    def people_sections(self) -> list[Section]:
        """Return the report's list of unusual people, if people have shifts or contaminant rates of their own."""
        if all(self.by_person(name) is None for name in ("shift", "contaminant_rate")):
            return []
        text = (
            f"People with a contaminant rate above {OFTEN:.0%}, or whose shift may be under {NEAR_ZERO:.0%} of the "
            "typical person's, which usually means that fast guesses have dragged it down"
        )
        people = self.unusual_people()
        if people.empty:
            return [Section("People to look at", f"{text}: none.")]
        return [Section("People to look at", f"{text}.", people)]
