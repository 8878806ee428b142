"""Which of a formula's coefficients some rows of the design leave undetermined."""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse

from lnr_jax.data.design import Slot
from lnr_jax.regression.linear import Linear

_MAX_JOINT = 1000  # more fixed effects than this are judged one at a time


def _undetermined(gram: sparse.csr_array, width: int) -> Bool[np.ndarray, " columns"]:
    """The columns with a part in the null space of their own diagonal block."""
    entries, blocks = gram.tocoo(), np.zeros((gram.shape[0] // width, width, width))
    own = entries.row // width == entries.col // width
    blocks[entries.row[own] // width, entries.row[own] % width, entries.col[own] % width] = entries.data[own]
    norms: Float[np.ndarray, "blocks width"] = np.sqrt(np.maximum(blocks.diagonal(0, 1, 2), 1e-30))
    sizes, axes = np.linalg.eigh(blocks / norms[:, None] / norms[..., None])
    return ((axes**2 * (sizes[:, None] < 1e-9)).sum(2) > 1e-6).ravel()


def undetermined(linear: Linear, option: Int[np.ndarray, " rows"], trial: Int[np.ndarray, " rows"]) -> list[str]:
    """The names of the coefficients that these rows of the design cannot determine, even given the other terms."""

    def pick(values: np.ndarray) -> np.ndarray:
        options, trials = (values := np.atleast_2d(values)).shape
        return values[option if options > 1 else 0, trial if trials > 1 else 0]

    design = linear.matrix([Slot(*map(pick, slot)) for slot in linear.slots], trial.shape)
    gram, columns = sparse.csr_array(design.T @ design), linear.split(np.arange(linear.columns))
    fixed, loose = np.arange(sum(term.size for term in linear.fixed.values())), np.zeros(linear.columns, bool)
    parts = [(fixed, len(fixed) if 0 < len(fixed) <= _MAX_JOINT else 1)]
    for own, width in parts + [(columns[group.site], group.columns) for group in linear.groups]:
        loose[own] = _undetermined(gram[own][:, own], width)
    return linear.names(loose & ~linear.idle)
