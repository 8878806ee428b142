"""A batch's two tables: a row for each job, and a row for each of their parameters."""

import json
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pandas as pd

from lnr_jax.errors import listing
from lnr_jax.results.csv import read_summary
from lnr_jax.results.folder import RECORD
from lnr_jax.run.batch.jobs import Job
from lnr_jax.run.batch.outputs import JOBS, RESULTS, save_tables

__all__ = ["CONVERGED", "FAILED", "JOBS", "NOT_CONVERGED", "RESULTS", "WAITING", "BatchResult", "gather"]

CONVERGED, NOT_CONVERGED, FAILED, WAITING = "converged", "not converged", "failed", "waiting"
_FIGURES = ("method", "device", "dic", "log_likelihood", "aic", "bic")
_ESTIMATES = ["estimate", "sd", "lower", "upper"]
_SUMMARY = "summary.csv"


@dataclass(frozen=True, repr=False)
class BatchResult:
    jobs: pd.DataFrame
    """By job: its config, data, grid values and split; its `status` and any `problem`; and figures of its fit."""
    results: pd.DataFrame
    """The summaries of all the fits, each row with its job's labels and `status`."""
    folder: Path
    """Each job's fit is in the folder of its name here."""

    def count(self, status: str) -> int:
        return int((self.jobs["status"] == status).sum())

    def _other_releases(self) -> list[str]:
        if "release" not in self.jobs:
            return []
        current = version("lnr-jax")
        return [
            f"KEPT {listing(jobs.index)}: fitted by lnr_jax {release}, whose defaults and results may differ from "
            f"those of {current}. Delete a job's folder to fit it again."
            for release, jobs in self.jobs.groupby("release")
            if release != current
        ]

    def __repr__(self) -> str:
        counts = {status: self.count(status) for status in (CONVERGED, NOT_CONVERGED, FAILED, WAITING)}
        troubled = self.jobs[self.jobs["problem"] != ""]
        lines = [f"{row.status.upper()} {name}: {row.problem}" for name, row in troubled.iterrows()]
        misfits = self.jobs.index[self.jobs["fits_data"].eq(False)] if "fits_data" in self.jobs else []
        if len(misfits):
            lines.append(f"MISFIT {listing(misfits)}: the model does not reproduce the data; {JOBS} says how.")
        lines += self._other_releases()
        total = f"{len(self.jobs):,} job{'s' * (len(self.jobs) > 1)}"
        return "\n".join([*lines, f"{total}: {', '.join(f'{n:,} {status}' for status, n in counts.items() if n)}."])

    def save(self) -> None:
        save_tables(self.folder, self.jobs, self.results)


def _row(record: dict[str, Any]) -> dict[str, Any]:
    return {
        "status": CONVERGED if record["converged"] else NOT_CONVERGED,
        "problem": "; ".join(record["problems"]),
        "fits_data": record.get("fits_data"),
        "misfits": " ".join(record.get("misfits", [])),
        "warnings": " ".join(record.get("warnings", [])),
        "rows": record["data"]["rows"],
        **{name: record[name] for name in _FIGURES if name in record},
        **{name: x for name, x in record["diagnostics"].items() if name in ("min_ess_bulk", "max_r_hat")},
        "release": str(record["versions"]["lnr-jax"]),
        "seconds": round(sum(record["seconds"].values()), 1),
    }


def _awaits_fit(job: Job) -> bool:
    """Whether its folder holds no fit, or one of other inputs. A record that does not say raises an error."""
    if not (job.folder / RECORD).exists():
        return True
    inputs = json.loads((job.folder / RECORD).read_text("utf-8"))["inputs"]
    if not (inputs and isinstance(inputs, str)):
        raise ValueError
    return inputs != job.inputs


def _checked_summary(job: Job) -> pd.DataFrame:
    """A spreadsheet may have saved it with other separators or decimal marks, or a copy may have been cut short."""
    summary = read_summary(job.folder)
    ends_its_line = (job.folder / _SUMMARY).read_bytes().endswith((b"\n", b"\r"))
    if summary.empty or not ends_its_line or not set(_ESTIMATES) <= set(summary.select_dtypes("number")):
        raise ValueError
    return summary


def _outcome(job: Job, problem: str) -> tuple[dict[str, Any], pd.DataFrame | None]:
    """The job's row, and its summary if it has one. A damaged fit fails, so that nothing replaces it unasked."""
    damage = f"its {RECORD} is damaged"
    try:
        if job.problem or _awaits_fit(job):
            return {"status": FAILED if problem else WAITING, "problem": problem}, None
        record = job.record()
        if not record:
            damage = f"its {RECORD} is damaged, or a file that it lists is missing"
        row = _row(record)
        damage = f"its {_SUMMARY} is not as it was written, as happens when a spreadsheet saves it"
        return row, _checked_summary(job)
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = error.strerror if isinstance(error, OSError) else damage
        remedy = "The folder is left as it is. Restore it, or delete it to fit the job again."
        return {"status": FAILED, "problem": f"cannot read the fit in {job.folder}: {cause}. {remedy}"}, None


def gather(jobs: list[Job], problems: dict[str, str], folder: Path) -> BatchResult:
    """A fit of inputs that have since changed is left out."""
    names = pd.Index([job.name for job in jobs], name="job")
    outcomes = {job.name: _outcome(job, problems.get(job.name, job.problem)) for job in jobs}
    labels = pd.DataFrame([job.labels for job in jobs], names).fillna("")
    table = labels.join(pd.DataFrame([row for row, _ in outcomes.values()], names))
    summaries = {name: summary for name, (_, summary) in outcomes.items() if summary is not None}
    rows = pd.concat(summaries, names=["job"]).reset_index("parameter") if summaries else pd.DataFrame(index=names[:0])
    return BatchResult(table, table.loc[rows.index, [*labels, "status"]].assign(**rows), folder)
