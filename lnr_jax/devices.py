"""The device that a fit runs on."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax

from lnr_jax.errors import DeviceMemoryError, InputError


def chosen_device() -> jax.Device | str | None:
    """This thread's setting, which a new thread does not inherit."""
    return jax.default_device.value


def current_device() -> jax.Device:
    chosen = chosen_device()
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def on_cpu() -> bool:
    return current_device().platform == "cpu"


def _find(kind: str) -> jax.Device | None:
    """None leaves the choice to JAX."""
    try:
        first = jax.local_devices(backend=None if kind == "auto" else kind)[0]
    except (RuntimeError, AssertionError):  # the second if JAX_PLATFORMS names only what is absent
        if (platforms := jax.config.values["jax_platforms"]) or kind == "auto":
            raise InputError(
                f"JAX_PLATFORMS is {platforms!r}, and JAX finds no {kind.replace('auto', 'such device')}"
                " here. Unset it, or for a GPU install the cuda extra and check nvidia-smi."
            ) from None
        raise InputError(
            "JAX finds no GPU here. Install the cuda extra, and check nvidia-smi and CUDA_VISIBLE_DEVICES; or ask for "
            "the cpu.",
            ("inference", "device"),
        ) from None
    return None if kind == "auto" or first.platform == current_device().platform else first


@contextmanager
def use_device(kind: str) -> Iterator[None]:
    """For this thread. `kind` is `inference.device`."""
    try:
        with jax.default_device(_find(kind) or chosen_device()):
            yield
    except (MemoryError, RuntimeError, ValueError) as error:
        if isinstance(error, InputError) or not (isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error)):
            raise
        cause = str(error).partition("\n")[0][:200] or "on the host"
        raise DeviceMemoryError(
            f"the fit ran out of memory ({cause}). Use fewer "
            "inference.chains, run them in turn with inference.vectorise_chains set to false, or spread the fit "
            "with inference.devices. Check that no other process holds the device."
        ) from None
