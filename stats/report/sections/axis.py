"""``report --x --series``: accuracy along any setting, as a figure and a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from stats.report import rows
from stats.report.axis_points import (
    AxisPoint,
    also_differing,
    both_settings,
    held_fixed,
    in_words,
    is_number,
    is_numeric,
    own_label,
    panels_of,
    point_of,
    series_label,
    value_of,
    value_order,
    why_not_drawn,
    why_nothing_to_draw,
)
from stats.report.blocks import Figure, Section
from stats.report.evidence import Evidence
from stats.report.formats import Axis
from stats.report.plots import INK, Legend, label, lines_in, log_scale, paneled, series_style
from stats.report.point_labels import add_point_label
from stats.report.variations import defaults_first, grouped
from stats.runs.pairing import Arm
from stats.tables import Cell, RowGroup, Table
from store import InputError
from store.condition import Absent
from store.settings import SEEDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axis_section(evidence: Evidence, axis: Axis) -> Section:
    """The figure, and the table behind it."""
    arms = evidence.variations.arms
    if axis.x == "graph" and not axis.series and len({arm.run.planner for arm in arms}) > 1:
        axis = replace(axis, series="planner")  # or else a cascade and a bare vote could share no panel
    if {axis.x, axis.series} & set(SEEDS):
        one_seed_each = [replace(arm, runs=(run,)) for arm in arms for run in arm.runs]
        arms = [arm for arm in one_seed_each if evidence.scorer.score(arm)]
    known = [arm for arm in arms if Absent.UNKNOWN not in (value_of(arm, axis.x), value_of(arm, axis.series))]
    points = [point_of(axis, arm) for arm in known]
    panels = panels_of(axis, sorted(points, key=lambda point: defaults_first(point.arm)))
    if not panels:
        raise InputError(why_nothing_to_draw(axis, points, unrecorded=len(known) < len(arms)))
    panels.sort(key=lambda panel: min(arms.index(point.arm) for point in panel))
    shown = [point for panel in panels for point in panel]
    warnings = [
        (arm, f"Not drawn, because {both_settings(axis, 'or')} was not recorded.") for arm in arms if arm not in known
    ]
    warnings += [(point.arm, why_not_drawn(axis, point, panels)) for point in points if point not in shown]
    if axis.log and not is_numeric(axis, shown):
        raise InputError(f"--log-x needs numbers, and the values of {axis.x} are names. Leave it out.")
    lacking = [rows.not_drawn_note([arm for arm, _ in warnings], "they fit in no panel")] if warnings else []
    lacking += rows.left_out_notes(evidence)
    by_value = sorted(shown, key=lambda point: value_order(value_of(point.arm, axis.series)))
    styles = {name: series_style(at) for at, name in enumerate(dict.fromkeys(point.series_name for point in by_value))}
    said = rows.remarks(warnings)
    if axis.series and len(styles) == 1:
        said.insert(0, f"There is one series, because {in_words(axis.series)} does not vary in the runs drawn.")
    title = f"Accuracy by {both_settings(axis, 'and')}"
    table = _table(evidence, axis, title, panels, list(styles), said, lacking)
    figures = axis_figures(evidence, axis, title, panels, styles)
    figures = [replace(figure, caption=" ".join([figure.caption, *lacking])) for figure in figures]
    return Section("axis", title, [*figures, table])


def axis_figures(
    evidence: Evidence, axis: Axis, title: str, panels: Sequence[Sequence[AxisPoint]], styles: Legend
) -> list[Figure]:
    """Draw the panels. `styles` has each series' colour and marker. A point with a caveat is hollow."""
    shown = [point for panel in panels for point in panel]
    numeric = is_numeric(axis, shown)

    def style(point: AxisPoint) -> dict[str, Any]:
        if point.is_level_line:
            return {"color": styles[point.series_name]["color"] if axis.series else INK, "linestyle": "--", "lw": 1}
        hollow = {"markerfacecolor": "white"} if _caveat(evidence, point) else {}
        return {**styles[point.series_name], "linestyle": "-" if numeric else "", "lw": 1, **hollow}

    def name(point: AxisPoint) -> str:
        parts = [series_label(axis, point.series_name)] if axis.series else []
        if point.is_level_line and not (parts and point.x_name == "no plan"):
            parts.append(f"{in_words(axis.x)} not used" if point.x_name == "not used" else point.x_name)
        return ", ".join([*parts, *filter(None, [_caveat(evidence, point)])])

    def draw(panel: Sequence[AxisPoint], axes: Axes) -> None:
        from matplotlib.transforms import offset_copy

        ticks = {point.x_name: point.x for point in panel if not point.is_level_line}
        if not numeric:
            ticks = {text: at for at, text in enumerate(ticks)}
        lines = []  # the points of each series
        for series in styles:
            same = [point for point in panel if point.series_name == series and not point.is_level_line]
            if same:
                lines.append(same)
        line, band = (axes.axhline, axes.axhspan) if numeric else (axes.axvline, axes.axvspan)
        for point in (point for point in panel if point.is_level_line):
            value, low, high = evidence.percent(point.arm)
            line(value, **style(point))
            band(low, high, color=style(point)["color"], alpha=0.08, linewidth=0)
        _scale(axes, ticks, in_words(axis.x).capitalize(), numeric=numeric, log=axis.log)
        for at, same in enumerate(lines):
            spacing = min(2.5, 8 / len(lines)) if numeric else 5  # in points, so that error bars do not overlap
            aside = (at - (len(lines) - 1) / 2) * spacing
            x, y = (aside, 0.0) if numeric else (0.0, -aside)
            moved = offset_copy(axes.transData, axes.get_figure(root=True), x, y, "points")
            scores, colour = [evidence.percent(point.arm) for point in same], style(same[0])["color"]
            if numeric:
                axes.plot([p.x for p in same], [score[0] for score in scores], color=colour, lw=1, transform=moved)
            for point, (value, low, high) in zip(same, scores, strict=True):
                where = ticks[point.x_name]
                if numeric:  # the setting runs along, and accuracy runs up
                    start, middle, end = (where, low), (where, value), (where, high)
                else:  # names run down, and accuracy runs along
                    start, middle, end = (low, where), (value, where), (high, where)
                axes.plot([start[0], end[0]], [start[1], end[1]], color=colour, lw=0.8, transform=moved)
                axes.plot(*middle, **style(point), transform=moved)
                axes.update_datalim([start, end])
                if (text := own_label(point, panel)) and not math.isnan(value):
                    add_point_label(axes, label(text, 18), *middle, colour)
        axes.autoscale_view()

    ordered = sorted(shown, key=lambda point: list(styles).index(point.series_name))
    key = {name(point): style(point) for point in ordered if name(point)}
    drawn = []
    for panel in panels:
        heading = held_fixed(axis, panel)
        if more := also_differing(evidence, axis, panel):
            heading += f" (also varying: {more})"
        drawn.append((heading, partial(draw, panel)))
    caption = f"Bars and bands are {evidence.intervals}."
    pitch = max(0.3, 0.12 + 0.07 * len(styles), *(0.14 * lines_in(point.x_name, 18) for point in shown))  # inches
    tall = pitch * max(len({point.x_name for point in panel}) for panel in panels)
    return paneled("figure-axis", title, caption, drawn, key, 2.1 if numeric else 0.6 + tall)


