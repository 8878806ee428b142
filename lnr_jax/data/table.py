"""A user's table, whose columns become numbers or labels only when asked for."""

import hashlib
import re
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from lzma import LZMAError
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from lnr_jax.data.options import Data
from lnr_jax.errors import InputError, blame, listing, nearest

_TRUTH = {"true": "1", "false": "0"}
_WHOLE_NUMBER = re.compile(r"(-?\d+)(\.0+|,00?)")
_NUMBER_LIKE = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


def label(value: object) -> str:
    """A value as a label: 5, 5.0 and " 5.0" are all "5", and "007" stays as it is."""
    text = str(value).strip()
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def option_label(value: object) -> str:
    """As `label`, and TRUE, True and true agree, since spreadsheets and YAML each rewrite them."""
    text = label(value)
    return text.lower() if text.lower() in _TRUTH else text


def natural_order(text: str) -> tuple[int, float, list[str | int], str]:
    """A sort key that puts -1 before 2, and c2 before c10."""
    if re.fullmatch(r"-?\d+(\.\d+)?", text):
        return 0, float(text), [], text
    return 1, 0, [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", text))], text


def _hashable(column: pd.Series) -> pd.Series:
    return column if pd.api.types.is_numeric_dtype(column) else column.astype(str)


@dataclass(frozen=True)
class Factor:
    """Codes into `levels`, whose order does not depend on the order of the rows."""

    name: str
    codes: Int[np.ndarray, "..."]
    levels: list[str]
    shown: list[str]  # the same labels in the order of the data, for results


@dataclass
class Table:
    frame: pd.DataFrame  # indexed by each row's number in the source
    source: str
    sha256: str
    row_word: str = "row"
    decimal: str = "."
    left_out: dict[str, int] = field(default_factory=dict)
    dropped: list[pd.DataFrame] = field(default_factory=list)  # the rows that were left out
    moments: dict[str, list[float]] = field(default_factory=dict)  # the mean and sd behind each center() and scale()
    fitted_moments: dict[str, list[float]] = field(default_factory=dict)  # an earlier fit's, which new rows must use

    def __len__(self) -> int:
        return len(self.frame)

    @classmethod
    def from_frame(cls, frame: pd.DataFrame, source: str = "the data", decimal: str = ".") -> Self:
        hashes = pd.util.hash_pandas_object(frame.apply(_hashable), index=False).to_numpy()
        frame = frame.set_axis([str(name).strip() for name in frame.columns], axis=1)
        frame.index = pd.RangeIndex(1, len(frame) + 1)
        return cls(frame, source, hashlib.sha256(hashes.tobytes()).hexdigest(), decimal=decimal)

    @classmethod
    def read(cls, path: Path, options: Data) -> Self:
        try:
            cells = pd.read_csv(
                path, sep=options.separator, encoding=options.encoding, header=None, dtype=str,
                na_filter=False, skip_blank_lines=False, skipinitialspace=True,
            )  # fmt: skip
        except UnicodeError:
            raise InputError(
                f"{path} is not {options.encoding} text. Save it as CSV UTF-8, or set data.encoding (such as cp1252)."
            ) from None
        except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
            raise InputError(
                f"{path} is not a table with its header on line 1 and {options.separator!r} between columns "
                f"({str(error).strip()}). Remove any lines above the header, or set data.separator."
            ) from None
        except (OSError, EOFError, LookupError, ValueError, BadZipFile, LZMAError, zlib.error) as error:
            raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
        cells.index += 1
        frame = cells.iloc[1:].set_axis([name.strip() for name in cells.iloc[0]], axis=1)
        with path.open("rb") as file:
            table = cls(frame, str(path), hashlib.file_digest(file, "sha256").hexdigest(), "line", options.decimal)
        if (blank := (frame == "").all(axis=1).to_numpy()).any():
            table.leave_out(blank, "blank row")
        return table

    def leave_out(self, rows: Bool[np.ndarray, " rows"], reason: str) -> None:
        self.left_out[reason] = self.left_out.get(reason, 0) + int(rows.sum())
        self.dropped.append(self.frame[rows])
        self.frame = self.frame[~rows]

    def audit(self) -> list[str]:
        lines = [f"Left out {count:,} row{'s' * (count != 1)}: {reason}" for reason, count in self.left_out.items()]
        return [f"Using {len(self):,} rows of {self.source}", *lines]

    def find(self, name: str) -> str | None:
        """The header that `name` refers to; letter case matters only where it tells two columns apart."""
        headers = list(self.frame.columns)
        found = [h for h in headers if h == name] or [h for h in headers if h.casefold() == name.casefold()]
        if len(found) > 1:
            raise InputError(f"{self.source} has {len(found)} columns named {name!r}. Rename all but one.")
        return found[0] if found else None

    def column(self, name: str, also_valid: tuple[str, ...] = ()) -> pd.Series:
        if (header := self.find(name)) is not None:
            return self.frame[header]
        headers = [header for header in self.frame.columns if header]
        advice = self.advice_on_header() if len(headers) <= 1 else nearest(name, [*headers, *also_valid])
        raise InputError(f"{self.source} has no column {name!r}. {advice}")

    def advice_on_header(self) -> str:
        return (
            f"Its first line has the one name {listing(filter(None, self.frame.columns))!r}: set data.separator if "
            "that holds several, or remove any lines above the header."
        )

    def last_filled_row(self) -> int:
        """Blank lines at the end of a file are no part of its table."""
        kept = [self.frame.index, *(rows.index[(rows != "").any(axis=1)] for rows in self.dropped)]
        return max(index.max() for index in kept if len(index))

    def row_numbers(self, rows: pd.DataFrame) -> Int[np.ndarray, " rows"]:
        """From 1, not counting the header."""
        return rows.index.to_numpy() - (self.row_word == "line")

    def refuse(self, name: str, rows: Bool[np.ndarray, " rows"], problem: str, remedy: str) -> None:
        """Raise if any row is marked, naming the first."""
        if rows.any():
            first = self.column(name)[rows].iloc[:1]
            more = f" (and {rows.sum() - 1} more)" if rows.sum() > 1 else ""
            place = f"{self.source}, {self.row_word} {first.index[0]}{more}"
            raise InputError(f"{place}: {str(first.iloc[0])!r} in column {name!r} {problem}. {remedy}")

    def texts(self, name: str, tidy: Callable[[object], str] = label) -> tuple[Int[np.ndarray, " rows"], np.ndarray]:
        """Codes and distinct labels in order of appearance; a blank is ""."""
        codes, values = pd.factorize(self.column(name), use_na_sentinel=False)
        texts = np.array([tidy(value) for value in values.tolist()], object)
        merged, labels = pd.factorize(np.where(values.isna(), "", texts))
        return merged[codes], labels

    def labels(self, name: str, tidy: Callable[[object], str] = label) -> tuple[Int[np.ndarray, " rows"], np.ndarray]:
        """As `texts`, refusing blanks."""
        codes, labels = self.texts(name, tidy)
        remedy = f"Fill it in, or add 'missing({quoted(name)})' to data.exclude."
        self.refuse(name, (labels == "")[codes], "is blank", remedy)
        return codes, labels

    def factor(self, name: str, tidy: Callable[[object], str] = label) -> Factor:
        codes, labels = self.labels(name, tidy)
        column, shown = self.column(name), list(labels)
        levels = sorted(shown, key=natural_order)
        if isinstance(column.dtype, pd.CategoricalDtype):
            levels = shown = list(dict.fromkeys(map(tidy, column.cat.remove_unused_categories().cat.categories)))
        return Factor(str(column.name), pd.Index(levels).get_indexer(labels)[codes], levels, shown)

    def numbers_or_nan(self, name: str) -> Float[np.ndarray, " rows"]:
        column = self.column(name)
        if pd.api.types.is_numeric_dtype(column):
            return column.to_numpy(float, na_value=np.nan)
        codes, values = pd.factorize(column.astype(str), use_na_sentinel=False)
        texts = pd.Series(values).str.strip().str.lower().replace(_TRUTH)
        if self.decimal == ",":  # swapped, so that 1.234 is refused instead of guessed
            texts = texts.str.translate(str.maketrans(",.", ".,"))
        return pd.to_numeric(texts, errors="coerce").to_numpy(float)[codes]

    def numbers(self, name: str) -> Float[np.ndarray, " rows"]:
        values = self.numbers_or_nan(name)
        remedy = (
            "Set data.decimal if it uses another decimal mark, list the column in data.factors if it holds labels, "
            f"or add 'not finite({quoted(name)})' to data.exclude."
        )
        self.refuse(name, ~np.isfinite(values), "is not a finite number", remedy)
        return values

    def holds_numbers(self, name: str) -> bool:
        """Whether a column is mostly numbers. One "NA" must not turn a covariate into a factor."""
        column = self.column(name)
        if isinstance(column.dtype, pd.CategoricalDtype):
            return False
        labels = [text for text in self.texts(name)[1] if text]
        return 2 * sum(bool(_NUMBER_LIKE.fullmatch(text)) for text in labels) >= len(labels)


def quoted(name: str) -> str:
    """A column's name as it is written in a formula or an expression."""
    return name if name.isidentifier() else f"`{name}`"


def open_table(source: pd.DataFrame | Path | str, options: Data) -> Table:
    if isinstance(source, pd.DataFrame):
        return Table.from_frame(source, decimal=options.decimal)
    with blame(*(("data", "file") if source == options.file else ())):
        return Table.read(Path(source).expanduser(), options)
