"""The default formula for the trait's sd.

Groups that differ in the spread of the trait look as if they differed in style, or as if items were biased, unless each
has an sd of its own.
"""

from collections.abc import Iterable

import numpy as np
from jaxtyping import Int

from lnr_jax.data.covariates import MAX_COLUMNS
from lnr_jax.data.design import Variables
from lnr_jax.data.labels import quoted

MIN_PEOPLE = 20  # in a level with its own sd; with fewer, the estimate can be zero


def default_trait_sd(formulas: Iterable[str], variables: Variables, row_person: Int[np.ndarray, " rows"]) -> str:
    """A term for each factor in the other formulas. A level with few people shares the first large level's sd."""
    first_rows, terms = np.unique(row_person, return_index=True)[1], []
    for term, factor in variables.factors_in(formulas).items():
        counts = np.bincount(factor.codes[first_rows], minlength=len(factor.levels))
        large = [level for level, count in zip(factor.levels, counts, strict=True) if count >= MIN_PEOPLE]
        if len(large) == len(factor.levels):
            terms.append(term)
        else:
            terms += [f"I({quoted(factor.name)} == {level!r})" for level in large[1:]]
    return " + ".join(variables.estimable(terms, MAX_COLUMNS)) or "1"
