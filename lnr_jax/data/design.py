"""Formula terms coded as sparse design matrices.

Rows are (option, trial) pairs, and every array broadcasts to that shape, so what does not vary along an axis
is stored once. A design is a list of slots: each holds, for every row, one column's index and its value.
Where a level has codes in many contrasts, as the last one has in `sum`, slots index the levels instead, and a basis
maps those to the coefficients.
"""

import ast
import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from lnr_jax.data import formula
from lnr_jax.data.expressions import evaluate
from lnr_jax.data.labels import Factor, label, quoted
from lnr_jax.data.syntax import names_in
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, blame, listing, name_clash, nearest
from lnr_jax.machine import require_memory

MAX_FIXED_COLUMNS = 20_000
_BYTES_PER_ENTRY = 60  # of a design, with the copies that checking it and starting from it make
_BYTES_PER_PRODUCT = 120  # of two coefficients that share a row, in the check for aliasing
_FEW_SLOTS = 4
_TAKEN = ("chain", "draw", "sigma", "shift", "rho", "ability", "speed", "difficulty")
_UNDEFINED = "Write a term that is defined on every row, or exclude rows whose covariates are unknown."

Contrast = str | dict[str, dict[str, float]]
type Present = Bool[np.ndarray, "options trials"] | None  # which rows of the design exist; None for all


class Slot(NamedTuple):
    column: Int[np.ndarray, "*options #trials"]
    value: Float[np.ndarray, "*options #trials"]


ONE = Slot(np.zeros((1, 1), int), np.ones((1, 1)))


@dataclass(frozen=True)
class Covariate:
    name: str
    values: Float[np.ndarray, "*options #trials"]

    def as_factor(self) -> Factor | None:
        """A covariate with two values, such as `match`, splits cells in reports as a factor does."""
        low, high = self.values.min(), self.values.max()
        if not ((self.values == low) | (self.values == high)).all():
            return None
        levels = [f"{low:g}", f"{high:g}"]
        return Factor(self.name, (self.values == high).astype(int), levels, levels)


@dataclass(frozen=True)
class Axis:
    """One index of a parameter, with its labels in the model's order and in the order shown."""

    name: str
    labels: list[str]
    shown: list[str]

    @property
    def dim(self) -> str:
        """The name in stored results, where some names and the slash are taken."""
        return f"{self.name}_level" if self.name in _TAKEN else self.name.replace("/", "over")

    @classmethod
    def of(cls, factor: Factor) -> "Axis":
        return cls(factor.name, factor.levels, factor.shown)

    @classmethod
    def listing(cls, name: str, labels: Iterable[object]) -> "Axis":
        return cls(name, texts := [*map(str, labels)], texts)

    @classmethod
    def counting(cls, name: str, size: int) -> "Axis":
        return cls.listing(name, range(1, size + 1))


@dataclass(frozen=True)
class Term:
    name: str
    axes: list[Axis]
    slots: list[Slot]
    variables: list[Factor | Covariate]
    unit: float  # the size of the covariates: default priors and first steps are divided by it
    basis: sparse.csr_array | None = None  # from the columns that the slots index to the coefficients, if they differ

    @property
    def width(self) -> int:
        """The number of columns that the slots index."""
        return self.size if self.basis is None else self.basis.shape[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.labels) for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def labels(self) -> list[str]:
        return [", ".join(labels) for labels in product(*(axis.labels for axis in self.axes))]


