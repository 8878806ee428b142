"""A batch file's entries, written out as jobs."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from lnr_jax.data.expressions import exclude
from lnr_jax.data.sources import hash_source, matching_files, open_table
from lnr_jax.errors import InputError
from lnr_jax.results.folder import read_record
from lnr_jax.run.batch.options import Batch, Entry
from lnr_jax.run.config import Config, ConfigFile, YamlFile, plain_validation
from lnr_jax.run.fingerprint import digest, fingerprint

MAX_JOBS = 100_000
_NAME_LENGTH = 80

Item = TypeVar("Item")


@dataclass(frozen=True)
class Job:
    folder: Path
    labels: dict[str, str]  # what sets it apart, for the tables
    file: ConfigFile | None = None
    inputs: str = ""
    data_hash: str = ""  # of the whole file, at the launch
    problem: str = ""  # that was found in writing it out

    @property
    def name(self) -> str:
        return self.folder.name

    def record(self) -> dict[str, Any]:
        """Empty unless its folder holds a whole fit of these inputs."""
        record = read_record(self.folder)
        return record if self.inputs and record.get("inputs") == self.inputs else {}


def equal_parts(items: list[Item], count: int) -> list[list[Item]]:
    """As nearly as can be."""
    return [items[len(items) * i // count : len(items) * (i + 1) // count] for i in range(count)]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)


def _name(labels: dict[str, str], entry: Entry) -> str:
    """The same whatever other jobs there are, and unlike theirs however the labels are shortened."""
    files = [Path(labels[key]).name.partition(".")[0] for key in ("config", "data") if labels[key]]
    words = [*files, *(f"{key.rpartition('.')[2]}-{value}" for key, value in list(labels.items())[2:])]
    readable = "_".join(re.sub(r"[^A-Za-z0-9.]+", "-", word).strip("-.") for word in words)
    identity = digest(sorted(labels.items()), sorted(entry.set.items()), sorted(entry.split_by))
    return f"{readable[:_NAME_LENGTH]}_{identity[:8]}"


def _splits(config: Config, columns: Sequence[str]) -> Iterator[tuple[dict[str, str], str]]:
    """Each combination of labels that is left after the exclusions, with a hash of its rows."""
    if (options := config.data).file is None:
        raise InputError("split_by needs a data file.")
    whole = replace(table := open_table(options.file, options), remarks=[])
    exclude(table, options)
    kept = zip(*(labels[codes] for codes, labels in map(table.labels, columns)), strict=True)
    by_row = pd.DataFrame({i: labels[codes] for i, (codes, labels) in enumerate(map(whole.texts, columns))})
    rows = {key: group.index for key, group in by_row.groupby(list(by_row))}
    rows_name_people = config.model.family != "race" and not table.find(options.person or "person")
    for combination in dict.fromkeys(kept):
        if combination not in rows:  # the exclusions changed which spelling is the usual one
            raise InputError(f"{table.source} spells {', '.join(combination)} in several ways. Make them agree.")
        part = whole.frame.iloc[rows[combination]]
        part = part.astype({table.find(column): str for column in columns})  # whose other levels do not matter
        about = hash_source(part if rows_name_people else part.reset_index(drop=True)), whole.marks, whole.value_labels
        yield dict(zip(columns, combination, strict=True)), digest(*about)


class BatchFile(YamlFile):
    """Paths in it are relative to it. `settings` are those of `--set`, for every job."""

    def __init__(self, path: Path, settings: Sequence[str] = ()) -> None:
        super().__init__(path)
        if not isinstance(document := self.document(), dict) or document.keys() & {"model", "inference"}:
            raise InputError(f"{path} is not a batch file, which lists its configs under jobs.")
        if "slurm" in document:
            document["slurm"] = document["slurm"] or {}
        with self.locating_errors(), plain_validation():
            self.options = Batch.model_validate(document)
        varied = [key for entry in self.options.jobs for key in (*entry.grid, *["data.file"] * bool(entry.data))]
        for name, key in product((setting.partition("=")[0].strip() for setting in settings), varied):
            if f"{key}.".startswith(f"{name}."):
                raise InputError(f"--set {name} would undo the differences between the jobs of {path}.")
        self._settings, self._hash = settings, cache(hash_source)

    def _beside(self, name: str) -> Path:
        return (self.path.parent / Path(name).expanduser()).absolute()

    def _data_files(self, entry: Entry) -> list[str]:
        """A pattern that matches nothing stays, and fails as a job."""
        found = []
        for name in entry.data:
            root = "" if Path(name).expanduser().is_absolute() else f"{self._beside('')}/"
            found += [file.as_posix().removeprefix(root) for file in matching_files(self._beside(name))] or [name]
        return found or [""]

    def _open(self, config: str, changes: dict[str, Any]) -> ConfigFile:
        if isinstance(file := changes.get("data.file"), str):
            changes = changes | {"data.file": self._beside(file)}
        return ConfigFile(self._beside(config), self._settings, changes, str(self.path))

    def _jobs_of(self, entry: Entry, config: str, data: str, cell: dict[str, Any], out: Path) -> list[Job]:
        labels = {"config": config, "data": data} | {key: _text(value) for key, value in cell.items()}
        changes = self.options.set | entry.set | cell | ({"data.file": data} if data else {})

        def job(only: dict[str, str], **fields: Any) -> Job:
            own = labels | {f"data.only.{column}": label for column, label in only.items()}
            return Job(out / _name(own, entry), own, **fields)

        try:
            whole = (file := self._open(config, changes)).config
            data_hash = self._hash(whole.data.file) if whole.data.file else ""
            with file.locating_errors():
                splits = list(_splits(whole, entry.split_by)) if entry.split_by else [({}, data_hash)]
            jobs = []
            for only, rows in splits:
                if only:
                    file = copy(file)
                    file.config = whole.model_copy(
                        update={"data": whole.data.model_copy(update={"only": whole.data.only | only})}
                    )
                jobs.append(job(only, file=file, inputs=fingerprint(file.config, rows), data_hash=data_hash))
            return jobs
        except InputError as error:
            return [job({}, problem=str(error))]

    def jobs(self, out: Path) -> list[Job]:
        """One that is listed twice is run once. A mistake in a config or a data file is the problem of its jobs."""
        jobs: dict[str, Job] = {}
        for entry in self.options.jobs:
            axes = entry.config, self._data_files(entry), *entry.grid.values()
            if len(jobs) + math.prod(map(len, axes)) > MAX_JOBS:
                raise InputError(f"{self.path} has more than the limit of {MAX_JOBS:,} jobs.")
            for config, data, *values in product(*axes):
                made = self._jobs_of(entry, config, data, dict(zip(entry.grid, values, strict=True)), out)
                jobs |= {job.name: job for job in made}
        return list(jobs.values())
