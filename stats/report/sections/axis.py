"""``report --x --series``: accuracy along any setting, as a figure and a table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, pairwise
from typing import TYPE_CHECKING, Any

from stats.report import rows
from stats.report.blocks import Figure, Section
from stats.report.evidence import Evidence
from stats.report.formats import BENCHMARK, Axis
from stats.report.plots import INK, Legend, label, lines_in, log_scale, paneled, series_style
from stats.report.variations import defaults_first, grouped, planner_name, varied
from stats.runs.pairing import Arm
from stats.tables import Cell, RowGroup, Table
from store import InputError
from store.condition import MACHINE, Absent
from store.settings import FLAGS, OFF, SEEDS, SETTINGS, names_in

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MODELS = ("executor", "planner", "corruption_writer")


@dataclass(frozen=True, slots=True)
class AxisPoint:
    """An arm and its place on the axis. One that does not use the setting is drawn as a level line."""

    arm: Arm
    x: Any
    x_name: str
    series_name: str

    @property
    def is_level_line(self) -> bool:
        return self.x is Absent.UNUSED


def axis_section(evidence: Evidence, axis: Axis) -> Section:
    """The figure, and the table behind it."""
    arms = evidence.variations.arms
    if axis.x == "graph" and not axis.series and len({arm.run.planner for arm in arms}) > 1:
        axis = replace(axis, series="planner")  # or else a cascade and a bare vote could share no panel
    if {axis.x, axis.series} & set(SEEDS):
        one_seed_each = [replace(arm, runs=(run,)) for arm in arms for run in arm.runs]
        arms = [arm for arm in one_seed_each if evidence.scorer.score(arm)]
    known = [arm for arm in arms if Absent.UNKNOWN not in (value_of(arm, axis.x), value_of(arm, axis.series))]
    points = [_point(axis, arm) for arm in known]
    panels = panels_of(axis, sorted(points, key=lambda point: defaults_first(point.arm)))
    if not panels:
        raise InputError(why_nothing_to_draw(axis, points, unrecorded=len(known) < len(arms)))
    panels.sort(key=lambda panel: min(arms.index(point.arm) for point in panel))
    shown = [point for panel in panels for point in panel]
    warnings = [
        (arm, f"Not drawn, because {both_settings(axis, 'or')} was not recorded.") for arm in arms if arm not in known
    ]
    warnings += [(point.arm, why_not_drawn(axis, point, panels)) for point in points if point not in shown]
    if axis.log and not _is_numeric(axis, shown):
        raise InputError(f"--log-x needs numbers, and the values of {axis.x} are names. Leave it out.")
    lacking = [rows.not_drawn_note([arm for arm, _ in warnings], "they fit in no panel")] if warnings else []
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


def _point(axis: Axis, arm: Arm) -> AxisPoint:
    """An arm's label names its series, or else its place on an axis of names, if it stands for that setting."""
    x, x_name, series_name = value_of(arm, axis.x), value_name(arm, axis.x), value_name(arm, axis.series)
    if user := arm.user_label:
        if axis.series in user.settings:
            series_name = user.text
        elif axis.x in user.settings and not is_number(x):
            x_name = user.text
    return AxisPoint(arm, x, x_name, series_name)


def panels_of(axis: Axis, points: Sequence[AxisPoint]) -> list[list[AxisPoint]]:
    """Sets of points that differ in the two settings alone. A point, such as no plan, may be in several."""

    def fits(point: AxisPoint, other: AxisPoint) -> bool:
        if BENCHMARK not in (axis.x, axis.series) and point.arm.benchmark != other.arm.benchmark:
            return False
        free = (point.x_name, point.series_name) != (other.x_name, other.series_name)
        return free and not _other_differences(axis, point.arm, other.arm)

    panels: list[list[AxisPoint]] = []
    drawn: set[tuple[int, ...]] = set()
    for first in points:
        if first.is_level_line or first.arm.ids in drawn:
            continue
        panel = [first]
        for point in sorted(points, key=lambda point: (point.is_level_line, point.arm.ids in drawn)):
            if all(fits(point, other) for other in panel):
                panel.append(point)
        if len({point.x_name for point in panel if not point.is_level_line and point.arm.ids not in drawn}) > 1:
            panels.append(sorted(panel, key=lambda point: (value_order(point.x), points.index(point))))
            drawn |= {point.arm.ids for point in panel}
    return panels


