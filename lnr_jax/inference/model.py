"""What a model gives the engines: a NumPyro program, and optional hints."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpyro
import xarray as xr
from jaxtyping import Array, Float, Int
from numpyro.distributions import Unit

SiteDraws = dict[str, Float[np.ndarray, "chain draw ..."]]

PER_UNIT = "per_unit"  # the attribute that marks a reported variable as per person, per item or per cell


@dataclass(frozen=True)
class Model:
    program: Callable[[Any], Any]
    """A NumPyro model that takes `data`. Write group effects centred: the engines reparameterise them."""
    data: Any
    """A pytree of arrays, passed as an argument so that it is not compiled in."""
    plate: str | None = None
    """The plate whose members are independent given everything outside it."""
    start: dict[str, np.ndarray] = field(default_factory=dict)
    """Robust starting values by site. Other sites start at the centre of their support."""
    spread: dict[str, np.ndarray] = field(default_factory=dict)
    """The unit of each site whose unconstrained values are far from order one."""
    multimodal: str | None = None
    """A site in the plate that may have several modes a person. The likelihood must use `factor_by_person`."""
    report: Callable[[SiteDraws], xr.Dataset] | None = None
    """Site values to the labelled variables that users see. Default: the sites themselves."""
    whitens_well: bool = False
    """Whether the posterior is known to be near Gaussian once whitened, so that NUTS would only cost more."""


def factor_by_person(name: str, log_terms: Float[Array, " terms"], person: Int[Array, " terms"]) -> None:
    """`numpyro.factor`, saying which member of the plate each term belongs to."""
    unit = Unit(log_terms, validate_args=False)
    numpyro.sample(name, unit, obs=np.empty(unit.shape()), infer={"is_auxiliary": True, "person": person})
