"""Choosing an engine and running it."""

from lnr_jax.inference.model import Model
from lnr_jax.inference.options import Inference
from lnr_jax.inference.progress import Progress
from lnr_jax.inference.runtime import start_runtime
from lnr_jax.inference.sampling import Outcome, sample
from lnr_jax.inference.target import Target
from lnr_jax.inference.whitened import WhitenedSampler


def run_engine(model: Model, options: Inference, progress: Progress) -> Outcome:
    method = "hmc" if options.method == "auto" else options.method
    with start_runtime() as runtime:
        with progress.phase("compile"):
            target = Target(model, runtime)
            sampler = WhitenedSampler(target, options, method)
        return sample(sampler, method, target, options, progress)
