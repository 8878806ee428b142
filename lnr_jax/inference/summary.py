"""Draws to a table with a row for each parameter."""

from collections.abc import Callable
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from lnr_jax.inference.diagnostics import Draws, diagnose, quantile
from lnr_jax.inference.model import AGREEMENT

INTERVAL = (0.025, 0.975)
_PIECE = 200_000  # values summarised at once, so that they stay in the cache


def row_names(variable: xr.DataArray) -> list[str]:
    """Such as `shift[as1t]`, the last index varying fastest."""
    labels = [map(str, variable[dim].values) for dim in variable.dims[2:]]
    return [f"{variable.name}[{', '.join(index)}]" for index in product(*labels)] if labels else [str(variable.name)]


def summarise(posterior: xr.Dataset, *, mcmc: bool, map_over: Callable = map) -> pd.DataFrame:
    """Indexed by parameter; `variable` says which array a row belongs to. Cells that do not exist are left out."""
    chains, draws = posterior.sizes["chain"], posterior.sizes["draw"]
    step = max(1, _PIECE // (chains * draws))
    flat = [variable.values.reshape(chains, draws, -1) for variable in posterior.values()]

    def describe(piece: np.ndarray) -> dict[str, np.ndarray]:
        values: Draws = np.ascontiguousarray(piece.transpose(2, 0, 1))
        pooled = np.sort(values.reshape(len(values), -1), 1).astype(float)
        lower, upper = (quantile(pooled, share) for share in INTERVAL)
        columns = {"estimate": pooled.mean(1), "sd": pooled.std(1, ddof=1), "lower": lower, "upper": upper}
        return columns | diagnose(values) if mcmc else columns

    pieces = list(map_over(describe, [x[..., i : i + step] for x in flat for i in range(0, x.shape[2], step)]))
    index = pd.Index([name for variable in posterior.values() for name in row_names(variable)], name="parameter")
    table = pd.DataFrame({name: np.concatenate([p[name] for p in pieces]).astype(float) for name in pieces[0]}, index)
    table["variable"] = np.repeat(list(posterior), [x.shape[2] for x in flat])
    for name, variable in posterior.items():
        if mcmc and AGREEMENT in variable.attrs:
            agreed = np.ptp(variable.values.mean(1), axis=0).ravel() <= variable.attrs[AGREEMENT]
            table.loc[index[table["variable"] == name][agreed], ["ess_bulk", "ess_tail", "r_hat"]] = np.nan
    return table[np.concatenate([~np.isnan(x).all((0, 1)) for x in flat])]
