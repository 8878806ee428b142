"""The `data.simulate` options at work: a crossed design, and true values for a model's sites."""

import math
import zlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Array
from numpyro import handlers

from lnr_jax.data.options import Simulation
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError, blame, listing, nearest
from lnr_jax.inference.sites import Message
from lnr_jax.inference.summary import row_names
from lnr_jax.regression.priors import make_prior

MAX_ROWS = 20_000_000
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


def draw_sites(
    program: Callable[[Any], Any],
    data: Any,
    given: dict[str, float | list[float] | str],
    ranges: dict[str, tuple[float, float]],
    key: Array,
) -> tuple[dict[str, np.ndarray], Any]:
    """Every site's value, given or else drawn from its prior, and what the program returns for them."""
    settable: list[str] = []

    def true_value(site: Message) -> Any:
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

    def run(data: Any, key: Array) -> tuple[dict[str, Array], Any]:
        with handlers.trace() as trace, handlers.seed(rng_seed=key), handlers.substitute(substitute_fn=true_value):
            returned = program(data)
        return {name: site["value"] for name, site in trace.items() if site["type"] == "sample"}, returned

    try:
        drawn = jax.device_get(jax.jit(run)(data, key))
    except NotImplementedError:
        raise InputError(f"{settable[-1]} has a flat prior, so it needs a value.", PARAMETERS) from None
    for name in given:
        if name not in settable:
            advice = f"{nearest(name, settable)} Values can be set for: {listing(settable, 40)}."
            raise InputError(f"the model has no such parameter. {advice}", (*PARAMETERS, name))
    return drawn


def true_values(report: Callable, sites: dict[str, np.ndarray]) -> pd.Series:
    """Under the names that a fit's summary has."""
    reported = report({name: value[None, None] for name, value in sites.items()}).values()
    truth = {name: value for x in reported for name, value in zip(row_names(x), x.values.ravel(), strict=True)}
    return pd.Series(truth, name="value").rename_axis("parameter").dropna()
