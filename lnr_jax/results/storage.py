"""A fit's folder: writing it, and opening it again."""

import json
import re
import time
from collections.abc import Callable, Iterable
from itertools import count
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
_NAME_BYTES = 100
_REQUIRED = {"format_version", "config", "converged", "method", "groupings", "per_unit", "versions"}


def write_record(path: Path, record: dict[str, Any]) -> None:
    path.write_text(json.dumps(record, indent=2, ensure_ascii=False) + "\n", "utf-8")


def inputs_of(run: dict[str, Any]) -> list[Path]:
    file = run["config"].get("data", {}).get("file")
    return [Path(file)] if file else []


def _file_names(titles: Iterable[str], groupings: set[str]) -> dict[str, str]:
    """Give each table a name that is short, and unlike the others' even where letter case does not count."""
    names: dict[str, str] = {}
    for title in sorted(titles, key=lambda title: (title != "person", not title.isidentifier(), title)):
        stem = re.sub(r"\W", "_", title).encode()[:_NAME_BYTES].decode(errors="ignore")
        stem = f"per_{stem}" if title in groupings else stem
        taken = {name.casefold() for name in names.values()}
        choices = (f"{stem}.csv" if number == 1 else f"{stem}_{number}.csv" for number in count(1))
        names[title] = next(name for name in choices if name.casefold() not in taken)
    return names


def save(fit: Result, folder: Path, page: str | None, seconds: dict[str, float], *, overwrite: bool) -> None:
    began = time.perf_counter()
    with staged(folder, inputs_of(fit.run), overwrite=overwrite) as stage:
        write_csv(fit.summary(), stage / "summary.csv")
        tables = fit.tables()
        for title, name in _file_names(tables, {"person", *fit.run["groupings"]}).items():
            write_csv(tables[title], stage / name)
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


def add_report(folder: Path, page: str, is_ours: Callable[[Path], bool]) -> None:
    """The record lists it, so that a later fit into this folder takes it away."""
    with claimed(folder):
        record = json.loads((folder / RECORD).read_text("utf-8"))
        if (folder / "report.html").exists() and not is_ours(folder / "report.html"):
            raise InputError(f"{folder / 'report.html'} exists, and is not a report. Move it, or choose an --out.")
        with replacing(folder / "report.html") as draft:
            draft.write_text(page, "utf-8")
        with replacing(folder / RECORD) as draft:
            write_record(draft, record | {"files": sorted({*record["files"], "report.html"})})


def read(folder: Path) -> tuple[xr.DataTree, dict[str, Any], pd.DataFrame]:
    try:
        run = json.loads((folder / RECORD).read_text("utf-8"))
        if isinstance(run, dict) and run.get("format_version", 0) > FORMAT_VERSION:
            raise ValueError(f"its format, {run['format_version']}, needs a newer release of lnr_jax")
        if not (isinstance(run, dict) and run.keys() >= _REQUIRED and isinstance(run["config"], dict)):
            raise ValueError(f"its {RECORD} is not the record of a fit")
        return xr.load_datatree(folder / "posterior.nc", engine="h5netcdf"), run, read_summary(folder)
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"cannot open {folder} as a fit: {error}.") from None
