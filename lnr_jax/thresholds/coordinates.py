"""The free numbers of a maximum likelihood fit, and the parameters that they stand for."""

import math

import numpy as np
from jaxtyping import Bool, Float, Inexact, Int

from lnr_jax.thresholds.likelihood import Parameters
from lnr_jax.thresholds.questionnaire import Questionnaire
from lnr_jax.thresholds.variables import Defined

LOGISTIC_SCALE = 1.7  # a logistic variable is nearly this many standard normals
_DESIGN_OF = {
    "trait_effect": "trait",
    "trait_sd_effect": "trait_sd",
    "style_effect": "style",
    "dif_centre": "dif",
    "dif_log_slope": "dif",
}


def rough_slopes(questionnaire: Questionnaire, loadings: Float[np.ndarray, " items"]) -> Float[np.ndarray, " items"]:
    loadings, options = np.clip(loadings * 1.05, 0.15, 0.85), questionnaire.options
    slopes = LOGISTIC_SCALE * loadings / np.sqrt(1 - loadings**2)
    if options.logit == "adjacent":
        slopes /= np.sqrt(questionnaire.ratings.categories - 1)
    return {"free": slopes, "equal": np.full_like(slopes, slopes.mean())}.get(
        options.discrimination or "", 1 + 0 * slopes
    )


def rough_thresholds(logit: str, counts: Float[np.ndarray, " categories"], slope: float) -> np.ndarray:
    """Return an item's thresholds in logits, from how often each category was chosen."""
    if logit == "adjacent":
        return -np.diff(np.log(counts)) + slope**2 / 2 * (np.arange(len(counts) - 1) - (len(counts) - 2) / 2)
    below = counts.cumsum()[:-1]
    return np.log(below / (counts.sum() - below)) * math.hypot(1, slope / LOGISTIC_SCALE)


