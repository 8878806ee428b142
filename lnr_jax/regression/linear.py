"""A parameter whose link is the sum of fixed and group effects."""

import math
from functools import cached_property
from itertools import compress, pairwise
from typing import Any

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Bool, Float, Shaped
from scipy import sparse
from scipy.sparse.linalg import lsqr

from lnr_jax.data.design import (
    Axis,
    Covariate,
    Present,
    Slot,
    Term,
    Variables,
    as_matrix,
    basis_of,
    idle_columns,
    refuse_aliased,
    reserve,
    row_shape,
    select,
    stack,
)
from lnr_jax.data.formula import parse_formula
from lnr_jax.data.labels import Factor
from lnr_jax.data.tiles import distinct
from lnr_jax.errors import InputError, listing
from lnr_jax.inference.model import SiteDraws
from lnr_jax.inference.names import Namespace
from lnr_jax.inference.outcome import MANY
from lnr_jax.inference.summary import row_names
from lnr_jax.numerics.arrow import Values
from lnr_jax.regression.cells import Cells
from lnr_jax.regression.groups import GroupEffects
from lnr_jax.regression.links import IDENTITY, LOG
from lnr_jax.regression.parameter import Parameter, Predictor, labelled
from lnr_jax.regression.population import IN_USE, LinearSites
from lnr_jax.regression.priors import PriorBook

_MAX_CELLS = 50_000  # natural-scale values are reported for no more cells than this
_RIDGE = 3.0  # at the start, a group effect is shrunk as if by this many rows at zero


def build_predictor(parameter: Parameter, text: str, variables: Variables, book: PriorBook) -> Predictor:
    formula = parse_formula(text)
    fixed = variables.code(formula.fixed, with_basis=True)
    if not fixed and not formula.groups:
        raise InputError("the formula has no terms.")
    if fixed:
        refuse_aliased(fixed, variables.present)
    if parameter.cell_prior and not formula.groups and len(fixed) == 1 and _is_baseline(fixed[0]):
        return Cells(parameter, fixed[0], Axis.of(variables.person), book, variables.present)
    groups = [GroupEffects(parameter, group, variables, book) for group in formula.groups]
    return Linear(parameter, fixed, groups, book, variables.present)


def _is_baseline(term: Term) -> bool:
    """The intercept, or one mean for every cell of some factors."""
    return term.axes == [Axis.of(v) for v in term.variables if isinstance(v, Factor)] and not any(
        isinstance(v, Covariate) for v in term.variables
    )


