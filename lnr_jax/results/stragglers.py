"""The few people, if there are such, whose parameters keep a fit from converging."""

import numpy as np
import pandas as pd

from lnr_jax.inference.summary import row_names
from lnr_jax.results.result import Result

_MOST_NAMED = 5
_MUCH_SLOWER = 4.0  # than the typical person
_AS_SLOW = 2.0  # a person's ESS over the least of any parameter


def _least_ess_by_person(fit: Result, ess: pd.Series, dim: str) -> pd.Series:
    draws = fit.posterior["posterior"].to_dataset()
    least = np.full(draws.sizes[dim], np.inf)
    for variable in (x for x in draws.values() if dim in x.dims):
        values = ess.reindex(row_names(variable)).fillna(np.inf).to_numpy().reshape(variable.shape[2:])
        by_person = np.moveaxis(values, variable.dims.index(dim) - 2, 0)
        least = np.minimum(least, by_person.reshape(len(least), -1).min(1))
    return pd.Series(least, draws[dim].values.astype(str))


def stragglers(fit: Result) -> list[str]:
    """Return the people who mix far more slowly than the others, and about as slowly as anything does.

    The slowest come first.
    """
    summary, dim = fit.summary(), fit.run["groupings"].get("person", "person")
    if fit.converged or "ess_bulk" not in summary or dim not in fit.posterior["posterior"].dims:
        return []
    ess = summary[["ess_bulk", "ess_tail"]].min(axis=1)
    by_person = _least_ess_by_person(fit, ess, dim)
    wanted = fit.run["config"]["inference"]["min_ess"]
    limit = min(wanted, _AS_SLOW * ess.min(), by_person.median() / _MUCH_SLOWER)
    slow = by_person[by_person < limit].sort_values()
    return slow.index.tolist() if len(slow) <= _MOST_NAMED else []
