"""Fitting and scoring from Python. The command line calls the same functions."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from lnr_jax.data.expressions import exclude_and_derive
from lnr_jax.data.options import Data
from lnr_jax.data.sources import Source, open_table
from lnr_jax.data.table import Moments
from lnr_jax.devices import for_stored_fit, use_device
from lnr_jax.errors import ConvergenceWarning, InputError, MisfitWarning
from lnr_jax.inference.model import Model
from lnr_jax.inference.options import Inference
from lnr_jax.inference.progress import Progress
from lnr_jax.results.findings import Findings, make_result
from lnr_jax.run.config import Config, ConfigFile, Family, data_options, family_module
from lnr_jax.run.fit import Fit, load
from lnr_jax.run.fitting import fit_into, run_config

_OF_THE_FIT_ALONE: dict[str, Any] = {
    "file": None, "items": [], "ignore": [], "only": {}, "weights": None, "weights_are": None,
}  # fmt: skip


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
    model: Family,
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

    options = Inference.model_validate(inference or {})
    leaves, structure = jax.tree.flatten((args, kwargs))
    arrays = {i: np.asarray(x) for i, x in enumerate(leaves) if isinstance(x, np.ndarray | jax.Array | pd.Series)}

    def call(traced: dict[int, jax.Array]) -> None:
        positional, named = jax.tree.unflatten(structure, [traced.get(i, leaf) for i, leaf in enumerate(leaves)])
        program(*positional, **named)

    model = Model(call, arrays, plate, start={k: np.asarray(v, float) for k, v in (start or {}).items()})
    record = {"config": {"inference": options.model_dump(mode="json"), "report": True}, "data": {}}
    shown = Progress(show=progress)
    with use_device(options.device):
        findings = Findings(run_engine(model, options, shown), {}, {"person": plate or ""})
        return _warn_of_verdict(make_result(Fit, findings, record, shown.seconds))


def score(
    fit: Fit | Path | str, source: Source, *, data: dict[str, Any] | None = None, progress: bool = False
) -> pd.DataFrame:
    """Score new people under a fit, or the folder of one. `data` changes the fit's options for reading the table."""
    run = (fit if isinstance(fit, Fit) else load(fit)).run
    if "scoring" not in run:
        raise InputError("only a fit of the scaled threshold family can score new people.")
    if not run["converged"]:
        warnings.warn("The fit did not converge, so do not report these scores.", ConvergenceWarning, stacklevel=2)
    changes = data_options(data)
    reading = _OF_THE_FIT_ALONE | {"reverse": run["scoring"]["reverse"]}
    reading |= changes.model_dump(exclude_unset=True) if isinstance(changes, Data) else changes
    config = Config.model_validate(run["config"] | {"data": run["config"]["data"] | reading})
    table = open_table(source, config.data)
    table.moments = Moments(run["scoring"]["moments"])
    exclude_and_derive(table, config.data)
    scorer = family_module(config.model, "scores").score
    with use_device(for_stored_fit(config.inference.device)):
        return scorer(table, config.data, config.model, run["scoring"], config.inference, Progress(show=progress))
