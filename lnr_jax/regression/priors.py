"""Priors written as text, such as `normal(0, 2)`, and the NumPyro distributions that they stand for."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammainc, gammaincc
from jaxtyping import Array, Float
from numpyro import distributions as dist
from numpyro.distributions import constraints, transforms
from scipy import special

from lnr_jax.data.expressions import constant
from lnr_jax.data.syntax import parse
from lnr_jax.errors import InputError, blame, listing, nearest
from lnr_jax.numerics.gamma import log_gamma

INF = np.inf
_MAX_REJECTIONS = 10_000
_SOFTPLUS_UNIT = 3.0  # so that a usual sd is a coordinate of order one


class _GammaRoot(dist.Distribution):
    """A variable whose `power` has a gamma distribution. NumPyro's own are slow to compile."""

    support = constraints.positive
    pytree_data_fields, pytree_aux_fields = ("concentration", "rate"), ("power",)

    def __init__(self, power: int, concentration: Array, rate: Array, validate_args: bool) -> None:
        self.power, self.concentration, self.rate = power, concentration, rate
        super().__init__(jnp.broadcast_shapes(jnp.shape(concentration), jnp.shape(rate)), validate_args=validate_args)

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        shape, power = self.concentration, self.power
        constant = shape * jnp.log(self.rate) - log_gamma(shape) + np.log(abs(power))
        return (shape * power - 1) * jnp.log(value) - self.rate * value**power + constant

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return dist.Gamma(self.concentration, self.rate).sample(key, sample_shape) ** (1 / self.power)

    def cdf(self, value: Any) -> Array:
        share = gammainc if self.power > 0 else gammaincc
        return share(self.concentration, self.rate * value**self.power)


def _normal_tails(x: Any, mean: Any, sd: Any) -> tuple[Any, Any]:
    return special.ndtr((x - mean) / sd), special.ndtr((mean - x) / sd)


def _student_tails(x: Any, df: Any, location: Any, scale: Any) -> tuple[Any, Any]:
    return special.stdtr(df, (x - location) / scale), special.stdtr(df, (location - x) / scale)


def _half_student_tails(df: float, x: Any, scale: Any) -> tuple[Any, Any]:
    above = 2 * special.stdtr(df, -x / scale)
    return 1 - above, above


def _gamma_tails(power: int, x: Any, shape: Any, rate: Any) -> tuple[Any, Any]:
    below, above = special.gammainc(shape, rate * x**power), special.gammaincc(shape, rate * x**power)
    return (below, above) if power > 0 else (above, below)


class _Kind(NamedTuple):
    build: Callable[..., dist.Distribution]
    arguments: tuple[str, ...]
    tails: Callable[..., tuple[Any, Any]]  # the masses below and above a point; on the host, so nothing is compiled
    low: float = -INF
    high: float = INF


def _gamma_kind(power: int, second_argument: str) -> _Kind:
    return _Kind(partial(_GammaRoot, power), ("shape", second_argument), partial(_gamma_tails, power), 0)


_SIGNED = ("mean", "location", "meanlog", "low", "high")  # every other argument is positive
_KINDS = {
    "normal": _Kind(dist.Normal, ("mean", "sd"), _normal_tails),
    "student_t": _Kind(dist.StudentT, ("df", "location", "scale"), _student_tails),
    "cauchy": _Kind(dist.Cauchy, ("location", "scale"), lambda x, *arguments: _student_tails(x, 1, *arguments)),
    "half_normal": _Kind(dist.HalfNormal, ("sd",), partial(_half_student_tails, INF), 0),
    "half_cauchy": _Kind(dist.HalfCauchy, ("scale",), partial(_half_student_tails, 1), 0),
    "lognormal": _Kind(dist.LogNormal, ("meanlog", "sdlog"), lambda x, *logs: _normal_tails(np.log(x), *logs), 0),
    "exponential": _Kind(dist.Exponential, ("rate",), lambda x, rate: _gamma_tails(1, x, 1, rate), 0),
    "gamma": _gamma_kind(1, "rate"),
    "inv_gamma": _gamma_kind(-1, "scale"),
    "inv_gamma_variance": _gamma_kind(-2, "scale"),
    "beta": _Kind(dist.Beta, ("a", "b"), lambda x, a, b: (special.betainc(a, b, x), special.betaincc(a, b, x)), 0, 1),
    "uniform": _Kind(dist.Uniform, ("low", "high"), lambda x, a, b: ((x - a) / (b - a), (b - x) / (b - a))),
}


