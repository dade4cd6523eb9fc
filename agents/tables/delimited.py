"""CSV and TSV. Every cell stays text, so leading zeros and long numbers survive."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from agents.tables.grids import HEADER_WITHIN, Cells, find_header, grid_table, known_names
from agents.tables.table import MAX_BYTES, Table
from store import InputError

_DELIMITERS = ",;\t|"


def read_delimited(path: Path, text: str, words: frozenset[str], *, tabs_first: bool) -> Table:
    """The table in `text`, split on whichever delimiter gives the best header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    if declared := re.match(r'"?sep=([^"\n])"?[,;\t]*(?=\n)', text, re.IGNORECASE):  # Excel's hint
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = max(("\t" if tabs_first else "") + _DELIMITERS, key=lambda each: _fit(path, text, each, words))
    try:
        grid = list(_split(path, text, delimiter, strict=True))
    except InputError:
        # Many tools write TSV with no quoting at all, so that a value may start with a quotation mark.
        grid = list(_split(path, text, delimiter, quoted=False)) if delimiter == "\t" else []
        if len({len(row.cells) for row in grid}) != 1:
            raise
    return grid_table(path, grid, words, delimiter)


def _fit(path: Path, text: str, delimiter: str, words: frozenset[str]) -> tuple[int, bool, int]:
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
            row = Cells(line, [_cell(cell) for cell in cells])
            if row.filled:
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
