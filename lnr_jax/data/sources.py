"""The one way in: a DataFrame, a file or a pattern of files, as a table."""

import glob
import hashlib
import os
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
import pandas as pd

from lnr_jax.data.formats import from_frame, hash_file, read_file
from lnr_jax.data.labels import natural_order
from lnr_jax.data.numbers import Marks, as_plain_numbers
from lnr_jax.data.options import SECONDS, Data
from lnr_jax.data.table import Table, hash_frame
from lnr_jax.data.wide import stack_raters, stack_trials
from lnr_jax.errors import InputError, blame
from lnr_jax.files import is_pattern, only_stars


@runtime_checkable
class ArrowTable(Protocol):
    """A polars frame, or any other table that can hand itself to Arrow."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


type Source = pd.DataFrame | ArrowTable | Path | str

BLANK = "blank row"  # a reason for leaving one out
FILE = "file"  # the column that says which of a pattern's files a row is from
PERSON_HEADERS = ("id", "subject", "subjects", "subj", "participant", "pp")
_LIST_OF_ONE = r"\[(?:u?'([^']*)'|([-+.\deE]*\d))\]"


def _leave_out_blank_rows(table: Table) -> None:
    blank = np.ones(len(table), bool)
    for _, column in table.frame.drop(columns=table.added).items():
        if blank.any():
            # A cell may hold an array, which cannot be compared.
            empty = column.map(lambda x: isinstance(x, str) and not x) if column.dtype == object else column == ""
            blank &= (column.isna() | empty).to_numpy(bool, na_value=True)
    if blank.any():
        table.leave_out(blank, BLANK)


def matching_files(path: Path) -> list[Path]:
    if not is_pattern(path):
        return [path]
    return [*map(Path, sorted(glob.glob(only_stars(path)), key=natural_order))]  # noqa: PTH207


def _as_pandas(source: object) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        return source
    if not isinstance(source, ArrowTable) or isinstance(source, pd.Series):
        raise InputError(f"the data must be a pandas or polars DataFrame, or a path, not a {type(source).__name__}.")
    import pyarrow

    frame = pyarrow.table(source).to_pandas(integer_object_nulls=True)
    # The order of such categories is only that in which they were met, and must not choose a reference level.
    unordered = [name for name, kind in frame.dtypes.items() if kind == "category" and not kind.ordered]
    return frame.astype(dict.fromkeys(unordered, str))


def hash_source(source: Source | Table) -> str:
    """Return a hash of all that reading a source could depend on, without reading it as a table.

    A pattern's files name people, so their names count.
    """
    if not isinstance(source, str | os.PathLike):
        frame = _as_pandas(source)
        kinds = [getattr(kind, "categories", pd.Index([str(kind)])).tolist() for kind in frame.dtypes]
        return f"{hash_frame(frame.reset_index(allow_duplicates=True))} {list(frame)} {frame.index.names} {kinds}"
    if not is_pattern(path := Path(source).expanduser()):
        return hash_file(path)
    fixed = next(i for i, part in enumerate(path.parts) if "*" in part)
    return str([(file.parts[fixed:], hash_file(file)) for file in matching_files(path)])


def _read_pattern(pattern: Path, options: Data) -> Table:
    if not (names := matching_files(pattern)):
        raise InputError(f"no file matches {pattern}.")
    parts = [read_file(name, options) for name in names]
    for part in parts:  # each by itself, since a setting of the software can change between people
        _unwrap_lists(part)
    spelling: dict[str, str] = {}
    frames, mixed = [], len({part.marks for part in parts}) > 1
    for part in parts:
        folded = part.frame.columns.str.casefold()
        frame = part.frame.loc[:, ~folded.duplicated(keep=False)]  # a name given twice refers to no column
        if part.marks.point_may_group and mixed:
            frame = frame.apply(lambda column, marks=part.marks: as_plain_numbers(pd.Index(column), marks).astype(str))
        frames.append(frame.rename(columns=lambda name: spelling.setdefault(name.casefold(), name)))
    digest = hashlib.sha256("".join(part.sha256 for part in parts).encode()).hexdigest()
    table = Table.from_frame(pd.concat(frames), f"{pattern} ({len(parts):,} file{'s' * (len(parts) > 1)})", digest)
    table.origins = [
        part.origins[0]._replace(first=int(first), lacks=frozenset(spelling.values()) - set(frame))
        for part, frame, first in zip(parts, frames, np.cumsum([1, *map(len, parts)]), strict=False)
    ]
    table.marks, table.value_labels = Marks() if mixed else parts[0].marks, parts[0].value_labels
    table.remarks = [remark for part in parts for remark in part.remarks]
    table.doubts = [doubt for part in parts for doubt in part.doubts]
    table.unreadable = {spelling.get(name.casefold(), name): x for part in parts for name, x in part.unreadable.items()}
    table.remarks += [f"{part.source} has no rows" for part in parts if not len(part)]
    if other := next((part for part in parts if part.value_labels != table.value_labels), None):
        raise InputError(f"{other.source} labels its codes differently from {parts[0].source}. Make them agree.")
    root, ending = Path(os.path.commonpath([name.parent for name in names])), "".join(pattern.suffixes[-2:])
    labels = [name.relative_to(root).as_posix().removesuffix(ending.rpartition("*")[2]) for name in names]
    is_person = options.person is None and not options.raters and not any(map(table.find, ("person", *PERSON_HEADERS)))
    if not table.find(name := "person" if is_person else FILE):
        table.frame[name], table.added = np.repeat(labels, [len(part) for part in parts]), [name]
        if is_person:
            table.remarks.append("Each file is one person, named after it")
    return table


def _durations_as_numbers(table: Table, options: Data) -> None:
    """A duration knows its own unit, and is put into that of the times and deadlines."""
    for position, kind in enumerate(table.frame.dtypes):
        if kind.kind == "m":
            seconds = table.frame.iloc[:, position].dt.total_seconds()
            table.frame.isetitem(position, seconds / SECONDS[options.time_unit])
            table.remarks.append(f"Column {table.frame.columns[position]}: durations, read in {options.time_unit}")


def _unwrap_lists(table: Table) -> None:
    """PsychoPy writes a key and its time as lists, such as ['left'] and [0.56], and None for no response."""
    for position, (name, column) in enumerate(table.frame.items()):
        if isinstance(column.dtype, pd.StringDtype) and column.str.startswith("[").any():
            single = column.str.fullmatch(_LIST_OF_ONE).fillna(False)
            if single.any() and column.dropna().str.fullmatch(r"\[.*\]|None|").all():
                inner = column.str.replace(_LIST_OF_ONE, r"\1\2", regex=True)
                table.frame.isetitem(position, inner.where(single, column).replace("[]", ""))
                table.remarks.append(f"Column {name}: lists of one value are read as that value")


def open_table(source: Source | Table, options: Data) -> Table:
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        with blame(*(("data", "file") if source == options.file else ())):
            table = (_read_pattern if is_pattern(path) else read_file)(path, options)
    else:
        table = from_frame(_as_pandas(source), options)
    table.marks = table.marks._replace(decimal=options.decimal, thousands=options.thousands)
    table.letter_case, table.zero_padding = options.letter_case, options.zero_padding
    _leave_out_blank_rows(table)
    _durations_as_numbers(table, options)
    _unwrap_lists(table)
    stack_trials(table, options)
    stack_raters(table, options)
    return table
