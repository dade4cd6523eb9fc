"""Traces as a Rich table of one line each, made for 80 columns."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from store.commands.output import clipped, one_line_a_row, plain, table
from store.commands.views import highlighted, matches, result_of, result_text
from store.records import UNCLASSIFIED

if TYPE_CHECKING:
    from rich.table import Table
    from rich.text import Text

    from store.trace import Trace

_LINE = 200  # characters of a text that the widest terminal could show
_LEAD = 8  # characters before a match


def trace_table(
    traces: Sequence[Trace],
    grader: str,
    baselines: Mapping[int, Trace | None],
    *,
    without: Collection[str] = (),
    search: str | None = None,
) -> Table:
    """``baselines`` holds, by trace id, the trace that it is set against. ``without`` names columns to leave out.

    With ``search``, the last column shows where that text stands, in place of the problem's start.
    """
    several = len({trace.run_id for trace in traces}) > 1
    rows = []
    for trace in traces:
        verdict = trace.verdicts.get(grader)
        row = {">id": plain(trace.id)} | ({">run": plain(trace.run_id)} if several else {})
        row["result"] = result_text(trace, grader)
        if baselines:
            row["against"] = result_text(baselines[trace.id], grader)
        row[">conf."] = plain("" if trace.confidence is None else f"{trace.confidence:.3f}")
        row["answer"] = clipped(verdict.answer if verdict else trace.ungraded_answer, 10)
        row["gold"] = clipped(trace.problem.gold, 10)
        row["class"] = clipped(_class(trace, grader), 15)
        row["reason"] = clipped(trace.error or (trace.verdict.reason if trace.verdict else None), 14)
        if search:
            row["match"] = _first_match(trace, search)
        else:
            row["problem"] = clipped(trace.problem.text or f"(id {trace.problem.source_id})", _LINE)
        rows.append(row)
    blank = [header for header in (">conf.", "class", "reason") if not any(row[header] for row in rows)]
    headers = [header for header in rows[0] if header not in blank and header.removeprefix(">") not in without]
    made = table(*headers)
    one_line_a_row(made)
    for row in rows:
        made.add_row(*(row[header] for header in headers))
    return made


def _class(trace: Trace, grader: str) -> str | None:
    if result_of(trace, grader) != "wrong":
        return None
    return trace.labels[0].error_class if trace.labels else UNCLASSIFIED


def _first_match(trace: Trace, search: str) -> Text:
    for text in filter(None, (trace.problem.text, trace.plan_shown, trace.plan, trace.completion)):
        if found := matches(text, search):
            start = max(found[0][0] - _LEAD, 0)
            return highlighted(clipped("…" * bool(start) + text[start:], _LINE), search)
    return plain("")
