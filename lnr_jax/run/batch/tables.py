"""A batch's two tables: a row for each job, and a row for each of their parameters."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from lnr_jax.errors import listing
from lnr_jax.files import replacing
from lnr_jax.results.csv import read_summary, write_csv
from lnr_jax.run.batch.jobs import Job

JOBS, RESULTS = "jobs.csv", "results.csv"
CONVERGED, NOT_CONVERGED, FAILED, WAITING = "converged", "not converged", "failed", "waiting"
_FIGURES = ("method", "device", "dic", "log_likelihood", "aic", "bic")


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

    def __repr__(self) -> str:
        counts = {status: self.count(status) for status in (CONVERGED, NOT_CONVERGED, FAILED, WAITING)}
        troubled = self.jobs[self.jobs["problem"] != ""]
        lines = [f"{row.status.upper()} {name}: {row.problem}" for name, row in troubled.iterrows()]
        misfits = self.jobs.index[self.jobs["fits_data"].eq(False)] if "fits_data" in self.jobs else []
        if len(misfits):
            lines.append(f"MISFIT {listing(misfits)}: the model does not reproduce the data; {JOBS} says how.")
        total = f"{len(self.jobs):,} job{'s' * (len(self.jobs) > 1)}"
        return "\n".join([*lines, f"{total}: {', '.join(f'{n:,} {status}' for status, n in counts.items() if n)}."])

    def save(self) -> None:
        for name, table in ((RESULTS, self.results), (JOBS, self.jobs)):
            with replacing(self.folder / name) as draft:
                write_csv(table, draft)


def _row(record: dict[str, Any], problem: str) -> dict[str, Any]:
    if not record:
        return {"status": FAILED if problem else WAITING, "problem": problem}
    return {
        "status": CONVERGED if record["converged"] else NOT_CONVERGED,
        "problem": "; ".join(record["problems"]),
        "fits_data": record.get("fits_data"),
        "misfits": " ".join(record.get("misfits", [])),
        "warnings": " ".join(record.get("warnings", [])),
        "rows": record["data"]["rows"],
        **{name: record[name] for name in _FIGURES if name in record},
        **{name: x for name, x in record["diagnostics"].items() if name in ("min_ess_bulk", "max_r_hat")},
        "release": record["versions"]["lnr-jax"],
        "seconds": round(sum(record["seconds"].values()), 1),
    }


def gather(jobs: list[Job], problems: dict[str, str], folder: Path) -> BatchResult:
    """A fit of inputs that have since changed is left out."""
    records, names = [job.record() for job in jobs], pd.Index([job.name for job in jobs], name="job")
    labels = pd.DataFrame([job.labels for job in jobs], names).fillna("")
    table = labels.join(pd.DataFrame(map(_row, records, (problems.get(name, "") for name in names)), names))
    summaries = {job.name: read_summary(job.folder) for job, record in zip(jobs, records, strict=True) if record}
    rows = pd.concat(summaries, names=["job"]).reset_index("parameter") if summaries else pd.DataFrame(index=names[:0])
    return BatchResult(table, table.loc[rows.index, [*labels, "status"]].assign(**rows), folder)