def _other_differences(axis: Axis, one: Arm, other: Arm, *, excused: bool = False) -> set[str]:
    """The fields, beyond the axis's two settings, that keep two arms out of one panel.

    With `excused`, return instead the fields that differ without keeping them apart, such as each model's own defaults.
    """
    named = _named(axis)
    found = varied(one, other) - named
    groups = {SETTINGS[name].group for name in named if name in SETTINGS}
    if any(_is_reference(arm, name) for arm in (one, other) for name in named):
        found -= {"planner", "graph"}
    if "graph" in groups:
        found = {field for field in found if not field.startswith("graph_settings")}
    if BENCHMARK in named:
        found = {field for field in found if "prompt" not in field}  # each benchmark has its own wording
    chosen = {*one.departures, *other.departures, *_MODELS}
    presets = {field for field in found if field in SETTINGS and field not in chosen}  # each at its own default
    machine = found & set(MACHINE) if "executor" in named else set()
    # A vote needs a temperature, which a single decode does without.
    sampling = found & {"temperature"} if "graph" in named and one.condition.graph != other.condition.graph else set()
    tolerated = presets | machine | sampling
    return tolerated if excused else found - tolerated


def why_nothing_to_draw(axis: Axis, points: Sequence[AxisPoint], *, unrecorded: bool) -> str:
    """The message for an axis along which no runs can be drawn."""
    used = [point for point in points if not point.is_level_line]
    if pairs := [(one, other) for one, other in combinations(used, 2) if one.x_name != other.x_name]:
        least = min((_other_differences(axis, one.arm, other.arm) for one, other in pairs), key=len)
        return (
            f"The runs that differ in {axis.x} also differ in {', '.join(sorted(least))}, so no line would show the "
            f"effect of {axis.x} alone. Give --series the other setting, or run {axis.x} with the rest held fixed."
        )
    found = f"Every run that uses {axis.x} has it at {used[0].x_name}" if used else f"No run uses {axis.x}"
    found = f"No run records its {both_settings(axis, 'and')}" if unrecorded and not points else found
    names = (BENCHMARK, *(row.name for row in FLAGS.values()))
    others = ", ".join(
        name
        for name in names
        if len({value_of(each.arm, name) for each in points} - {Absent.UNUSED, Absent.UNKNOWN}) > 1
    )
    return f"{found}, so there is nothing to draw along. " + (
        f"These vary: {others}." if others else "No setting varies."
    )


def why_not_drawn(axis: Axis, point: AxisPoint, panels: Sequence[Sequence[AxisPoint]]) -> str:
    """The warning for a run that fits in no panel."""
    near = [panel for panel in panels if any(other.arm.benchmark == point.arm.benchmark for other in panel)]
    if not near:
        return f"Not drawn, because no runs on that benchmark differ in {axis.x} alone."
    least = min(
        ({field for other in panel for field in _other_differences(axis, point.arm, other.arm)} for panel in near),
        key=len,
    )
    return f"Not drawn, because of a further difference: {', '.join(sorted(least)) or 'the data or a model'}."


def held_fixed(axis: Axis, panel: Sequence[AxisPoint]) -> str:
    """What the panel holds fixed."""
    named = _named(axis)
    named |= {field for name in named if name in SETTINGS for field in SETTINGS[name].brings}
    arms = sorted((point.arm for point in panel), key=lambda arm: not arm.condition.planned)
    models = {BENCHMARK: arms[0].benchmark, "executor": arms[0].run.executor}
    models["planner"] = arms[0].run.planner and planner_name(arms[0])
    fixed = {key: value for arm in arms for key, value in arm.departures.items() if key not in named}
    fixed = {key: value for key, value in fixed.items() if all(arm.settings.get(key, value) == value for arm in arms)}
    parts = [name for key, name in models.items() if name and key not in named]
    parts += [SETTINGS[key].in_words(value) for key, value in fixed.items()]
    return " · ".join(dict.fromkeys([*parts, *(phrase for arm in arms for phrase in arm.distinctions)])) or "All runs"


def also_differing(evidence: Evidence, axis: Axis, panel: Sequence[AxisPoint]) -> str:
    """What differs within a panel without parting it, in words."""
    found = {
        field
        for one, other in combinations(panel, 2)
        for field in _other_differences(axis, one.arm, other.arm, excused=True)
    }
    if "budget" not in (axis.x, axis.series) and len({each.arm.settings.get("budget") for each in panel} - {None}) > 1:
        found.add("budget")
    if len({evidence.score(point.arm).side.cards for point in panel} - {()}) > 1:
        found.add("card")
    for same in grouped(panel, lambda point: point.arm.benchmark):
        if len({(point.arm.data_hash, evidence.score(point.arm).n) for point in same}) > 1:
            found.add("the problems scored")
    return ", ".join(sorted(map(in_words, found)))


