"""A fitted formula's value on any rows, from the variables that the fit reported."""

import numpy as np
import xarray as xr
from jaxtyping import Float, Int

from lnr_jax.data.design import Axis, Slot, Variables, as_matrix, row_shape, select, stack
from lnr_jax.data.formula import parse_formula
from lnr_jax.data.labels import Factor
from lnr_jax.regression.groups import cross, group_names
from lnr_jax.regression.links import Link
from lnr_jax.regression.parameter import unlabelled


class FittedFormula:
    def __init__(self, name: str, link: Link, text: str, variables: Variables, draws: xr.Dataset) -> None:
        formula, prefix = parse_formula(text), link.prefix + name
        fixed = variables.code(formula.fixed, with_basis=True)
        by_cell = bool(fixed) and f"{prefix}_{fixed[0].name}" not in draws
        self.natural = np.asarray if by_cell else link.inverse
        self.variables = [variable for term in fixed for variable in term.variables]
        self._slots, self.groupings = stack(fixed), list[list[Factor]]()
        parts = [unlabelled(draws[name if by_cell else f"{prefix}_{term.name}"], term.axes) for term in fixed]
        parts = [x if term.basis is None else x @ term.basis.T for x, term in zip(parts, fixed, strict=True)]
        for group in formula.groups:
            factors, terms = variables.grouping(group.by), variables.code(group.terms)
            self.variables += [*factors, *(variable for term in terms for variable in term.variables)]
            self.groupings.append(factors)
            axis = Axis.of(grouping := cross(factors))
            for own, term in zip(group_names(prefix, terms, axis)[0], terms, strict=True):
                offset = sum(part.shape[1] for part in parts) + grouping.codes * term.size
                self._slots += [Slot(offset + slot.column, slot.value) for slot in term.slots]
                parts.append(unlabelled(draws[own], [axis, *term.axes]))
        count = draws.sizes["chain"] * draws.sizes["draw"]
        parts, self._slots = [*parts, np.zeros((count, 1))], self._slots or [Slot(np.zeros(1, int), np.zeros(1))]
        self._coefficients = np.ascontiguousarray(np.nan_to_num(np.concatenate(parts, 1, dtype=np.float32)).T)

    @property
    def factors(self) -> dict[str, Factor]:
        """The formula's factors that vary by trial."""
        return {x.name: x for x in self.variables if isinstance(x, Factor) and x.codes.ndim == 1}

    def linear(self, trials: Int[np.ndarray, " trials"]) -> Float[np.ndarray, "#options trials draws"]:
        slots = select(self._slots, trials)
        shape = np.broadcast_shapes(row_shape(slots), (1, len(trials)))
        design = as_matrix(slots, shape, len(self._coefficients)).astype(np.float32)
        return (design @ self._coefficients).reshape(*shape, -1)

    def mean(self, cell: Int[np.ndarray, "*options trials"], cells: int = 0) -> Float[np.ndarray, "cells draws"]:
        """Return the mean of `linear` over each cell's rows, or NaN if it has none. Rows marked -1 are in no cell."""
        shape = np.broadcast_shapes(row_shape(self._slots), cell.shape)
        members = as_matrix([Slot(cell.clip(0), 1.0 * (cell >= 0))], shape, cells or cell.max() + 1).T
        counts = np.where((counts := members.sum(1)) > 0, counts, np.nan)[:, None]
        return members @ as_matrix(self._slots, shape, len(self._coefficients)) @ self._coefficients / counts

    def __call__(self, trials: Int[np.ndarray, " trials"]) -> Float[np.ndarray, "#options trials draws"]:
        return self.natural(self.linear(trials))
