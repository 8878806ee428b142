"""The device that every command computes on."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax

from lnr_jax.errors import DeviceMemoryError, InputError

_FAILED = "to initialize"  # as in "Unable to initialize backend" and "failed to initialize"


def chosen_device() -> jax.Device | str | None:
    """This thread's setting, which a new thread does not inherit."""
    return jax.default_device.value


def current_device() -> jax.Device:
    chosen = chosen_device()
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


def on_cpu() -> bool:
    return current_device().platform == "cpu"


def for_stored_fit(kind: str) -> str:
    """Return the device for work on a finished fit, which must also open where there is no GPU."""
    return "cpu" if kind == "cpu" else "auto"


def _why_not(kind: str, error: Exception) -> InputError:
    """JAX's own account says whether a device is absent or failed to start, and what may help."""
    if kind == "gpu" and _FAILED not in str(error):
        try:
            jax.local_devices(backend="cuda")  # only under this name does JAX recall a failure
        except (RuntimeError, AssertionError) as recalled:
            error = recalled
    if _FAILED in str(error) and "not in the list of known backends" not in str(error):
        return InputError(f"JAX could not start a device. Check nvidia-smi for other processes. It says: {error}")
    if (platforms := jax.config.values["jax_platforms"]) or kind == "auto":
        return InputError(
            f"JAX_PLATFORMS is {platforms!r}, and JAX finds no {kind.replace('auto', 'such device')}"
            f" here. Unset it, or for a GPU install the cuda extra and check nvidia-smi. JAX says: {error}"
        )
    return InputError(
        "JAX finds no GPU here. Install the cuda extra, and check nvidia-smi and CUDA_VISIBLE_DEVICES; or ask for "
        f"the cpu. JAX says: {error}",
        ("inference", "device"),
    )


def _find(kind: str) -> jax.Device | None:
    """Return the device of this kind, or None to leave the choice to JAX."""
    try:
        first = jax.local_devices(backend=None if kind == "auto" else kind)[0]
    except (RuntimeError, AssertionError) as error:  # the second if JAX_PLATFORMS names only what is absent
        raise _why_not(kind, error) from None
    return None if kind == "auto" or first.platform == current_device().platform else first


@contextmanager
def use_device(kind: str) -> Iterator[None]:
    """Choose the device and the precision of matrix products, for this thread. `kind` is `inference.device`."""
    try:
        # GPUs would otherwise multiply float32 matrices with ten bits.
        with jax.default_device(_find(kind) or chosen_device()), jax.default_matmul_precision("highest"):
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
