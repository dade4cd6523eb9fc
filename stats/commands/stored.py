"""What ``stats`` shows of stored runs: each result under the runs, models and grader that produced it."""

import re
from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import PurePath

from rich.console import Group, RenderableType
from rich.table import Table

from stats.breakdown import Breakdown
from stats.calibration import Agreement, Calibration
from stats.commands import views
from stats.commands.counts import Planning, power_notes, power_record
from stats.content import ContentShares, Leakage
from stats.contrast import LiftContrast
from stats.method import Method
from stats.routing import Routing
from stats.runs.comparison import Comparison, compare_selected
from stats.runs.joining import Reader, Side
from stats.runs.studies import Study
from stats.runs.sweep import SweepRow, sweep
from stats.sampling import Sampled
from stats.taxonomy import ErrorShift, Taxonomy
from stats.wording import count, level, p_number, percent
from store.commands.output import plain, print_json
from store.settings import show

Result = (
    Agreement
    | Breakdown
    | Calibration
    | ContentShares
    | ErrorShift
    | Leakage
    | LiftContrast
    | Routing
    | Sampled
    | Taxonomy
)


def show_comparisons(reader: Reader, a: str, b: str, method: Method, planning: Planning | None, as_json: bool) -> None:
    """``--compare``: each benchmark in full, then a row for each if there are several."""
    comparisons = compare_selected(reader, a, b, method)
    if as_json:
        print_json([each.to_json() | power_record(each.lift, planning) for each in comparisons])
        return
    sections = [_comparison(each, planning) for each in comparisons]
    if len(comparisons) > 1:
        split = len({each.benchmark for each in comparisons}) < len(comparisons)
        names = [f"{each.benchmark} on {_executor(each)}" if split else each.benchmark for each in comparisons]
        rows = [
            (name, *_figures(each), p_number(each.p), _marked(each.verdict, each))
            for name, each in zip(names, comparisons, strict=True)
        ]
        headers = ("Benchmark", ">n", ">Treated", ">Base", ">Lift", f">{level(method.confidence)} CI", ">p", "")
        footnote = f"p is not adjusted for the number of {'comparisons' if split else 'benchmarks'}." + (
            " * See its warnings above." if any(each.cautions for each in comparisons) else ""
        )
        sections.append([Group(views.filled(headers, rows), plain(footnote, "dim"))])
    views.show(sections)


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
    views.show([*sections, [views.closing(result.sentence)]])


def show_studies(studies: Sequence[Study[Result]], method: Method, as_json: bool) -> None:
    """Every analysis that gives one table for each benchmark."""
    if as_json:
        print_json([study.to_json() for study in studies])
        return
    views.show(
        [
            _heading(study.benchmark, study.sides),
            views.bounds_table(study.sides) if study.incomplete else _result_table(study.result, method.confidence),
            views.closing(study.withheld or study.result.sentence, study.warnings, study.notes),
        ]
        for study in studies
    )


def show_samples(studies: Sequence[Study[Sampled]], method: Method, as_json: bool) -> None:
    """``--samples``, whose JSON has a record for each benchmark and k."""
    if not as_json:
        return show_studies(studies, method, as_json)
    records = [study.to_json() for study in studies]
    tables = [record.pop("by_k") for record in records]
    return print_json([row | record for record, rows in zip(records, tables, strict=True) for row in rows])


def _result_table(result: Result, confidence: float) -> RenderableType:
    match result:
        case Agreement():
            return views.agreement_table(result)
        case Calibration():
            return views.calibration_table(result)
        case Routing():
            return views.routing_table(result)
        case Sampled():
            return views.samples_table(result)
        case Breakdown():
            return views.breakdown_table(result, confidence)
        case ContentShares():
            return views.content_table(result)
        case Leakage():
            return views.leakage_table(result, confidence)
        case LiftContrast():
            return views.contrast_table(result)
        case ErrorShift():
            return views.shift_tables(result)
        case Taxonomy():
            return views.taxonomy_table(result, confidence)


def _comparison(comparison: Comparison, planning: Planning | None) -> list[RenderableType]:
    sides = {"treatment": comparison.treatment, "baseline": comparison.baseline}
    stopped = comparison.early_stop is not None
    title = f"{comparison.benchmark}: {' against '.join(comparison.names)}{' (stopped early)' if stopped else ''}"
    tested = [
        str(each) for each in comparison.differences if each not in comparison.confounds and each.field != "planner"
    ]
    notes = [*([f"Under test: {'; '.join(tested)}."] if tested else []), *comparison.notes]
    if comparison.withheld:
        figures = views.bounds_table(sides, comparison.bounds)
    else:
        figures = views.lift_table(comparison.lift, fixed_n=not stopped)
    return [
        _heading(title, sides),
        figures,
        views.closing(comparison.sentence, comparison.warnings, [*notes, *power_notes(comparison.lift, planning)]),
    ]


def _sweep_section(rows: Sequence[SweepRow], leader: str | None, method: Method) -> list[RenderableType]:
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
    made = views.filled(headers, cells)
    made.columns[-1].no_wrap = True
    arms = [(each.treatment.arm.run, _models(each.treatment)) for each in comparisons]
    notes = [*dict.fromkeys(f"{run.planner or run.name}: {models}" for run, models in arms), *filter(None, [leader])]
    bases: list[float] = []  # rows may cover different problems
    for each in comparisons:
        accuracy = each.accuracies[1]
        bases += (each.baseline.tally.bounds or ()) if accuracy is None else [accuracy]
    notes.insert(0, f"Baseline accuracy: {' to '.join(dict.fromkeys(map(percent, (min(bases), max(bases)))))}.")
    warnings = [f"Run {each.treatment.arm.run.id}: {warning}" for each in comparisons for warning in each.cautions]
    remarks = Group(*(plain(note, "dim") for note in notes), *(plain(f"* {warning}", "yellow") for warning in warnings))
    return [_heading(first.benchmark, {"baseline": first.baseline}), made, remarks]


def _figures(comparison: Comparison) -> tuple[str, ...]:
    return f"{comparison.lift.n:,}", *comparison.accuracy_texts, *views.comparison_cells(comparison)


def _marked(verdict: str, comparison: Comparison) -> str:
    return verdict + ("*" if comparison.cautions else "")


def _models(side: Side) -> str:
    run = side.arm.run
    planner = "no plan" if run.planner == "none" else f"planner {run.model_id('planner') or run.planner or 'unknown'}"
    return f"{planner}, executor {run.model_id('executor') or run.executor or 'unknown'}"


def _executor(comparison: Comparison) -> str:
    """A folder goes by its own name, as its path would not fit a table."""
    return PurePath(comparison.treatment.arm.run.executor or "").name


def _heading(title: str, sides: Mapping[str, Side]) -> Group:
    """The title, then for each side its runs, exact models, grader and the ways it failed to answer."""
    grid = Table.grid(padding=(0, 2))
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
