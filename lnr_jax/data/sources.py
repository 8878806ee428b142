"""The one way in: a DataFrame, a file or a pattern of files, as a table."""

import glob
import hashlib
import os
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from lnr_jax.data.formats import from_frame, hash_file, read_file
from lnr_jax.data.labels import natural_order
from lnr_jax.data.numbers import Marks, as_plain_numbers
from lnr_jax.data.options import Data
from lnr_jax.data.table import Table, hash_frame
from lnr_jax.data.wide import stack_trials
from lnr_jax.errors import InputError, blame

Source: TypeAlias = pd.DataFrame | Path | str

BLANK = "blank row"  # a reason for leaving one out
FILE = "file"  # the column that says which of a pattern's files a row is from
PERSON_HEADERS = ("id", "subject", "subjects", "subj", "participant", "pp")


def _leave_out_blank_rows(table: Table) -> None:
    blank = np.ones(len(table), bool)
    for _, column in table.frame.drop(columns=table.added).items():
        if blank.any():
            # A cell may hold an array, which cannot be compared.
            empty = column.map(lambda x: isinstance(x, str) and not x) if column.dtype == object else column == ""
            blank &= (column.isna() | empty).to_numpy(bool, na_value=True)
    if blank.any():
        table.leave_out(blank, BLANK)


def _is_pattern(path: Path) -> bool:
    return "*" in str(path) and not path.exists()


def matching_files(path: Path) -> list[Path]:
    """Only `*` is special, so that brackets in a folder's name stay as they are."""
    if not _is_pattern(path):
        return [path]
    return [*map(Path, sorted(glob.glob(glob.escape(str(path)).replace("[*]", "*")), key=natural_order))]  # noqa: PTH207


def hash_source(source: Source | Table) -> str:
    """Of all that reading it could depend on, without reading it as a table. A pattern's files name people."""
    if isinstance(source, pd.DataFrame):
        kinds = [getattr(kind, "categories", pd.Index([str(kind)])).tolist() for kind in source.dtypes]
        return f"{hash_frame(source.reset_index(allow_duplicates=True))} {list(source)} {source.index.names} {kinds}"
    if not isinstance(source, str | os.PathLike):
        return ""  # which open_table refuses
    if not _is_pattern(path := Path(source).expanduser()):
        return hash_file(path)
    fixed = next(i for i, part in enumerate(path.parts) if "*" in part)
    return str([(file.parts[fixed:], hash_file(file)) for file in matching_files(path)])


def _read_pattern(pattern: Path, options: Data) -> Table:
    if not (names := matching_files(pattern)):
        raise InputError(f"no file matches {pattern}.")
    parts = [read_file(name, options) for name in names]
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
    table.remarks += [f"{part.source} has no rows" for part in parts if not len(part)]
    if other := next((part for part in parts if part.value_labels != table.value_labels), None):
        raise InputError(f"{other.source} labels its codes differently from {parts[0].source}. Make them agree.")
    root, ending = Path(os.path.commonpath([name.parent for name in names])), "".join(pattern.suffixes[-2:])
    labels = [name.relative_to(root).as_posix().removesuffix(ending.rpartition("*")[2]) for name in names]
    is_person = options.person is None and not any(map(table.find, ("person", *PERSON_HEADERS)))
    if not table.find(name := "person" if is_person else FILE):
        table.frame[name], table.added = np.repeat(labels, [len(part) for part in parts]), [name]
        table.remarks += ["Each file is one person, named after it"] * is_person
    return table


def open_table(source: Source | Table, options: Data) -> Table:
    if isinstance(source, Table):
        return source
    if isinstance(source, pd.DataFrame):
        table = from_frame(source, options)
    elif isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        with blame(*(("data", "file") if source == options.file else ())):
            table = (_read_pattern if _is_pattern(path) else read_file)(path, options)
    else:
        raise InputError(f"the data must be a pandas DataFrame or a path, not a {type(source).__name__}.")
    table.marks = table.marks._replace(decimal=options.decimal, thousands=options.thousands)
    table.letter_case = options.letter_case
    _leave_out_blank_rows(table)
    stack_trials(table, options)
    return table