def _read(text: str, signatures: dict[str, tuple[str, ...]]) -> tuple[str, list[float]]:
    match parse(text):
        case ast.Name(family):
            values = []
        case ast.Call(ast.Name(family), arguments, []):
            values = [constant(argument) for argument in arguments]
        case _:
            raise InputError(f"{text!r} is not a distribution. Write one such as normal(0, 1).")
    if family not in signatures:
        raise InputError(f"{family!r} is not a distribution that fits here. {nearest(family, signatures)}")
    names = signatures[family]
    if len(values) != len(names):
        raise InputError(f"write {family}({', '.join(names)}), not {text!r}.")
    for name, value in zip(names, values, strict=True):
        if value <= 0 and name not in _SIGNED:
            raise InputError(f"the {name} of {text!r} must be positive.")
    return family, values


class _Restricted(dist.Distribution):
    """A distribution cut to fixed bounds, and divided by the mass that it keeps."""

    pytree_data_fields = ("base", "_support", "log_mass")

    def __init__(self, base: dist.Distribution, support: constraints.Constraint, log_mass: Any) -> None:
        self.base, self._support, self.log_mass = base, support, log_mass
        super().__init__(base.batch_shape, validate_args=False)

    @property
    def support(self) -> constraints.Constraint:  # type: ignore[override]
        return self._support

    def log_prob(self, value: Any, intermediates: Any = None) -> Array:
        return self.base.log_prob(value) - self.log_mass

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        def redraw(state: tuple[int, Array]) -> tuple[int, Array]:
            count, kept = state
            fresh = self.base.sample(jax.random.fold_in(key, count), sample_shape)
            return count + 1, jnp.where(jnp.isnan(kept) & self.support(fresh), fresh, kept)

        empty = jnp.full(self.shape(sample_shape), jnp.nan)
        return jax.lax.while_loop(lambda s: jnp.isnan(s[1]).any() & (s[0] < _MAX_REJECTIONS), redraw, (0, empty))[1]


class _AboveSoftly(constraints.Constraint):
    """Above a bound, in a coordinate that is the log of the excess below `knee`, and the excess itself beyond it.

    The log of an sd that may be zero has a long tail on one side and a wall on the other, which no one step suits.
    """

    def __init__(self, low: Any, knee: Any) -> None:
        self.low, self.knee = low, knee

    def __call__(self, x: Any) -> Any:
        return x > self.low

    def feasible_like(self, prototype: Any) -> Any:
        return jnp.broadcast_to(self.low + self.knee, jnp.shape(prototype))

    def tree_flatten(self) -> tuple:
        return (self.low, self.knee), (("low", "knee"), {})


@dist.biject_to.register(_AboveSoftly)
def _softplus(above: _AboveSoftly) -> transforms.Transform:
    steps = transforms.AffineTransform(0.0, _SOFTPLUS_UNIT), transforms.SoftplusTransform()
    return transforms.ComposeTransform([*steps, transforms.AffineTransform(above.low, above.knee)])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Prior:
    """Numbers are leaves of the pytree, so new data with new default priors reuse a compiled model."""

    family: str = field(metadata={"static": True})
    arguments: list[Float[np.ndarray, "*shape"]]
    low: Float[np.ndarray, "*shape"] | None
    high: Float[np.ndarray, "*shape"] | None
    log_mass: Float[np.ndarray, "*shape"]  # of `base`, within the parameter's own range
    knee: Float[np.ndarray, "..."] | np.float64 | None = None  # see `_AboveSoftly`

    def base(self) -> dist.Distribution:
        """Return the distribution before it is cut to the parameter's range."""
        if self.family == "flat":
            return dist.ImproperUniform(constraints.real, self.arguments[0].shape, (), validate_args=False)
        return _KINDS[self.family].build(*self.arguments, validate_args=False)

    def distribution(self) -> dist.Distribution:
        if self.low is None:
            return self.base()
        if self.high is not None:
            return _Restricted(self.base(), constraints.interval(self.low, self.high), self.log_mass)
        above = constraints.greater_than(self.low) if self.knee is None else _AboveSoftly(self.low, self.knee)
        return _Restricted(self.base(), above, self.log_mass)


