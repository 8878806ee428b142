"""The `inference` section of a config."""

from typing import Literal, Self

from pydantic import Field, PositiveInt, model_validator

from lnr_jax.errors import InputError
from lnr_jax.options import Options

TOGETHER = 16  # fits of one form that are vmapped together, unless a batch says otherwise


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
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """Where to fit. `auto` takes a GPU if JAX finds one, and `gpu` is an error if it does not."""
    devices: PositiveInt | Literal["all"] = 1
    """The number of devices to spread the fit over. `all` includes those of the other processes of a fit."""
    data_parts: PositiveInt | None = None
    """How many of those devices share one copy of the data. Default: as few as the chains and the memory allow."""
    checkpoint_seconds: float | None = Field(default=30, ge=0)
    """How often progress is saved in the fit's folder; `null` for never. It does not affect the draws."""

    @property
    def dtype(self) -> str:
        """The precision of each observation's term."""
        return "float32" if self.precision == "mixed" else "float64"

    @model_validator(mode="after")
    def _refuse_unused(self) -> Self:
        if self.method == "variational" and self.warmup is not None:
            raise InputError("the variational engine has no warm-up.", ("warmup",))
        return self
