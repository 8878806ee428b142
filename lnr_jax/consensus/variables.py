"""Sites under the names and on the scales that users see, with the cultures relabelled."""

import numpy as np
import xarray as xr
from jaxtyping import Float, Int
from scipy.optimize import linear_sum_assignment

from lnr_jax.consensus.priors import BY_CULTURE
from lnr_jax.data.design import Axis
from lnr_jax.data.ratings import Ratings
from lnr_jax.inference.model import AGREEMENT, SiteDraws
from lnr_jax.regression.parameter import labelled

AGREE_WITHIN = 0.05  # chains whose mean memberships are this close agree on them


def relabelling(
    membership: Float[np.ndarray, "chain draw people cultures"], reference: Float[np.ndarray, "people cultures"]
) -> Int[np.ndarray, "chain draw cultures"]:
    """Return each draw's own label for each of the reference's cultures.

    The matching is the one that shares the most people.
    """
    overlaps = reference.T @ membership
    orders = [linear_sum_assignment(x, maximize=True)[1] for x in overlaps.reshape(-1, *overlaps.shape[2:])]
    return np.reshape(orders, overlaps.shape[:3])


def draw_cultures(
    membership: Float[np.ndarray, "*draws people cultures"], share: Float[np.ndarray, "*#draws cultures"]
) -> Int[np.ndarray, "*draws people"]:
    """Seeded by the digits of each draw's shares, so that a stored draw gives the same cultures again."""
    if share.shape[-1] == 1:
        return np.zeros(membership.shape[:-1], int)
    seeds = share.astype(np.float32).view(np.uint32).reshape(-1, share.shape[-1])
    uniforms = np.array([np.random.default_rng(seed).random(membership.shape[-2]) for seed in seeds])
    return (uniforms.reshape(*membership.shape[:-1], 1) > membership.astype(np.float32).cumsum(-1)[..., :-1]).sum(-1)


def name_parameters(ratings: Ratings, values: dict[str, np.ndarray]) -> xr.Dataset:
    """Return the labelled variables.

    `values` have the first axes (chain, draw), and an axis of cultures even if there is one.
    """
    cultures, thresholds = values["threshold"].shape[2:]
    culture = [Axis.counting("culture", cultures)] * (cultures > 1)
    item, person = Axis.listing("item", ratings.items), Axis.listing("person", ratings.people)
    shared = {"share": culture} if culture else {}
    shared |= {"threshold": [*culture, Axis.counting("c", thresholds)]} | dict.fromkeys(BY_CULTURE, culture)
    shared |= {"difficulty_precision": [], "deviance": []}
    own = {"truth": [*culture, item], "difficulty": [item]} | {
        name: [person] for name in ("competence", "scale_bias", "shift_bias")
    }
    variables = {
        name: labelled(values[name], axes, per_unit=name in own)
        for name, axes in (shared | own).items()
        if name in values
    }
    if culture:
        variables["membership"] = labelled(values["membership"], [person, *culture], per_unit=True)
        variables["membership"].attrs[AGREEMENT] = AGREE_WITHIN
    return xr.Dataset(variables)


class Reporter:
    """The first draws that it sees set the labels, from the largest culture down. All draws are matched to them."""

    def __init__(self, ratings: Ratings) -> None:
        self._ratings = ratings
        self._reference: np.ndarray | None = None

    def __call__(self, draws: SiteDraws) -> xr.Dataset:
        if self._reference is None:
            first = draws["membership"][0].mean(0)
            self._reference = first[:, np.argsort(-first.sum(0), kind="stable")]
        order = relabelling(draws["membership"], self._reference)
        values: SiteDraws = {name: draws[name] for name in ("difficulty_precision", "deviance") if name in draws}
        for name in draws.keys() & {*BY_CULTURE, "share", "threshold", "truth"}:
            values[name] = np.take_along_axis(draws[name], order if draws[name].ndim == 3 else order[..., None], 2)
        values["membership"] = np.take_along_axis(draws["membership"], order[:, :, None], 3)
        # An informant's natural units are those of the culture, which is drawn for the purpose.
        culture = draw_cultures(values["membership"], values.get("share", np.ones(1)))
        mean = np.take_along_axis(values["competence_mean"], culture, 2)
        shift, (log_competence, *log_scale) = draws["informant"][..., 0], np.moveaxis(draws["informant_logs"], 3, 0)
        values |= {"competence": mean * np.exp(log_competence), "shift_bias": shift / np.sqrt(mean)}
        values |= {"scale_bias": np.exp(log_scale[0])} if log_scale else {}
        values |= {"difficulty": np.exp(draws["log_difficulty"])} if "log_difficulty" in draws else {}
        return name_parameters(self._ratings, values)
