"""The posterior predictive checks of the number of cultures and of item difficulty."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from lnr_jax.consensus.draws import Draws
from lnr_jax.consensus.options import Consensus
from lnr_jax.consensus.scree import MIN_INFORMANTS, MIN_SHARED, Scree, choose_panel, eigenvalues
from lnr_jax.data.ratings import Ratings
from lnr_jax.inference.runtime import Runtime
from lnr_jax.inference.summary import INTERVAL

LEVEL = 0.01  # a check fails below this p
MAX_POLYCHORIC_CATEGORIES = 11
_MAX_FILLED = 0.1  # the share of blanks up to which they are set to their item's mode
_PIECE = 12  # replicates held at once by a core
_KEPT = 250  # replicates of the dispersion index, for its picture
_SHOWN = 10  # eigenvalues


class Checks(NamedTuple):
    cultures: dict[str, Any]
    difficulty: dict[str, Any]
    scree: pd.DataFrame | None


class Dispersion:
    """The variance across items of each item's variance across a culture's informants."""

    def __init__(self, ratings: Ratings, culture: Int[np.ndarray, " people"], cultures: int) -> None:
        items = len(ratings.items)
        self._shape = cultures, items, len(ratings.scales[0])
        self._cell = (culture[ratings.person] * items + ratings.item) * self._shape[2]
        _, firsts = np.unique(ratings.person.astype(int) * items + ratings.item, return_index=True)
        raters = np.bincount(self._cell[firsts] // self._shape[2], minlength=cultures * items).reshape(cultures, items)
        members = np.bincount(culture[np.unique(ratings.person)], minlength=cultures)
        self._blanks = (
            (members[:, None] - raters) * (len(firsts) >= (1 - _MAX_FILLED) * members.sum() * items) * (raters > 0)
        )

    def __call__(self, codes: Int[np.ndarray, " answers"]) -> Float[np.ndarray, " cultures"]:
        """Return each culture's index, or NaN if it has fewer than two items that have two ratings."""
        counts = np.bincount(self._cell + codes, minlength=np.prod(self._shape)).reshape(self._shape)
        values = np.arange(self._shape[2])
        counts += self._blanks[..., None] * (values == counts.argmax(2)[..., None])
        n = counts.sum(2)
        variances = (counts @ values**2 - (counts @ values) ** 2 / np.maximum(n, 1)) / np.maximum(n - 1, 1)
        return np.array(
            [v[enough].var(ddof=1) if enough.sum() > 1 else np.nan for v, enough in zip(variances, n > 1, strict=True)]
        )


def _verdict(statistics: Float[np.ndarray, "sets statistics"], *, both_ways: bool) -> dict[str, Any]:
    """The data come first. p is the share of all sets whose worst standardised statistic is at least theirs."""
    z = (statistics - statistics[1:].mean(0)) / (statistics[1:].std(0) + 1e-9)
    worst = (np.abs(z) if both_ways else z).max(1)
    p = float((worst >= worst[0] - 1e-9).mean())
    return {"passed": p >= LEVEL, "p": p, "z": float(worst[0])}


def _not_assessed(reason: str) -> dict[str, Any]:
    return {"passed": None, "reason": reason}


def _difficulty_check(indices: Float[np.ndarray, "sets cultures"]) -> dict[str, Any]:
    if not (defined := np.isfinite(indices[0])).any():
        return _not_assessed("too few items have two ratings within a culture")
    observed, replicates = indices[0, defined], indices[1:, defined]
    return (
        _verdict(indices[:, defined] ** (1 / 3), both_ways=True)
        | {  # a variance's cube root is nearly normal
            "cultures": (np.flatnonzero(defined) + 1).tolist(),
            "vdi": observed.tolist(),
            "replicates": replicates[:_KEPT].T.round(5).tolist(),
            "percentile": (50 * ((replicates < observed).mean(0) + (replicates <= observed).mean(0))).tolist(),
        }
    )


class Checker:
    """Made before the fit, so that its code compiles while the model is traced."""

    def __init__(self, ratings: Ratings, options: Consensus, seed: int, runtime: Runtime) -> None:
        self._ratings, self._replicates, self._seed, self._runtime = ratings, options.replicates, seed, runtime
        few = len(ratings.scales[0]) <= MAX_POLYCHORIC_CATEGORIES
        self._method, self._panel = options.correlation or ("polychoric" if few else "pearson"), choose_panel(ratings)
        self._scree = Scree(ratings, self._panel, self._method, runtime) if len(self._panel) else None

    def _codes(self, draws: Draws, number: int) -> Int[np.ndarray, " answers"]:
        """The data are number 0. A replicate has their informants and items, and one draw's parameters and cultures."""
        if not number:
            return self._ratings.code
        draw = draws.at((number - 1) * len(draws.truth) // self._replicates)
        return draw.respond(self._ratings, np.random.default_rng([self._seed, 2, number]))

    def __call__(self, draws: Draws) -> Checks:
        cultures = draws.truth.shape[1]
        dispersion = Dispersion(self._ratings, draws.membership.mean(0).argmax(1), cultures)
        needed = max(MIN_INFORMANTS, cultures + 1)
        scree = self._scree if len(self._panel) >= needed else None

        def measure(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            sets = np.array([self._codes(draws, number) for number in numbers], np.int8)
            leading = eigenvalues(scree.correlations(sets))[:, : max(_SHOWN, cultures + 2)] if scree else sets[:, :0]
            return np.array([dispersion(codes) for codes in sets]), leading

        pieces = np.array_split(np.arange(1 + self._replicates), self._replicates // _PIECE)
        indices, values = map(np.concatenate, zip(*self._runtime.map(measure, pieces), strict=True))
        if scree is None:
            reason = f"no {needed} informants were found who all share {MIN_SHARED} items"
            return Checks(_not_assessed(reason), _difficulty_check(indices), None)
        lower, upper = np.quantile(values[1:], INTERVAL, axis=0)
        columns = {"observed": values[0], "predicted": values[1:].mean(0), "lower": lower, "upper": upper}
        table = pd.DataFrame(columns, pd.RangeIndex(1, len(lower) + 1, name="eigenvalue"))
        basis = {"informants": len(self._panel), "of": len(self._ratings.people), "correlation": self._method}
        return Checks(_verdict(values[:, : cultures + 2], both_ways=False) | basis, _difficulty_check(indices), table)
