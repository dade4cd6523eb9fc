"""What every command shares: the common options, and printing."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

Db = Annotated[
    Path | None,
    typer.Option("--db", metavar="FILE", help="The database. Default: THINKFIRST_DB, else ./thinkfirst.db."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]


# Control characters but tab and newline, lone surrogates, and the marks that reorder text.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def console(*, stderr: bool = False) -> Console:
    """A console that reads no markup and no emoji codes in strings."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def visible(text: str) -> str:
    """The text with whatever a terminal would act on spelled out, as in ``\\x1b``."""
    return _UNSAFE.sub(lambda match: ascii(match.group())[1:-1], text.replace("\r\n", "\n"))


def plain(text: object, style: str = "") -> Text:
    """Any value as Rich text in which neither markup nor terminal escapes have an effect."""
    from rich.text import Text

    return Text(visible(str(text)), style=style)


def clipped(text: str | None, width: int) -> Text:
    """A text on one line, which Rich cuts to a number of terminal cells."""
    line = plain(" ".join((text or "").split()))
    line.truncate(width, overflow="ellipsis")
    return line


def table(*headers: str, title: str | None = None) -> Table:
    """A table in the house style. A header that starts with ``>`` is a right-aligned column of figures."""
    from rich import box
    from rich.table import Table

    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True, title_justify="left")
    made.title = plain(title, "bold") if title else None
    for header in headers:
        figures = header.startswith(">")
        made.add_column(
            plain(header.removeprefix(">")), justify="right" if figures else "left", no_wrap=figures, overflow="fold"
        )
    return made


def one_line_a_row(made: Table) -> None:
    """Make a table fill the width and wrap nothing: the last column takes the room that is left, and is cut to it."""
    made.expand = True
    for column in made.columns:
        column.no_wrap = True
    made.columns[-1].ratio, made.columns[-1].overflow = 1, "ellipsis"


def notice(message: str, style: str = "dim") -> None:
    """One line on stderr."""
    console(stderr=True).print(plain(" ".join(message.splitlines()), style), soft_wrap=True)


def print_json(document: object) -> None:
    sys.stdout.write(json.dumps(document, indent=2, allow_nan=False) + "\n")


def percent(fraction: float | None) -> str:
    return "n/a" if fraction is None else f"{100 * fraction:.1f}%"


def dollars(cost_usd: float | None) -> str:
    if cost_usd is None:
        return "unknown"
    if cost_usd == 0:
        return "$0"
    if cost_usd >= 1:
        return f"${cost_usd:,.2f}"
    return f"${cost_usd:.4f}" if cost_usd >= 0.001 else f"${cost_usd:.6f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    if seconds < 100:
        return f"{seconds:.2f} s" if seconds < 10 else f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
