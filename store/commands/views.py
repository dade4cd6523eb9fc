"""Runs and traces as Rich tables and panels, made for 80 columns. Colour only repeats what the words say."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from store.commands import confidence
from store.commands.calls import calls_view
from store.commands.output import console, dollars, duration, percent, plain, table, visible
from store.records import UNCLASSIFIED
from store.selection import filter_values
from store.settings import SETTINGS, show

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.text import Text

    from store.records import Run, RunSummary
    from store.traces import Trace

_ROLES: tuple[Literal["planner", "executor"], ...] = ("planner", "executor")
_STYLES = {"right": "green", "wrong": "red", "error": "yellow", "ungraded": "dim"}
_REPEATED_TOKEN = re.compile(r"(<\|\w{1,30}\|>)\1++")  # imported texts keep the end tokens that fill their canvas
_LEAKS = {"true": "the plan holds the gold", "false-positive": "the plan holds the gold, as the problem does"}


def print_runs(summaries: Sequence[RunSummary]) -> None:
    """A table of runs with whatever qualifies their accuracy, then the grader and the exact model ids."""
    from rich.text import Text

    ids = _model_ids([summary.run for summary in summaries])
    legend = {name: next(iter(models)) for name, models in ids.items() if len(models) == 1}
    namesakes = defaultdict(list)
    for summary in summaries:
        namesakes[summary.run.name].append(summary.run)
    made = table(">id", "run", ">n", ">accuracy", ">cost")
    for summary in summaries:
        run = summary.run
        origin = "" if not run.source_hash else " (imported)" if run.grader else " (imported, scores as given)"
        lines = [plain("") + plain(run.name, "bold") + plain(origin, "dim")]
        if unsaid := [*_beyond_name(run, legend), *_beside_namesakes(run, namesakes[run.name])]:
            lines.append(plain(", ".join(unsaid)))
        lines += [plain(line, "dim") for line in _notes(summary)]
        lines += [plain(line, "yellow") for line in _cautions(summary)]
        figures = (f"{summary.n:,}", percent(summary.accuracy), dollars(summary.cost_usd))
        made.add_row(str(run.id), Text("\n").join(lines), *figures)
    out = console()
    out.print(made)
    out.print()
    graders = ", ".join(dict.fromkeys(summary.grader for summary in summaries))
    kinds = ", ".join(dict.fromkeys(filter(None, (_grader_kind(summary.run) for summary in summaries))))
    out.print(plain(f"Grader: {graders}" + (f" ({kinds})" if kinds else ""), "dim"))
    for name, model in legend.items():
        if name != model:
            out.print(plain(f"{name} = {model or 'model id not recorded'}", "dim"))
    for line in _unused_seeds([summary.run for summary in summaries]):
        out.print(plain(line, "dim"))


def print_traces(
    traces: Sequence[Trace], grader: str, baselines: Mapping[int, Trace | None], *, confidences: bool = False
) -> None:
    """One line a trace. ``baselines`` holds, by trace id, the trace that it is set against."""
    several = len({trace.run_id for trace in traces}) > 1
    rows = []
    for trace in traces:
        verdict = trace.verdicts.get(grader)
        row = {">id": plain(trace.id)} | ({">run": plain(trace.run_id)} if several else {})
        row["result"] = _result_text(trace, grader)
        if baselines:
            row["against"] = _result_text(baselines[trace.id], grader)
        if confidences:
            row[">conf."] = plain("" if trace.confidence is None else f"{trace.confidence:.3f}")
        row["answer"] = _clipped(verdict.answer if verdict else trace.ungraded_answer, 10)
        row["gold"] = _clipped(trace.problem.gold, 10)
        row["class"] = _clipped(_class(trace, grader), 15)
        row["reason"] = _clipped(trace.error or (trace.verdict.reason if trace.verdict else None), 14)
        row["problem"] = _clipped(trace.problem.text or f"(id {trace.problem.source_id})", 200)
        rows.append(row)
    headers = [header for header in rows[0] if header not in ("class", "reason") or any(row[header] for row in rows)]
    made = table(*headers)
    made.expand = True
    for column in made.columns:
        column.no_wrap = True
    made.columns[-1].ratio, made.columns[-1].overflow = 1, "ellipsis"
    for row in rows:
        made.add_row(*(row[header] for header in headers))
    console().print(made)


def print_trace(trace: Trace, run: Run) -> None:
    """The problem, the plan, the solution with its answer marked, the verdicts, and what it all cost."""
    out = console()
    out.print(_problem_panel(trace))
    for part in (*_plan_panels(trace), _solution_panel(trace), *calls_view(trace), _facts(trace, run)):
        out.print(part)


def print_pair(trace: Trace, run: Run, other: Trace, other_run: Run) -> None:
    """One problem under two runs, side by side."""
    from rich.console import Group
    from rich.table import Table

    sides = ((trace, run), (other, other_run))
    grid = Table.grid(expand=True, padding=(0, 1))
    grid.add_column(ratio=1, overflow="fold")
    grid.add_column(ratio=1, overflow="fold")
    grid.add_row(*(plain(f"Run {of.id}: {of.name}", "bold") for _, of in sides))
    if trace.plan is not None or other.plan is not None:
        grid.add_row(*(Group(*_plan_panels(each) or [_panel(plain("None", "dim"), "Plan")]) for each, _ in sides))
    grid.add_row(*(_solution_panel(each) for each, _ in sides))
    grid.add_row(*(_facts(each, of) for each, of in sides))
    out = console()
    out.print(_problem_panel(trace))
    out.print(grid)
    if trace.correct is not None and other.correct is not None:
        outcome = {
            (True, True): "Both are right.",
            (True, False): f"Fixed: right in run {run.id}, wrong in run {other_run.id}.",
            (False, True): f"Broken: wrong in run {run.id}, right in run {other_run.id}.",
            (False, False): "Both are wrong.",
        }
        out.print()
        out.print(plain(outcome[trace.correct, other.correct], "bold"))


def _model_ids(runs: Sequence[Run]) -> dict[str, set[str | None]]:
    """The exact ids that each short name stands for among these runs."""
    ids = defaultdict(set)
    for run in runs:
        for role in _ROLES:
            if (name := run.condition.get(role)) not in (None, "none", "self"):
                ids[name].add(run.model_id(role))
    return ids


def _model(run: Run, role: Literal["planner", "executor"], legend: Mapping[str, str | None]) -> str:
    name, model = run.condition.get(role), run.model_id(role)
    if name is None:
        return model or "unknown"
    return str(name) if name in (*legend, "none", "self", model) else f"{name} ({model or 'id not recorded'})"


def _beyond_name(run: Run, legend: Mapping[str, str | None]) -> list[str]:
    """The benchmark, models and unusual settings that a run's name does not spell out."""
    parts = run.name.split("/")
    models = {role: _model(run, role, legend) for role in _ROLES}
    in_place = parts[:3] == [run.benchmark, models["executor"], models["planner"]]  # as `eval` names a run
    unsaid = [] if in_place else [run.benchmark] * (run.benchmark not in parts)
    unsaid += [] if in_place else [f"{role} {model}" for role, model in models.items()]
    for key, value in run.departures.items():
        if SETTINGS[key].in_name(value) not in parts:
            unsaid.append(f"{key}={show(value)}")
    return unsaid


