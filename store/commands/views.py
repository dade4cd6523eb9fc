"""Drawing traces with Rich: one alone, two side by side, the calls of one, or many in a table."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from store.commands import canvas
from store.commands.output import clipped, console, dollars, duration, one_line_a_row, plain, table, visible
from store.commands.run_table import ROLES, model_name
from store.records import UNCLASSIFIED
from store.settings import SINGLE, show

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.table import Table
    from rich.text import Text

    from store.records import Generation, Run, Verdict
    from store.trace import Trace

MATCH = "bold reverse magenta"  # the style of a searched text
_STYLES = {"right": "green", "wrong": "red", "error": "yellow", "ungraded": "dim"}
_REPEATED_TOKEN = re.compile(r"(<\|\w{1,30}\|>)\1++")  # imported texts keep the end tokens that fill their canvas
_LEAKS = {"true": "the plan holds the gold", "false-positive": "the plan holds the gold, as the problem does"}
_LINE = 200  # characters of a text that the widest terminal could show
_LEAD = 8  # characters shown before a match


# One trace, alone or beside another


def print_trace(trace: Trace, run: Run) -> None:
    console().print(trace_view(trace, run))


def trace_view(trace: Trace, run: Run, search: str | None = None) -> RenderableType:
    """The problem, the plan, the solution with its answer marked, the verdicts, and what it all cost."""
    from rich.console import Group

    texts = (problem_panel(trace, search), *_plan_panels(trace, search), _solution_panel(trace, search))
    return Group(*texts, *calls_view(trace), _facts(trace, run))


def pair_view(trace: Trace, run: Run, other: Trace, other_run: Run, search: str | None = None) -> RenderableType:
    """One problem under two runs, side by side."""
    from rich.console import Group

    both = (trace, other)
    rows = []
    if trace.plan is not None or other.plan is not None:
        rows.append([Group(*_plan_panels(each, search) or [panel(plain("None", "dim"), "Plan")]) for each in both])
    solutions = [_solution_panel(each, search) for each in both]
    grid = side_by_side((run, other_run), *rows, solutions, [_facts(trace, run), _facts(other, other_run)])
    parts = [problem_panel(trace, search), grid]
    if trace.correct is not None and other.correct is not None:
        outcome = {
            (True, True): "Both are right.",
            (True, False): f"Fixed: right in run {run.id}, wrong in run {other_run.id}.",
            (False, True): f"Broken: wrong in run {run.id}, right in run {other_run.id}.",
            (False, False): "Both are wrong.",
        }
        parts += [plain(""), plain(outcome[trace.correct, other.correct], "bold")]
    return Group(*parts)


def side_by_side(runs: Sequence[Run], *rows: Iterable[RenderableType]) -> RenderableType:
    """Equal columns, each under the name of its run."""
    from rich.table import Table

    grid = Table.grid(expand=True, padding=(0, 1))
    for _ in runs:
        grid.add_column(ratio=1, overflow="fold")
    grid.add_row(*(plain(f"Run {run.id}: {run.name}", "bold") for run in runs))
    for row in rows:
        grid.add_row(*row)
    return grid


def differences_line(run: Run, other: Run) -> list[Text]:
    """A warning, if more than their plans differs between two runs."""
    from store.filters import other_differences

    found = ", ".join(other_differences(run, other))
    return [plain(f"Plans aside, runs {run.id} and {other.id} differ in {found}.", "yellow")] if found else []


def problem_panel(trace: Trace, search: str | None = None) -> RenderableType:
    problem = trace.problem
    text = plain(problem.text.strip("\n")) if problem.text else plain("Its text was not imported.", "dim")
    return panel(text, f"Problem {clipped(problem.id, 50)}", search=search)


def _plan_panels(trace: Trace, search: str | None) -> list[RenderableType]:
    if trace.plan is None:
        return []
    shown = trace.plan if trace.plan_shown is None else trace.plan_shown
    text = plain(shown.strip("\n")) if shown.strip() else plain("Empty", "dim")
    if trace.leak in _LEAKS:
        for start, end in _occurrences(trace.problem.gold, text):
            text.stylize("reverse yellow", start, end)
    title = "Plan"
    if trace.plan_generation and trace.plan_generation.output_tokens:
        title += f", {trace.plan_generation.output_tokens} tokens"
    if trace.plan_truncated:
        title += ", truncated"
    if shown == trace.plan:
        return [panel(text, title, "cyan", search)]
    return [
        panel(plain(trace.plan.strip("\n"), "dim"), title, search=search),
        panel(text, "Plan as shown", "cyan", search),
    ]


def _solution_panel(trace: Trace, search: str | None) -> RenderableType:
    result = result_of(trace, "default")
    if trace.completion is None:
        return panel(plain(trace.error or "Its text was not imported.", "dim"), "No solution", _STYLES[result])
    folded = _REPEATED_TOKEN.sub(lambda run: f"{run[1]} ×{len(run[0]) // len(run[1])}", trace.completion)
    text = plain(folded.strip("\n"))
    answers = _occurrences(trace.answer, text)
    if call := trace.generation:
        canvas.colour(text, call)
        answers = [span for span in answers if not canvas.in_pinned_plan(text, call, span[0])]
    if answers:
        colour = "" if result == "ungraded" else _STYLES[result]
        text.stylize(f"bold reverse {colour}", *answers[-1])
    if call:
        text = canvas.with_given_marked(text, call)
    return panel(text, "Solution" if result == "ungraded" else f"Solution: {result}", _STYLES[result], search)


def _occurrences(value: str | None, text: Text) -> list[tuple[int, int]]:
    """Where a value stands in a text on its own, and not inside a longer word or number."""
    if not value or not value.strip():
        return []
    pattern = rf"(?<!\w)(?<!\d[.,]){re.escape(visible(value.strip()))}(?![.,]?\d)(?!\w)"
    return [match.span() for match in re.finditer(pattern, text.plain)]


def _facts(trace: Trace, run: Run) -> RenderableType:
    """The lines under a solution: its answer, verdicts, labels, models, time and cost."""
    from rich.table import Table

    facts: list[tuple[str, Text]] = [("Answer", plain("none" if trace.answer is None else trace.answer, "bold"))]
    if trace.problem.gold is not None:
        facts.append(("Gold", clipped(trace.problem.gold, 300)))
    for grader, verdict in sorted(trace.verdicts.items(), key=lambda item: item[0] != "default"):
        notes = plain(f" ({_verdict_notes(grader, verdict)})", "default")
        facts.append(("Verdict", result_text(trace, grader) + notes))
    if trace.generation and (mean := trace.generation.details.get("confidence")) is not None:
        facts.append(("Confidence", canvas.summary(trace.generation, mean)))
    if trace.generation and (given := canvas.given_summary(trace.generation)):
        facts.append(("Tokens", given))
    if trace.error and trace.completion is not None:
        facts.append(("Error", plain(trace.error, "yellow")))
    if trace.correct is False:
        labels = [f"{each.error_class} ({each.source}) {each.evidence}".strip() for each in trace.labels]
        facts += [("Class", plain(label)) for label in labels or [UNCLASSIFIED]]
    if trace.leak in _LEAKS:
        facts.append(("Leak", plain(_LEAKS[trace.leak], "yellow")))
    facts += [(role.capitalize(), plain(_author(trace, run, role))) for role in ROLES]
    facts += [("Time", plain(_time(trace))), ("Cost", plain(dollars(trace.cost_usd)))]
    run_name = f"{run.name}, stopped early" if run.stopped_early else run.name
    facts.append(("Trace", plain(f"{trace.id}, in run {run.id} ({run_name})")))
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for row in facts:
        grid.add_row(*row)
    return grid


def _verdict_notes(grader: str, verdict: Verdict) -> str:
    """Who gave a verdict and why, with any score that is neither 0 nor 1."""
    if verdict.kind == "given":
        notes = [f"as given by {verdict.version or 'its file'}"]
    else:
        notes = [f"{grader} grader"]
        if verdict.reason:
            notes.append(verdict.reason)
        notes.append(f"rule {verdict.rule}")
    if verdict.score not in (0, 1, verdict.partial):
        notes.append(f"score {verdict.score:.3g}")
    if verdict.partial is not None:
        name = "cell" if verdict.kind == "sudoku" else "partial"
        notes.append(f"{name} score {verdict.partial:.3g}")
    return ", ".join(notes)


def _author(trace: Trace, run: Run, role: Literal["planner", "executor"]) -> str:
    """Who wrote this trace's plan or solution. Under a graph, that need not be the model that the run goes by."""
    call = trace.plan_generation if role == "planner" else trace.generation
    if run.condition.graph != SINGLE and trace.generation:
        if call and (model := call.model.get("model")) not in (None, run.model_id(role)):
            return str(model)
        if not call and trace.plan is None and run.condition.planned:
            return "none for this solution"
        if not call and trace.plan and (run.condition.get("plan_prompt") or not run.condition.planned):
            return "no model: the graph gave the plan"
    return model_name(run, role, {})


