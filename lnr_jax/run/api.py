"""Fitting and simulating from Python. The command line calls the same functions."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import jax
import numpy as np
import pandas as pd

from lnr_jax.data.expressions import exclude_and_derive
from lnr_jax.data.options import Data
from lnr_jax.data.sources import BLANK, Source, open_table
from lnr_jax.data.stored import store_table
from lnr_jax.data.table import Table
from lnr_jax.errors import ConvergenceWarning, InputError
from lnr_jax.inference.model import Model
from lnr_jax.inference.options import Inference
from lnr_jax.inference.progress import Progress
from lnr_jax.results.findings import Findings, make_result
from lnr_jax.run.config import Config, ConfigFile, Family, family_module
from lnr_jax.run.fit import Fit, load


class Study(Protocol):
    """A family's `study.Study`, made from a table and a config's sections. It has checked the data by then."""

    data: Data
    options: Family
    """The sections, with the defaults that depend on the data filled in."""

    def audit(self) -> list[str]: ...

    def model(self) -> Any:
        """What an engine takes, to estimate the parameters and no more."""

    def run(self, progress: Progress) -> Findings: ...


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
            table = Table.from_frame(simulate(config.model, data=config.data)[0], "SIMULATED data")
        else:
            raise InputError("there are no data. Name a file here, or with --data.", ("data", "file"))
        exclude_and_derive(table, config.data)
        study: Study = family_module(config.model, "study").Study(table, config.data, config.model, config.inference)
        stored = store_table(table)
    audit = [*table.audit(), *study.audit()]
    progress.say("\n".join(audit))
    file = None if isinstance(source, pd.DataFrame | None) else Path(source).expanduser().absolute()
    resolved = config.model_copy(update={"data": study.data.model_copy(update={"file": file}), "model": study.options})
    record = {
        "config": resolved.model_dump(mode="json"),
        "data": {"sha256": table.sha256, "rows": len(table), "left_out": table.left_out, "audit": audit},
    }
    return make_result(Fit, study.run(progress), record, progress.seconds, stored)


def fit(
    model: Family,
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
    from lnr_jax.inference.engines import run_engine

    options = Inference.model_validate(inference or {})
    leaves, structure = jax.tree.flatten((args, kwargs))
    arrays = {i: np.asarray(x) for i, x in enumerate(leaves) if isinstance(x, np.ndarray | jax.Array | pd.Series)}

    def call(traced: dict[int, jax.Array]) -> None:
        positional, named = jax.tree.unflatten(structure, [traced.get(i, leaf) for i, leaf in enumerate(leaves)])
        program(*positional, **named)

    model = Model(call, arrays, plate, start={k: np.asarray(v, float) for k, v in (start or {}).items()})
    record = {"config": {"inference": options.model_dump(mode="json"), "report": True}, "data": {}}
    shown = Progress(show=progress)
    findings = Findings(run_engine(model, options, shown), {}, {"person": plate or ""})
    return _warn_unless_converged(make_result(Fit, findings, record, shown.seconds))


def simulate(
    model: Family, design: Source | None = None, *, data: Data | dict[str, Any] | None = None, seed: int = 0
) -> tuple[pd.DataFrame, pd.Series]:
    """A simulated table, and the true value of every parameter.

    The rows are those of `design`, or else of `data.file` or `data.simulate`. Parameters that `data.simulate`
    gives no value are drawn from their priors.
    """
    from lnr_jax.regression.simulation import true_values

    options = Config.model_validate({"model": model, "data": data or {}}).data
    design = options.file if design is None else design
    table = None if design is None else open_table(design, options)
    made, truth = family_module(model, "simulation").Simulator(table, options, model)(seed)
    computed = [*options.derive, *[options.stimulus or "stimulus"] * bool(options.key)]
    frame = made.frame.drop(columns=computed)
    if model.family != "race" and BLANK in made.dropped:  # a person with no answers
        frame = frame.reindex(frame.index.union(made.dropped[BLANK].index))
    return frame.reset_index(drop=True), true_values(truth)


def score(
    fit: Fit | Path | str, source: Source, *, data: dict[str, Any] | None = None, progress: bool = False
) -> pd.DataFrame:
    """Score new people under a fit, or the folder of one. `data` changes the fit's options for reading the table."""
    run = (fit if isinstance(fit, Fit) else load(fit)).run
    if "scoring" not in run:
        raise InputError("only a fit of the scaled threshold family can score new people.")
    if not run["converged"]:
        warnings.warn("The fit did not converge, so do not report these scores.", ConvergenceWarning, stacklevel=2)
    reading = {"file": None, "items": [], "ignore": [], "reverse": run["scoring"]["reverse"]} | (data or {})
    config = Config.model_validate(run["config"] | {"data": run["config"]["data"] | reading})
    table = open_table(source, config.data)
    table.fitted_moments = run["scoring"]["moments"]
    exclude_and_derive(table, config.data)
    scorer = family_module(config.model, "scores").score
    return scorer(table, config.data, config.model, run["scoring"], config.inference, Progress(show=progress))