def _beside_namesakes(run: Run, namesakes: Sequence[Run]) -> list[str]:
    """What tells a run from others of its name, where neither the name nor its unusual settings do."""
    alike = [other for other in namesakes if other.id != run.id and other.departures == run.departures]
    if not alike:
        return []
    own, others = filter_values(run), [filter_values(other) for other in alike]
    keys = [key for key in ("dtype", "device", "template") if any(each.get(key) != own.get(key) for each in others)]
    found = [f"{key}={own.get(key)}" for key in keys]
    if any(other.data_hash != run.data_hash for other in alike):
        found.append(f"data {run.data_hash[:8]}")
    differing = [key for key, value in run.condition.items() if alike[0].condition.get(key) != value]
    return found or ([f"differs from run {alike[0].id} in {', '.join(differing)}"] if differing else [])


def _unused_seeds(runs: Sequence[Run]) -> list[str]:
    """A line for each set of seeds that one computation stands for."""
    standing = defaultdict(list)
    for run in runs:
        if len(run.seeds) > 1 and run.condition.seed is None:
            standing[run.seeds].append(str(run.id))
    return [
        f"Seed variance is zero by construction in run{'s' * (len(ids) > 1)} {', '.join(ids)}: "
        f"nothing draws on seeds {', '.join(map(str, seeds))}."
        for seeds, ids in standing.items()
    ]


