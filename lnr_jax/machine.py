"""The cores and memory that this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import psutil

from lnr_jax.errors import InputError

_OWN_GROUPS = Path("/proc/self/cgroup")
_ALL_GROUPS = Path("/sys/fs/cgroup")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _limit_files() -> Iterator[Path]:
    """Return the files in which Linux may limit the memory of this process's control group, or of one around it."""
    memberships = _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else []
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        group = PurePosixPath(path.lstrip("/"))
        for level in (group, *group.parents):
            if not controllers:  # cgroup v2
                yield _ALL_GROUPS / level / "memory.max"
            elif "memory" in controllers.split(","):
                yield _ALL_GROUPS / "memory" / level / "memory.limit_in_bytes"


def memory() -> float:
    """Return the machine's memory in bytes, or less if a container or a cluster's job is given less."""
    limits = [psutil.virtual_memory().total]
    for file in _limit_files():
        with suppress(OSError, ValueError):  # a group without a limit has no file, or one that says "max"
            limits.append(int(file.read_text()))
    return min(limits)


def _gigabytes(size: float) -> str:
    return f"{size / 1e9:,.0f}" if size >= 1e10 else f"{size / 1e9:.2g}"


def require_memory(needed: float, purpose: str, remedy: str) -> None:
    """Refuse what cannot fit, before trying. `needed` is in bytes."""
    available = memory()
    if needed > available:
        holder = "this machine" if available == psutil.virtual_memory().total else "this job or container"
        raise InputError(
            f"{purpose} would need about {_gigabytes(needed)} GB of memory, and {holder} has {_gigabytes(available)}. "
            f"{remedy}"
        )
