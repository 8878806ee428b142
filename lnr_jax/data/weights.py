"""A column that says how many people each person of a table stands for."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from lnr_jax.data.options import Data
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, blame
from lnr_jax.machine import require_memory

_BYTES_PER_CELL = 100


def read_weights(table: Table, options: Data) -> Float[np.ndarray, " rows"]:
    name = options.weights or ""
    with blame("data", "weights"):
        weights = table.numbers_or_nan(name)
        valid = np.isfinite(weights) & (weights >= 0)
        table.refuse(name, ~valid, "is not a weight", "Give every row a number, 0 or more.")
        if options.item:
            person = table.labels(options.person or "person")[0]
            first = weights[np.unique(person, return_index=True)[1]][person]
            table.refuse(name, weights != first, "differs from this person's earlier rows", "A person has one weight.")
        if options.weights_are == "frequency":
            remedy = "If these are a survey's weights, set data.weights_are to sampling."
            table.refuse(name, weights % 1 != 0, "is not a count", remedy)
    return weights


def _are_counts(weights: Float[np.ndarray, " rows"], options: Data) -> bool:
    return options.weights_are == "frequency" or (options.weights_are is None and not (weights % 1).any())


def sampling_weights(table: Table, options: Data) -> Float[np.ndarray, " rows"] | None:
    """Return None unless there are weights, and they are a survey's."""
    if options.weights is None:
        return None
    weights = read_weights(table, options)
    return None if _are_counts(weights, options) else weights


def _repeat_people(table: Table, options: Data, counts: np.ndarray) -> None:
    """Copies keep their row's number, and from the second on are named like `p7 (2)`."""
    require_memory(
        _BYTES_PER_CELL * counts.sum() * table.frame.shape[1],
        f"a table of {counts.sum():,.0f} rows",
        "If the weights are a survey's, set data.weights_are to sampling.",
    )
    name = options.person or "person"
    if options.person or table.find(name):
        codes, labels = table.labels(name)
        people, name = labels[codes], str(table.find(name))
    else:
        people = table.frame.index.astype(str).to_numpy()
        table.added.append(name)
    rows = np.repeat(np.arange(len(table)), counts.astype(int))
    copy = pd.Series(rows).groupby(rows).cumcount() + 1
    names = pd.Series(people[rows], dtype=str) + (" (" + copy.astype(str) + ")").where(copy > 1, "")
    table.remarks.append(f"Frequency weights ({options.weights}): {len(table):,} rows count as {len(rows):,}")
    table.frame = table.frame.iloc[rows].assign(**{name: names.array, str(table.find(options.weights or "")): 1})
    table.value_labels.pop(name, None)


def apply_weights(table: Table, options: Data) -> None:
    """Leave out the rows of no weight, and write out what frequencies count, so that all else treats it as data."""
    weights = read_weights(table, options)
    if not weights.any():
        raise InputError("every weight is 0.", ("data", "weights"))
    if not weights.all():
        table.leave_out(weights == 0, "a weight of 0")
        weights = weights[weights > 0]
    if not _are_counts(weights, options):
        table.remarks.append(f"Sampling weights ({options.weights}): from {weights.min():.4g} to {weights.max():.4g}")
    elif (weights > 1).any():
        if options.weights_are is None and table.find(options.person or "person"):
            table.doubts.append(
                "The weights are whole numbers, so each row counts as that many people. If they are a survey's, the "
                "standard errors are too small until data.weights_are is sampling."
            )
        _repeat_people(table, options, weights)
