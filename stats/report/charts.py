"""The figures of accuracy against a baseline: the paper's 1 to 5 and 8."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from stats import wording
from stats.report.blocks import Figure, split_into_pages
from stats.report.evidence import Evidence, comparison_cell
from stats.report.plots import INK, QUIET, TALLEST, TONES, continued, label, lines_in, paneled, series_style
from stats.report.variations import ArmFamily
from stats.runs.pairing import Arm
from stats.runs.sweep import AdjustedComparison

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

_TESTED = "Better and worse are against the baseline, after Holm's adjustment."
_BASELINE: dict[str, Any] = {"color": QUIET, "linestyle": "--", "linewidth": 0.8}
_ROW = 0.22  # inches, for one bar


def _tone(evidence: Evidence, family: ArmFamily, arm: Arm) -> str:
    test = None if arm is family.baseline else evidence.test(arm)
    if test is None:
        return "baseline"
    return test.verdict if test.verdict in TONES else "inconclusive"


def _key(evidence: Evidence, families: Sequence[ArmFamily], marker: str) -> dict[str, dict[str, Any]]:
    """What the colours in use mean."""
    used = {_tone(evidence, family, arm) for family in families for arm in family.arms}
    swatch = {"marker": marker, "linestyle": "", "markeredgecolor": INK, "markeredgewidth": 0.5}
    key = {"baseline": _BASELINE} if any(family.baseline for family in families) else {}
    return key | {tone: {**swatch, "color": TONES[tone]} for tone in TONES if tone in used - {"baseline"}}


def bars(
    evidence: Evidence, id_: str, title: str, families: Sequence[ArmFamily], *, seeds: bool = False
) -> list[Figure]:
    """A bar for each condition, under its family's heading. With `seeds`, a mark for each seed."""
    alone = len(families) == 1  # then the caption names it

    def name(family: ArmFamily, arm: Arm) -> str:
        return evidence.qualified(family.name(arm), arm)

    def pitch(text: str, width: int = 36) -> float:
        return max(1, 0.2 + 0.6 * lines_in(text, width))

    def heading(family: ArmFamily) -> float:
        return 0 if alone else 0.3 + pitch(family.title, 52)

    def rows(family: ArmFamily) -> float:
        return heading(family) + sum(pitch(name(family, arm)) for arm in family.members)

    def by_seed(arm: Arm) -> dict[str, float]:
        score = evidence.score(arm)
        return dict(score.side.seeds.accuracies) if seeds and score.side.seeds and not score.withheld else {}

    drawn = dict.fromkeys(seed for family in families for arm in family.members for seed in by_seed(arm))
    hollow = {"markerfacecolor": "white", "markeredgewidth": 0.8, "linestyle": ""}
    marks: dict[str, dict[str, Any]] = {seed: series_style(at) | hollow for at, seed in enumerate(drawn)}

    def draw(page: Sequence[ArmFamily], canvas: FigureBase) -> None:
        axes = canvas.add_subplot()
        edge = 0.0  # how far down the bars have come, in rows
        most = 1.0  # the highest accuracy drawn
        ticks = {}
        margin = axes.get_yaxis_transform()  # x as a share of the axes, y as data
        for family in page:
            edge += heading(family)
            top = edge
            if not alone:
                axes.text(0.008, top, label(family.title, 52), transform=margin, va="bottom", fontweight="bold")
            for arm in family.members:
                room = pitch(name(family, arm))
                y = edge + room / 2
                edge += room
                value, low, high = evidence.percent(arm)
                most = max(most, high)
                ticks[y] = label(name(family, arm))
                axes.barh(y, value, 0.68, color=TONES[_tone(evidence, family, arm)])
                axes.plot([low, high], [y, y], color=INK, linewidth=1)
                each = by_seed(arm)
                for at, (seed, accuracy) in enumerate(each.items()):  # fanned out, since seeds may be equal
                    axes.plot(100 * accuracy, y + 0.8 * ((at + 0.5) / len(each) - 0.5), **marks[seed])
                figure = "–" if evidence.score(arm).withheld else f"{value:.1f}%"
                axes.annotate(figure, (1, y), (38, 0), margin, "offset points", va="center", ha="right")
                if arm is not family.baseline and (test := evidence.test(arm)):
                    lift = "–" if test.comparison.withheld else wording.points(test.comparison.lift.difference)
                    axes.annotate(lift, (1, y), (72, 0), margin, "offset points", va="center", ha="right", color=QUIET)
            if family.baseline:
                axes.plot([evidence.percent(family.baseline)[0]] * 2, [top, edge], **_BASELINE)
        axes.set_yticks(list(ticks), list(ticks.values()))
        axes.tick_params(axis="y", length=0)
        axes.set(xlim=(0, min(100, 1.05 * most)), ylim=(edge + 0.1, -0.1), xlabel="Accuracy (%)")
        axes.grid(axis="x")

    caption = f"Accuracy, and lift in points; {evidence.intervals}. {_TESTED}"
    if alone:
        caption = f"{families[0].title}. {caption}"
    return [
        Figure(
            *continued(id_, title, at),
            caption,
            0.55 + _ROW * sum(map(rows, page)),
            partial(draw, page),
            _key(evidence, page, "s") | {f"seed {seed}": style for seed, style in marks.items()},
        )
        for at, page in enumerate(split_into_pages(families, rows, (TALLEST - 0.8) / _ROW))
    ]


