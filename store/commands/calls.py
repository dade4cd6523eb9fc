"""The calls of a trace whose graph made more of them than its plan and its solution."""

from __future__ import annotations

from typing import TYPE_CHECKING

from store.commands.output import dollars, duration, plain, table

if TYPE_CHECKING:
    from rich.console import RenderableType

    from store.traces import Trace


def calls_view(trace: Trace) -> list[RenderableType]:
    """A table of every call, with a star on those of the solution that was graded. Nothing, if none was discarded."""
    if all(map(trace.returned, trace.calls)):
        return []
    made = table(">call", "role", ">confidence", ">time", ">cost", "text")
    made.expand = True
    for column in made.columns:
        column.no_wrap = True
    made.columns[-1].ratio, made.columns[-1].overflow = 1, "ellipsis"
    for number, call in enumerate(trace.calls, 1):
        confidence, words = call.details.get("confidence"), " ".join(call.text.split())
        text = f"…{words[-30:]}" if call.role == "completion" and len(words) > 31 else words[:200]  # answers come last
        figures = ("" if confidence is None else f"{confidence:.3f}", duration(call.latency_s), dollars(call.cost_usd))
        made.add_row(f"{'*' * trace.returned(call)}{number}", plain(call.role), *figures, plain(text))
    return [made, plain("* The solution that was graded, and its plan.", "dim")]
