"""A program's latent sites, and their places in one flat vector."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jaxtyping import Array, Float, Int, Shaped
from numpyro.distributions import Unit, biject_to
from numpyro.primitives import Messenger

from lnr_jax.errors import InputError
from lnr_jax.inference.effects import gaussian_base
from lnr_jax.inference.model import Inputs, Model
from lnr_jax.inference.runtime import TRACING
from lnr_jax.numerics.arrow import Partition, Values

# Whitening costs the square of these at every step; what does not fit is scaled one coordinate at a time.
MAX_BLOCK = 96
MAX_SHARED = 700
MAX_COUPLING = 4_000_000

Message = Any  # NumPyro's description of a site


@dataclass(frozen=True)
class Site:
    shape: tuple[int, ...]  # unconstrained
    person_axis: int | None
    effect_columns: int  # 0 unless it is a Gaussian group effect

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def factor_by_person(name: str, log_terms: Float[Array, " terms"], person: Int[Array, " terms"]) -> None:
    """Add terms to the log-density as `numpyro.factor` does, and say which person each belongs to."""
    unit = Unit(log_terms, validate_args=False)
    numpyro.sample(name, unit, obs=np.empty(unit.shape()), infer={"is_auxiliary": True, "person": person})


def is_latent(message: Message) -> bool:
    return message["type"] == "sample" and not message["is_observed"] and message["value"] is None


def plate_axes(message: Message, batch_rank: int) -> dict[str, int]:
    return {frame.name: batch_rank + frame.dim for frame in message["cond_indep_stack"]}


def _without_latents(control_flow: Callable, *args: Any, **kwargs: Any) -> Any:
    """Run NumPyro's `scan` or `cond`, which hides its sites from the handlers outside until it has drawn them."""
    result = control_flow(*args, **kwargs | {"rng_key": jax.random.key(0)})
    for part in jax.tree.leaves(result, is_leaf=lambda part: hasattr(part, "trace")):
        for name, site in part.trace.items() if isinstance(getattr(part, "trace", None), dict) else ():
            if site["type"] == "sample" and not site["is_observed"]:
                raise InputError(
                    f"the latent site {name!r} is inside scan or cond, where the engines cannot reach it. Sample its "
                    "values, or its innovations, as one array outside, and pass them in."
                )
    return result


class Survey(Messenger):
    """Runs a program at its starting values, noting its sites."""

    def __init__(self, plate: str | None, start: dict[str, Array]) -> None:
        super().__init__()
        self.plate, self.start = plate, start
        self.sites: dict[str, Site] = {}
        self.plates: dict[str, dict[str, int]] = {}  # of every site that is recorded, deterministic ones too
        self.unconstrained: dict[str, Array] = {}

    def process_message(self, message: Message) -> None:
        name = message.get("name")
        if message["type"] == "deterministic":
            self.plates[name] = {}
        if message["type"] == "param" or (
            message["type"] == "plate" and message["args"][1] not in (None, message["args"][0])
        ):
            raise InputError(f"{name!r} is a param site or a subsampled plate, which the engines cannot sample.")
        if message["type"] == "control_flow":
            message["fn"] = partial(_without_latents, message["fn"])
        if not is_latent(message):
            return
        fn = message["fn"].expand_by(message["kwargs"]["sample_shape"])
        if fn.support.is_discrete:
            raise InputError(f"the site {name!r} is discrete. Sum it out of the model.")
        transform = biject_to(fn.support)
        shape = transform.inverse_shape(fn.shape())
        free = jnp.zeros(shape)
        if name in self.start:
            guess = transform.inv(jnp.broadcast_to(self.start[name], fn.shape()))
            free = jnp.where(jnp.isfinite(guess), guess, 0.0)  # a user's prior may exclude the guess
        self.plates[name] = plates = plate_axes(message, len(fn.batch_shape))
        is_effect = bool(plates) and message["scale"] is None and gaussian_base(fn) is not None
        self.sites[name] = Site(shape, plates.get(self.plate or ""), math.prod(fn.event_shape) * is_effect)
        self.unconstrained[name], message["value"] = free, transform(free)


class Layout:
    """Each person's coordinates go to the blocks and the rest to the border, smallest first while there is room."""

    def __init__(self, sites: dict[str, Site]) -> None:
        self.sites = sites
        people = next((site.shape[site.person_axis] for site in sites.values() if site.person_axis is not None), 0)
        self.columns: dict[str, slice] = {}  # of the blocks
        shared: list[str] = []
        block = border = 0
        by_size = sorted(sites.items(), key=lambda item: item[1].size)
        for name, site in by_size:
            if site.person_axis is not None and block + site.size // people <= MAX_BLOCK:
                self.columns[name] = slice(block, block := block + site.size // people)
        room = min(MAX_SHARED, max(50, MAX_COUPLING // max(1, block * people)))
        for name, site in by_size:
            if site.person_axis is None and border + site.size <= room:
                shared.append(name)
                border += site.size
        loose = [name for name in sites if name not in shared and name not in self.columns]
        self._flat, self.whitened, self.loose = [*shared, *loose], [*shared, *self.columns], loose
        self.partition = Partition(border, sum(sites[name].size for name in loose), people, block)

    def pack(self, values: dict[str, Values], xp: Any = np) -> Shaped[Values, " size"]:
        parts, blocks = [xp.ravel(values[name]) for name in self._flat], []
        for name in self.columns:
            shape, axis = self.sites[name].shape, self.sites[name].person_axis or 0
            blocks.append(xp.moveaxis(xp.reshape(values[name], shape), axis, 0).reshape(shape[axis], -1))
        return xp.concatenate([*parts, xp.concatenate(blocks, 1).ravel()] if blocks else parts)

    def unpack(self, vector: Float[Values, " size"]) -> dict[str, Values]:
        xp = vector.__array_namespace__()
        *pieces, blocks = xp.split(vector, np.cumsum([self.sites[name].size for name in self._flat], dtype=int))
        values = {name: piece.reshape(self.sites[name].shape) for name, piece in zip(self._flat, pieces, strict=True)}
        if self.columns:
            edges = [columns.start for columns in self.columns.values()][1:]
            pieces = xp.split(blocks.reshape(self.partition.people, -1), edges, axis=1)
            for name, piece in zip(self.columns, pieces, strict=True):
                shape, axis = self.sites[name].shape, self.sites[name].person_axis or 0
                values[name] = xp.moveaxis(piece.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis)
        return values


def survey(model: Model) -> tuple[Survey, Callable[[Inputs, dict[str, np.ndarray]], dict[str, np.ndarray]]]:
    """The model's sites, and a function from their values to unconstrained ones."""
    surveys, inputs = [], Inputs(model.data, model.latents)

    @jax.jit
    def run(inputs: Inputs, values: dict[str, Array]) -> dict[str, Array]:
        surveys.append(found := Survey(model.plate, values))
        with found:
            model.run(inputs)
        return found.unconstrained

    def unconstrain(inputs: Inputs, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        with TRACING:
            return jax.device_get(run(inputs, values))

    if not unconstrain(inputs, model.start):
        raise InputError("the model has no latent sites.")
    return surveys[0], unconstrain


def variable_name(site: str) -> str:
    """Return a site's name as results can hold it. NumPyro's `scope` adds slashes, which netCDF forbids."""
    return site.replace("/", ".")
