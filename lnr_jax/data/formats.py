"""One file as a table."""

import csv
import hashlib
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from lnr_jax.data.grids import FIRST_LINES, from_grid
from lnr_jax.data.numbers import Marks
from lnr_jax.data.options import Data
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, listing

_SEPARATORS = ("\t", ";", ",", "|")  # a tie goes to the first, since commas are also found in numbers
_SPARE = 2  # columns, for stray separators at the end of a later line


def from_frame(frame: pd.DataFrame, options: Data, source: str = "the data", sha256: str = "") -> Table:
    """An index counts as a column only if it names the person or the item."""
    wanted = {(options.person or "person").casefold(), (options.item or "item").casefold()}
    named = [name for name in frame.index.names if str(name).casefold() in wanted and name not in frame.columns]
    return Table.from_frame(frame.reset_index(named) if named else frame, source, sha256)


def _regularity(widths: list[int]) -> tuple[int, int]:
    """How many lines a separator cuts into the same number of fields, and that number."""
    return max(((count, width) for width, count in Counter(widths).items() if width > 1), default=(0, 1))


def _line_breaks(cells: pd.DataFrame) -> pd.DataFrame:
    """Count them in each cell, of the columns that have any."""
    broken = [name for name, column in cells.items() if column.str.contains("\n", regex=False).any()]
    return cells[broken].apply(lambda column: column.str.count("\n"))


def _refuse_swallowed_lines(table: Table, positions: list[int], separator: str) -> None:
    """Two stray quotes turn all the lines between them into one cell."""
    for _, column in table.frame.iloc[:, positions].items():
        breaks = column.str.count("\n")
        whole = column.str.count(re.escape(separator)) == breaks * (table.frame.shape[1] - 1)
        if (rows := ((breaks > 0) & whole & ~column.str.contains(", ", regex=False)).to_numpy()).any():
            raise InputError(f"{table.place(rows)} opens a quote that swallows the lines after it. Remove the quote.")


def _read_text(path: Path, options: Data, sha256: str) -> Table:
    read = partial(
        pd.read_csv, path, encoding=options.encoding, header=None, dtype=str, na_filter=False, skip_blank_lines=False
    )
    count = FIRST_LINES + (options.header_row or 0)
    lines = read(sep="\x1f", names=["line"], quoting=csv.QUOTE_NONE, nrows=count)["line"] + "\n"
    csv.field_size_limit(2**31 - 1)  # a cell may hold a whole trajectory
    widths = {
        separator: [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
        for separator in ([options.separator] if options.separator else _SEPARATORS)
    }
    separator = max(widths, key=lambda separator: _regularity(widths[separator]))
    cells = read(sep=separator, names=range(max([1, *widths[separator]]) + _SPARE), skipinitialspace=True)
    breaks = _line_breaks(cells)
    heights = 1 + breaks.to_numpy(int).sum(1)
    table = from_grid(cells, 1 + np.cumsum(heights) - heights, options, str(path), "line", sha256)
    header = table.origins[0].header
    # A header of very many lines may end beyond those that were measured.
    named = max(widths[separator][header], len(np.trim_zeros((cells.iloc[header] != "").to_numpy(), "b")))
    if (longer := (table.frame.iloc[:, named:] != "").any(axis=1).to_numpy()).any():
        raise InputError(
            f"{table.place(longer)} has more fields than the header's {named}. Put values that hold {separator!r} "
            "between quotes, give every column a name, or set data.separator or data.header_row."
        )
    table.frame = table.frame.iloc[:, :named]
    _refuse_swallowed_lines(table, [position for position in breaks if position < named], separator)
    commas = pd.Series(table.frame[:FIRST_LINES].to_numpy().ravel(), dtype=str).str.fullmatch(r"-?\d+,\d+").any()
    table.marks = Marks(point_may_group=separator == ";" or bool(commas))
    if separator != ",":
        table.remarks.append(f"Columns are separated by {separator!r}")
    return table


def _read_workbook(path: Path, options: Data, sha256: str) -> Table:
    from lnr_jax.data.workbooks import read_sheet

    name, cells = read_sheet(path, options)
    return from_grid(cells, np.arange(len(cells)) + 1, options, f"{path}, sheet {name}", "row", sha256)


def _read_parquet(path: Path, options: Data, sha256: str) -> Table:
    return from_frame(pd.read_parquet(path), options, str(path), sha256)


def _read_spss(path: Path, options: Data, sha256: str) -> Table:
    import pyreadstat

    frame, about = pyreadstat.read_sav(path)
    table = Table.from_frame(frame, str(path), sha256)
    table.value_labels = about.variable_value_labels
    table.remark_missing_codes(about.missing_ranges)
    return table


def _read_r(path: Path, options: Data, sha256: str) -> Table:
    from lnr_jax.data.r_files import read_r

    return read_r(path, options, sha256)


_READERS: dict[str, Callable[[Path, Data, str], Table]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _read_workbook),
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    **dict.fromkeys((".sav", ".zsav"), _read_spss),
    **dict.fromkeys((".rds", ".rda", ".rdata"), _read_r),
}


def hash_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


def read_file(path: Path, options: Data) -> Table:
    try:
        return _READERS.get(path.suffix.lower(), _read_text)(path, options, hash_file(path))
    except InputError:
        raise
    except UnicodeError:
        raise InputError(
            f"{path} is not {options.encoding} text. Save it as CSV UTF-8, or set data.encoding, such as to cp1252 or "
            f"utf-16. Other formats go by their ending: {listing(_READERS)}."
        ) from None
    except pd.errors.ParserError as error:
        raise InputError(
            f"{path} is not a table ({str(error).strip()}). Check the quotes there, or set data.separator."
        ) from None
    except Exception as error:  # every library has its own for a damaged file
        cause = getattr(error, "strerror", None) or str(error).strip().removesuffix(".") or type(error).__name__
        raise InputError(f"cannot read {path}: {cause}.") from None
