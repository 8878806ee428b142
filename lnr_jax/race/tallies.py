"""The parts of the likelihood that are probabilities: trials with no response, and the mass inside a window.

They do not depend on a trial's time, so trials that share their parameters are evaluated once and counted.
"""

from collections.abc import Callable
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from lnr_jax.data.design import Slot
from lnr_jax.data.tiles import PackedDesign, Tiles
from lnr_jax.numerics.arrow import Values
from lnr_jax.race import density
from lnr_jax.race.likelihood import TrialParameters, stack_options
from lnr_jax.race.trials import Trials
from lnr_jax.race.withholding import log_withheld


class Tally(NamedTuple):
    """An event whose probability is the first of `times`' chances of no response, less the second, plus the third."""

    times: Float[Values, "ends cells"]
    log_contaminant: Float[Values, " cells"] | None  # of the event
    power: Float[Values, " cells"]  # of that probability in the likelihood
    person: Int[Values, " cells"]
    available: list[Bool[Values, " cells"]] | None
    designs: dict[str, PackedDesign]

    @classmethod
    def of(
        cls, trials: Trials, rows: Int[np.ndarray, " chosen"], times: list[Float[np.ndarray, " trials"]], sign: int,
        slots: dict[str, list[Slot]], contaminant_cdf: Callable | None, dtype: type,
    ) -> Self:  # fmt: skip
        keys = [trials.person.codes, *times, *([] if trials.available is None else trials.available)]
        tiles, counts = Tiles.distinct([slot for own in slots.values() for slot in own], keys, rows)
        first, log_contaminant = tiles.trial[0], None
        ends = np.stack([time[first] for time in times])
        if contaminant_cdf is not None:
            answers = 1 - (trials.nogo is not None) / trials.offered[first]
            mass = np.array([1, -1, 1])[: len(ends)] @ (1 - answers * contaminant_cdf(ends))
            with np.errstate(divide="ignore"):
                log_contaminant = np.log(np.maximum(mass, 0)).astype(dtype)
        return cls(
            ends.astype(dtype),
            log_contaminant,
            sign * counts.astype(float),
            trials.person.codes[first].astype(np.int32),
            None if trials.available is None else list(trials.available[:, first]),
            {name: tiles.pack(own, dtype) for name, own in slots.items()},
        )

    def log_terms(self, parameters: TrialParameters, nogo: int | None) -> Float[Array, " cells"]:
        arguments = self.times, *parameters.stacked(), stack_options(self.available)
        silent = density.log_survival(*arguments) if nogo is None else log_withheld(*arguments, nogo=nogo)
        log_mass, *others = jnp.unstack(silent)
        if others:  # the floor errs towards a lower likelihood
            fall = jnp.minimum(others[0] - log_mass, -(jnp.finfo(silent.dtype).tiny ** 0.5))
            log_mass += jnp.log(-jnp.expm1(fall))
        if others[1:]:
            log_mass = jnp.logaddexp(log_mass, others[1])
        if parameters.rate is not None and self.log_contaminant is not None:
            log_mass = density.contaminate(log_mass, parameters.rate, self.log_contaminant)
        return self.power * jnp.ravel(log_mass).astype(float)


def make_tallies(
    trials: Trials, slots: dict[str, list[Slot]], contaminant_cdf: Callable | None, dtype: type
) -> dict[str, Tally]:
    events = {}
    if len(late := np.flatnonzero(trials.response < 0)):
        events["unanswered"] = late, [trials.rt], 1
    if (window := trials.window) is not None:
        deadline = np.inf if trials.deadline is None else trials.deadline
        if trials.nogo is None:  # time-outs inside the window stay, so that it is open above
            ends = [np.minimum(window.low, deadline), np.where(window.high < deadline, window.high, np.inf)]
        else:
            ends = [np.minimum(end, deadline) for end in (*window, np.full(len(trials.rt), np.inf))]
        events["window"] = np.arange(len(trials.rt)), ends, -1
    return {name: Tally.of(trials, *event, slots, contaminant_cdf, dtype) for name, event in events.items()}
