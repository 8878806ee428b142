"""A series dealt into its odd and its even trials. Under AR(1), either half is independent given the other."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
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


class Places(NamedTuple):
    """Where the halves' trials lie among the tiles, and the reverse."""

    slot: tuple[Int[Values, " pairs"], ...]
    tile: tuple[Int[Values, " pairs"], ...]
    back: Int[Values, "width tiles"]  # into both halves and a zero, end to end


class Halves(NamedTuple):
    """Pair k is the k-th odd trial and the even one after it. Each person's pairs fill whole runs of one length."""

    odd: Half
    even: Half
    places: Places
    person: Int[Values, " runs"]

    def parameters(self, tiled: TrialParameters) -> tuple[TrialParameters, TrialParameters]:
        leaves, structure = jax.tree.flatten(tiled)
        dealt = [(x.reshape(()),) * 2 if x.size == 1 else _deal(x, self.places) for x in leaves]
        odd, even = (jax.tree.unflatten(structure, half) for half in zip(*dealt, strict=True))
        return odd, even


def _take(values: Array, index: Values) -> Array:
    return values.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _deal(values: Array, places: Places) -> tuple[Array, ...]:
    """From one value a tile, or one a slot, to each half. The gradient is gathered back, never scattered."""
    by_tile = values.ndim == 1

    @jax.custom_vjp
    def deal(values: Array, places: Places) -> tuple[Array, ...]:
        return tuple(_take(values.ravel(), index) for index in (places.tile if by_tile else places.slot))

    def collect(back: Array, slopes: tuple[Array, ...]) -> tuple[Array, None]:
        by_slot = _take(jnp.concatenate([*slopes, jnp.zeros(1, values.dtype)]), back)
        return by_slot.sum(0) if by_tile else by_slot, None

    deal.defvjp(lambda values, places: (deal(values, places), places.back), collect)
    return deal(jnp.broadcast_to(values, places.back.shape[-1 if by_tile else 0 :]), places)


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
    """`observed` is in the order of the rows."""
    series, filled, run = pad(series, person)
    slot = tiles.slot[series.trial].astype(np.int32)
    bits = range(int(series.steps.max()).bit_length() if series.steps.max() > 1 else 0)
    whole = Half(
        jax.tree.map(lambda x: x[series.trial], observed),
        filled,
        series.linked,
        [(series.steps >> bit & 1).astype(bool) for bit in bits],
    )

    def halves(tree: Any) -> tuple[Any, ...]:
        return tuple(jax.tree.map(lambda x, first=first: x[first::2].copy(), tree) for first in (0, 1))

    back, real = np.full(tiles.trial.size, len(slot), np.int32), np.concatenate(halves(filled))
    back[np.concatenate(halves(slot))[real]] = np.flatnonzero(real)
    places = Places(halves(slot), halves(slot % tiles.trial.shape[1]), back.reshape(tiles.trial.shape))
    odd, even = halves(whole)
    return Halves(odd, even, places, person[series.trial[::run]].astype(np.int32))