def _log_mass(kind: _Kind, arguments: list[np.ndarray], low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the log of the mass between two points, from whichever tail keeps its digits."""
    with np.errstate(divide="ignore", over="ignore"):
        below_low, above_low = kind.tails(low, *arguments)
        below_high, above_high = kind.tails(high, *arguments)
        return np.log(np.where(below_low > 0.5, above_low - above_high, below_high - below_low))


def make_prior(
    texts: list[str], shape: tuple[int, ...], low: float = -INF, high: float = INF, ceiling: float | np.ndarray = INF
) -> Prior:
    """Return the prior with one text for each element, or one for all.

    It is normalised between `low` and `high`, the parameter's own range, unless it is flat and that has no end. The
    likelihood is zero above the `ceiling`, so draws stay below that too; but data must not change a prior's density.
    """
    signatures = {name: kind.arguments for name, kind in _KINDS.items()} | {"flat": ()}
    read = {text: _read(text, signatures) for text in dict.fromkeys(texts)}
    family, *others = dict.fromkeys(family for family, _ in read.values())
    if others:
        raise InputError(f"the elements of a parameter need one kind of prior, not {listing([family, *others])}.")
    arguments = [np.resize(column, shape) for column in zip(*(read[text][1] for text in texts), strict=True)]
    support: Any = -INF, INF
    if family != "flat":
        support = arguments if family == "uniform" else (_KINDS[family].low, _KINDS[family].high)
    start = np.broadcast_to(np.maximum(low, support[0]), shape).astype(float)
    end = np.broadcast_to(np.minimum(high, support[1]), shape).astype(float)
    reachable_end = np.asarray(np.minimum(end, ceiling))
    no_mass = InputError(f"{texts[0]} has no mass in the parameter's range, {low:g} to {min(high, np.min(ceiling)):g}.")
    if (start >= reachable_end).any():
        raise no_mass
    lower = start if np.isfinite(start).all() else None
    upper = reachable_end if np.isfinite(reachable_end).all() else None
    if family in ("flat", "uniform"):
        if lower is None or upper is None:
            return Prior("flat", [np.zeros(shape)], lower, upper, np.zeros(shape))
        width = np.where(np.isfinite(end), end - start, 1)  # a flat prior that only the data bound has a density of 1
        return Prior("uniform", [lower, upper], lower, upper, np.asarray(np.log(width / (upper - lower))))
    log_mass = np.asarray(_log_mass(_KINDS[family], arguments, start, end))
    if not np.isfinite(log_mass).all():
        raise no_mass
    return Prior(family, arguments, lower, upper, log_mass)


class PriorBook:
    """Gives each parameter the user's prior or its default, and records which."""

    def __init__(self, given: dict[str, str]) -> None:
        self._given = given
        self._asked: list[str] = []
        self._used: set[str] = set()
        self.resolved: dict[str, str] = {}
        self.ranges: dict[str, tuple[float, float]] = {}  # of the parameters themselves, whatever their priors

    def _key(self, *names: str) -> str | None:
        """Return the first of `names` that the user gave, or else the longest pattern that matches the last."""
        exact = {key.replace(" ", ""): key for key in self._given}
        patterns = [key for key in self._given if re.fullmatch(re.escape(key).replace(r"\*", ".*"), names[-1])]
        found = [exact[bare] for name in names if (bare := name.replace(" ", "")) in exact]
        found += sorted(patterns, key=len, reverse=True)
        self._asked += names
        self._used.update(found)
        return found[0] if found else None

    def prior(
        self, name: str, default: str, labels: list[str], shape: tuple[int, ...],
        low: float = -INF, high: float = INF, ceiling: float | np.ndarray = INF,
    ) -> Prior:  # fmt: skip
        key = self._key(name)
        self.resolved[name] = self._given[key] if key else default
        self.ranges[name] = low, min(high, float(np.max(ceiling)))
        texts = [self.resolved[name]]
        if any(given.startswith(f"{name}[") for given in self._given):
            keys = {element: self._key(element, name) for element in (f"{name}[{label}]" for label in labels)}
            self.resolved |= {element: self._given[own] for element, own in keys.items() if own and own != key}
            texts = [self.resolved.get(element, texts[0]) for element in keys]
            key = next((own for own in keys.values() if own != key), key)
        with blame("model", "priors", key or name):
            return make_prior(texts, shape, low, high, ceiling)

    def concentration(self, name: str, default: str) -> float:
        """Return the one argument of a prior that must be of the default's kind: LKJ or Dirichlet."""
        key = self._key(name)
        self.resolved[name] = self._given[key] if key else default
        with blame("model", "priors", key or name):
            return _read(self.resolved[name], {default.partition("(")[0]: ("concentration",)})[1][0]

    def refuse_unused(self, unless: list[str]) -> None:
        """Refuse a prior that no parameter took.

        `unless` names parameters that were switched off, so that one config serves both sides of a comparison.
        """
        for key in self._given:
            if key not in self._used and key not in unless:
                advice = f"{nearest(key, self._asked)} Priors can be set for: {listing(self.resolved, 40)}."
                raise InputError(f"the model has no such parameter. {advice}", ("model", "priors", key))
