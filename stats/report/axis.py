"""``report --x --series``: accuracy along any setting, as a figure and a table."""

from collections.abc import Sequence
from dataclasses import replace

from stats.cells import Cell
from stats.report import rows
from stats.report.accuracies import Evidence
from stats.report.axis_chart import axis_figures
from stats.report.axis_points import (
    Point,
    also_differing,
    both_settings,
    held_fixed,
    in_order,
    in_words,
    is_number,
    panels_of,
    series_label,
    value_name,
    value_of,
    why_none,
    why_not,
)
from stats.report.blocks import Group, ReportTable, Section
from stats.report.formats import Axis
from stats.report.plots import series_style
from stats.report.variations import Family, grouped, plainness
from store import InputError
from store.condition import Absent
from store.settings import SEEDS


def axis_section(evidence: Evidence, axis: Axis) -> Section:
    """The figure, and the table behind it."""
    arms = evidence.shapes.arms
    if {axis.x, axis.series} & set(SEEDS):
        arms = [one for arm in arms for run in arm.runs if evidence.scorer.score(one := replace(arm, runs=(run,)))]
    known = [arm for arm in arms if Absent.UNKNOWN not in (value_of(arm, axis.x), value_of(arm, axis.series))]
    points = [Point(arm, value_of(arm, axis.x), value_name(arm, axis.x), value_name(arm, axis.series)) for arm in known]
    panels = panels_of(axis, sorted(points, key=lambda point: plainness(point.arm)))
    if not panels:
        raise InputError(why_none(axis, points, unrecorded=len(known) < len(arms)))
    panels.sort(key=lambda panel: min(arms.index(point.arm) for point in panel))
    shown = [point for panel in panels for point in panel]
    warnings = [
        (arm, f"Not drawn, because {both_settings(axis, 'or')} was not recorded.") for arm in arms if arm not in known
    ]
    warnings += [(point.arm, why_not(axis, point, panels)) for point in points if point not in shown]
    by_value = sorted(shown, key=lambda point: in_order(value_of(point.arm, axis.series)))
    styles = {name: series_style(at) for at, name in enumerate(dict.fromkeys(point.series_name for point in by_value))}
    said = rows.remarks(warnings)
    if axis.series and len(styles) == 1:
        said.insert(0, f"There is one series, because {in_words(axis.series)} does not vary in the runs drawn.")
    title = f"Accuracy by {both_settings(axis, 'and')}"
    table = _table(evidence, axis, title, panels, list(styles), said)
    return Section("axis", "Your own axis", [*axis_figures(evidence, axis, title, panels, styles), table])


def _table(
    evidence: Evidence,
    axis: Axis,
    title: str,
    panels: Sequence[Sequence[Point]],
    series: Sequence[str],
    said: list[str],
) -> ReportTable:
    """A row for each run, and the matrix of values by series."""
    listed, matrix, warnings = [], [], []
    for panel in panels:
        name, more, long, wide = held_fixed(axis, panel), also_differing(evidence, axis, panel), [], []
        flags = (f"These runs also differ in {more}.",) * bool(more)
        said = [*said, *(f"{name}: {flag}" for flag in flags)]
        for same in grouped(panel, lambda point: point.x_name):
            arms = {point.series_name: point.arm for point in same}
            cells = (rows.matrix_cell(evidence, arms.get(each)) for each in series)
            wide.append([Cell(same[0].x_name), rows.sizes(evidence, arms.values()), *cells])
            long += [_row(evidence, axis, point) for point in same]
            warnings += [each for arm in arms.values() for each in rows.cautions(evidence, arm, evidence.test(arm))]
        listed.append(Group(name, long))
        matrix.append(Group(name, wide, flags))
    x, *others = (in_words(name).capitalize() for name in (axis.x, axis.series) if name)
    notes = [
        "A run with plans or a graph is tested against the run without, and a run without against the one nearest "
        "the defaults.",
        rows.credits(evidence.score(point.arm).side for panel in panels for point in panel),
    ]
    wide_table = ReportTable(
        "table-axis", title, (x, ">n", *(f">{series_label(axis, name)}" for name in series)), matrix, notes=notes
    )
    columns = (x, *others, ">n", ">Accuracy", "Against", ">Lift", rows.P_COLUMN, rows.VERDICT_COLUMN)
    tested = frozenset(point.arm.ids for panel in panels for point in panel if evidence.test(point.arm))
    return ReportTable(
        "table-axis", title, columns, listed, (), [*said, *rows.remarks(warnings)], notes, tested, wide_table
    )


def _row(evidence: Evidence, axis: Axis, point: Point) -> list[Cell]:
    test = evidence.test(point.arm)
    base = test and evidence.shapes.baseline(point.arm)
    return [
        replace(rows.name_cell(evidence, point.x_name, point.arm), value=point.x if is_number(point.x) else None),
        *([Cell(point.series_name)] if axis.series else []),
        *rows.score_cells(evidence, point.arm, test),
        rows.name_cell(evidence, Family(None, (point.arm, base)).name(base), base) if base else Cell(),
        *rows.lift_cells(test, "not compared"),
    ]
