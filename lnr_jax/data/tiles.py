"""Trials that share their coefficients, packed side by side.

A tile is a column of `width` trials. Coefficients are gathered once a tile and broadcast down it, so the
hot path gathers and scatters per trial only for crossed effects, such as those of items that a person meets once.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float, Int
from scipy import sparse

from lnr_jax.data.design import Slot
from lnr_jax.devices import on_cpu
from lnr_jax.numerics.arrow import Values

MAX_WIDTH = 128  # a tile is summed in single precision
_DITHER = 3e-5
_CACHED_TRIALS = 3000  # the temporaries of about this many trials stay in a core's cache
_WORTH_MERGING = 0.15  # of the trials
_FEW_TRIALS = 3  # an effect with fewer trials a person and level is crossed, and does not split cells
_FEW_VALUES = 4  # a covariate with no more values than this splits cells, as a factor does
_GATHERS_PER_TRIAL = 3  # what one trial's density costs, in gathered coefficients
_SIZE_RATIO = 1.25  # between the sizes that data are padded to, so that they share their compiled code
_MOST_PADDING = 1000  # trials' worth of work, or about 10 microseconds a gradient; beyond it they are not padded


def combine(codes: list[np.ndarray]) -> Int[np.ndarray, " rows"]:
    """Return one code for each distinct combination, numbered in sorted order."""
    combined, size = np.zeros(1, int), 1
    for column in codes:
        if column.dtype.kind == "f" and ((flags := column == 1) | (column == 0)).all():
            column = flags
        if column.dtype.kind in "bi" and column.min(initial=0) == 0 and column.max(initial=0) < 2**30:
            ranks, count = column, int(column.max(initial=0)) + 1
        else:
            ranks, values = pd.factorize(column, sort=True)
            count = len(values) + 1
        if size * count >= 2**62:
            combined, values = pd.factorize(combined, sort=True)
            size = len(values)
        combined, size = combined * count + ranks, size * count
    return pd.factorize(combined, sort=True)[0]


def _varying_rows(array: np.ndarray) -> list[np.ndarray]:
    return list(np.atleast_2d(array)) if array.shape[-1] > 1 else []


def distinct(
    slots: list[Slot], keys: list[np.ndarray], trials: Int[np.ndarray, " chosen"]
) -> tuple[Int[np.ndarray, " cells"], Int[np.ndarray, " chosen"]]:
    """Return one trial for each distinct design and set of keys, and which of those each of `trials` is like."""
    arrays = {id(array): array for slot in slots for array in slot}.values()
    rows = [*keys, *(row for array in arrays for row in _varying_rows(array))]
    cell = combine([np.zeros(len(trials), int), *(row[trials] for row in rows)])
    example = np.empty(cell.max() + 1, int)
    example[cell] = trials
    return example, cell


ByOption = list[Float[Values, "*rows tiles"]]  # apart, since XLA does not vectorise a stacked gradient


class Gathered(NamedTuple):
    """A design's coefficients by tile: the part of the sum that is constant down it, and each covariate's slope."""

    constant: ByOption
    slopes: list[ByOption]

    def at(self, covariates: list[ByOption]) -> ByOption:
        options = max(map(len, [self.constant, *self.slopes, *covariates]))
        return [
            sum(
                (s[i % len(s)] * c[i % len(c)] for s, c in zip(self.slopes, covariates, strict=True)),
                self.constant[i % len(self.constant)],
            )
            for i in range(options)
        ]


class Basis(NamedTuple):
    """A sparse map from coefficients to the columns that slots index."""

    zeros: Float[Values, " columns"]
    column: Int[Values, " entries"]
    coefficient: Int[Values, " entries"]
    code: Float[Values, " entries"]

    @classmethod
    def of(cls, matrix: sparse.csr_array) -> Self | None:
        """Return None for the identity."""
        if matrix.nnz == matrix.shape[0] == matrix.shape[1]:
            return None
        entries = matrix.tocoo()
        return cls(np.zeros(matrix.shape[0]), entries.row, entries.col, entries.data)

    def __call__(self, coefficients: Float[Array, " coefficients"]) -> Float[Array, " columns"]:
        terms = self.code * coefficients[self.coefficient]
        return jnp.asarray(self.zeros, terms.dtype).at[self.column].add(terms)


class PackedDesign(NamedTuple):
    column: Int[Values, "slots options #tiles"]
    value: Float[Values, "slots options #tiles"]
    slope_columns: list[Int[Values, "options *width tiles"]]  # with a width for crossed effects
    covariates: list[ByOption]
    basis: Basis | None = None

    def dithered(self, tiles: int) -> "PackedDesign":
        """Return the design with values off by a few parts in 100,000, so that the tiles' rounding errors cancel."""
        noise = np.random.default_rng(0).uniform(0, _DITHER, -(-tiles // 2))
        return self._replace(value=self.value * (1 + np.outer(noise, [-1, 1]).ravel()[:tiles]).astype(np.float32))

    def gather(self, coefficients: Float[Array, " columns"]) -> Gathered:
        dtype = self.value.dtype
        coefficients = coefficients if self.basis is None else self.basis(coefficients)

        def take(column: Values) -> Array:
            return coefficients.at[column].get(mode="promise_in_bounds", wrap_negative_indices=False).astype(dtype)

        constant = sum(jnp.unstack(take(self.column) * self.value), jnp.zeros(self.column.shape[1:], dtype))
        return Gathered(list(jnp.unstack(constant)), [list(jnp.unstack(take(column))) for column in self.slope_columns])


def sum_down(terms: Callable[[Any, Any], Array], gathered: Any, by_trial: Any, rows: int) -> Float[Array, " tiles"]:
    """Return each tile's sum of `terms(gathered, by_trial)`, taking `rows` rows of trials at a time.

    The gradient is added up in the same pass, so only crossed effects write anything as large as the data to memory.
    """
    tiles = max(leaf.shape[-1] for leaf in jax.tree.leaves(by_trial))
    leaves, structure = jax.tree.flatten(gathered)
    by_tile, crossed = ({i: x for i, x in enumerate(leaves) if x.ndim == rank} for rank in (1, 2))
    crossed, batches = jax.tree.map(lambda leaf: leaf.reshape(-1, rows, *leaf.shape[1:]), (crossed, by_trial))

    def plain(spread: dict, crossed: dict, batch: Any) -> tuple[Array, None]:
        return terms(
            jax.tree.unflatten(structure, [leaf for _, leaf in sorted((spread | crossed).items())]), batch
        ), None

    def with_slopes(spread: dict, crossed: dict, batch: Any) -> tuple[tuple[Array, dict], dict]:
        value, pull_back = jax.vjp(lambda *both: plain(both[0], both[1], batch)[0], spread, crossed)
        spread, crossed = pull_back(jnp.ones_like(value))
        return (value, spread), crossed

    def total(function: Callable, by_tile: dict, *batches: Any) -> tuple[Any, Any]:
        """The first result of `function` summed over rows, and its second for each."""
        spread, traced = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (rows, tiles)), by_tile), jax.jit(function)

        def add(sums: Any, batch: tuple) -> tuple[Any, Any]:
            summed, kept = traced(spread, *batch)
            return jax.tree.map(jnp.add, sums, summed), kept

        first, _ = jax.eval_shape(traced, spread, *jax.tree.map(lambda leaf: leaf[0], batches))
        sums, kept = jax.lax.scan(add, jax.tree.map(jnp.zeros_like, first), batches)
        return jax.tree.map(lambda leaf: leaf.sum(0), sums), kept

    summed = jax.custom_jvp(lambda *arguments: total(plain, *arguments)[0])

    @summed.defjvp
    def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
        (value, by_tile), crossed = total(with_slopes, *primals)
        changes = [slope * tangents[0][i] for i, slope in by_tile.items()]
        return value, reduce(jnp.add, changes + [(slope * tangents[1][i]).sum((0, 1)) for i, slope in crossed.items()])

    return summed(by_tile, crossed, batches)


