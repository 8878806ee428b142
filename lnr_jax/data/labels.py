"""Cells as labels."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

TRUTH = {"true": "1", "false": "0"}
_WHOLE_NUMBER = re.compile(r"(-?\d+)(\.0+|,00?|(\.0+)?[eE]\+0+)")
_NARROW = str.maketrans({chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)})  # Unicode's full-width ASCII
_PLAIN_NUMBER = re.compile(r"(-?)(\d+)(?:\.(\d+))?")


def label(value: object) -> str:
    """A value as a label: 5, 5.0 and " 5.0" are all "5", and "007" stays as it is."""
    text = unicodedata.normalize("NFC", str(value).strip())
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(text)) else text


def option_label(value: object) -> str:
    """Return a value's label, with TRUE, True and true alike, since spreadsheets and YAML each rewrite them."""
    text = label(value)
    return text.lower() if text.lower() in TRUTH else text


def without_padding(text: str) -> str:
    """Return a number without the zeros that do not change it, so that 001 is 1 and 0.50 is 0.5."""
    if not (parts := _PLAIN_NUMBER.fullmatch(text)):
        return text
    sign, whole, decimals = parts.groups("")
    return f"{sign}{whole.lstrip('0') or '0'}.{decimals}".rstrip("0").removesuffix(".")


def narrow(text: str) -> str:
    """Return text with ordinary characters for the full-width ones that East Asian keyboards type."""
    return text.translate(_NARROW)


def natural_order(text: str) -> tuple[int, float, list[str | int], str]:
    """A sort key that puts -1 before 2, and c2 before c10."""
    if re.fullmatch(r"-?\d+(\.\d+)?", text):
        return 0, float(text), [], text
    return 1, 0, [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,99})", text))], text


def quoted(name: str) -> str:
    """A column's name as it is written in a formula or an expression."""
    return name if name.isidentifier() else f"`{name}`"


@dataclass(frozen=True)
class Factor:
    """Codes into `levels`, whose order does not depend on the order of the rows."""

    name: str
    codes: Int[np.ndarray, "..."]
    levels: list[str]
    shown: list[str]  # the same labels in the order of the data, for results
