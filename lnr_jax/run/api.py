"""Fitting and scoring from Python. The command line calls the same functions."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from lnr_jax.data.options import Data
from lnr_jax.data.sources import Source
from lnr_jax.devices import for_stored_fit, use_device
from lnr_jax.errors import ConvergenceWarning, MisfitWarning
from lnr_jax.inference.model import Model
from lnr_jax.inference.options import Inference
from lnr_jax.inference.progress import Progress
from lnr_jax.options import ModelOptions
from lnr_jax.results.findings import Findings, make_result
from lnr_jax.run.config import Config, ConfigFile, data_options
from lnr_jax.run.fit import Fit, load
from lnr_jax.run.fitting import fit_into, run_config


def _warn_of_verdict(fit: Fit) -> Fit:
    if not fit.converged:
        warnings.warn(fit.verdict(), ConvergenceWarning, stacklevel=3)
    elif fit.misfits:
        warnings.warn(fit.verdict(), MisfitWarning, stacklevel=3)
    return fit


def _run(config: Config, source: Source | None, progress: bool, out: Path | str | None, overwrite: bool) -> Fit:
    if out is None:
        return run_config(config, source, Progress(show=progress))
    return fit_into(Path(out), config, source, Progress(show=progress), overwrite=overwrite)


def fit(
    model: ModelOptions,
    source: Source | None = None,
    *,
    data: Data | dict[str, Any] | None = None,
    inference: Inference | dict[str, Any] | None = None,
    report: bool = True,
    progress: bool = True,
    out: Path | str | None = None,
    overwrite: bool = False,
) -> Fit:
    """Fit a model to a DataFrame or a file. `model`, `data`, `inference` and `report` are a config's sections.

    With `out`, the fit is saved to that folder as `lnr-jax fit` saves it, with checkpoints on the way.
    """
    config = Config.of(model, data, inference, report)
    return _warn_of_verdict(_run(config, source, progress, out, overwrite))


def fit_config(
    path: Path | str,
    source: Source | None = None,
    *,
    settings: Sequence[str] = (),
    progress: bool = True,
    out: Path | str | None = None,
    overwrite: bool = False,
) -> Fit:
    """Fit a YAML config. `source` replaces its data, and `settings` are those of `--set`, and `out` is as in `fit`."""
    file = ConfigFile(Path(path), settings)
    with file.locating_errors():
        return _warn_of_verdict(_run(file.config, source, progress, out, overwrite))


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
    from lnr_jax.results.own_model import OwnModel

    options = Inference.model_validate(inference or {})
    leaves, structure = jax.tree.flatten((args, kwargs))
    arrays = {i: np.array(x) for i, x in enumerate(leaves) if isinstance(x, np.ndarray | jax.Array | pd.Series)}

    def call(traced: dict[int, jax.Array]) -> None:
        positional, named = jax.tree.unflatten(structure, [traced.get(i, leaf) for i, leaf in enumerate(leaves)])
        program(*positional, **named)

    model = Model(call, arrays, plate, start={k: np.asarray(v, float) for k, v in (start or {}).items()})
    record = {"config": {"inference": options.model_dump(mode="json"), "report": True}, "data": {}}
    shown = Progress(show=progress)
    with use_device(options.device):
        findings = Findings(run_engine(model, options, shown), {}, {"person": plate or ""})
        fit = make_result(Fit, findings, record, shown.seconds)
        return _warn_of_verdict(replace(fit, own_model=OwnModel.of(model, findings.outcome.posterior)))


def score(
    fit: Fit | Path | str, source: Source, *, data: dict[str, Any] | None = None, progress: bool = False
) -> pd.DataFrame:
    """Score new people under a fit, or the folder of one. `data` changes the fit's options for reading the table."""
    fit = fit if isinstance(fit, Fit) else load(fit)
    given = data_options(data)
    changes = given.model_dump(exclude_unset=True) if isinstance(given, Data) else given
    config = fit.config
    # This refuses a change that is misspelt, or that the family does not read.
    Config.model_validate({"model": config.model, "data": changes})
    with use_device(for_stored_fit(config.inference.device)):
        scores = config.family.score(fit.run, source, changes, Progress(show=progress))
    if not fit.converged:
        warnings.warn("The fit did not converge, so do not report these scores.", ConvergenceWarning, stacklevel=2)
    return scores
