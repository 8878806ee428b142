"""A researcher's own NumPyro model beside its data. Its observed sites replicate and score the observations."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Array, Float
from numpyro import handlers
from numpyro.distributions import Distribution, Unit

from lnr_jax.errors import listing
from lnr_jax.inference.model import Model
from lnr_jax.inference.runtime import TRACING, full_precision
from lnr_jax.inference.sites import Message, variable_name
from lnr_jax.machine import require_memory
from lnr_jax.results.fitted import Fitted, Pointwise, draw_count, in_pieces
from lnr_jax.results.result import Result

_VALUES_AT_ONCE = 500_000  # observations times draws

type Sites = dict[str, Array]
type Trace = dict[str, Message]


def _observed(trace: Trace) -> Trace:
    """Return the sites that hold data, by the names of their variables."""
    sites = {variable_name(name): site for name, site in trace.items() if site["type"] == "sample"}
    return {name: site for name, site in sites.items() if site["is_observed"] and not _is_factor(site)}


def _is_factor(site: Message) -> bool:
    fn = site["fn"]
    while hasattr(fn, "base_dist"):  # a plate or a mask wraps it
        fn = fn.base_dist
    return isinstance(fn, Unit)


def _distribution(site: Message) -> Distribution:
    """Return an observed site's distribution, with a batch element for each observation."""
    fn, shape = site["fn"], jnp.shape(site["value"])
    return fn.expand(np.broadcast_shapes(fn.batch_shape, shape[: len(shape) - fn.event_dim]))


def _replicates(trace: Trace, key: Array) -> Sites:
    sites = _observed(trace)
    keys = jax.random.split(key, len(sites))
    return {name: _distribution(site).sample(own) for (name, site), own in zip(sites.items(), keys, strict=True)}


def _log_likelihoods(trace: Trace, _: Array) -> Sites:
    return {name: _distribution(x).log_prob(x["value"]).astype(jnp.float32) for name, x in _observed(trace).items()}


def _parameters(trace: Trace, _: Array) -> Sites:
    sites = {name: site for name, site in trace.items() if site["type"] in ("sample", "deterministic")}
    return {variable_name(name): site["value"] for name, site in sites.items() if not site.get("is_observed")}


class FittedProgram(Fitted):
    unit = "observation"
    left_out = "one observation, predicted from all the others"

    def __init__(self, result: Result, model: Model) -> None:
        super().__init__(result)
        self._model, self._batch_shapes, self._opaque = model, dict[str, tuple[int, ...]](), list[str]()
        data = self._by_draw(self._survey, self._first_draw)
        self.observed = xr.Dataset({
            name: ([f"{name}_dim_{axis}" for axis in range(data[name].ndim - 1)], data[name][0])
            for name in self._batch_shapes
        })  # fmt: skip

    @property
    def _first_draw(self) -> xr.Dataset:
        return self.posterior.isel(chain=[0], draw=[0])

    def _survey(self, trace: Trace, _: Array) -> Sites:
        """Note the sites' shapes, and those that are no plain observations. Return the observed values."""
        samples = {name: site for name, site in trace.items() if site["type"] == "sample"}
        self._opaque = [name for name, site in samples.items() if _is_factor(site) or site["scale"] is not None]
        sites = _observed(trace)
        self._batch_shapes = {name: _distribution(site).batch_shape for name, site in sites.items()}
        return {name: jnp.broadcast_to(site["value"], _distribution(site).shape()) for name, site in sites.items()}

    def _by_draw(
        self, read: Callable[[Trace, Array], Sites], draws: xr.Dataset, seed: int = 0
    ) -> dict[str, np.ndarray]:
        """Run the program under each draw, and return what `read` takes from its trace, with the draws first.

        A latent site that the draws lack comes from its prior.
        """

        def run(data: Any, draw: tuple[Sites, Array]) -> Sites:
            values, key = draw
            own_key, read_key = jax.random.split(key)

            def value_of(site: Message) -> Array | None:
                is_latent = site["type"] == "sample" and not site["is_observed"]
                return values.get(variable_name(site["name"])) if is_latent else None

            program = handlers.substitute(handlers.seed(self._model.program, own_key), substitute_fn=value_of)
            return read(handlers.trace(program).get_trace(data), read_key)

        count = draw_count(draws)
        at_once = min(count, max(1, _VALUES_AT_ONCE // max(1, self.size)))
        values = {str(name): x.values.reshape(count, *x.shape[2:]).astype(float) for name, x in draws.items()}
        compiled = jax.jit(lambda data, each: jax.lax.map(partial(run, data), each, batch_size=at_once))
        with full_precision(), TRACING:
            keys = jax.random.split(jax.random.key(seed), count)
            return jax.device_get(compiled(self._model.data, (values, keys)))

    @property
    def size(self) -> int:
        return sum(int(np.prod(shape)) for shape in self._batch_shapes.values())

    @property
    def why_no_pointwise(self) -> str:
        if self._opaque:
            return (
                f"the terms of {listing(self._opaque)} are factors or are scaled, so they cannot be read as "
                "observations. Write the likelihood as sample sites with obs="
            )
        return "" if self.size else "the model has no observed sites"

    @cached_property
    def why_no_replicates(self) -> str:
        if self.why_no_pointwise:
            return self.why_no_pointwise
        try:
            self._by_draw(_replicates, self._first_draw)
        except NotImplementedError:
            return "the distribution of an observed site has no sample method"
        return ""

    def identity(self) -> pd.DataFrame:
        """Return each observation's place and a hash of its value. With no labels, only the place tells them apart."""
        rows = [
            self.observed[name].values.reshape(int(np.prod(shape)), -1) for name, shape in self._batch_shapes.items()
        ]
        hashes = [pd.util.hash_pandas_object(pd.DataFrame(x.astype(np.float32)), index=False) for x in rows]
        return pd.DataFrame({"place": np.arange(self.size), "values": np.concatenate(hashes)})

    def prior(self, count: int, seed: int) -> xr.Dataset | None:
        """Return draws from the priors, labelled as the posterior is; or None if one of them is improper."""
        coords = {"chain": [0], "draw": np.arange(count)}
        try:
            values = self._by_draw(_parameters, xr.Dataset(coords=coords), seed)
        except NotImplementedError:
            return None
        return xr.Dataset({name: (x.dims, values[str(name)][None]) for name, x in self.posterior.items()}, coords)

    def replicate(self, draws: xr.Dataset, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return self._by_draw(_replicates, draws, int(rng.integers(2**31)))

    def _log_likelihoods(self, draws: xr.Dataset) -> dict[str, Float[np.ndarray, "draws ..."]]:
        require_memory(12 * self.size * draw_count(draws), "every draw's log-likelihoods", "Fit fewer draws.")
        return self._by_draw(_log_likelihoods, draws)

    def pointwise(self, draws: xr.Dataset) -> Pointwise:
        """Evaluate all the observations at once, since a program cannot be asked for only some."""
        by_site, count = self._log_likelihoods(draws), draw_count(draws)
        values = np.concatenate([by_site[name].reshape(count, -1) for name in self._batch_shapes], 1)
        return in_pieces(np.arange(self.size), count, lambda rows: np.ascontiguousarray(values[:, rows].T))

    def log_likelihood(self) -> xr.Dataset:
        return self.labelled(self.posterior, self._log_likelihoods(self.posterior))

    def model_in_words(self) -> str:
        return "We fitted a model of our own, written in NumPyro."
