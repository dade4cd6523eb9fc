"""What the ``stats`` command prints for each analysis, as text or as JSON."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import rich.table
from rich.console import Group, RenderableType
from rich.text import Text

from stats.analyses.sampling import Sampled
from stats.commands import views
from stats.lift import Lift, PairedTable, table_lift
from stats.method import Method
from stats.records import lift_record, plain_record
from stats.runs.comparison import Comparison, compare_selected
from stats.runs.declared import OWN_RECORD
from stats.runs.joining import Reader, Side
from stats.runs.studies import Study
from stats.runs.sweep import AdjustedComparison, sweep
from stats.tables import Table, terminal
from stats.wording import count, level, p_number, percent
from store import InputError
from store.commands.output import console, plain, print_json
from store.settings import show

if TYPE_CHECKING:
    from stats.analyses.power import PowerPlan


@dataclass(frozen=True, slots=True)
class PowerRequest:
    """A request for power beside a lift, at that lift's size and disagreement."""

    target_lift: float | None

    def plan(self, lift: Lift) -> PowerPlan | None:
        """Return the power at the lift's size. Fractional scores get None, as McNemar's test does not cover them."""
        from stats.analyses.power import plan_power

        if lift.flips is None:
            return None
        return plan_power(lift.n, lift.changed / lift.n, lift=self.target_lift, method=lift.method)


def power_record(lift: Lift, power_request: PowerRequest | None) -> dict[str, Any]:
    """The `power` key of a comparison, if it was asked for."""
    return {"power": plain_record(power_request.plan(lift))} if power_request else {}


def power_notes(lift: Lift, power_request: PowerRequest | None) -> list[str]:
    """The sentence on power, if it was asked for."""
    if power_request is None:
        return []
    plan = power_request.plan(lift)
    return [plan.sentence if plan else "Power is worked out for right-or-wrong scores only."]


def show_table(cells: str, method: Method, power_request: PowerRequest | None, as_json: bool) -> None:
    """``--table``: the lift from four counts. It needs no database."""
    if not re.fullmatch(r"\s*[0-9]{1,18}\s*(,\s*[0-9]{1,18}\s*){3}", cells):
        raise InputError(
            f"--table {cells!r} must be four counts: both right, fixed, broken, both wrong, as in 920,230,77,92."
        )
    lift = table_lift(PairedTable(*map(int, cells.split(","))), method)
    if as_json:
        print_json([lift_record(lift) | power_record(lift, power_request)])
        return
    verdict = closing(lift.sentence, lift.warnings, power_notes(lift, power_request))
    show_sections([[terminal(views.lift_table(lift)), verdict]])


def show_power(n: int, disagreement: float, lift: float | None, method: Method, as_json: bool) -> None:
    """``--problems``: what a run of this size can detect. It needs no database."""
    from stats.analyses.power import plan_power

    plan = plan_power(n, disagreement, lift=lift, method=method)
    if as_json:
        print_json(plain_record(plan))
    else:
        console().print(plan.sentence)


def show_comparisons(
    reader: Reader, a: str, b: str, method: Method, power_request: PowerRequest | None, as_json: bool
) -> None:
    """``--compare``: each benchmark in full, then a row for each if there are several."""
    comparisons = compare_selected(reader, a, b, method)
    if as_json:
        print_json([each.to_json() | power_record(each.lift, power_request) for each in comparisons])
        return
    sections = [_comparison(each, power_request) for each in comparisons]
    if len(comparisons) > 1:
        split = len({each.benchmark for each in comparisons}) < len(comparisons)
        names = [f"{each.benchmark} on {_executor(each)}" if split else each.benchmark for each in comparisons]
        rows = [
            (name, *_figures(each), p_number(each.p), _marked(each.verdict, each))
            for name, each in zip(names, comparisons, strict=True)
        ]
        headers = ("Benchmark", ">n", ">Treated", ">Base", ">Lift", f">{level(method.confidence)} CI", ">p", "")
        footnote = f"p is not adjusted for the number of {'comparisons' if split else 'benchmarks'}."
        if any(each.cautions for each in comparisons):
            footnote += " * See its warnings above."
        sections.append([terminal(Table.of(headers, rows, [footnote]))])
    show_sections(sections)


