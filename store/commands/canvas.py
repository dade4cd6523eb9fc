"""The canvas of a diffusion model as it fills in, and how probable each token was."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Sequence
from itertools import chain, repeat, zip_longest
from typing import TYPE_CHECKING

from store.commands.output import console, plain, visible
from store.errors import InputError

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


if TYPE_CHECKING:
    from rich.console import RenderableType

    from store.trace import Trace

MASK = "░"
_SPECIAL = re.compile(r"<\|[^|<>]+\|>|</s>|<eos>|<pad>")
_STILL_FRAMES = 6  # through a pipe
_REPLAY_S = 6.0
_SLOWEST_FRAME_S = 0.25


def canvas_view(pieces: Sequence[str | None], title: str, styles: Sequence[str] = ()) -> RenderableType:
    """A panel with each token's text. None is a token that is still masked; an end or padding token shows as a dot."""
    from rich.panel import Panel
    from rich.text import Text

    text = Text(overflow="fold")
    for piece, style in zip_longest(pieces, styles):
        if piece is None:
            text.append(MASK, "dim")
        elif _SPECIAL.fullmatch(piece):
            text.append("·", "dim")
        else:
            text.append(visible(piece), style)
    filled = sum(piece is not None for piece in pieces)
    count = plain(f"{filled} of {len(pieces)} tokens", "dim")
    return Panel(text, title=plain(title), title_align="left", subtitle=count, subtitle_align="right")


class Denoising:
    """A stored solution's canvas after any number of its steps. Only the steps that wrote a token count."""

    def __init__(self, trace: Trace) -> None:
        details = trace.generation.details if trace.generation else {}
        stored = zip(details.get("pieces") or (), details.get("commit_steps") or (), strict=False)
        tokens = [(piece, None if step is None or step < 0 else step) for piece, step in stored]
        numbers = {step: at for at, step in enumerate(sorted({step for _, step in tokens if step is not None}), 1)}
        confidences = chain(details.get("confidences") or (), repeat(None))
        self.steps = len(numbers)
        self.pieces: list[str] = [piece for piece, _ in tokens]
        self._tokens = [(piece, numbers.get(step, math.inf), next(confidences)) for piece, step in tokens]

    def after(self, done: int, *, mark_newest: bool = False) -> RenderableType:
        """The canvas, with unsure tokens in their colours."""
        pieces = [piece if step <= done else None for piece, step, _ in self._tokens]
        styles = [style_of(sure) + " reverse" * (mark_newest and step == done) for _, step, sure in self._tokens]
        return canvas_view(pieces, f"Step {min(done, self.steps)} of {self.steps}", styles)

    def written_by(self, number: int) -> list[tuple[str, float | None]]:
        """The tokens of one step, each with its confidence."""
        return [(piece, sure) for piece, step, sure in self._tokens if step == number]


def denoising_of(trace: Trace) -> Denoising:
    if not (denoising := Denoising(trace)).pieces:
        raise InputError(
            f"Trace {trace.id} has no denoising to replay: only a diffusion model run by thinkfirst records one. "
            "Leave out --replay to read it."
        )
    return denoising


def replay(trace: Trace) -> None:
    """Play the denoising in a terminal. Through a pipe, print a few of its steps."""
    from rich.live import Live

    denoising, out = denoising_of(trace), console()
    if not out.is_terminal or out.is_dumb_terminal:
        for done in sorted({-(-denoising.steps * part // _STILL_FRAMES) for part in range(1, _STILL_FRAMES + 1)}):
            out.print(denoising.after(done))
        return
    with Live(denoising.after(0), console=out, auto_refresh=False) as live:
        for done in range(1, denoising.steps + 1):
            time.sleep(frame_s(denoising.steps))
            live.update(denoising.after(done), refresh=True)


def frame_s(steps: int) -> float:
    """How long each step is shown when so many are played."""
    return min(_SLOWEST_FRAME_S, _REPLAY_S / steps)