def value_of(arm: Arm, setting: str | None) -> Any:
    """An arm's value of a setting, or of the benchmark."""
    if setting is None:
        return None
    if setting == "gen_length" and arm.autoregressive:  # the flag sets its token limit
        setting = "max_tokens"
    return arm.benchmark if setting == BENCHMARK else arm.condition.state(setting)


def value_name(arm: Arm, setting: str | None) -> str:
    """A value as a tick or a header shows it."""
    value = value_of(arm, setting)
    if setting is None:
        return "Accuracy"
    if setting == "planner":
        return planner_name(arm)
    if value is Absent.UNUSED:
        return "no plan" if _is_reference(arm, setting) else "not used"
    if value is Absent.OFF:
        return OFF
    if isinstance(value, bool):
        return "on" if value else "off"
    return str(value)


def series_label(axis: Axis, name: str) -> str:
    """A series' value with its setting, where the value does not speak for itself."""
    speaks = axis.series in (None, BENCHMARK, "executor", "planner", "format", "graph") or name == "no plan"
    return name if speaks else f"{in_words(str(axis.series))} {name}"


def _is_reference(arm: Arm, setting: str | None) -> bool:
    """One decode with no plan is what any setting of a plan or of a graph is read against."""
    added = setting in (*names_in("plan"), *names_in("graph"))
    return added and arm.condition.bare and value_of(arm, setting) is Absent.UNUSED


def value_order(value: Any) -> tuple[int, float]:
    """A sort key: what is unused or off, then numbers in order, then names as they come."""
    if isinstance(value, Absent) or value == OFF:
        return (0 if value is Absent.UNUSED else 1), 0
    return (2, value) if isinstance(value, int | float) else (3, 0)


def _named(axis: Axis) -> set[str]:
    """The fields that the two settings are stored in."""
    named = {name for name in (axis.x, axis.series) if name}
    return named | {"max_tokens"} if "gen_length" in named else named


def in_words(setting: str) -> str:
    return setting.replace("_", " ")


def both_settings(axis: Axis, joint: str) -> str:
    """The two settings in words, joined by "and" or "or"."""
    return f" {joint} ".join(map(in_words, filter(None, (axis.x, axis.series))))


def _is_numeric(axis: Axis, points: Sequence[AxisPoint]) -> bool:
    return all(is_number(point.x) for point in points if not point.is_level_line) and axis.x not in SEEDS


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def axis_figures(
    evidence: Evidence, axis: Axis, title: str, panels: Sequence[Sequence[AxisPoint]], styles: Legend
) -> list[Figure]:
    """Draw the panels. `styles` has each series' colour and marker. A point with a caveat is hollow."""
    shown = [point for panel in panels for point in panel]
    numeric = _is_numeric(axis, shown)

    def style(point: AxisPoint) -> dict[str, Any]:
        if point.is_level_line:
            return {"color": styles[point.series_name]["color"] if axis.series else INK, "linestyle": "--", "lw": 1}
        hollow = {"markerfacecolor": "white"} if _caveat(evidence, point) else {}
        return {**styles[point.series_name], "linestyle": "-" if numeric else "", "lw": 1, **hollow}

    def name(point: AxisPoint) -> str:
        parts = [series_label(axis, point.series_name)] if axis.series else []
        if point.is_level_line and not (parts and point.x_name == "no plan"):
            parts.append(point.x_name if point.x_name == "no plan" else f"{in_words(axis.x)} not used")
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
            cells = (rows.matrix_cell(evidence, arms.get(each)) for each in series)
            lifts = (_lift(evidence, arms.get(each)) for each in lifted)
            wide.append([Cell(same[0].x_name), rows.sizes(evidence, arms.values()), *cells, *lifts])
            long += [_row(evidence, axis, point) for point in same]
            warnings += [each for arm in arms.values() for each in rows.cautions(evidence, arm, evidence.test(arm))]
        listed.append(RowGroup(name, long))
        matrix.append(RowGroup(name, wide, flags))
    x, *others = (in_words(name).capitalize() for name in (axis.x, axis.series) if name)
    notes = [
        "A run with plans or a graph is tested against the run without, and a run without against the one nearest "
        "the defaults.",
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


def _row(evidence: Evidence, axis: Axis, point: AxisPoint) -> list[Cell]:
    return [
        replace(rows.name_cell(evidence, point.x_name, point.arm), value=point.x if is_number(point.x) else None),
        *([Cell(point.series_name)] if axis.series else []),
        *rows.tested_cells(evidence, point.arm),
    ]