@dataclass
class Variables:
    """What the names in a formula stand for. A family adds its own in `special`, or by extending `resolve`."""

    table: Table
    person: Factor
    factors: list[str]
    contrasts: dict[str, Contrast]
    special: dict[str, Factor | Covariate] = field(default_factory=dict)
    present: Present = None
    fitted: bool = False  # whether these are new rows for an earlier fit, on which a variable need not vary
    coding: dict[str, str] = field(default_factory=dict)  # how each predictor was read, for the audit
    varying: dict[str, str] = field(default_factory=dict)  # and whether it varies within people

    def resolve(self, atom: formula.Atom, *, grouping: bool = False) -> Factor | Covariate:
        match atom.node:
            case ast.Call(ast.Name("C" | "factor"), [ast.Name(name) as inner], []):
                return self.resolve(formula.Atom(name, inner), grouping=True)
            case ast.Name(name) if name in self.special:
                if name in self.table.frame:
                    raise InputError(
                        f"{name!r} has a meaning of its own in formulas, but {self.table.source} also has a column "
                        "of that name. Rename the column."
                    )
                return self.special[name]
            case ast.Name(name):
                if name == "person" or self.table.find(name) == self.person.name:
                    return self.person
                header = str(self.table.column(name, tuple(self.special)).name)
                declared = header in map(self.table.find, [*self.factors, *self.contrasts])
                if grouping or declared or not self.table.holds_numbers(name):
                    return self.table.factor(name)
                return Covariate(name, self.table.numbers(name))
        values = evaluate(atom.node, self.table, strict=True)
        for name in sorted(names_in(atom.node)):
            if self.table.find(name):
                self.table.refuse(name, ~np.isfinite(values), f"leaves {atom.text} undefined", _UNDEFINED)
        return Covariate(atom.text, values)

    def grouping(self, by: formula.Term) -> list[Factor]:
        resolved = [self.resolve(atom, grouping=True) for atom in by]
        factors = [variable for variable in resolved if isinstance(variable, Factor)]
        if len(factors) < len(resolved):
            raise InputError("only columns of labels can follow the bar of a group term.")
        return factors

    def code(self, terms: list[formula.Term], *, with_basis: bool = False) -> list[Term]:
        """A factor gets contrasts where earlier terms already span the rest of its term, else a column a level.

        Only a caller that applies the terms' bases may ask for them.
        """
        coded: list[Term] = []
        for term in terms:
            variables = [self.resolve(atom) for atom in term]
            covariates, factors = _names(variables, Covariate), _names(variables, Factor)
            spanned = [_names(t.variables, Factor) for t in coded if _names(t.variables, Covariate) == covariates]
            axes, slots, unit, bases, by_level = [], [ONE], 1.0, [], False
            for variable in variables:
                if isinstance(variable, Covariate):
                    slots = [Slot(index, value * variable.values) for index, value in slots]
                    unit *= 1 if self.fitted else self._unit(variable)
                    continue
                axis, matrix = self._code_factor(variable, any(factors - {variable.name} <= s for s in spanned))
                if with_basis and np.diff(matrix.indptr).max() > _FEW_SLOTS:
                    own, own_basis, by_level = [Slot(variable.codes, ONE.value)], matrix, True
                else:
                    own, own_basis = _slots_of(variable, matrix), sparse.eye_array(len(axis.labels))
                axes.append(axis)
                bases.append(own_basis)
                reserve(len(slots) * len(own), [*slots, *own])
                slots = [Slot(a.column * own_basis.shape[0] + b.column, a.value * b.value) for a in slots for b in own]
            name = ":".join(variable.name for variable in variables) or "Intercept"
            name = name.replace("/", "over")  # netCDF forbids the slash
            if any(name == earlier.name for earlier in coded):
                raise name_clash(name)
            basis = sparse.csr_array(reduce(sparse.kron, bases)) if by_level else None
            coded.append(Term(name, axes, slots, variables, unit, basis))
        return coded

    def factors_in(self, formulas: Iterable[str]) -> dict[str, Factor]:
        """The factors and two-valued covariates in fixed terms that have one value a row, by how to write them."""
        found = {}
        for atom in (atom for text in formulas for term in formula.parse_formula(text).fixed for atom in term):
            variable, is_column = self.resolve(atom), isinstance(atom.node, ast.Name)
            if isinstance(variable, Factor):
                found[quoted(variable.name) if is_column else f"C({quoted(variable.name)})"] = variable
            elif (factor := variable.as_factor()) is not None:
                found[quoted(variable.name) if is_column else atom.text] = factor
        return {text: factor for text, factor in found.items() if factor.codes.ndim == 1}

    def estimable(self, terms: list[str], most_columns: int) -> list[str]:
        """Return the terms that the data can tell from an intercept and the earlier ones, while there is room."""
        chosen: list[str] = []
        for term in terms:
            with suppress(InputError):
                coded = self.code(formula.parse_formula(" + ".join([*chosen, term])).fixed)
                refuse_aliased(coded)
                if term not in chosen and sum(x.size for x in coded[1:]) <= most_columns:
                    chosen.append(term)
        return chosen

    def _unit(self, covariate: Covariate) -> float:
        values = covariate.values
        low, high, mean, sd = values.min(), values.max(), values.mean(), values.std()
        self.coding[covariate.name] = f"number from {low:.4g} to {high:.4g}"
        self._note_where_it_varies(covariate.name, values)
        if low == high:
            raise InputError(f"{covariate.name} is {low:g} on every row, so it can have no effect. Remove it.")
        if abs(mean) > 10 * sd:
            raise InputError(
                f"{covariate.name} lies so far from zero (mean {mean:.4g}, sd {sd:.4g}) that the intercept's prior "
                f"would bias its effect. Write center({covariate.name})."
            )
        return float(high - low if covariate.as_factor() else 2 * sd)

    def _note_where_it_varies(self, name: str, values: np.ndarray) -> None:
        """Ids that two groups share make a difference between people look like one within them."""
        people = len(self.person.levels)
        if self.fitted or name in (*self.varying, self.person.name) or values.ndim > 1 or people < 2:
            return
        any_own = np.zeros(people, values.dtype)
        any_own[self.person.codes] = values
        changing = np.count_nonzero(np.bincount(self.person.codes, values != any_own[self.person.codes]))
        if changing in (0, people):
            self.varying[name] = "within people" if changing else "between people"
        else:
            self.varying[name] = f"within {changing:,} of the {people:,} people"

    def audit(self) -> list[str]:
        lines = []
        for name, how in self.coding.items():
            lines.append(f"Predictor {name}: {how}")
            if name in self.varying:
                lines.append(f"  {name} varies {self.varying[name]}")
        return lines

    def _contrast_key(self, factor: Factor) -> str | None:
        return next((name for name in self.contrasts if factor.name in (name, self.table.find(name))), None)

    def reference(self, factor: Factor) -> str:
        """The level that treatment contrasts leave out; under other contrasts, the first."""
        contrast = self.contrasts.get(self._contrast_key(factor) or "", "treatment")
        if isinstance(contrast, dict) or not contrast.startswith("treatment"):
            return factor.levels[0]
        compared = set(_contrast_matrix(factor.levels, contrast)[0])
        return next(level for level in factor.levels if level not in compared)

    def _code_factor(self, factor: Factor, contrasted: bool) -> tuple[Axis, sparse.csr_array]:
        """Return the axis of the coefficients, and a row of codes for each level."""
        description = f"factor with {len(factor.levels)} level{'s' * (len(factor.levels) > 1)}"
        self._note_where_it_varies(factor.name, factor.codes)
        if not contrasted:
            self.coding.setdefault(factor.name, description)
            return Axis.of(factor), sparse.eye_array(len(factor.levels), format="csr")
        if len(factor.levels) < 2:
            raise InputError(
                f"{factor.name} is {factor.levels[0]!r} on every row, so it can have no effect. Remove it."
            )
        key = self._contrast_key(factor)
        with blame("model", "contrasts", key or ""):
            labels, matrix, how = _contrast_matrix(factor.levels, self.contrasts[key] if key else "treatment")
        self.coding[factor.name] = f"{description}; {how}"
        named = set(labels)
        shown = labels if key and isinstance(self.contrasts[key], dict) else [x for x in factor.shown if x in named]
        return Axis(f"{factor.name}_contrast", labels, shown), matrix


