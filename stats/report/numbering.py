"""The numbers of a report's tables and figures: its own, in order, or those of St Sauver (2026)."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from stats.report.blocks import CONTINUED, Figure, Section, WorkedExample
from stats.tables import Table

Block = TypeVar("Block", Table, Figure)

PAPER_NUMBERS = {
    "table-formats": 2,
    "table-executors": 3,
    "table-budgets": 4,
    "table-leaks": 5,
    "table-planners": 6,
    "table-flips": 7,
    "table-failures": 8,
    "table-corruptions": 9,
    "table-compute": 10,
    "table-seeds": 11,
    "table-two-budgets": 12,
    "figure-executors": 1,
    "figure-formats": 2,
    "figure-budgets": 3,
    "figure-planners": 4,
    "figure-corruptions": 5,
    "figure-regions": 6,
    "figure-attention": 7,
    "figure-seeds": 8,
}
_OUR_OWN = ("-gaps", "-shares")  # tables that go with one of the paper's, but are not in it


def numbered(sections: Sequence[Section], *, paper: bool) -> list[Section]:
    """Put a number in the title of each table and figure. A figure's later pages keep its number."""
    counts: Counter[str] = Counter()

    def in_order(block: Block) -> Block:
        kind = _kind(block)
        if not block.title.endswith(CONTINUED):
            counts[kind] += 1
        return replace(block, title=f"{kind} {counts[kind]}. {block.title}")

    def number(block: Table | Figure | WorkedExample) -> Table | Figure | WorkedExample:
        if isinstance(block, Table):
            return as_in_paper(block) if paper else in_order(block)
        if isinstance(block, Figure):
            return as_in_paper(block) if paper else in_order(block)
        return block

    return [replace(section, blocks=list(map(number, section.blocks))) for section in sections]


def as_in_paper(block: Block) -> Block:
    """Give a table or a figure the paper's number, in its id and its title, if the paper has one like it."""
    for name, number in PAPER_NUMBERS.items():
        if block.id.startswith(name):
            kind, rest = _kind(block), block.id.removeprefix(name)
            title = block.title if rest in _OUR_OWN else f"{kind} {number}. {block.title}"
            return replace(block, id=f"{kind.lower()}-{number}{rest}", title=title)
    return block


def _kind(block: Table | Figure) -> str:
    return "Table" if isinstance(block, Table) else "Figure"
