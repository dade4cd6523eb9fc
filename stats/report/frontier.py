"""Accuracy against cost, with every condition numbered and named."""

from __future__ import annotations

import cmath
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from stats.report.accuracies import Evidence
from stats.report.blocks import PAGE, Figure, pages
from stats.report.plots import INK, QUIET, TALLEST, TONES, continued, label, lines_in
from stats.report.variations import arm_name, grouped
from stats.runs.pairing import Arm

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

Point = tuple[float, Arm, str]  # its cost, its condition, its name
_LEFT, _WIDE, _ABOVE, _BELOW, _LINE = 0.55, 3.7, 0.25, 0.45, 0.118  # inches
_KEY = 46  # characters in a line of the key


def costs(evidence: Evidence, id_: str, total: str, unit: str, scale: float) -> list[Figure]:
    """Accuracy against one kind of cost, for each benchmark on which that cost is known and varies."""
    panels = []
    for arms in grouped(evidence.shapes.arms, lambda arm: arm.run.benchmark):
        several = len({arm.run.executor for arm in arms}) > 1
        points = [
            (
                scale * cost,
                arm,
                evidence.qualified(arm_name(arm) + f" on {arm.run.executor}" * several, arm, lift=False),
            )
            for arm in arms
            if not arm.settings.get("corruption") and not evidence.score(arm).withheld
            if (cost := evidence.per_problem(arm, total)) is not None
        ]
        if len({round(cost, 9) for cost, _, _ in points}) > 1:
            panels.append(sorted(points, key=lambda point: (point[0], -evidence.percent(point[1])[0])))

    def draw(page: Sequence[Sequence[Point]], canvas: FigureBase) -> None:
        whole = top = sum(map(_height, page))
        for points in page:
            top -= (height := _height(points))
            tall = height - _ABOVE - _BELOW
            axes = canvas.add_axes((_LEFT / PAGE, (top + _BELOW) / whole, _WIDE / PAGE, tall / whole))
            _scatter(evidence, axes, points, tall)
            axes.set(
                title=label(points[0][1].run.benchmark, 90) * (len(panels) > 1), xlabel=unit, ylabel="Accuracy (%)"
            )

    caption = (f"{panels[0][0][1].run.benchmark}. " if len(panels) == 1 else "") + (
        "Every uncorrupted condition that has an accuracy, with plans (filled) or without (hollow); "
        f"{evidence.intervals}. The line joins those that nothing cheaper beats, whose names are bold. They are "
        "selected for that, so their accuracy is biased upwards."
    )
    title = f"Accuracy against {unit[0].lower()}{unit[1:]}" if unit[1].islower() else f"Accuracy against {unit}"
    return [
        Figure(*continued(id_, title, at), caption, sum(map(_height, page)), partial(draw, page))
        for at, page in enumerate(pages(panels, _height, TALLEST))
    ]


def _height(points: Sequence[Point]) -> float:
    return max(2.4, _ABOVE + 0.1 + _LINE * sum(lines_in(name, _KEY) for _, _, name in points))


def _scatter(evidence: Evidence, axes: Axes, points: Sequence[Point], tall: float) -> None:
    xs, arms, names = zip(*points, strict=True)
    values, lows, highs = zip(*map(evidence.percent, arms), strict=True)
    colours = [TONES["better"] if arm.condition.planned else QUIET for arm in arms]
    faces = [TONES["better"] if arm.condition.planned else "white" for arm in arms]
    axes.vlines(xs, lows, highs, colors=colours, linewidth=0.8, alpha=0.25)
    axes.scatter(xs, values, c=faces, edgecolors=colours, s=12, zorder=3)
    best = [at for at, value in enumerate(values) if all(value > earlier for earlier in values[:at])]
    axes.step([xs[at] for at in best], [values[at] for at in best], where="post", color=INK, linewidth=0.7)
    axes.margins(0.09)
    axes.locator_params(nbins=6)
    (left, right), (low, high) = axes.get_xlim(), axes.get_ylim()
    axes.set_yticks([tick for tick in axes.get_yticks() if max(0, low) <= tick <= min(100, high)])
    axes.grid()
    spots = [
        72 * complex(_WIDE * (x - left) / (right - left), tall * (y - low) / (high - low))
        for x, y in zip(xs, values, strict=True)
    ]
    line = 0
    for at, offset in enumerate(_offsets(spots)):
        leader = {"arrowstyle": "-", "linewidth": 0.4, "color": INK, "shrinkA": 4, "shrinkB": 1, "patchA": None}
        axes.annotate(
            str(at + 1),
            (xs[at], values[at]),
            (offset.real, offset.imag),
            textcoords="offset points",
            ha="center",
            va="center",
            fontsize=6.5,
            arrowprops=leader,
        )
        y, weight = 1 - line * _LINE / tall, "bold" if at in best else "normal"
        for x, text, side in ((1.06, str(at + 1), "right"), (1.08, label(names[at], _KEY), "left")):
            axes.text(x, y, text, transform=axes.transAxes, ha=side, va="top", fontsize=6.5, fontweight=weight)
        line += lines_in(names[at], _KEY)


def _offsets(spots: Sequence[complex]) -> list[complex]:
    """For each point, the nearest place for its number that is clear of all points and numbers. In printer's points."""
    around = [cmath.rect(reach, turn * cmath.pi / 4) for reach in (9, 16, 23, 30) for turn in (3, 1, 7, 5, 4, 0, 2, 6)]
    taken, found = list(spots), []
    for spot in spots:
        found.append(max(around, key=lambda offset: min(8.9, *(abs(spot + offset - other) for other in taken))))
        taken.append(spot + found[-1])
    return found
