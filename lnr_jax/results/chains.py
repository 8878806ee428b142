"""The picture of how the chains mixed, for every family."""

import numpy as np
from matplotlib.figure import Figure
from scipy import fft

from lnr_jax.errors import InputError, nearest
from lnr_jax.inference.summary import row_names
from lnr_jax.results.drawing import FAINT, NothingToDraw, colour, finish, panels, plain
from lnr_jax.results.result import Result

_SLOWEST, _MAX_CHAINS, _BINS, _LAGS = 3, 8, 10, 30


def _draws_of(result: Result, parameter: str) -> np.ndarray:
    for name, variable in result.posterior["posterior"].data_vars.items():
        if parameter.startswith(str(name)) and parameter in (names := row_names(variable)):
            return variable.values.reshape(*variable.shape[:2], -1)[:_MAX_CHAINS, :, names.index(parameter)]
    raise InputError(f"the fit has no parameter {parameter!r}. {nearest(parameter, result.summary().index)}")


def chains(result: Result, parameters: list[str] | None = None) -> Figure:
    """The slowest parameters' traces, ranks and autocorrelations.

    Chains that mix well overlap, hold an even share of every rank, and soon forget where they were.
    """
    summary = result.summary()
    if "ess_bulk" not in summary or summary.ess_bulk.isna().all():
        raise NothingToDraw("the fit has no chains")
    slowest = summary[["ess_bulk", "ess_tail"]].min(axis=1).dropna().sort_values()
    parameters = parameters or list(slowest[~slowest.duplicated()].index[:_SLOWEST])  # twins are one quantity
    figure, axes = panels(3 * len(parameters), 3, 1.8)
    for i, parameter in enumerate(parameters):
        draws, (trace, rank, memory) = _draws_of(result, parameter), axes[3 * i : 3 * i + 3]
        bins = draws.ravel().argsort().argsort().reshape(draws.shape) * _BINS // draws.size
        centred = draws - draws.mean(1, keepdims=True)
        products = fft.irfft(abs(fft.rfft(centred, 2 * draws.shape[1])) ** 2)[:, : min(_LAGS + 1, draws.shape[1])]
        for chain, own in enumerate(draws):
            trace.plot(own, color=colour(chain), lw=0.5, alpha=0.8)
            shares = np.bincount(bins[chain], minlength=_BINS) * _BINS / len(own)
            rank.stairs(
                shares, np.linspace(0, 1, _BINS + 1), baseline=None, color=colour(chain), label=f"chain {chain}"
            )
            memory.plot(products[chain] / max(products[chain, 0], 1e-30), color=colour(chain), lw=1)
        rank.axhline(1, color=FAINT, lw=1, zorder=0)
        memory.axhline(0, color=FAINT, lw=1, zorder=0)
        row = summary.loc[parameter]
        trace.set_title(plain(parameter, 44), fontsize=8, loc="left")
        rank.set_title(f"share of each rank; R-hat {row.r_hat:.3f}", fontsize=9, loc="left")
        memory.set_title(
            f"autocorrelation; ESS {row.ess_bulk:.0f} bulk, {row.ess_tail:.0f} tail", fontsize=9, loc="left"
        )
        rank.set_ylim(0, max(2, rank.get_ylim()[1]))
    for ax, name in zip(axes[-3:], ("draw", "rank among all chains' draws", "lag"), strict=True):
        ax.set_xlabel(name)
    return finish(figure)
