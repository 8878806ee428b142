"""Writing results without losing earlier ones."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from lnr_jax.errors import InputError
from lnr_jax.files import DRAFT_PREFIX, refuse_input, sync

RECORD = "run.json"
_TABLES = (
    "autocorrelation.csv", "candidates.csv", "differences.csv", "fit_checks.csv", "scree.csv", "recovery.csv",
    "replicates.csv",
)  # fmt: skip
_OURS = (RECORD, "summary.csv", "posterior.nc", "report.html", "per_*.csv", *_TABLES)
_USUAL = (RECORD, "summary.csv", "posterior.nc", "report.html", "per_person.csv", "per_item.csv", *_TABLES)
_LOCK, _STAGE, _OLD = ".lnr-jax.lock", ".lnr-jax-saving", "old-"
_TRIAL_BYTES = 200_000  # about the smallest fit; only a write shows a quota


class KeptAsideError(InputError):
    """A result could not take its place, and is whole in another folder."""


def read_record(folder: Path) -> dict[str, Any]:
    """Return a folder's record, which is empty unless the folder holds a whole result."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        record = json.loads((folder / RECORD).read_text("utf-8"))
        if record["files"] and all((folder / name).exists() for name in record["files"] if name != "report.html"):
            return record
    return {}


def lacks_report(folder: Path) -> bool:
    """Whether the folder holds a fit whose report was wanted, and then interrupted or removed."""
    wanted = read_record(folder).get("config", {}).get("report")
    return bool(wanted) and not (folder / "report.html").exists()


def refuse_earlier(folder: Path) -> None:
    if earlier := next((file for name in _OURS for file in folder.glob(name)), None):
        raise InputError(f"{earlier} exists. Choose another folder, or replace the earlier fit with --overwrite.")


def _refuse_foreign(folder: Path, names: Iterable[str], inputs: Sequence[Path]) -> None:
    """Refuse to replace a file that the folder's record does not list, or that is now an input."""
    listed = _listed(folder)
    ours = {*listed, RECORD} if listed else set()
    for file in (folder / name for name in sorted({*names, *ours})):
        if file.exists():
            refuse_input(file, inputs)
            if file.name not in ours:
                raise InputError(
                    f"{file} exists, and no {RECORD} there lists it as a result, so it is never replaced. Move it, "
                    "or choose another folder."
                )


def check_folder(folder: Path, inputs: Sequence[Path], *, overwrite: bool) -> None:
    """Refuse before the work whatever would keep its result out of the folder."""
    _refuse_foreign(folder, _USUAL, inputs)
    refuse_input(folder / "summary.csv", inputs)  # a pattern of data must not take in the results
    if not overwrite:
        refuse_earlier(folder)


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other runs out of the folder, and check that it can be written. The lock ends with the process."""
    from filelock import FileLock, Timeout

    is_new, lock = not folder.exists(), FileLock(folder.absolute() / _LOCK, blocking=False, is_singleton=True)
    if lock.is_locked:  # by this thread
        yield
        return
    try:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            lock.acquire()
            _undo_swap(folder)
            _clear_stage(folder)
            with tempfile.TemporaryFile(dir=folder) as trial:
                trial.write(bytes(_TRIAL_BYTES))
        except Timeout:
            raise InputError(f"another run is writing to {folder}. Wait for it, or choose another folder.") from None
        except OSError as error:
            raise InputError(f"cannot write to {folder}: {error.strerror}.") from None
        yield
    finally:
        with suppress(OSError):
            if lock.is_locked:
                (folder / _LOCK).unlink()
        lock.release()
        with suppress(OSError):
            if is_new:
                folder.rmdir()  # if nothing came of the run


@contextmanager
def staged(folder: Path, inputs: Sequence[Path] = (), *, overwrite: bool) -> Iterator[Path]:
    """A place to write, whose files move into `folder` once all are complete. The user's own files there stay."""
    with claimed(folder):
        (stage := folder / _STAGE).mkdir()
        try:
            yield stage
            for file in stage.iterdir():
                sync(file)
            try:
                if not overwrite:
                    refuse_earlier(folder)
                _refuse_foreign(folder, [file.name for file in stage.iterdir()], inputs)
                _swap_in(folder)
            except (OSError, InputError) as error:  # such as an old file that a spreadsheet holds open
                _undo_swap(folder)
                kept = Path(tempfile.mkdtemp(dir=folder, prefix="unsaved-"))
                for file in stage.iterdir():
                    file.replace(kept / file.name)
                raise KeptAsideError(f"{str(error).removesuffix('.')}. The new fit is whole in {kept}.") from None
        finally:
            _undo_swap(folder)
            _clear_stage(folder)


def _listed(folder: Path) -> list[str]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return [Path(name).name for name in json.loads((folder / RECORD).read_text("utf-8"))["files"]]
    return []


def _swap_in(folder: Path) -> None:
    """The record leaves first and arrives last, so a folder that has one is whole."""
    new = [*_listed(stage := folder / _STAGE), RECORD]
    replaced = {*new, *_listed(folder)}
    for file in [file for pattern in _OURS for file in folder.glob(pattern)]:
        if file.name in replaced and file.is_file():
            file.replace(stage / f"{_OLD}{file.name}")
    for name in new:
        (stage / name).replace(folder / name)


def _undo_swap(folder: Path) -> None:
    """Put back what a swap had moved when it was cut short. One is under way while the stage has a record."""
    if not (new := _listed(stage := folder / _STAGE)):
        return
    for name in new:
        if not (stage / name).exists() and (folder / name).exists():
            (folder / name).replace(stage / name)
    for old in sorted(stage.glob(f"{_OLD}*"), key=lambda file: file.name == _OLD + RECORD):
        old.replace(folder / old.name.removeprefix(_OLD))


def _clear_stage(folder: Path) -> None:
    if (stage := folder / _STAGE).exists():
        (stage / RECORD).unlink(missing_ok=True)
        shutil.rmtree(stage)
    for draft in folder.glob(f"{DRAFT_PREFIX}*.npz"):  # of a checkpoint, in a run that was killed
        draft.unlink()
