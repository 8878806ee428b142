"""The parts of the likelihood that are probabilities: trials with no response or a rounded time, and a window's mass.

They have few distinct times, so trials that share those and their parameters are evaluated once and counted.
"""

import math
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from lnr_jax.data.tiles import PackedDesign, Tiles, distinct
from lnr_jax.numerics.arrow import Values
from lnr_jax.race import density
from lnr_jax.race.contaminants import ContaminantTimes
from lnr_jax.race.likelihood import TrialParameters, stack_options
from lnr_jax.race.trials import Trials
from lnr_jax.race.withholding import log_answered_between, log_withheld
from lnr_jax.regression.parameter import Predictor

Ends = list[Float[np.ndarray, " trials"]]


class Event(NamedTuple):
    """The chance of no response by the first time, less that by any second time, plus that by any third."""

    times: list[Float[Values, "*trials"]]
    log_contaminant: Float[Values, "*trials"] | None
    available: list[Bool[Values, "*trials"]] | None

    @classmethod
    def of(
        cls, trials: Trials, rows: Int[np.ndarray, " chosen"], ends: Ends, other: ContaminantTimes | None, dtype: type
    ) -> Self:
        times, log_contaminant = np.stack([end[rows] for end in ends]), None
        if other is not None:
            answers = 1 - (trials.nogo is not None) / trials.offered[rows]
            mass = np.array([1, -1, 1])[: len(ends)] @ (1 - answers * other.cdf(times))
            with np.errstate(divide="ignore"):
                log_contaminant = np.log(np.maximum(mass, 0)).astype(dtype)
        available = None if trials.available is None else list(trials.available[:, rows])
        return cls(list(times.astype(dtype)), log_contaminant, available)

    def log_probability(self, parameters: TrialParameters, nogo: int | None) -> Float[Array, "*trials"]:
        times = jnp.stack(self.times).reshape(len(self.times), *[1] * (2 - self.times[0].ndim), *self.times[0].shape)
        arguments = times, *parameters.stacked(), stack_options(self.available)
        silent = density.log_survival(*arguments) if nogo is None else log_withheld(*arguments, nogo=nogo)
        log_mass, *others = jnp.unstack(silent)
        if others:  # the floor errs towards a lower likelihood
            fall = jnp.minimum(others[0] - log_mass, -(float(jnp.finfo(silent.dtype).tiny) ** 0.5))
            log_mass += jnp.log(-jnp.expm1(fall))
        if others[1:]:
            log_mass = jnp.logaddexp(log_mass, others[1])
        if parameters.rate is None or self.log_contaminant is None:
            return log_mass
        return density.contaminate(log_mass, parameters.rate, self.log_contaminant)


class Answer(NamedTuple):
    """The chance of a response within the interval that its recorded time stands for."""

    earliest: Float[Values, "*trials"]
    latest: Float[Values, "*trials"]
    response: Int[Values, "*trials"]
    log_contaminant: Float[Values, "*trials"] | None
    available: list[Bool[Values, "*trials"]] | None

    @classmethod
    def of(
        cls, trials: Trials, rows: Int[np.ndarray, " chosen"], ends: Ends, other: ContaminantTimes | None, dtype: type
    ) -> Self:
        times, log_contaminant = np.stack([end[rows] for end in ends]), None
        if other is not None:
            with np.errstate(divide="ignore"):
                log_contaminant = np.log(np.diff(other.cdf(times), axis=0)[0] / trials.offered[rows]).astype(dtype)
        earliest, latest = times.astype(dtype)
        available = None if trials.available is None else list(trials.available[:, rows])
        return cls(earliest, latest, trials.response[rows].astype(np.int8), log_contaminant, available)

    def log_probability(self, parameters: TrialParameters, nogo: int | None) -> Float[Array, "*trials"]:
        """A no-go accumulator is one more that lost."""
        log_mass = log_answered_between(*self[:3], *parameters.stacked(), stack_options(self.available))
        if parameters.rate is None or self.log_contaminant is None:
            return log_mass
        return density.contaminate(log_mass, parameters.rate, self.log_contaminant)


def window_ends(trials: Trials) -> Ends:
    """Return the times that make up the `Event` that a trial is kept."""
    assert (window := trials.window) is not None and (deadline := trials.deadline) is not None
    if trials.nogo is None:  # time-outs inside the window stay, so that it is open above
        return [np.minimum(window.low, deadline), np.where(window.high < deadline, window.high, np.inf)]
    return [np.minimum(window.low, deadline), np.minimum(window.high, deadline), deadline]


class Tally(NamedTuple):
    event: Event | Answer
    power: Float[Values, " cells"]  # of its probability in the likelihood
    person: Int[Values, " cells"]
    designs: dict[str, PackedDesign]


def make_tallies(
    trials: Trials, predictors: dict[str, Predictor], other: ContaminantTimes | None, dtype: type
) -> dict[str, Tally]:
    def tally(kind: type[Event | Answer], rows: np.ndarray, ends: Ends, sign: int) -> Tally:
        keys = [trials.person.codes, *ends, *([] if trials.available is None else trials.available)]
        if kind is Answer:
            keys.append(trials.response + 1)
        first, cell = distinct([slot for x in predictors.values() for slot in x.slots], keys, rows)
        step = 2 ** max(4, math.floor(math.log2(len(first))) - 2)  # few sizes, so that replicates share a compilation
        counts = np.bincount(cell, minlength=len(first := np.pad(first, (0, -len(first) % step), "edge")))
        tiles = Tiles.singly(first)
        designs = {name: tiles.pack(x.slots, x.basis, dtype) for name, x in predictors.items()}
        event, person = kind.of(trials, first, ends, other, dtype), trials.person.codes[first].astype(np.int32)
        return Tally(event, sign * counts.astype(float), person, designs)

    late = np.flatnonzero(trials.response < 0)
    tallies = {}
    if len(late):
        tallies["unanswered"] = tally(Event, late, [trials.rt], 1)
    if trials.window:
        tallies["window"] = tally(Event, np.arange(len(trials.rt)), window_ends(trials), -1)
    if trials.rounding:
        tallies["rounded"] = tally(Answer, np.flatnonzero(trials.response >= 0), list(trials.intervals), 1)
    return tallies
