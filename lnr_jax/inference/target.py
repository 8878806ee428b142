"""A model's posterior as a function of one unconstrained vector."""

from collections.abc import Callable, Hashable
from copy import copy
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jaxtyping import Array, Float
from numpyro.distributions import biject_to
from numpyro.primitives import Messenger

from lnr_jax.devices import current_device
from lnr_jax.inference.effects import Conditional, StandIn, transport
from lnr_jax.inference.model import PER_UNIT, Inputs, Model, SiteDraws, Sites
from lnr_jax.inference.runtime import Runtime
from lnr_jax.inference.sites import Layout, Message, is_latent, plate_axes, survey, variable_name
from lnr_jax.numerics.arrow import Values
from lnr_jax.numerics.small import solve_lower

BATCH = 5  # draws handled by one compiled call
_SETTLING_SWEEPS = 4
_MAX_KEPT = 12
_KEPT: dict[Hashable, "Target"] = {}

StandIns = dict[str, StandIn]
Nudges = dict[str, Float[Values, "levels columns"]]


class Evaluation(NamedTuple):
    by_person: Float[Values, " people"]
    log_prior: Float[Values, ""]  # all of the log-density but the observed sites; 0 unless DIC needs it
    values: dict[str, Values]
    conditionals: dict[str, Conditional]


class Probe(NamedTuple):
    log_density: Float[Values, ""]
    gradient: Float[Values, " size"]
    slopes: Nudges  # of the likelihood, in each effect
    conditionals: dict[str, Conditional]


class _Evaluate(Messenger):
    """Gives each latent site its value, and adds up the log-density in total and by person."""

    def __init__(self, target: "Target", position: Array, nudges: Nudges, stand_ins: StandIns) -> None:
        super().__init__()
        self.plate, self.nudges, self.stand_ins = target.model.plate, nudges, stand_ins
        self.free, self.has_deviance = target.layout.unpack(position), target.model.has_deviance
        self.total, self.skewed = jnp.zeros(()), target.model.skewed
        self.found = Evaluation(jnp.zeros(target.partition.people), self.total, {}, {})

    def process_message(self, message: Message) -> None:
        if not is_latent(message):
            return
        name, fn, free = message["name"], message["fn"], self.free[message["name"]]
        if name in self.stand_ins:
            z = free.reshape(self.nudges[name].shape)
            conditional, terms = transport(fn, z, self.stand_ins[name], name == self.skewed)
            self.found.conditionals[name] = conditional
            message["value"] = (conditional.value + self.nudges[name]).reshape(free.shape)
            self._add(message, terms.reshape(fn.batch_shape))
        else:
            transform = biject_to(fn.support)
            message["value"] = transform(free)
            self._add(message, transform.log_abs_det_jacobian(free, message["value"]))

    def postprocess_message(self, message: Message) -> None:
        name = message.get("name")
        if message["type"] == "deterministic" or (message["type"] == "sample" and name in self.free):
            self.found.values[name] = message["value"]
        if message["type"] == "sample" and name not in self.stand_ins:
            terms = message["fn"].log_prob(message["value"])
            self._add(message, terms if message["scale"] is None else terms * message["scale"])

    def _add(self, message: Message, terms: Array) -> None:
        terms, by_person = jnp.asarray(terms, float), self.found.by_person
        self.total += terms.sum()
        axis = plate_axes(message, terms.ndim).get(self.plate or "")
        if len(by_person) and "person" in message["infer"]:
            by_person = by_person.at[message["infer"]["person"]].add(terms)
        elif len(by_person) and axis is not None and axis >= 0:
            by_person += jnp.moveaxis(terms, axis, 0).reshape(terms.shape[axis], -1).sum(1)
        counted = self.has_deviance and not message["is_observed"]
        log_prior = self.found.log_prior + terms.sum() if counted else self.found.log_prior
        self.found = self.found._replace(by_person=by_person, log_prior=log_prior)


class _Relocate(Messenger):
    """Runs a program at given values, and updates the coordinates that stand for them."""

    def __init__(self, free: Sites, old: Sites, changed: Sites, stand_ins: StandIns) -> None:
        super().__init__()
        self.free, self.values, self.changed, self.stand_ins = free, old | changed, changed, stand_ins

    def process_message(self, message: Message) -> None:
        if not is_latent(message):
            return
        name, fn = message["name"], message["fn"]
        message["value"] = value = self.values[name]
        if stand_in := self.stand_ins.get(name):  # even an unchanged effect moves with its variance
            (_, mean, root), _ = transport(fn, jnp.zeros_like(stand_in.anchor), stand_in)
            self.free[name] = solve_lower(root, value.reshape(mean.shape) - mean)
        elif name in self.changed:
            self.free[name] = biject_to(fn.support).inv(value)


