"""Fitting and simulating from Python. The command line calls the same functions."""

import platform
import warnings
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np
import pandas as pd
import xarray as xr

from lnr_jax.data.expressions import exclude_and_derive
from lnr_jax.data.options import Data
from lnr_jax.data.table import Table, open_table
from lnr_jax.errors import ConvergenceWarning, InputError, listing
from lnr_jax.inference.convergence import per_unit
from lnr_jax.inference.engines import run_engine
from lnr_jax.inference.model import Model
from lnr_jax.inference.options import Inference
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.sampling import Outcome
from lnr_jax.race.autocorrelation import check_autocorrelation
from lnr_jax.race.model import RaceModel
from lnr_jax.race.options import Race
from lnr_jax.race.simulation import simulate_trials
from lnr_jax.race.sweep import with_sweep
from lnr_jax.results.fit import Fit
from lnr_jax.run.config import Config, ConfigFile

Source: TypeAlias = pd.DataFrame | Path | str

_LIBRARIES = ("lnr-jax", "jax", "numpyro", "blackjax", "optax", "numpy", "arviz-stats")


def _finish(outcome: Outcome, progress: Progress, groupings: dict[str, str], record: dict) -> Fit:
    groups = {"posterior": outcome.posterior, "sample_stats": outcome.sample_stats}
    numbers = {dim: outcome.posterior[dim].values for dim in ("chain", "draw")}
    tree = xr.DataTree.from_dict({name: x.assign_coords(numbers) for name, x in groups.items() if x is not None})
    tree["posterior"].attrs = {"inference_library": "lnr_jax", "inference_library_version": version("lnr-jax")}
    device = jax.devices()[0]
    run = {
        "converged": outcome.verdict.converged,
        "problems": outcome.verdict.problems,
        "method": outcome.method,
        "device": device.platform if device.platform == "cpu" else f"{device.platform} ({device.device_kind})",
        "seconds": {phase: round(seconds, 3) for phase, seconds in progress.seconds.items()},
        "diagnostics": outcome.verdict.figures,
        **outcome.criteria,
        **record,
        "groupings": {title: dim for title, dim in groupings.items() if dim in outcome.posterior.dims},
        "per_unit": per_unit(outcome.posterior),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in _LIBRARIES},
    }
    return Fit(tree, run, outcome.summary.drop(columns="variable"))


def _warn_unless_converged(fit: Fit) -> Fit:
    if not fit.converged:
        warnings.warn(fit.verdict(), ConvergenceWarning, stacklevel=3)
    return fit


def run_config(config: Config, source: Source | None, progress: Progress) -> Fit:
    with progress.phase("data"):
        source = config.data.file if source is None else source
        if source is not None:
            table = open_table(source, config.data)
        elif config.data.simulate:
            table = Table.from_frame(simulate_trials(None, config.data, config.model, seed=0)[0], "SIMULATED data")
        else:
            raise InputError("there are no data. Name a file here, or with --data.", ("data", "file"))
        exclude_and_derive(table, config.data)
        race = RaceModel(table, config.data, config.model, config.inference.precision)
        model = with_sweep(race, conjugate=config.inference.method == "gibbs")
    audit = [*table.audit(), *race.audit()]
    progress.say("\n".join(audit))
    file = None if isinstance(source, pd.DataFrame | None) else Path(source).expanduser().absolute()
    data = config.data.model_copy(
        update={"file": file, "person": race.trials.person.name, "stimulus": race.trials.stimulus or False}
    )
    record: dict[str, Any] = {
        "config": config.model_copy(update={"data": data, "model": race.options}).model_dump(mode="json"),
        "formulas": race.formulas,
        "priors": race.priors,
        "data": {"sha256": table.sha256, "rows": len(table), "left_out": table.left_out, "audit": audit},
    }
    if model.sweep is not None and config.inference.method == "gibbs":
        record["conjugate"] = model.sweep.draws
        progress.say(f"Conjugate steps: {listing(model.sweep.draws) or 'none'}")
    outcome = run_engine(model, config.inference, progress)
    if race.series and race.trials.deadline is None:
        progress.say("The autocorrelation is not checked, since that needs the deadlines of the answered trials too.")
    elif race.series:
        with progress.phase("predictive"):
            record["autocorrelation"] = check_autocorrelation(race, outcome.sites, config.inference.seed)
    return _finish(outcome, progress, race.groupings, record)


def fit(
    model: Race,
    source: Source | None = None,
    *,
    data: Data | dict[str, Any] | None = None,
    inference: Inference | dict[str, Any] | None = None,
    report: bool = True,
    progress: bool = True,
) -> Fit:
    """Fit a model to a DataFrame or a file. `model`, `data`, `inference` and `report` are a config's sections."""
    config = Config.model_validate({"model": model, "data": data or {}, "inference": inference or {}, "report": report})
    return _warn_unless_converged(run_config(config, source, Progress(show=progress)))


def fit_config(
    path: Path | str, source: Source | None = None, *, settings: Sequence[str] = (), progress: bool = True
) -> Fit:
    """Fit a YAML config. `source` replaces its data, and `settings` are those of `--set`."""
    file = ConfigFile(Path(path), settings)
    with file.locating_errors():
        return _warn_unless_converged(run_config(file.config, source, Progress(show=progress)))


def fit_numpyro(
    program: Callable,
    *args: Any,
    plate: str | None = None,
    start: dict[str, Any] | None = None,
    inference: Inference | dict[str, Any] | None = None,
    progress: bool = True,
    **kwargs: Any,
) -> Fit:
    """Fit your own NumPyro model, called as `program(*args, **kwargs)`.

    `plate` names the plate of people, who must be independent given the sites outside it for the whitening to
    work well. `start` gives starting values by site. Arrays are traced, and other arguments are constants.
    """
    options = Inference.model_validate(inference or {})
    leaves, structure = jax.tree.flatten((args, kwargs))
    arrays = {i: np.asarray(x) for i, x in enumerate(leaves) if isinstance(x, np.ndarray | jax.Array | pd.Series)}

    def call(traced: dict[int, jax.Array]) -> None:
        positional, named = jax.tree.unflatten(structure, [traced.get(i, leaf) for i, leaf in enumerate(leaves)])
        program(*positional, **named)

    model = Model(call, arrays, plate, start={k: np.asarray(v, float) for k, v in (start or {}).items()})
    record = {"config": {"inference": options.model_dump(mode="json"), "report": True}, "data": {}}
    shown = Progress(show=progress)
    return _warn_unless_converged(_finish(run_engine(model, options, shown), shown, {"person": plate or ""}, record))


def simulate(
    model: Race, design: Source | None = None, *, data: Data | dict[str, Any] | None = None, seed: int = 0
) -> tuple[pd.DataFrame, pd.Series]:
    """Simulated trials, and the true value of every parameter.

    The trials are those of `design`, or else of `data.file` or `data.simulate`. Parameters that `data.simulate`
    gives no value are drawn from their priors.
    """
    options = Data.model_validate(data or {})
    design = options.file if design is None else design
    return simulate_trials(None if design is None else open_table(design, options), options, model, seed)
