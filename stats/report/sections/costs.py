"""Every condition with its cost, and figures of accuracy against cost with their frontier."""

from stats import wording
from stats.report.blocks import Figure, Section
from stats.report.evidence import Evidence
from stats.report.formats import Axis
from stats.report.rows import name_cell, sources_note
from stats.report.sections.frontier import cost_figures, cost_panels
from stats.report.variations import arm_name, grouped, place
from stats.runs.pairing import Arm
from stats.tables import Cell, RowGroup, Table, counted, number
from store.commands.output import dollars, duration

_COSTS = (("cost", ">Dollars", dollars), ("seconds", ">Time", duration), ("flops", ">FLOPs", "{:.2e}".format))


def costs(evidence: Evidence) -> Section:
    """Every condition: its accuracy, the ways that it failed to answer, and what a problem cost."""
    arms = evidence.variations.arms
    known = [cost for cost in _COSTS if any(getattr(evidence.spent(arm), cost[0]) is not None for arm in arms)]

    def row(arm: Arm) -> list[Cell]:
        score, spent = evidence.score(arm), [(getattr(evidence.spent(arm), total), write) for total, _, write in known]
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
    figures = _figures(evidence, "cost-dollars", "cost")
    figures += _figures(evidence, "cost-time", "seconds") or _figures(evidence, "cost-flops", "flops")
    table = Table("conditions", "Every condition", columns, groups, notes=notes)
    return Section("cost", "Accuracy against cost" if figures else "All runs", [*figures, table])


def _figures(evidence: Evidence, id_: str, cost: str) -> list[Figure]:
    """Accuracy against one kind of cost, for each benchmark on which that cost varies."""
    panels, unplaced = cost_panels(evidence, Axis(cost))
    varying = [panel for panel in panels if len({round(point.cost, 9) for point in panel}) > 1]
    return cost_figures(evidence, id_, Axis(cost), varying, unplaced) if varying else []
