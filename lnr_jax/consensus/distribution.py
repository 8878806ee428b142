"""The latent truth rater model as a NumPyro distribution."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int
from numpyro.distributions import Distribution, constraints

from lnr_jax.consensus import density
from lnr_jax.numerics.categories import MISSING


class LatentTruthRater(Distribution):
    """A distribution over categories counted from 0, with the arguments of `lnr_jax.consensus.log_prob`.

    An observed -1 is a missing answer, and adds nothing.
    """

    arg_constraints: dict[str, Any] = {
        "truth": constraints.real,
        "threshold": constraints.ordered_vector,
        "competence": constraints.positive,
        "difficulty": constraints.positive,
        "scale_bias": constraints.positive,
        "shift_bias": constraints.real,
    }
    threshold: Array

    def __init__(
        self,
        truth: Float[ArrayLike, "*#batch"],
        threshold: Float[ArrayLike, "*#batch thresholds"],
        competence: Float[ArrayLike, "*#batch"],
        difficulty: Float[ArrayLike, "*#batch"] = 1.0,
        scale_bias: Float[ArrayLike, "*#batch"] = 1.0,
        shift_bias: Float[ArrayLike, "*#batch"] = 0.0,
        *,
        validate_args: bool | None = None,
    ) -> None:
        given = truth, threshold, competence, difficulty, scale_bias, shift_bias
        for name, value in zip(self.arg_constraints, given, strict=True):
            setattr(self, name, jnp.asarray(value))
        batch_shape = jnp.broadcast_shapes(
            *(x.shape[: -1 if name == "threshold" else None] for name, x in self._arguments().items())
        )
        super().__init__(batch_shape, validate_args=validate_args)

    @property
    def support(self) -> constraints.Constraint:  # type: ignore[override]
        return constraints.integer_interval(MISSING, self.threshold.shape[-1])

    def _arguments(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in self.arg_constraints}

    def log_prob(self, value: ArrayLike, intermediates: Any = None) -> Float[Array, "*batch"]:
        return density.log_prob(value, **self._arguments())

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Int[Array, "*batch"]:
        return density.simulate(key, shape=sample_shape + self.batch_shape, **self._arguments())