def show_sweep(reader: Reader, a: str, b: str, method: Method, as_json: bool) -> None:
    """``--sweep``: a table for each baseline."""
    result = sweep(reader, a, b, method)
    if as_json:
        print_json(result.to_json())
        return
    leaders = {leader.comparison.baseline.arm.ids: leader.sentence for leader in result.leaders}
    sections: list[list[RenderableType]] = []
    for ids, grouped in groupby(result.rows, key=lambda row: row.comparison.baseline.arm.ids):
        sections.append(_sweep_section(list(grouped), leaders.get(ids), method))
    show_sections([*sections, [closing(result.sentence)]])


def show_studies(studies: Sequence[Study[views.Result]], method: Method, as_json: bool) -> None:
    """Print any analysis that gives one study for each benchmark."""
    if as_json:
        print_json([study.to_json() for study in studies])
        return
    sections = []
    for study in studies:
        if study.incomplete:
            tables = [views.bounds_table(study.sides)]
        else:
            tables = views.result_tables(study.result, method.confidence)
        verdict = closing(study.withheld or study.result.sentence, study.warnings, study.notes)
        sections.append([_heading(study.benchmark, study.sides), *map(terminal, tables), verdict])
    show_sections(sections)


def show_samples(studies: Sequence[Study[Sampled]], method: Method, as_json: bool) -> None:
    """``--samples``, whose JSON has a record for each benchmark and k."""
    if not as_json:
        return show_studies(studies, method, as_json)
    records = [study.to_json() for study in studies]
    tables = [record.pop("by_k") for record in records]
    return print_json([row | record for record, rows in zip(records, tables, strict=True) for row in rows])


def show_sections(sections: Iterable[Sequence[RenderableType]]) -> None:
    """Print each section's blocks a line apart, with a rule between sections."""
    out = console()
    for number, blocks in enumerate(sections):
        if number:
            out.print()
            out.rule(style="dim")
        for position, block in enumerate(blocks):
            if position:
                out.print()
            out.print(block)


def closing(sentence: str, warnings: Iterable[str] = (), notes: Iterable[str] = ()) -> Group:
    """The lines under a table: its notes, its warnings, and last its verdict."""
    lines: list[Text] = [plain(note, "dim") for note in notes]
    lines += [plain(f"Warning: {warning}", "yellow") for warning in warnings]
    if lines:
        lines.append(Text())
    return Group(*lines, plain(sentence, "bold"))


def _comparison(comparison: Comparison, power_request: PowerRequest | None) -> list[RenderableType]:
    sides = {"treatment": comparison.treatment, "baseline": comparison.baseline}
    stopped = comparison.early_stop is not None
    title = f"{comparison.benchmark}: {' against '.join(comparison.names)}{' (stopped early)' if stopped else ''}"
    tested = [
        str(each) for each in comparison.differences if each not in comparison.confounds and each.field != "planner"
    ]
    notes = [f"Under test: {'; '.join(tested)}."] if tested else []
    notes += comparison.notes
    if comparison.withheld:
        figures = views.bounds_table(sides, comparison.bounds)
    else:
        figures = views.lift_table(comparison.lift, fixed_n=not stopped)
    notes += power_notes(comparison.lift, power_request)
    sentence = comparison.sentence
    if comparison.standing.primary:
        notes.append(OWN_RECORD)
    if comparison.standing.declared:
        sentence += f"\n{comparison.standing_sentence}"
    else:
        notes.append(comparison.standing_sentence)
    return [_heading(title, sides), terminal(figures), closing(sentence, comparison.warnings, notes)]


