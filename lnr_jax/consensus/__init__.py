"""Ordinal cultural consensus: the latent truth rater model, with one culture or several."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
