"""JAX's cache of compiled programs, kept whole and within a size.

JAX's own `jax_compilation_cache_max_size` is not used. It reads the whole folder at every write, under a lock that
all workers share, and it stops writing for good once one entry lacks its time stamp, as after a kill.
"""

import os
import re
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

MAX_BYTES = 2e9
_SECONDS_BETWEEN_TRIMS = 3600
_UNREADABLE = r"Error reading persistent compilation cache entry for '([\w.-]+)'"  # JAX's warning


def use_cache() -> None:
    """Set the cache up, before JAX is imported."""
    ours = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "lnr-jax"
    folder = Path(os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(ours)))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    _remove_entries_when_unreadable(folder)
    if folder == ours:  # one that the user names may hold the work of other programs
        with suppress(OSError):  # there is no cache yet, it is read-only, or another process is trimming it
            _trim_when_due(folder)


def _remove_entries_when_unreadable(folder: Path) -> None:
    """JAX warns of a damaged entry and compiles again, but it stores the result only if the entry has gone."""
    show = warnings.showwarning

    def remove_or_show(message: Warning | str, *details: Any, **more: Any) -> None:
        unreadable = re.match(_UNREADABLE, str(message))
        if unreadable:
            with suppress(OSError):
                for entry in folder.glob(f"{unreadable[1]}-*-cache"):  # the warning names only the function
                    entry.unlink(missing_ok=True)
                return
        show(message, *details, **more)

    warnings.filterwarnings("always", _UNREADABLE)
    warnings.showwarning = remove_or_show


def _trim_when_due(folder: Path) -> None:
    """Remove the entries that have gone unused for longest, until the rest fit."""
    stamp = folder / ".trimmed"
    if stamp.exists() and time.time() - stamp.stat().st_mtime < _SECONDS_BETWEEN_TRIMS:
        return
    stamp.touch()
    entries = {entry: entry.stat() for entry in folder.glob("*-cache")}
    last_used = {entry: max(status.st_atime, status.st_mtime) for entry, status in entries.items()}
    size = 0
    for entry in sorted(entries, key=lambda entry: -last_used[entry]):
        size += entries[entry].st_size
        if size > MAX_BYTES:
            entry.unlink(missing_ok=True)
