"""Files that are whole or absent whenever a process or its machine stops, and that never take an input's place."""

import glob
import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lnr_jax.errors import InputError

DRAFT_PREFIX = ".lnr-jax-draft-"


def sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a draft to write, which then takes the place of `path`. It has the same ending, which may mean a format."""
    path = path.resolve()
    draft = path.with_name(f"{DRAFT_PREFIX}{secrets.token_hex(4)}-{path.name[-40:]}")
    try:
        yield draft
        sync(draft)
        draft.replace(path)
    except OSError as error:
        error.filename, error.filename2 = str(path), None
        raise
    finally:
        draft.unlink(missing_ok=True)


def require_writable(path: Path) -> None:
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}.") from None


def is_pattern(path: Path) -> bool:
    return "*" in str(path) and not path.exists()


def only_stars(pattern: Path) -> str:
    """Return a glob in which only `*` is special, so that brackets in a folder's name stay as they are."""
    return glob.escape(str(pattern)).replace("[*]", "*")


def refuse_input(path: Path, inputs: Iterable[Path]) -> None:
    """An input may be a pattern. A file that it would match only from now on would spoil the next reading."""
    for given in (source.expanduser() for source in inputs):
        files = [*map(Path, glob.glob(only_stars(given)))]  # noqa: PTH207
        is_same = path.exists() and any(file.exists() and path.samefile(file) for file in files)
        if is_same or (is_pattern(given) and path.resolve().match(only_stars(given.resolve()))):
            raise InputError(f"{path} is among the inputs ({given}), and is never replaced. Choose another --out.")