def _item_basis(
    logit: str, counts: Int[np.ndarray, " categories"]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Thresholds are basis @ values. Returns the basis, and which values are gaps, are zero, and are infinite.

    Cumulative thresholds are the most central one and the gaps outward from it. Adjacent ones are differences of the
    categories' log odds against the commonest.
    """
    k, below = np.arange(len(counts) - 1), counts.cumsum()[:-1]
    if logit == "adjacent":
        others = np.delete(np.arange(len(counts)), counts.argmax())
        return -np.diff(np.eye(len(counts)), axis=0)[:, others], k < 0, k < 0, counts[others] == 0
    anchor = np.abs(2 * below - counts.sum()).argmin()
    basis = np.where(k > anchor, k[:, None] >= k, np.where(k < anchor, -1 * (k[:, None] <= k), 1))
    infinite = (below == 0) | (below == counts.sum())
    return basis, k != anchor, (k != anchor) & ~infinite & (counts[k + (k < anchor)] == 0), infinite


class Coordinates:
    """A category that nobody chose has probability zero at the maximum, so it gets no coordinate."""

    def __init__(self, questionnaire: Questionnaire, loadings: Float[np.ndarray, " items"]) -> None:
        self._questionnaire, options = questionnaire, questionnaire.options
        thresholds, items = questionnaire.weights.shape
        slopes = rough_slopes(questionnaire, loadings)
        self._basis, values = np.zeros((items, thresholds, thresholds)), np.zeros((items, thresholds))
        self._gap, self._free, infinite = np.zeros((3, items, thresholds), bool)
        for j, size in enumerate(questionnaire.ratings.categories - 1):
            counts = questionnaire.chosen[: size + 1, j]
            basis, self._gap[j, :size], zero, infinite[j, :size] = _item_basis(options.logit, counts)
            self._basis[j, :size, :size], self._free[j, :size] = basis, ~zero & ~infinite[j, :size]
            values[j, :size] = np.linalg.solve(basis, rough_thresholds(options.logit, counts + 0.1, slopes[j]))
        self.defined = self._defined(infinite)
        self._basis *= self._free[:, None]

        traits, designs = questionnaire.trait_of.max() + 1, questionnaire.designs
        columns = {name: len(design.units) for name, design in designs.items()}
        dif = np.zeros((columns.get("dif", 0), questionnaire.in_dif.sum()))
        starts = {
            "slope": slopes[: {"free": items, "equal": 1}.get(options.discrimination or "", 0)],
            "values": np.log(values, out=values, where=self._gap)[self._free],
            "trait_root": np.zeros(traits * (traits - 1) // 2),
            "trait_effect": np.zeros((columns.get("trait", 0), traits)),
            "trait_sd_effect": np.zeros((columns.get("trait_sd", 0), traits)),
            "style_effect": np.zeros(columns.get("style", 0)),
            "dif_centre": dif,
            "dif_log_slope": dif[: len(dif) * bool(options.dif and options.dif.discrimination)],
            "style_mean": np.zeros(int(options.variant == "prm")),
            "style_variance": np.zeros(int(options.variant != "grm")),
        }
        edges = np.cumsum([0, *(x.size for x in starts.values())])
        self._places = {
            n: (slice(a, a + x.size), x.shape) for (n, x), a in zip(starts.items(), edges, strict=False) if x.size
        }
        self.start = np.concatenate([x.ravel() for x in starts.values()])
        item_of = {
            "slope": np.arange(items) if options.discrimination == "free" else -1,
            "values": np.nonzero(self._free)[0],
            **dict.fromkeys(("dif_centre", "dif_log_slope"), np.flatnonzero(questionnaire.in_dif)),
        }
        self.groups = np.concatenate([np.broadcast_to(item_of.get(n, -1), x.shape).ravel() for n, x in starts.items()])

    def _defined(self, infinite: Bool[np.ndarray, "items values"]) -> Defined:
        moved = self._basis * infinite[:, None]
        midpoint = self._questionnaire.weights.T[:, None] @ moved
        threshold, deviation, midpoint = (np.abs(x).max(2) < 1e-9 for x in (moved, moved - midpoint, midpoint))
        exists = self._questionnaire.exists[1:].T
        return Defined(midpoint[:, 0], deviation & exists, threshold & exists)

    def parameters(self, position: Inexact[np.ndarray, "*batch size"]) -> Parameters:
        questionnaire, batch = self._questionnaire, position.shape[:-1]
        own = {name: position[..., place].reshape(*batch, *shape) for name, (place, shape) in self._places.items()}

        def filled(marked: np.ndarray, values: np.ndarray) -> np.ndarray:
            array = np.zeros((*values.shape[:-1], *marked.shape), position.dtype)
            array[..., marked] = values
            return array

        values = filled(self._free, own["values"])
        values[..., self._gap] = np.exp(values[..., self._gap])
        thresholds = np.einsum("jkv,...jv->...kj", self._basis, values)
        centre = (questionnaire.weights * thresholds).sum(-2)
        found = {
            "slope": own.get("slope", 1) + 0 * centre,
            "centre": centre,
            "offset": thresholds - centre[..., None, :],
        }
        if "trait_root" in own:
            traits = len(questionnaire.traits)
            rows = filled(np.tri(traits, k=-1, dtype=bool), own["trait_root"]) + np.eye(traits)
            found["trait_root"] = rows / np.sqrt((rows * rows).sum(-1, keepdims=True))
        for name in own.keys() & _DESIGN_OF.keys():
            units = questionnaire.designs[_DESIGN_OF[name]].units
            effect = own[name] / (units if name == "style_effect" else units[:, None])
            found[name] = filled(questionnaire.in_dif, effect) if name.startswith("dif") else effect
        if "style_variance" in own:
            variance = own["style_variance"][..., 0]
            found["style_mean"] = own["style_mean"][..., 0] if "style_mean" in own else -variance / 2
            found["style_sd"] = np.sqrt(variance)
        return Parameters(**found)