def _time(trace: Trace) -> str:
    parts = []
    if trace.plan_latency_s is not None:
        parts.append(f"plan {duration(trace.plan_latency_s)}")
    if trace.latency_s is not None:
        count = sum(call.role == "completion" for call in trace.calls)
        solutions = f"{count} solutions" if count > 1 else "solution"
        passes = f" in {trace.forward_passes} forward passes" if trace.forward_passes else ""
        parts.append(f"{solutions} {duration(trace.latency_s)}{passes}")
    return ", ".join(parts) or "unknown"


# The calls of a trace


def calls_view(trace: Trace) -> list[RenderableType]:
    """A table of every call, with a star on those of the solution that was graded. Nothing, if none was discarded."""
    if all(map(trace.returned, trace.calls)):
        return []
    made = table(">call", "role", ">confidence", ">time", ">cost", "text")
    one_line_a_row(made)
    for number, call in enumerate(trace.calls, 1):
        confidence = call.details.get("confidence")
        words = " ".join(call.text.split())
        if call.role == "completion" and len(words) > 31:
            words = f"…{words[-30:]}"  # the answer comes last
        made.add_row(
            f"*{number}" if trace.returned(call) else str(number),
            plain(call.role),
            "" if confidence is None else f"{confidence:.3f}",
            duration(call.latency_s),
            dollars(call.cost_usd),
            plain(words[:_LINE]),
        )
    return [made, plain("* The solution that was graded, and its plan.", "dim")]


