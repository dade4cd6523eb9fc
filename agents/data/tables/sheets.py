"""Excel workbooks. A cell is read as its author saw it."""

import datetime
import io
import logging
import re
import warnings
import zipfile
from decimal import ROUND_HALF_UP, Decimal, localcontext
from fractions import Fraction
from pathlib import Path
from typing import Any

from agents.data.tables.grids import Cells, find_header, grid_table, known_names
from agents.data.tables.table import Table, check_shape, check_unpacked, listed
from store import InputError

_DECORATION = re.compile(r'"[^"]*"|[\\_*].|\[(?![hms]+\])[^\]]*\]', re.IGNORECASE)  # text, padding, colours, locales
_TIME_PART = re.compile(r"am/pm|\[?(?:h+|m+|s+)\]?|\.0+")


def _pattern(number_format: str) -> str:
    return _DECORATION.sub("", number_format).split(";")[0].lower().strip()


def shown_number(value: float, number_format: str) -> tuple[float | str, bool]:
    """The number as shown, less currency signs and padding, and whether that differs from what is stored."""
    pattern = _pattern(number_format)
    if isinstance(value, int) and re.fullmatch("00+", pattern):
        return str(value).zfill(len(pattern)), False
    stored = value if isinstance(value, int) else float(f"{value:.15g}")  # a spreadsheet has 15 digits
    exact = Decimal(str(stored)) * (100 if "%" in pattern else 1)
    if fraction := re.search(r"[?#0] ?/ ?([?#]+|[1-9][0-9]*)", pattern):
        under = fraction[1]
        nearest = Fraction(exact).limit_denominator(10 ** len(under) - 1)
        ratio = Fraction(round(exact * int(under)), int(under)) if under.isdigit() else nearest
        return (stored, False) if ratio == exact else (str(ratio), True)
    shown = exact
    if digits := re.search(r"(?=\.?[0#?])(?:[0#?,]*[0#?])?(?:\.([0#?]*))?(,*)(e[-+])?", pattern):
        scaled = exact.scaleb(-3 * len(digits[2]))  # each comma after the digits stands for a thousand
        last = Decimal(1).scaleb((scaled.adjusted() if digits[3] else 0) - len(digits[1] or ""))
        with localcontext(prec=700):  # enough for any float
            shown = scaled.quantize(last, ROUND_HALF_UP)
    if "%" in pattern:
        return f"{shown.normalize():f}%", shown != exact
    return (stored, False) if shown == exact else (float(shown), True)


def shown_time(value: datetime.date | datetime.time | datetime.timedelta, number_format: str) -> str:
    """A time or a duration in its cell's layout, such as `3:30`. A date is written year first."""
    pattern = _pattern(number_format)
    if isinstance(value, datetime.date) or re.search("[dy]", pattern):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, datetime.time):
        seconds = value.hour * 3600 + value.minute * 60 + value.second + value.microsecond / 1e6
    else:
        seconds = value.total_seconds()

    def shown(part: str) -> str:
        if part == "am/pm":
            return " AM" if seconds % 86400 < 43200 else " PM"
        if part.startswith("."):
            return f"{seconds % 1:.{len(part) - 1}f}"[1:]
        letters = part.strip("[]")
        length, cycle = {"h": (3600, 24), "m": (60, 60), "s": (1, 60)}[letters[0]]
        count = int(seconds // length) if part.startswith("[") else int(seconds // length) % cycle
        return str((count % 12 or 12) if letters[0] == "h" and "am/pm" in pattern else count).zfill(len(letters))

    parts = [shown(part) for part in _TIME_PART.findall(pattern)]
    return "".join(f":{part}" if part.isdigit() else part for part in parts).removeprefix(":") or str(value)


_MAX_GAPS = 2_000_000  # cells that a sheet leaves out before a row's last, beyond 20 for each that it holds
_EITHER_MARK = re.compile(r"[-−+$€£ ]*[1-9][0-9]{0,2}[.,][0-9]{3}[ %$€£]*")  # 1,250 and 1.250


def read_workbook(path: Path, data: bytes, words: frozenset[str], *, header: bool) -> Table:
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
    return grid_table(path, grids[fitting[0]] if fitting else [], words, header=header)


def _grids(path: Path, data: bytes) -> dict[str, list[Cells]]:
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
            *(path, len(reader.rounded), reader.rounded[0]),
        )
    if reader.ambiguous:
        logging.getLogger(__name__).warning(
            "%s: %d number(s) are stored as text that can be read in two ways: %s. A point is taken as the decimal "
            "mark, and a comma as parting thousands. If that is wrong, store them as numbers.",
            *(path, len(reader.ambiguous), reader.ambiguous[0]),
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
            self._cells, self._gaps = self._cells + len(cells) - gaps, self._gaps + gaps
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
            text = unescape(value).encode("utf-16", "surrogatepass").decode("utf-16")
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
