"""Runs as a Rich table, made for 80 columns, with whatever qualifies their accuracy."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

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


class _Row(NamedTuple):
    id: str
    lines: list[Text]
    figures: tuple[str, ...]


class RunTable:
    """Describes each of some runs so that it can be told from the others."""

    def __init__(self, runs: Sequence[Run]) -> None:
        # A name that stands for one model among these runs is explained once, under the table.
        self.legend = {name: next(iter(models)) for name, models in _model_ids(runs).items() if len(models) == 1}
        self._namesakes = defaultdict(list)
        for run in runs:
            self._namesakes[run.name].append(run)

    def lines(self, summary: RunSummary) -> list[Text]:
        """A run's name, what the name leaves out, and the notes on its figures."""
        run = summary.run
        title = plain("") + plain(run.name.replace("\n", " "), "bold")  # only the name is bold
        if run.source_hash:
            title += plain(" (imported)" if run.grader else " (imported, scores as given)", "dim")
        lines = [title]
        if details := [*_beyond_name(run, self.legend), *_beside_namesakes(run, self._namesakes[run.name])]:
            lines.append(plain(", ".join(details)))
        lines += [plain(line, "dim") for line in _notes(summary)]
        lines += [plain(line, "yellow") for line in _cautions(summary)]
        return lines

    def render(self, summaries: Sequence[RunSummary], width: int, *, brief: bool = False) -> Segments:
        """The table. A brief one has a line for each run: its name and its cautions, cut where the width ends.

        It is laid out here, since a Rich table of a thousand runs takes longer to draw than the rest of the command.
        """
        from rich.segment import Segment, Segments
        from rich.style import Style

        header = _Row("id", [plain("run", "bold")], _FIGURES)
        rows = [header, *(self._row(summary, brief) for summary in summaries)]
        id_width = max(len(row.id) for row in rows)
        figure_widths = [2 + max(len(row.figures[at]) for row in rows) for at in range(len(_FIGURES))]
        name_width = max(width - id_width - 2 - sum(figure_widths), _NARROWEST)
        if not brief:
            name_width = min(name_width, max(line.cell_len for row in rows for line in row.lines))

        out = console()
        drawn = []
        for row in rows:
            left = row.id.rjust(id_width)
            right = "".join(figure.rjust(size) for figure, size in zip(row.figures, figure_widths, strict=True))
            style = Style(bold=True) if row is header else None
            for text in row.lines:
                one_line = brief or text.cell_len <= name_width
                lines = [text] if one_line else list(text.wrap(out, name_width, overflow="fold"))
                for line in lines:
                    line.truncate(name_width, overflow="ellipsis", pad=True)
                    cells = Segment.apply_style(line.render(out), out.get_style(line.style, default=""))
                    drawn += [Segment(f"{left}  ", style), *cells, Segment(right, style), Segment.line()]
                    left, right = " " * id_width, ""  # the id and the figures stand only on a run's first line
            if row is header:
                rule = "-" if out.options.ascii_only else "─"
                drawn += [Segment(rule * (id_width + 2 + name_width + sum(figure_widths))), Segment.line()]
        return Segments(drawn)

    def _row(self, summary: RunSummary, brief: bool) -> _Row:
        lines = self.lines(summary)
        if brief:
            cautions = [plain(line, "yellow") for line in _cautions(summary)]
            lines = [plain("  ").join([lines[0], *cautions])]
        return _Row(str(summary.run.id), lines, (f"{summary.n:,}", summary.tally.text, dollars(summary.cost_usd)))


def print_runs(summaries: Sequence[RunSummary]) -> None:
    """A table of runs, then the grader and the exact model ids."""
    runs = RunTable([summary.run for summary in summaries])
    out = console()
    out.print(runs.render(summaries, out.width), crop=False)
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
    """A model's name in a run, with its exact id unless the legend gives that."""
    name, model = run.condition.get(role), run.model_id(role)
    if name is None:
        return model or "unknown"
    return str(name) if name in (*legend, "none", "self", model) else f"{name} ({model or 'id not recorded'})"


def _beyond_name(run: Run, legend: Mapping[str, str | None]) -> list[str]:
    """The benchmark, models and unusual settings that a run's name does not spell out."""
    parts = run.name.split("/")
    models = {role: model_name(run, role, legend) for role in ROLES}
    unsaid = []
    if parts[:3] != [run.benchmark, models["executor"], models["planner"]]:  # as `eval` names a run
        if run.benchmark not in parts:
            unsaid.append(run.benchmark)
        unsaid += [f"{role} {model}" for role, model in models.items()]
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
    if found:
        return found
    differing = [key for key, value in run.condition.items() if alike[0].condition.get(key) != value]
    return [f"differs from run {alike[0].id} in {', '.join(differing)}"] if differing else []


def _unused_seeds(runs: Sequence[Run]) -> list[str]:
    """A note on the runs that were asked for with several seeds, though nothing in them is random."""
    ids_by_seeds = defaultdict(list)
    for run in runs:
        if len(run.seeds) > 1 and run.condition.seed is None:
            ids_by_seeds[run.seeds].append(str(run.id))
    lines = []
    for seeds, ids in ids_by_seeds.items():
        noun = "runs" if len(ids) > 1 else "run"
        lines.append(
            f"Seed variance is zero by construction in {noun} {', '.join(ids)}: "
            f"nothing draws on seeds {', '.join(map(str, seeds))}."
        )
    return lines


def _grader_kind(run: Run) -> str | None:
    return run.grader or ("scores as given" if run.source_hash else None)


def _counted(*counts: tuple[int, str]) -> str:
    return ", ".join(f"{count:,} {what}" for count, what in counts if count)


def _notes(summary: RunSummary) -> list[str]:
    notes = []
    if summary.grader == "d1" and summary.run.grader == "sudoku":
        notes.append("d1's cell score, not puzzles solved")
    if summary.plans and (facts := _plan_facts(summary)):
        notes.append(f"plans: {', '.join(facts)}")
    return notes


def _plan_facts(summary: RunSummary) -> list[str]:
    facts = []
    solved = summary.n + summary.ungraded
    if summary.plans < solved:
        facts.append(f"on {summary.plans:,} of {solved:,} problems")
    if summary.run.condition.upper_bound:
        facts.append("an upper bound")
    tokens, rate = summary.plan_tokens, summary.plan_truncated_rate
    if tokens is not None or rate is not None:
        facts.append("length unknown" if tokens is None else f"mean {tokens:.0f} tokens")
        facts.append("truncation unknown" if rate is None else f"{percent(rate)} truncated")
    if counts := _counted((summary.empty_plans, "empty"), (summary.unchanged_plans, "unchanged by the corruption")):
        facts.append(counts)
    return facts


def _cautions(summary: RunSummary) -> list[str]:
    """What a reader must know before trusting a run's accuracy."""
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
