"""``report --x flops``, ``cost`` or ``seconds``: accuracy against what a problem cost, with the frontier."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from stats.report import rows
from stats.report.axis_points import series_label, value_name
from stats.report.blocks import COLUMN, Figure, Section
from stats.report.evidence import Evidence
from stats.report.formats import Axis
from stats.report.plots import INK, Legend, label, log_scale, paneled, series_style
from stats.report.point_labels import add_point_label
from stats.report.variations import arm_name, grouped, planner_name
from stats.runs.pairing import Arm
from stats.tables import Cell, RowGroup, Table, number
from store import InputError
from store.commands.output import dollars
from store.settings import SETTINGS, SINGLE

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Measure(NamedTuple):
    """One kind of cost."""

    name: str
    write: Callable[[float], str]
    note: str


MEASURES = {
    "flops": Measure(
        "FLOPs",
        "{:.2e}".format,
        "FLOPs are those of every call to a local model, planner or executor, discarded ones too.",
    ),
    "cost": Measure("Dollars", dollars, "Dollars are for every call, discarded ones too. A local model costs none."),
    "seconds": Measure(
        "Seconds",
        "{:.3g}".format,
        "Seconds add up every call, discarded ones too, as if one followed another. A local call has its share of "
        "its batch's time, which varies with the machine's load.",
    ),
}
_FLOP_UNITS = ("FLOPs", "kFLOPs", "MFLOPs", "GFLOPs", "TFLOPs", "PFLOPs")
_MOST_NAMED = 14  # points in a panel. With more, they are numbered, and the caption has their names.
_SLOW = 2  # a run is marked if a FLOP took this many times as long as in another run of its executor
_TIMED_SLOWLY, _UNCOUNTED, _SHARED = "timed slowly", "some calls uncounted", "members coincide"
_OF_COST = (_UNCOUNTED, _TIMED_SLOWLY, _SHARED)
_NO_RIVAL = {"upper bound", "bounds only", _TIMED_SLOWLY}  # the caveats that keep a run off the frontier
_FRONTIER: dict[str, Any] = {"color": "#c5c9ce", "linewidth": 2.2}


@dataclass(frozen=True, slots=True)
class CostPoint:
    """An arm, and what one of its problems cost."""

    arm: Arm
    cost: float
    series: str
    name: str  # what tells it from the rest of its series
    caveats: dict[str, str]  # a word or two for the figure, and a sentence for the table
    on_frontier: bool = False


def cost_axis_section(evidence: Evidence, axis: Axis) -> Section:
    """The figure, and the table behind it."""
    panels, unplaced = cost_panels(evidence, axis)
    measure = MEASURES[axis.x]
    if not panels:
        raise InputError(f"No run records its {measure.name} on every problem, so there is nothing to draw along.")
    figures = cost_figures(evidence, "figure-axis", axis, panels, unplaced)
    return Section("axis", figures[0].title, [*figures, _table(evidence, axis, figures[0].title, panels, unplaced)])


def cost_panels(evidence: Evidence, axis: Axis) -> tuple[list[list[CostPoint]], list[Arm]]:
    """The points of each benchmark, cheapest first, and the arms whose cost is unknown."""
    arms = evidence.variations.arms
    placed = [arm for arm in arms if getattr(evidence.spent(arm), axis.x) is not None]
    series = {arm.ids: _series_name(axis, arm, arms) for arm in placed}
    panels = []
    for same_data in grouped(placed, lambda arm: arm.benchmark):
        points = []
        for arm in same_data:
            peers = [other for other in same_data if series[other.ids] == series[arm.ids]]
            name = _point_name(axis, arm, series[arm.ids], peers, same_data)
            cost = getattr(evidence.spent(arm), axis.x)
            points.append(CostPoint(arm, cost, series[arm.ids], name, _caveats(evidence, axis, arm)))
        panels.append(_with_frontier(evidence, points))
    return panels, [arm for arm in arms if arm.ids not in series]


def _series_name(axis: Axis, arm: Arm, arms: Sequence[Arm]) -> str:
    """Without ``--series``, a series is a method: a planner and a graph, on one executor."""
    if axis.series:
        return series_label(axis, value_name(arm, axis.series))
    alike = [other for other in arms if _method(other) == _method(arm)]
    if arm.user_label and all(other.user_label == arm.user_label for other in alike):
        unsaid_graph = "graph" not in arm.user_label.settings and arm.condition.graph != SINGLE
        return f"{arm.user_label.text}, {arm.condition.graph}" if unsaid_graph else arm.user_label.text
    if arm.run.planner is None:
        return arm.run.name
    name = planner_name(replace(arm, user_label=None))
    if arm.condition.graph != SINGLE:
        name += f", {arm.condition.graph}"
    several = len({other.run.executor for other in arms}) > 1
    return f"{name} on {arm.run.executor}" if several else name


def _method(arm: Arm) -> tuple[str | None, ...]:
    return arm.run.planner or arm.run.name, arm.condition.graph, arm.run.executor


def _point_name(axis: Axis, arm: Arm, series: str, peers: Sequence[Arm], panel: Sequence[Arm]) -> str:
    """The settings that vary in its series, after whatever of its name the series does not give."""
    shared = [key for key in arm.departures if all(each.settings.get(key) == arm.settings[key] for each in panel)]
    if arm.run.origin == "import" and not arm.user_label:
        return arm_name(arm, shared=shared)
    departed = dict.fromkeys(key for other in peers for key in other.departures if key in SETTINGS)
    varying = [key for key in departed if any(each.settings.get(key) != arm.settings.get(key) for each in peers)]
    one_method = len({_method(other) for other in peers}) == 1
    own_label = arm.user_label and series not in (arm.user_label.text, f"{arm.user_label.text}, {arm.condition.graph}")
    if own_label or not one_method:
        name = arm_name(arm, varying, [*shared, axis.series or ""])
        several = len({other.run.executor for other in peers}) > 1
        return f"{name} on {arm.run.executor}" if several and not arm.user_label else name
    phrases = [SETTINGS[key].in_words(arm.settings[key]) for key in varying if arm.settings.get(key) is not None]
    return ", ".join([*phrases, *arm.distinctions]) or (arm_name(arm, shared=shared) if axis.series else series)


def _caveats(evidence: Evidence, axis: Axis, arm: Arm) -> dict[str, str]:
    found, spent = evidence.caveats(arm, lift=False), evidence.spent(arm)
    if {"flops": spent.uncounted_calls, "seconds": spent.untimed_calls}.get(axis.x):
        name = MEASURES[axis.x].name
        found[_UNCOUNTED] = f"{name} are a lower bound: some calls, such as a hosted or a given plan, record none."
    if spent.solutions and round(spent.solutions, 1) < (members := _members(arm)):
        found[_SHARED] = (
            f"Its {members} members needed only {spent.solutions:.1f} solutions a problem. Members whose plans and "
            "settings are the same share one call, which is counted once."
        )
    if axis.x == "seconds" and (pace := _pace(evidence, arm)):
        alike = [other for other in evidence.variations.arms if _engine(other) == _engine(arm)]
        slower = pace / min(filter(None, (_pace(evidence, other) for other in alike)))
        if slower >= _SLOW:
            found[_TIMED_SLOWLY] = (
                f"Its executor took {slower:.1f} times as long for a FLOP as in another run, as happens with small "
                "batches, a busy machine or a slower card. Compare FLOPs instead."
            )
    return found


def _members(arm: Arm) -> int:
    """The solutions that a vote asks for. It is 0 for any other graph."""
    graph = arm.condition.get("graph_settings") or {}
    if graph.get("kind") != "vote":
        return 0
    return len(graph.get("members") or ()) or arm.condition.get("samples") or 0


def _pace(evidence: Evidence, arm: Arm) -> float | None:
    """The executor's seconds for a FLOP."""
    spent = evidence.spent(arm)
    return spent.executor_seconds / spent.executor_flops if spent.executor_seconds and spent.executor_flops else None


