"""A workbook's sheet as cells, in which an error or a formula with no value is text, as in a CSV file."""

import re
import zipfile
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
from python_calamine import CalamineWorkbook, CellError, SheetTypeEnum

from lnr_jax.data.options import SECONDS, Data
from lnr_jax.errors import InputError, listing, nearest


def _plain(cell: object, options: Data) -> object:
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() else cell
    if isinstance(cell, timedelta):
        return cell.total_seconds() / SECONDS[options.time_unit]
    return cell.value if isinstance(cell, CellError) else cell


def _part_of_sheet(archive: zipfile.ZipFile, name: str) -> str:
    sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
    sheet = next(sheet for sheet in sheets if sheet.get("name") == name)
    link = next(value for key, value in sheet.items() if key.endswith("}id"))
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    target = next(x.attrib["Target"] for x in links if x.get("Id") == link)
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _formulas_without_value(path: Path, name: str) -> Iterator[tuple[int, int, str]]:
    """Yield each one's row, column and text. Programs write them, and calamine reports them as empty."""
    with zipfile.ZipFile(path) as archive:
        content = archive.read(_part_of_sheet(archive, name))
    if not re.search(rb"[<:]f[ >]", content):
        return
    for cell in ElementTree.fromstring(content).iterfind(".//{*}c[{*}f]"):
        value = cell.find("{*}v")
        gave_empty_text = value is not None and cell.get("t") == "str"
        if not (gave_empty_text or cell.findtext("{*}v")):
            address, column = cell.attrib["r"], 0
            letters = address.rstrip("0123456789")
            for letter in letters:
                column = 26 * column + ord(letter) - ord("A") + 1
            yield int(address.removeprefix(letters)) - 1, column - 1, f"={cell.findtext('{*}f')}"


def read_sheet(path: Path, options: Data) -> tuple[str, pd.DataFrame]:
    """Return the name of the chosen sheet, and its cells from A1 on."""
    with CalamineWorkbook.from_path(path) as book:
        names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        if options.sheet is not None and options.sheet not in names:
            raise InputError(
                f"{path} has no sheet {options.sheet!r}. {nearest(options.sheet, names)}", ("data", "sheet")
            )
        wanted = names if options.sheet is None else [options.sheet]
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False) for name in wanted}
        filled = [name for name, sheet in sheets.items() if sheet.height] or wanted[:1]
        if len(filled) > 1:
            raise InputError(f"{path} has the sheets {listing(filled)}. Name one.", ("data", "sheet"))
        name = filled[0]
        rows = sheets[name].to_python(skip_empty_area=False, preserve_errors=True)
    cells = pd.DataFrame([[_plain(cell, options) for cell in row] for row in rows], dtype=object)
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        formulas = list(_formulas_without_value(path, name))
        height = max([len(cells), *(row + 1 for row, _, _ in formulas)])
        width = max([cells.shape[1], *(column + 1 for _, column, _ in formulas)])
        grid = cells.reindex(index=range(height), columns=range(width), fill_value="").to_numpy(object, copy=True)
        for row, column, text in formulas:
            grid[row, column] = text
        cells = pd.DataFrame(grid, dtype=object)
    return name, cells
