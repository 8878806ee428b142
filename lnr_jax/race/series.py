"""Trials in the order in which they were run, with the gaps and restarts between them."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.linalg.lapack import dtbtrs

from lnr_jax.data.expressions import evaluate
from lnr_jax.data.labels import Factor
from lnr_jax.data.options import Data
from lnr_jax.data.syntax import parse
from lnr_jax.data.table import Table
from lnr_jax.data.tiles import combine
from lnr_jax.errors import InputError, blame

_FORGOTTEN = 2**16 - 1  # a longer gap counts as this long


@dataclass(frozen=True)
class Series:
    """Every person's series, end to end."""

    trial: Int[np.ndarray, " trials"]  # the row at each place
    steps: Int[np.ndarray, " trials"]  # since the trial before, or since just before the series began
    linked: Bool[np.ndarray, " trials"]  # false where a series starts

    @classmethod
    def unlinked(cls, trial: Int[np.ndarray, " trials"]) -> Self:
        return cls(trial, np.ones(len(trial), int), np.zeros(len(trial), bool))

    def audit(self) -> str:
        gaps = self.steps[self.steps > 1]
        missing = f"{(gaps - 1).sum():,} trials missing in {len(gaps):,} gaps" if len(gaps) else "no gaps"
        return f"Order: {(~self.linked).sum():,} series, with {missing}"

    def carry(self, noise: Float[np.ndarray, "trials options"], rho: float) -> Float[np.ndarray, "trials options"]:
        """AR(1) residuals from each row's own noise. The trials of a gap are taken to have the next one's sigma."""
        power = np.power(rho, np.arange(self.steps.max() + 1))[self.steps]
        return self._accumulate(noise, np.sqrt((1 - power**2) / (1 - rho**2)), power)

    def inherited_variance(
        self, variance: Float[np.ndarray, "trials options"], rho: float
    ) -> Float[np.ndarray, "trials options"]:
        """The variance of `carry`'s residuals, less the given variance of each row's own noise."""
        power = np.power(rho**2, np.arange(self.steps.max() + 1))[self.steps]
        return np.maximum(self._accumulate(variance, (1 - power) / (1 - rho**2), power) - variance, 0)

    def _accumulate(
        self, terms: Float[np.ndarray, "trials options"], scale: np.ndarray, link: np.ndarray
    ) -> Float[np.ndarray, "trials options"]:
        """Return each row's term times `scale`, plus the result before it times `link`.

        Those two are in series order.
        """
        bands = np.stack([np.ones(len(link)), -np.roll(link * self.linked, -1)])
        sums = np.empty(terms.shape)
        sums[self.trial] = dtbtrs(bands, terms[self.trial] * scale[:, None], uplo="L", diag="U")[0]
        return sums


def _trials_before(table: Table, options: Data, person: Factor) -> Float[np.ndarray, " trials"]:
    """How far each row is into its series. Rows that were left out count: their trials took place."""
    frames = [frame.loc[:, ~frame.columns.duplicated()] for frame in (table.frame, *table.dropped.values())]
    whole = replace(table, frame=pd.concat(frames))
    for name, expression in options.derive.items():
        with suppress(InputError):  # a row may have been left out for lacking what this needs
            whole.frame[name] = evaluate(parse(expression), whole, strict=True)
    series = combine([whole.texts(column)[0] for column in (person.name, *options.block)])
    numbers = pd.Series(np.ceil(whole.numbers_or_nan(options.order or "")))
    return (numbers - numbers.groupby(series).transform("min")).to_numpy()[: len(table)]


def read_series(table: Table, options: Data, person: Factor) -> Series | None:
    if options.order is None:
        if options.block:
            raise InputError("blocks restart the order of the trials, so name data.order too.", ("data", "block"))
        return None
    with blame("data", "block"):
        series = combine([person.codes, *(table.factor(column).codes for column in options.block)])
    with blame("data", "order"):
        numbers, remedy = table.numbers(options.order), "Name a column that counts the trials: 1, 2, 3 and so on."
        table.refuse(options.order, numbers % 1 != 0, "is not a whole number", remedy)
        repeated = pd.DataFrame({"series": series, "number": numbers}).duplicated().to_numpy()
        advice = "If the count restarts, name the columns at which it does, such as session and block, in data.block."
        table.refuse(options.order, repeated, "is the number of an earlier trial of the same person", advice)
        trial = np.lexsort([numbers, series])
        linked = np.diff(series[trial], prepend=-1) == 0
        since_last = np.diff(numbers[trial], prepend=0)
        since_start = _trials_before(table, options, person)[trial] + 1
        steps = np.where(linked, since_last, since_start)
        if not (linked & (steps == 1)).any():
            raise InputError(f"no two trials are consecutive in column {options.order!r}. {remedy}")
    return Series(trial, np.minimum(steps, _FORGOTTEN).astype(int), linked)
