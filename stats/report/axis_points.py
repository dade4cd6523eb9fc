"""Where each arm stands along a setting, and which arms may share a panel."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

from stats.report.evidence import Evidence
from stats.report.formats import BENCHMARK, Axis
from stats.report.variations import grouped, planner_name, varied
from stats.runs.pairing import Arm, UserLabel
from store.condition import MACHINE, Absent
from store.settings import FLAGS, OFF, SEEDS, SETTINGS, names_in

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


def point_of(axis: Axis, arm: Arm) -> AxisPoint:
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
    models["planner"] = arms[0].run.planner and planner_name(replace(arms[0], user_label=None))
    if label := _shared_label(panel):
        models = {key: name for key, name in models.items() if key != "planner" or key not in label.settings}
        models["label"] = label.text
    fixed = {key: value for arm in arms for key, value in arm.departures.items() if key not in named}
    fixed = {key: value for key, value in fixed.items() if all(arm.settings.get(key, value) == value for arm in arms)}
    parts = [name for key, name in models.items() if name and key not in named]
    parts += [SETTINGS[key].in_words(value) for key, value in fixed.items()]
    return " · ".join(dict.fromkeys([*parts, *(phrase for arm in arms for phrase in arm.distinctions)])) or "All runs"


def _shared_label(panel: Sequence[AxisPoint]) -> UserLabel | None:
    """The label that all the panel's points have, level lines aside, unless their axis or their series gives it."""
    first, *others = (point for point in panel if not point.is_level_line)
    label = first.arm.user_label
    if label is None or label.text in (first.x_name, first.series_name):
        return None
    return label if all(point.arm.user_label == label for point in others) else None


def own_label(point: AxisPoint, panel: Sequence[AxisPoint]) -> str:
    """A point's label, if its axis, its series and its panel's heading all leave it out."""
    label = point.arm.user_label
    if label is None or label.text in (point.x_name, point.series_name) or label == _shared_label(panel):
        return ""
    return label.text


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
    if setting == "template" and arm.condition.template:
        return arm.condition.template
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
    if "template" in named:
        named.add("plan_template")
    return named | {"max_tokens"} if "gen_length" in named else named


def in_words(setting: str) -> str:
    return setting.replace("_", " ")


def both_settings(axis: Axis, joint: str) -> str:
    """The two settings in words, joined by "and" or "or"."""
    return f" {joint} ".join(map(in_words, filter(None, (axis.x, axis.series))))


def is_numeric(axis: Axis, points: Sequence[AxisPoint]) -> bool:
    return all(is_number(point.x) for point in points if not point.is_level_line) and axis.x not in SEEDS


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
