"""The base of every set of options, shared by configs and Python calls."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, model_validator

from lnr_jax.errors import InputError, nearest

# YAML reads an unquoted 1 or true as a number or a truth value, but a label or formula is text.
Text = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, int | float) else value)]


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise InputError(f"unknown option. {nearest(str(key), cls.model_fields)}", (key,))
        return given
