"""A series dealt into its odd and its even trials. Under AR(1), either half is independent given the other."""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Int

from lnr_jax.data.tiles import Tiles
from lnr_jax.numerics.arrow import Values
from lnr_jax.race.likelihood import Observed, TrialParameters
from lnr_jax.race.series import Series

_MAX_RUN = 32


class Half(NamedTuple):
    observed: Observed
    filled: Bool[Values, " pairs"]
    linked: Bool[Values, " pairs"]
    step_bits: list[Bool[Values, " pairs"]]  # of `Series.steps`, lowest first; none if there are no gaps
    slot: Int[Values, " pairs"]  # in the flattened tiles
    tile: Int[Values, " pairs"]

    def take(self, values: Array) -> Array:
        """Return this half's values, given one in all, one a tile, or one a slot.

        No tile is wide enough to slow the gradient's scatter.
        """
        if values.size == 1:
            return values.reshape(())
        index = self.tile if values.ndim == 1 else self.slot
        return values.ravel().at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


class Halves(NamedTuple):
    """Pair k is the k-th odd trial and the even one after it. Each person's pairs fill whole runs of one length."""

    odd: Half
    even: Half
    person: Int[Values, " runs"]

    def parameters(self, tiled: TrialParameters) -> tuple[TrialParameters, TrialParameters]:
        return jax.tree.map(self.odd.take, tiled), jax.tree.map(self.even.take, tiled)


def pad(series: Series, person: Int[np.ndarray, " trials"]) -> tuple[Series, Bool[np.ndarray, " places"], int]:
    """The series with each person's last trial repeated up to whole runs, which places are real, and a run's length."""
    counts = np.bincount(person)
    run = 2 * int(np.clip(np.median(counts) // 32, 1, _MAX_RUN))
    padded = -(-counts // run) * run
    rank = np.arange(padded.sum()) - np.repeat(np.cumsum(padded) - padded, padded)
    filled = rank < np.repeat(counts, padded)
    source = np.cumsum(filled) - 1
    return Series(series.trial[source], series.steps[source], series.linked[source] & filled), filled, run


def split_series(series: Series, person: Int[np.ndarray, " trials"], tiles: Tiles, observed: Observed) -> Halves:
    """Return the odd and the even trials of a series, given `observed` in the order of the rows."""
    series, filled, run = pad(series, person)
    slot = tiles.slot[series.trial].astype(np.int32)
    bits = range(int(series.steps.max()).bit_length() if series.steps.max() > 1 else 0)

    def half(places: slice) -> Half:
        return Half(
            jax.tree.map(lambda x: x[series.trial[places]], observed),
            filled[places],
            series.linked[places],
            [(series.steps[places] >> bit & 1).astype(bool) for bit in bits],
            slot[places],
            slot[places] % tiles.trial.shape[1],
        )

    return Halves(half(np.s_[0::2]), half(np.s_[1::2]), person[series.trial[::run]].astype(np.int32))
