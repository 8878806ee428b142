"""Cells as numbers, with either decimal mark."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from lnr_jax.data.labels import TRUTH

# With an accountant's ways of writing a minus, which must not turn a covariate into a factor.
_NUMBER_LIKE = "[-+\N{MINUS SIGN}(]?([0-9]{1,3}([' \xa0\u202f][0-9]{3})+)?[0-9.,]*[0-9]?([eE][-+]?[0-9]+)?[-)]?"
_NUMBER = r"[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity)"
_GROUPED = r"[-+]?[1-9]\d{{0,2}}({mark}\d{{3}})+"


class Marks(NamedTuple):
    decimal: str | None = None  # None leaves it to each column
    thousands: str | None = None
    point_may_group: bool = False  # as where spreadsheets write semicolons


def _decimal_mark(texts: pd.Series, marks: Marks) -> str:
    """The mark that a column uses as no thousands separator could be used; "" if it leaves that open."""
    if marks.decimal or marks.thousands in (".", ","):
        return marks.decimal or {".": ",", ",": "."}[marks.thousands or ""]
    for mark in ".,":
        marked = texts[texts.str.contains(mark, regex=False)]
        if len(marked := marked[look_like_numbers(marked)]):
            if mark == "." and not marks.point_may_group:
                return mark
            if not marked.str.fullmatch(_GROUPED.format(mark=re.escape(mark))).all():
                return mark
    return ""


def _without_marks(cells: pd.Index, marks: Marks) -> tuple[pd.Series, pd.Series]:
    """The cells as tidy text; and with a point for the decimal mark, none between thousands, and ? for any other."""
    given = pd.Series(cells.astype(str)).fillna("").str.strip().str.lower().str.replace("\N{MINUS SIGN}", "-")
    given, stored = given.str.replace("[\xa0\u202f]", " ", regex=True), np.zeros(len(cells), bool)
    if cells.dtype == object:  # a spreadsheet's own numbers have no marks to interpret
        stored = np.array([not isinstance(cell, str) for cell in cells], bool)
    texts, decimal = given, _decimal_mark(given[~stored], marks)
    if marks.thousands:
        grouped = texts.str.match(_GROUPED.format(mark=re.escape(marks.thousands)) + r"(\D|$)")
        texts = texts.mask(grouped, texts.str.replace(marks.thousands, ""))
    if decimal != ".":
        texts = texts.str.replace(".", "?").str.replace(",", "." if decimal else "?")
    return given, texts.mask(stored, given)


def as_plain_numbers(cells: pd.Index, marks: Marks) -> pd.Index:
    """Numbers as a file with decimal points would write them, and other cells as they are."""
    given, texts = _without_marks(cells, marks)
    return cells.astype(object).where((given == texts) | ~texts.str.fullmatch(_NUMBER), texts)


def look_like_numbers(texts: pd.Series | pd.Index) -> Bool[np.ndarray, " cells"]:
    return np.asarray(texts.str.fullmatch(_NUMBER_LIKE) & texts.str.match("[^eE]*[0-9]"), bool)


def read_numbers(cells: pd.Index, marks: Marks) -> tuple[Float[np.ndarray, " cells"], Bool[np.ndarray, " cells"]]:
    """Return the cells as numbers or NaN, and which of them look like numbers but cannot be read with certainty."""
    given, texts = _without_marks(cells, marks)
    readable = (texts := texts.replace(TRUTH)).str.fullmatch(_NUMBER).to_numpy(bool)
    values, doubtful = np.full(len(cells), np.nan), ~readable
    values[readable] = texts[readable].str.removeprefix("+").astype("float64[pyarrow]")
    doubtful[~readable] = look_like_numbers(given[~readable])
    return values, doubtful