def _cell_keys(
    slots: list[Slot], person: Int[np.ndarray, " trials"]
) -> tuple[list[np.ndarray], list[np.ndarray], bool]:
    """What splits cells, the columns of crossed effects, and whether any covariate varies within a cell."""
    keys, crossed, continuous, seen = [person], list[np.ndarray](), False, list[np.ndarray]()
    for slot in slots:
        columns = _varying_rows(slot.column)
        is_crossed = columns and _FEW_TRIALS * len(pd.unique(combine([person, columns[0]]))) > len(person)
        (crossed if is_crossed else keys).extend(columns)
        if not any(np.array_equal(slot.value, other) for other in seen):
            seen.append(slot.value)
            if len(pd.unique(slot.value.ravel())) <= _FEW_VALUES:
                keys.extend(_varying_rows(slot.value))
            else:
                continuous = True
    return keys, crossed, continuous


def _choose_shape(counts: Int[np.ndarray, " cells"], slots: int) -> tuple[int, int]:
    """Return the width and the number of tiles for cells of these sizes.

    If it costs little more than the tightest, the shape is one that holds any data with as many cells and about as
    many trials, however those fall into the cells.
    """
    sizes, repeats = np.unique(counts, return_counts=True)
    most_trials = math.ceil(_SIZE_RATIO ** math.ceil(math.log(counts.sum(), _SIZE_RATIO)))

    def cost_in_trials(shape: tuple[int, int]) -> float:
        width, tiles = shape
        return tiles * (width * _GATHERS_PER_TRIAL + slots) / _GATHERS_PER_TRIAL

    widths = range(1, MAX_WIDTH + 1)
    tight = min(((width, int(-(-sizes // width) @ repeats)) for width in widths), key=cost_in_trials)
    # At worst, each cell's last tile holds one trial.
    common = min(((width, (most_trials + len(counts) * (width - 1)) // width) for width in widths), key=cost_in_trials)
    return common if cost_in_trials(common) - cost_in_trials(tight) <= _MOST_PADDING else tight


@dataclass(frozen=True)
class Tiles:
    trial: Int[np.ndarray, "width tiles"]  # padding repeats the tile's first trial, or the last tile
    count: Int[np.ndarray, "width tiles"]  # of the trials that each place stands for
    slot: Int[np.ndarray, " trials"]  # each row's place in the flattened tiles
    rows: int  # how many to evaluate at once; it divides the width

    @classmethod
    def plan(
        cls, slots: list[Slot], person: Int[np.ndarray, " trials"], within: list[np.ndarray],
        mergeable: Bool[np.ndarray, " trials"] | None = None,
    ) -> Self:  # fmt: skip
        """Lay the trials out, sorted by cell and then by `within`, so that the order of the rows makes no difference.

        Those that are alike in both share a place, if enough `mergeable` ones are: times in whole ms often repeat.
        """
        keys, crossed, continuous = _cell_keys(slots, person)
        cell = combine(keys)
        alike = combine([cell, *crossed, *within[::-1]])
        order = np.argsort(alike, kind="stable")
        fresh = np.diff(alike[order], prepend=-1) > 0
        if mergeable is None or continuous or np.mean(~fresh & mergeable[order]) < _WORTH_MERGING:
            fresh[:] = True
        kept = order[fresh]
        counts = np.bincount(cell[kept])
        width, tiles = _choose_shape(counts, len(slots))
        batches = min(width, math.ceil(width * tiles / _CACHED_TRIALS)) if on_cpu() else 1
        rows = math.ceil(width / batches)

        row = (np.arange(len(kept)) - np.repeat(np.cumsum(counts) - counts, counts)) % width
        starts_tile = row == 0
        place = row * tiles + np.cumsum(starts_tile) - 1
        firsts = np.pad(kept[starts_tile], (0, tiles - starts_tile.sum()), "edge")
        trial = np.tile(firsts, (math.ceil(width / rows) * rows, 1))
        trial.flat[place] = kept
        slot = np.empty(len(order), int)
        slot[order] = place[np.cumsum(fresh) - 1]
        return cls(trial, np.bincount(slot, minlength=trial.size).reshape(trial.shape), slot, rows)

    @classmethod
    def singly(cls, trials: Int[np.ndarray, " tiles"]) -> Self:
        return cls(trials[None], np.ones((1, len(trials)), int), np.arange(len(trials)), 1)

    @property
    def filled(self) -> Bool[np.ndarray, "width tiles"]:
        return self.count > 0

    def unpack(self, values: Float[Values, "..."]) -> Float[np.ndarray, " trials"]:
        """Return values that broadcast to (width, tiles), in the order of the table's rows."""
        return np.broadcast_to(values, self.trial.shape).ravel()[self.slot]

    def pack(self, slots: list[Slot], basis: sparse.csr_array, dtype: type) -> PackedDesign:
        def spread(array: np.ndarray, trials: np.ndarray) -> np.ndarray:
            array = np.atleast_2d(array)
            return array[:, trials] if array.shape[1] > 1 else array.reshape(-1, *[1] * trials.ndim)

        constant: list[Slot] = []
        varying: list[Slot] = []
        for slot in slots:
            column, value = spread(slot.column, self.trial).astype(np.int32), spread(slot.value, self.trial)
            by_tile, level = (bool((x == x[:, :1]).all()) for x in (column, value))
            if by_tile and level:
                constant.append(Slot(column[:, 0], value[:, 0]))
            else:
                value = value.astype(dtype)
                varying.append(
                    Slot(column[:, 0] if by_tile else column, np.broadcast_to(value, (len(value), *self.trial.shape)))
                )
        shape = np.broadcast_shapes((1, 1), *(array.shape for slot in constant for array in slot))
        columns = np.empty((len(constant), *shape), np.int32)
        values: np.ndarray = np.empty(columns.shape, dtype)
        for i, slot in enumerate(constant):
            columns[i], values[i] = slot
        slope_columns, covariates = [slot.column for slot in varying], [list(slot.value) for slot in varying]
        return PackedDesign(columns, values, slope_columns, covariates, Basis.of(basis))
