"""Holds functions to the kinds of number and the shapes in their annotations. All else is left to mypy."""

import inspect
from functools import cache, wraps
from types import UnionType
from typing import Any, TypeAliasType, Union, get_args, get_origin

import jax
import numpy as np
from jaxtyping import AbstractArray

# The readers of tables are left out: they recurse deeply, and each check adds frames to the stack.
MODULES = [
    f"lnr_jax.{name}"
    for name in (
        "numerics", "data.design", "data.tiles", "inference", "regression", "results", "race", "consensus",
        "thresholds", "measured",
    )
]  # fmt: skip


@cache
def _array_kind(annotation):
    """Return an annotation's array type, for NumPy's and JAX's arrays alike; or None if it has none."""
    if isinstance(annotation, TypeAliasType):
        return _array_kind(annotation.__value__)
    if get_origin(annotation) in (Union, UnionType):
        return next(filter(None, map(_array_kind, get_args(annotation))), None)
    if isinstance(annotation, type) and issubclass(annotation, AbstractArray):
        return annotation.dtype[Any, annotation.dim_str]
    return None


def _holds(value, annotation):
    """jaxtyping's `isinstance` requires axes of one name to have one length throughout a call."""
    if get_origin(annotation) is tuple and isinstance(value, tuple):
        return all(map(_holds, value, get_args(annotation)))
    kind = _array_kind(annotation)
    return kind is None or not isinstance(value, np.ndarray | jax.Array) or isinstance(value, kind)


def checked(function):
    signature = inspect.signature(function)
    annotations = {name: x for name, x in function.__annotations__.items() if get_origin(x) is tuple or _array_kind(x)}

    @wraps(function)
    def call(*args, **kwargs):
        result = function(*args, **kwargs)
        values = signature.bind(*args, **kwargs).arguments | {"return": result}
        for name, annotation in annotations.items():
            if name in values and not _holds(values[name], annotation):
                raise TypeError(f"in {function.__qualname__}, {name} is not {annotation}")
        return result

    return call if annotations else function
