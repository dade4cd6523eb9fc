"""CSV and TSV. Every cell stays text, so leading zeros and long numbers survive."""

import csv
import io
import logging
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Literal

from agents.data.tables.grids import HEADER_WITHIN, Cells, count_header_words, find_header, grid_table
from agents.data.tables.table import MAX_BYTES, DataTable, check_shape
from store import InputError

_SHORT_VALUE = re.compile(r"[-+$]?[0-9][0-9.,/]*%?|[A-J]")


def read_delimited(path: Path, text: str, words: frozenset[str], *, tabs_first: bool, header: bool) -> DataTable:
    """The table in `text`, split on whichever delimiter gives the best header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
    if declared := re.match(r'"?sep=([^"\n])"?[,;\t]*(?=\n)', text, re.IGNORECASE):  # Excel's hint
        delimiter, text = declared[1], text[declared.end() :]
    elif header:
        candidates = "\t,;|" if tabs_first else ",;\t|"  # a tie goes to the first
        delimiter = max(candidates, key=lambda each: _delimiter_score(path, text, each, words))
    else:
        # With no header to go by, a tie goes to the character that prose is least likely to hold.
        delimiter = max("\t|;,", key=lambda each: _delimiter_score(path, text, each, frozenset()))
    try:
        grid = list(_split(path, text, delimiter, strict=True))
        _check_quotes(path, text, grid, delimiter)
    except InputError:
        # Many tools write TSV with no quoting at all, so that a value may start with a quotation mark.
        if delimiter != "\t":
            raise
        grid = list(_split(path, text, delimiter, quoted=False))
        if len({len(row.cells) for row in grid}) != 1:
            raise
        logging.getLogger(__name__).warning("%s has stray quotation marks, so all of them were read as text.", path)
    return grid_table(path, grid, words, delimiter, header=header)


def _check_quotes(path: Path, text: str, grid: list[Cells], delimiter: str) -> None:
    """Look for a pair of stray quotation marks. That is valid CSV, but one value swallows the rows between them."""
    lines = text.split("\n")
    spanning = [(row, cell) for row in grid for cell in row.cells if cell and "\n" in cell]
    doubts = []
    for row, value in spanning:
        last = row.line + value.count("\n")
        verdict = _holds_rows(value, lines[row.line - 1 : last], len(row.cells), delimiter)
        if verdict != "no":
            doubts.append((verdict == "surely", row.line, last))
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


def _holds_rows(value: str, lines: list[str], width: int, delimiter: str) -> Literal["surely", "maybe", "no"]:
    """Whether the lines that a quoted value spans are really rows of the table."""
    rows = [line.split(delimiter) for line in lines if line.strip()]
    if width < 2 or len(rows) < 2 or any(len(cells) < 2 or not cells[0] for cells in rows):
        return "no"
    # Each swallowed row brings its delimiters into the value, though it may lack an empty last cell.
    if value.count(delimiter) < (len(rows) - 1) * max(width - 2, 1):
        return "no"
    has_words = re.search(r"[^-\d\s.,;|]", value)  # a grid of numbers may well be one value
    start_with_ids = all(_SHORT_VALUE.fullmatch(cells[0]) for cells in rows)
    end_with_answers = all(_SHORT_VALUE.fullmatch(cells[-1]) for cells in rows)
    if has_words and (start_with_ids or end_with_answers or delimiter == "\t"):
        return "surely"
    is_prose = f"{delimiter} " in value or any(len(cells) != width for cells in rows)
    return "no" if is_prose else "maybe"


def _delimiter_score(path: Path, text: str, delimiter: str, words: frozenset[str]) -> tuple[int, bool, int]:
    """Rank a delimiter by the header words that it finds, by whether it splits at all, and by rows of equal width.

    `csv.Sniffer` gives up on files with notes above the header, or with lines of spaces.
    """
    top = list(islice(_split(path, text[:1_000_000], delimiter), 2 * HEADER_WITHIN))
    if not top:
        return 0, False, 0
    start = find_header(top, words)
    width = len(top[start].cells)
    return count_header_words(top[start], words), width > 1, sum(len(row.cells) == width for row in top[start:])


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
