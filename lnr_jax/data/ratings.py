"""A wide or a long table of ratings, as checked codes on the declared scales."""

import math
import re
from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from lnr_jax.data.labels import label, option_label, quoted
from lnr_jax.data.options import Data
from lnr_jax.data.table import Table
from lnr_jax.data.weights import sampling_weights
from lnr_jax.errors import InputError, blame, listing, nearest

MAX_CATEGORIES = 101
_NO_ANSWER = ("", "na", "n/a", "nan", "#n/a")
_MISSING, _UNKNOWN = -1, -2
_CHANCE_PAIRS = 7  # no such pair then occurs one time in a thousand
CONSTANT = "one answer throughout"


@dataclass(frozen=True)
class Ratings:
    """One entry for each answer given. Codes count from 0, after reverse keys."""

    person: Int[np.ndarray, " answers"]
    item: Int[np.ndarray, " answers"]
    code: Int[np.ndarray, " answers"]
    row: Int[np.ndarray, " answers"]  # the position in the table
    long: bool
    people: np.ndarray  # their labels, in the order of the data
    items: list[str]
    scales: list[list[str]]  # by item, the label of each code
    reverse: Bool[np.ndarray, " items"]
    person_column: str | None
    row_person: Int[np.ndarray, " rows"]  # whose each row of the table is
    constant: Bool[np.ndarray, " people"]  # who gave one answer throughout, before reverse keys
    audit: list[str]
    weight: Float[np.ndarray, " people"] | None = None  # a survey's, with a mean of 1 among those who answered

    @property
    def categories(self) -> Int[np.ndarray, " items"]:
        return np.array([len(scale) for scale in self.scales])


def matching(patterns: Iterable[str], names: list[str], spared: Container[str | None] = ()) -> list[str]:
    """The names that the patterns pick, in the patterns' order.

    A name that is written out picks only itself. Letter case matters only where it tells names apart, and a `*` passes
    over the `spared` names.
    """
    exact, by_folded = set(names), defaultdict(list)
    for name in names:
        by_folded[name.casefold()].append(name)
    found: list[str] = []
    for pattern in patterns:
        text = label(pattern)
        if pattern in exact or text in exact:
            picked = [pattern if pattern in exact else text]
        elif "*" in text:
            expression, open_to = re.escape(text).replace(r"\*", ".*"), [name for name in names if name not in spared]
            picked = [*filter(re.compile(expression).fullmatch, open_to)]
            picked = picked or [*filter(re.compile(expression, re.I).fullmatch, open_to)]
        else:
            picked = by_folded[text.casefold()]
        if not picked:
            raise InputError(f"nothing is named {pattern!r}. {nearest(pattern, names)}")
        found += picked
    return list(dict.fromkeys(found))


def other_uses(table: Table, options: Data, covariates: Iterable[str]) -> set[str | None]:
    """The columns of a wide table that are items only if they are named as such."""
    names = [options.person or "person", *table.added, *options.only, *covariates, *filter(None, [options.weights])]
    return set() if options.item else set(map(table.find, names))


def refuse_unknown(table: Table, options: Data, column: str) -> None:
    """A covariate must not take a code for no answer as one of its values."""
    if table.find(column) in (None, *map(table.find, [*options.factors, *table.added])):
        return
    codes, texts = table.texts(column, coded=True)
    marked = [text for text in texts if text and _key(text) in (*_NO_ANSWER, *map(_key, options.missing))]
    remedy = (
        f'Add "{quoted(column)} in {marked}" to data.exclude. If it is a real value, list the column in data.factors, '
        "or use a copy of it from data.derive."
    )
    table.refuse(column, np.isin(texts, marked)[codes], "stands for no answer", remedy)


def _key(value: object) -> str:
    return option_label(value).casefold()


def _read_scale(given: list[str], missing: list[str]) -> list[str]:
    labels = [label(text) for text in given]
    if len(labels) == 2 and all(re.fullmatch(r"-?\d+", text) for text in labels):
        low, high = map(int, labels)
        labels = [str(code) for code in range(low, min(high, low + MAX_CATEGORIES) + 1)]
        labels = [text for text in labels if text not in missing or int(text) in (low, high)]
    if not 2 <= len(labels) <= MAX_CATEGORIES or len(set(map(_key, labels))) < len(labels):
        raise InputError(
            f"declare the scale as [lowest, highest], such as [1, 5], or as its labels in order. It takes 2 to "
            f"{MAX_CATEGORIES} different categories."
        )
    return labels


def read_scales(items: list[str], names: list[str], options: Data) -> list[list[str]]:
    own: dict[str, list[str]] = {}
    known = set(names)
    for pattern, given in options.item_scales.items():
        with blame("data", "item_scales", pattern):
            picked = [pattern] if pattern in known else matching([pattern], names)
            own |= dict.fromkeys(picked, _read_scale(given, options.missing))
    with blame("data", "scale"):
        usual = _read_scale(options.scale, options.missing) if set(items) - set(own) else []
    scales = [own.get(item, usual) for item in items]
    if both := {text for scale in {*map(tuple, scales)} for text in scale if _key(text) in map(_key, options.missing)}:
        raise InputError(f"{listing(sorted(both))} is also on the scale.", ("data", "missing"))
    return scales


