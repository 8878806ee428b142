"""Parameters under the names, and on the scales, that users see."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float

from lnr_jax.data.design import Axis
from lnr_jax.inference.names import Namespace
from lnr_jax.regression.parameter import labelled, unlabelled
from lnr_jax.thresholds.likelihood import Parameters
from lnr_jax.thresholds.questionnaire import Questionnaire


class Defined(NamedTuple):
    """What exists, and has a finite estimate."""

    midpoint: Bool[np.ndarray, " items"]
    deviation: Bool[np.ndarray, "items thresholds"]
    threshold: Bool[np.ndarray, "items thresholds"]


def trait_axes(questionnaire: Questionnaire) -> list[Axis]:
    return [Axis.listing("trait_name", questionnaire.traits)] if len(questionnaire.traits) > 1 else []


def name_parameters(questionnaire: Questionnaire, defined: Defined | None, draws: Parameters) -> xr.Dataset:
    """The draws have the first axes (chain, draw), and may be complex."""
    options, exists, slope = questionnaire.options, questionnaire.exists[1:].T, draws.slope
    defined = defined or Defined(exists[:, 0], exists, exists)
    item, k = Axis.listing("item", questionnaire.items), Axis.counting("k", exists.shape[1])
    traits, variables = trait_axes(questionnaire), Namespace()
    if draws.style_sd is not None:
        variables["style_variance"] = labelled(draws.style_sd**2, [])
    if options.variant == "prm":
        variables["log_style_mean"] = labelled(draws.style_mean, [])  # type: ignore[arg-type]
    if draws.trait_root is not None:
        above = np.tri(len(questionnaire.traits), k=-1, dtype=bool).T
        variables["trait_correlation"] = labelled(
            np.where(above, draws.trait_root @ draws.trait_root.mT, np.nan), traits * 2
        )
    examined = [Axis.listing("dif_item", list(np.array(questionnaire.items)[questionnaire.in_dif]))]
    effects = {
        "trait": ("trait", draws.trait_effect, traits),
        "log_trait_sd": ("trait_sd", draws.trait_sd_effect, traits),
        "log_style": ("style", draws.style_effect, []),
        "dif_midpoint": ("dif", None if draws.dif_centre is None else draws.dif_centre / slope[:, :, None], examined),
        "dif_log_discrimination": ("dif", draws.dif_log_slope, examined),
    }
    for prefix, (design, values, axes) in effects.items():
        if values is not None:
            values = np.moveaxis(values[..., questionnaire.in_dif] if design == "dif" else values, 2, -1)
            for name, own, columns in questionnaire.designs[design].effects:
                variables[f"{prefix}_{name}"] = labelled(values[..., columns], [*axes, *own])
    if options.discrimination != "one":
        variables["discrimination"] = labelled(slope, [item])
    midpoint = draws.centre / slope
    deviation = draws.offset.mT / (1 if options.variant == "grddm" else slope[..., None])
    if options.variant != "prm":
        variables["midpoint"] = labelled(np.where(defined.midpoint, midpoint, np.nan), [item])
        variables["deviation"] = labelled(np.where(defined.deviation, deviation, np.nan), [item, k], per_unit=True)
    if options.variant != "grddm":
        threshold = np.where(defined.threshold, midpoint[..., None] + deviation, np.nan)
        variables["threshold"] = labelled(threshold, [item, k], per_unit=options.variant != "prm")
    return xr.Dataset(dict(variables))


def unname_parameters(questionnaire: Questionnaire, draws: xr.Dataset) -> Parameters:
    """Return the parameters that the answers depend on given the people, with the chains end to end.

    The draws may be from a posterior or a prior.
    """

    def take(name: str, otherwise: Any) -> np.ndarray:
        return np.nan_to_num(draws[name].values.reshape(-1, *draws[name].shape[2:])) if name in draws else otherwise

    def dif(prefix: str) -> np.ndarray | None:
        design, examined = questionnaire.designs.get("dif"), np.flatnonzero(questionnaire.in_dif)
        if design is None or f"{prefix}_{design.effects[0].name}" not in draws:
            return None
        items = Axis.listing("dif_item", np.array(questionnaire.items)[examined])
        parts = [unlabelled(draws[f"{prefix}_{name}"], [items, *axes]) for name, axes, _ in design.effects]
        by_item = np.concatenate([x.reshape(len(x), len(examined), -1) for x in parts], 2)
        return by_item.mT @ np.eye(len(questionnaire.items), dtype=np.float32)[examined]

    deviation = take("deviation" if "deviation" in draws else "threshold", None)
    slope, moved = take("discrimination", np.ones_like(deviation[..., 0])), dif("dif_midpoint")
    return Parameters(
        slope,
        slope * take("midpoint", 0),
        deviation.mT * (1 if questionnaire.options.variant == "grddm" else slope[:, None]),
        dif_centre=None if moved is None else moved * slope[:, None],
        dif_log_slope=dif("dif_log_discrimination"),
    )


def people_in(draws: xr.Dataset) -> Float[np.ndarray, "draws dimensions people"]:
    """The traits, and then any log style."""
    shape = draws.sizes["chain"] * draws.sizes["draw"], draws.sizes["person"], -1
    styles = [np.log(draws["style"].values.clip(1e-30)).reshape(shape)] if "style" in draws else []
    return np.concatenate([draws["trait"].values.reshape(shape), *styles], 2).mT
