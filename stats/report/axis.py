"""``report --x --series``: accuracy along any setting, as a figure and a table."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from stats.cells import Cell
from stats.report import rows
from stats.report.accuracies import Evidence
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
from stats.report.blocks import Figure, Group, ReportTable, Section
from stats.report.formats import Axis
from stats.report.plots import INK, Key, label, lines_in, paneled, series_style
from stats.report.variations import Family, grouped, plainness
from store import InputError
from store.condition import Absent
from store.settings import SEEDS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axis_figures(
    evidence: Evidence, axis: Axis, title: str, panels: Sequence[Sequence[Point]], styles: Key
) -> list[Figure]:
    """`styles` has each series' colour and marker. A point with a caveat is hollow, and the key says why."""
    shown = [point for panel in panels for point in panel]
    numeric = all(is_number(point.x) for point in shown if not point.level) and axis.x not in SEEDS

    def style(point: Point) -> dict[str, Any]:
        if point.level:
            return {"color": styles[point.series_name]["color"] if axis.series else INK, "linestyle": "--", "lw": 1}
        hollow = {"markerfacecolor": "white"} if _caveat(evidence, point) else {}
        return {**styles[point.series_name], "linestyle": "-" if numeric else "", "lw": 1, **hollow}

    def name(point: Point) -> str:
        parts = [series_label(axis, point.series_name)] if axis.series else []
        if point.level and not (parts and point.x_name == "no plan"):
            parts.append(point.x_name if point.x_name == "no plan" else f"{in_words(axis.x)} not used")
        return ", ".join([*parts, *filter(None, [_caveat(evidence, point)])])

    def draw(panel: Sequence[Point], axes: Axes) -> None:
        from matplotlib.transforms import offset_copy

        ticks = {point.x_name: point.x for point in panel if not point.level}
        ticks = ticks if numeric else {text: at for at, text in enumerate(ticks)}
        lines = [same for each in styles if (same := [p for p in panel if p.series_name == each and not p.level])]
        line, band = (axes.axhline, axes.axhspan) if numeric else (axes.axvline, axes.axvspan)
        for point in (point for point in panel if point.level):
            value, low, high = evidence.percent(point.arm)
            line(value, **style(point))
            band(low, high, color=style(point)["color"], alpha=0.08, linewidth=0)
        _scale(axes, ticks, in_words(axis.x).capitalize(), numeric=numeric)
        for at, same in enumerate(lines):
            aside = (at - (len(lines) - 1) / 2) * (min(2.5, 8 / len(lines)) if numeric else 5)  # bars stay apart
            x, y = (aside, 0.0) if numeric else (0.0, -aside)
            moved = offset_copy(axes.transData, axes.get_figure(root=True), x, y, "points")
            scores, colour = [evidence.percent(point.arm) for point in same], style(same[0])["color"]
            if numeric:
                axes.plot([p.x for p in same], [score[0] for score in scores], color=colour, lw=1, transform=moved)
            for point, (value, low, high) in zip(same, scores, strict=True):
                order, where = 1 if numeric else -1, ticks[point.x_name]
                axes.plot(*([where, where], [low, high])[::order], color=colour, lw=0.8, transform=moved)
                axes.plot(*(where, value)[::order], **style(point), transform=moved)
                axes.update_datalim([(where, low)[::order], (where, high)[::order]])
        axes.autoscale_view()

    ordered = sorted(shown, key=lambda point: list(styles).index(point.series_name))
    key = {name(point): style(point) for point in ordered if name(point)}
    drawn = []
    for panel in panels:
        more = also_differing(evidence, axis, panel)
        drawn.append((held_fixed(axis, panel) + f" (also varying: {more})" * bool(more), partial(draw, panel)))
    caption = f"Bars and bands are {evidence.intervals}."
    pitch = max(0.3, 0.12 + 0.07 * len(styles), *(0.14 * lines_in(point.x_name, 18) for point in shown))  # inches
    tall = pitch * max(len({point.x_name for point in panel}) for panel in panels)
    return paneled("figure-axis", title, caption, drawn, key, 2.1 if numeric else 0.6 + tall)


def _caveat(evidence: Evidence, point: Point) -> str:
    named = point.x_name + point.series_name
    return ", ".join(word for word in evidence.caveats(point.arm, lift=False) if word not in named)


def _scale(axes: Axes, ticks: dict[str, Any], name: str, *, numeric: bool) -> None:
    """Numbers run along, on a log scale if they span a factor of eight. Names run down, where they have room."""
    if not numeric:
        axes.set_yticks(list(ticks.values()), [label(text, 18) for text in ticks])
        axes.set(ylim=(len(ticks) - 0.5, -0.5), ylabel=name, xlabel="Accuracy (%)")
        axes.grid(axis="x")
        return
    values = sorted(ticks.values())
    if logarithmic := values[0] > 0 and values[-1] >= 8 * values[0]:
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
    spaced = list(map(math.log, values)) if logarithmic else values
    if all(after - before > 0.085 * (spaced[-1] - spaced[0]) for before, after in pairwise(spaced)):
        axes.set_xticks(list(ticks.values()), list(ticks))
    axes.set(xlabel=name + " (log scale)" * logarithmic, ylabel="Accuracy (%)")
    axes.grid(axis="y")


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