def _engine(arm: Arm) -> tuple[object, ...]:
    """What fixes the pace of a run on a given machine."""
    return arm.condition.model("executor"), arm.settings.get("cache"), arm.settings.get("quantize")


def _with_frontier(evidence: Evidence, points: Sequence[CostPoint]) -> list[CostPoint]:
    """Sort the points by cost, and mark each that is more accurate than all before it."""
    marked, best = [], -1.0
    for point in sorted(points, key=lambda each: (each.cost, -(evidence.score(each.arm).accuracy.value or 0))):
        accuracy = evidence.percent(point.arm)[0]
        leads = _NO_RIVAL.isdisjoint(point.caveats) and not point.arm.condition.corruption and accuracy > best
        if leads:
            best = accuracy
        marked.append(replace(point, on_frontier=leads))
    return marked


def cost_figures(
    evidence: Evidence, id_: str, axis: Axis, panels: Sequence[Sequence[CostPoint]], unplaced: Sequence[Arm]
) -> list[Figure]:
    """A panel for each benchmark. A point with a caveat is hollow."""
    measure, points = MEASURES[axis.x], [point for panel in panels for point in panel]
    in_order = sorted(points, key=lambda point: (not point.arm.condition.bare, point.arm.run.id))
    names = dict.fromkeys(point.series for point in in_order)
    styles = {name: series_style(at) | {"linestyle": ""} for at, name in enumerate(names)}
    caption = [
        f"Bars are {evidence.intervals}. The frontier joins the runs that nothing cheaper matches. They are selected "
        "for that, so their accuracy is biased upwards.",
        measure.note,
        *_unequal_problems(evidence, panels),
        *dict.fromkeys(f"{word.capitalize()}: {text}" for point in points for word, text in point.caveats.items()),
    ]
    for panel in panels:
        if len(panel) > _MOST_NAMED:
            listed = "; ".join(f"{at} {_full_name(point)}" for at, point in enumerate(panel, 1))
            caption.append(f"Points on {panel[0].arm.benchmark}: {listed}.")
    if unplaced:
        caption.append(_unplaced_note(axis, unplaced))
    caption += rows.left_out_notes(evidence)
    drawn = [
        (panel[0].arm.benchmark, partial(_draw, evidence, axis, panel, styles, bool(_sole_caveat(points))))
        for panel in panels
    ]
    unit = measure.name if axis.x == "flops" else measure.name.lower()
    key = {**styles, "frontier": _FRONTIER}
    if caveat := _sole_caveat(points):
        key[caveat] = {"color": INK, "marker": "o", "markersize": 4, "markerfacecolor": "white", "linestyle": ""}
    return paneled(id_, f"Accuracy against {unit}", " ".join(caption), drawn, key, height=0.75 * COLUMN)