def _slots_of(factor: Factor, matrix: sparse.csr_array) -> list[Slot]:
    slots, counts = [], np.diff(matrix.indptr)
    if np.array_equal(matrix.indices, range(len(counts))) and (counts == 1).all() and (matrix.data == 1).all():
        return [Slot(factor.codes, ONE.value)]
    reserve(counts.max(), [Slot(factor.codes, ONE.value)])
    for k in range(counts.max()):
        entry = np.minimum(matrix.indptr[:-1] + k, matrix.nnz - 1)
        slots.append(Slot(matrix.indices[entry][factor.codes], (matrix.data[entry] * (k < counts))[factor.codes]))
    return slots


def _names(variables: list[Factor | Covariate], kind: type) -> set[str]:
    return {variable.name for variable in variables if isinstance(variable, kind)}


def _contrast_matrix(levels: list[str], contrast: Contrast) -> tuple[list[str], sparse.csr_array, str]:
    """Column labels, a row of codes for each level, and a description."""

    def position(level: str) -> int:
        if label(level) not in levels:
            raise InputError(f"there is no level {level!r}. {nearest(level, levels)}")
        return levels.index(label(level))

    if isinstance(contrast, dict):
        matrix = np.zeros((len(levels), len(contrast)))
        for column, codes in enumerate(contrast.values()):
            matrix[[position(level) for level in codes], column] = list(codes.values())
        if not (matrix.size and matrix.any(0).all()):
            raise InputError("every contrast needs a level with a code other than 0.")
        return list(contrast), sparse.csr_array(matrix), f"contrasts {listing(contrast)}"
    kind, _, argument = contrast.partition("(")
    if kind not in ("treatment", "sum"):
        raise InputError(
            f"there is no contrast {kind!r}. Write treatment, sum, or either with a level: treatment(easy)."
        )
    omitted = position(argument.removesuffix(")").strip("'\"")) if argument else {"treatment": 0, "sum": -1}[kind]
    kept = np.delete(np.arange(len(levels)), omitted)
    codes = sparse.eye_array(len(levels), format="csc")[:, kept].tolil()
    if kind == "sum":
        codes[omitted, :] = -1
    how = f"differences from {levels[omitted]!r}" if kind == "treatment" else "differences from the mean of the levels"
    return [levels[i] for i in kept], sparse.csr_array(codes), how