def call_panels(trace: Trace, search: str | None = None, *, prompts: bool = False) -> list[RenderableType]:
    """Every call in its order, with its text, its figures and whether the graph returned it."""
    parts: list[RenderableType] = []
    for number, call in enumerate(trace.calls, 1):
        title = f"Call {number} of {len(trace.calls)}"
        if prompts:
            parts.append(panel(plain(call.prompt or "It was not stored.", "dim"), f"{title}: prompt", search=search))
        text, returned = plain(call.text.strip("\n")), trace.returned(call)
        canvas.colour(text, call)
        text = canvas.with_given_marked(text, call)
        title += f": {call.role}, {'returned' if returned else 'not returned'}"
        parts += [panel(text, title, "cyan" if returned else "dim", search), plain(_figures(call, trace), "dim")]
    return parts or [plain("The trace has no calls.", "dim")]


def _figures(call: Generation, trace: Trace) -> str:
    """A call's model, the settings that tell it from other calls in its role, and its time and cost."""
    parts = []
    if model := call.model.get("model"):
        parts.append(str(model))
    same_role = [other for other in trace.calls if other.role == call.role]
    for key, value in call.settings.items():
        if any(other.settings.get(key) != value for other in same_role):
            parts.append(f"{key}={show(value)}")
    if (confidence := call.details.get("confidence")) is not None:
        parts.append(f"confidence {confidence:.3f}")
    if (likelihood := call.details.get("log_likelihood")) is not None:
        parts.append(f"log-likelihood {likelihood:.2f} ± {call.details.get('standard_error', 0):.2f}")
    if given := canvas.given_summary(call):
        parts.append(given.plain)
    elif call.output_tokens:
        parts.append(f"{call.output_tokens} tokens")
    if call.stop_reason == "length":
        parts.append("cut off")
    parts += [f"time {duration(call.latency_s)}", f"cost {dollars(call.cost_usd)}"]
    return ", ".join(parts)


