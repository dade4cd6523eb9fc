"""From rows of cells, as in a CSV file or a sheet, to a table: the header, and lines of totals."""

import logging
import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from agents.data.tables.table import Row, Table, cell_text, check_shape, plain_name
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


def known_names(row: Cells, words: frozenset[str]) -> int:
    """How many different header words a row holds."""
    return len({plain_name(cell) for cell in row.cells if isinstance(cell, str) and len(cell) < 200} & words)


def find_header(grid: Sequence[Cells], words: frozenset[str]) -> int:
    """The index of the header: the row with the most known names, else the first about as wide as the table."""
    top = grid[:HEADER_WITHIN]
    best = max(range(len(top)), key=lambda index: known_names(top[index], words))
    known = known_names(top[best], words)
    # One known word in a row may be a datum, unless all that is above it is narrower, as a title is.
    if known > 1 or (known and all(row.filled < max(top[best].filled, 2) for row in top[:best])):
        return best
    usual = Counter(row.filled for row in reversed(top)).most_common(1)[0][0]
    return next(index for index, row in enumerate(top) if row.filled * 2 > usual)


def grid_table(
    path: Path, grid: Sequence[Cells], words: frozenset[str], delimiter: str | None = None, *, header: bool
) -> Table:
    """The table in a grid. Titles and repeated headers are skipped with a notice."""
    if not grid:
        return Table(path, (), ())
    unit = "line" if delimiter else "row"
    start = find_header(grid, words) if header else -1
    top, body = grid[start] if header else _numbers(path, grid, words), grid[start + 1 :]
    if start > 0:
        title = shorten(next(cell_text(cell) for cell in grid[0].cells if cell is not None))
        log.warning("%s: the header is on %s %d; what is above it (%s) was skipped.", path, unit, top.line, title)
    columns = _column_names(top, body)
    check_shape(path, columns=len(columns), cells=len(columns) * len(body))
    names = [cell_text(cell) for cell in top.cells if cell is not None]
    rows, repeats = [], []
    for row in body:
        if delimiter and any(cell is not None for cell in row.cells[len(top.cells) :]):
            raise InputError(
                f"{path}, line {row.line} has {len(row.cells)} cells, but {'the header on ' * header}line {top.line} "
                f"has {len(top.cells)}. Put double quotes around each value that holds {delimiter!r}."
            )
        if header and [cell for cell in row.cells if cell is not None] == names:
            repeats.append(row.line)
        else:
            rows.append(Row(row.line, {name: row.cells[i] if i < len(row.cells) else None for i, name in columns}))
    if repeats:
        log.warning("%s: skipped %d repeat(s) of the header, the first on %s %d.", path, len(repeats), unit, repeats[0])
    return Table(path, tuple(name for _, name in columns), tuple(rows), unit, delimiter)


def _numbers(path: Path, grid: Sequence[Cells], words: frozenset[str]) -> Cells:
    """A header for a grid that has none: the numbers of the columns that hold anything, from 1."""
    if known_names(grid[0], words) > 1:
        raise InputError(f"{path} starts with a header ({cell_text(grid[0].cells):.60}). Leave out --no-header.")
    used = _used(grid)
    return Cells(grid[0].line, [str(at + 1) if at in used else None for at in range(len(grid[0].cells))])


def _used(rows: Sequence[Cells]) -> set[int]:
    return {index for row in rows for index, cell in enumerate(row.cells) if cell is not None}


def _column_names(header: Cells, body: Sequence[Cells]) -> list[tuple[int, str]]:
    """(position, unique name) for every column that has a name or a value."""
    positions: dict[str, int] = {}
    copies: Counter[str] = Counter()
    for index in sorted(_used([header, *body])):
        given = cell_text(header.cells[index]) if index < len(header.cells) else ""
        name = base = " ".join(given.split()) or f"column {index + 1}"
        while name in positions:
            copies[base] += 1
            name = f"{base} ({copies[base] + 1})"
        positions[name] = index
    return [(index, name) for name, index in positions.items()]


_SUMMARY = re.compile(
    r"\W*(?:(?:grand|sub|overall)[- ]?)?"
    r"(?:totals?|sum|summary|count|mean|average|avg\.?|median|overall|accuracy|summe|gesamt(?:summe|ergebnis)?"
    r"|mittelwert|durchschnitt|totale|total général|somme|moyenne|suma|promedio|totaal|razem|итого|всего"
    r"|合计|总计|合計|平均|Σ|∑)"
    r"(?: (?:score|accuracy|correct|questions|problems|rows))?(?: ?\([^()]{0,30}\))?[\s:*=]*",  # "Count." is a task
    re.IGNORECASE,
)
_MAYBE_SUMMARY = re.compile(r"(?:total|sum|average|mean|overall|number of)(?: [^\W\d]+){1,3}:?", re.IGNORECASE)
_LABEL = re.compile(r"[^\s?？+*/]{1,20}(?: [^\s?？+*/]{1,20}){0,3}")
_NUMBER = re.compile(r"-?[0-9]{1,30}(?:\.[0-9]+)?")
_KEPT = "was kept as a problem, though %r may be a summary"

_log = logging.getLogger(__name__)


def without_summaries(table: Table, problem: str | None, label: str | None) -> Table:
    """The table less rows such as `Total`, with a notice. `problem` and `label` are its columns of texts and ids."""

    def cell(row: Row, column: str | None) -> str:
        return cell_text(row.values.get(column or ""))

    def heading(row: Row) -> str:
        text = cell(row, problem)
        counted = _NUMBER.fullmatch(text) and not _NUMBER.fullmatch(cell(table.rows[0], problem))  # the problems
        return text if text and not counted else cell(row, label) or cell(row, table.columns[0])

    def adds_up(column: str) -> bool:
        *above, total = (cell(row, column) for row in table)
        if total in above or not all(_NUMBER.fullmatch(text) for text in (*above, total)):
            return False
        whole = sum(map(float, above))
        return math.isclose(float(total), whole) or abs(float(total) - whole / len(above)) < 0.0051

    last = table.rows[-1]
    # A label has few words, asks nothing, and is not the next of a series such as q1, q2.
    shapes = [re.sub(r"\d+", "", heading(row)) for row in table.rows[-3:]]
    labelled = len(shapes) == 3 and _LABEL.fullmatch(heading(last)) and shapes[1] != shapes[2]
    summed = labelled and any(adds_up(column) for column in table.columns if column != label)
    worded = _MAYBE_SUMMARY.fullmatch(heading(last))
    found = {row.line for row in table if _SUMMARY.fullmatch(heading(row))}
    if summed and worded:
        found.add(last.line)
    elif (summed or worded) and last.line not in found:
        _log.warning(f"%s {_KEPT}.", table.where(last), heading(last))
    rest = tuple(row for row in table if row.line not in found)
    if not found or not rest:
        return table
    # In a list of words to translate or define, `total` is a word like any other.
    words = sum(cell(row, problem).isalpha() and len(cell(row, problem)) > 1 for row in rest) * 2 > len(rest)
    outcome = _KEPT if words else "was skipped: %r is a summary"
    for row in table:
        if row.line in found:
            _log.warning(f"%s {outcome}.", table.where(row), heading(row))
    return table if words else replace(table, rows=rest)
