"""Throughput of each family's likelihood and of the race's augmentation, beside the stock forms, on one core or a GPU.

python benchmarks/kernels.py [--families NAME ...] [--shapes OBSERVATIONSxCHAINS ...]    # or paperxCHAINS
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

if __name__ == "__main__":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # before JAX counts the cores

import augmentation
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import plain_numpyro
import stock_sites
from common import CONFIGS, require, shown
from numpyro import handlers
from peers import arrays, program
from workloads import WORKLOADS

from lnr_jax.data.sources import open_table
from lnr_jax.inference.runtime import compiler_options, full_precision
from lnr_jax.inference.sites import Survey
from lnr_jax.machine import cores
from lnr_jax.run.config import ConfigFile

# By family: its workload and config, the observations at scale 1, and the peer's site that holds the likelihood.
FAMILIES = {
    "race": ("race-lexical", "race-lexical", 66_960, "race"),
    "consensus": ("ltrm", "ltrm", 1500, "ratings"),
    "thresholds": ("stm", "stm-bayes", 96_024, "ratings"),
}
SHAPES = ("paperx1", "1e3x1", "1e4x1", "1e5x1", "1e6x1", "1e7x1", "1e4x32", "1e4x1024")
TOLERANCE = {"float32": 1e-4, "float64": 1e-6}  # relative
_ROUNDING = 1e-12  # of the value, in a difference of two
_A_CALL = 2e6  # observations
_STOCK_MOST = 2e6  # observations; the stock form has its data as constants, which take minutes to compile beyond


class Kernel(NamedTuple):
    log_likelihood: Callable  # of (sites, data)
    sites: dict
    data: object


def _trace(model: Callable, sites: dict, *arguments: object) -> dict:
    return handlers.trace(handlers.substitute(handlers.seed(model, 0), sites)).get_trace(*arguments)


def _our_log_likelihood(model: Callable, sites: dict, data: object) -> jax.Array:
    trace = _trace(model, sites, data)
    if "deviance" in trace:  # a consensus model's factor holds priors too
        return -trace["deviance"]["value"] / 2
    return sum(site["fn"].log_factor.sum() for site in trace.values() if site.get("is_observed"))


def make_table(family: str, observations: float) -> pd.DataFrame:
    """A race has at least two people, and so 1,440 trials."""
    workload, _, usual, _ = FAMILIES[family]
    return WORKLOADS[workload](np.random.default_rng(2), max(observations, 1440 * (family == "race")) / usual)[0]


def ours(family: str, table, dtype: str) -> tuple[Kernel, Callable[[], dict]]:
    """The likelihood as the engines evaluate it, near the start; and a function for the peer's sites at that point."""
    config = ConfigFile(
        CONFIGS / f"{FAMILIES[family][1]}.yaml", [f"inference.precision={dtype.replace('float32', 'mixed')}"]
    ).config
    study = config.family.study(open_table(table, config.data), config.data, config.model, config.inference)
    model, rng = study.model(), np.random.default_rng(0)

    @jax.jit
    def at_start(data: object, start: dict) -> dict:
        with handlers.trace() as trace, (survey := Survey(model.plate, start)):
            model.program(data)
        return {name: trace[name]["value"] for name in survey.sites}

    data = jax.device_put(model.data)
    sites = {
        name: x + (0.02 if name in model.start else 0.3) * rng.random(x.shape)
        for name, x in at_start(data, model.start).items()
    }

    def peers_sites() -> dict:
        recorded = jax.jit(
            lambda *given: {k: x["value"] for k, x in _trace(model.program, *given).items() if x["type"] != "plate"}
        )
        found = model.report({name: np.asarray(x)[None, None] for name, x in recorded(sites, data).items()})
        return getattr(stock_sites, family)(found.isel(chain=0, draw=0))

    return Kernel(partial(_our_log_likelihood, model.program), sites, data), peers_sites


def stock(family: str, table, sites: dict, dtype: str) -> Kernel:
    name, site = program(FAMILIES[family][0]), FAMILIES[family][3]
    model = partial(getattr(plain_numpyro, name), **arrays(name, table))
    sites = {name: jnp.asarray(x, dtype) for name, x in sites.items()}
    return Kernel(lambda sites, _: _trace(model, sites)[site]["fn"].log_factor.sum(), sites, None)


def seconds_a_call(call: Callable[[], object]) -> float:
    """The median over a third of a second, and at least three calls."""
    jax.block_until_ready(call())
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.3:
        began = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - began)
    return float(np.median(times))