class Target:
    """The program and its gradient are each traced once here; every kernel reuses those traces."""

    def __init__(self, model: Model, runtime: Runtime) -> None:
        self.model, self.runtime, self._keys = model, runtime, np.random.default_rng(0)
        found, self._unconstrain = survey(model)
        self.layout, self._plates = Layout(found.sites), found.plates
        self.partition = self.layout.partition
        self.as_written = [name for name, site in found.sites.items() if found.plates[name] and not site.effect_columns]
        self.data = self._place(model)
        self.no_nudges: Nudges = {
            name: jax.device_put(np.zeros((site.size // site.effect_columns, site.effect_columns)))
            for name, site in found.sites.items()
            if site.effect_columns
        }
        self.non_centred: StandIns = {
            name: StandIn(zeros, zeros, np.zeros((*zeros.shape, zeros.shape[1])))
            for name, zeros in self.no_nudges.items()
        }
        self._evaluate, self._probe = jax.jit(self._run), jax.jit(self._differentiate)
        example = np.zeros(self.partition.size)
        self._compiled_probe = runtime.compile(self._probe, example, self.no_nudges, self.non_centred, self.data)
        self._compiled_values = runtime.compile(
            jax.vmap(lambda *arguments: self.evaluate(*arguments)[1:3], (0, None, None)),
            np.tile(example, (BATCH, 1)), self.non_centred, self.data,
        )  # fmt: skip
        self.sweep = jax.jit(self._sweep)
        self.kernels: dict[Hashable, Callable] = {}  # that samplers have compiled for it
        if model.latents is not None:
            self._compiled_sweep = runtime.compile(
                self.sweep, np.zeros(2, np.uint32), example, self.non_centred, self.data
            )

    @classmethod
    def of(cls, model: Model, runtime: Runtime) -> "Target":
        """Return a model's target, with the compiled code of any earlier model of the same form."""
        if (form := model.form()) is None or runtime.mesh:
            return cls(model, runtime)
        key = form, current_device(), *runtime.options.items()
        if key not in _KEPT:
            if len(_KEPT) >= _MAX_KEPT:
                del _KEPT[next(iter(_KEPT))]
            _KEPT[key] = cls(model, runtime)
        target = copy(_KEPT[key])
        target.model, target.runtime, target._keys = model, runtime, np.random.default_rng(0)
        target.data = target._place(model)
        return target

    def _place(self, model: Model) -> Inputs:
        mesh, inputs = self.runtime.mesh, Inputs(model.data, model.latents)
        return inputs._replace(data=mesh.split_data(model.data)) if mesh else jax.device_put(inputs)

    def unconstrain(self, values: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self._unconstrain(Inputs(self.model.data, self.data.latents), values)

    def snapshot(self) -> tuple:
        return self.data.latents, self._keys.bit_generator.state

    def restore(self, snapshot: tuple) -> None:
        latents, self._keys.bit_generator.state = snapshot
        self.data = self.data._replace(latents=jax.device_put(latents))

    def _key(self) -> np.ndarray:
        return self._keys.integers(2**32, size=2, dtype=np.uint32)

    def _sweep(self, key_data: Array, position: Array, stand_ins: StandIns, data: Inputs) -> tuple[Array, Any]:
        """The position and the latents after the model's own moves."""
        assert self.model.sweep is not None
        sites = self.evaluate(position, stand_ins, data).values
        changed, latents = self.model.sweep(as_key(key_data), sites, data)
        if changed:
            with (handler := _Relocate(self.layout.unpack(position), sites, changed, stand_ins)):
                self.model.run(data)
            position = self.layout.pack(handler.free, jnp)
        return position, latents

    def settle_latents(self, position: Float[np.ndarray, " size"], stand_ins: StandIns) -> None:
        """Suit the latents that the host's probes see to `position`. Chains have their own."""
        for _ in range(0 if self.model.latents is None else _SETTLING_SWEEPS):
            self.data = self.data._replace(latents=self._compiled_sweep(self._key(), position, stand_ins, self.data)[1])

    def _run(self, position: Array, nudges: Nudges, stand_ins: StandIns, data: Inputs) -> tuple[Array, Evaluation]:
        with (handler := _Evaluate(self, position, nudges, stand_ins)):
            self.model.run(data)
        return handler.total, handler.found

    def _differentiate(self, position: Array, nudges: Nudges, stand_ins: StandIns, data: Inputs) -> Probe:
        differentiated = jax.value_and_grad(self._evaluate, (0, 1), has_aux=True)
        (value, found), (gradient, slopes) = differentiated(position, nudges, stand_ins, data)
        return Probe(value, gradient, slopes, found.conditionals)

    def _zeros(self) -> Nudges:
        return {name: jnp.zeros(zeros.shape) for name, zeros in self.no_nudges.items()}

    def evaluate(self, position: Float[Array, " size"], stand_ins: StandIns, data: Inputs) -> Evaluation:
        """Return the sites' values and each person's log-density, inside a compiled kernel."""
        return self._evaluate(position, self._zeros(), stand_ins, data)[1]

    def value_and_gradient(
        self, position: Float[Array, " size"], stand_ins: StandIns, data: Inputs
    ) -> tuple[Array, Array]:
        """Return the log-density and its gradient, inside a compiled kernel."""
        return self._probe(position, self._zeros(), stand_ins, data)[:2]

    def probe(self, position: Float[np.ndarray, " size"], stand_ins: StandIns, nudges: Nudges | None = None) -> Probe:
        """Return the log-density, its gradient and the effects' slopes, on the host.

        `nudges` are added to the effects after their prior has been counted.
        """
        found = self._compiled_probe(position, self.no_nudges | (nudges or {}), stand_ins, self.data)
        return jax.tree.map(np.asarray, found)

    def gradient(self, position: Float[np.ndarray, " size"], stand_ins: StandIns) -> Float[np.ndarray, " size"]:
        """Return only the gradient on the host, where fetching the rest of a probe would cost as much again."""
        return np.asarray(self._compiled_probe(position, self.no_nudges, stand_ins, self.data).gradient)

    def sites(
        self, positions: Float[np.ndarray, "chain draw size"], stand_ins: StandIns
    ) -> tuple[SiteDraws, Float[np.ndarray, "chain draw"]]:
        """The sites' values, and `Evaluation.log_prior`."""
        flat = positions.reshape(-1, positions.shape[-1])
        batches = np.resize(flat, (-(-len(flat) // BATCH), BATCH, flat.shape[1])) if len(flat) % BATCH else flat
        found = [self._compiled_values(b, stand_ins, self.data) for b in batches.reshape(-1, BATCH, flat.shape[1])]
        log_prior, draws = jax.tree.map(
            lambda *parts: np.concatenate(parts)[: len(flat)].reshape(*positions.shape[:2], *parts[0].shape[1:]), *found
        )
        return draws, log_prior

    def report(self, draws: SiteDraws) -> xr.Dataset:
        """Return the variables that users see.

        A family's are in single precision, which is far finer than their Monte Carlo error. Another model's need not
        be near zero in units of their spread, as a date is not.
        """
        if self.model.report is None:
            return self._label_sites(draws).astype(float)
        return self.model.report(draws).astype(np.float32)

    def _label_sites(self, draws: SiteDraws) -> xr.Dataset:
        variables = {}
        for name, plates in self._plates.items():
            by_axis = {axis: plate for plate, axis in plates.items()}
            dims = [by_axis.get(axis, f"{name}_dim_{axis}") for axis in range(draws[name].ndim - 2)]
            title, *dims = map(variable_name, (name, *dims))
            variables[title] = (["chain", "draw", *dims], draws[name], {PER_UNIT: 1} if plates else {})
        return xr.Dataset(variables)


def as_key(key_data: Array) -> Array:
    """The user's choice of generator must not change the draws."""
    return jax.random.wrap_key_data(key_data, impl="threefry2x32")


def with_gradient(value_and_gradient: Callable[[Array], tuple[Array, Array]]) -> Callable[[Array], Array]:
    """A log-density that hands libraries the gradient already traced, instead of being differentiated again."""

    @jax.custom_vjp
    def log_density(position: Array) -> Array:
        return value_and_gradient(position)[0]

    log_density.defvjp(value_and_gradient, lambda gradient, scale: (scale * gradient,))
    return log_density