class Linear:
    def __init__(
        self, parameter: Parameter, fixed: list[Term], groups: list[GroupEffects], book: PriorBook, present: Present
    ) -> None:
        self._parameter, self.groups = parameter, groups
        self.fixed = {f"{parameter.link.prefix}{parameter.name}_{term.name}": term for term in fixed}
        names = [name for group in groups for name in group.names]
        if twice := {name for name in names if names.count(name) > 1}:
            raise InputError(f"{listing(twice)} is in two group terms. Start the second with '0 +'.")
        self.constants: dict[str, Any] = {}
        for name, term in self.fixed.items():
            effect_prior = f"normal(0, {parameter.effect_sd / term.unit:.3g})"
            default = parameter.baseline_prior if _is_baseline(term) else effect_prior
            self.constants[name] = book.prior(name, default, term.labels, term.shape)
        unclaimed = dict(self.fixed)
        for group in sorted(groups, key=lambda group: not group.correlation):
            group.claim_means(unclaimed)
        self.slots, self._edges = stack(fixed), np.cumsum([0, *(t.size for t in fixed), *(g.size for g in groups)])
        self.basis = basis_of(fixed, sum(group.size for group in groups))
        extra = self.basis.shape[0] - self.basis.shape[1]
        for group, offset in zip(groups, self._edges[len(fixed) :] + extra, strict=False):
            self.constants |= group.constants
            self.slots += [Slot(slot.column + offset, slot.value) for slot in group.slots]
        self.columns = int(self._edges[-1])
        if not all(group.in_use.all() for group in groups):
            self.constants[IN_USE] = np.concatenate(
                [np.ones(self._edges[len(fixed)]), *(g.in_use.ravel() for g in groups)]
            )
        reserve(len(self.slots), self.slots)
        self.idle = idle_columns(self.slots, self.basis, present)
        self.sites = LinearSites(parameter.name, parameter.link, tuple(self.fixed), tuple(g.sites for g in groups))
        self.person_site = next((group.site for group in self.sites.groups if group.in_person_plate), None)
        self.groupings = [group.axis.dim for group in groups]
        self.groupings += [axis.dim for term in fixed if term.size > MANY for axis in term.axes[:1]]
        self.spread = {name: np.asarray(1 / term.unit) for name, term in self.fixed.items()}
        self.start = self._least_squares()

    def matrix(self, slots: list[Slot], shape: tuple[int, ...]) -> sparse.csr_array:
        """Return the design of some of this formula's slots, with a column for each coefficient."""
        design = as_matrix(slots, shape, self.basis.shape[0])
        return design @ self.basis if any(term.basis is not None for term in self.fixed.values()) else design

    def _least_squares(self) -> dict[str, np.ndarray]:
        """Coefficients that come close to the family's guess."""
        guess, ceiling = self._parameter.link.forward(np.atleast_2d(self._parameter.guess)), self._parameter.ceiling
        options, trials = np.broadcast_shapes(
            row_shape(self.slots), guess.shape, () if ceiling is None else ceiling.shape
        )
        # Trials with the same design enter once, with their mean guess and their number for a weight.
        example, cell = distinct(self.slots, [], np.arange(trials))
        weight = np.sqrt(np.tile(counts := np.bincount(cell), options))
        design = self.matrix(select(self.slots, example), (options, len(example)))
        means = [np.bincount(cell, own) / counts for own in np.broadcast_to(guess, (options, trials))]
        residual, solution = weight * np.ravel(means), np.zeros(self.columns)
        weighted, fixed_end = sparse.diags_array(weight) @ design, self._edges[len(self.fixed)]
        # Fixed effects go first, so that group effects are left with deviations only.
        for columns, ridge in ((slice(fixed_end), 0.0), (slice(fixed_end, None), _RIDGE)):
            part = weighted[:, columns]
            if part.shape[1]:
                squares, entries = part.power(2).sum(0), (weight**2 @ (part != 0)).sum()
                scale = 1 / np.sqrt(squares + ridge * max(squares.sum() / max(entries, 1), 1e-12))
                solution[columns] = (
                    scale * lsqr(part @ sparse.diags_array(scale), residual, iter_lim=15 if not ridge else 3)[0]
                )
                residual = residual - part @ solution[columns]
        if ceiling is not None and self.fixed:
            excess = ((design @ solution)[cell] - self._parameter.link.forward(0.9 * ceiling)).max()
            solution[: self._edges[1]] -= max(excess, 0)  # the first term is the baseline
        pieces = self.split(solution)
        start = {name: pieces[name].reshape(term.shape) for name, term in self.fixed.items()}
        for group in self.groups:
            start |= group.start(pieces[group.site], start, least_sd=self._parameter.group_sd / 4)
        # Rounding noise from the order of the rows must not reach the chains.
        return {name: value.astype(np.float32).round(5).astype(float) for name, value in start.items()}

    def split(self, coefficients: Shaped[Values, " columns"]) -> dict[str, Values]:
        """Return the coefficients by the name of their site."""
        names = [*self.fixed, *(group.site for group in self.groups)]
        return {name: coefficients[a:b] for name, (a, b) in zip(names, pairwise(self._edges), strict=True)}

    def site_values(self, coefficients: Float[Array, " columns"]) -> dict[str, Array]:
        """Return the values of the effects' sites that give these coefficients."""
        pieces = self.split(coefficients)
        fixed = {name: pieces[name].reshape(term.shape) for name, term in self.fixed.items()}
        groups = {g.site: pieces[g.site].reshape(*g.shape, -1) + g.mean(fixed, xp=jnp) for g in self.sites.groups}
        return fixed | groups

    def coefficients(self, draws: SiteDraws) -> Float[np.ndarray, "chain draw columns"]:
        parts = [*(draws[site] for site in self.fixed), *(group.deviations(draws) for group in self.groups)]
        return np.concatenate([x.reshape(*x.shape[:2], -1) for x in parts], 2)

    def names(self, marked: Bool[np.ndarray, " columns"]) -> list[str]:
        """Return the names of the marked coefficients, as a summary has them."""
        pieces = self.split(marked)
        found = [labelled(pieces[name][None, None], term.axes).rename(name) for name, term in self.fixed.items()]
        for group in self.groups:
            by_level = group.by_level(pieces[group.site].reshape(1, 1, -1, group.columns))
            found += [x.rename(name) for name, x in by_level.items()]
        return [name for x in found for name in compress(row_names(x), x.values.ravel())]

    def report(self, draws: SiteDraws) -> Namespace:
        if self.idle.any():  # they are only their priors' draws
            draws = draws | {
                name: np.where(idle.reshape(draws[name].shape[2:]), np.nan, draws[name])
                for name, idle in self.split(self.idle).items()
            }
        variables = Namespace()
        if self._parameter.link is not IDENTITY:
            variables.add(self._natural_scale(draws))
        variables.add({name: labelled(draws[name], term.axes) for name, term in self.fixed.items()})
        for group in self.groups:
            variables.add(group.report(draws))
        return variables

    def _natural_scale(self, draws: SiteDraws) -> dict[str, xr.DataArray]:
        """The population's median and mean, and the value in each cell, with covariates at their mean in the cell."""
        name, link = self._parameter.name, self._parameter.link
        coefficients = self.coefficients(draws)
        batch, coefficients = coefficients.shape[:2], coefficients.reshape(-1, self.columns)
        variables = {}
        for suffix, (axes, design, empty) in self._cell_designs.items():
            values = link.inverse(coefficients[:, : design.shape[1]] @ design.T) + np.where(empty, np.nan, 0)
            per_unit = bool(self.groups) and not suffix
            variables[name + suffix] = labelled(values.reshape(*batch, -1), axes, per_unit=per_unit)
        intercepts_only = not any(term.variables for group in self.groups for term in group.terms)
        if f"{name}_median" in variables and link is LOG and intercepts_only:
            variance = xr.DataArray(sum(draws[f"sd_{g.names[0]}"] ** 2 for g in self.groups), dims=("chain", "draw"))
            variables = {f"{name}_mean": variables[f"{name}_median"] * np.exp(variance / 2)} | variables
        return variables

    @cached_property
    def _cell_designs(self) -> dict[str, tuple[list[Axis], sparse.csr_array, np.ndarray]]:
        """The cells' axes, their mean design rows, and which have no trials, by the suffix of the reported name."""
        fixed = list(self.fixed.values())
        everything = [f for g in self.groups for f in g.factors] + [
            v for term in [*fixed, *(t for g in self.groups for t in g.terms)] for v in term.variables
        ]
        wanted = {"": (everything, self.slots, self.columns)}
        if self.groups and fixed:
            population = [v for term in fixed for v in term.variables], stack(fixed), self._edges[len(fixed)]
            wanted = {"_median": population} | wanted
        designs = {}
        for suffix, (variables, slots, columns) in wanted.items():
            factors = list(
                {f.name: f for v in variables if (f := v if isinstance(v, Factor) else v.as_factor())}.values()
            )
            sizes, shape = [len(factor.levels) for factor in factors], row_shape(slots)
            if math.prod(sizes) <= _MAX_CELLS:
                cells = np.ravel_multi_index([f.codes for f in factors], sizes) if factors else np.zeros(1, int)
                members = as_matrix([Slot(cells, np.ones(1))], shape, math.prod(sizes)).T
                counts = members.sum(1)
                design = (
                    sparse.diags_array(1 / np.maximum(counts, 1)) @ members @ self.matrix(slots, shape)[:, :columns]
                )
                designs[suffix] = [Axis.of(factor) for factor in factors], design, counts == 0
        return designs
