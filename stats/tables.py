"""A table as a value, and how to draw one in a terminal, as Markdown and as CSV.

The ``stats`` command and the report both build a `Table`. The report also draws one as HTML (``report/files.py``) and
as LaTeX (``report/latex.py``). All text in a table is plain, and each way of drawing escapes it as it needs to.
"""

import csv
import io
import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from string import ascii_lowercase
from typing import Any, Self

import rich.console

from stats import wording
from stats.analyses.content import LEAK_GROUPS, ContentShares, Leakage
from stats.intervals import Share
from stats.lift import Lift
from stats.records import plain_record
from stats.wording import Interval
from store.commands import output
from store.commands.output import visible
from store.spreadsheet import guard

SIGNIFICANT = "The difference is significant after Holm's adjustment."  # the flag that is written as a star
_MARKDOWN = re.compile(r"[\\`*_{}\[\]<>|#!~$&@^]|:(?=//|\w+:)|(?<=www)\.")
_CONTENT_STEPS = ("random tokens over no plan", "shuffled plan over random tokens", "real plan over shuffled plan")


@dataclass(frozen=True, slots=True)
class Cell:
    """Text with a smaller note under it. A figure also keeps its value and interval, as fractions, for CSV and JSON."""

    text: str = ""
    note: str = ""
    value: float | None = None
    interval: Interval | None = None
    tone: str = ""  # a verdict, which the page colours, or "quiet" for dim text
    flags: tuple[str, ...] = ()  # footnotes, a sentence each, for formats that show no warning or verdict
    latex_note: str | None = None  # replaces `note` in LaTeX, where run ids and the like mean nothing

    @property
    def inline(self) -> str:
        """The text and its note on one line."""
        return f"{self.text} ({self.note})" if self.note else self.text


@dataclass(frozen=True, slots=True)
class RowGroup:
    """Rows under a heading, such as one benchmark's."""

    title: str
    rows: Sequence[Sequence[Cell]]
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    """Rows of cells, with the remarks that go under them.

    A column whose name starts with ``>`` holds figures, and is aligned to the right.
    """

    id: str
    title: str
    columns: Sequence[str]
    groups: Sequence[RowGroup]
    findings: Sequence[str] = ()
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    tested: frozenset[tuple[int, ...]] = frozenset()  # the arms whose verdicts it gives, by their runs' ids
    matrix: "Table | None" = None  # the same figures, laid out as a paper would print them
    first_width: int | None = None  # in a terminal, the fewest characters that the first column may have
    wrap_last: bool = True  # in a terminal, whether words in the last column may wrap

    @classmethod
    def of(cls, columns: Sequence[str], rows: Iterable[Sequence[object]], notes: Sequence[str] = ()) -> Self:
        """Make a table with no title and one group of rows. Any value that is not a `Cell` becomes its text."""
        cells = [[value if isinstance(value, Cell) else Cell(str(value)) for value in row] for row in rows]
        return cls("", "", columns, [RowGroup("", cells)], notes=notes)

    @property
    def headers(self) -> list[str]:
        """The columns' names."""
        return [column.removeprefix(">") for column in self.columns]

    @property
    def numeric(self) -> list[bool]:
        """Which columns hold figures."""
        return [column.startswith(">") for column in self.columns]

    @cached_property
    def marks(self) -> dict[str, str]:
        """The footnote mark of each flag in the table."""
        flags: list[str] = []
        for group in self.groups:
            flags += group.flags
            for row in group.rows:
                flags += [flag for cell in row for flag in cell.flags]
        marks = {SIGNIFICANT: "*"} if SIGNIFICANT in flags else {}
        lettered = dict.fromkeys(flag for flag in flags if flag != SIGNIFICANT)
        for position, flag in enumerate(lettered):
            rounds, letter = divmod(position, 26)
            marks[flag] = ascii_lowercase[letter] * (rounds + 1)  # a to z, then aa to zz
        return marks

    def marked(self, holder: Cell | RowGroup) -> str:
        """The marks of a cell or a heading, as "*a,b"."""
        return ",".join(mark for flag, mark in self.marks.items() if flag in holder.flags).replace("*,", "*")

    def to_json(self) -> dict[str, Any]:
        """A record for each row, keyed by column."""
        rows = [
            {"group": group.title, **dict(zip(self.headers, map(_cell_record, row), strict=True))}
            for group in self.groups
            for row in group.rows
        ]
        remarks = {name: list(getattr(self, name)) for name in ("findings", "warnings", "notes")}
        return {"id": self.id, "title": self.title, "columns": self.headers, "rows": rows, **remarks}


def _cell_record(cell: Cell) -> dict[str, Any]:
    value = None if cell.value is None or math.isnan(cell.value) else cell.value
    return {"text": cell.text, "note": cell.note, "value": plain_record(value), "ci": plain_record(cell.interval)}


def number(value: float | None, write: Callable[[float], str], interval: Interval | None = None) -> Cell:
    """A cell for a figure and its interval. It is empty if the figure is None."""
    if value is None:
        return Cell()
    return Cell(write(value), wording.span(interval, write) if interval else "", value, interval)