def _sweep_section(rows: Sequence[AdjustedComparison], leader: str | None, method: Method) -> list[RenderableType]:
    comparisons = [row.comparison for row in rows]
    first = comparisons[0]
    cells = [
        (
            each.treatment.arm.run.id,
            re.sub(",(format=|corruption=)?", " ", each.names[0]),
            f"{each.lift.n:,}",
            each.accuracy_texts[0],
            *views.comparison_cells(each),
            p_number(row.p_holm),
            _marked(row.verdict, each),
        )
        for row, each in zip(rows, comparisons, strict=True)
    ]
    headers = (">Run", "Condition", ">n", ">Acc.", ">Lift", f">{level(method.confidence)} CI", ">Holm p", "")
    table = replace(Table.of(headers, cells), wrap_last=False)
    arms = [(each.treatment.arm.run, _models(each.treatment)) for each in comparisons]
    notes = [*dict.fromkeys(f"{run.planner or run.name}: {models}" for run, models in arms), *filter(None, [leader])]
    bases: list[float] = []  # rows may cover different problems
    for each in comparisons:
        accuracy = each.accuracies[1]
        if accuracy is not None:
            bases.append(accuracy)
        elif each.baseline.tally.bounds:
            bases += each.baseline.tally.bounds
    notes.insert(0, f"Baseline accuracy: {' to '.join(dict.fromkeys(map(percent, (min(bases), max(bases)))))}.")
    notes += [
        f"Run {each.treatment.arm.run.id}: {each.standing.sentence}" for each in comparisons if each.standing.declared
    ]
    if any(each.standing.primary for each in comparisons):
        notes.append(OWN_RECORD)
    warnings = [f"Run {each.treatment.arm.run.id}: {warning}" for each in comparisons for warning in each.cautions]
    remarks = Group(*(plain(note, "dim") for note in notes), *(plain(f"* {warning}", "yellow") for warning in warnings))
    return [_heading(first.benchmark, {"baseline": first.baseline}), terminal(table), remarks]


def _figures(comparison: Comparison) -> tuple[str, ...]:
    return f"{comparison.lift.n:,}", *comparison.accuracy_texts, *views.comparison_cells(comparison)


def _marked(verdict: str, comparison: Comparison) -> str:
    return verdict + ("*" if comparison.cautions else "")


def _models(side: Side) -> str:
    run = side.arm.run
    planner = "no plan" if run.planner == "none" else f"planner {run.model_id('planner') or run.planner or 'unknown'}"
    return f"{planner}, executor {run.model_id('executor') or run.executor or 'unknown'}"


def _executor(comparison: Comparison) -> str:
    """The treatment's executor. For a folder this is its name alone, as its path would not fit a table."""
    return PurePath(comparison.treatment.arm.run.executor or "").name


def _heading(title: str, sides: Mapping[str, Side]) -> Group:
    """The title, then for each side its runs, exact models, grader and the ways it failed to answer."""
    grid = rich.table.Table.grid(padding=(0, 2))
    grid.add_column(no_wrap=True, style="dim")
    grid.add_column(overflow="fold")
    graders = list(dict.fromkeys(side.grader for side in sides.values()))
    for role, side in sides.items():
        ids = side.arm.ids
        lines = [
            f"{'run' if len(ids) == 1 else 'runs'} {', '.join(map(str, ids))}: {side.arm.name}"
            + (" (stopped early)" if side.stopped_early else ""),
            _models(side),
            f"ended early {percent(side.ended_early)}, out of canvas {percent(side.out_of_canvas)}",
        ]
        if side.arm.departures:
            lines.insert(2, ", ".join(f"{key}={show(value)}" for key, value in side.arm.departures.items()))
        if side.seeds and not side.seeds.identical and not side.tally.withheld:
            each = ", ".join(f"{seed}: {percent(value)}" for seed, value in side.seeds.accuracies.items())
            lines.append(
                f"{count(len(side.seeds.accuracies), 'seed')}, averaged by problem ({each}; n = {side.seeds.n:,})"
            )
        if len(graders) > 1:
            lines.append(f"grader {side.grader}")
        grid.add_row(plain(role.capitalize()), plain("\n".join(lines)))
    if len(graders) == 1:
        grid.add_row(plain("Grader"), plain(graders[0]))
    return Group(plain(title, "bold"), grid)
