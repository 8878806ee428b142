"""Writing results without losing earlier ones."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from lnr_jax.errors import InputError

RECORD = "run.json"
_TABLES = ("autocorrelation.csv", "candidates.csv", "differences.csv", "scree.csv", "recovery.csv", "replicates.csv")
_OURS = (RECORD, "summary.csv", "posterior.nc", "report.html", "per_*.csv", *_TABLES)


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
    folder.mkdir(parents=True, exist_ok=True)
    stage = Path(tempfile.mkdtemp(dir=folder, prefix="unsaved-"))
    yield stage
    try:
        check_destination(folder, overwrite=overwrite)
        _swap_in(stage, folder)
    except (OSError, InputError) as error:
        raise InputError(f"{str(error).removesuffix('.')}. The new fit is whole in {stage}.") from None


def _swap_in(stage: Path, folder: Path) -> None:
    """All or nothing: a spreadsheet that holds one old file open must not cost either fit."""
    new = sorted((file.name for file in stage.iterdir()), key=lambda name: name == RECORD)
    earlier = []
    with suppress(OSError, ValueError, KeyError):
        earlier = json.loads((folder / RECORD).read_text("utf-8"))["files"]
    old = [
        file for pattern in _OURS for file in folder.glob(pattern) if file.name in {*new, *earlier} and file.is_file()
    ]
    # The record leaves first and arrives last, so a folder that has one is whole.
    moves = [(file, stage / f"old-{file.name}") for file in old] + [(stage / name, folder / name) for name in new]
    with ExitStack() as undo:
        for source, destination in moves:
            source.replace(destination)
            undo.callback(destination.replace, source)
        undo.pop_all()
    shutil.rmtree(stage)
