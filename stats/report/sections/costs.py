"""Every condition with its cost, and figures of accuracy against cost with their frontier."""

from __future__ import annotations

import cmath
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from stats import wording
from stats.report.blocks import PAGE, Figure, Section, split_into_pages
from stats.report.evidence import Evidence
from stats.report.plots import INK, QUIET, TALLEST, TONES, continued, label, lines_in
from stats.report.rows import name_cell, sources_note
from stats.report.variations import arm_name, grouped, place
from stats.runs.pairing import Arm
from stats.tables import Cell, RowGroup, Table, counted, number
from store.commands.output import dollars, duration

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

Point = tuple[float, Arm, str]  # its cost, its condition, its name
_LEFT, _WIDE, _ABOVE, _BELOW, _LINE = 0.55, 3.7, 0.25, 0.45, 0.118  # inches
_KEY = 46  # characters in a line of the key
_COSTS = (
    ("cost_usd", ">Dollars", dollars),
    ("latency_s", ">Time", duration),
    ("local_flops", ">FLOPs", "{:.2e}".format),
)


def costs(evidence: Evidence) -> Section:
    """Every condition: its accuracy, the ways that it failed to answer, and what a problem cost."""
    arms = evidence.variations.arms
    known = [cost for cost in _COSTS if any(evidence.per_problem(arm, cost[0]) is not None for arm in arms)]

    def row(arm: Arm) -> list[Cell]:
        score, spent = evidence.score(arm), [(evidence.per_problem(arm, total), write) for total, _, write in known]
        return [
            name_cell(evidence, arm_name(arm), arm),
            counted(score.n),
            score.cell,
            *(number(rate, wording.percent) for rate in (score.side.ended_early, score.side.out_of_canvas)),
            *(Cell("unknown") if value is None else number(value, write) for value, write in spent),
        ]

    groups = [RowGroup(place(same[0]), list(map(row, same))) for same in grouped(arms, place)]
    columns = ("Condition", ">n", ">Accuracy", ">Ended early", ">Out of canvas", *(header for _, header, _ in known))
    notes = [
        "Ended early and out of canvas are failures with no answer: the model stopped, or had no room left.",
        "Costs are for one problem, and count every call that a trace uses, even one that several runs share. Time "
        "adds the planner's to the executor's share of its batch, and varies with the machine's load; FLOPs are "
        "those of every call to a local model, planner or executor."
        if known
        else "These runs record no cost, time or FLOPs.",
        sources_note(evidence.score(arm).side for arm in arms),
    ]
    figures = [
        *cost_figures(evidence, "cost-dollars", "cost_usd", "Dollars per 1,000 problems", 1000),
        *(
            cost_figures(evidence, "cost-time", "latency_s", "Seconds a problem", 1)
            or cost_figures(evidence, "cost-flops", "local_flops", "TFLOPs a problem", 1e-12)
        ),
    ]
    table = Table("conditions", "Every condition", columns, groups, notes=notes)
    return Section("cost", "Accuracy against cost" if figures else "All runs", [*figures, table])


def cost_figures(evidence: Evidence, id_: str, total: str, unit: str, scale: float) -> list[Figure]:
    """Accuracy against one kind of cost, for each benchmark on which that cost is known and varies."""
    panels = []
    for arms in grouped(evidence.variations.arms, lambda arm: arm.run.benchmark):
        several = len({arm.run.executor for arm in arms}) > 1
        points: list[Point] = []
        for arm in arms:
            if arm.settings.get("corruption") or evidence.score(arm).withheld:
                continue
            cost = evidence.per_problem(arm, total)
            if cost is not None:
                name = f"{arm_name(arm)} on {arm.run.executor}" if several else arm_name(arm)
                points.append((scale * cost, arm, evidence.qualified(name, arm, lift=False)))
        if len({round(cost, 9) for cost, _, _ in points}) > 1:
            panels.append(sorted(points, key=lambda point: (point[0], -evidence.percent(point[1])[0])))

    def draw(page: Sequence[Sequence[Point]], canvas: FigureBase) -> None:
        whole = top = sum(map(_height, page))
        for points in page:
            height = _height(points)
            top -= height
            tall = height - _ABOVE - _BELOW
            axes = canvas.add_axes((_LEFT / PAGE, (top + _BELOW) / whole, _WIDE / PAGE, tall / whole))
            _scatter(evidence, axes, points, tall)
            benchmark = label(points[0][1].run.benchmark, 90) if len(panels) > 1 else ""
            axes.set(title=benchmark, xlabel=unit, ylabel="Accuracy (%)")

    caption = (f"{panels[0][0][1].run.benchmark}. " if len(panels) == 1 else "") + (
        "Every uncorrupted condition that has an accuracy, with plans (filled) or without (hollow); "
        f"{evidence.intervals}. The line joins those that nothing cheaper beats, whose names are bold. They are "
        "selected for that, so their accuracy is biased upwards."
    )
    title = f"Accuracy against {unit[0].lower()}{unit[1:]}" if unit[1].islower() else f"Accuracy against {unit}"
    return [
        Figure(*continued(id_, title, at), caption, sum(map(_height, page)), partial(draw, page))
        for at, page in enumerate(split_into_pages(panels, _height, TALLEST))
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
    around = [
        cmath.rect(distance, turn * cmath.pi / 4) for distance in (9, 16, 23, 30) for turn in (3, 1, 7, 5, 4, 0, 2, 6)
    ]
    taken, found = list(spots), []
    for spot in spots:
        found.append(max(around, key=lambda offset: min(8.9, *(abs(spot + offset - other) for other in taken))))
        taken.append(spot + found[-1])
    return found
