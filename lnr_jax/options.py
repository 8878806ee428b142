"""The base of every set of options, shared by configs and Python calls."""

from collections.abc import Mapping
from typing import Annotated, Any, NoReturn, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from lnr_jax.errors import InputError, nearest

# YAML reads an unquoted 1 or true as a number or a truth value, but a label or formula is text.
Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value)]


def _refuse_change(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("options cannot be changed once they are made. Make new ones, with all the values that you want.")


class _FrozenList(list):
    append = extend = insert = remove = pop = clear = sort = reverse = _refuse_change
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse_change

    def __reduce__(self) -> tuple:
        return _FrozenList, (list(self),)


class _FrozenDict(dict):
    update = setdefault = pop = popitem = clear = __setitem__ = __delitem__ = __ior__ = _refuse_change

    def __reduce__(self) -> tuple:
        return _FrozenDict, (dict(self),)


def _frozen(value: Any) -> Any:
    if isinstance(value, list):
        return _FrozenList(map(_frozen, value))
    if isinstance(value, dict):
        return _FrozenDict({key: _frozen(x) for key, x in value.items()})
    return value


def as_plain(value: Any) -> Any:
    """Return a copy with Python's own lists and numbers in place of NumPy's and pandas's."""
    if isinstance(value, dict):
        return {as_plain(key): as_plain(x) for key, x in value.items()}
    if isinstance(value, list | tuple):
        return [as_plain(x) for x in value]
    return as_plain(value.tolist()) if hasattr(value, "tolist") else value


class Options(BaseModel):
    """They never change, so that what was checked and fingerprinted is what is fitted."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise InputError(f"unknown option. {nearest(str(key), cls.model_fields)}", (key,))
        return as_plain(given)

    def model_post_init(self, _: Any, /) -> None:
        self.__dict__.update({name: _frozen(value) for name, value in self.__dict__.items()})

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        return super().model_copy(update=_frozen(dict(update or {})), deep=deep)


class ModelOptions(Options):
    """The base of each family's `model` section."""

    family: str
