"""The default formula for the trait's sd.

Groups that differ in the spread of the trait look as if they differed in style, or as if items were biased, unless each
has an sd of its own.
"""

import ast
from collections.abc import Iterable

import numpy as np
from jaxtyping import Int

from lnr_jax.data.covariates import PersonVariables
from lnr_jax.data.formula import Atom, parse_formula
from lnr_jax.data.labels import Factor, quoted
from lnr_jax.errors import InputError

MIN_PEOPLE = 20  # in a level with its own sd; with fewer, the estimate can be zero


def _terms_for(atom: Atom, variables: PersonVariables, rows: Int[np.ndarray, " people"]) -> list[str]:
    """The terms that give an sd to each level with enough people. `rows` has one for each person."""
    variable = variables.resolve(atom)
    factor = variable if isinstance(variable, Factor) else variable.as_factor()
    if factor is None:
        return []
    counts = np.bincount(factor.codes[rows], minlength=len(factor.levels))
    if (counts < MIN_PEOPLE).any():
        large = [level for level, count in zip(factor.levels, counts, strict=True) if count >= MIN_PEOPLE]
        return [f"I({quoted(factor.name)} == {level!r})" for level in large[1:]]
    if isinstance(atom.node, ast.Name):
        return [quoted(atom.node.id)]
    return [f"C({quoted(factor.name)})" if isinstance(variable, Factor) else atom.text]


def default_trait_sd(formulas: Iterable[str], variables: PersonVariables, row_person: Int[np.ndarray, " rows"]) -> str:
    """A term for each factor, or covariate with two values, in the other formulas."""
    atoms = {atom.text: atom for text in formulas for term in parse_formula(text).fixed for atom in term}
    rows = np.unique(row_person, return_index=True)[1]
    chosen: list[str] = []
    for atom in atoms.values():
        for term in _terms_for(atom, variables, rows):
            try:
                variables.design(" + ".join([*chosen, term]), row_person)
            except InputError:  # the terms before it already tell its groups apart, or there is no room left
                continue
            chosen.append(term)
    return " + ".join(chosen) or "1"
