"""Showing how probable each token was at the step that wrote it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from store.commands.output import plain, visible

if TYPE_CHECKING:
    from rich.text import Text

    from store.records import Generation

_STYLES = ((0.5, "underline red"), (0.9, "yellow"))  # for a token less probable than this
_SKIPPED = 8  # characters between two tokens: white space, or a character whose bytes took several tokens
_NAMED = 3


def style_of(confidence: float | None) -> str:
    """A token's colour; none for one that the model was sure of."""
    return next((style for limit, style in _STYLES if confidence is not None and confidence < limit), "")


def colour(text: Text, generation: Generation) -> None:
    """Colour the unsure tokens in a generation's text."""
    for start, end, confidence in _placed(text.plain, generation):
        text.stylize(style_of(confidence), start, end)


def summary(generation: Generation, confidence: float) -> Text:
    """The mean, then the least sure tokens in their colours, which is both a key and what a pipe shows."""
    shown = visible(generation.text)
    unsure = sorted((each for each in _placed(shown, generation) if style_of(each[2])), key=lambda each: each[2])
    line = plain(f"{confidence:.3f}" + "; least sure:" * bool(unsure))
    for at, (start, end, sureness) in enumerate(unsure[:_NAMED]):
        line += plain(", " if at else " ") + named(shown[start:end], sureness)
    return line


def named(token: str, confidence: float | None) -> Text:
    """A token in quotes, on one line, with its confidence. One that is only white space is spelled out."""
    figure = "" if confidence is None else f" {confidence:.2f}"
    return plain(f'"{" ".join(token.split()) or ascii(token)[1:-1]}"{figure}', style_of(confidence))


def legend() -> Text:
    return plain("Confidence: ") + plain(", ").join(plain(f"under {limit}", style) for limit, style in _STYLES)


def _placed(text: str, generation: Generation) -> list[tuple[int, int, float]]:
    """Where each token stands in the text, with its confidence. Those that the text does not spell are left out."""
    placed, cursor = [], 0
    details = generation.details
    for piece, confidence in zip(details.get("pieces") or (), details.get("confidences") or (), strict=False):
        word = visible(piece).strip()
        while text[cursor : cursor + 1].isspace():
            cursor += 1
        if word and (start := text.find(word, cursor, cursor + _SKIPPED + len(word))) >= 0:
            cursor = start + len(word)
            placed.append((start, cursor, confidence))
    return placed
