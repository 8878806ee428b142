"""Saving how far a fit has come, and taking it up from there."""

import math
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from lnr_jax.errors import InputError
from lnr_jax.files import replacing
from lnr_jax.inference.progress import Progress

PREFIX = "unfinished-"


class Checkpoints:
    """A file for each run of an engine in the fit. Without a folder, nothing is kept.

    `key` names all that the draws depend on. If the fit is `shared` by processes, the first reads for all.
    """

    def __init__(
        self,
        progress: Progress,
        folder: Path | None = None,
        key: str = "",
        seconds: float | None = None,
        *,
        shared: bool = False,
    ) -> None:
        self._progress, self._folder, self._stem = progress, folder, f"{PREFIX}{key[:12]}"
        self._active, self._seconds = folder is not None and seconds is not None, seconds or 0
        self._runs, self._unsaved, self._saved_at = 0, None, time.monotonic()
        self._steps: list[Any] = []
        self._steps_taken = 0
        self._shared, self.resumed = shared, False

    @property
    def _path(self) -> Path:
        assert self._folder is not None
        return self._folder / f"{self._stem}-{self._runs}.npz"

    def files(self) -> list[Path]:
        return sorted(self._folder.glob(f"{self._stem}-*")) if self._folder else []

    def begin(self) -> Any:
        """Start the next run of an engine. Returns its saved state, if there is one."""
        from lnr_jax.inference.archive import read_archive

        self.flush()
        self._runs += 1
        if self._folder is None or not (content := self._for_all(self._read)):
            return None
        try:
            seconds, state = read_archive(content)
        except (BadZipFile, ValueError, KeyError, TypeError, EOFError):
            self._progress.say(f"{self._path} is damaged, so that work starts again.")
            return None
        if not self.resumed:
            self._progress.announce(f"Resuming from the checkpoint in {self._folder}")
        self.resumed, self._saved_at = True, time.monotonic()
        for phase, spent in seconds.items():
            self._progress.seconds[phase] = max(spent, self._progress.seconds[phase])
        return state

    def _for_all(self, read: Callable[[], bytes]) -> bytes:
        from lnr_jax.inference.mesh import from_first_process

        return from_first_process(read) if self._shared else read()

    def _read(self) -> bytes:
        return self._path.read_bytes() if self._path.exists() else b""

    def offer(self, state: Any) -> None:
        """Nothing in `state` may be changed afterwards, since it is written only when due, or when the fit stops."""
        if self._active:
            self._unsaved = self._progress.so_far(), state  # type: ignore[assignment]
            if time.monotonic() - self._saved_at >= self._seconds:
                self.flush()

    def flush(self) -> None:
        from lnr_jax.inference.archive import write_archive

        if self._unsaved is None:
            return
        try:
            with replacing(self._path) as draft:
                write_archive(draft, self._unsaved)
        except OSError as error:
            self._progress.announce(f"Progress is not being saved to {self._folder}: {error.strerror}.")
            self._seconds = max(self._seconds, 600)
        self._unsaved, self._saved_at = None, time.monotonic()

    def begin_steps(self) -> None:
        """Start the next run of an engine that goes by `step`."""
        self._steps, self._steps_taken = self.begin() or [], 0

    def step(self, compute: Callable[[], Any]) -> Any:
        """The saved result of the run's next step, or else `compute()`."""
        self._steps_taken += 1
        if self._steps_taken <= len(self._steps):
            return self._steps[self._steps_taken - 1]
        result = compute()
        if self._active:
            self._steps = [*self._steps, result]
            self.offer(self._steps)
        return result

    def require_space(self, needed: float) -> None:
        """Refuse to go on if the folder's disk has fewer than `needed` bytes free."""
        if (folder := self._folder) is None:
            return
        if needed > (free := int(self._for_all(lambda: b"%d" % shutil.disk_usage(folder).free))):
            raise InputError(
                f"the draws need at least {math.ceil(needed / 1e6):,} MB, and the disk of {self._folder} has "
                f"{free // 10**6:,} MB free. Make room, or choose another folder."
            )

    def discard(self) -> None:
        for file in self.files():
            file.unlink()