def _unequal_problems(evidence: Evidence, panels: Sequence[Sequence[CostPoint]]) -> list[str]:
    """A caution for each panel whose runs were scored on different problems, as a short pilot's is."""
    return [
        f"The runs on {panel[0].arm.benchmark} were not all scored on the same problems, which can move the frontier."
        for panel in panels
        if len({(point.arm.data_hash, evidence.score(point.arm).n) for point in panel}) > 1
    ]


def _sole_caveat(points: Sequence[CostPoint]) -> str | None:
    """What a hollow point means, if it means the same for all of them."""
    found = {", ".join(point.caveats) for point in points if point.caveats}
    return found.pop() if len(found) == 1 else None


def _full_name(point: CostPoint) -> str:
    return point.name if point.name.startswith(point.series) else f"{point.series}, {point.name}"


def _unplaced_note(axis: Axis, unplaced: Sequence[Arm]) -> str:
    return rows.not_drawn_note(unplaced, f"their {MEASURES[axis.x].name} are not recorded for every problem")


def _draw(evidence: Evidence, axis: Axis, panel: Sequence[CostPoint], styles: Legend, in_key: bool, axes: Axes) -> None:
    """Draw one panel. `in_key` says that the legend explains hollow points, so that their labels need not."""
    scale, unit = _unit(axis, panel[-1].cost)
    for at, point in enumerate(panel, 1):
        x, (value, low, high) = scale * point.cost, evidence.percent(point.arm)
        style = dict(styles[point.series])
        if point.caveats:
            style["markerfacecolor"] = "white"
        axes.plot([x, x], [low, high], color=style["color"], linewidth=0.8, alpha=0.45)
        axes.plot(x, value, zorder=3, **style)
        caveats = ", ".join(word for word in point.caveats if word not in point.name)
        text = f"{point.name} ({caveats})" if caveats and not in_key else point.name
        text = str(at) if len(panel) > _MOST_NAMED else label(text, 18)
        add_point_label(axes, text, x, (low + high) / 2 if math.isnan(value) else value, style["color"])
    if best := [point for point in panel if point.on_frontier]:
        xs = [scale * point.cost for point in (*best, panel[-1])]
        ys = [evidence.percent(point.arm)[0] for point in (*best, best[-1])]
        axes.step(xs, ys, where="post", zorder=1, **_FRONTIER)
    if axis.log:
        log_scale(axes, [scale * point.cost for point in panel])
    axes.margins(x=0.12, y=0.08)
    low, high = axes.get_ylim()
    axes.set_yticks([tick for tick in axes.get_yticks() if max(0, low) <= tick <= min(100, high)])
    axes.set(xlabel=f"{unit} (log scale)" if axis.log else unit, ylabel="Accuracy (%)")
    axes.grid(axis="y")