def _codes(table: Table, column: str, scale: list[str], options: Data, rows: np.ndarray | None = None) -> np.ndarray:
    """Return the category of each answer in a column: in the marked rows, or in all."""
    named = {_key(code): _key(text) for code, text in table.value_labels.get(table.find(column) or "", {}).items()}
    in_words = any(text in map(_key, scale) and not text.lstrip("-").isdecimal() for text in named.values())
    missing = [*map(_key, options.missing)]
    missing += [text for code, own in named.items() if code in missing or own in missing for text in (code, own)]
    codes, texts = table.texts(column, _key, coded=not in_words)
    meaning = dict.fromkeys([*_NO_ANSWER, *missing], _MISSING)
    meaning |= {_key(text): code for code, text in enumerate(scale)}
    codes = np.array([meaning.get(text, _UNKNOWN) for text in texts], np.int8)[codes]
    remedy = "List it in data.missing if it stands for no answer, or correct data.scale."
    if rows is None:
        remedy += (
            " If the column counts the people who gave each row's answers, name it in data.weights. If it is "
            "anything else but an item, name it in data.person or data.ignore."
        )
    unknown = (codes == _UNKNOWN) & (True if rows is None else rows)
    if unknown[:1].any():
        remedy += " If the row only describes the columns, set data.first_row to the line where the data begin."
    table.refuse(column, unknown, f"is not on the scale {scale[0]} to {scale[-1]}", remedy)
    if named:  # the stored table has no value labels to tell a missing answer by
        table.unread[table.find(column) or ""] = (codes == _MISSING) | table.unread.get(table.find(column) or "", False)
    return codes if rows is None else codes[rows]


def _chosen(names: list[str], taken: set[str | None], wanted: set[str], options: Data) -> list[str]:
    with blame("data", "ignore"):
        ignored = set(matching(options.ignore, names))
    with blame("data", "items"):
        picked = [name for name in names if (name in wanted if wanted else name not in taken)]
        picked = matching(options.items, names, taken) if options.items else picked
        if not (items := [name for name in picked if name not in ignored]):
            raise InputError("there are no items.")
    return items


def item_names(table: Table, options: Data) -> list[str]:
    """Everything that could be an item."""
    if options.item:
        with blame("data", "item"):
            return table.factor(options.item).shown
    for position, header in enumerate(table.frame.columns):
        column = table.frame.iloc[:, position]
        # R and pandas write the row numbers first, under no name.
        if not header and (column != "").any() and not (position == 0 and column.is_unique):
            raise InputError(
                f"column {position + 1} of {table.source} has no name. If the file has a title or other lines above "
                "its header, set data.header_row; otherwise name the column, or remove it."
            )
    headers = [header for header in table.frame.columns if header]
    if len(headers) == 1:
        raise InputError(f"{table.source} has one column. {table.advice_on_header()}")
    return headers


def _people(table: Table, options: Data) -> tuple[str | None, Int[np.ndarray, " rows"], np.ndarray]:
    with blame("data", "person"):
        if not (options.person or options.item or table.find("person")):
            return None, np.arange(len(table)), table.frame.index.to_numpy()
        name = str(table.column(options.person or "person").name)
        codes, labels = table.labels(name)
    if not options.item:
        remedy = (
            "A wide table has one row a person: correct the labels, or add a column that tells the rows apart and name "
            "it in data.person. For a long table, name its columns in data.item and data.response."
        )
        table.refuse(name, pd.Index(codes).duplicated(), "is on an earlier row too", remedy)
    return name, codes, labels


def _look_like_patterns(ratings: Ratings) -> bool:
    """Whether all rows differ, although many pairs of people would answer alike even at random."""
    rows, log_patterns = len(ratings.people), np.log(ratings.categories).sum()
    if len(ratings.code) < rows * len(ratings.items) or log_patterns > math.log(rows**2 / 2 / _CHANCE_PAIRS):
        return False
    digits = ratings.code * np.cumprod([1, *ratings.categories])[ratings.item]
    return len(np.unique(np.bincount(ratings.person, digits))) == rows


def read_ratings(table: Table, options: Data, wanted: Iterable[str] = (), covariates: Iterable[str] = ()) -> Ratings:
    """Return a table's ratings.

    `wanted` are the items unless `data.items` names some, and `covariates` are columns that are not items.
    """
    ratings = _read(table, options, wanted, covariates)
    if not (options.weights or options.item) and _look_like_patterns(ratings):
        table.doubts.append(
            "No two rows have the same answers, as in a table of patterns. If a column counts the people behind each "
            "row, the estimates are wrong until data.weights names it."
        )
    if not (options.exclude_constant and ratings.constant.any()):
        return ratings
    if ratings.constant.all():
        raise InputError("everyone gave one answer throughout.", ("data", "exclude_constant"))
    table.leave_out(ratings.constant[ratings.row_person], CONSTANT)
    table.remarks.append(f"People who gave {CONSTANT}: {listing(ratings.people[ratings.constant])}")
    return _read(table, options, wanted, covariates)


