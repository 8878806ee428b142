"""What a researcher's own NumPyro model gives under one draw: its data, their log-likelihoods, and replicates."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Bool
from numpyro import handlers
from numpyro.distributions import Distribution, ExpandedDistribution, MaskedDistribution, Unit

from lnr_jax.inference.model import Model
from lnr_jax.inference.runtime import TRACING, full_precision
from lnr_jax.inference.sites import Message, variable_name

type Values = dict[str, Array]
type Trace = dict[str, Message]
type OfDraw = Callable[[Values, Array], Any]  # of the variables of one draw, and a random key


def _layers(fn: Distribution) -> list[Distribution]:
    """Return a distribution, and those inside whatever a plate or a mask has wrapped around it."""
    is_wrapper = isinstance(fn, ExpandedDistribution | MaskedDistribution)
    return [fn, *_layers(fn.base_dist)] if is_wrapper else [fn]  # type: ignore[attr-defined]


def _is_factor(site: Message) -> bool:
    return isinstance(_layers(site["fn"])[-1], Unit)


def _samples(trace: Trace) -> Trace:
    return {variable_name(name): site for name, site in trace.items() if site["type"] == "sample"}


def _observed(trace: Trace) -> Trace:
    return {name: site for name, site in _samples(trace).items() if site["is_observed"] and not _is_factor(site)}


def _distribution(site: Message) -> Distribution:
    """Return an observed site's distribution, with a batch element for each observation."""
    fn, shape = site["fn"], jnp.shape(site["value"])
    return fn.expand(np.broadcast_shapes(fn.batch_shape, shape[: len(shape) - fn.event_dim]))


def _data(trace: Trace, _: Array) -> dict[str, tuple[Array, Bool[Array, "..."]]]:
    """Return each observed site's values, and which of its observations no mask hides."""
    found = {}
    for name, site in _observed(trace).items():
        fn = _distribution(site)
        counts = jnp.ones(fn.batch_shape, bool)
        for layer in _layers(fn):
            if isinstance(layer, MaskedDistribution):
                counts &= layer._mask
        found[name] = jnp.broadcast_to(site["value"], fn.shape()), counts
    return found


def _log_likelihoods(trace: Trace, _: Array) -> Values:
    return {name: _distribution(x).log_prob(x["value"]).astype(jnp.float32) for name, x in _observed(trace).items()}


def _replicates(trace: Trace, key: Array) -> Values:
    sites = _observed(trace)
    keys = jax.random.split(key, len(sites))
    return {name: _distribution(site).sample(own) for (name, site), own in zip(sites.items(), keys, strict=True)}


def _parameters(trace: Trace, _: Array) -> Values:
    latent = {name: site for name, site in _samples(trace).items() if not site["is_observed"]}
    if any(isinstance(layer, MaskedDistribution) for site in latent.values() for layer in _layers(site["fn"])):
        raise NotImplementedError("a masked prior is flat")
    derived = {variable_name(name): site for name, site in trace.items() if site["type"] == "deterministic"}
    return {name: site["value"] for name, site in (latent | derived).items()}


def _trace(model: Model, values: Values, key: Array) -> Trace:
    """Run the program. A latent site that `values` lacks is drawn from its prior."""

    def value_of(site: Message) -> Array | None:
        is_latent = site["type"] == "sample" and not site["is_observed"]
        return values.get(variable_name(site["name"])) if is_latent else None

    program = handlers.substitute(handlers.seed(model.program, key), substitute_fn=value_of)
    return handlers.trace(program).get_trace(jax.device_put(model.data))


class OwnModel(NamedTuple):
    """Its functions were traced when it was fitted, so a later change to a global that it read does not reach them."""

    data: OfDraw
    log_likelihoods: OfDraw
    replicates: OfDraw | None  # None if an observed site cannot be sampled
    prior: OfDraw | None  # None if a latent site cannot; it takes no variables
    other_terms: list[str]  # the sites that are factors, or are scaled

    @classmethod
    def of(cls, model: Model, posterior: xr.Dataset) -> "OwnModel":
        other_terms: set[str] = set()

        def run(read: Callable[[Trace, Array], Any], values: Values, key: Array) -> Any:
            program_key, read_key = jax.random.split(key)
            trace = _trace(model, values, program_key)
            other_terms.update(name for name, x in _samples(trace).items() if _is_factor(x) or x["scale"] is not None)
            return read(trace, read_key)

        def traced(read: Callable[[Trace, Array], Any], values: dict[str, np.ndarray]) -> OfDraw:
            with full_precision(), TRACING:
                return jax.closure_convert(partial(run, read), values, jax.random.key(0))[0]

        def if_possible(read: Callable[[Trace, Array], Any], values: dict[str, np.ndarray]) -> OfDraw | None:
            try:
                return traced(read, values)
            except Exception:  # a distribution may refuse to be sampled in any way, and that must not cost the fit
                return None

        draw = {str(name): x.values[0, 0] for name, x in posterior.items()}
        data, log_likelihoods = traced(_data, draw), traced(_log_likelihoods, draw)
        return cls(
            data, log_likelihoods, if_possible(_replicates, draw), if_possible(_parameters, {}), sorted(other_terms)
        )
