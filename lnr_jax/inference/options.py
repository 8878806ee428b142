"""The `inference` section of a config."""

from typing import Literal, Self

from pydantic import Field, model_validator

from lnr_jax.errors import InputError
from lnr_jax.options import Options


class Inference(Options):
    """Which engine runs, and for how long."""

    method: Literal["auto", "hmc", "nuts", "gibbs", "numpyro", "variational", "mml"] = "auto"
    """The engine."""
    seed: int = Field(default=0, ge=0)
    """The same seed, CPU and versions give the same draws."""
    chains: int = Field(default=4, ge=1, le=4096)
    """The number of chains. Fewer than four never count as converged."""
    warmup: int | None = Field(default=None, ge=50)
    """Warm-up iterations a chain. Default: 150, or 1,000 for `numpyro`."""
    draws: int | None = Field(default=None, ge=10)
    """Draws a chain. Default: as many as convergence takes, up to `max_draws`."""
    max_draws: int = Field(default=10_000, ge=10)
    """The budget of draws a chain."""
    min_ess: int = Field(default=400, ge=400)
    """The bulk and tail effective sample size that every parameter must reach."""
    target_accept: float = Field(default=0.9, ge=0.5, le=0.999)
    """The acceptance rate that sets the step size. Higher is slower and diverges less."""
    points: int | None = Field(default=None, ge=3, le=79)
    """For `mml`, the quadrature points a dimension. Default: 5, and more until a finer rule changes nothing."""
    precision: Literal["mixed", "float64"] = "mixed"
    """`mixed` evaluates trials in float32 and everything else, sums included, in float64."""
    vectorise_chains: bool | None = None
    """Run the chains as one batch instead of one a core. Default: on a GPU."""

    @property
    def dtype(self) -> str:
        """Of each observation's term."""
        return "float32" if self.precision == "mixed" else "float64"

    @model_validator(mode="after")
    def _refuse_unused(self) -> Self:
        if self.method == "variational" and self.warmup is not None:
            raise InputError("the variational engine has no warm-up.", ("warmup",))
        return self
