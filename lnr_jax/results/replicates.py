"""The picture of the data beside their replicates, for models that have no pictures of their own."""

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lnr_jax.results.drawing import COLOURS, INK, NothingToDraw, band, finish, panels, plain
from lnr_jax.results.fitted import Fitted

_BINS, _MAX_PANELS = 25, 12
_MAX_COLUMNS = 4  # a last axis this short holds different things, as a time and a response are


def _histograms(ax: Axes, sets: Float[np.ndarray, "sets values"]) -> None:
    """Draw the first set over the band of the others. The end bins take in what lies beyond them."""
    sets = sets[:, ~np.isnan(sets[0])]
    low, high = np.quantile(sets[np.isfinite(sets)], [0.002, 0.998], method="nearest")
    if (sets == sets.round()).all():
        width = max(1, round((high - low) / _BINS))
        edges = np.arange(low - 0.5, high + width, width)
    else:
        edges = np.histogram_bin_edges([low, high], _BINS)
    shares = np.array([np.histogram(own.clip(low, high), edges)[0] for own in sets]) / sets.shape[1]
    _, lower, upper = band(shares[1:])
    ax.stairs(upper, edges, baseline=lower, fill=True, color=COLOURS[5], label="95% of replicates")
    ax.stairs(shares[0], edges, color=INK, lw=1.5, label="data")


def replicates(fitted: Fitted) -> Figure:
    """The data beside their replicates.

    If the model reproduces the distribution of the data, the line stays mostly within the band.
    """
    if fitted.why_no_replicates:
        raise NothingToDraw(fitted.why_no_replicates)
    by_title: dict[str, np.ndarray] = {}
    for name in map(str, fitted.observed):
        sets = fitted.beside_replicates(name).astype(float)
        if sets.ndim > 2 and sets.shape[-1] <= _MAX_COLUMNS:
            by_title |= {f"{name}[..., {column}]": sets[..., column] for column in range(sets.shape[-1])}
        else:
            by_title[name] = sets
    figure, axes = panels(min(len(by_title), _MAX_PANELS), 3, 2.6)
    for ax, (title, sets) in zip(axes, by_title.items(), strict=False):
        _histograms(ax, sets.reshape(len(sets), -1))
        ax.set_title(plain(title), fontsize=9)
    return finish(figure, "value", "share of the observations")