def counted(value: int, note: str = "") -> Cell:
    """A cell for a count."""
    return Cell(f"{value:,}", note, value)


def share_cell(share: Share) -> Cell:
    """A cell for a percentage and its interval."""
    return number(share.value, wording.percent, share.ci)


def lift_cell(lift: Lift | None) -> Cell:
    """A cell for a lift in points and its interval."""
    return number(lift.difference, wording.points, lift.ci) if lift else Cell()


def withheld_cell(bounds: Interval | None, write: Callable[[float], str]) -> Cell:
    """A cell that gives bounds in place of a figure, because too many scores are missing."""
    return Cell("withheld", wording.span(bounds, write))


def leak_rows(result: Leakage) -> list[list[Cell]]:
    """For each kind of plan: n, its accuracy, the baseline's, the lift, and its points of the whole lift."""
    return [
        [
            Cell(LEAK_GROUPS[group.kind]),
            counted(group.n),
            share_cell(group.accuracy),
            share_cell(group.lift.baseline) if group.lift else Cell(),
            lift_cell(group.lift),
            number(group.contribution if group.n else None, wording.points),
        ]
        for group in result.groups
    ]


def content_rows(result: ContentShares) -> list[list[Cell]]:
    """For each part of a plan: n, its lift, and its share of the whole."""
    withheld = Cell("withheld", flags=("The plan's whole lift may be zero, so it cannot be split into shares.",))
    return [
        [
            Cell(part.name, step),
            counted(part.lift.n),
            lift_cell(part.lift),
            withheld if part.share is None else number(part.share, wording.percent, part.share_ci),
        ]
        for part, step in zip(result.parts, _CONTENT_STEPS, strict=True)
    ]


def one_line(text: str) -> str:
    """Return the text on one line, with control characters made visible."""
    return " ".join(visible(text).split())


def terminal(table: Table) -> rich.console.Group:
    """Draw each group under its title, and then the notes. A cell shows its text alone, without its note."""
    parts: list[rich.console.RenderableType] = []
    for group in table.groups:
        grid = output.table(*table.columns)
        grid.columns[0].min_width = table.first_width
        if not table.wrap_last:
            grid.columns[-1].no_wrap = True
        for row in group.rows:
            grid.add_row(*(output.plain(cell.text, "dim" if cell.tone == "quiet" else "") for cell in row))
        if group.title:
            parts += [output.plain(group.title, "bold"), grid, ""]
        else:
            parts.append(grid)
    parts += [output.plain(note, "dim") for note in table.notes]
    return rich.console.Group(*parts)


def markdown(table: Table) -> str:
    """Draw a table as GitHub Markdown, with its remarks after it. Its matrix, if it has one, comes first."""
    parts = [f"### {_escaped(table.title)}"]
    if matrix := table.matrix:
        parts += [_grid(matrix, marked=True), *(_escaped(f"({mark}) {flag}") for flag, mark in matrix.marks.items())]
    remarks = [*table.findings, *(f"Warning: {warning}" for warning in table.warnings), *table.notes]
    # A remark that starts like a list item or a heading's underline must stay a paragraph.
    plain = (re.sub(r"^(\d*)([-+=]|(?<=\d)[.)])", r"\1\\\2", _escaped(remark)) for remark in remarks)
    return "\n\n".join([*parts, _grid(table), *plain]) + "\n"


def _escaped(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))


def _grid(table: Table, *, marked: bool = False) -> str:
    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(cells)} |"

    def with_marks(text: str, holder: Cell | RowGroup) -> str:
        return _escaped(f"{text} {table.marked(holder)}" if marked else text)

    lines = [
        line(list(map(_escaped, table.headers))),
        line(["---:" if numeric else "---" for numeric in table.numeric]),
    ]
    for group in table.groups:
        title = with_marks(group.title, group)
        lines.append(line([f"**{title}**", *[""] * (len(table.columns) - 1)]))
        for row in group.rows:
            lines.append(line([with_marks(cell.inline, cell) for cell in row]))
    return "\n".join(lines)


def spreadsheet(table: Table) -> str:
    """Draw a table as CSV. Figures are unrounded fractions, and intervals and notes get columns of their own."""
    rows = [(group.title, row) for group in table.groups for row in group.rows]
    columns: dict[str, list[object]] = {"Group": [title for title, _ in rows]}
    for at, header in enumerate(table.headers):
        cells = [row[at] for _, row in rows]
        columns[header] = [cell.text if cell.value is None else cell.value for cell in cells]
        if any(cell.interval for cell in cells):
            columns[f"{header} low"] = [cell.interval[0] if cell.interval else "" for cell in cells]
            columns[f"{header} high"] = [cell.interval[1] if cell.interval else "" for cell in cells]
        if any(cell.note and not cell.interval for cell in cells):
            columns[f"{header} note"] = ["" if cell.interval else cell.note for cell in cells]
    out = io.StringIO()
    writer = csv.writer(out, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(columns)
    writer.writerows(map(_field, row) for row in zip(*columns.values(), strict=True))
    return out.getvalue()


def _field(value: object) -> object:
    return value if isinstance(value, int | float) and math.isfinite(value) else guard(visible(str(value)))
