"""The figures of accuracy: the paper's 1 to 5 and 8, and accuracy against cost."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from stats import wording
from stats.report.accuracies import Evidence
from stats.report.blocks import Figure
from stats.report.plots import INK, QUIET, TONES, label, panel_rows, panels
from stats.report.variations import Family, arm_name, grouped
from stats.runs.arms import Arm

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

_COLOURS = "Blue is better than the baseline after Holm's adjustment, orange worse, and pale blue inconclusive."


def _accuracy(evidence: Evidence, arm: Arm) -> tuple[float, float, float]:
    """In percent: the value, and its interval's limits."""
    share = evidence.score(arm).accuracy
    assert share.value is not None and share.ci is not None
    return 100 * share.value, 100 * share.ci[0], 100 * share.ci[1]


def _colour(evidence: Evidence, family: Family, arm: Arm) -> str:
    test = None if arm is family.baseline else evidence.test(arm)
    return TONES.get(test.verdict, TONES["inconclusive"]) if test else TONES["baseline"]


def _caveat(evidence: Evidence, arm: Arm) -> str:
    if evidence.score(arm).side.stopped_early:
        return " (stopped early)"
    test = evidence.test(arm)
    return " (confounded)" if arm.condition.planned and test and test.comparison.confounds else ""


def _intervals(evidence: Evidence) -> str:
    return f"{wording.level(evidence.method.confidence)} intervals over problems, {evidence.reader.grader} grader"


def bars(evidence: Evidence, id_: str, title: str, families: Sequence[Family], *, seeds: bool = False) -> Figure:
    """A bar for each condition, under its family's heading. With `seeds`, a dot for each seed."""
    lines = sum(len(family.members) + 1.3 for family in families)

    def draw(canvas: FigureBase) -> None:
        axes, y, ticks, most = canvas.add_subplot(), 0.0, {}, 1.0
        margin = axes.get_yaxis_transform()  # x as a share of the axes, y as data
        for family in families:
            axes.text(0.008, y, label(family.title, 90), transform=margin, va="center", fontweight="bold")
            top = y + 0.55
            for arm in family.members:
                y += 1
                value, low, high = _accuracy(evidence, arm)
                most, ticks[y] = max(most, high), label(family.name(arm) + _caveat(evidence, arm))
                axes.barh(y, value, 0.68, color=_colour(evidence, family, arm))
                axes.plot([low, high], [y, y], color=INK, linewidth=1)
                if seeds and (spread := evidence.score(arm).side.seeds):
                    each = [100 * accuracy for accuracy in spread.accuracies.values()]
                    axes.plot(each, [y] * len(each), "o", color="white", markeredgecolor=INK, markersize=4)
                axes.annotate(f"{value:.1f}%", (1, y), (42, 0), margin, "offset points", va="center", ha="right")
                if arm is not family.baseline and (test := evidence.test(arm)):
                    lift = wording.points(test.comparison.lift.difference)
                    axes.annotate(lift, (1, y), (80, 0), margin, "offset points", va="center", ha="right", color=QUIET)
            if family.baseline:
                axes.plot([_accuracy(evidence, family.baseline)[0]] * 2, [top, y + 0.45], "--", color=QUIET, lw=0.8)
            y += 1.3
        axes.set_yticks(list(ticks), list(ticks.values()))
        axes.tick_params(axis="y", length=0)
        axes.set(xlim=(0, min(100, 1.05 * most)), ylim=(y - 0.6, -0.6), xlabel="Accuracy (%)")
        axes.grid(axis="x")

    dots = " Each dot is one seed." if seeds else ""
    caption = f"Accuracy and lift in points; {_intervals(evidence)}. The dashed line is the baseline.{dots} {_COLOURS}"
    return Figure(id_, title, caption, 0.6 + 0.26 * lines, draw)


def heatmap(evidence: Evidence, families: Sequence[Family]) -> list[Figure]:
    """Figure 2: the lift of each format in each family that has a baseline."""
    rows = [
        (family, tests)
        for family in families
        if (tests := {arm.settings["format"]: test for arm in family.arms if (test := evidence.test(arm))})
    ]
    formats = list(dict.fromkeys(name for _, tests in rows for name in tests))
    several_planners = len({family.arms[0].run.planner for family, _ in rows}) > 1

    def draw(canvas: FigureBase) -> None:
        from matplotlib.colors import LinearSegmentedColormap

        axes = canvas.add_subplot()
        lifts = [
            [tests[name].comparison.lift.difference if name in tests else math.nan for name in formats]
            for _, tests in rows
        ]
        reach = max(0.05, *(abs(lift) for row in lifts for lift in row if not math.isnan(lift)))
        colours = LinearSegmentedColormap.from_list("lift", ["#eb9a6b", "#fafafa", "#74add8"])
        axes.pcolormesh(lifts, cmap=colours, vmin=-reach, vmax=reach, edgecolors="white", linewidth=2)
        for y, (_, tests) in enumerate(rows):
            for name, test in tests.items():
                x, lift, shown = formats.index(name) + 0.5, test.comparison.lift, test.verdict in ("better", "worse")
                text = wording.points(lift.difference) + "*" * shown
                under = _caveat(evidence, test.comparison.treatment.arm) or wording.span(lift.ci, wording.points)
                axes.text(x, y + 0.37, text, ha="center", va="center", fontweight="bold" if shown else "normal")
                axes.text(x, y + 0.73, under, ha="center", va="center", fontsize=7)
        names = [family.title + f" · {family.arms[0].run.planner}" * several_planners for family, _ in rows]
        axes.set_xticks([at + 0.5 for at in range(len(formats))], [label(name, 14) for name in formats])
        axes.set_yticks([at + 0.5 for at in range(len(rows))], list(map(label, names)))
        axes.invert_yaxis()
        axes.xaxis.tick_top()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)

    caption = f"Lift over no plan in points; {_intervals(evidence)}. * holds after Holm's adjustment."
    return [Figure("figure-2", "Figure 2. Lift by plan format", caption, 0.4 + 0.46 * len(rows), draw)] if rows else []


