"""Comparing fits, and recovering known values, for every family."""

import os
import time
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lnr_jax.data.options import Data, Simulation
from lnr_jax.data.sources import Source, open_table
from lnr_jax.devices import use_device
from lnr_jax.errors import ConvergenceWarning, InputError
from lnr_jax.inference.options import Inference
from lnr_jax.inference.progress import Progress
from lnr_jax.options import ModelOptions
from lnr_jax.results.comparison import Comparison, compare_fitted
from lnr_jax.results.findings import versions
from lnr_jax.run.config import Config
from lnr_jax.run.fit import Fit, load

if TYPE_CHECKING:
    from lnr_jax.results.recovery import Recovery

REPLICATE_ESS, REPLICATE_DRAWS = 100, 1000  # what a replicate aims for, and its budget a chain
MAX_REPLICATES = 100_000
_GIVE_UP = 20  # refused replicates, if none was fitted
_BATCH_ROWS = 400_000  # of the replicates that are in memory at once


def compare(*fits: Fit | Path | str | Mapping[str, Fit | Path | str]) -> Comparison:
    """Compare fits of the same data, given as fits, as folders, or as one mapping from names to either."""
    named: dict[str, Any] = {}
    for number, given in enumerate(fits[0] if len(fits) == 1 and isinstance(fits[0], list | tuple) else fits, 1):
        name = str(given) if isinstance(given, str | os.PathLike) else f"fit {number}"
        named |= given if isinstance(given, Mapping) else {name: given}
    if not named:
        raise InputError("name at least one fit.")
    opened = {name: fit if isinstance(fit, Fit) else load(fit) for name, fit in named.items()}
    for name, fit in opened.items():
        if not fit.has_data:
            raise InputError(f"{name} does not hold its data and model, which a comparison needs. Fit it again.")
        if not fit.converged:
            warnings.warn(
                f"{name} did not converge, so do not report this comparison.", ConvergenceWarning, stacklevel=2
            )
    on_cpu = any(fit.run["config"]["inference"]["device"] == "cpu" for fit in opened.values())
    with use_device("cpu" if on_cpu else "auto"):
        return compare_fitted({name: fit.fitted for name, fit in opened.items()})


def recover_config(
    config: Config, design: Source | None, replicates: int, calibrate: bool, progress: Progress
) -> "Recovery":
    from lnr_jax.inference.batch import estimate_all
    from lnr_jax.results.recovery import Recovery, score_replicate

    if not 2 <= replicates <= MAX_REPLICATES:
        raise InputError(f"a recovery study takes at least 2 replicates, and at most {MAX_REPLICATES:,}.")
    began, data, options = time.perf_counter(), config.data, config.inference
    simulation, design = data.simulate or Simulation(), data.file if design is None else design
    from_priors = calibrate or not simulation.parameters
    data = data.model_copy(update={"simulate": simulation.model_copy(update={"parameters": {}} if calibrate else {})})
    if calibrate and options.method in ("auto", "mml") and config.family.calibration_method:
        options = options.model_copy(update={"method": config.family.calibration_method})
    budget = {"min_ess": REPLICATE_ESS, "max_draws": REPLICATE_DRAWS}
    options = options.model_copy(update={k: x for k, x in budget.items() if k not in options.model_fields_set})
    with progress.phase("data"), use_device(options.device):
        table = None if design is None else open_table(design, data)
        simulator = config.family.simulator(table, data, config.model)
        reading, model = simulator.for_fitting(freeze_priors=from_priors)
    seeds = np.random.SeedSequence(options.seed).generate_state(replicates).tolist()
    scored, refused, methods, size = [], {}, set(), int(np.clip(_BATCH_ROWS // simulator.size, 2, 50))
    with progress.phase("replicates", total=replicates), use_device(options.device):
        for first in range(0, replicates, size):
            batch = {}
            for number, seed in enumerate(seeds[first : first + size], first + 1):
                made, truth = simulator(seed)
                try:
                    own = options.model_copy(update={"seed": seed})
                    batch[number] = config.family.study(made, reading, model, own).model(), own, truth
                except InputError as error:
                    refused[number] = str(error)
            outcomes = estimate_all([x[0] for x in batch.values()], [x[1] for x in batch.values()])
            for (number, (_, own, truth)), outcome in zip(batch.items(), outcomes, strict=True):
                if isinstance(outcome, InputError):
                    refused[number] = str(outcome)
                    continue
                truth, rng = simulator.aligned(truth, outcome.posterior), np.random.default_rng(own.seed)
                scored.append(score_replicate(outcome, truth, rng).assign(replicate=number))
                methods.add(outcome.method)
            if not scored and len(refused) >= min(replicates, _GIVE_UP):
                raise InputError(f"no simulated data set could be fitted. The first: {next(iter(refused.values()))}")
            progress.advance(min(size, replicates - first))
    run = {
        "calibration": from_priors and "mml" not in methods,
        "replicates": replicates,
        "unconverged": sum(not table.converged.iloc[0] for table in scored),
        "refused": refused,
        "methods": sorted(methods),
        "seconds": round(time.perf_counter() - began, 3),
        "config": config.model_copy(update={"data": data, "model": model}).model_dump(mode="json"),
        "versions": dict(versions()),
    }
    return Recovery(pd.concat(scored, ignore_index=True), run)


def recover(
    model: ModelOptions,
    design: Source | None = None,
    *,
    data: Data | dict[str, Any] | None = None,
    inference: Inference | dict[str, Any] | None = None,
    replicates: int = 100,
    calibrate: bool = False,
    progress: bool = True,
) -> "Recovery":
    """Simulate data sets of a design as `simulate` does, fit each, and set the estimates beside the true values.

    With `calibrate`, or with no values in `data.simulate`, all come from the priors: simulation-based calibration.
    """
    config = Config.of(model, data, inference)
    return recover_config(config, design, replicates, calibrate, Progress(show=progress))
