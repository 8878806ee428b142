"""Keeping a batch's outputs apart from its inputs, and from files that it did not write."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from lnr_jax.data.formats import hash_file
from lnr_jax.data.sources import matching_files
from lnr_jax.errors import InputError
from lnr_jax.files import replacing
from lnr_jax.results.csv import write_csv
from lnr_jax.run.batch.jobs import Job

JOBS, RESULTS = "jobs.csv", "results.csv"
_MARK = ".lnr-jax-batch"  # holds the hashes of the tables that a batch wrote
_HEADER = b"job,config,data,"
_IN_A_FIT = ("summary.csv", "per_person.csv", "per_item.csv", "run.json", "posterior.nc", "report.html")


def _is_ours(table: Path) -> bool:
    mark = table.with_name(_MARK)
    if not mark.exists():
        return False
    hashes = mark.read_bytes().split()
    if not hashes:  # release 0.2 left the mark empty
        with table.open("rb") as file:
            return file.read(len(_HEADER)) == _HEADER
    return hash_file(table).encode() in hashes


def refuse_other_tables(out: Path) -> None:
    for table in (out / JOBS, out / RESULTS):
        if table.exists() and not _is_ours(table):
            raise InputError(
                f"{table} exists, and no batch wrote it as it now is. Move it away, or choose another folder."
            )


def save_tables(out: Path, jobs: pd.DataFrame, results: pd.DataFrame) -> None:
    refuse_other_tables(out)
    with replacing(out / JOBS) as jobs_draft, replacing(out / RESULTS) as results_draft:
        write_csv(jobs, jobs_draft)
        write_csv(results, results_draft)
        # The mark goes first and knows the earlier tables too, so that a kill between the steps does no harm.
        tables = [file for file in (out / JOBS, out / RESULTS, jobs_draft, results_draft) if file.exists()]
        with replacing(out / _MARK) as mark:
            mark.write_text("\n".join(map(hash_file, tables)), "utf-8")


def _spelling(path: Path) -> str:
    """The same for two paths that may be one file, through a link or on a system that ignores letter case."""
    return path.resolve().as_posix().casefold()


def refuse_inputs_among_outputs(inputs: Iterable[Path], jobs: Sequence[Job], out: Path) -> None:
    """Refuse any input, a file or a pattern, that the batch would write to.

    A pattern is refused even before the output that it would match exists.
    """
    folders = {_spelling(job.folder) for job in jobs}
    files = {_spelling(file) for file in (out / JOBS, out / RESULTS, *(job.log for job in jobs))}
    outputs = sorted(files) + [f"{folder}/{name}" for folder in folders for name in _IN_A_FIT]
    for source in inputs:
        found = matching_files(source)
        if found != [source]:
            pattern = re.compile(re.escape(_spelling(source)).replace(r"\*", "[^/]*"))
            output = next(filter(pattern.fullmatch, outputs), None)
            if output:
                raise InputError(
                    f"{source} would match the batch's own {Path(output).name}, under {out}. Narrow the pattern, or "
                    "choose another folder for the results."
                )
        for file in found:
            spelling = _spelling(file)
            if spelling in files or spelling.rpartition("/")[0] in folders:
                raise InputError(
                    f"{file} is an input of the batch, which could replace it. Copy it out of {out}, or choose "
                    "another folder for the results."
                )