def run(
    kernel: Kernel, observations: int, chains: int, gradient: bool, tuned: bool = True
) -> tuple[float, float, dict]:
    """Seconds an evaluation, and the first chain's value and gradient.

    As in a sampler, one compiled call makes many evaluations in turn. `tuned` is our compiler options.
    """
    one = jax.value_and_grad(kernel.log_likelihood) if gradient else lambda *x: (kernel.log_likelihood(*x), {})
    turns = int(np.clip(_A_CALL // (observations * chains), 1, 50))
    shape, function = (turns, *[chains] * (chains > 1)), jax.vmap(one, (0, None)) if chains > 1 else one
    sites = {name: jnp.broadcast_to(x, (*shape, *x.shape)) for name, x in kernel.sites.items()}
    in_turn = jax.jit(lambda sites, data: jax.lax.map(lambda own: function(own, data), sites))
    options = compiler_options(chains=cores()) if tuned else None
    call = partial(in_turn.lower(sites, kernel.data).compile(options), sites, kernel.data)
    value, slopes = jax.tree.map(lambda x: np.asarray(x[(0,) * len(shape)], float), call())
    return seconds_a_call(call) / turns, float(value), slopes


def _check(what: str, found: float, expected: float, tolerance: float) -> None:
    require(abs(found - expected) <= tolerance * abs(expected), f"{what} is {found}, not {expected}")


def differences(kernel: Kernel) -> dict[str, tuple[np.ndarray, float]]:
    """By site: a small random step, and the change in the value that it makes."""
    value, rng, found = jax.jit(kernel.log_likelihood), np.random.default_rng(0), {}
    for name, x in kernel.sites.items():
        step = 1e-5 * rng.choice([-1, 1], x.shape)
        ahead, behind = (value(kernel.sites | {name: x + own}, kernel.data) for own in (step, -step))
        found[name] = step, float(ahead - behind) / 2
    return found


def measure_family(family: str, observations: float, chains: int) -> list[dict]:
    """Each value is checked against the stock form, and each site's gradient against differences in float64."""
    table, rows = make_table(family, observations), []
    count = len(table) if family == "race" else table.iloc[:, 1:].size
    with full_precision():
        exact, translate = ours(family, table, "float64")
        peers_sites = translate() if count <= _STOCK_MOST else None
        expected, changes = float(jax.jit(exact.log_likelihood)(exact.sites, exact.data)), differences(exact)
    for dtype, gradient in product(("float64", "float32"), (False, True)):
        with full_precision():
            if not gradient:
                kernel = exact if dtype == "float64" else ours(family, table, dtype)[0]
            seconds, value, slopes = run(kernel, count, chains, gradient)
        _check(f"{family}'s value", value, expected, TOLERANCE[dtype])
        for name, slope in slopes.items():
            step, change = changes[name]
            allowed = 1e-3 * np.linalg.norm(slope * step) + _ROUNDING * abs(expected)
            require(abs(np.sum(slope * step) - change) <= allowed, f"{family}'s gradient for {name} is wrong")
        row = {"family": family, "work": "value and gradient" if gradient else "value", "precision": dtype}
        row |= {"observations": count, "chains": chains, "ns": 1e9 * seconds / count / chains}
        if peers_sites:
            with jax.enable_x64(dtype == "float64"):
                peer = stock(family, table, peers_sites, dtype)
                theirs, value = min(run(peer, count, chains, gradient, tuned)[:2] for tuned in (True, False))
            _check(f"{family}'s stock value", value, expected, TOLERANCE[dtype])
            row |= {"peer_ns": 1e9 * theirs / count / chains, "ratio": theirs / seconds}
        rows.append(shown(row))
    return rows


def measure(families: list[str], shapes: list[str]) -> list[dict]:
    rows = []
    for size, chains in ((n, int(c)) for n, c in (shape.split("x") for shape in shapes)):
        for family in families:
            observations = FAMILIES.get(family, FAMILIES["race"])[2] if size == "paper" else float(size)
            if family == "augmentation":
                rows += [shown(augmentation.measure(2, x, int(observations), chains)) for x in ("float64", "float32")]
            else:
                rows += measure_family(family, observations, chains)
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--families", nargs="+", default=[*FAMILIES, "augmentation"])
    parser.add_argument("--shapes", nargs="+", default=SHAPES)
    args = parser.parse_args()
    print(json.dumps(measure(args.families, args.shapes)))