def _shade(test: AdjustedComparison | None) -> float:
    """The lift that colours a square. NaN leaves it blank."""
    return math.nan if test is None or test.comparison.withheld else test.comparison.lift.difference


def heatmap(evidence: Evidence, families: Sequence[ArmFamily], formats: Sequence[str]) -> list[Figure]:
    """Figure 2: the lift of each format in each family that has a baseline."""
    rows = []
    largest_lift = 0.05  # sets the ends of the colour scale
    for family in families:
        tests = {arm.settings["format"]: test for arm in family.arms if (test := evidence.test(arm))}
        if tests:
            rows.append((" · ".join([family.members[0].run.benchmark, *family.fixed_settings("format")]), tests))
        for test in tests.values():
            largest_lift = max(largest_lift, abs(comparison_cell(test.comparison).value or 0))

    def draw(page: Sequence[tuple[str, dict[str, Any]]], canvas: FigureBase) -> None:
        from matplotlib.colors import LinearSegmentedColormap

        axes = canvas.add_subplot()
        lifts = [[_shade(tests.get(name)) for name in formats] for _, tests in page]
        colours = LinearSegmentedColormap.from_list("lift", ["#eb9a6b", "#fafafa", "#74add8"])
        axes.pcolormesh(lifts, cmap=colours, vmin=-largest_lift, vmax=largest_lift, edgecolors="white", linewidth=2)
        for y, (_, tests) in enumerate(page):
            for name, test in tests.items():
                x, lift = formats.index(name) + 0.5, comparison_cell(test.comparison)
                significant = test.verdict in ("better", "worse")
                text = f"{lift.text}*" if significant else lift.text
                caveats = ", ".join(evidence.caveats(test.comparison.treatment.arm))
                under = caveats if caveats and not test.comparison.withheld else lift.note
                axes.text(x, y + 0.45, text, ha="center", va="bottom", fontweight="bold" if significant else "normal")
                axes.text(x, y + 0.52, label(under, 22), ha="center", va="top", fontsize=7)
        axes.set_xticks([at + 0.5 for at in range(len(formats))], [label(name, 14) for name in formats])
        axes.set_yticks([at + 0.5 for at in range(len(page))], [label(name, 44) for name, _ in page])
        axes.invert_yaxis()
        axes.xaxis.tick_top()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)

    caption = f"Lift over no plan in points; {evidence.intervals}. * holds after Holm's adjustment."
    pitch = max([0.42, *(0.14 * lines_in(name, 44) for name, _ in rows)])
    return [
        Figure(
            *continued("figure-formats", "Lift by plan format", at),
            caption,
            0.3 + pitch * len(page),
            partial(draw, page),
        )
        for at, page in enumerate(split_into_pages(rows, lambda _: pitch, TALLEST))
    ]


def curves(evidence: Evidence, families: Sequence[ArmFamily]) -> list[Figure]:
    """Figure 3: accuracy by budget."""

    def draw(family: ArmFamily, axes: Axes) -> None:
        budgets = [arm.settings["budget"] for arm in family.arms]
        values, lows, highs = zip(*map(evidence.percent, family.arms), strict=True)
        if family.baseline:
            value, low, high = evidence.percent(family.baseline)
            axes.axhspan(low, high, color=TONES["baseline"], alpha=0.35, linewidth=0)
            axes.axhline(value, **_BASELINE)
        axes.vlines(budgets, lows, highs, color=INK, linewidth=1)
        axes.plot(budgets, values, color=QUIET, linewidth=1)
        colours = [TONES[_tone(evidence, family, arm)] for arm in family.arms]
        axes.scatter(budgets, values, c=colours, edgecolors=INK, linewidths=0.6, zorder=3)
        axes.set(xticks=budgets, xlabel="Plan budget (tokens)", ylabel="Accuracy (%)")
        axes.grid(axis="y")

    def name(family: ArmFamily) -> str:
        return evidence.qualified(
            " · ".join([family.arms[0].run.benchmark, *family.fixed_settings("budget")]), *family.members
        )

    panels = [(name(family), partial(draw, family)) for family in families]
    caption = f"Bars and bands are {evidence.intervals}. {_TESTED}"
    return paneled("figure-budgets", "Accuracy by plan budget", caption, panels, _key(evidence, families, "o"))