def _grader_kind(run: Run) -> str | None:
    return run.grader or ("scores as given" if run.source_hash else None)


def _counted(*counts: tuple[int, str]) -> str:
    return ", ".join(f"{count:,} {what}" for count, what in counts if count)


def _notes(summary: RunSummary) -> list[str]:
    notes = []
    if summary.grader == "d1" and summary.run.grader == "sudoku":
        notes.append("d1's cell score, not puzzles solved")
    if summary.plans:
        length = "length unknown" if summary.plan_tokens is None else f"mean {summary.plan_tokens:.0f} tokens"
        rate = summary.plan_truncated_rate
        cut = "truncation unknown" if rate is None else f"{percent(rate)} truncated"
        odd = _counted((summary.empty_plans, "empty"), (summary.unchanged_plans, "unchanged by the corruption"))
        notes.append(f"plans: {', '.join(filter(None, (length, cut, odd)))}")
    return notes


def _cautions(summary: RunSummary) -> list[str]:
    stop = summary.run.stop_rule
    waiting = summary.selected - summary.n - summary.errors - summary.ungraded
    counts = _counted(
        (summary.errors, "error (not scored)" if summary.errors == 1 else "errors (not scored)"),
        (summary.ungraded, "ungraded" if summary.grader == "default" else f"with no {summary.grader} verdict"),
        (0 if stop else max(waiting, 0), "not run yet"),
        (summary.ended_early, "ended early"),
        (summary.out_of_canvas, "out of canvas"),
    )
    cautions = [counts] if counts else []
    if stop:
        cautions.append(f"stopped early by a sequential test, at {stop.get('n')} of {stop.get('of')}")
    return cautions


def _result(trace: Trace, grader: str) -> str:
    verdict = trace.verdicts.get(grader)
    if verdict:
        return "right" if verdict.correct else "wrong"
    return "error" if trace.status == "error" else "ungraded"


def _result_text(trace: Trace | None, grader: str) -> Text:
    return plain(result := _result(trace, grader), _STYLES[result]) if trace else plain("absent", "dim")


def _class(trace: Trace, grader: str) -> str | None:
    if _result(trace, grader) != "wrong":
        return None
    return trace.labels[0].error_class if trace.labels else UNCLASSIFIED


def _clipped(text: str | None, width: int) -> Text:
    line = plain(" ".join((text or "").split()))
    line.truncate(width, overflow="ellipsis")
    return line


def _panel(text: Text, title: str, colour: str = "dim") -> RenderableType:
    from rich.panel import Panel

    text.overflow = "fold"
    return Panel(text, title=plain(title, "not dim"), title_align="left", border_style=colour)


def _problem_panel(trace: Trace) -> RenderableType:
    problem = trace.problem
    text = plain(problem.text.strip("\n")) if problem.text else plain("Its text was not imported.", "dim")
    return _panel(text, f"Problem {_clipped(problem.source_id, 50)}")


def _occurrences(value: str | None, text: Text) -> list[tuple[int, int]]:
    """Where a value stands in a text on its own, and not inside a longer word or number."""
    if not value or not value.strip():
        return []
    pattern = rf"(?<!\w)(?<!\d[.,]){re.escape(visible(value.strip()))}(?![.,]?\d)(?!\w)"
    return [match.span() for match in re.finditer(pattern, text.plain)]


