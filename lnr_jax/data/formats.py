"""One file as a table."""

import csv
import hashlib
import re
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from lnr_jax.data.numbers import Marks
from lnr_jax.data.options import Data
from lnr_jax.data.table import Origin, Table
from lnr_jax.errors import InputError, listing, nearest

_SEPARATORS = ("\t", ";", ",", "|")  # a tie goes to the first, since commas are also found in numbers
_FIRST_LINES = 100
_SPARE = 2  # columns, for stray separators at the end of a later line


def from_frame(frame: pd.DataFrame, options: Data, source: str = "the data", sha256: str = "") -> Table:
    """An index counts as a column only if it names the person or the item."""
    wanted = {(options.person or "person").casefold(), (options.item or "item").casefold()}
    named = [name for name in frame.index.names if str(name).casefold() in wanted and name not in frame.columns]
    return Table.from_frame(frame.reset_index(named) if named else frame, source, sha256)


def _from_grid(cells: pd.DataFrame, options: Data, source: str, word: str, sha256: str) -> Table:
    """The rows of a text file or a sheet, of which one is the header."""
    filled = (cells != "").sum(axis=1).to_numpy()
    if not filled.any() or (options.header_row or 0) > len(cells):
        raise InputError(f"{source} is not a table: it is empty{' from data.header_row on' * bool(filled.any())}.")
    header = (options.header_row or int((filled > 0).argmax()) + 1) - 1
    below = filled[header : header + _FIRST_LINES]
    if options.header_row is None and 2 * below[0] <= below.max() > 2:
        raise InputError(
            f"{source}, {word} {header + 1} names too few columns to be the header. If it is a title, set "
            f"data.header_row to the header's {word}, probably {header + (2 * below > below.max()).argmax() + 1}."
        )
    if (first := (options.first_row or header + 2) - 1) <= header:
        raise InputError(f"the rows must begin below the header, on {word} {header + 1}.", ("data", "first_row"))
    rows = cells.iloc[first : np.flatnonzero(filled)[-1] + 1].set_axis(list(cells.iloc[header]), axis=1)
    table = Table.from_frame(rows, source, sha256)
    table.origins = [Origin(source, 1, word, first + 1)]
    if skipped := int((filled[:first] > 0).sum()) - 1:
        table.remarks.append(f"Skipped {skipped} {word}{'s' * (skipped > 1)} around the header")
    return table


def _regularity(widths: list[int]) -> tuple[int, int]:
    """How many lines a separator cuts into the same number of fields, and that number."""
    return max(((count, width) for width, count in Counter(widths).items() if width > 1), default=(0, 1))


def _refuse_swallowed_lines(table: Table, separator: str) -> None:
    """Two stray quotes turn all the lines between them into one cell."""
    for _, column in table.frame.items():
        if (broken := column.str.contains("\n", regex=False)).any():
            whole = column.str.count(re.escape(separator)) == column.str.count("\n") * (table.frame.shape[1] - 1)
            if (rows := (broken & whole & ~column.str.contains(", ", regex=False)).to_numpy()).any():
                raise InputError(
                    f"{table.place(rows)} opens a quote that swallows the lines after it. Remove the quote."
                )


def _read_text(path: Path, options: Data, sha256: str) -> Table:
    read = partial(
        pd.read_csv, path, encoding=options.encoding, header=None, dtype=str, na_filter=False, skip_blank_lines=False
    )
    count = _FIRST_LINES + (options.header_row or 0)
    lines = read(sep="\x1f", names=["line"], quoting=csv.QUOTE_NONE, nrows=count)["line"] + "\n"
    csv.field_size_limit(2**31 - 1)  # a cell may hold a whole trajectory
    widths = {
        separator: [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
        for separator in ([options.separator] if options.separator else _SEPARATORS)
    }
    separator = max(widths, key=lambda separator: _regularity(widths[separator]))
    cells = read(sep=separator, names=range(max([1, *widths[separator]]) + _SPARE), skipinitialspace=True)
    table = _from_grid(cells, options, str(path), "line", sha256)
    named = widths[separator][(options.header_row or int((cells[:count] != "").any(axis=1).argmax()) + 1) - 1]
    if (longer := (table.frame.iloc[:, named:] != "").any(axis=1).to_numpy()).any():
        raise InputError(
            f"{table.place(longer)} has more fields than the header's {named}. Put values that hold {separator!r} "
            "between quotes, give every column a name, or set data.separator or data.header_row."
        )
    table.frame = table.frame.iloc[:, :named]
    _refuse_swallowed_lines(table, separator)
    commas = pd.Series(table.frame[:_FIRST_LINES].to_numpy().ravel(), dtype=str).str.fullmatch(r"-?\d+,\d+").any()
    table.marks = Marks(point_may_group=separator == ";" or bool(commas))
    table.remarks += [f"Columns are separated by {separator!r}"] * (separator != ",")
    return table


def _read_workbook(path: Path, options: Data, sha256: str) -> Table:
    sheets = pd.read_excel(path, None, header=None, dtype=object, na_filter=False, engine="calamine")
    names = [name for name, cells in sheets.items() if cells.size] or list(sheets)
    if options.sheet is None and len(names) > 1:
        raise InputError(f"{path} has the sheets {listing(names)}. Name one.", ("data", "sheet"))
    if (name := options.sheet or names[0]) not in sheets:
        raise InputError(f"{path} has no sheet {name!r}. {nearest(name, names)}", ("data", "sheet"))
    return _from_grid(sheets[name], options, f"{path}, sheet {name}", "row", sha256)


def _read_parquet(path: Path, options: Data, sha256: str) -> Table:
    return from_frame(pd.read_parquet(path), options, str(path), sha256)


def _read_spss(path: Path, options: Data, sha256: str) -> Table:
    import pyreadstat

    frame, about = pyreadstat.read_sav(path)
    table = Table.from_frame(frame, str(path), sha256)
    table.value_labels = about.variable_value_labels
    table.remarks += [f"The file's own missing codes are blanks in {listing(x)}" for x in [about.missing_ranges] if x]
    return table


def _read_r(path: Path, options: Data, sha256: str) -> Table:
    import rdata

    with warnings.catch_warnings(action="ignore"):  # of classes, such as a tibble's, that add nothing to the data
        frame = rdata.read_rds(path, default_encoding=options.encoding)
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{path} does not hold a data frame. Save it with saveRDS(as.data.frame(x), file).")
    return Table.from_frame(frame, str(path), sha256)


_READERS: dict[str, Callable[[Path, Data, str], Table]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), _read_workbook),
    **dict.fromkeys((".parquet", ".pq"), _read_parquet),
    **dict.fromkeys((".sav", ".zsav"), _read_spss),
    ".rds": _read_r,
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
