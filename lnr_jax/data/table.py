"""A user's table, whose columns become numbers or labels only when asked for."""

import hashlib
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from lnr_jax.data.labels import Factor, label, narrow, natural_order, quoted, without_padding
from lnr_jax.data.numbers import Marks, as_plain_numbers, look_like_numbers, read_numbers
from lnr_jax.errors import InputError, listing, nearest

Rows = Bool[np.ndarray, " rows"]
Texts = tuple[Int[np.ndarray, " rows"], np.ndarray]  # codes, and distinct labels in order of appearance

_DECIMAL_COMMA = re.compile(r"^(-?\d+),(\d+)$")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_SAMPLE = 5000  # distinct values that decide whether a column holds numbers


class Origin(NamedTuple):
    """Where the table's rows from `first` on were read."""

    source: str
    first: int = 1
    word: str = "row"
    numbers: Int[np.ndarray, " rows"] | None = None  # that the source itself gives them, if not 1, 2, 3
    header: int = 0  # how many rows stand above it
    lacks: frozenset[str] = frozenset()  # the columns that only other files have


class Settled(NamedTuple):
    """What was found of a column of labels when its source was read."""

    numbers: pd.Series  # by label
    holds_numbers: bool


def _is_single(values: pd.Series | pd.Index) -> bool:
    return pd.api.types.is_float_dtype(values) and values.dtype.itemsize < 8


def _hashable(column: pd.Series) -> pd.Series:
    return column if pd.api.types.is_numeric_dtype(column) else column.astype(str)


def hash_frame(frame: pd.DataFrame) -> str:
    """Return a hash of the frame's cells."""
    if not frame.size:
        return ""
    hashes = pd.util.hash_pandas_object(frame.apply(_hashable), index=False)
    return hashlib.sha256(hashes.to_numpy().tobytes()).hexdigest()


class Moments:
    """The mean and sd behind each center() and scale(). Once taken they never change, whatever rows come later."""

    def __init__(self, known: Mapping[str, Sequence[float]] | None = None) -> None:
        self._known = {text: (mean, sd) for text, (mean, sd) in (known or {}).items()}
        self._prefix = ""

    def of(self, text: str, values: Float[np.ndarray, " rows"]) -> tuple[float, float]:
        key = self._prefix + text
        if key not in self._known:
            self._known[key] = float(np.nanmean(values)), float(np.nanstd(values, ddof=1))
        return self._known[key]

    def apart(self, name: str) -> Self:
        """Return a view that keeps its own, as an exclusion must, since it sees rows that the model does not."""
        view = copy(self)
        view._prefix = f"{name}: "
        return view

    def record(self) -> dict[str, list[float]]:
        return {text: list(both) for text, both in self._known.items()}


