"""The canvas of a diffusion model as it fills in, live or from a stored trace."""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from store.commands.output import console, plain, visible
from store.errors import InputError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from store.traces import Trace

MASK = "░"
_SPECIAL = re.compile(r"<\|[^|<>]+\|>|</s>|<eos>|<pad>")
_STILL_FRAMES = 6  # through a pipe
_REPLAY_S = 6.0
_SLOWEST_FRAME_S = 0.25


def canvas_view(pieces: Sequence[str | None], title: str) -> RenderableType:
    """A panel with each token's text. None is a token that is still masked; an end or padding token shows as a dot."""
    from rich.panel import Panel
    from rich.text import Text

    text = Text(overflow="fold")
    for piece in pieces:
        if piece is None:
            text.append(MASK, "dim")
        elif _SPECIAL.fullmatch(piece):
            text.append("·", "dim")
        else:
            text.append(visible(piece))
    filled = sum(piece is not None for piece in pieces)
    count = plain(f"{filled} of {len(pieces)} tokens", "dim")
    return Panel(text, title=plain(title), title_align="left", subtitle=count, subtitle_align="right")


def denoising_of(trace: Trace) -> list[tuple[str, int | None]]:
    """Each token's text, and the step that committed it (None if none did)."""
    details = trace.generation.details if trace.generation else {}
    pieces, steps = details.get("pieces"), details.get("commit_steps")
    if not pieces or not steps:
        raise InputError(
            f"Trace {trace.id} has no denoising to replay: only a diffusion model run by thinkfirst records one. "
            "Leave out --replay to read it."
        )
    return [(piece, None if step is None or step < 0 else step) for piece, step in zip(pieces, steps, strict=False)]


def replay(trace: Trace) -> None:
    """Play the denoising in a terminal. Through a pipe, print a few of its steps."""
    from rich.live import Live

    tokens = denoising_of(trace)
    steps = sorted({step for _, step in tokens if step is not None})

    def frame(done: int) -> RenderableType:
        last = steps[done - 1] if done else -1
        pieces = [piece if step is not None and step <= last else None for piece, step in tokens]
        return canvas_view(pieces, f"Step {done} of {len(steps)}")

    out = console()
    if not out.is_terminal or out.is_dumb_terminal:
        for done in sorted({-(-len(steps) * part // _STILL_FRAMES) for part in range(1, _STILL_FRAMES + 1)}):
            out.print(frame(done))
        return
    with Live(frame(0), console=out, auto_refresh=False) as live:
        for done in range(1, len(steps) + 1):
            time.sleep(min(_SLOWEST_FRAME_S, _REPLAY_S / len(steps)))
            live.update(frame(done), refresh=True)
