"""Figures as the cells of a table, and the rows that ``stats`` and the report both show."""

from collections.abc import Callable
from dataclasses import dataclass

from stats import wording
from stats.content import LEAK_GROUPS, ContentShares, Leakage
from stats.intervals import Share
from stats.lift import Lift
from stats.wording import Interval

_CONTENT_STEPS = ("random tokens over no plan", "shuffled plan over random tokens", "real plan over shuffled plan")


@dataclass(frozen=True, slots=True)
class Cell:
    """Text with a smaller note under it. A figure also keeps its value and interval, as fractions, for CSV and JSON."""

    text: str = ""
    note: str = ""
    value: float | None = None
    interval: Interval | None = None
    tone: str = ""  # a verdict, which the page colours
    flags: tuple[str, ...] = ()  # what qualifies it, a sentence each: footnotes, where no warning or verdict is shown
    printed: str | None = None  # its note in a paper, where `note` holds what only the workbench needs

    @property
    def inline(self) -> str:
        """The text and its note on one line."""
        return f"{self.text} ({self.note})" if self.note else self.text


def number(value: float | None, write: Callable[[float], str], interval: Interval | None = None) -> Cell:
    """A figure over its interval; empty where there is no figure."""
    if value is None:
        return Cell()
    return Cell(write(value), wording.span(interval, write) if interval else "", value, interval)


def counted(value: int, note: str = "") -> Cell:
    """A count."""
    return Cell(f"{value:,}", note, value)


def share_cell(share: Share) -> Cell:
    """A percentage over its interval."""
    return number(share.value, wording.percent, share.ci)


def lift_cell(lift: Lift | None) -> Cell:
    """A lift in points over its interval."""
    return number(lift.difference, wording.points, lift.ci) if lift else Cell()


def withheld_cell(bounds: Interval | None, write: Callable[[float], str]) -> Cell:
    """What stands for a figure that missing scores leave open: no value, over its bounds."""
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
