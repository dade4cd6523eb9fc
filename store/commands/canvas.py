"""Showing a diffusion model's tokens: by confidence, by where they came from, and step by step."""

from __future__ import annotations

import math
import re
import time
from collections import Counter
from collections.abc import Sequence
from itertools import chain, groupby, repeat, zip_longest
from typing import TYPE_CHECKING, NamedTuple

from store.canvas import GivenPiece, Piece, TokenOrigin, origins_in
from store.commands.output import console, plain, visible
from store.errors import InputError

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text

    from store.records import Generation
    from store.trace import Trace

_STYLES = ((0.5, "underline red"), (0.9, "yellow"))  # for a token less probable than this
_SKIPPED = 8  # characters between two tokens: white space, or a character whose bytes took several tokens
_NAMED = 3  # how many of the least confident tokens a summary quotes
MASK = "░"
_SPECIAL = re.compile(r"<\|[^|<>]+\|>|</s>|<eos>|<pad>")
_STILL_FRAMES = 6  # how many steps a replay prints where it cannot animate
_REPLAY_S = 6.0
_SLOWEST_FRAME_S = 0.25


class _Mark(NamedTuple):
    """How given tokens are told apart. The brackets do it where there is no colour."""

    name: str
    opens: str
    closes: str
    style: str


_PINNED = _Mark("pinned", "⟦", "⟧", "cyan")
_KEPT = _Mark("kept", "«", "»", "blue")
_MARKS: dict[TokenOrigin | None, _Mark] = {"pinned": _PINNED, "plan": _PINNED, "kept": _KEPT}


class _Span(NamedTuple):
    """Where a token stands in a text."""

    start: int
    end: int
    confidence: float
    origin: TokenOrigin | None


def style_of(confidence: float | None) -> str:
    """A token's colour. A token that the model was sure of has none."""
    for limit, style in _STYLES:
        if confidence is not None and confidence < limit:
            return style
    return ""


def colour(text: Text, generation: Generation) -> None:
    """Colour the unsure tokens in a generation's text."""
    for span in _token_spans(text.plain, generation):
        text.stylize(style_of(span.confidence), span.start, span.end)


def with_given_marked(text: Text, generation: Generation) -> Text:
    """A generation's text, with each stretch of pinned or kept tokens in brackets."""
    marked = plain("")
    cursor = 0
    for mark, group in groupby(_token_spans(text.plain, generation), key=lambda span: _MARKS.get(span.origin)):
        if mark:
            spans = list(group)
            marked += text[cursor : spans[0].start] + _bracketed(text[spans[0].start : spans[-1].end], mark)
            cursor = spans[-1].end
    return marked + text[cursor:] if cursor else text


def in_pinned_plan(text: Text, generation: Generation, at: int) -> bool:
    """Whether a character of a generation's text belongs to a pinned plan."""
    return any(span.origin == "plan" and span.start <= at < span.end for span in _token_spans(text.plain, generation))


def given_summary(generation: Generation) -> Text | None:
    """How many tokens of a text were pinned, kept and written anew. None if it began as an empty canvas."""
    origins = origins_in(generation.details)
    if not origins:
        return None
    ends = generation.details.get("early_ends", ())
    length = generation.details.get("text_length", 0)
    return _counts([origins.get(at) for at in range(length) if at not in ends])


def _counts(origins: Sequence[TokenOrigin | None]) -> Text:
    """The number of tokens of each origin, in its own brackets, so that it also serves as a legend."""
    counts = Counter(map(_MARKS.get, origins))
    parts = [_bracketed(plain(f"{counts[mark]} {mark.name}"), mark) for mark in (_PINNED, _KEPT) if counts[mark]]
    return plain(", ").join([*parts, plain(f"{counts[None]} {'rewritten' if counts[_KEPT] else 'written'}")])


def _bracketed(text: Text, mark: _Mark) -> Text:
    bracketed = plain(mark.opens) + text + plain(mark.closes)
    bracketed.stylize_before(mark.style)
    return bracketed


def summary(generation: Generation, confidence: float) -> Text:
    """The mean confidence, then the least sure tokens. They are quoted, since a pipe shows no colours."""
    text = visible(generation.text)
    unsure = [(text[start:end], sure) for start, end, sure, _ in _token_spans(text, generation) if style_of(sure)]
    unsure.sort(key=lambda token: token[1])
    if not unsure:
        return plain(f"{confidence:.3f}")
    quoted = plain(", ").join(quoted_token(token, sure) for token, sure in unsure[:_NAMED])
    return plain(f"{confidence:.3f}; least sure: ") + quoted


def quoted_token(token: str, confidence: float | None) -> Text:
    """A token in quotes, on one line, with its confidence. One that is only white space is spelled out."""
    figure = "" if confidence is None else f" {confidence:.2f}"
    return plain(f'"{" ".join(token.split()) or ascii(token)[1:-1]}"{figure}', style_of(confidence))


