"""The calls that a trace's graph made: as a table, or each in full."""

from __future__ import annotations

from typing import TYPE_CHECKING

from store.commands.confidence import colour
from store.commands.output import dollars, duration, one_line_a_row, plain, table
from store.commands.searching import panel
from store.settings import show

if TYPE_CHECKING:
    from rich.console import RenderableType

    from store.records import Generation
    from store.trace import Trace


def calls_view(trace: Trace) -> list[RenderableType]:
    """A table of every call, with a star on those of the solution that was graded. Nothing, if none was discarded."""
    if all(map(trace.returned, trace.calls)):
        return []
    made = table(">call", "role", ">confidence", ">time", ">cost", "text")
    one_line_a_row(made)
    for number, call in enumerate(trace.calls, 1):
        confidence, words = call.details.get("confidence"), " ".join(call.text.split())
        text = f"…{words[-30:]}" if call.role == "completion" and len(words) > 31 else words[:200]  # answers come last
        figures = ("" if confidence is None else f"{confidence:.3f}", duration(call.latency_s), dollars(call.cost_usd))
        made.add_row(f"{'*' * trace.returned(call)}{number}", plain(call.role), *figures, plain(text))
    return [made, plain("* The solution that was graded, and its plan.", "dim")]


def call_panels(trace: Trace, search: str | None = None, *, prompts: bool = False) -> list[RenderableType]:
    """Every call in its order, with its text, its figures and whether the graph returned it."""
    parts: list[RenderableType] = []
    for number, call in enumerate(trace.calls, 1):
        title = f"Call {number} of {len(trace.calls)}"
        if prompts:
            parts.append(panel(plain(call.prompt or "It was not stored.", "dim"), f"{title}: prompt", search=search))
        text, returned = plain(call.text.strip("\n")), trace.returned(call)
        colour(text, call)
        title += f": {call.role}, {'returned' if returned else 'not returned'}"
        parts += [panel(text, title, "cyan" if returned else "dim", search), plain(_figures(call, trace), "dim")]
    return parts or [plain("The trace has no calls.", "dim")]


def _figures(call: Generation, trace: Trace) -> str:
    """Its model, the settings that tell it from the other calls in its role, and what it took."""
    alike = [other.settings for other in trace.calls if other.role == call.role]
    own = [f"{key}={show(value)}" for key, value in call.settings.items() if any(value != o.get(key) for o in alike)]
    confidence = call.details.get("confidence")
    said = [call.model.get("model"), *own, confidence is not None and f"confidence {confidence:.3f}"]
    said += [call.output_tokens and f"{call.output_tokens} tokens", call.stop_reason == "length" and "cut off"]
    said += [f"time {duration(call.latency_s)}", f"cost {dollars(call.cost_usd)}"]
    return ", ".join(map(str, filter(None, said)))
