"""Choosing an engine and running it."""

import numpy as np

from lnr_jax.errors import InputError
from lnr_jax.inference.cohort import current_cohort
from lnr_jax.inference.mesh import make_mesh
from lnr_jax.inference.model import Model
from lnr_jax.inference.options import Inference
from lnr_jax.inference.outcome import Outcome
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.runtime import TRACING, start_runtime, vectorised
from lnr_jax.inference.sampling import Sampler, require_room, sample
from lnr_jax.inference.target import Target


def choose_method(model: Model, options: Inference) -> str:
    """NUTS copes with unknown geometry; fixed-length HMC is cheaper where whitening works, and keeps lock step."""
    if options.method == "mml":
        raise InputError("mml fits the scaled threshold family only. Use auto.", ("inference", "method"))
    if options.method == "gibbs" and model.sweep is None:
        raise InputError("gibbs needs a family's conjugate steps. Use auto for this model.", ("inference", "method"))
    if options.method in ("numpyro", "variational") and model.latents is not None:
        message = f"{options.method} needs a closed-form likelihood, and this model has none. Use auto, or gibbs."
        raise InputError(message, ("inference", "method"))
    if options.method != "auto":
        return options.method
    return "hmc" if model.whitens_well or vectorised(options) or options.devices != 1 else "nuts"


def run_engine(model: Model, options: Inference, progress: Progress) -> Outcome:
    method = choose_method(model, options)
    if (cohort := current_cohort()) and (method in ("numpyro", "variational") or model.form() is None):
        cohort.leave()  # it shares no kernel with the others
    require_room(sum(np.size(x) for x in model.start.values()), options, progress)  # a first count, before any tracing
    with start_runtime(options.chains, make_mesh(options, model.data)) as runtime:
        if runtime.mesh:
            progress.say(str(runtime.mesh))
        with progress.phase("compile"), TRACING:
            target = Target.of(model, runtime)
            require_room(target.partition.size, options, progress)
            # Imported here, while the gradient compiles in the background.
            from lnr_jax.inference.stock import StockSampler
            from lnr_jax.inference.variational import Variational
            from lnr_jax.inference.whitened import WhitenedSampler

            engine: Variational | Sampler
            if method == "variational":
                engine = Variational(target, options)
            else:
                engine = (
                    StockSampler(target, options) if method == "numpyro" else WhitenedSampler(target, options, method)
                )
        return (
            engine.fit(progress)
            if isinstance(engine, Variational)
            else sample(engine, method, target, options, progress)
        )
