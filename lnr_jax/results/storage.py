"""A fit's folder: writing it, and opening it again."""

import json
import re
import time
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from lnr_jax.errors import InputError
from lnr_jax.files import replacing
from lnr_jax.results.csv import read_summary, write_csv
from lnr_jax.results.folder import RECORD, claimed, staged
from lnr_jax.results.result import Result

FORMAT_VERSION = 1


def write_record(path: Path, record: dict[str, Any]) -> None:
    path.write_text(json.dumps(record, indent=2, ensure_ascii=False) + "\n", "utf-8")


def save(fit: Result, folder: Path, page: str | None, seconds: dict[str, float], *, overwrite: bool) -> None:
    began = time.perf_counter()
    with staged(folder, overwrite=overwrite) as stage:
        write_csv(fit.summary(), stage / "summary.csv")
        for title, table in fit.tables().items():
            grouping = title == "person" or title in fit.run["groupings"]
            write_csv(table, stage / ("per_" * grouping + re.sub(r"\W", "_", title) + ".csv"))
        if len(lags := fit.autocorrelation()):
            write_csv(lags, stage / "autocorrelation.csv")
        # By way of memory, since HDF5 can crash the process when a disk fills up under it.
        (stage / "posterior.nc").write_bytes(fit.posterior.to_netcdf(engine="h5netcdf"))
        if page:
            (stage / "report.html").write_text(page, "utf-8")
        record = fit.run | {
            "format_version": FORMAT_VERSION,
            "seconds": fit.run["seconds"] | seconds | {"writing": round(time.perf_counter() - began, 3)},
            "files": sorted(file.name for file in stage.iterdir()),
        }
        write_record(stage / RECORD, record)


def add_report(folder: Path, page: str) -> None:
    """The record lists it, so that a later fit into this folder takes it away."""
    with claimed(folder):
        record = json.loads((folder / RECORD).read_text("utf-8"))
        with replacing(folder / "report.html") as draft:
            draft.write_text(page, "utf-8")
        with replacing(folder / RECORD) as draft:
            write_record(draft, record | {"files": sorted({*record["files"], "report.html"})})


def read(folder: Path) -> tuple[xr.DataTree, dict[str, Any], pd.DataFrame]:
    try:
        run = json.loads((folder / RECORD).read_text("utf-8"))
        if run["format_version"] > FORMAT_VERSION:
            raise ValueError(f"its format, {run['format_version']}, needs a newer release of lnr_jax")
        return xr.load_datatree(folder / "posterior.nc", engine="h5netcdf"), run, read_summary(folder)
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"cannot open {folder} as a fit: {error}.") from None
