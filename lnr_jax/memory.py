"""Refusing what cannot fit, before trying."""

import psutil

from lnr_jax.errors import InputError


def require_memory(needed: float, purpose: str, remedy: str) -> None:
    """`needed` is in bytes."""
    if needed > (total := psutil.virtual_memory().total):
        raise InputError(
            f"{purpose} would need about {needed / 1e9:,.0f} GB of memory, and this machine has {total / 1e9:.0f}. "
            f"{remedy}"
        )