# Many traces


def trace_table(
    traces: Sequence[Trace],
    grader: str,
    baselines: Mapping[int, Trace | None],
    *,
    without: Collection[str] = (),
    search: str | None = None,
) -> Table:
    """A table with one line for each trace.

    `baselines` gives, by trace id, the trace to compare with. `without` names columns to leave out. With `search`, the
    last column shows where that text is found, in place of the problem's start.
    """
    several_runs = len({trace.run_id for trace in traces}) > 1
    rows = []
    for trace in traces:
        verdict = trace.verdicts.get(grader)
        row = {">id": plain(trace.id)}
        if several_runs:
            row[">run"] = plain(trace.run_id)
        row["result"] = result_text(trace, grader)
        if baselines:
            row["against"] = result_text(baselines[trace.id], grader)
        row[">conf."] = plain("" if trace.confidence is None else f"{trace.confidence:.3f}")
        row["answer"] = clipped(verdict.answer if verdict else trace.ungraded_answer, 10)
        row["gold"] = clipped(trace.problem.gold, 10)
        row["class"] = clipped(_error_class(trace, grader), 15)
        row["reason"] = clipped(trace.error or (trace.verdict.reason if trace.verdict else None), 14)
        if search:
            row["match"] = _first_match(trace, search)
        else:
            row["problem"] = clipped(trace.problem.text or f"(id {trace.problem.id})", _LINE)
        rows.append(row)
    blank = [header for header in (">conf.", "class", "reason") if not any(row[header] for row in rows)]
    headers = [header for header in rows[0] if header not in blank and header.removeprefix(">") not in without]
    made = table(*headers)
    one_line_a_row(made)
    for row in rows:
        made.add_row(*(row[header] for header in headers))
    return made


def _error_class(trace: Trace, grader: str) -> str | None:
    if result_of(trace, grader) != "wrong":
        return None
    return trace.labels[0].error_class if trace.labels else UNCLASSIFIED


def _first_match(trace: Trace, search: str) -> Text:
    for text in filter(None, (trace.problem.text, trace.plan_shown, trace.plan, trace.completion)):
        if found := matches(text, search):
            start = max(found[0][0] - _LEAD, 0)
            excerpt = "…" + text[start:] if start else text
            return highlighted(clipped(excerpt, _LINE), search)
    return plain("")


# Shared parts


def panel(text: Text, title: str, colour: str = "dim", search: str | None = None) -> RenderableType:
    from rich.panel import Panel

    text.overflow = "fold"
    return Panel(highlighted(text, search), title=plain(title, "not dim"), title_align="left", border_style=colour)


def result_of(trace: Trace, grader: str) -> str:
    """One word for a trace under a grader: right, wrong, error or ungraded."""
    verdict = trace.verdicts.get(grader)
    if verdict:
        return "right" if verdict.correct else "wrong"
    return "error" if trace.status == "error" else "ungraded"


def result_text(trace: Trace | None, grader: str) -> Text:
    if trace is None:
        return plain("absent", "dim")
    result = result_of(trace, grader)
    return plain(result, _STYLES[result])


def matches(text: str, search: str) -> list[tuple[int, int]]:
    """The start and end of each place where `search` is found in `text`, in any letter case."""
    origins = [at for at, letter in enumerate(text) for _ in letter.casefold()]  # ß folds to two letters
    found = re.finditer(re.escape(search.casefold()), text.casefold())
    return [(origins[match.start()], origins[match.end() - 1] + 1) for match in found]


def highlighted(text: Text, search: str | None) -> Text:
    if search:
        for start, end in matches(text.plain, visible(search)):
            text.stylize(MATCH, start, end)
    return text
