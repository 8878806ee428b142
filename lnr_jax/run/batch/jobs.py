"""A batch file's entries, written out as jobs."""

import json
import math
import re
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from pathlib import Path, PurePath
from typing import Any

from lnr_jax.data.sources import hash_source, matching_files
from lnr_jax.data.table import Table
from lnr_jax.errors import InputError
from lnr_jax.results.folder import read_record
from lnr_jax.run.batch.options import Batch, Entry
from lnr_jax.run.batch.splits import Split, read_splits
from lnr_jax.run.config import Config, ConfigFile, YamlFile, plain_validation
from lnr_jax.run.fingerprint import digest, fingerprint

MAX_JOBS = 100_000
_NAME_LENGTH = 80


@dataclass(frozen=True)
class Job:
    folder: Path
    labels: dict[str, str]  # what sets it apart, for the tables
    file: ConfigFile | None = None
    inputs: str = ""
    data_hash: str = ""  # of the whole file at the launch, if the job reads that by itself
    problem: str = ""  # that was found in writing it out
    table: Table | None = field(default=None, compare=False, repr=False)  # a split's rows, as they were at the launch

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def log(self) -> Path:
        return self.folder.parent / "logs" / f"{self.name}.txt"

    def record(self) -> dict[str, Any]:
        """Return the record in the job's folder, which is empty unless that holds a whole fit of these inputs."""
        record = read_record(self.folder)
        return record if self.inputs and record.get("inputs") == self.inputs else {}

    def awaits_report(self) -> bool:
        """Whether its fit was saved, but interrupted before the report."""
        record = self.record()
        return bool(record.get("config", {}).get("report")) and "report.html" not in record["files"]


def equal_parts[Item](items: list[Item], count: int) -> list[list[Item]]:
    """Split the items into parts that are as nearly equal as can be."""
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


def _as_listed(file: PurePath, given: PurePath, folder: PurePath) -> str:
    """A data file's label, from which its job is named. It is the same on every system, wherever `folder` moves."""
    at_the_top = folder.as_posix() == "/"  # where release 0.1 named its jobs for whole paths
    return (file if given.anchor or at_the_top else file.relative_to(folder)).as_posix()


def _add(jobs: dict[str, Job], job: Job) -> None:
    """Add it unless it is there. Unlike jobs get a folder each, even if their names differ only in letter case."""
    name, number = job.name, 1
    while name.casefold() in jobs:
        other = jobs[name.casefold()]
        if (other.labels, other.inputs, other.problem) == (job.labels, job.inputs, job.problem):
            return
        number += 1
        name = f"{job.name}_{number}"
    jobs[name.casefold()] = replace(job, folder=job.folder.with_name(name))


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
        self._splits: dict[str, list[Split]] = {}
        self.inputs = {path}
        """The files and patterns that the batch reads. `jobs` adds to them."""

    def _beside(self, name: str) -> Path:
        return (self.path.parent / Path(name).expanduser()).absolute()

    def _data_files(self, entry: Entry) -> list[str]:
        """A pattern that matches nothing stays, and fails as a job."""
        found = []
        for name in entry.data:
            self.inputs.add(pattern := self._beside(name))
            given, folder = Path(name).expanduser(), self._beside("")
            found += [_as_listed(file, given, folder) for file in matching_files(pattern)] or [name]
        return found or [""]

    def _open(self, config: str, changes: dict[str, Any]) -> ConfigFile:
        if isinstance(file := changes.get("data.file"), str):
            changes = changes | {"data.file": self._beside(file)}
        self.inputs.add(self._beside(config))
        opened = ConfigFile(self._beside(config), self._settings, changes, str(self.path))
        if opened.config.data.file:
            self.inputs.add(opened.config.data.file.expanduser())
        return opened

    def _split(self, config: Config, columns: Sequence[str]) -> list[Split]:
        """Jobs that differ only in their model or inference share one reading of the file."""
        key = digest(config.data.model_dump(), columns, config.model.family)
        if key not in self._splits:
            self._splits[key] = list(read_splits(config.data, columns, config.family))
        return self._splits[key]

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
                splits = self._split(whole, entry.split_by) if entry.split_by else [Split({}, data_hash, None)]
            jobs = []
            for only, rows_hash, table in splits:
                if only:
                    file = copy(file)
                    file.config = whole.model_copy(
                        update={"data": whole.data.model_copy(update={"only": whole.data.only | only})}
                    )
                inputs = fingerprint(file.config, rows_hash)
                rows = {"data_hash": data_hash} if table is None else {"table": table}
                jobs.append(job(only, file=file, inputs=inputs, **rows))
            return jobs
        except InputError as error:
            return [job({}, problem=str(error))]

    def jobs(self, out: Path) -> list[Job]:
        """Return the jobs, each once however often it is listed.

        A mistake in a config or a data file is the problem of its jobs.
        """
        jobs: dict[str, Job] = {}
        for entry in self.options.jobs:
            axes = entry.config, self._data_files(entry), *entry.grid.values()
            if len(jobs) + math.prod(map(len, axes)) > MAX_JOBS:
                raise InputError(f"{self.path} has more than the limit of {MAX_JOBS:,} jobs.")
            for config, data, *values in product(*axes):
                for job in self._jobs_of(entry, config, data, dict(zip(entry.grid, values, strict=True)), out):
                    _add(jobs, job)
        return list(jobs.values())