def legend() -> Text:
    return plain("Confidence: ") + plain(", ").join(plain(f"under {limit}", style) for limit, style in _STYLES)


def _token_spans(text: str, generation: Generation) -> list[_Span]:
    """Where each token stands in the text, with its confidence. Those that the text does not spell are left out."""
    placed, cursor = [], 0
    details = generation.details
    origins = origins_in(details)
    tokens = zip(details.get("pieces") or (), details.get("confidences") or (), strict=False)
    for at, (piece, confidence) in enumerate(tokens):
        word = visible(piece).strip()
        while text[cursor : cursor + 1].isspace():
            cursor += 1
        if word and (start := text.find(word, cursor, cursor + _SKIPPED + len(word))) >= 0:
            cursor = start + len(word)
            placed.append(_Span(start, cursor, confidence, origins.get(at)))
    return placed


def canvas_view(pieces: Sequence[Piece], title: str, styles: Sequence[str] = ()) -> RenderableType:
    """A panel with each token's text. None is a token that is still masked; an end or padding token shows as a dot."""
    from rich.panel import Panel
    from rich.text import Text

    text = Text(overflow="fold")
    for mark, group in groupby(zip_longest(pieces, styles), key=lambda pair: _MARKS.get(_origin_of(pair[0]))):
        stretch = plain("").join(_token_text(piece, style) for piece, style in group)
        text.append(_bracketed(stretch, mark) if mark else stretch)
    origins = [_origin_of(piece) for piece in pieces if piece is not None]
    count = plain(f"{len(origins)} of {len(pieces)} tokens", "dim")
    if any(origins):
        count += plain(": ") + _counts(origins)
    return Panel(text, title=plain(title), title_align="left", subtitle=count, subtitle_align="right")


def _origin_of(piece: Piece) -> TokenOrigin | None:
    return piece.origin if isinstance(piece, GivenPiece) else None


def _token_text(piece: Piece, style: str | None) -> Text:
    if piece is None:
        return plain(MASK, "dim")
    text = piece.text if isinstance(piece, GivenPiece) else piece
    return plain("·", "dim") if _SPECIAL.fullmatch(text) else plain(text, style or "")


class _Token(NamedTuple):
    piece: str
    step: float  # the step that wrote it, counted from 1; infinity if none did
    confidence: float | None


class Denoising:
    """A stored solution's canvas after any number of its steps. Only the steps that wrote a token count."""

    def __init__(self, trace: Trace) -> None:
        details = trace.generation.details if trace.generation else {}
        confidences = chain(details.get("confidences") or (), repeat(None))
        stored = list(zip(details.get("pieces") or (), details.get("commit_steps") or (), confidences, strict=False))
        writing_steps = sorted({step for _, step, _ in stored if step is not None and step >= 0})
        numbers = {step: number for number, step in enumerate(writing_steps, 1)}
        self._tokens = [_Token(piece, numbers.get(step, math.inf), confidence) for piece, step, confidence in stored]
        self._origins = origins_in(details)
        self.steps = len(writing_steps)
        self.pieces = [token.piece for token in self._tokens]

    def after(self, done: int, *, mark_newest: bool = False) -> RenderableType:
        """The canvas after `done` steps, with unsure tokens in their colours."""
        pieces: list[Piece] = []
        styles = []
        for at, token in enumerate(self._tokens):
            if at in self._origins:
                pieces.append(GivenPiece(token.piece, self._origins[at]))
            else:
                pieces.append(token.piece if token.step <= done else None)
            style = style_of(token.confidence)
            styles.append(f"{style} reverse" if mark_newest and token.step == done else style)
        return canvas_view(pieces, f"Step {min(done, self.steps)} of {self.steps}", styles)

    def written_by(self, step: int) -> list[tuple[str, float | None]]:
        """The tokens that one step wrote, each with its confidence."""
        return [(token.piece, token.confidence) for token in self._tokens if token.step == step]


def denoising_of(trace: Trace) -> Denoising:
    """A trace's denoising, or an error if none was recorded."""
    denoising = Denoising(trace)
    if not denoising.pieces:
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
        stills = {math.ceil(denoising.steps * part / _STILL_FRAMES) for part in range(1, _STILL_FRAMES + 1)}
        for done in sorted(stills):
            out.print(denoising.after(done))
        return
    with Live(denoising.after(0), console=out, auto_refresh=False) as live:
        for done in range(1, denoising.steps + 1):
            time.sleep(frame_s(denoising.steps))
            live.update(denoising.after(done), refresh=True)


def frame_s(steps: int) -> float:
    """How long each step is shown when so many are played."""
    return min(_SLOWEST_FRAME_S, _REPLAY_S / steps)
