"""The rows of a text file or a sheet, of which one is the header."""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from lnr_jax.data.numbers import look_like_numbers
from lnr_jax.data.options import Data
from lnr_jax.data.table import Origin, Table
from lnr_jax.errors import InputError, listing

FIRST_LINES = 100
_SAMPLE = 1000  # rows that show what the data look like

Lines = Int[np.ndarray, " rows"]  # at which each row begins, since a quoted cell may hold line breaks


def _row_at(lines: Lines, number: int) -> int:
    """Return the position of the row that begins on this line, or else of the row that a spreadsheet numbers so."""
    begins_there = np.flatnonzero(lines == number)
    return int(begins_there[0]) if len(begins_there) else number - 1


def _look_like_data(rows: pd.DataFrame, data: pd.DataFrame) -> Bool[np.ndarray, " rows"]:
    """Mark the rows in which most cells are numbers above numbers, or labels that occur again below."""
    rows, data = rows.astype(str), data[:_SAMPLE].astype(str)
    alike = np.zeros(len(rows), int)
    for position in range(min(rows.shape[1], FIRST_LINES)):
        own, below = rows.iloc[:, position], data.iloc[:, position]
        numbers = look_like_numbers(own) & look_like_numbers(below).any()
        alike += (own != "").to_numpy() & (numbers | own.isin(below).to_numpy())
    return 2 * alike > (rows.iloc[:, :FIRST_LINES] != "").sum(axis=1).to_numpy()


def _first_of_data(cells: pd.DataFrame, lines: Lines, header: int, number: int) -> int:
    """Return the position that `data.first_row` means. Of a row and a line of that number, it spares the data."""
    by_row, by_line = number - 1, _row_at(lines, number)
    if not header < by_line < by_row:
        return by_row
    loses_data = by_row >= len(cells) or _look_like_data(cells[by_line:by_row], cells[by_row:]).any()
    return by_line if loses_data else by_row


def from_grid(cells: pd.DataFrame, lines: Lines, options: Data, source: str, word: str, sha256: str) -> Table:
    """Return the rows below the header. `word` is what the source calls a line."""
    filled = (cells != "").sum(axis=1).to_numpy()
    header = (
        _row_at(lines, options.header_row) if options.header_row else int((filled > 0).argmax() if len(cells) else 0)
    )
    if not filled.any() or header >= len(cells):
        raise InputError(f"{source} is not a table: it is empty{' from data.header_row on' * bool(filled.any())}.")
    below = filled[header : header + FIRST_LINES]
    if options.header_row is None and 2 * below[0] <= below.max() > 2:
        raise InputError(
            f"{source}, {word} {lines[header]} names too few columns to be the header. If it is a title, set "
            f"data.header_row to the header's {word}, probably {lines[header + (2 * below > below.max()).argmax()]}."
        )
    first = _first_of_data(cells, lines, header, options.first_row) if options.first_row else header + 1
    if first <= header:
        raise InputError(f"the rows must begin below the header, on {word} {lines[header]}.", ("data", "first_row"))
    rows = cells.iloc[first : np.flatnonzero(filled)[-1] + 1]
    table = Table.from_frame(rows.set_axis(list(cells.iloc[header]), axis=1), source, sha256)
    table.origins = [Origin(source, word=word, numbers=lines[first:], header=header)]
    if skipped := int((filled[:first] > 0).sum()) - 1:
        table.remarks.append(f"Skipped {skipped} row{'s' * (skipped > 1)} around the header")
    if first > header + 1:
        lost = lines[header + 1 : first][_look_like_data(cells[header + 1 : first], rows)]
        if len(lost):
            table.doubts.append(
                f"data.first_row skips what looks like data in {source}, {word} {listing(lost, 5)}. If that is not "
                f"meant, set it to {lost[0]}."
            )
    return table
