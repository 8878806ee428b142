"""Fast Bayesian inference for psychometric models, in JAX."""

import lazy_loader

# Names load on first use, so that `--help` and a mistake in a config do not wait for JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
