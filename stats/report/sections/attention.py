"""The paper's Figures 6 and 7, and the table behind them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from stats import wording
from stats.analyses.attention import PLAN, AttentionProfile, Mean, attention_profile
from stats.report.blocks import Figure, Section
from stats.report.evidence import Evidence
from stats.report.numbering import as_in_paper
from stats.report.paper import paper, paper_model, paper_result
from stats.report.plots import QUIET, SERIES, TONES, label, series_style
from stats.report.variations import arm_name, grouped, place
from stats.runs.pairing import Arm
from stats.tables import Cell, RowGroup, Table, counted, number
from store import queries
from store.records import Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

Probed = tuple[Arm, AttentionProfile]  # the arm has just the run that was probed
_PAPER_CONDITIONS = {
    ("claude-sonnet-4.5", None): "sonnet_plan",
    ("llama-3.2-3b", None): "llama_3b_plan",
    ("claude-sonnet-4.5", "wrong-strategy"): "wrong_strategy",
    ("claude-sonnet-4.5", "random-tokens"): "random_tokens",
}


def attention_section(evidence: Evidence) -> Section | None:
    """Every run of the report that has attention stored."""
    probed: list[Probed] = []
    for arm in [replace(whole, runs=(run,)) for whole in evidence.variations.arms for run in whole.runs]:
        if maps := list(queries.attention_maps(evidence.connection, arm.run.id).values()):
            shared = set.intersection(*(set(each.layers) for each in maps))
            ((usual, _),) = Counter(tuple(each.layers) for each in maps).most_common(1)
            probed.append((arm, attention_profile(maps, evidence.method, layers=sorted(shared) or usual)))
    if not probed:
        return None
    places = _by_place(probed)
    groups = [RowGroup(place(same[0][0]), [_row(*each) for each in same]) for same in places]
    columns = ("Condition", ">n", ">Plan, first step", ">Plan / uniform", ">Problem / uniform", ">Plan / uniform, last")
    findings = [
        f"{group.title}, {_name(same[0][0])}: {same[0][1].sentence}" for group, same in zip(groups, places, strict=True)
    ]
    notes = [
        "Attention from completion tokens, averaged over heads, layers and problems. The intervals are Student's t "
        "over problems. A ratio of 1 is what uniform attention would give. Attention shows that a plan is read, not "
        "that it helps: compare the problem's own ratio, and a corrupted plan's.",
        *(note for arm, _ in probed for note in _in_the_paper(arm)),
    ]
    table = Table("attention", "Attention to the plan", columns, groups, findings, notes=notes)
    return Section("attention", "Attention", [*_figures(probed), table])


def attention_figures(probed: Sequence[tuple[Run, AttentionProfile]]) -> list[Figure]:
    """The figures of the ``attention`` command, under the paper's numbers."""
    return [as_in_paper(figure) for figure in _figures([(Arm((run,)), profile) for run, profile in probed])]


def _figures(probed: Sequence[Probed]) -> list[Figure]:
    """For each benchmark and executor: Figure 6 of its first plan condition, and Figure 7 if it has several."""
    figures = []
    with_plans = [(arm, profile) for arm, profile in probed if PLAN in profile.steps[0].excess]
    for at, same in enumerate(_by_place(with_plans)):
        (arm, profile), suffix = same[0], f"-{at + 1}" if at else ""
        where = place(arm)
        bands = f"{wording.level(profile.confidence)} intervals over problems"
        caption = (
            f"{wording.count(profile.n, 'problem')}, {wording.count(len(profile.layers), 'layer')}; bands are {bands}. "
            "Dotted lines are what uniform attention would give."
        )
        title = f"Where the completion looks: {where} · {_name(arm)}"
        figures.append(Figure(f"figure-regions{suffix}", title, caption, 5.0, partial(_draw_regions, profile)))
        if len(same) > 1:
            title = f"Attention to the plan, by condition: {where}"
            height = max(2.8, 0.8 + 0.35 * len(same))
            figures.append(
                Figure(f"figure-attention{suffix}", title, f"With {bands}.", height, partial(_draw_conditions, same))
            )
    return figures


def _by_place(probed: Sequence[Probed]) -> list[list[Probed]]:
    places = grouped(probed, lambda each: (each[0].benchmark, each[0].run.executor))
    return [
        sorted(same, key=lambda each: (each[0].run.planner == "none", len(each[0].run.departures))) for same in places
    ]


def _name(arm: Arm, among: Sequence[Probed] = ()) -> str:
    """The condition, less the settings that all those it stands `among` share."""
    shared = []
    if among:
        for key, value in arm.condition.items():
            if all(other.condition.get(key) == value for other, _ in among):
                shared.append(key)
    name = arm_name(arm, shared=shared)
    seed = arm.run.departures.get("seed")
    return name if seed is None else f"{name}, seed {seed}"


def _row(arm: Arm, profile: AttentionProfile) -> list[Cell]:
    first, last = profile.steps[0], profile.steps[-1]
    share, steps = first.share.get(PLAN), f"steps {first.step} to {last.step}"
    ratios = (first.excess.get(PLAN), first.excess.get("problem"), last.excess.get(PLAN))
    return [
        Cell(_name(arm), f"run {arm.run.id}, {steps}", latex_note=steps),
        counted(profile.n),
        number(share.value, wording.percent, share.ci) if share else Cell(),
        *(number(mean.value, wording.ratio, mean.ci) if mean else Cell() for mean in ratios),
    ]


