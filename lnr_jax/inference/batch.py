"""Many data sets of one model, which share their compiled code."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from lnr_jax.errors import InputError
from lnr_jax.inference import mml
from lnr_jax.inference.ascent import Marginal
from lnr_jax.inference.engines import run_engine
from lnr_jax.inference.model import Model
from lnr_jax.inference.options import Inference
from lnr_jax.inference.outcome import Outcome
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.runtime import cores, one_blas_thread


def _sample(model: Model, options: Inference) -> Outcome | InputError:
    try:
        return run_engine(replace(model, has_deviance=False), options, Progress(show=False))
    except InputError as error:
        return error


def estimate_all(models: Sequence[Model | Marginal], options: Sequence[Inference]) -> list[Outcome | InputError]:
    """Maximum likelihood fits of one form climb as one batch. Samplers run side by side, since each waits on Python."""
    found: dict[int, Outcome | InputError] = {}
    forms: dict[tuple, dict[int, Marginal]] = defaultdict(dict)
    with one_blas_thread(), ThreadPoolExecutor(max(2, cores() // 2)) as pool:
        running = {
            i: pool.submit(_sample, model, options[i]) for i, model in enumerate(models) if isinstance(model, Model)
        }
        try:
            found |= {i: future.result() for i, future in running.items()}
        finally:
            pool.shutdown(cancel_futures=True)
    for i, model in enumerate(models):
        if isinstance(model, Marginal):
            forms[model.conditional, len(model.start)][i] = model
    for form in forms.values():
        estimates = mml.estimate(list(form.values()), options[min(form)], Progress(show=False))
        found |= {i: estimate.outcome for i, estimate in zip(form, estimates, strict=True)}
    return [found[i] for i in range(len(models))]
