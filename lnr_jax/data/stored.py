"""The columns that a model read, as they are kept with its fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from lnr_jax.data.labels import label
from lnr_jax.data.table import Origin, Table


def store_table(table: Table) -> xr.Dataset:
    """Other columns keep only their names, so that a fit that is shared gives away no more than it needs."""
    table = replace(table, letter_case=table.letter_case or "matters", remarks=[], uses=dict(table.uses))
    stored = xr.Dataset(coords={"row": table.frame.index.to_numpy(np.int32)})
    for i, header in enumerate(dict.fromkeys(filter(None, table.frame.columns))):
        attrs = {"title": header, "added": int(header in table.added)}
        if (use := table.uses.get(header)) is None:
            stored[f"column_{i}"] = (), 0, attrs
        elif use == "numbers":
            stored[f"column_{i}"] = "row", table.numbers_or_nan(header), attrs
        else:
            codes, labels = table.texts(header, coded=use == "codes")
            places, labels = pd.factorize(np.append(labels, ""))
            codes = np.where(table.unread.get(header, False), places[-1], codes)
            cells = pd.Categorical.from_codes(codes, labels).remove_unused_categories()
            if order := use == "labels" and table.level_order(header):
                known = dict.fromkeys([*map(label, order), *cells.categories])
                cells = cells.reorder_categories([text for text in known if text in cells.categories])
            stored[f"column_{i}"] = "row", cells.codes, attrs | {"factor": int(bool(order))}
            stored[f"labels_{i}"] = f"level_{i}", cells.categories.to_numpy(object)
    stored["moments"] = ("expression", "moment"), np.reshape(list(table.moments.values()), (-1, 2))
    return stored.assign_coords(expression=np.array(list(table.moments), str))


def restore_table(stored: xr.Dataset, letter_case: str | None) -> Table:
    columns, added = {}, []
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
        columns[header] = values
        added += [header] * int(variable.attrs["added"])
    moments = dict(zip(map(str, stored.expression.values), stored.moments.values.tolist(), strict=True))
    frame, source = pd.DataFrame(columns, stored.row.values), "the fit's data"
    return Table(frame, source, "", [Origin(source)], letter_case=letter_case, added=added, fitted_moments=moments)
