"""What is known of each person, coded by a formula, and coded the same way for people who come later."""

import ast
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from lnr_jax.data.design import Axis, Covariate, Variables, as_matrix, refuse_aliased, stack
from lnr_jax.data.formula import Atom, parse_formula
from lnr_jax.data.labels import Factor
from lnr_jax.errors import InputError, listing

MAX_COLUMNS = 50


class Effect(NamedTuple):
    name: str
    axes: list[Axis]
    columns: slice


class Design(NamedTuple):
    """Without the intercept."""

    matrix: Float[np.ndarray, "columns people"]
    effects: list[Effect]
    units: Float[np.ndarray, " columns"]


@dataclass
class PersonVariables(Variables):
    levels: dict[str, list[str]] = field(default_factory=dict)  # by the text of each atom; empty for a number

    def resolve(self, atom: Atom, *, grouping: bool = False) -> Factor | Covariate:
        if not self.fitted:
            found = super().resolve(atom, grouping=grouping)
            self.levels[atom.text] = found.levels if isinstance(found, Factor) else []
            return found
        if not (levels := self.levels[atom.text]):
            if isinstance(atom.node, ast.Name):
                return Covariate(atom.text, self.table.numbers(atom.node.id))
            return super().resolve(atom)
        found = super().resolve(atom, grouping=True)
        assert isinstance(found, Factor)
        places = {self.table.fold(level): i for i, level in enumerate(levels)}
        codes = np.array([places.get(self.table.fold(level), -1) for level in found.levels])[found.codes]
        self.table.refuse(found.name, codes < 0, "was not in the fit", f"Its levels were {listing(levels)}.")
        return Factor(found.name, codes, levels, levels)

    def design(self, text: str, row_person: Int[np.ndarray, " rows"]) -> Design | None:
        formula = parse_formula(text)
        if formula.groups:
            raise InputError("group terms are not available here. Write the grouping as a plain factor.")
        intercept, *terms = self.code([(), *(term for term in formula.fixed if term)])
        if not terms:
            return None
        if (size := sum(term.size for term in terms)) > MAX_COLUMNS:
            raise InputError(f"the formula has {size} columns; the limit is {MAX_COLUMNS}.")
        if not self.fitted:
            refuse_aliased([intercept, *terms])
        rows = as_matrix(stack(terms), (1, len(row_person)), size).toarray()
        matrix = rows[np.unique(row_person, return_index=True)[1]]
        if (differs := (rows != matrix[row_person]).any(1)).any():
            raise InputError(
                f"{self.table.place(differs)}: the covariates differ from those on this person's earlier rows."
            )
        edges = np.cumsum([0, *(term.size for term in terms)])
        effects = [Effect(t.name, t.axes, slice(a, b)) for t, a, b in zip(terms, edges, edges[1:], strict=False)]
        return Design(matrix.T, effects, np.repeat([term.unit for term in terms], np.diff(edges)))
