"""The columns that a model read, as they are kept with its fit."""

import json
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Int

from lnr_jax.data.labels import label
from lnr_jax.data.table import Moments, Origin, Settled, Table
from lnr_jax.errors import InputError

_SOURCE = "the fit's data"


def _as_labels(table: Table, header: str, *, coded: bool) -> tuple[Int[np.ndarray, " rows"], dict[str, Any]]:
    """Codes into labels, in the order of any declared levels; and any number that each label also stands for."""
    codes, labels = table.texts(header, coded=coded)
    order = [] if coded else [*map(label, table.level_order(header) or [])]
    places = {text: i for i, text in enumerate(dict.fromkeys([*order, *labels, ""]))}
    codes = np.where(table.unread.get(header, False), places[""], np.array([places[text] for text in labels])[codes])
    used = np.bincount(codes, minlength=len(places)) > 0
    codes = (used.cumsum() - 1).astype(np.min_scalar_type(-len(places)))[codes]
    about: dict[str, Any] = {"labels": list(compress(places, used)), "factor": bool(order)}
    if header in table.counted:
        example = np.zeros(used.sum(), int)
        example[codes] = np.arange(len(table))
        about |= {"numeric": table.holds_numbers(header), "numbers": [np.nan] * len(example)}
        with suppress(InputError):  # then the model did not read them as numbers either
            about["numbers"] = replace(table, frame=table.frame.iloc[example]).numbers_or_nan(header).tolist()
    return codes, about


def store_table(table: Table) -> xr.Dataset:
    """Other columns keep only their names, so that a fit that is shared gives away no more than it needs.

    Columns of one kind share an array, since netCDF is slow over thousands of variables.
    """
    uses = dict(table.uses)
    for name, inputs in reversed(table.inputs.items()):  # so that a prediction can set what a column derives from
        uses = inputs | uses if name in uses else uses
    table = table.as_spelled()
    columns, numbers, codes = dict[str, dict[str, Any]](), list[np.ndarray](), list[np.ndarray]()
    for header in dict.fromkeys(filter(None, table.frame.columns)):
        columns[header] = {}
        if (use := uses.get(header)) == "numbers":
            columns[header] = {"place": len(numbers)}
            numbers.append(table.numbers_or_nan(header))
        elif use is not None:
            own, column = _as_labels(table, header, coded=use == "codes")
            columns[header] = {"place": len(codes), **column}
            codes.append(own)
    arrays = {
        name: ((f"{name}_column", "row"), np.array(x)) for name, x in (("numbers", numbers), ("codes", codes)) if x
    }
    about = json.dumps({"columns": columns, "added": table.added, "moments": table.moments.record()})
    return xr.Dataset(arrays, {"row": table.frame.index.to_numpy(np.int32)}, {"about": about})


def restore_table(stored: xr.Dataset, letter_case: str | None, zero_padding: str | None = None) -> Table:
    about, columns, settled = json.loads(stored.attrs["about"]), {}, {}
    for header, column in about["columns"].items():
        if "labels" in column:
            labels, codes = pd.Index(column["labels"], dtype=str), stored["codes"].values[column["place"]]
            columns[header] = pd.Categorical.from_codes(codes, labels) if column["factor"] else labels.array.take(codes)
            if "numbers" in column:
                settled[header] = Settled(pd.Series(column["numbers"], labels), column["numeric"])
        elif column:
            columns[header] = stored["numbers"].values[column["place"]]
        else:
            columns[header] = pd.Categorical.from_codes(np.zeros(len(stored.row), np.int8), [""])
    return Table(
        pd.DataFrame(columns, stored.row.values), _SOURCE, "", [Origin(_SOURCE)],
        letter_case=letter_case, zero_padding="ignore" if zero_padding == "ignore" else "matters",
        added=about["added"], stored=True, settled=settled, moments=Moments(about["moments"]),
    )  # fmt: skip
