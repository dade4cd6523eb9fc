"""The parts of a report, before it is written in any format. All text here is plain: each writer escapes it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from stats.tables import Cell, Table

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase

T = TypeVar("T")

PAGE, COLUMN = 7.0, 3.4  # the widths of a two-column page, in inches
CONTINUED = " (continued)"  # ends the title of a figure's later pages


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
    """A title without its number in the report, which means nothing in another document."""
    return re.sub(r"^(Table|Figure) \d+\. ", "", title)


def split_into_pages(items: Sequence[T], size: Callable[[T], float], most: float) -> list[list[T]]:
    """Split the items, in order, into pages whose sizes add up to at most `most`."""
    found: list[list[T]] = []
    for item in items:
        if not found or sum(map(size, found[-1])) + size(item) > most:
            found.append([])
        found[-1].append(item)
    return found


@dataclass(frozen=True, slots=True)
class WorkedExample:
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
    blocks: Sequence[Table | Figure | WorkedExample]
    intro: str = ""


@dataclass(frozen=True, slots=True)
class Headline:
    """One line of the summary."""

    subject: str
    figure: Cell
    verdict: Cell
    sentence: str


@dataclass(frozen=True, slots=True)
class Report:
    """A whole report, ready to be written in any format."""

    subtitle: str
    method: str
    level: str  # of its intervals, as "95%"
    adjustment: str  # which comparisons Holm's adjustment is over, in words
    headlines: Sequence[Headline]
    warnings: Sequence[str]
    sections: Sequence[Section]
    records: dict[str, Any] = field(default_factory=dict)  # for JSON alone

    @property
    def tables(self) -> list[Table]:
        """Every table, in the page's order."""
        return [block for block in self._blocks() if isinstance(block, Table)]

    @property
    def figures(self) -> list[Figure]:
        """Every figure, in the page's order."""
        return [block for block in self._blocks() if isinstance(block, Figure)]

    def to_json(self) -> dict[str, Any]:
        """What ``report --json`` prints."""
        return {
            **self.records,
            "summary": [f"{headline.subject}: {headline.sentence}" for headline in self.headlines],
            "warnings": list(self.warnings),
            "tables": [table.to_json() for table in self.tables],
            "figures": [{"id": each.id, "title": each.title, "caption": each.caption} for each in self.figures],
            "missing": [],  # a documented key, which no report fills
        }

    def _blocks(self) -> Iterator[Table | Figure | WorkedExample]:
        return (block for section in self.sections for block in section.blocks)
