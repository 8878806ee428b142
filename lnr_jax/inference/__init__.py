"""Engines for any NumPyro model whose people are independent given the shared parameters."""
