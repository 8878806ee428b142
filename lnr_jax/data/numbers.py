"""Cells as numbers, with either decimal mark."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from lnr_jax.data.labels import TRUTH

NUMBER_LIKE = r"[-+]?[\d.,]*\d\.?([eE][-+]?\d+)?"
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
        if len(marked := marked[marked.str.fullmatch(NUMBER_LIKE)]):
            if mark == "." and not marks.point_may_group:
                return mark
            if not marked.str.fullmatch(_GROUPED.format(mark=re.escape(mark))).all():
                return mark
    return ""


def read_numbers(cells: pd.Index, marks: Marks) -> tuple[Float[np.ndarray, " cells"], Bool[np.ndarray, " cells"]]:
    """NaN for what is not a number; and which cells look like numbers, but cannot be read with certainty."""
    given = pd.Series(cells.astype(str)).fillna("").str.strip().str.lower().str.replace("\N{MINUS SIGN}", "-")
    stored = np.zeros(len(cells), bool)  # a spreadsheet's own numbers have no marks to interpret
    if cells.dtype == object:
        stored = np.array([not isinstance(cell, str) for cell in cells], bool)
    texts, decimal = given, _decimal_mark(given[~stored], marks)
    if marks.thousands:
        grouped = texts.str.match(_GROUPED.format(mark=re.escape(marks.thousands)) + r"(\D|$)")
        texts = texts.mask(grouped, texts.str.replace(marks.thousands, ""))
    if decimal != ".":
        texts = texts.str.replace(".", "?").str.replace(",", "." if decimal else "?")
    texts = texts.mask(stored, given).replace(TRUTH)
    readable = texts.str.fullmatch(_NUMBER).to_numpy(bool)
    values, doubtful = np.full(len(cells), np.nan), ~readable
    values[readable] = texts[readable].str.removeprefix("+").astype("float64[pyarrow]")
    doubtful[~readable] = given[~readable].str.replace(r"[ '\xa0]", "", regex=True).str.fullmatch(NUMBER_LIKE)
    return values, doubtful
