"""The one namespace of a fit's parameters, which are named after the user's columns and labels."""

from collections.abc import Iterator, Mapping

import pandas as pd
import xarray as xr

from lnr_jax.errors import name_clash
from lnr_jax.inference.model import PER_UNIT
from lnr_jax.inference.summary import row_names


class Namespace(Mapping[str, xr.DataArray]):
    """Variables can only be added, and a name means one thing: one variable, or one axis with one set of labels."""

    def __init__(self) -> None:
        self._variables: dict[str, xr.DataArray] = {}
        self._axes: dict[object, pd.Index | None] = dict.fromkeys(("chain", "draw"))

    def __getitem__(self, name: str) -> xr.DataArray:
        return self._variables[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._variables)

    def __len__(self) -> int:
        return len(self._variables)

    def __setitem__(self, name: str, variable: xr.DataArray) -> None:
        for dim in variable.dims[2:]:
            labels = variable.indexes[dim]
            if not labels.is_unique:
                raise name_clash(f"{name}[{labels[labels.duplicated()][0]}]")
            known = self._axes.setdefault(dim, labels)
            if dim in self._variables or known is None or not known.equals(labels):
                raise name_clash(dim)
        if name in self._variables or name in self._axes:
            raise name_clash(name)
        self._variables[name] = variable

    def add(self, variables: Mapping) -> None:
        for name, variable in variables.items():
            self[name] = variable

    def as_dataset(self) -> xr.Dataset:
        """Return the variables, with the population's before those that are per person or per item."""
        return xr.Dataset(dict(sorted(self.items(), key=lambda item: PER_UNIT in item[1].attrs)))


def refuse_equal_rows(outline: xr.Dataset) -> None:
    """Labels that hold commas or brackets can give two elements the same row in a summary."""
    rows = pd.Index([name for variable in outline.values() for name in row_names(variable)])
    if not rows.is_unique:
        raise name_clash(rows[rows.duplicated()][0])
