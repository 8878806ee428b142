"""The columns that a model read, as they are kept with its fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from lnr_jax.data.labels import label
from lnr_jax.data.table import Origin, Settled, Table
from lnr_jax.errors import InputError


def _as_labels(table: Table, header: str, *, coded: bool) -> tuple[pd.Categorical, np.ndarray]:
    """In the order of any declared levels, with the number that each label also stands for."""
    codes, labels = table.texts(header, coded=coded)
    order = [] if coded else map(label, table.level_order(header) or [])
    cells = pd.Categorical.from_codes(codes, labels).set_categories(list(dict.fromkeys([*order, *labels, ""])))
    codes = np.where(table.unread.get(header, False), cells.categories.get_loc(""), cells.codes)
    cells = pd.Categorical.from_codes(codes, cells.categories)
    cells, example = cells.remove_unused_categories(), np.zeros(len(labels) + 1, int)
    example[cells.codes] = np.arange(len(table))
    try:
        numbers = replace(table, frame=table.frame.iloc[example[: len(cells.categories)]]).numbers_or_nan(header)
    except InputError:  # then the model did not read them as numbers either
        numbers = np.full(len(cells.categories), np.nan)
    return cells, np.where(cells.categories == "", np.nan, numbers)


def store_table(table: Table) -> xr.Dataset:
    """Other columns keep only their names, so that a fit that is shared gives away no more than it needs."""
    uses = dict(table.uses)
    for name, inputs in reversed(table.inputs.items()):  # so that a prediction can set what a column derives from
        uses = inputs | uses if name in uses else uses
    table = replace(table, letter_case=table.letter_case or "matters", remarks=[], uses={})
    stored = xr.Dataset(coords={"row": table.frame.index.to_numpy(np.int32)})
    variables: dict[str, tuple] = {}
    for i, header in enumerate(dict.fromkeys(filter(None, table.frame.columns))):
        attrs = {"title": header, "added": int(header in table.added)}
        if (use := uses.get(header)) is None:
            variables[f"column_{i}"] = (), 0, attrs
        elif use == "numbers":
            variables[f"column_{i}"] = "row", table.numbers_or_nan(header), attrs
        else:
            cells, numbers = _as_labels(table, header, coded=use == "codes")
            kinds = {
                "factor": use == "labels" and bool(table.level_order(header)),
                "numeric": table.holds_numbers(header),
            }
            variables[f"column_{i}"] = "row", cells.codes, attrs | {name: int(x) for name, x in kinds.items()}
            variables[f"labels_{i}"] = f"level_{i}", cells.categories.to_numpy(object)
            variables[f"numbers_{i}"] = f"level_{i}", numbers
    stored = stored.assign(variables)
    stored["moments"] = ("expression", "moment"), np.reshape(list(table.moments.values()), (-1, 2))
    return stored.assign_coords(expression=np.array(list(table.moments), str))


def restore_table(stored: xr.Dataset, letter_case: str | None) -> Table:
    columns, added, settled = {}, [], {}
    for name, variable in stored.items():
        if (header := variable.attrs.get("title")) is None:
            continue
        values = (
            variable.values if variable.ndim else pd.Categorical.from_codes(np.zeros(len(stored.row), np.int8), [""])
        )
        if "factor" in variable.attrs:
            labels = pd.Index(stored[str(name).replace("column", "labels")].values, dtype=str)
            values = (
                pd.Categorical.from_codes(values, labels) if variable.attrs["factor"] else labels.array.take(values)
            )
            numbers = pd.Series(stored[str(name).replace("column", "numbers")].values, labels)
            settled[header] = Settled(numbers, bool(variable.attrs["numeric"]))
        columns[header] = values
        added += [header] * int(variable.attrs["added"])
    moments = dict(zip(map(str, stored.expression.values), stored.moments.values.tolist(), strict=True))
    frame, source = pd.DataFrame(columns, stored.row.values), "the fit's data"
    return Table(
        frame,
        source,
        "",
        [Origin(source)],
        letter_case=letter_case,
        added=added,
        settled=settled,
        fitted_moments=moments,
    )
