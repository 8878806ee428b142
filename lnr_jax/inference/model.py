"""What a model gives the engines: a NumPyro program, and optional hints."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np
import xarray as xr
from jaxtyping import Array, Float

SiteDraws = dict[str, Float[np.ndarray, "chain draw ..."]]

Sites = dict[str, Array]

_MAX_SHARED_BYTES = 20_000_000  # code that is kept for later fits holds on to its first data

PER_UNIT = "per_unit"  # the attribute that marks a reported variable as per person, per item or per cell
AGREEMENT = "agreement"  # the attribute that exempts elements from diagnostics if the chains' means are within it


class Inputs(NamedTuple):
    data: Any
    latents: Any


class Sweep(Protocol):
    """A family's own moves, made before each gradient step. Each leaves the posterior unchanged."""

    @property
    def draws(self) -> Sequence[str]:
        """The sites that it changes."""

    def __call__(self, key: Array, sites: Sites, inputs: Inputs) -> tuple[Sites, Any]:
        """Return new values of those sites, and new latents."""

    def before_metropolis(self, key: Array, sites: Sites, inputs: Inputs) -> Any:
        """Return the latents in a form that suits steps that need no smooth density. The sweep takes either form."""


@dataclass(frozen=True, eq=False)
class Model:
    """A field is part of the key for compiled code, unless it says `compare=False`."""

    program: Callable[..., Any]
    """A NumPyro model that takes `data`, and `latents` if there are any. Write group effects centred.

    If it is a frozen dataclass, as is any sweep, then models with equal ones share their compiled code.
    """
    data: Any = field(compare=False)
    """A pytree of arrays, passed as an argument so that it is not compiled in."""
    plate: str | None = None
    """The plate whose members are independent given everything outside it."""
    start: dict[str, np.ndarray] = field(default_factory=dict, compare=False)
    """Robust starting values by site. Other sites start at the centre of their support."""
    spread: dict[str, np.ndarray] = field(default_factory=dict, compare=False)
    """The unit of each site whose unconstrained values are far from order one."""
    multimodal: str | None = None
    """A site in the plate that may have several modes a person. The likelihood must use `factor_by_person`."""
    multimodal_columns: int | None = None
    """How many of that site's first columns have them. Default: all."""
    skewed: str | None = None
    """A multivariate normal site whose first column, independent of the others, is the log of an offset.

    An offset has a long tail towards zero, along which the other columns follow its distance from the data and not its
    log. Coordinates that are skewed to match make that ridge nearly straight. No sweep may change the site.
    """
    walked: str | None = None
    """A site in the plate that gets a short Metropolis step each iteration, on the same condition."""
    sweep: Sweep | None = None
    latents: Any = field(default=None, compare=False)
    """The first value of a pytree that each chain keeps. Only `sweep` changes it; other moves hold it still."""
    has_deviance: bool = False
    """Whether the observed sites add up to the data's log-likelihood, as DIC needs."""
    report: Callable[[SiteDraws], xr.Dataset] | None = field(default=None, compare=False)
    """Site values to the labelled variables that users see. Default: the sites themselves.

    It may take arbitrary labels from the first chain of the first draws that it is given.
    """
    holds_start: bool = field(default=False, compare=False)
    """Keep all but the people at `start` until warm-up, since the joint mode is far from the posterior's bulk."""
    held: tuple[str, ...] = field(default=(), compare=False)
    """Single sites to keep at `start` until warm-up, for the same reason."""
    overfits: bool = field(default=False, compare=False)
    """Whether the effects are so many for the data that their joint mode would mislead the shared parameters."""
    has_walls: bool = field(default=False, compare=False)
    """Whether the density may have cliffs that chains meet too rarely for a short warm-up to notice."""
    abandon: Callable[[xr.Dataset], bool] | None = field(default=None, compare=False)
    """Given the draws so far, which have not converged: whether more would be wasted."""
    whitens_well: bool = field(default=False, compare=False)
    """Whether the posterior is known to be near Gaussian once whitened, so that NUTS would only cost more."""
    members: Sequence[str] = field(default=(), compare=False)
    """The labels of the plate's members, by which messages name them."""

    def form(self) -> Hashable | None:
        """Return what is equal for models that can share compiled code, or None if this one shares with no other."""
        leaves, structure = jax.tree.flatten((self.data, self.latents, self.start))
        is_value = is_dataclass(self.program) and (self.sweep is None or is_dataclass(self.sweep))
        if not is_value or sum(x.nbytes for x in leaves) > _MAX_SHARED_BYTES:
            return None
        static = tuple(getattr(self, each.name) for each in fields(self) if each.compare)
        return static, structure, *((x.shape, x.dtype) for x in leaves)

    def run(self, inputs: Inputs) -> None:
        if inputs.latents is None:
            self.program(inputs.data)
        else:
            self.program(inputs.data, inputs.latents)
