"""Spending less, or spending otherwise: planning only the unsure problems, and a vote in place of a plan."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stats import wording
from stats.analyses.routing import FOLDS, RoutingCurve
from stats.lift import Lift, accuracy, score_lift
from stats.method import holm
from stats.report.blocks import Figure, Section
from stats.report.evidence import Evidence
from stats.report.plots import INK, QUIET, TONES, paneled
from stats.report.rows import (
    P_COLUMN,
    VERDICT_COLUMN,
    lowest_seed_notes,
    name_cell,
    remarks,
    significance_flag,
    sources_note,
    tables_of,
)
from stats.report.variations import ArmFamily
from stats.runs.pairing import Arm, ChosenArms
from stats.runs.signals import routing_of
from stats.tables import Cell, RowGroup, Table, counted, lift_cell, number, share_cell
from store import InputError
from store.queries import local_flops
from store.settings import SINGLE

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_ROUTES: dict[str, dict[str, Any]] = {
    "By confidence": {"color": TONES["better"], "marker": "o", "markersize": 3},
    "At random": {"color": QUIET, "linestyle": "--", "linewidth": 1},
    "Perfect": {"color": INK, "linestyle": ":", "linewidth": 1},
}


def routing_section(evidence: Evidence) -> Section | None:
    """For each benchmark and executor, the cascade from no plan to its plainest plan, replayed from the two runs."""
    curves, findings = [], []
    for family in evidence.variations.main_pairs():
        if family.baseline and family.arms and _is_plain_plan(family.arms[0]):
            with suppress(InputError):  # the executor records no confidence
                study = routing_of(evidence.reader, ChosenArms((family.arms[0], family.baseline)), evidence.method)
                if not study.withheld:
                    name = f"{family.title} · {family.name(family.arms[0])}"
                    curves.append((evidence.qualified(name, *family.members), study.result))
                    findings.append(f"{curves[-1][0]}: {study.result.sentence}")
    if not curves:
        return None
    return Section("routing", "Planning only when unsure", _curves(evidence, curves), " ".join(findings))


def _curves(evidence: Evidence, curves: Sequence[tuple[str, RoutingCurve]]) -> list[Figure]:
    """A panel against the share planned, and one against dollars where plans have a price."""
    drawn = []
    for title, result in curves:
        drawn.append((title, partial(_curve, result, False)))
        if all(point.cost_usd is not None for point in result.curve) and result.curve[-1].cost_usd:
            drawn.append((title, partial(_curve, result, True)))
    caption = (
        f"Accuracy when only the least confident problems get a plan, with its "
        f"{wording.level(evidence.method.confidence)} interval over problems. Each problem's threshold was chosen on "
        f"other problems ({FOLDS} folds). Random routing plans as many. Perfect routing knows both outcomes, and "
        "plans at most as many."
    )
    return paneled("routing", "Accuracy by the share planned", caption, drawn, _ROUTES)


def _curve(result: RoutingCurve, priced: bool, axes: Axes) -> None:
    curve = result.curve
    xs = [1000 * (point.cost_usd or 0) / result.n if priced else 100 * point.share for point in curve]
    lows, highs = 100 * np.array([point.accuracy_ci for point in curve]).T
    axes.fill_between(xs, lows, highs, color=TONES["better"], alpha=0.15, linewidth=0)
    for field, style in zip(("accuracy", "random", "perfect"), _ROUTES.values(), strict=True):
        axes.plot(xs, [100 * getattr(point, field) for point in curve], **style)
    if priced:  # a dollar amount does not say which threshold it is
        for x, point in list(zip(xs, curve, strict=True))[::2]:
            at, share = (x, 100 * point.accuracy), f"{point.share:.0%}"
            axes.annotate(share, at, (0, -9), textcoords="offset points", ha="center", va="top", fontsize=6.5)
        axes.margins(x=0.09)
    axes.set(
        xlabel="Dollars per 1,000 problems (labels: share planned)" if priced else "Problems planned (%)",
        ylabel="Accuracy (%)",
    )
    axes.grid(axis="y")


def graphs_section(evidence: Evidence) -> Section | None:
    """Every graph but the single one against no plan, then plans against votes that compute as much."""
    families = evidence.variations.by_baseline(arm for arm in evidence.variations.arms if arm.condition.graph != SINGLE)
    if not families:
        return None

    def planned(_: ArmFamily, arm: Arm) -> Cell:
        totals = evidence.totals(arm)
        return number(totals.plans / max(1, totals.n + totals.ungraded), wording.percent)

    def flops(_: ArmFamily, arm: Arm) -> Cell:
        mean = evidence.spent(arm).flops
        return Cell("unknown") if mean is None else number(mean, "{:.2e}".format)

    notes = ["FLOPs are for one problem, over every call to a local model, discarded ones too."]
    notes += lowest_seed_notes(families, "The shares with a plan")
    extra = [(">With a plan", planned), (">FLOPs", flops)]
    tables = tables_of(evidence, "graphs", "Graphs against one decode", families, extra=extra, notes=notes)
    return Section("graphs", "Cascades, votes and other graphs", [*tables, *_plans_against_votes(evidence)])


class _AgainstVote(NamedTuple):
    """An arm with plans, against a vote that is used on just enough problems to cost as many FLOPs."""

    family: ArmFamily
    arm: Arm
    vote: Arm
    share: float  # of the problems that get the vote
    lift: Lift


def _equal_flops_lifts(evidence: Evidence) -> tuple[list[_AgainstVote], list[tuple[Arm, str]]]:
    """Compare each arm that has plans with a vote. Also returns a warning for each arm that could not be compared."""
    rows: list[_AgainstVote] = []
    warnings = []
    for family in evidence.variations.by_baseline(arm for arm in evidence.variations.arms if not arm.condition.bare):
        flops = {arm.ids: local_flops(evidence.connection, arm.ids) or 0.0 for arm in family.members}
        if family.baseline is None or not (least := flops[family.baseline.ids]):
            continue
        votes = [arm for arm in family.arms if _is_vote(arm) and not evidence.totals(arm).plans]
        for arm in (arm for arm in family.arms if evidence.totals(arm).plans and not arm.condition.corruption):
            dearer = [vote for vote in votes if flops[vote.ids] >= flops[arm.ids] > least]
            if not dearer:
                if votes and flops[arm.ids] > least:
                    warnings.append((arm, "Not compared, because no vote without plans computes as much."))
                continue
            vote = min(dearer, key=lambda each: flops[each.ids])
            try:
                joined = evidence.reader.join(arm, vote, family.baseline)
            except InputError as error:
                warnings.append((arm, str(error)))
                continue
            if any(side.stopped_early for side in joined.sides):
                warnings.append((arm, "Not compared, because a run was stopped early for its result."))
                continue
            if any(side.tally.missing for side in joined.sides):
                warnings.append((arm, "Not compared, because scores are missing."))
                continue
            share = (flops[arm.ids] - least) / (flops[vote.ids] - least)
            mixed = share * np.array(joined.column(1)) + (1 - share) * np.array(joined.column(2))
            lift = score_lift(joined.column(0), mixed.clip(0, 1), evidence.method)
            own = accuracy(joined.column(0), evidence.method)  # with the interval that it has in the other tables
            rows.append(_AgainstVote(family, arm, vote, share, replace(lift, treatment=own)))
    return rows, warnings


def _plans_against_votes(evidence: Evidence) -> list[Table]:
    rows, warnings = _equal_flops_lifts(evidence)
    groups: dict[str, list[list[Cell]]] = {}
    for (family, arm, vote, share, lift), p in zip(rows, holm([row.lift.p for row in rows]), strict=True):
        on = f"on {wording.percent(share)}"
        groups.setdefault(family.title, []).append(
            [
                name_cell(evidence, family.name(arm), arm),
                Cell(family.name(vote), f"{on} of problems", flags=evidence.flags(vote), latex_note=on),
                *(counted(lift.n), share_cell(lift.treatment), share_cell(lift.baseline)),
                replace(lift_cell(lift), flags=significance_flag(lift.verdict_at(p))),
                number(p, wording.p_number),
                Cell(lift.verdict_at(p), tone=lift.verdict_at(p)),
            ]
        )
    notes = [
        "The rival is the cheapest vote without plans that computes at least as much. It is given a random share of "
        "the problems, and the rest get one decode, so that its expected FLOPs equal those of the plans. A local "
        "planner's FLOPs are counted, and a hosted one's come on top. Differences are percentage points. Holm's "
        "adjustment is over this table.",
        sources_note(evidence.score(arm).side for row in rows for arm in (row.arm, row.vote)),
    ]
    columns = ("Plans", "Vote", ">n", ">With plans", ">With the vote", ">Difference", P_COLUMN, VERDICT_COLUMN)
    listed = [RowGroup(title, cells) for title, cells in groups.items()]
    title = "Plans against a vote at equal FLOPs"
    return [Table("equal-flops", title, columns, listed, (), remarks(warnings), notes)] if rows else []


def _is_plain_plan(arm: Arm) -> bool:
    return arm.condition.graph == SINGLE and not arm.condition.corruption


def _is_vote(arm: Arm) -> bool:
    return bool((arm.condition.get("graph_settings") or {}).get("kind", arm.condition.graph) == "vote")
