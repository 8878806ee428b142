"""Tables with many trials or ratings in a row, as tables with one in each; and a key of correct options."""

import re

import numpy as np
import pandas as pd

from lnr_jax.data.labels import label
from lnr_jax.data.options import Data
from lnr_jax.data.ratings import matching
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, blame, listing


def _columns_by_item(table: Table, pattern: str, spelling: dict[str, str]) -> dict[str, str]:
    if pattern.count("*") != 1:
        raise InputError("write the columns' names with one * in place of the item, as in rt_*.")
    expression = re.compile(re.escape(pattern).replace(r"\*", "(.+)"), re.I)
    found = {
        spelling.setdefault(table.fold(hit[1]), label(hit[1])): name
        for name in table.frame
        if (hit := expression.fullmatch(name))
    }
    if not found:
        raise InputError(f"no column of {table.source} matches. They are: {listing(table.frame, 30)}.")
    return found


def _shared_labels(table: Table, columns: list[str]) -> dict[float, str]:
    first, *others = (table.value_labels.get(column, {}) for column in columns)
    return first if all(own == first for own in others) else {}


def _stack(table: Table, options: Data, item: str) -> None:
    columns, spelling = {}, dict[str, str]()
    for name, pattern in options.wide.items():
        with blame("data", "wide", name):
            columns[name] = _columns_by_item(table, pattern, spelling)
    # A loose pattern, such as q*, also matches the columns of a closer one, such as q*_time.
    taken: set[str] = set()
    for name in sorted(columns, key=lambda name: -len(options.wide[name])):
        columns[name] = {key: header for key, header in columns[name].items() if header not in taken}
        taken |= set(columns[name].values())
    first, *others = columns.values()
    items = [key for key in first if all(key in found for found in others)]
    if not items:
        raise InputError(f"no item of {table.source} has a column of every kind.", ("data", "wide"))
    if lone := [header for found in columns.values() for key, header in found.items() if key not in items]:
        table.remarks.append(f"Left out, since their item lacks a column of another kind: {listing(lone, 30)}")
    for name in (item, *columns):
        if table.find(name) not in (None, *taken):
            raise InputError(f"{table.source} already has a column {name!r}. Rename it.", ("data", "wide"))
    stacked = {name: pd.concat([table.column(found[key]) for key in items]).array for name, found in columns.items()}
    for name, found in columns.items():
        table.value_labels[name] = _shared_labels(table, [found[key] for key in items])
    rest = table.frame.drop(columns=list(taken))
    if options.person is None and not table.find("person"):
        rest["person"] = rest.index
    table.frame = pd.concat([rest] * len(items)).assign(**stacked, **{item: np.repeat(items, len(rest))})
    table.remarks.append(f"Each of {len(rest):,} rows is a person with {len(items):,} trials, one an {item}")


def stack_trials(table: Table, options: Data) -> None:
    """A table that has all the columns of `data.wide` is long already, as a simulated one is."""
    if options.wide and not all(map(table.find, [*options.wide, options.item or "item"])):
        _stack(table, options, options.item or "item")


def stack_raters(table: Table, options: Data) -> None:
    """Turn a table with a row for each item and a column for each rater into a long one, unless it is long already."""
    person, item = options.person or "person", options.item or "item"
    if not options.raters or (table.find(person) and table.find(options.response)):
        return
    if not table.find(item):
        if item != "item":
            table.column(item)
        has_row_names = table.frame.columns[0] == ""  # as R and pandas write them
        table.frame = table.frame.assign(item=table.frame.iloc[:, 0] if has_row_names else table.frame.index)
    with blame("data", "raters"):
        spared = {table.find(name) for name in (item, *table.added, *options.only)}
        raters = matching(options.raters, [header for header in table.frame.columns if header], spared)
        answers = pd.concat([table.column(rater) for rater in raters]).array
        rest = table.frame.drop(columns=raters)
        if clash := {person, options.response} & set(rest.columns):
            raise InputError(f"{table.source} already has a column {min(clash)!r}. Rename it.")
    table.value_labels[options.response] = _shared_labels(table, raters)
    stacked = {person: np.repeat(raters, len(rest)), options.response: answers}
    table.frame = rest.iloc[np.tile(np.arange(len(rest)), len(raters))].assign(**stacked)
    table.remarks.append(f"Each of {len(rest):,} rows is an item, and each of {len(raters):,} columns a person")


def add_key(table: Table, options: Data) -> None:
    """Add `data.key` to the table, as the column of correct options."""
    item, name = options.item or "item", options.stimulus or "stimulus"
    with blame("data", "key"):
        if table.find(name):
            raise InputError(f"{table.source} has a column {name!r} too. Give data.stimulus a name that is free.")
        places = table.positions(item, [label(key) for key in options.key], label)
        table.refuse(item, places < 0, "has no key", "Add it, or leave its rows out with data.exclude.")
    table.frame = table.frame.assign(**{name: np.array(list(options.key.values()))[places]})
