"""Making a table from rows of cells, as in a CSV file or a sheet: finding the header and naming the columns."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agents.data.tables.table import DataTable, Row, cell_text, check_shape, plain_name
from store import InputError
from store.display import shorten

HEADER_WITHIN = 50  # rows that are not blank

log = logging.getLogger(__name__)


class Cells(NamedTuple):
    """A row that is not blank. An empty cell is None."""

    line: int
    cells: Sequence[Any]

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count(None)


def count_header_words(row: Cells, words: frozenset[str]) -> int:
    """How many different header words a row holds."""
    return len({plain_name(cell) for cell in row.cells if isinstance(cell, str) and len(cell) < 200} & words)


def find_header(grid: Sequence[Cells], words: frozenset[str]) -> int:
    """The index of the header: the row with the most known names, else the first about as wide as the table."""
    top = grid[:HEADER_WITHIN]
    best = max(range(len(top)), key=lambda index: count_header_words(top[index], words))
    known = count_header_words(top[best], words)
    # One known word in a row may be a datum, unless all that is above it is narrower, as a title is.
    only_titles_above = all(row.filled < max(top[best].filled, 2) for row in top[:best])
    if known > 1 or (known == 1 and only_titles_above):
        return best
    usual_width = Counter(row.filled for row in reversed(top)).most_common(1)[0][0]
    return next(index for index, row in enumerate(top) if row.filled * 2 > usual_width)


def grid_table(
    path: Path, grid: Sequence[Cells], words: frozenset[str], delimiter: str | None = None, *, header: bool
) -> DataTable:
    """The table in a grid. Titles and repeated headers are skipped with a notice."""
    if not grid:
        return DataTable(path, (), ())
    unit = "line" if delimiter else "row"
    if header:
        start = find_header(grid, words)
        top, body = grid[start], grid[start + 1 :]
    else:
        start = 0
        top, body = _numbered_header(path, grid, words), grid
    if start > 0:
        title = shorten(next(cell_text(cell) for cell in grid[0].cells if cell is not None))
        log.warning("%s: the header is on %s %d; what is above it (%s) was skipped.", path, unit, top.line, title)
    columns = _column_names(top, body)
    check_shape(path, columns=len(columns), cells=len(columns) * len(body))
    names = [cell_text(cell) for cell in top.cells if cell is not None]
    rows, repeats = [], []
    for row in body:
        if delimiter and any(cell is not None for cell in row.cells[len(top.cells) :]):
            first_line = f"the header on line {top.line}" if header else f"line {top.line}"
            raise InputError(
                f"{path}, line {row.line} has {len(row.cells)} cells, but {first_line} "
                f"has {len(top.cells)}. Put double quotes around each value that holds {delimiter!r}."
            )
        if header and [cell for cell in row.cells if cell is not None] == names:
            repeats.append(row.line)
        else:
            rows.append(Row(row.line, {name: row.cells[i] if i < len(row.cells) else None for i, name in columns}))
    if repeats:
        log.warning("%s: skipped %d repeat(s) of the header, the first on %s %d.", path, len(repeats), unit, repeats[0])
    return DataTable(path, tuple(name for _, name in columns), tuple(rows), unit, delimiter)


def _numbered_header(path: Path, grid: Sequence[Cells], words: frozenset[str]) -> Cells:
    """A header for a grid that has none: the numbers of the columns that hold anything, from 1."""
    if count_header_words(grid[0], words) > 1:
        raise InputError(f"{path} starts with a header ({cell_text(grid[0].cells):.60}). Leave out --no-header.")
    used = _filled_positions(grid)
    return Cells(grid[0].line, [str(at + 1) if at in used else None for at in range(len(grid[0].cells))])


def _filled_positions(rows: Sequence[Cells]) -> set[int]:
    return {index for row in rows for index, cell in enumerate(row.cells) if cell is not None}


def _column_names(header: Cells, body: Sequence[Cells]) -> list[tuple[int, str]]:
    """(position, unique name) for every column that has a name or a value."""
    positions: dict[str, int] = {}
    copies: Counter[str] = Counter()
    for index in sorted(_filled_positions([header, *body])):
        given = cell_text(header.cells[index]) if index < len(header.cells) else ""
        name = base = " ".join(given.split()) or f"column {index + 1}"
        while name in positions:
            copies[base] += 1
            name = f"{base} ({copies[base] + 1})"
        positions[name] = index
    return [(index, name) for name, index in positions.items()]