def by_source_row(table: Table, ratings: Ratings, by_person: pd.DataFrame) -> pd.DataFrame:
    """Results with a row for each row of a wide table, blank where that was left out, except by `data.only`."""
    by_person = by_person.assign(constant=ratings.constant.astype(int))
    if ratings.long:
        return by_person.set_axis(pd.Index(ratings.people, name="person"))
    first = ~table.frame.index.duplicated()  # of the people that a row's frequency counts
    by_person, people = by_person[first], [pd.Series(ratings.people, table.frame.index)[first]]
    for dropped in (rows for reason, rows in table.dropped.items() if reason not in table.others):
        rows = dropped[~dropped.index.duplicated()]
        named = rows.get(ratings.person_column)
        people.append(rows.index.to_series() if named is None else named.astype(object).fillna("").map(label))
    labels = pd.concat(people).sort_index()
    found = by_person.set_axis(table.frame.index[first]).reindex(labels.index)
    found["constant"] = found["constant"].fillna(0).astype(int)
    found.loc[table.dropped.get(CONSTANT, found[:0]).index, "constant"] = 1
    return found.set_axis(pd.Index(labels.astype(str), name="person"))


def _read(table: Table, options: Data, wanted: Iterable[str], covariates: Iterable[str]) -> Ratings:
    names = item_names(table, options)
    person_column, row_person, people = _people(table, options)
    taken = other_uses(table, options, covariates)
    items = _chosen(names, taken, set(wanted), options)
    scales = read_scales(items, names, options)
    if options.item:
        codes, labels = table.labels(options.item)
        item, code = pd.Index(items).get_indexer(labels)[codes], np.full(len(table), _MISSING, np.int8)
        table.unread[table.find(options.response) or ""] = item < 0
        for scale in dict.fromkeys(map(tuple, scales)):
            rows = np.append([tuple(own) == scale for own in scales], False)[item]
            with blame("data", "response"):
                table.column(options.response)
            code[rows] = _codes(table, options.response, list(scale), options, rows)
        row, cells = np.arange(len(table)), int((item >= 0).sum())
    else:
        code = np.concatenate([_codes(table, name, scale, options) for name, scale in zip(items, scales, strict=True)])
        item, row = np.indices((len(items), len(table)), np.int32).reshape(2, -1)  # type: ignore[assignment]
        cells = len(code)
    answered = code != _MISSING
    row, item, code = row[answered], item[answered], code[answered]
    with blame("data", "reverse"):
        reverse = np.isin(items, matching(options.reverse, names))
    ratings = Ratings(
        row_person[row], item, code, row, bool(options.item), people, items, scales, reverse, person_column, row_person,
        _constant(row_person[row], code, len(people), len(items)), [],
    )  # fmt: skip
    in_use = {*taken, *items}
    left_out = [name for name in names if name not in in_use]
    return replace(
        ratings,
        code=np.where(reverse[item], (ratings.categories - 1).astype(np.int8)[item] - code, code),
        scales=[scale[::-1] if turned else scale for scale, turned in zip(scales, reverse, strict=True)],
        audit=_audit(ratings, cells - len(code), left_out),
        weight=_weights_by_person(table, options, ratings),
    )


def _weights_by_person(table: Table, options: Data, ratings: Ratings) -> Float[np.ndarray, " people"] | None:
    if (by_row := sampling_weights(table, options)) is None:
        return None
    weight = np.empty(len(ratings.people))
    weight[ratings.row_person] = by_row
    return weight / weight[np.unique(ratings.person)].mean()


def _constant(person: np.ndarray, code: np.ndarray, people: int, items: int) -> Bool[np.ndarray, " people"]:
    """Among those with enough answers for that to mean something."""
    counts, total, squares = (np.bincount(person, code.astype(float) ** power, people) for power in range(3))
    return (counts >= np.clip(items / 2, 3, 10)) & (counts * squares == total * total)


def _audit(raw: Ratings, missing: int, left_out: list[str]) -> list[str]:
    counts, constant = np.bincount(raw.person, minlength=len(raw.people)), raw.people[raw.constant]
    scales = listing(dict.fromkeys(f"{scale[0]} to {scale[-1]} ({len(scale)} categories)" for scale in raw.scales))
    each = " to ".join(f"{count:,}" for count in sorted({counts.min(), counts.max()}))
    lines = {
        f"People ({raw.person_column or 'by row'}): {len(counts):,}, with {each} answers each": 1,
        f"Items: {len(raw.items):,} ({listing(raw.items)}), on the scale {scales}": 1,
        f"Not fitted: {listing(left_out)}": left_out,
        f"Reversed: {listing(np.array(raw.items)[raw.reverse], 50)}": raw.reverse.any(),
        f"Missing answers: {missing:,}": missing,
        f"People with no answer: {listing(raw.people[counts == 0])}": (counts == 0).any(),
        f"People who gave {CONSTANT}, fitted unless data.exclude_constant is true: {listing(constant)}": len(constant),
    }
    return [line for line, applies in lines.items() if applies]
