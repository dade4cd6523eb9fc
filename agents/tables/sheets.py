"""Excel workbooks. A cell is read as its author saw it, where the stored value would mislead."""

import datetime
import io
import logging
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from agents.tables.columns import listed
from agents.tables.grids import Cells, find_header, grid_table, known_names
from agents.tables.table import MAX_BYTES, MAX_CELLS, Table, cell_text
from store import InputError


def read_workbook(path: Path, data: bytes, words: frozenset[str]) -> Table:
    """The table on the workbook's one sheet of data. Sheets of notes are skipped with a notice."""
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles and extensions that it drops
            grids = _grids(path, data)
    except InputError:
        raise
    except Exception as error:  # a damaged workbook raises whatever its zip or XML parser does
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"{path} cannot be read as an xlsx workbook ({cause}). Save it as xlsx or CSV.") from None
    known = {name: known_names(grid[find_header(grid, words)], words) for name, grid in grids.items()}
    fitting = [name for name in grids if min(known[name], 2) == min(max(known.values()), 2)]
    if len(fitting) > 1:
        raise InputError(f"{path} has several sheets of data ({listed(fitting)}). Save the one you mean on its own.")
    if len(grids) > 1:
        others = listed([name for name in grids if name not in fitting])
        logging.getLogger(__name__).warning("%s: read the sheet %r, and skipped %s.", path, fitting[0], others)
    return grid_table(path, grids[fitting[0]] if fitting else [], words)


def _grids(path: Path, data: bytes) -> dict[str, list[Cells]]:
    from openpyxl import load_workbook

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
            raise InputError(f"{path} unpacks to more than {MAX_BYTES >> 30} GiB. Split it.")
    # The first holds each formula's last result, and the second shows which cells are formulas.
    results, formulas = (load_workbook(io.BytesIO(data), read_only=True, data_only=only) for only in (True, False))
    grids, seen = {}, 0
    for sheet, source in zip(results.worksheets, formulas.worksheets, strict=True):
        if sheet.sheet_state != "visible":
            logging.getLogger(__name__).warning("%s: skipped the hidden sheet %r.", path, sheet.title)
            continue
        sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
        source.reset_dimensions()
        grid = []
        for line, (cells, written) in enumerate(zip(sheet.iter_rows(), source.iter_rows(), strict=True), 1):
            if (seen := seen + len(cells) + 1) > MAX_CELLS:
                raise InputError(f"{path} has more than {MAX_CELLS:,} cells. Split it.")
            for cell, formula in zip(cells, written, strict=True):
                if formula.data_type == "f" and cell.value is None and cell.data_type != "str":
                    raise InputError(
                        f"{path}, row {line}: the formula in {formula.coordinate} has no saved result. Open the file "
                        "in a spreadsheet and save it; if the cell is text that starts with =, format it as text."
                    )
            if (row := Cells(line, [_value(cell) for cell in cells])).filled:
                grid.append(row)
        if grid:
            grids[sheet.title] = grid
    return grids


def _value(cell: Any) -> object:
    from openpyxl.utils.escape import unescape

    value = cell.value
    if isinstance(value, str):
        text = unescape(value).encode("utf-16", "surrogatepass").decode("utf-16")
        return text.replace("\r\n", "\n") if text.strip() else None
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return str(value).removesuffix(" 00:00:00")
    if value is None or isinstance(value, bool):
        return value
    if re.fullmatch(r"0(\.0+)?%", cell.number_format):
        return cell_text(float(f"{value * 100:.15g}")) + "%"
    if isinstance(value, int):
        return str(value).zfill(len(cell.number_format)) if re.fullmatch("00+", cell.number_format) else value
    return float(f"{value:.15g}")  # a spreadsheet shows 15 digits: 0.1 + 0.2 is 0.3
