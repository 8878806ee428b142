"""Many data sets of one model, which share their compiled code."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial

from lnr_jax.errors import InputError
from lnr_jax.inference import mml
from lnr_jax.inference.ascent import Marginal
from lnr_jax.inference.cohort import run_together
from lnr_jax.inference.engines import run_engine
from lnr_jax.inference.model import Model
from lnr_jax.inference.options import TOGETHER, Inference
from lnr_jax.inference.outcome import Outcome
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.runtime import start_runtime, vectorised


def _sample(model: Model, options: Inference) -> Outcome | InputError:
    try:
        return run_engine(replace(model, has_deviance=False), options, Progress(show=False))
    except InputError as error:
        return error


def _sample_all(fits: list[Callable[[], Outcome | InputError]], options: Inference) -> list[Outcome | InputError]:
    """Vmapped together where chains are. Otherwise side by side, since each waits on Python."""
    if options.devices != 1:
        return [fit() for fit in fits]
    if vectorised(options):
        return [x for first in range(0, len(fits), TOGETHER) for x in run_together(fits[first : first + TOGETHER])]
    with start_runtime() as runtime:
        return runtime.map(lambda fit: fit(), fits)


def estimate_all(models: Sequence[Model | Marginal], options: Sequence[Inference]) -> list[Outcome | InputError]:
    """Maximum likelihood fits of one form climb as one batch."""
    fits = {i: partial(_sample, model, options[i]) for i, model in enumerate(models) if isinstance(model, Model)}
    found = dict(zip(fits, _sample_all(list(fits.values()), options[0]), strict=True)) if fits else {}
    forms: dict[Hashable, dict[int, Marginal]] = defaultdict(dict)
    for i, model in enumerate(models):
        if isinstance(model, Marginal):
            forms[model.form()][i] = model
    for form in forms.values():
        estimates = mml.estimate(list(form.values()), options[min(form)], Progress(show=False))
        found |= {i: estimate.outcome for i, estimate in zip(form, estimates, strict=True)}
    return [found[i] for i in range(len(models))]
