"""Choosing an engine and running it."""

import numpy as np

from lnr_jax.errors import InputError, listing
from lnr_jax.inference.checkpoints import Checkpoints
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


def _say_what_may_be_slow(target: Target, progress: Progress) -> None:
    if target.layout.loose:
        progress.say(
            f"These are too many to whiten with the rest, so each of their elements is scaled alone, and mixing may be "
            f"slow: {listing(target.layout.loose)}"
        )
    if target.as_written and not target.model.whitens_well:
        progress.say(
            "These are in a plate, but are no plain Normal or MultivariateNormal, so they stay as written. If their "
            f"spread is estimated from few data, write them non-centred: {listing(target.as_written)}"
        )


def run_engine(model: Model, options: Inference, progress: Progress, checkpoints: Checkpoints | None = None) -> Outcome:
    checkpoints = checkpoints or Checkpoints(progress)
    method = choose_method(model, options)
    if (cohort := current_cohort()) and (method in ("numpyro", "variational") or model.form() is None):
        cohort.leave()  # it shares no kernel with the others
    require_room(
        sum(np.size(x) for x in model.start.values()), options, checkpoints
    )  # a first count, before any tracing
    with start_runtime(options.chains, make_mesh(options, model.data)) as runtime:
        if runtime.mesh:
            progress.say(str(runtime.mesh))
        with progress.phase("compile"), TRACING:
            target = Target.of(model, runtime)
            require_room(target.partition.size, options, checkpoints)
            _say_what_may_be_slow(target, progress)
            # Imported here, while the gradient compiles in the background.
            from lnr_jax.inference.stock import StockSampler
            from lnr_jax.inference.variational import Variational
            from lnr_jax.inference.whitened import WhitenedSampler

            engine: Variational | Sampler
            if method == "variational":
                engine = Variational(target, options)
            elif method == "numpyro":
                engine = StockSampler(target, options)
            else:
                engine = WhitenedSampler(target, options, method)
        if isinstance(engine, Variational):
            return engine.fit(progress)
        return sample(engine, method, target, options, progress, checkpoints)