def curves(evidence: Evidence, families: Sequence[Family]) -> Figure:
    """Figure 3: accuracy by budget."""

    def draw(canvas: FigureBase) -> None:
        for axes, family in zip(panels(canvas, len(families)), families, strict=True):
            budgets = [arm.settings["budget"] for arm in family.arms]
            values, lows, highs = zip(*(_accuracy(evidence, arm) for arm in family.arms), strict=True)
            if family.baseline:
                value, low, high = _accuracy(evidence, family.baseline)
                axes.axhspan(low, high, color=TONES["baseline"], alpha=0.35, linewidth=0)
                axes.axhline(value, color=QUIET, linestyle="--", linewidth=0.8)
            axes.vlines(budgets, lows, highs, color=INK, linewidth=1)
            axes.plot(budgets, values, color=QUIET, linewidth=1)
            colours = [_colour(evidence, family, arm) for arm in family.arms]
            axes.scatter(budgets, values, c=colours, edgecolors=INK, linewidths=0.6, zorder=3)
            caveat = max(_caveat(evidence, arm) for arm in family.members)
            title = label(f"{family.title} · {family.arms[0].run.planner}{caveat}", 42)
            axes.set(title=title, xticks=budgets, xlabel="Plan budget (tokens)", ylabel="Accuracy (%)")
            axes.grid(axis="y")

    caption = f"{_intervals(evidence)}. The dashed line and its band are the baseline. {_COLOURS}"
    return Figure(
        "figure-3", "Figure 3. Accuracy by plan budget", caption, 2.7 * panel_rows(len(families)), draw, paneled=True
    )


def costs(evidence: Evidence, id_: str, total: str, unit: str, scale: float) -> list[Figure]:
    """Accuracy against one kind of cost, for each benchmark on which that cost is known and varies."""
    known = [
        (arm, scale * cost)
        for arm in evidence.shapes.arms
        if not arm.settings.get("corruption") and (cost := evidence.per_problem(arm, total)) is not None
    ]
    benchmarks = grouped(known, lambda point: point[0].run.benchmark)
    benchmarks = [points for points in benchmarks if len({round(cost, 9) for _, cost in points}) > 1]

    def draw(canvas: FigureBase) -> None:
        for axes, points in zip(panels(canvas, len(benchmarks)), benchmarks, strict=True):
            _scatter(evidence, axes, points)
            axes.set(title=label(points[0][0].run.benchmark, 42), xlabel=unit, ylabel="Accuracy (%)")

    caption = (
        f"Every uncorrupted condition, with plans (blue) or without (grey); {_intervals(evidence)}. The line joins "
        "those that nothing cheaper beats. They are selected for that, so their accuracy is biased upwards."
    )
    height = 3.4 if len(benchmarks) == 1 else 2.7 * panel_rows(len(benchmarks))
    return (
        [Figure(id_, f"Accuracy against {unit[0].lower()}{unit[1:]}", caption, height, draw, paneled=True)]
        if benchmarks
        else []
    )


def _scatter(evidence: Evidence, axes: Axes, points: Sequence[tuple[Arm, float]]) -> None:
    placed = sorted(((cost, *_accuracy(evidence, arm), arm) for arm, cost in points), key=lambda at: (at[0], -at[1]))
    xs, values, lows, highs, arms = zip(*placed, strict=True)
    colours = [TONES["better"] if arm.condition.planned else QUIET for arm in arms]
    axes.vlines(xs, lows, highs, colors=colours, linewidth=0.8, alpha=0.35)
    axes.scatter(xs, values, c=colours, s=14, zorder=3)
    frontier = [at for at, value in enumerate(values) if all(value > earlier for earlier in values[:at])]
    axes.step([xs[at] for at in frontier], [values[at] for at in frontier], where="post", color=INK, linewidth=0.7)
    several = len({arm.run.executor for arm in arms}) > 1
    for rank, at in enumerate(frontier, 1):  # numbers, since names would overlap
        arm = arms[at]
        name = arm_name(arm) + f" on {arm.run.executor}" * several + _caveat(evidence, arm)
        axes.annotate(str(rank), (xs[at], values[at]), (-3, 3), textcoords="offset points", ha="right", fontsize=8)
        axes.plot([], [], " ", label=f"{rank}  {label(name, 40)}")
    span = max(highs) - min(lows)
    axes.set_ylim(min(lows) - span * (0.1 + 0.12 * len(frontier)), max(highs) + 0.08 * span)  # room for the key
    axes.locator_params(nbins=7)
    axes.set_yticks([tick for tick in axes.get_yticks()[1:-1] if 0 <= tick <= 100])
    axes.margins(x=0.08)
    axes.legend(loc="lower right", handlelength=0, fontsize=7, labelspacing=0.2, borderaxespad=0.1)
    axes.grid()