def _caveat(evidence: Evidence, point: AxisPoint) -> str:
    named = point.x_name + point.series_name
    return ", ".join(word for word in evidence.caveats(point.arm, lift=False) if word not in named)


def _scale(axes: Axes, ticks: dict[str, Any], name: str, *, numeric: bool, log: bool) -> None:
    """Numbers run along, on a log scale if asked or if they span a factor of eight. Names run down."""
    if not numeric:
        axes.set_yticks(list(ticks.values()), [label(text, 18) for text in ticks])
        axes.set(ylim=(len(ticks) - 0.5, -0.5), ylabel=name, xlabel="Accuracy (%)")
        axes.grid(axis="x")
        return
    values = sorted(ticks.values())
    logarithmic = log or (values[0] > 0 and values[-1] >= 8 * values[0])
    if logarithmic:
        log_scale(axes, values)
    spaced = axes.xaxis.get_transform().transform(values)
    if all(after - before > 0.085 * (spaced[-1] - spaced[0]) for before, after in pairwise(spaced)):
        axes.set_xticks(list(ticks.values()), list(ticks))
    axes.set(xlabel=f"{name} (log scale)" if logarithmic else name, ylabel="Accuracy (%)")
    axes.grid(axis="y")


def _table(
    evidence: Evidence,
    axis: Axis,
    title: str,
    panels: Sequence[Sequence[AxisPoint]],
    series: Sequence[str],
    said: list[str],
    lacking: Sequence[str],
) -> Table:
    """A row for each run, and the matrix of values by series."""
    listed, matrix, warnings = [], [], []
    tested = [point for panel in panels for point in panel if evidence.test(point.arm)]
    lifted = [name for name in series if any(p.series_name == name and not p.arm.condition.bare for p in tested)]
    for panel in panels:
        name, more = held_fixed(axis, panel), also_differing(evidence, axis, panel)
        long, wide = [], []  # a row for each run, and a row for each value of x
        flags = (f"These runs also differ in {more}.",) if more else ()
        said = [*said, *(f"{name}: {flag}" for flag in flags)]
        for same in grouped(panel, lambda point: point.x_name):
            arms = {point.series_name: point.arm for point in same}
            labels = {point.series_name: own_label(point, panel) for point in same}
            cells = (_footnoted(rows.matrix_cell(evidence, arms.get(each)), labels.get(each)) for each in series)
            lifts = (_lift(evidence, arms.get(each)) for each in lifted)
            wide.append([Cell(same[0].x_name), rows.sizes(evidence, arms.values()), *cells, *lifts])
            long += [_row(evidence, axis, point, labels[point.series_name]) for point in same]
            warnings += [each for arm in arms.values() for each in rows.cautions(evidence, arm, evidence.test(arm))]
        listed.append(RowGroup(name, long))
        matrix.append(RowGroup(name, wide, flags))
    x, *others = (in_words(name).capitalize() for name in (axis.x, axis.series) if name)
    notes = [
        rows.BASELINES,
        *lacking,
        rows.sources_note(evidence.score(point.arm).side for panel in panels for point in panel),
    ]
    headers = [f">{series_label(axis, name)}" for name in series]
    headers += [f">Lift, {series_label(axis, name)}" for name in lifted] if len(lifted) > 1 else [">Lift"] * len(lifted)
    wide_table = Table("table-axis", title, (x, ">n", *headers), matrix, notes=notes)
    columns = (x, *others, *rows.TESTED_COLUMNS)
    ids = frozenset(point.arm.ids for point in tested)
    return Table("table-axis", title, columns, listed, (), [*said, *rows.remarks(warnings)], notes, ids, wide_table)


def _lift(evidence: Evidence, arm: Arm | None) -> Cell:
    """What a plan or a graph added to the run without."""
    test = evidence.test(arm) if arm and not arm.condition.bare else None
    return rows.lift_cells(test, "")[0]


def _footnoted(cell: Cell, text: str | None) -> Cell:
    return replace(cell, flags=(f"{text}.", *cell.flags)) if text else cell


def _row(evidence: Evidence, axis: Axis, point: AxisPoint, label_text: str) -> list[Cell]:
    name = rows.name_cell(evidence, point.x_name, point.arm)
    note = f"{label_text}, {name.note}" if label_text else name.note
    return [
        replace(name, note=note, value=point.x if is_number(point.x) else None),
        *([Cell(point.series_name)] if axis.series else []),
        *rows.tested_cells(evidence, point.arm),
    ]
