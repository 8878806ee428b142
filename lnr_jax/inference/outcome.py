"""What every engine returns."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from lnr_jax.inference.model import PER_UNIT, SiteDraws

MANY = 50  # a variable with more elements than this is held to the per-unit limit, whatever it is


@dataclass(frozen=True)
class Verdict:
    problems: list[str]
    figures: dict[str, Any] = field(default_factory=dict)

    @property
    def converged(self) -> bool:
        return not self.problems


@dataclass(frozen=True)
class Outcome:
    method: str
    posterior: xr.Dataset
    sample_stats: xr.Dataset | None
    summary: pd.DataFrame
    verdict: Verdict
    sites: SiteDraws  # the last draws, unlabelled, for predictive checks
    means: dict[str, np.ndarray]  # of the sites, over all draws
    criteria: dict[str, Any] = field(default_factory=dict)


def per_unit(posterior: xr.Dataset) -> list[str]:
    return [str(name) for name, x in posterior.items() if PER_UNIT in x.attrs or x[0, 0].size > MANY]
