"""The scaled threshold model as a NumPyro distribution."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int
from numpyro.distributions import Distribution, constraints

from lnr_jax.numerics.categories import MISSING
from lnr_jax.thresholds import density
from lnr_jax.thresholds.options import Logit, Variant


class ScaledThreshold(Distribution):
    """A distribution over categories counted from 0, with the arguments of `lnr_jax.thresholds.log_prob`.

    An observed -1 is a missing answer, and adds nothing.
    """

    arg_constraints: dict[str, Any] = {
        "trait": constraints.real,
        "discrimination": constraints.positive,
        "midpoint": constraints.real,
        "deviation": constraints.independent(constraints.greater_than(-jnp.inf), 1),
        "style": constraints.positive,
    }
    pytree_aux_fields = ("variant", "logit")

    def __init__(
        self,
        trait: Float[ArrayLike, "*#batch"],
        discrimination: Float[ArrayLike, "*#batch"],
        midpoint: Float[ArrayLike, "*#batch"],
        deviation: Float[ArrayLike, "*#batch thresholds"],
        style: Float[ArrayLike, "*#batch"] = 1.0,
        *,
        variant: Variant = "stm",
        logit: Logit = "cumulative",
        validate_args: bool | None = None,
    ) -> None:
        self.trait, self.discrimination, self.midpoint = map(jnp.asarray, (trait, discrimination, midpoint))
        self.deviation, self.style, self.variant, self.logit = *map(jnp.asarray, (deviation, style)), variant, logit
        shapes = [x.shape for x in (self.trait, self.discrimination, self.midpoint, self.style)]
        super().__init__(jnp.broadcast_shapes(self.deviation.shape[:-1], *shapes), validate_args=validate_args)

    @property
    def support(self) -> constraints.Constraint:  # type: ignore[override]
        return constraints.integer_interval(MISSING, self.deviation.shape[-1])

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in (*self.arg_constraints, "variant", "logit")}

    def log_prob(self, value: ArrayLike, intermediates: Any = None) -> Float[Array, "*batch"]:
        return density.log_prob(value, **self._arguments())

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Int[Array, "*batch"]:
        return density.simulate(key, shape=sample_shape + self.batch_shape, **self._arguments())
