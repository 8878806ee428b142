"""Parameters under the names, and on the scales, that users see."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from jaxtyping import Bool

from lnr_jax.data.design import Axis
from lnr_jax.regression.parameter import labelled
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
    traits, variables = trait_axes(questionnaire), {}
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
    return xr.Dataset(variables)
