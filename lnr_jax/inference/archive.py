"""Nested state in one NumPy archive, which opens without running any code."""

import json
import sys
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr


def _outline(value: Any, arrays: list[np.ndarray]) -> Any:
    """Return a value as JSON, with its arrays moved to `arrays`."""
    if isinstance(value, xr.Dataset):
        return {"dataset": _outline(value.to_dict(data="array"), arrays)}
    if isinstance(value, dict):
        return {"dict": {name: _outline(x, arrays) for name, x in value.items()}}
    if isinstance(value, list):
        return [_outline(x, arrays) for x in value]
    if isinstance(value, tuple):
        return {"tuple": [type(value).__module__, type(value).__name__, _outline(list(value), arrays)]}
    if not hasattr(value, "dtype"):
        return value
    if (array := np.asarray(value)).dtype == object:
        return {"labels": array.tolist()}
    arrays.append(array)
    return {"array": f"arr_{len(arrays) - 1}"}


def _rebuild(outline: Any, arrays: Any) -> Any:
    match outline:
        case {"dataset": parts}:
            return xr.Dataset.from_dict(_rebuild(parts, arrays))
        case {"dict": items}:
            return {name: _rebuild(x, arrays) for name, x in items.items()}
        case list():
            return [_rebuild(x, arrays) for x in outline]
        case {"tuple": [module, name, items]}:  # imports nothing, and calls no constructor but tuple's
            return tuple.__new__(vars(sys.modules[module])[name], _rebuild(items, arrays))
        case {"labels": labels}:
            return np.array(labels, object)
        case {"array": name}:
            return arrays[name][()]
    return outline


def write_archive(path: Path, state: Any) -> None:
    arrays: list[np.ndarray] = []
    outline = np.frombuffer(json.dumps(_outline(state, arrays)).encode(), np.uint8)
    with path.open("wb") as file:
        np.savez(file, *arrays, outline=outline)


def read_archive(content: bytes) -> Any:
    with np.load(BytesIO(content), allow_pickle=False) as arrays:
        return _rebuild(json.loads(arrays["outline"].tobytes()), arrays)