def _plan_panels(trace: Trace) -> list[RenderableType]:
    if trace.plan is None:
        return []
    shown = trace.plan if trace.plan_shown is None else trace.plan_shown
    text = plain(shown.strip("\n")) if shown.strip() else plain("Empty", "dim")
    for span in _occurrences(trace.problem.gold, text) if trace.leak in _LEAKS else ():
        text.stylize("reverse yellow", *span)
    tokens = trace.plan_generation and trace.plan_generation.output_tokens
    title = "Plan" + (f", {tokens} tokens" if tokens else "") + (", truncated" if trace.plan_truncated else "")
    if shown == trace.plan:
        return [_panel(text, title, "cyan")]
    return [_panel(plain(trace.plan.strip("\n"), "dim"), title), _panel(text, "Plan as shown", "cyan")]


def _solution_panel(trace: Trace) -> RenderableType:
    result = _result(trace, "default")
    if trace.completion is None:
        return _panel(plain(trace.error or "Its text was not imported.", "dim"), "No solution", _STYLES[result])
    folded = _REPEATED_TOKEN.sub(lambda run: f"{run[1]} ×{len(run[0]) // len(run[1])}", trace.completion)
    text = plain(folded.strip("\n"))
    if trace.generation:
        confidence.colour(text, trace.generation)
    for span in _occurrences(trace.answer, text)[-1:]:
        text.stylize(f"bold reverse {_STYLES[result].replace('dim', '')}", *span)
    return _panel(text, "Solution" if result == "ungraded" else f"Solution: {result}", _STYLES[result])


def _facts(trace: Trace, run: Run) -> RenderableType:
    from rich.table import Table

    facts: list[tuple[str, Text]] = [("Answer", plain("none" if trace.answer is None else trace.answer, "bold"))]
    if trace.problem.gold is not None:
        facts.append(("Gold", _clipped(trace.problem.gold, 300)))
    for grader, verdict in sorted(trace.verdicts.items(), key=lambda item: item[0] != "default"):
        ours = [f"{grader} grader", verdict.reason, f"rule {verdict.rule}"]
        notes = [f"as given by {verdict.version or 'its file'}"] if verdict.kind == "given" else ours
        notes += [f"score {verdict.score:.3g}"] if verdict.score not in (0, 1, verdict.partial) else []
        partial = "cell" if verdict.kind == "sudoku" else "partial"
        notes += [f"{partial} score {verdict.partial:.3g}"] if verdict.partial is not None else []
        facts.append(
            ("Verdict", _result_text(trace, grader) + plain(f" ({', '.join(filter(None, notes))})", "default"))
        )
    if trace.generation and (mean := trace.generation.details.get("confidence")) is not None:
        facts.append(("Confidence", confidence.summary(trace.generation, mean)))
    if trace.error and trace.completion is not None:
        facts.append(("Error", plain(trace.error, "yellow")))
    if trace.correct is False:
        labels = [f"{each.error_class} ({each.source}) {each.evidence}".strip() for each in trace.labels]
        facts += [("Class", plain(label)) for label in labels or [UNCLASSIFIED]]
    if trace.leak in _LEAKS:
        facts.append(("Leak", plain(_LEAKS[trace.leak], "yellow")))
    facts += [(role.capitalize(), plain(_model(run, role, {}))) for role in _ROLES]
    facts += [("Time", plain(_time(trace))), ("Cost", plain(dollars(trace.cost_usd)))]
    facts.append(
        ("Trace", plain(f"{trace.id}, in run {run.id} ({run.name}{', stopped early' if run.stop_rule else ''})"))
    )
    grid = Table.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for row in facts:
        grid.add_row(*row)
    return grid


def _time(trace: Trace) -> str:
    parts = [f"plan {duration(trace.plan_latency_s)}"] if trace.plan_latency_s is not None else []
    if trace.latency_s is not None:
        passes, count = trace.forward_passes, sum(call.role == "completion" for call in trace.calls)
        solutions = f"{count} solutions" if count > 1 else "solution"
        parts.append(f"{solutions} {duration(trace.latency_s)}" + (f" in {passes} forward passes" if passes else ""))
    return ", ".join(parts) or "unknown"