def _unit(axis: Axis, most: float) -> tuple[float, str]:
    """What to multiply costs by so that ticks are short numbers, and the axis's name."""
    if axis.x == "cost":
        return 1000, "Dollars per 1,000 problems"
    if axis.x == "seconds":
        return 1, "Seconds per problem"
    thousands = min(int(math.log10(max(most, 1)) / 3), len(_FLOP_UNITS) - 1)
    return 1000.0**-thousands, f"{_FLOP_UNITS[thousands]} per problem"


def _table(
    evidence: Evidence, axis: Axis, title: str, panels: Sequence[Sequence[CostPoint]], unplaced: Sequence[Arm]
) -> Table:
    """A row for each point, cheapest first."""
    measure, points = MEASURES[axis.x], [point for panel in panels for point in panel]

    def row(point: CostPoint) -> list[Cell]:
        arm = point.arm
        several = len({other.arm.run.executor for other in points}) > 1 and not arm.user_label
        name = f"{arm_name(arm)} on {arm.run.executor}" if several else arm_name(arm)
        flags = tuple(text for text in point.caveats.values() if text not in evidence.flags(arm))
        named = rows.name_cell(evidence, name, arm)
        named = replace(named, flags=named.flags + flags)  # after a power of ten, a mark would read as its exponent
        frontier = Cell("yes" if point.on_frontier else "no")
        return [named, number(point.cost, measure.write), frontier, *rows.tested_cells(evidence, arm)]

    groups = [RowGroup(panel[0].arm.benchmark, list(map(row, panel))) for panel in panels]
    warnings = [(arm, f"Not drawn, because its {measure.name} are not recorded for every problem.") for arm in unplaced]
    for point in points:
        warnings += [(point.arm, point.caveats[word]) for word in _OF_COST if word in point.caveats]
        warnings += rows.cautions(evidence, point.arm, evidence.test(point.arm))
    notes = [f"Costs are for one problem. {measure.note}", *_unequal_problems(evidence, panels), rows.BASELINES]
    if any(len(panel) > _MOST_NAMED for panel in panels):
        notes.append("The figure numbers its points in the order of these rows.")
    if unplaced:
        notes.append(_unplaced_note(axis, unplaced))
    notes += rows.left_out_notes(evidence)
    notes.append(rows.sources_note(evidence.score(point.arm).side for point in points))
    columns = ("Condition", f">{measure.name}", "Frontier", *rows.TESTED_COLUMNS)
    tested = frozenset(point.arm.ids for point in points if evidence.test(point.arm))
    return Table("table-axis", title, columns, groups, (), rows.remarks(warnings), notes, tested)
