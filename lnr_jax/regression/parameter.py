"""What a family says about a parameter that may follow a formula, and what it gets back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float, Shaped
from scipy import sparse

from lnr_jax.data.design import Axis, Slot
from lnr_jax.errors import InputError
from lnr_jax.inference.model import PER_UNIT, SiteDraws
from lnr_jax.regression.links import Link
from lnr_jax.regression.population import CellSites, LinearSites


@dataclass(frozen=True)
class Parameter:
    name: str
    link: Link
    guess: float | Float[np.ndarray, "*options #trials"]  # robust, on the natural scale
    baseline_prior: str  # for the intercept, or the cell means that replace it, on the link's scale
    effect_sd: float  # of the normal prior on other fixed effects
    group_sd: float  # of the half-normal prior on group sds
    cell_prior: str = ""  # on the natural scale
    ceiling: Float[np.ndarray, " trials"] | None = None  # what it must stay below on each trial
    usual: Bool[np.ndarray, " trials"] | None = None  # the trials of people who have no effects of their own


class Predictor(Protocol):
    """A parameter's formula on a table: its design, its priors and starting values, and its labels."""

    slots: list[Slot]
    basis: sparse.csr_array  # from the columns that the slots index to the coefficients
    constants: Any  # the pytree that its sites take
    start: dict[str, np.ndarray]
    spread: dict[str, np.ndarray]
    person_site: str | None
    groupings: list[str]

    @property
    def sites(self) -> LinearSites | CellSites: ...

    def report(self, draws: SiteDraws) -> Mapping[str, xr.DataArray]: ...


def labelled(values: Shaped[np.ndarray, "chain draw ..."], axes: list[Axis], *, per_unit: bool = False) -> xr.DataArray:
    """Return the draws under the user's labels, in the order of the data."""
    values = values.reshape(*values.shape[:2], *(len(axis.labels) for axis in axes))
    coords: dict[str, list[str]] = {}
    for position, axis in enumerate(axes, 2):
        if axis.shown != axis.labels:
            index = {label: i for i, label in enumerate(axis.labels)}
            values = values.take([index[label] for label in axis.shown], position)
        coords[f"{axis.dim}_2" if axis.dim in coords else axis.dim] = axis.shown
    return xr.DataArray(values, coords, ["chain", "draw", *coords], attrs={PER_UNIT: 1} if per_unit else {})


def unlabelled(variable: xr.DataArray, axes: list[Axis]) -> Float[np.ndarray, "draws elements"]:
    """Return a variable's draws in the order of the axes' labels, with the chains end to end."""
    values = variable.values
    for position, axis in enumerate(axes, 2):
        places = variable.indexes[variable.dims[position]].get_indexer(axis.labels)
        if (places < 0).any():
            raise InputError(f"the fit has no {variable.name} for {axis.labels[places.argmin()]!r}.")
        values = values if np.array_equal(places, range(values.shape[position])) else values.take(places, position)
    return values.reshape(values.shape[0] * values.shape[1], -1)
