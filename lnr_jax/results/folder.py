"""Writing results without losing earlier ones."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lnr_jax.errors import InputError

RECORD = "run.json"
_OURS = (RECORD, "summary.csv", "posterior.nc", "report.html", "per_*.csv")


def check_destination(folder: Path, *, overwrite: bool) -> None:
    """Called before a fit as well as after it, so that no fit is run in vain."""
    try:
        if not overwrite and (earlier := next((file for name in _OURS for file in folder.glob(name)), None)):
            raise InputError(f"{earlier} exists. Choose another folder, or replace the earlier fit with --overwrite.")
        tempfile.TemporaryFile(dir=next(path for path in (folder, *folder.absolute().parents) if path.exists())).close()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}.") from None


@contextmanager
def staged(folder: Path, *, overwrite: bool) -> Iterator[Path]:
    """A place to write, whose files move into `folder` once all are complete. The user's own files there stay."""
    check_destination(folder, overwrite=overwrite)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as name:
        yield Path(name)
        earlier = []
        with suppress(OSError, ValueError, KeyError):
            earlier = json.loads((folder / RECORD).read_text("utf-8"))["files"]
        # The record goes first and comes back last, so a folder that has one is whole.
        (folder / RECORD).unlink(missing_ok=True)
        for stale in (file for pattern in _OURS for file in folder.glob(pattern) if file.name in earlier):
            stale.unlink()
        for file in sorted(Path(name).iterdir(), key=lambda file: file.name == RECORD):
            file.replace(folder / file.name)
