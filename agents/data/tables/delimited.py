"""CSV and TSV. Every cell stays text, so leading zeros and long numbers survive."""

import csv
import io
import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from agents.data.tables.grids import HEADER_WITHIN, Cells, find_header, grid_table, known_names
from agents.data.tables.table import MAX_BYTES, Table, check_shape
from store import InputError

_DELIMITERS = ",;\t|"
_SHORT_VALUE = re.compile(r"[-+$]?[0-9][0-9.,/]*%?|[A-J]")


def read_delimited(path: Path, text: str, words: frozenset[str], *, tabs_first: bool, header: bool) -> Table:
    """The table in `text`, split on whichever delimiter gives the best header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    if declared := re.match(r'"?sep=([^"\n])"?[,;\t]*(?=\n)', text, re.IGNORECASE):  # Excel's hint
        delimiter, text = declared[1], text[declared.end() :]
    else:
        # With no header to go by, a tie goes to the character that prose is least likely to hold.
        candidates = ("\t" if tabs_first else "") + _DELIMITERS if header else "\t|;,"
        delimiter = max(candidates, key=lambda each: _fit(path, text, each, words if header else frozenset()))
    try:
        grid = list(_split(path, text, delimiter, strict=True))
        _check_quotes(path, text, grid, delimiter)
    except InputError:
        # Many tools write TSV with no quoting at all, so that a value may start with a quotation mark.
        grid = list(_split(path, text, delimiter, quoted=False)) if delimiter == "\t" else []
        if len({len(row.cells) for row in grid}) != 1:
            raise
        logging.getLogger(__name__).warning("%s has stray quotation marks, so all of them were read as text.", path)
    return grid_table(path, grid, words, delimiter, header=header)


def _check_quotes(path: Path, text: str, grid: list[Cells], delimiter: str) -> None:
    """Two stray quotation marks make valid CSV, in which one value swallows the rows between them."""
    lines = text.split("\n")
    spanning = [(row, cell) for row in grid for cell in row.cells if cell and "\n" in cell]
    doubts = []
    for row, value in spanning:
        last = row.line + value.count("\n")
        if (sure := _holds_rows(value, lines[row.line - 1 : last], len(row.cells), delimiter)) is not None:
            doubts.append((sure, row.line, last))
    if not doubts or len(doubts) * 2 < len(spanning):  # where most long values are plainly meant, the quoting is sound
        return
    sure, first, last = max(doubts, key=lambda doubt: doubt[0])
    doubt = (
        f"{path}, line {first}: a quoted value runs on to line {last}, and each of these lines looks like a row. "
        'If they are rows, put the value in quotes and write its own twice ("")'
    )
    if sure:
        raise InputError(f"{doubt}; if not, save the table as JSONL or xlsx.")
    logging.getLogger(__name__).warning("%s.", doubt)


def _holds_rows(value: str, lines: list[str], width: int, delimiter: str) -> bool | None:
    """True if the lines that a value spans are surely rows, False if they may be, and None if they are not."""
    rows = [line.split(delimiter) for line in lines if line.strip()]
    # Each swallowed row brings its delimiters into the value, though it may lack an empty last cell.
    enough = value.count(delimiter) >= (len(rows) - 1) * max(width - 2, 1) > 0
    if width < 2 or not enough or any(len(cells) < 2 or not cells[0] for cells in rows):
        return None
    worded = re.search(r"[^-\d\s.,;|]", value)  # and no mere grid of numbers
    edged = any(all(_SHORT_VALUE.fullmatch(cells[edge]) for cells in rows) for edge in (0, -1))
    if worded and (edged or delimiter == "\t"):
        return True
    prose = f"{delimiter} " in value or any(len(cells) != width for cells in rows)
    return None if prose else False


def _fit(path: Path, text: str, delimiter: str, words: frozenset[str]) -> tuple[int, bool, int]:
    """How well a delimiter fits. `csv.Sniffer` gives up on files with notes above the header, or lines of spaces."""
    top = list(islice(_split(path, text[:1_000_000], delimiter), 2 * HEADER_WITHIN))
    if not top:
        return 0, False, 0
    start = find_header(top, words)
    width = len(top[start].cells)
    return known_names(top[start], words), width > 1, sum(len(row.cells) == width for row in top[start:])


def _split(path: Path, text: str, delimiter: str, *, strict: bool = False, quoted: bool = True) -> Iterator[Cells]:
    reader = csv.reader(
        io.StringIO(text),
        delimiter=delimiter,
        strict=strict,
        skipinitialspace=delimiter != " ",
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    line = 1
    try:
        for cells in reader:
            row = Cells(line, [_cell(cell) if cell else None for cell in cells])
            if filled := row.filled:
                check_shape(path, columns=filled if strict else 0)
                yield row
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {line}: a quoted value is not closed, or has text after its closing quote. "
            'Inside quotes, write a quotation mark twice ("").'
        ) from None


def _cell(text: str) -> str | None:
    if guarded := re.fullmatch(r'="([^"]*)"', text):  # how exports keep a spreadsheet from dropping leading zeros
        text = guarded[1]
    return text if text.strip() else None
