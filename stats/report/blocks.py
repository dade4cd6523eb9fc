"""What a report is made of, whatever it is written as. All text here is plain: each writer escapes it its own way."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from string import ascii_lowercase
from typing import TYPE_CHECKING, Any, TypeVar

from stats.cells import Cell
from stats.records import plain_record

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase

T = TypeVar("T")

SIGNIFICANT = "The difference is significant after Holm's adjustment."  # the flag that is written as a star
PAGE, COLUMN = 7.0, 3.4  # the widths of a two-column page, in inches


@dataclass(frozen=True, slots=True)
class Group:
    """Rows under a heading, such as one benchmark's."""

    title: str
    rows: Sequence[Sequence[Cell]]
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReportTable:
    """A column whose header starts with ``>`` holds figures, and is set right."""

    id: str
    title: str
    columns: Sequence[str]
    groups: Sequence[Group]
    findings: Sequence[str] = ()
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()
    tested: frozenset[tuple[int, ...]] = frozenset()  # the arms whose verdicts it gives, by their runs' ids
    matrix: ReportTable | None = None  # the same figures, laid out as a paper would print them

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
        flags = dict.fromkeys(
            flag
            for group in self.groups
            for flag in (*group.flags, *(flag for row in group.rows for cell in row for flag in cell.flags))
        )
        lettered = enumerate(flag for flag in flags if flag != SIGNIFICANT)
        star = {SIGNIFICANT: "*"} if SIGNIFICANT in flags else {}
        return star | {flag: ascii_lowercase[at % 26] * (1 + at // 26) for at, flag in lettered}

    def marked(self, holder: Cell | Group) -> str:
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


@dataclass(frozen=True, slots=True)
class Figure:
    """A plot that is drawn only when it is written."""

    id: str
    title: str
    caption: str
    height: float  # inches
    draw: Callable[[FigureBase], None]
    key: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # its legend: each name, and its line's style
    width: float = PAGE


def unnumbered(title: str) -> str:
    """A title without the number that it has in St Sauver (2026), which means nothing in another paper."""
    return re.sub(r"^(Table|Figure) \d+\. ", "", title)


def pages(items: Sequence[T], size: Callable[[T], float], most: float) -> list[list[T]]:
    """The items in order, cut wherever their sizes would add up to more than `most`."""
    found: list[list[T]] = []
    for item in items:
        if not found or sum(map(size, found[-1])) + size(item) > most:
            found.append([])
        found[-1].append(item)
    return found


@dataclass(frozen=True, slots=True)
class Example:
    """One problem, and what each run made of it."""

    title: str
    problem: str
    gold: str
    plan: str | None
    attempts: Sequence[tuple[Cell, str]]  # who answered and how it went; the completion
    command: str


@dataclass(frozen=True, slots=True)
class Section:
    """One question, and the blocks that answer it."""

    id: str
    title: str
    blocks: Sequence[ReportTable | Figure | Example]
    intro: str = ""


@dataclass(frozen=True, slots=True)
class Missing:
    """A part of the paper that the runs do not support."""

    id: str
    title: str
    needs: str
    command: str


@dataclass(frozen=True, slots=True)
class Headline:
    """One line of the summary."""

    subject: str
    figure: Cell
    verdict: Cell
    sentence: str


@dataclass(frozen=True, slots=True)
class Report:
    """Everything that is written."""

    subtitle: str
    method: str
    level: str  # of its intervals, as "95%"
    tests: int  # the comparisons that Holm's adjustment is over
    headlines: Sequence[Headline]
    warnings: Sequence[str]
    sections: Sequence[Section]
    missing: Sequence[Missing]
    records: dict[str, Any] = field(default_factory=dict)  # for JSON alone

    @property
    def tables(self) -> list[ReportTable]:
        """In the page's order."""
        return [block for block in self._blocks() if isinstance(block, ReportTable)]

    @property
    def figures(self) -> list[Figure]:
        """In the page's order."""
        return [block for block in self._blocks() if isinstance(block, Figure)]

    def to_json(self) -> dict[str, Any]:
        """What ``report --json`` prints."""
        return {
            **self.records,
            "summary": [f"{headline.subject}: {headline.sentence}" for headline in self.headlines],
            "warnings": list(self.warnings),
            "tables": [table.to_json() for table in self.tables],
            "figures": [{"id": each.id, "title": each.title, "caption": each.caption} for each in self.figures],
            "missing": plain_record(self.missing),
        }

    def _blocks(self) -> Iterator[ReportTable | Figure | Example]:
        return (block for section in self.sections for block in section.blocks)
