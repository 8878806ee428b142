"""R's data frames and matrices, with each column read by its class.

rdata's own conversion would drop the classes that it does not know, and all but one of the columns of one name.
"""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rdata.conversion import SimpleConverter
from rdata.parser import RObject, RObjectType, parse_file

from lnr_jax.data.labels import label
from lnr_jax.data.options import Data
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, listing, nearest

_VECTORS = (RObjectType.LGL, RObjectType.INT, RObjectType.REAL, RObjectType.STR)
# These classes leave the stored values' meaning as it is.
_PLAIN = {
    "logical", "integer", "double", "numeric", "character", "matrix", "array", "AsIs", "vctrs_vctr", "labelled",
    "haven_labelled", "haven_labelled_spss", "glue",
}  # fmt: skip
_SECONDS = {"secs": 1, "mins": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}


class _UnknownClassError(Exception):
    pass


class _Reader:
    def __init__(self, encoding: str) -> None:
        self._convert = SimpleConverter({}, default_encoding=encoding).convert

    def pairs(self, node: RObject | None) -> dict[str, RObject]:
        """Return the members of a list of tagged objects, such as attributes or the objects of a saved workspace."""
        found = {}
        while node is not None and node.info.type == RObjectType.LIST:
            assert node.tag is not None
            found[str(self._convert(node.tag))] = node.value[0]
            node = node.value[1]
        return found

    def values(self, vector: RObject) -> pd.Series:
        """Return the stored values, without any attribute."""
        array = self._convert(replace(vector, attributes=None))
        if vector.info.type == RObjectType.STR:
            if array.dtype.kind in "SO" and any(isinstance(text, bytes) for text in array):
                raise UnicodeError
            return pd.Series(array, dtype=str)
        if vector.info.type == RObjectType.REAL:
            return pd.Series(np.ma.filled(array, np.nan).astype(float))
        dtype = "boolean" if vector.info.type == RObjectType.LGL else "Int64"
        return pd.Series(np.ma.filled(array, 0), dtype=dtype).mask(np.ma.getmaskarray(array))

    def attribute(self, node: RObject, name: str) -> list[Any]:
        found = self.pairs(node.attributes).get(name)
        return [] if found is None or found.info.type not in _VECTORS else self.values(found).tolist()

    def is_table(self, node: RObject) -> bool:
        is_matrix = node.info.type in _VECTORS and len(self.attribute(node, "dim")) == 2
        return "data.frame" in self.attribute(node, "class") or (is_matrix and not self.attribute(node, "class"))

    def column(self, node: RObject) -> pd.Series:
        classes = set(self.attribute(node, "class"))
        if node.info.type not in _VECTORS or np.prod(self.attribute(node, "dim")[1:]) > 1:
            raise _UnknownClassError("is a list or a matrix in R")
        values = self.values(node)
        if "factor" in classes:
            levels = pd.Series(self.attribute(node, "levels"), dtype=str)
            texts = levels.reindex(values.fillna(0).to_numpy(int) - 1).to_numpy()
            return pd.Series(pd.Categorical(texts, levels.dropna().unique()))
        if "integer64" in classes:
            whole = values.to_numpy().view(np.int64)
            return pd.Series(whole, dtype="Int64").mask(whole == np.iinfo(np.int64).min)
        if classes & {"Date", "POSIXct"}:
            return pd.to_datetime(values.astype(float), unit="D" if "Date" in classes else "s")
        if "difftime" in classes:
            return pd.to_timedelta(values.astype(float) * _SECONDS[self.attribute(node, "units")[0]], unit="s")
        if classes - _PLAIN:
            raise _UnknownClassError(f"has the R class {listing(sorted(classes - _PLAIN))}")
        missing = values.isin(self.attribute(node, "na_values"))
        if ends := self.attribute(node, "na_range"):
            missing |= values.between(*ends).fillna(False)
        return values.mask(missing)

    def value_labels(self, node: RObject) -> dict[Any, str]:
        labels = self.pairs(node.attributes).get("labels")
        if labels is None or labels.info.type not in _VECTORS:
            return {}
        named = zip(self.values(labels).tolist(), self.attribute(labels, "names"), strict=False)
        return {code: text for code, text in named if not pd.isna(code)}

    def matrix(self, node: RObject) -> pd.DataFrame:
        height, width = self.attribute(node, "dim")
        names, both = [f"V{j + 1}" for j in range(width)], self.pairs(node.attributes).get("dimnames")
        if both is not None and both.value[1].info.type == RObjectType.STR:
            names = self.values(both.value[1]).tolist()
        values = self.values(node).array
        return pd.DataFrame({j: values[j * height : (j + 1) * height] for j in range(width)}).set_axis(names, axis=1)

    def table(self, node: RObject, source: str, sha256: str) -> Table:
        if node.info.type in _VECTORS:
            return Table.from_frame(self.matrix(node), source, sha256)
        names = [label(name) for name in self.attribute(node, "names")]
        columns, unreadable, value_labels, with_codes = {}, {}, {}, []
        for position, (name, vector) in enumerate(zip(names, node.value, strict=True)):
            try:
                columns[position] = self.column(vector)
            except _UnknownClassError as error:
                unreadable[name] = f"{error}, which lnr_jax cannot read. Convert it with as.numeric or as.character."
                continue
            if labels := self.value_labels(vector):
                value_labels[name] = labels
            if self.pairs(vector.attributes).keys() & {"na_values", "na_range"}:
                with_codes.append(name)
        frame = pd.DataFrame(columns).reindex(columns=range(len(names))).set_axis(names, axis=1)
        table = Table.from_frame(frame, source, sha256)
        table.value_labels, table.unreadable = value_labels, unreadable
        table.remark_missing_codes(with_codes)
        return table


def read_r(path: Path, options: Data, sha256: str) -> Table:
    """Read a file of `saveRDS` or of `save`, whatever its ending says."""
    reader = _Reader(options.encoding)
    with warnings.catch_warnings(action="ignore"):  # of the ending, and of text that `values` then refuses
        content = parse_file(path).object
        objects = reader.pairs(content) or {"": content}
        tables = {name: node for name, node in objects.items() if reader.is_table(node)}
        if not tables:
            raise InputError(f"{path} does not hold a data frame. Save it with saveRDS(as.data.frame(x), file).")
        if options.sheet is None and len(tables) > 1:
            raise InputError(f"{path} holds the tables {listing(tables)}. Name one.", ("data", "sheet"))
        name = next(iter(tables)) if options.sheet is None or "" in tables else options.sheet
        if name not in tables:
            raise InputError(f"{path} holds no table {name!r}. {nearest(name, tables)}", ("data", "sheet"))
        return reader.table(tables[name], f"{path}, table {name}" if name else str(path), sha256)
