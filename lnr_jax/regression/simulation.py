"""The `data.simulate` options at work: a crossed design, and true values for a model's sites."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
import xarray as xr
from jaxtyping import Array
from numpyro import handlers

from lnr_jax.data.options import Data, Simulation
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, blame, listing, nearest
from lnr_jax.inference.model import SiteDraws
from lnr_jax.inference.runtime import TRACING, full_precision
from lnr_jax.inference.sites import Message
from lnr_jax.inference.summary import row_names
from lnr_jax.regression.priors import make_prior

MAX_ROWS = 20_000_000
_SMALL = 200_000  # values
_KEY = ("data", "simulate")
PARAMETERS = (*_KEY, "parameters")


def design_table(simulation: Simulation) -> Table:
    if not simulation.crossed:
        raise InputError(
            "there is no design. Give the columns to cross here, or a file with --data.", (*_KEY, "crossed")
        )
    sizes = [given if isinstance(given, int) else len(given) for given in simulation.crossed.values()]
    if math.prod(sizes) * simulation.repeats > MAX_ROWS:
        raise InputError(f"the design has more than {MAX_ROWS:,} rows.", (*_KEY, "crossed"))
    cells = np.indices([*sizes, simulation.repeats]).reshape(len(sizes) + 1, -1)
    frame = pd.DataFrame({
        name: index + 1 if isinstance(given, int) else np.array(given)[index]
        for (name, given), index in zip(simulation.crossed.items(), cells, strict=False)
    })  # fmt: skip
    for name, nested in simulation.nested.items():
        if nested.by not in frame:
            raise InputError(
                f"there is no such column. {nearest(nested.by, frame.columns)}", (*_KEY, "nested", name, "by")
            )
        frame[name] = np.array(nested.values)[pd.factorize(frame[nested.by])[0] % len(nested.values)]
    return Table.from_frame(frame, "the simulated design")


def site_sampler(
    program: Callable[[Any], Any],
    data: Any,
    given: dict[str, float | list[float] | str],
    ranges: dict[str, tuple[float, float]],
) -> Callable[[int], tuple[dict[str, np.ndarray], Any]]:
    """Return a function from a seed to every site's value, and to what the program returns for them.

    A value that is not given is drawn from its prior.
    """
    settable: list[str] = []

    def true_value(key: Array, site: Message) -> Any:
        if site["type"] != "sample":
            return None
        name, shape = site["name"], site["fn"].shape()
        if site["fn"].event_shape or name not in ranges:  # group effects and their correlations are always drawn
            return None
        settable.append(name)
        with blame(*PARAMETERS, name):
            low, high = ranges[name]
            if isinstance(value := given.get(name), str):
                own_key = jax.random.fold_in(key, zlib.crc32(name.encode()))
                return make_prior([value], shape, low, high).distribution().sample(own_key)
            if value is not None and not 0 < np.size(value) <= math.prod(shape):
                raise InputError(f"there are {np.size(value)} values for {math.prod(shape)} elements.")
            if value is not None and not low <= np.min(value) <= np.max(value) <= high:
                raise InputError(f"this parameter lies between {low:g} and {high:g}.")
        return None if value is None else np.resize(np.asarray(value, float), shape)

    # Samplers are slow to compile, and all but a large design's run for less time than optimising them would take.
    small = sum(np.size(x) for x in jax.tree.leaves(data)) < _SMALL

    @partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0} if small else None)
    def run(data: Any, seed: Array) -> tuple[dict[str, Array], Any]:
        key = jax.random.key(seed)
        with (
            handlers.trace() as trace,
            handlers.seed(rng_seed=key),
            handlers.substitute(substitute_fn=partial(true_value, key)),
        ):
            returned = program(data)
        return {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}, returned

    def draw(seed: int) -> tuple[dict[str, np.ndarray], Any]:
        with full_precision(), TRACING:
            return jax.device_get(run(data, np.int64(seed)))

    try:
        draw(0)
    except NotImplementedError:
        raise InputError(
            f"{settable[-1]} has a flat prior, so it needs a value here, or else a proper prior in model.priors.",
            PARAMETERS,
        ) from None
    for name in given:
        if name not in settable:
            advice = f"{nearest(name, settable)} Values can be set for: {listing(settable, 40)}."
            raise InputError(f"the model has no such parameter. {advice}", (*PARAMETERS, name))
    return draw


def stack_draws(draws: list[dict[str, np.ndarray]]) -> SiteDraws:
    """Return the draws as one chain."""
    return {name: np.stack([draw[name] for draw in draws])[None] for name in draws[0]}


def true_values(truth: xr.Dataset) -> pd.Series:
    """Return the truth under the names that a fit's summary has."""
    values = {name: value for x in truth.values() for name, value in zip(row_names(x), x.values.ravel(), strict=True)}
    return pd.Series(values, name="value").rename_axis("parameter").dropna()


class DesignSimulator(ABC):
    """A design and a model, compiled once, from which any number of data sets are drawn."""

    size: int
    """The observations in one data set."""

    @abstractmethod
    def parameters(self, seeds: list[int]) -> xr.Dataset:
        """The reported variables, with a draw for each seed."""

    @abstractmethod
    def __call__(self, seed: int) -> tuple[Table, xr.Dataset]:
        """The design with new responses, and the variables behind them."""

    @abstractmethod
    def for_fitting(self, *, freeze_priors: bool) -> tuple[Data, Any]:
        """The sections under which its data sets are fitted alike, whatever they happen to hold."""

    def aligned(self, truth: xr.Dataset, posterior: xr.Dataset) -> xr.Dataset:
        """The truth under the posterior's labels, where those are arbitrary."""
        return truth
