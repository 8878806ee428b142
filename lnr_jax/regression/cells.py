"""A parameter with a free value in each cell of some factors, and its prior on the natural scale."""

import numpy as np
import pandas as pd
import xarray as xr

from lnr_jax.data.design import Axis, Present, Term, basis_of, idle_columns
from lnr_jax.inference.model import SiteDraws
from lnr_jax.regression.parameter import Parameter, labelled
from lnr_jax.regression.population import CellSites
from lnr_jax.regression.priors import PriorBook


class Cells:
    def __init__(self, parameter: Parameter, term: Term, person: Axis, book: PriorBook, present: Present) -> None:
        self._name, self._term, self.slots = parameter.name, term, term.slots
        self.basis = basis_of([term])
        self._idle = idle_columns(term.slots, self.basis, present).reshape(term.shape)
        person_axis = term.axes.index(person) if person in term.axes else None
        self.sites = CellSites(parameter.name, term.shape, person_axis)
        self.person_site = None if person_axis is None else parameter.name
        self.groupings = [person.dim] if self.person_site else []

        def by_cell(values: float | np.ndarray, statistic: str) -> np.ndarray:
            cells, each = np.broadcast_arrays(term.slots[0].column, values)
            return pd.Series(each.ravel()).groupby(cells.ravel()).agg(statistic).to_numpy().reshape(term.shape)

        low, high = parameter.link.low, parameter.link.high
        ceiling = high if parameter.ceiling is None else by_cell(parameter.ceiling, "min")
        self.constants = book.prior(parameter.name, parameter.cell_prior, term.labels, term.shape, low, high, ceiling)
        self.start = {parameter.name: np.minimum(by_cell(parameter.guess, "median"), 0.9 * ceiling)}
        self.spread: dict[str, np.ndarray] = {}

    def report(self, draws: SiteDraws) -> dict[str, xr.DataArray]:
        values = np.where(self._idle, np.nan, draws[self._name])
        return {self._name: labelled(values, self._term.axes, per_unit=bool(self.person_site))}
