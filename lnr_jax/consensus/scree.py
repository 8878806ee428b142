"""The eigenvalues of the informants' correlations, for the data and for replicates of them."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy import sparse

from lnr_jax.consensus.polychoric import MAX_STEPS, solve
from lnr_jax.data.ratings import Ratings
from lnr_jax.inference.runtime import Runtime

MAX_INFORMANTS = 60
MIN_INFORMANTS = 4
MIN_SHARED = 10
_FIRST_MEMBERS = 5  # that are tried, in case the first shares little with anyone
_USUAL_STEPS = 3
_PAIRS = 128  # in one call, so that its temporaries stay in the cache
_FACTOR_STEPS = 200


def choose_panel(ratings: Ratings) -> Int[np.ndarray, " panel"]:
    """Informants who all share enough items, those with the most first. It looks only at who rated what."""
    people = len(ratings.people)
    rated = (
        sparse.csr_array((np.ones(len(ratings.code)), (ratings.person, ratings.item)), (people, len(ratings.items))) > 0
    ).astype(int)
    counts = rated.sum(1)
    # Counts within a factor of 1.5 are ties, and ties are spread over the file, which may be sorted by group.
    tier = np.floor(np.log(counts.max() / np.maximum(counts, 1)) / np.log(1.5))
    order = np.lexsort([np.arange(people) * (np.sqrt(5) - 1) / 2 % 1, tier])

    def gather(order: np.ndarray) -> list[int]:
        eligible, panel = counts >= MIN_SHARED, []
        for person in order[eligible[order]]:
            if eligible[person]:
                panel.append(person)
                eligible &= rated @ rated[[person]].toarray()[0] >= MIN_SHARED
            if len(panel) == MAX_INFORMANTS:
                break
        return panel

    return np.sort(np.array(max((gather(order[skipped:]) for skipped in range(_FIRST_MEMBERS)), key=len), int))


def one_factor(correlations: Float[np.ndarray, "*batch n n"]) -> Float[np.ndarray, "*batch n"]:
    """The loadings that minimise the squared residuals off the diagonal, which must be zero."""
    values, vectors = np.linalg.eigh(correlations)
    loadings = vectors[..., -1] * np.sqrt(np.maximum(values[..., -1:], 0))
    for _ in range(_FACTOR_STEPS):
        others = (loadings**2).sum(-1, keepdims=True) - loadings**2
        best = (correlations @ loadings[..., None])[..., 0] / np.maximum(others, 1e-9)
        loadings = (loadings + np.clip(best, -1, 1)) / 2
    return loadings


class Scree:
    def __init__(self, ratings: Ratings, panel: Int[np.ndarray, " panel"], method: str, runtime: Runtime) -> None:
        self._size, self._categories = len(panel), len(ratings.scales[0])
        # Of repeated ratings, the first is used.
        _, firsts = np.unique(ratings.person.astype(int) * len(ratings.items) + ratings.item, return_index=True)
        self._used = firsts[np.isin(ratings.person[firsts], panel)]
        self._seat = np.searchsorted(panel, ratings.person[self._used])
        self._item = np.unique(ratings.item[self._used], return_inverse=True)[1]
        self._correlate: Callable = lambda sets: np.array([self._pearson(codes) for codes in sets])
        if method == "polychoric":
            example = np.zeros((_PAIRS, self._categories, self._categories))
            self._compiled, self._correlate = runtime.compile(solve, example, MAX_STEPS), self._polychoric

    def _spread(self, values: np.ndarray) -> Shaped[np.ndarray, "panel items"]:
        table = np.zeros((self._size, self._item.max() + 1), values.dtype)
        table[self._seat, self._item] = values
        return table

    def _pearson(self, codes: Int[np.ndarray, " used"]) -> Float[np.ndarray, " pairs"]:
        rated, values = self._spread(np.ones(len(codes))), self._spread(codes.astype(float))
        shared, sums = rated @ rated.T, values @ rated.T
        spreads = shared * (values**2 @ rated.T) - sums**2
        correlations = (shared * (values @ values.T) - sums * sums.T) / np.sqrt(np.maximum(spreads * spreads.T, 1e-9))
        return correlations[np.triu_indices(self._size, 1)]

    def _tables(self, codes: Int[np.ndarray, " used"]) -> Float[np.ndarray, "pairs rows columns"]:
        chosen = self._spread(codes + 1)[:, None] == 1 + np.arange(self._categories)[:, None]
        flat = chosen.reshape(-1, chosen.shape[2]).astype(np.float32)
        first, second = np.triu_indices(self._size, 1)
        return (flat @ flat.T).reshape(*chosen.shape[:2] * 2)[first, :, second]

    def _polychoric(self, sets: Int[np.ndarray, "sets used"]) -> Float[np.ndarray, "sets pairs"]:
        """A call lasts as long as its slowest table, so the few slow ones are set aside and solved together."""
        tables = np.concatenate([self._tables(codes) for codes in sets], dtype=float)
        found, waiting = np.zeros(len(tables)), np.arange(len(tables))
        for steps in (_USUAL_STEPS, MAX_STEPS):
            pieces, moving = np.resize(waiting, (-(-len(waiting) // _PAIRS), _PAIRS)), np.zeros(len(tables), bool)
            for piece in pieces:
                found[piece], moving[piece] = self._compiled(tables[piece], steps)
            waiting = np.flatnonzero(moving)
        return found.reshape(len(sets), -1)

    def correlations(self, sets: Int[np.ndarray, "sets answers"]) -> Float[np.ndarray, "sets panel panel"]:
        """Zero on the diagonal, and for an informant who gave one answer to all the shared items."""
        matrices = np.zeros((len(sets), self._size, self._size))
        matrices[:, *np.triu_indices(self._size, 1)] = np.nan_to_num(self._correlate(sets[:, self._used]))
        return matrices + matrices.mT


def eigenvalues(correlations: Float[np.ndarray, "*batch n n"]) -> Float[np.ndarray, "*batch n"]:
    """Descending, with the squared loadings on the diagonal."""
    reduced = correlations + one_factor(correlations)[..., None] ** 2 * np.eye(correlations.shape[-1])
    return np.linalg.eigvalsh(reduced)[..., ::-1]
