"""What a family hands back, and the fit that is made of it."""

import platform
from functools import cache
from importlib.metadata import version
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from lnr_jax.devices import current_device
from lnr_jax.inference.outcome import Outcome, per_unit
from lnr_jax.results.result import Result, stored_table
from lnr_jax.results.stragglers import stragglers

_LIBRARIES = ("lnr-jax", "jax", "numpyro", "blackjax", "optax", "numpy", "arviz-stats")


class Findings(NamedTuple):
    outcome: Outcome
    record: dict[str, Any]  # for run.json
    groupings: dict[str, str]  # the dimensions that get a table of their own, by its title
    tables: dict[str, pd.DataFrame] | None = (
        None  # what the parameters do not say; a grouping's table gains these columns
    )


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES}


def make_result[Kind: Result](
    kind: type[Kind],
    findings: Findings,
    record: dict[str, Any],
    seconds: dict[str, float],
    source: xr.Dataset | None = None,
) -> Kind:
    outcome = findings.outcome
    groups = {"posterior": outcome.posterior, "sample_stats": outcome.sample_stats}
    numbers = {dim: outcome.posterior[dim].values for dim in ("chain", "draw")}
    tree = xr.DataTree.from_dict({name: x.assign_coords(numbers) for name, x in groups.items() if x is not None})
    tree["posterior"].attrs |= {"inference_library": "lnr_jax", "inference_library_version": versions()["lnr-jax"]}
    tree.update({f"table_{title}": xr.DataTree(stored_table(x)) for title, x in (findings.tables or {}).items()})
    tree.update({} if source is None else {"source": xr.DataTree(source)})
    device = current_device()
    run = {
        "converged": outcome.verdict.converged,
        "problems": outcome.verdict.problems,
        "fits_data": None,
        "misfits": [],
        "method": outcome.method,
        "device": device.platform if device.platform == "cpu" else f"{device.platform} ({device.device_kind})",
        "seconds": {phase: round(value, 3) for phase, value in seconds.items()},
        "diagnostics": outcome.verdict.figures,
        **outcome.criteria,
        **record,
        **findings.record,
        "groupings": {title: dim for title, dim in findings.groupings.items() if dim in outcome.posterior.dims},
        "per_unit": per_unit(outcome.posterior),
        "versions": dict(versions()),
    }
    result = kind(tree, run, outcome.summary.drop(columns="variable"))
    run["stragglers"] = stragglers(result)
    return result
