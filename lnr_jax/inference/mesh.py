"""One fit on several devices, which may be on several hosts.

Every process runs the same steps on the host. Only the data stay on the devices: compiled functions take and return
whole host arrays, the same to the last bit in every process.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from lnr_jax.devices import current_device
from lnr_jax.errors import InputError
from lnr_jax.inference.options import Inference

CHAINS, PEOPLE = _AXES = "chains", "people"
_DATA_SHARE = 0.25  # of a device's memory


def from_first_process(read: Callable[[], bytes]) -> bytes:
    from jax.experimental.multihost_utils import broadcast_one_to_all

    own = np.frombuffer(read() if jax.process_index() == 0 else b"", np.uint8)
    size = int(broadcast_one_to_all(np.uint32(len(own))))
    return np.asarray(broadcast_one_to_all(np.resize(own, size)), np.uint8).tobytes() if size else b""


def same_in_all_processes(text: bytes) -> bool:
    """Return whether all processes have the same text. Theirs must be of one length."""
    from jax.experimental.multihost_utils import process_allgather

    return bool((process_allgather(own := np.frombuffer(text, np.uint8)) == own).all())


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class _Split:
    """An array whose `axis` is spread over devices, and padded so that they hold equal parts."""

    array: Any
    axis: int = field(metadata={"static": True})
    length: int = field(metadata={"static": True})


def _map(on_split: Callable, on_other: Callable, tree: Any) -> Any:
    def apply(leaf: Any) -> Any:
        return on_split(leaf) if isinstance(leaf, _Split) else on_other(leaf)

    return jax.tree.map(apply, tree, is_leaf=lambda leaf: isinstance(leaf, _Split))


class Mesh:
    """Devices in a grid, with a row for each group of chains and a column for each part of the data."""

    def __init__(self, devices: list[jax.Device], parts: int) -> None:
        self._grid = jax.sharding.Mesh(np.reshape(devices, (-1, parts)), _AXES, axis_types=(AxisType.Auto,) * 2)
        self.parts = parts

    def __str__(self) -> str:
        size = self._grid.size
        return f"Spread over {size} devices. Groups of chains: {size // self.parts}; parts of the data: {self.parts}"

    def _along(self, axis: int = 0, name: str | None = None) -> NamedSharding:
        return NamedSharding(self._grid, PartitionSpec(*[None] * axis, name) if name else PartitionSpec())

    def split(self, array: np.ndarray, axis: int) -> _Split:
        length, axis = array.shape[axis], axis % array.ndim
        padded = np.pad(array, [(0, -length % self.parts * (i == axis)) for i in range(array.ndim)], "edge")
        spread = jax.make_array_from_callback(padded.shape, self._along(axis, PEOPLE), padded.__getitem__)
        return _Split(spread, axis, length)

    def split_data(self, data: Any) -> Any:
        """Split the data along the last axis of the largest array, where people or their tiles lie.

        If that guess is wrong, it only costs speed.
        """
        data = jax.tree.map(np.asarray, data)
        rows = max(jax.tree.leaves(data), key=np.size, default=np.zeros(())).shape[-1:]
        return jax.tree.map(lambda x: self.split(x, -1) if rows and x.shape[-1:] == rows else x, data)

    def by_chain(self, tree: Any) -> Any:
        return jax.lax.with_sharding_constraint(tree, self._along(0, CHAINS))

    def by_part(self, function: Callable, whole: int) -> Callable:
        """Run by each device on its own part of the first axis, for all but the first `whole` arguments."""
        specs = (PartitionSpec(),) * whole + (PartitionSpec(PEOPLE),)
        return jax.shard_map(function, mesh=self._grid, in_specs=specs, out_specs=specs[-1], check_vma=False)

    def _unpadded(self, split: _Split) -> jax.Array:
        """XLA lays out unequal parts as `split` padded them, so nothing moves."""
        array = jax.lax.slice_in_dim(split.array, 0, split.length, axis=split.axis)
        return jax.lax.with_sharding_constraint(array, self._along(split.axis, PEOPLE))

    def _agreed(self, results: Any) -> Any:
        """The first device's copy. GPUs round differently from run to run, and hosts must never part ways."""

        def first(tree: Any) -> Any:
            is_first = jax.lax.axis_index(_AXES) == 0
            summed = jax.lax.psum(jax.tree.map(lambda x: jnp.where(is_first, x, 0), tree), _AXES)
            return jax.tree.map(lambda total, x: total.astype(x.dtype), summed, tree)

        if not self._grid.is_multi_process:
            return results
        whole = PartitionSpec()
        return jax.shard_map(first, mesh=self._grid, in_specs=whole, out_specs=whole, check_vma=False)(results)

    def lower(self, function: Callable, *example: Any) -> jax.stages.Lowered:
        def spread(*arguments: Any) -> Any:
            return self._agreed(function(*_map(self._unpadded, lambda x: x, arguments)))

        shardings = _map(lambda x: x.array.sharding, lambda _: self._along(), example)
        return jax.jit(spread, in_shardings=shardings, out_shardings=self._along()).lower(*self._sent(example))

    def _sent(self, arguments: tuple) -> tuple:
        return _map(lambda x: x, np.asarray, arguments)

    def call(self, compiled: Callable, *arguments: Any) -> Any:
        return jax.device_get(compiled(*self._sent(arguments)))


def _devices(options: Inference) -> list[jax.Device]:
    platform = current_device().platform
    there = jax.devices(platform) if options.devices == "all" else jax.local_devices(backend=platform)
    if options.devices != "all" and options.devices > len(there):
        message = f"JAX finds {len(there)} {platform.upper()} device{'s' * (len(there) > 1)} here."
        raise InputError(message, ("inference", "devices"))
    return there if options.devices == "all" else there[: options.devices]


def make_mesh(options: Inference, data: Any = None) -> Mesh | None:
    """Chains first; the data are split over the devices left, and over more if they outgrow one. None for one device.

    Without `data` there are no chains.
    """
    count = len(devices := _devices(options))
    if count % (options.data_parts or 1):
        raise InputError(f"it must divide the number of devices, which is {count}.", ("inference", "data_parts"))
    if count == 1:
        return None
    room = _DATA_SHARE * (current_device().memory_stats() or {}).get("bytes_limit", np.inf)
    size = sum(np.asarray(x).nbytes for x in jax.tree.leaves(data))
    suitable = (n for n in range(1, count) if not count % n and not options.chains % (count // n) and size / n <= room)
    return Mesh(devices, count if data is None else options.data_parts or next(suitable, count))
