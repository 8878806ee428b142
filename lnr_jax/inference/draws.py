"""The draws that a fit has made so far, thinned whenever they outgrow the memory allowed."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import xarray as xr
from jaxtyping import Bool, Float

from lnr_jax.inference.chains import Stats, concatenate_draws
from lnr_jax.inference.model import SiteDraws

MAX_STORED = 100_000_000  # values; beyond this, draws are thinned
MIN_STORED_DRAWS = 4000  # over all chains, so that thinning cannot keep a fit from converging


class KeptDraws(NamedTuple):
    parts: Sequence[xr.Dataset] = ()  # of every `thin`-th draw, labelled
    stats: Sequence[Stats] = ()  # of every draw
    deviances: Sequence[Float[np.ndarray, "chain draw"]] = ()
    first_sites: SiteDraws = {}  # of one chain in the first round
    last_sites: SiteDraws = {}  # of all chains in the last round
    sums: dict[str, np.ndarray] = {}  # of each site, over all draws
    drawn: int = 0  # by each chain
    thin: int = 1

    def add(self, part: xr.Dataset, stats: Stats, sites: SiteDraws, deviance: Float[np.ndarray, "chain draw"]) -> Self:
        """Return these draws with those of one more round."""
        numbers = self.drawn + np.arange(part.sizes["draw"])
        parts = [*self.parts, _thinned(part.assign_coords(draw=numbers), self.thin)]
        drawn, thin = self.drawn + len(numbers), self.thin
        kept = drawn // thin * part.sizes["chain"]
        if kept > 2 * MIN_STORED_DRAWS and kept * sum(x[0, 0].size for x in part.values()) > MAX_STORED:
            thin *= 2
            parts = [_thinned(each, thin) for each in parts]
        return self._replace(
            parts=parts,
            stats=[*self.stats, stats],
            deviances=[*self.deviances, deviance],
            first_sites=self.first_sites or {name: x[:1].copy() for name, x in sites.items()},
            last_sites=sites,
            sums={name: self.sums.get(name, 0) + x.sum((0, 1)) for name, x in sites.items()},
            drawn=drawn,
            thin=thin,
        )

    @property
    def diverging(self) -> Bool[np.ndarray, "chain draw"]:
        return np.concatenate([stats.diverging for stats in self.stats], 1)

    def joined(self) -> Self:
        """Return the same draws as one part."""
        return self._replace(
            parts=[xr.concat(self.parts, "draw", join="override")], stats=[concatenate_draws(self.stats)]
        )


def _thinned(part: xr.Dataset, thin: int) -> xr.Dataset:
    return part if thin == 1 else part.isel(draw=np.flatnonzero(part.draw % thin == 0))
