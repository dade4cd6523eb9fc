"""Texts in panels, with the places of a searched text marked."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from store.commands.output import plain, visible

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text

MATCH = "bold reverse magenta"


def matches(text: str, search: str) -> list[tuple[int, int]]:
    """Where a text stands in another, in any letter case, as the filter finds it."""
    origins = [at for at, letter in enumerate(text) for _ in letter.casefold()]  # ß folds to two letters
    found = re.finditer(re.escape(search.casefold()), text.casefold())
    return [(origins[match.start()], origins[match.end() - 1] + 1) for match in found]


def highlighted(text: Text, search: str | None) -> Text:
    for span in matches(text.plain, visible(search)) if search else ():
        text.stylize(MATCH, *span)
    return text


def panel(text: Text, title: str, colour: str = "dim", search: str | None = None) -> RenderableType:
    from rich.panel import Panel

    text.overflow = "fold"
    return Panel(highlighted(text, search), title=plain(title, "not dim"), title_align="left", border_style=colour)
