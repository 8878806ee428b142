"""The single files that commands write. Each is checked before the work, and ends up whole or as it was."""

import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from lnr_jax.errors import InputError
from lnr_jax.files import refuse_input, replacing, require_writable, sync

_HEAD_BYTES = 4096

Recogniser = Callable[[Path], bool]


def _beginning_with(pattern: str) -> Recogniser:
    def recognise(path: Path) -> bool:
        with path.open("rb") as file:
            return bool(re.match(pattern, file.read(_HEAD_BYTES).decode(errors="replace")))

    return recognise


SCORES = _beginning_with(r"person,answers,\"?trait")
PREDICTIONS = _beginning_with(r".*,measure,estimate,")
COMPARISON = _beginning_with(r"fit,(elpd_loo|log_likelihood),")
TESTS = _beginning_with(r"smaller,larger,statistic,")
TRUTH = _beginning_with(r"parameter,\w+\r?\n")
REPORT = _beginning_with(r"(?is)<!doctype html>.*<title>[^<]*lnr_jax")


def truth_path(data: Path) -> Path:
    return data.with_suffix(".truth.csv")


def is_simulated(data: Path) -> bool:
    """The true values are written just after the data, so data that are newer have since been replaced."""
    truth = truth_path(data)
    return truth.is_file() and TRUTH(truth) and data.stat().st_mtime_ns <= truth.stat().st_mtime_ns


@dataclass(frozen=True)
class Output:
    path: Path
    is_ours: Recogniser


class Outputs:
    """They are replaced only with `overwrite`, and only if they hold an earlier result of the same kind."""

    def __init__(self, *outputs: Output, inputs: Iterable[Path | None], overwrite: bool) -> None:
        self._outputs, self._inputs, self._overwrite = outputs, [*filter(None, inputs)], overwrite
        self._check()
        for output in outputs:
            require_writable(output.path)

    def _check(self) -> None:
        for path, is_ours in ((output.path, output.is_ours) for output in self._outputs):
            refuse_input(path, self._inputs)
            if not path.exists():
                continue
            if not (path.is_file() and (path.stat().st_size == 0 or is_ours(path))):
                raise InputError(f"{path} exists, and is not an earlier result of this kind. Choose another --out.")
            if not self._overwrite:
                raise InputError(f"{path} exists. Choose another --out, or replace it with --overwrite.")

    def write(self, *writers: Callable[[Path], object] | None) -> None:
        """Call each output's writer on a draft, and then put all in place. With None, an earlier file is removed."""
        self._check()
        paths = [output.path for output in self._outputs]
        with ExitStack() as drafts:
            for path, writer in zip(paths, writers, strict=True):
                if writer is not None:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    draft = drafts.enter_context(replacing(path))
                    writer(draft)
                    sync(draft)  # a full disk may show only now, and must not part files that belong together
        for path, writer in zip(paths, writers, strict=True):
            if writer is None:
                path.unlink(missing_ok=True)
