"""The host's cores and memory."""

import os

import psutil

from lnr_jax.errors import InputError


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def require_memory(needed: float, purpose: str, remedy: str) -> None:
    """Refuse what cannot fit, before trying. `needed` is in bytes."""
    if needed > (total := psutil.virtual_memory().total):
        raise InputError(
            f"{purpose} would need about {needed / 1e9:,.0f} GB of memory, and this machine has {total / 1e9:.0f}. "
            f"{remedy}"
        )
