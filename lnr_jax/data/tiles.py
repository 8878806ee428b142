"""Trials that share their coefficients, packed side by side.

A tile is a column of `width` trials. Coefficients are gathered once a tile and broadcast down it, so the
hot path neither gathers nor scatters per trial unless every trial is a cell of its own.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int

from lnr_jax.data.design import Slot
from lnr_jax.numerics.arrow import Values

MAX_WIDTH = 128  # a tile is summed in single precision
_FEW_VALUES = 4  # a covariate with no more values than this splits cells, as a factor does
_GATHERS_PER_TRIAL = 3  # what one trial's density costs, in gathered coefficients


def combine(codes: list[np.ndarray]) -> Int[np.ndarray, " rows"]:
    """One code for each distinct combination, numbered in sorted order."""
    combined = np.zeros(1, int)
    for column in codes:
        ranks, values = pd.factorize(column, sort=True)
        combined = pd.factorize(combined * len(values) + ranks, sort=True)[0]
    return combined


class PackedDesign(NamedTuple):
    """Slots that are constant down every tile, stacked, and the rest, whose values are (options, width, tiles)."""

    column: Int[Values, "slots options tiles"]
    value: Float[Values, "slots options tiles"]
    varying: list[Slot]

    def times(self, coefficients: Float[Array, " columns"], dtype: type) -> Float[Array, "options #width tiles"]:
        def gather(index: Values) -> Array:
            return coefficients.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False).astype(dtype)

        constant = sum(jnp.unstack(gather(self.column) * self.value), jnp.zeros(self.column.shape[1:], dtype))
        return sum((gather(index)[:, None] * value for index, value in self.varying), constant[:, None])


@dataclass(frozen=True)
class Tiles:
    trial: Int[np.ndarray, "width tiles"]  # padding repeats the tile's first trial
    filled: Bool[np.ndarray, "width tiles"]

    @classmethod
    def plan(cls, slots: list[Slot], person: Int[np.ndarray, " trials"], within: list[np.ndarray]) -> Self:
        """Trials are sorted by cell and then by `within`, so the order of the rows makes no difference."""
        keys = [person]
        for slot in slots:
            for array, splits in ((slot.column, True), (slot.value, len(pd.unique(slot.value.ravel())) <= _FEW_VALUES)):
                if splits and array.shape[-1] > 1:
                    keys.extend(np.atleast_2d(array))
        cell = combine(keys)
        counts = np.bincount(cell)
        sizes, repeats = np.unique(counts, return_counts=True)
        width = min(
            range(1, MAX_WIDTH + 1), key=lambda w: (-(-sizes // w) @ repeats) * (w * _GATHERS_PER_TRIAL + len(slots))
        )
        order = np.lexsort([*within, cell])
        rank = np.arange(len(cell)) - np.repeat(np.cumsum(counts) - counts, counts)
        starts = rank % width == 0
        place = rank % width, np.cumsum(starts) - 1
        trial, filled = np.tile(order[starts], (width, 1)), np.zeros((width, starts.sum()), bool)
        trial[place], filled[place] = order, True
        return cls(trial, filled)

    def unpack(self, values: Float[Values, "#width #tiles"]) -> Float[np.ndarray, " trials"]:
        """Back in the order of the rows."""
        return np.broadcast_to(values, self.trial.shape)[self.filled][np.argsort(self.trial[self.filled])]

    def pack(self, slots: list[Slot], dtype: type) -> PackedDesign:
        def spread(array: np.ndarray, trials: np.ndarray) -> np.ndarray:
            array = np.atleast_2d(array)
            return array[:, trials] if array.shape[1] > 1 else array.reshape(-1, *[1] * trials.ndim)

        constant: list[Slot] = []
        varying: list[Slot] = []
        for slot in slots:
            column, value = spread(slot.column, self.trial[0]).astype(np.int32), spread(slot.value, self.trial)
            if (value == value[:, :1]).all():
                constant.append(Slot(column, value[:, 0]))
            else:
                varying.append(Slot(column, value.astype(dtype)))
        shape = np.broadcast_shapes((1, 1), *(array.shape for slot in constant for array in slot))
        columns, values = np.empty((len(constant), *shape), np.int32), np.empty((len(constant), *shape), dtype)
        for i, slot in enumerate(constant):
            columns[i], values[i] = slot
        return PackedDesign(columns, values, varying)