def stack(terms: list[Term]) -> list[Slot]:
    """The terms side by side."""
    offsets = np.cumsum([0, *(term.width for term in terms)])
    return [Slot(s.column + offset, s.value) for term, offset in zip(terms, offsets, strict=False) for s in term.slots]


def basis_of(terms: list[Term], others: int = 0) -> sparse.csr_array:
    """Return the map from the columns that `stack` indexes to the coefficients. So many `others` follow unchanged."""
    parts = [sparse.eye_array(term.size) if term.basis is None else term.basis for term in terms]
    return sparse.csr_array(sparse.block_diag([*parts, sparse.eye_array(others)]))


def select(slots: list[Slot], trials: Int[np.ndarray, " chosen"]) -> list[Slot]:
    return [Slot(*(x[..., trials] if x.shape[-1] > 1 else x for x in slot)) for slot in slots]


def as_matrix(slots: list[Slot], shape: tuple[int, ...], columns: int) -> sparse.csr_array:
    """The design with one row for each element of `shape`."""
    index, value = (np.stack([np.broadcast_to(x, shape).ravel() for x in part], 1) for part in zip(*slots, strict=True))
    starts = np.arange(0, index.size + 1, len(slots))
    return sparse.csr_array((value.ravel(), index.ravel(), starts), shape=(len(index), columns))


def row_shape(slots: list[Slot]) -> tuple[int, ...]:
    return np.broadcast_shapes(*(array.shape for slot in slots for array in slot))


def reserve(count: int, parts: list[Slot]) -> None:
    """Refuse `count` slots with the rows of all the `parts`, if they would not fit."""
    needed = _BYTES_PER_ENTRY * int(count) * math.prod(row_shape(parts))
    require_memory(needed, "this formula's design", "Use fewer terms, treatment contrasts or group terms.")


def idle_columns(slots: list[Slot], basis: sparse.csr_array, present: Present) -> Bool[np.ndarray, " columns"]:
    """Mark the coefficients that only options that were not offered would use."""
    used = np.zeros((2, basis.shape[0]), bool)
    for slot in slots if present is not None and row_shape([*slots, ONE])[0] > 1 else []:
        column, value, offered = np.broadcast_arrays(*slot, np.asarray(present))
        used[offered[value != 0].astype(int), column[value != 0]] = True
    by_absent, by_offered = used @ abs(basis) > 0
    return by_absent & ~by_offered


def _is_singular(gram: sparse.csr_array) -> bool:
    """Return whether a Gram matrix is singular.

    The factorisation is sparse, since thousands of items make a dense one too slow.
    """
    if gram.count_nonzero() == gram.shape[0]:
        return False
    from scipy.sparse.linalg import splu

    scale = sparse.diags_array(gram.diagonal() ** -0.5)
    correlation = sparse.csc_array(scale @ gram @ scale + 1e-14 * sparse.eye_array(gram.shape[0]))
    factors = splu(correlation, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return bool(factors.U.diagonal().min() < 1e-8)


def refuse_aliased(terms: list[Term], present: Present = None) -> None:
    """Fixed effects that the data cannot tell apart would be decided by their priors alone."""
    size, slots = sum(term.size for term in terms), stack(terms)
    if size > MAX_FIXED_COLUMNS:
        raise InputError(f"the formula has {size} fixed effects; the limit is {MAX_FIXED_COLUMNS}. Use group terms.")
    basis = basis_of(terms)
    idle = idle_columns(slots, basis, present)
    if present is not None and row_shape([*slots, ONE])[0] > 1:
        slots = [Slot(slot.column, slot.value * present) for slot in slots]
    matrix = as_matrix(slots, row_shape(slots), basis.shape[0])
    needed = _BYTES_PER_PRODUCT * (np.diff(basis.indptr).astype(float) ** 2).sum()
    require_memory(needed, "this formula's design", "Use treatment contrasts or group terms.")
    gram, end = basis.T @ (matrix.T @ matrix) @ basis + sparse.diags_array(idle.astype(float)), 0
    for count, term in enumerate(terms):
        squares = gram.diagonal()[end : (end := end + term.size)]
        if empty := [name for name, square in zip(term.labels, squares, strict=True) if square == 0]:
            raise InputError(
                f"the term {term.name} has no data for [{'], ['.join(empty[:6])}]. If one of its factors is nested "
                "in another, use the finer one alone; otherwise make it a group term or remove it."
            )
        if _is_singular(gram[:end, :end]):
            others = listing(earlier.name for earlier in terms[:count]) or "its own columns"
            raise InputError(
                f"the term {term.name} is aliased with {others}: the data cannot tell them apart. Remove one of "
                "them; '0 +' removes the intercept."
            )
