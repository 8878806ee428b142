"""A data file that is read once, and cut into a table for each split."""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy, deepcopy
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from lnr_jax.data.expressions import exclude
from lnr_jax.data.labels import label
from lnr_jax.data.options import Data
from lnr_jax.data.sources import hash_source, open_table
from lnr_jax.data.table import Origin, Table
from lnr_jax.errors import InputError
from lnr_jax.family import Family
from lnr_jax.run.fingerprint import digest

Positions = Int[np.ndarray, " rows"]


class Split(NamedTuple):
    only: dict[str, str]  # its label in each column
    rows_hash: str
    table: Table | None  # None if its fit needs the whole file


def copy_table(table: Table) -> Table:
    """Return a copy that can be changed, as a fit changes its table. The cells are shared until they are written to."""
    large = {
        "frame": table.frame.copy(deep=False),
        "dropped": copy(table.dropped),
        "origins": copy(table.origins),
        "value_labels": copy(table.value_labels),
    }
    small = {field.name: deepcopy(getattr(table, field.name)) for field in fields(table) if field.name not in large}
    return Table(**large, **small)


def _refuse_pooled_labels(table: Table, column: str) -> None:
    """Refuse labels such as 1,5 and 1.5, which `data.only` would put into one split."""
    groups, _ = replace(table, letter_case="matters", zero_padding="matters", remarks=[]).texts(column)
    cells = pd.DataFrame({"group": groups, "cell": table.column(column).to_numpy()}).drop_duplicates()
    spellings: dict[int, str] = {}
    for group, cell in cells.itertuples(index=False):
        if isinstance(cell, str) and spellings.setdefault(group, label(cell)) != label(cell):
            table.refuse(
                column,
                (table.column(column) == cell).to_numpy(bool, na_value=False),
                f"would share a split with {spellings[group]!r}",
                "Spell them alike if they are the same, or else rename one.",
            )


def _series_starts(table: Table, options: Data) -> Positions | None:
    """Return the first row of each row's series of trials, or None if the file's own columns do not tell."""
    columns = [options.person or "person", *options.block]
    if options.order is None or not all(map(table.find, [*columns, options.order])):
        return None
    try:
        series = [table.texts(column)[0] for column in columns]
        numbers = pd.Series(table.numbers_or_nan(options.order))
    except InputError:  # which each job then reports, if it is concerned
        return None
    return numbers.fillna(np.inf).groupby(series).transform("idxmin").to_numpy(int)


class _Cutter:
    """Each table that it cuts gives the same fit and audit as the whole file would, under the split's `data.only`."""

    def __init__(self, whole: Table, options: Data, columns: Sequence[str]) -> None:
        self._whole, self._options = whole, options
        scratch = copy_table(whole)
        self._starts = _series_starts(scratch, options)
        self._columns = list(dict.fromkeys([*options.only, *columns]))  # in the order that they are applied
        texts = [scratch.texts(column) for column in self._columns]
        self._codes = np.column_stack([codes for codes, _ in texts])
        self._code_of = [{whole.fold(text): code for code, text in enumerate(labels)} for _, labels in texts]
        self._sizes = Counter[tuple[int, ...]]()  # how many rows have these codes in the first columns
        for codes, size in pd.DataFrame(self._codes).value_counts().items():
            self._sizes.update({codes[:length]: size for length in range(len(codes) + 1)})
        self._lacking = {origin.lacks: i for i, origin in enumerate(whole.origins) if origin.lacks}
        self._first_rows = np.array([origin.first for origin in whole.origins])

    def _not_held(self, rows: Positions, only: dict[str, str]) -> dict[str, int]:
        """Return how many of the other rows `data.only` would have left out, by reason."""
        labels = [only[column] for column in self._columns]
        wanted = tuple(codes[self._whole.fold(label(text))] for codes, text in zip(self._code_of, labels, strict=True))
        held = [len(rows), *np.logical_and.accumulate(self._codes[rows] == wanted, axis=1).sum(axis=0)]
        remaining = [self._sizes[wanted[:length]] - count for length, count in enumerate(held)]
        reasons = [f"{column} is not {text}" for column, text in zip(self._columns, labels, strict=True)]
        return dict(zip(reasons, (-np.diff(remaining)).tolist(), strict=True))

    def _origins(self, frames: list[pd.DataFrame]) -> list[Origin]:
        """Return the origins of these rows, and one for each set of columns that some file lacks."""
        rows = np.unique(np.concatenate([frame.index for frame in frames]))
        files = self._first_rows.searchsorted(rows, side="right") - 1
        origins = []
        for file in sorted({*np.unique(files), *self._lacking.values()}):
            origin = self._whole.origins[file]
            if origin.numbers is not None:  # a Series is looked up as the whole array was
                offsets = rows[files == file] - origin.first
                origin = origin._replace(numbers=pd.Series(origin.numbers[offsets], offsets))
            origins.append(origin)
        return origins

    def cut(self, rows: Positions, only: dict[str, str]) -> Table | None:
        whole = self._whole
        if self._options.order is not None:
            if self._starts is None:
                return None
            rows = np.union1d(rows, self._starts[rows])  # a series may have begun in another split
        frame = whole.frame.iloc[rows]
        for position, kind in enumerate(frame.dtypes):
            if isinstance(kind, pd.CategoricalDtype):
                frame.isetitem(position, frame.iloc[:, position].cat.remove_unused_categories())
        elsewhere = dict.fromkeys(whole.dropped, 0) | self._not_held(rows, {**self._options.only, **only})
        return replace(whole, frame=frame, elsewhere=elsewhere, origins=self._origins([frame, *whole.dropped.values()]))


def _kept_labels(whole: Table, options: Data, columns: Sequence[str]) -> list[tuple[str, ...]]:
    """The combinations that are left after the exclusions."""
    kept = copy_table(whole)
    exclude(kept, options)
    for column in columns:
        _refuse_pooled_labels(kept, column)
    return list(dict.fromkeys(zip(*(labels[codes] for codes, labels in map(kept.labels, columns)), strict=True)))


def _rows_by_labels(whole: Table, columns: Sequence[str]) -> dict[tuple[str, ...], Positions]:
    texts = map(copy_table(whole).texts, columns)
    by_row = pd.DataFrame({i: labels[codes] for i, (codes, labels) in enumerate(texts)})
    return {labels: group.index.to_numpy() for labels, group in by_row.groupby(list(by_row))}


def read_splits(options: Data, columns: Sequence[str], family: Family) -> Iterator[Split]:
    if options.file is None:
        raise InputError("split_by needs a data file.")
    whole = open_table(options.file, options)
    # Text is read in chunks, which each selection of rows would join again. This one joins them for good.
    whole.frame = whole.frame.iloc[np.arange(len(whole))[::-1]].iloc[::-1]
    combinations = _kept_labels(whole, options, columns)
    rows_of, cutter = _rows_by_labels(whole, columns), _Cutter(whole, options, columns)
    rows_name_people = family.rows_can_be_people and not whole.find(options.person or "person")
    as_text = {whole.find(column): str for column in columns}  # their other levels do not matter
    for labels in combinations:
        if labels not in rows_of:  # the exclusions changed which spelling is the usual one
            raise InputError(f"{whole.source} spells {', '.join(labels)} in several ways. Make them agree.")
        only = dict(zip(columns, labels, strict=True))
        cells = whole.frame.iloc[rows_of[labels]].astype(as_text)
        cells_hash = hash_source(cells if rows_name_people else cells.reset_index(drop=True))
        yield Split(only, digest(cells_hash, whole.marks, whole.value_labels), cutter.cut(rows_of[labels], only))