@dataclass
class Table:
    frame: pd.DataFrame  # indexed by row, from 1 and not counting headers
    source: str
    sha256: str
    origins: list[Origin] = field(default_factory=list)
    marks: Marks = field(default_factory=Marks)
    letter_case: str | None = None
    zero_padding: str | None = None
    unreadable: dict[str, str] = field(default_factory=dict)  # by column, why it cannot be used
    value_labels: dict[str, dict[float, str]] = field(default_factory=dict)  # by column, for one that holds codes
    added: list[str] = field(default_factory=list)  # columns that the source did not have
    uses: dict[str, str] = field(default_factory=dict)  # by column: read as numbers, labels or codes
    counted: set[str] = field(default_factory=set)  # the columns that were read or judged as numbers
    unread: dict[str, Rows] = field(default_factory=dict)  # by column, cells that the model passed over
    inputs: dict[str, dict[str, str]] = field(default_factory=dict)  # the uses behind each derived column
    stored: bool = False  # whether it comes from a finished fit, whose labels stand as they were fitted
    settled: dict[str, Settled] = field(default_factory=dict)  # in a stored table
    parent: "Table | None" = None  # a fit's table, whose levels these new rows take
    remarks: list[str] = field(default_factory=list)  # on how it was read
    doubts: list[str] = field(default_factory=list)  # the same, where it may not be what was meant
    dropped: dict[str, pd.DataFrame] = field(default_factory=dict)  # the rows that were left out, by reason
    others: set[str] = field(default_factory=set)  # the reasons that mark rows as belonging to another fit
    elsewhere: dict[str, int] = field(default_factory=dict)  # by reason, how many rows of other fits are not held
    moments: Moments = field(default_factory=Moments)

    def __len__(self) -> int:
        return len(self.frame)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, source: str = "the data", sha256: str = "") -> Self:
        sha256 = sha256 or hash_frame(frame)
        frame = frame.set_axis([label(name) for name in frame.columns], axis=1)
        return cls(frame.set_axis(pd.RangeIndex(1, len(frame) + 1)), source, sha256, [Origin(source)])

    def leave_out(self, rows: Rows, reason: str) -> None:
        self.dropped[reason] = pd.concat([self.dropped.get(reason), self.frame[rows]])
        self.frame = self.frame[~rows] if rows.any() else self.frame

    def as_spelled(self) -> Self:
        """Return a view that leaves no trace, and keeps apart any spellings that no option says to merge."""
        letter_case, zero_padding = self.letter_case or "matters", self.zero_padding or "matters"
        return replace(self, remarks=[], uses={}, letter_case=letter_case, zero_padding=zero_padding)

    def excluded(self, reason: str) -> Self:
        return replace(self, frame=self.dropped[reason])

    @property
    def left_out(self) -> dict[str, int]:
        counts = Counter(self.elsewhere)
        counts.update({reason: len(rows) for reason, rows in self.dropped.items()})
        return dict(counts)

    def audit(self) -> list[str]:
        lines = [f"Left out {count:,} row{'s' * (count != 1)}: {reason}" for reason, count in self.left_out.items()]
        lines += [f"Warning: {doubt}" for doubt in self.doubts]
        return [f"Using {len(self):,} rows of {self.source}", *dict.fromkeys(self.remarks), *lines]

    def remark_missing_codes(self, columns: Collection[str]) -> None:
        if columns:
            self.remarks.append(f"The file's own missing codes are blanks in {listing(columns)}")

    def find(self, name: str) -> str | None:
        """The header that `name` refers to; letter case matters only where it tells two columns apart."""
        if name in (headers := self.frame.columns) and headers.is_unique:
            return name
        found = [h for h in headers if h == name] or [h for h in headers if h.casefold() == label(name).casefold()]
        if len(found) > 1:
            raise InputError(f"{self.source} has {len(found)} columns named {name!r}. Rename all but one.")
        return found[0] if found else None

    def respell(self, names: Iterable[str]) -> None:
        """Give columns the letter case of these names, since parameters are named after them."""
        new = {header: name for name in sorted(names) if (header := self.find(name)) not in (None, name)}
        self.frame = self.frame.rename(columns=new)
        self.dropped = {reason: rows.rename(columns=new) for reason, rows in self.dropped.items()}
        self.origins = [x._replace(lacks=frozenset(new.get(name, name) for name in x.lacks)) for x in self.origins]
        self.added = [new.get(name, name) for name in self.added]
        self.value_labels = {new.get(name, name): x for name, x in self.value_labels.items()}
        self.unreadable = {new.get(name, name): x for name, x in self.unreadable.items()}
        self.inputs = {new.get(k, k): {new.get(x, x): use for x, use in own.items()} for k, own in self.inputs.items()}
        self.counted = {new.get(name, name) for name in self.counted}
        self.uses = {new.get(name, name): x for name, x in self.uses.items()}

    def column(self, name: str, also_valid: tuple[str, ...] = ()) -> pd.Series:
        if (header := self.find(name)) is None:
            headers = [header for header in self.frame.columns if header]
            advice = self.advice_on_header() if len(headers) <= 1 else nearest(name, [*headers, *also_valid])
            raise InputError(f"{self.source} has no column {name!r}. {advice}")
        if lacking := [origin.source for origin in self.origins if header in origin.lacks]:
            raise InputError(
                f"column {header!r} is in only some of the files, and not in {listing(lacking, 3)}. Add it there, or "
                "narrow the pattern."
            )
        if header in self.unreadable:
            raise InputError(f"column {header!r} of {self.source} {self.unreadable[header]}")
        return self.frame[header]

    def advice_on_header(self) -> str:
        return (
            f"Its header has the one name {listing(filter(None, self.frame.columns))!r}: set data.separator if "
            "that holds several, or data.header_row if the header is further down."
        )

    def place(self, rows: Rows) -> str:
        """Return where the first marked row is, as its source counts."""
        row = self.frame.index[rows.argmax()]
        origin = self.origins[bisect_right(self.origins, row, key=lambda origin: origin.first) - 1]
        more = f" (and {rows.sum() - 1:,} more)" if rows.sum() > 1 else ""
        number = row - origin.first + 1 if origin.numbers is None else origin.numbers[row - origin.first]
        return f"{origin.source}, {origin.word} {number}{more}"

    def refuse(self, name: str, rows: Rows, problem: str, remedy: str) -> None:
        """Raise if any row is marked, naming the first."""
        if rows.any():
            value = str(self.column(name).iloc[rows.argmax()])[:200]
            raise InputError(f"{self.place(rows)}: {value!r} in column {name!r} {problem}. {remedy}")

    def fold(self, text: str) -> str:
        """The form in which two labels are compared."""
        if self.marks.decimal != ".":
            text = _DECIMAL_COMMA.sub(r"\1.\2", text)
        if self.zero_padding == "ignore":
            text = without_padding(text)
        return text if self.letter_case == "matters" else text.casefold()

    def _distinct(self, name: str) -> tuple[Int[np.ndarray, " rows"], pd.Index]:
        codes, values = pd.factorize(self.column(name), use_na_sentinel=False)
        values = pd.Index(np.asarray(values)) if isinstance(values, pd.CategoricalIndex) else values
        if _is_single(values):  # by way of its shortest decimals, so that 1.3 stays 1.3
            values = pd.Index(values.to_numpy(np.float32, na_value=np.nan).astype(str).astype(float))
        return codes, values

    def level_order(self, name: str) -> list[object] | None:
        """The values in order, if the source declares the column to be a factor."""
        column = self.column(name)
        if isinstance(column.dtype, pd.CategoricalDtype):
            return list(column.cat.categories)
        return [text for _, text in sorted(self.value_labels.get(str(column.name), {}).items())] or None

    def texts(self, name: str, tidy: Callable[[object], str] = label, *, coded: bool = False) -> Texts:
        """A blank is "". Codes give way to their value labels, unless `coded`."""
        (codes, values), header = self._distinct(name), self.find(name) or ""
        self.uses[header], names = "codes" if coded else "labels", {} if coded else self.value_labels.get(header, {})
        cells = values.tolist()
        marks = {",", self.marks.thousands or ","} if any(self.marks) else set()
        if any(mark in cell for mark in marks for cell in cells if isinstance(cell, str)):
            self._refuse_both_marks(name, codes, cells)
            cells = as_plain_numbers(values, self.marks).tolist()
        texts = np.array([tidy(names.get(cell, cell)) for cell in cells], object)
        merged, labels = pd.factorize(np.where(values.isna(), "", texts))
        codes = merged[codes]
        if _UNSTORABLE.search("".join(labels)):
            odd = np.array([bool(_UNSTORABLE.search(text)) for text in labels])
            self.refuse(name, odd[codes], "holds a character that no result can store", "Remove it from the label.")
        if not self.stored:
            self._refuse_both_widths(name, codes, labels)
        return self._merge_spellings(name, codes, labels)

    def _refuse_both_widths(self, name: str, codes: Int[np.ndarray, " rows"], labels: np.ndarray) -> None:
        wide = {text: narrow(text) for text in labels if not text.isascii() and narrow(text) != text}
        if wide:
            spellings = Counter(wide.get(text, text) for text in labels)
            twins = np.array([text in wide and spellings[wide[text]] > 1 for text in labels])
            remedy = "Write both alike if they are the same, or else rename one."
            self.refuse(name, twins[codes], "has full-width characters, and also occurs with ordinary ones", remedy)

    def _refuse_both_marks(self, name: str, codes: Int[np.ndarray, " rows"], cells: list[object]) -> None:
        if self.marks.decimal is None:
            with_point = {cell for cell in cells if "." in str(cell)}
            twins = np.array(["," in str(x) and _DECIMAL_COMMA.sub(r"\1.\2", str(x)) in with_point for x in cells])
            remedy = "Write both alike if they are the same, or else set data.decimal to '.'."
            self.refuse(name, twins[codes], "also occurs with a point for its comma", remedy)

    def _merge_spellings(self, name: str, codes: Int[np.ndarray, " rows"], labels: np.ndarray) -> Texts:
        """Give each label its most usual spelling, if the options say which spellings are the same."""
        loosest = self if self.zero_padding else replace(self, zero_padding="ignore")
        same, folded = pd.factorize(np.array([loosest.fold(text) for text in labels], object))
        if len(folded) == len(labels):
            return codes, labels
        by_use = np.lexsort([labels.astype(str), np.bincount(codes)])
        usual = np.empty(len(folded), object)
        usual[same[by_use]] = labels[by_use]
        in_case = np.array([a != b and a.casefold() == b.casefold() for a, b in zip(labels, usual[same], strict=True)])
        in_zeros = (labels != usual[same]) & ~in_case
        for option, odd, what in (("letter_case", in_case, "letter case"), ("zero_padding", in_zeros, "padding")):
            if odd.any() and getattr(self, option) is None:
                problem = f"differs from {usual[same[codes[odd[codes].argmax()]]]!r} only in {what}"
                remedy = f"Set data.{option} to ignore if they are the same, or else to matters."
                self.refuse(name, odd[codes], problem, remedy)
            if odd.any():
                self.remarks.append(f"Column {name}: labels that differ only in {what} are taken as one")
        return same[codes], usual

    def blank(self, name: str) -> Rows:
        codes, values = self._distinct(name)
        self.uses.setdefault(self.find(name) or "", "numbers" if self.holds_numbers(name) else "labels")
        return np.asarray(values.isna() | (values.astype(str).str.strip() == ""))[codes]

    def positions(self, name: str, labels: list[str], tidy: Callable[[object], str]) -> Int[np.ndarray, " rows"]:
        """Return each row's place in `labels`, or -1."""
        (codes, own), places = self.texts(name, tidy), {self.fold(text): i for i, text in enumerate(labels)}
        return np.array([places.get(self.fold(text), -1) for text in own], int)[codes]

    def labels(self, name: str, tidy: Callable[[object], str] = label) -> Texts:
        """Return a column's codes and labels as `texts` does, but refuse blanks."""
        codes, labels = self.texts(name, tidy)
        remedy = f"Fill it in, or add 'missing({quoted(name)})' to data.exclude."
        self.refuse(name, (labels == "")[codes], "is blank", remedy)
        return codes, labels

    def factor(self, name: str, tidy: Callable[[object], str] = label) -> Factor:
        codes, labels = self.labels(name, tidy)
        levels = sorted(shown := list(labels), key=natural_order)
        if self.parent is not None:
            fitted = self.parent.factor(name, tidy)
            levels, shown = fitted.levels, fitted.shown
        elif order := self.level_order(name):
            used = set(shown)
            levels = shown = [text for text in dict.fromkeys([*map(tidy, order), *levels]) if text in used]
        return Factor(str(self.find(name)), pd.Index(levels).get_indexer(labels)[codes], levels, shown)

    def numbers_or_nan(self, name: str) -> Float[np.ndarray, " rows"]:
        self.uses.setdefault(str((column := self.column(name)).name), "numbers")
        self.counted.add(str(column.name))
        if pd.api.types.is_numeric_dtype(column) and not _is_single(column):
            return column.to_numpy(float, na_value=np.nan)
        if isinstance(column.dtype, pd.StringDtype) and not any(self.marks) and not self.settled:
            with suppress(ValueError):  # ten times faster, for a column of nothing but plain numbers
                return column.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
        codes, cells = self._distinct(name)
        if pd.api.types.is_numeric_dtype(cells):
            return cells.to_numpy(float, na_value=np.nan)[codes]
        if (known := self.settled.get(str(column.name))) is not None:
            return known.numbers.reindex(cells).to_numpy()[codes]
        values, doubtful = read_numbers(cells, self.marks)
        remedy = "Set data.decimal to its decimal mark, and data.thousands if it has a mark between thousands."
        remedy += " If it holds labels, list it in data.factors."
        self.refuse(name, doubtful[codes], "is not a plain number, or has a mark that could mean two things", remedy)
        return values[codes]

    def numbers(self, name: str) -> Float[np.ndarray, " rows"]:
        values = self.numbers_or_nan(name)
        remedy = f"List the column in data.factors if it holds labels, or add 'not finite({quoted(name)})' to "
        self.refuse(name, ~np.isfinite(values), "is not a finite number", f"{remedy}data.exclude.")
        return values

    def holds_numbers(self, name: str) -> bool:
        """Whether a column is mostly numbers. One "NA" must not turn a covariate into a factor."""
        if self.parent is not None:
            return self.parent.holds_numbers(name)
        self.counted.add(str((column := self.column(name)).name))
        if (known := self.settled.get(str(column.name))) is not None:
            return known.holds_numbers
        if isinstance(column.dtype, pd.CategoricalDtype):
            return False
        if (names := self.value_labels.get(str(column.name))) and column.dropna().isin(names).all():
            return False
        texts = self._distinct(name)[1][:_SAMPLE].dropna().astype(str).str.strip()
        return bool(2 * look_like_numbers(texts).sum() >= (texts != "").sum())
