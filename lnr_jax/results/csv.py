"""Tables as CSV files that are safe to open in a spreadsheet."""

import re
from pathlib import Path

import pandas as pd

_ACTIVE = re.compile(r"(?![-+]?[\d.]+$)[-=+@\t\r]")  # what a spreadsheet would run as a formula


def _inert(text: object) -> object:
    return f"'{text}" if isinstance(text, str) and _ACTIVE.match(text) else text


def write_csv(table: pd.DataFrame, path: Path) -> None:
    table = table.assign(**{name: table[name].map(_inert) for name in table.select_dtypes(exclude="number")})
    table.rename(index=_inert, columns=_inert).rename_axis([*map(_inert, table.index.names)]).to_csv(
        path, float_format="%.8g"
    )


def read_summary(folder: Path) -> pd.DataFrame:
    table = pd.read_csv(folder / "summary.csv", keep_default_na=False, na_values=[""])
    if [*table.columns[:3]] != ["parameter", "estimate", "sd"] or table["estimate"].dtype.kind not in "fi":
        raise ValueError("summary.csv has been saved again in another form. Save it with commas and decimal points")
    return table.set_index("parameter")