def _in_the_paper(arm: Arm) -> list[str]:
    """A note with the paper's figure, if the run is one of the paper's conditions."""
    theirs = paper()["attention"]
    row = paper_result(arm)
    condition = _PAPER_CONDITIONS.get((paper_model(arm, "planner") or "", arm.condition.corruption))
    if not (row and condition) or row["benchmark"] != theirs["benchmark"] or arm.departures.keys() - {"corruption"}:
        return []
    ratio = theirs["step_0_plan_over_uniform_by_condition"][condition]
    return [
        f"For {_name(arm)}, St Sauver (2026) has {ratio} times uniform at step 0, on {theirs['problems']} problems."
    ]


def _band(axes: Axes, xs: Sequence[int], means: Sequence[Mean], colour: str, name: str = "") -> None:
    above = 3 - len(axes.lines) / 100  # the first curve, which is the plan's, stays on top
    axes.plot(xs, [mean.value for mean in means], ".-", color=colour, label=name, lw=1.4, markersize=4, zorder=above)
    lows, highs = zip(*(mean.ci or (mean.value, mean.value) for mean in means), strict=True)
    axes.fill_between(xs, lows, highs, color=colour, alpha=0.18, linewidth=0)
    axes.locator_params(axis="x", integer=True)


def _over_steps(axes: Axes, profile: AttentionProfile, measure: str, region: str, colour: str, name: str = "") -> None:
    means = {step.step: getattr(step, measure)[region] for step in profile.steps if region in getattr(step, measure)}
    _band(axes, list(means), list(means.values()), colour, name)


def _draw_regions(profile: AttentionProfile, canvas: FigureBase) -> None:
    """Figure 6: each region's share by step, its excess over uniform, and the plan's share by layer."""
    grid = canvas.add_gridspec(2, 2)
    shares, excess, layers = (canvas.add_subplot(where) for where in (grid[0, :], grid[1, 0], grid[1, 1]))
    for (region, tokens), colour in zip(profile.tokens.items(), (*SERIES[:3], TONES["baseline"]), strict=False):
        _over_steps(shares, profile, "share", region, colour, f"{region} ({tokens:.0f} tokens)")
        shares.axhline(profile.uniform[region], color=colour, linestyle=":", linewidth=1)
        if region in (PLAN, "problem"):
            _over_steps(excess, profile, "excess", region, colour, region)
    shares.set(title="(a) Share of attention", xlabel="Denoising step", ylabel="Share", ylim=(0, None))
    _key_above(shares)
    excess.axhline(1, color=QUIET, linestyle=":", linewidth=1)
    excess.set(title="(b) Excess over uniform", xlabel="Denoising step", ylabel="Share / uniform")
    _key_above(excess)
    steps = [step for step in profile.steps if step.plan_by_layer]
    for at, colour in zip(
        sorted({0, len(steps) // 2, len(steps) - 1}), ("#12436d", "#3f8fcf", "#9aa5b1"), strict=False
    ):
        _band(layers, profile.layers, steps[at].plan_by_layer, colour, f"step {steps[at].step}")
    layers.axhline(profile.uniform[PLAN], color=QUIET, linestyle=":", linewidth=1)
    layers.set(title="(c) The plan's share by layer", xlabel="Layer", ylabel="Share")
    _key_above(layers)


def _key_above(axes: Axes) -> None:
    """A legend in one row, in room made for it over the curves."""
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + 0.16 * (high - low))
    axes.legend(loc="upper center", ncols=4, borderaxespad=0, handlelength=1.2, handletextpad=0.4, columnspacing=1)


def _draw_conditions(probed: Sequence[Probed], canvas: FigureBase) -> None:
    """Figure 7: the plan's excess over uniform under each condition."""
    curves, first = canvas.add_subplot(1, 2, 1), canvas.add_subplot(1, 2, 2)
    for at, (_, profile) in enumerate(probed):
        style, mean = series_style(at), profile.steps[0].excess[PLAN]
        _over_steps(curves, profile, "excess", PLAN, style["color"])
        curves.lines[-1].set(**style)
        first.plot(mean.ci or (), [at, at] if mean.ci else (), color=style["color"], linewidth=1)
        first.plot(mean.value, at, **style)
        end = (mean.ci[1] if mean.ci else mean.value, at)
        first.annotate(f"{mean.value:.2f}", end, (5, 0), textcoords="offset points", va="center")
    curves.axhline(1, color=QUIET, linestyle=":", linewidth=1)
    curves.set(title="(a) By step, marked as in (b)", xlabel="Denoising step", ylabel="Plan's share / uniform")
    first.axvline(1, color=QUIET, linestyle=":", linewidth=1)
    first.set_yticks(range(len(probed)), [label(_name(arm, probed), 24) for arm, _ in probed])
    first.tick_params(axis="y", length=0)
    first.margins(x=0.25)
    first.set(title=f"(b) At step {probed[0][1].steps[0].step}", xlabel="Plan's share / uniform")
    first.set_ylim(len(probed) - 0.5, -0.5)
