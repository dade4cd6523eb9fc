"""Runs as a Rich table, made for 80 columns, with whatever qualifies their accuracy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal

from store.commands.output import console, dollars, percent, plain
from store.selection import filter_values
from store.settings import SETTINGS, show

if TYPE_CHECKING:
    from rich.segment import Segments
    from rich.text import Text

    from store.records import Run, RunSummary

ROLES: tuple[Literal["planner", "executor"], ...] = ("planner", "executor")
_FIGURES = ("n", "accuracy", "cost")
_BOUNDS = "A range replaces an accuracy that missing scores leave open."
_NARROWEST = 8  # columns for a run's name


class RunTable:
    """Describes each of some runs so that it can be told from the others."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.legend = {name: next(iter(models)) for name, models in _model_ids(runs).items() if len(models) == 1}
        self._namesakes = defaultdict(list)
        for run in runs:
            self._namesakes[run.name].append(run)

    def lines(self, summary: RunSummary) -> list[Text]:
        """A run's name, what the name leaves out, and the notes on its figures."""
        run = summary.run
        origin = "" if not run.source_hash else " (imported)" if run.grader else " (imported, scores as given)"
        lines = [plain("") + plain(run.name.replace("\n", " "), "bold") + plain(origin, "dim")]
        if unsaid := [*_beyond_name(run, self.legend), *_beside_namesakes(run, self._namesakes[run.name])]:
            lines.append(plain(", ".join(unsaid)))
        lines += [plain(line, "dim") for line in _notes(summary)]
        return lines + [plain(line, "yellow") for line in _cautions(summary)]

    def of(self, summaries: Sequence[RunSummary], width: int, *, brief: bool = False) -> Segments:
        """The table. A brief one has a line for each run: its name and its cautions, cut where the width ends.

        It is laid out here, since a Rich table of a thousand runs takes longer to draw than the rest of the command.
        """
        from rich.segment import Segment, Segments
        from rich.style import Style

        rows = [("id", [plain("run", "bold")], _FIGURES)]
        for summary in summaries:
            said = self.lines(summary)
            if brief:
                said = [plain("  ").join([said[0], *(plain(line, "yellow") for line in _cautions(summary))])]
            figures = (f"{summary.n:,}", summary.tally.text, dollars(summary.cost_usd))
            rows.append((str(summary.run.id), said, figures))
        left = max(len(row[0]) for row in rows)
        right = [2 + max(map(len, cells)) for cells in zip(*(row[2] for row in rows), strict=True)]
        room = max(width - left - 2 - sum(right), _NARROWEST)
        named = room if brief else min(room, max(line.cell_len for row in rows for line in row[1]))
        out, drawn = console(), []
        for at, (run_id, said, figures) in enumerate(rows):
            before, after = run_id.rjust(left), "".join(map(str.rjust, figures, right))
            style = None if at else Style(bold=True)
            for text in said:
                for line in [text] if brief or text.cell_len <= named else text.wrap(out, named, overflow="fold"):
                    line.truncate(named, overflow="ellipsis", pad=True)
                    cells = Segment.apply_style(line.render(out), out.get_style(line.style, default=""))
                    drawn += [Segment(f"{before}  ", style), *cells, Segment(after, style), Segment.line()]
                    before, after = " " * left, ""
            if not at:
                rule = "-" if out.options.ascii_only else "─"
                drawn += [Segment(rule * (left + 2 + named + sum(right))), Segment.line()]
        return Segments(drawn)


def print_runs(summaries: Sequence[RunSummary]) -> None:
    """A table of runs, then the grader and the exact model ids."""
    runs = RunTable([summary.run for summary in summaries])
    out = console()
    out.print(runs.of(summaries, out.width), crop=False)
    out.print()
    graders = ", ".join(dict.fromkeys(summary.grader for summary in summaries))
    kinds = ", ".join(dict.fromkeys(filter(None, (_grader_kind(summary.run) for summary in summaries))))
    out.print(plain(f"Grader: {graders}" + (f" ({kinds})" if kinds else ""), "dim"))
    if any(summary.n and summary.tally.withheld for summary in summaries):
        out.print(plain(_BOUNDS, "dim"))
    for name, model in runs.legend.items():
        if name != model:
            out.print(plain(f"{name} = {model or 'model id not recorded'}", "dim"))
    for line in _unused_seeds([summary.run for summary in summaries]):
        out.print(plain(line, "dim"))


def _model_ids(runs: Sequence[Run]) -> dict[str, set[str | None]]:
    """The exact ids that each short name stands for among these runs."""
    ids = defaultdict(set)
    for run in runs:
        for role in ROLES:
            if (name := run.condition.get(role)) not in (None, "none", "self"):
                ids[name].add(run.model_id(role))
    return ids


def model_name(run: Run, role: Literal["planner", "executor"], legend: Mapping[str, str | None]) -> str:
    name, model = run.condition.get(role), run.model_id(role)
    if name is None:
        return model or "unknown"
    return str(name) if name in (*legend, "none", "self", model) else f"{name} ({model or 'id not recorded'})"


def _beyond_name(run: Run, legend: Mapping[str, str | None]) -> list[str]:
    """The benchmark, models and unusual settings that a run's name does not spell out."""
    parts = run.name.split("/")
    models = {role: model_name(run, role, legend) for role in ROLES}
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
        solved, tokens, rate = summary.n + summary.ungraded, summary.plan_tokens, summary.plan_truncated_rate
        said = [f"on {summary.plans:,} of {solved:,} problems"] * (summary.plans < solved)
        said += ["an upper bound"] * summary.run.condition.upper_bound
        if tokens is not None or rate is not None:
            said.append("length unknown" if tokens is None else f"mean {tokens:.0f} tokens")
            said.append("truncation unknown" if rate is None else f"{percent(rate)} truncated")
        said.append(_counted((summary.empty_plans, "empty"), (summary.unchanged_plans, "unchanged by the corruption")))
        notes += [f"plans: {', '.join(filter(None, said))}"] * any(said)
    return notes


def _cautions(summary: RunSummary) -> list[str]:
    stop = summary.run.stop_rule
    counts = _counted(
        (summary.errors, "error (not scored)" if summary.errors == 1 else "errors (not scored)"),
        (summary.ungraded, "ungraded" if summary.grader == "default" else f"with no {summary.grader} verdict"),
        (summary.waiting, "not run yet"),
        (summary.ended_early, "ended early"),
        (summary.out_of_canvas, "out of canvas"),
    )
    cautions = [counts] if counts else []
    if summary.grader_versions > 1:
        cautions.insert(0, f"graded by {summary.grader_versions} versions of its grader: use regrade")
    if stop and summary.run.stopped_early:
        cautions.append(f"stopped early by a sequential test, at {stop.get('n')} of {stop.get('of')}")
    return cautions
