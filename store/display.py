"""Showing users' and models' text in a message or a notebook. It stays text, never markup or mathematics."""

from collections.abc import Iterable
from html import escape
from typing import Protocol, TypeVar

_CELL = "text-align: left; vertical-align: top"
_TEXT = "white-space: pre-wrap; overflow-wrap: anywhere; max-height: 24em; overflow-y: auto"


class Viewable(Protocol):
    def _repr_html_(self) -> str: ...


V = TypeVar("V", bound=Viewable)


class Results(list[V]):
    """A list whose members a notebook shows one under another."""

    def _repr_html_(self) -> str | None:
        return "".join(each._repr_html_() for each in self) or None


def truncate(text: str, width: int) -> str:
    """The text if it fits in `width` characters, or else its start and an ellipsis."""
    return text if len(text) <= width else text[: width - 1] + "…"


def shorten(text: str | None, width: int = 60) -> str:
    """A truncated text in quotes, with line breaks escaped, for use in a one-line message."""
    return "None" if text is None else repr(truncate(text, width))


def card(title: str, facts: Iterable[tuple[str, object]]) -> str:
    """A titled table of facts, without those that are None."""
    rows = "".join(
        f'<tr><th style="{_CELL}">{_inert(name)}</th>'
        f'<td style="{_CELL}"><div style="{_TEXT}">{_inert(value)}</div></td></tr>'
        for name, value in facts
        if value is not None
    )
    # The classes keep MathJax 2 and 3 from typesetting what stands between two dollar signs.
    return f'<div class="tex2jax_ignore mathjax_ignore"><b>{_inert(title)}</b><table>{rows}</table></div>'


def _inert(value: object) -> str:
    return escape(str(value).encode(errors="backslashreplace").decode())
