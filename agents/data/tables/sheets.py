"""Excel workbooks. A cell is read as its author saw it."""

import datetime
import io
import logging
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

from agents.data.tables.grids import Cells, count_header_words, find_header, grid_table
from agents.data.tables.number_formats import shown_number, shown_time
from agents.data.tables.table import DataTable, check_shape, check_unpacked, listed
from store import InputError

_MAX_GAPS = 2_000_000  # cells that a sheet leaves out before a row's last, beyond 20 for each that it holds
_EITHER_MARK = re.compile(r"[-−+$€£ ]*[1-9][0-9]{0,2}[.,][0-9]{3}[ %$€£]*")  # 1,250 and 1.250


def read_workbook(path: Path, data: bytes, words: frozenset[str], *, header: bool) -> DataTable:
    """The table on the workbook's one sheet of data. Sheets of notes are skipped with a notice."""
    try:
        with warnings.catch_warnings(action="ignore"):  # openpyxl warns of styles and extensions that it drops
            grids = _grids(path, data)
    except InputError:
        raise
    except Exception as error:  # a damaged workbook raises whatever its zip or XML parser does
        cause = " ".join(str(error).split())[:100]
        raise InputError(f"{path} cannot be read as an xlsx workbook ({cause}). Save it as xlsx or CSV.") from None
    known = {name: count_header_words(grid[find_header(grid, words)], words) for name, grid in grids.items()}
    needed = min(max(known.values(), default=0), 2)  # two header words mark a sheet of data, or one if none has two
    fitting = [name for name in grids if known[name] >= needed]
    if len(fitting) > 1:
        raise InputError(f"{path} has several sheets of data ({listed(fitting)}). Save the one you mean on its own.")
    if len(grids) > 1:
        others = listed([name for name in grids if name not in fitting])
        logging.getLogger(__name__).warning("%s: read the sheet %r, and skipped %s.", path, fitting[0], others)
    return grid_table(path, grids[fitting[0]] if fitting else [], words, header=header)


def _grids(path: Path, data: bytes) -> dict[str, list[Cells]]:
    """The rows of each visible sheet that has any, by its title."""
    from openpyxl import load_workbook

    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        check_unpacked(path, len(data), sum(member.file_size for member in archive.infolist()))
    # The first holds each formula's last result, and the second shows which cells are formulas.
    results, formulas = (load_workbook(io.BytesIO(data), read_only=True, data_only=only) for only in (True, False))
    reader, grids = _SheetReader(path, len(data)), {}
    for sheet, source in zip(results.worksheets, formulas.worksheets, strict=True):
        if sheet.sheet_state != "visible":
            logging.getLogger(__name__).warning("%s: skipped the hidden sheet %r.", path, sheet.title)
        elif grid := reader.grid(sheet, source):
            grids[sheet.title] = grid
    if reader.rounded:
        logging.getLogger(__name__).warning(
            "%s: %d number(s) were read rounded, as the sheet shows them: %s. Format a cell as General to use all of "
            "its digits.",
            path,
            len(reader.rounded),
            reader.rounded[0],
        )
    if reader.ambiguous:
        logging.getLogger(__name__).warning(
            "%s: %d number(s) are stored as text that can be read in two ways: %s. A point is taken as the decimal "
            "mark, and a comma as parting thousands. If that is wrong, store them as numbers.",
            path,
            len(reader.ambiguous),
            reader.ambiguous[0],
        )
    return grids


class _SheetReader:
    """Reads a workbook's sheets, and stops as soon as they are too large together."""

    def __init__(self, path: Path, packed: int) -> None:
        self.rounded: list[str] = []
        self.ambiguous: list[str] = []
        self._path, self._packed = path, packed
        self._cells = self._gaps = self._characters = 0

    def grid(self, sheet: Any, source: Any) -> list[Cells]:
        from openpyxl.cell.read_only import EMPTY_CELL

        sheet.reset_dimensions()  # some writers state a wrong size, which would cut rows off
        source.reset_dimensions()
        grid = []
        for line, (cells, written) in enumerate(zip(sheet.iter_rows(), source.iter_rows(), strict=True), 1):
            gaps = sum(cell is EMPTY_CELL for cell in cells)
            self._cells += len(cells) - gaps
            self._gaps += gaps
            check_shape(self._path, cells=self._cells + line)
            if self._gaps > _MAX_GAPS + 20 * self._cells:
                raise InputError(
                    f"{self._path}, row {line} reaches to {cells[-1].coordinate}, over cells that are nearly all "
                    "empty. Delete the unused columns, or save the sheet as CSV."
                )
            values = [
                None if cell is EMPTY_CELL else self._value(cell, formula)
                for cell, formula in zip(cells, written, strict=True)
            ]
            if (row := Cells(line, values)).filled:
                check_shape(self._path, columns=row.filled)
                grid.append(row)
        return grid

    def _value(self, cell: Any, formula: Any) -> object:
        from openpyxl.utils.escape import unescape

        value = cell.value
        if formula.data_type == "f" and value is None and cell.data_type != "str":
            raise InputError(
                f"{self._path}, row {formula.row}: the formula in {formula.coordinate} has no saved result. Open the "
                "file in a spreadsheet and save it; if the cell is text that starts with =, format it as text."
            )
        if isinstance(value, str):
            self._characters += len(value)
            check_unpacked(self._path, self._packed, self._characters)
            text = unescape(value).encode("utf-16", "surrogatepass").decode("utf-16")  # joins escaped pairs
            if _EITHER_MARK.fullmatch(text):
                self.ambiguous.append(f"{cell.coordinate} holds {text!r}")
            return text.replace("\r\n", "\n") if text.strip() else None
        if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
            return shown_time(value, cell.number_format)
        if value is None or isinstance(value, bool):
            return value
        shown, rounded = shown_number(value, cell.number_format)
        if rounded:
            self.rounded.append(f"{cell.coordinate} holds {value:.15g} and shows {shown}")
        return shown
