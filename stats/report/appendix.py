"""What closes a report: every condition with its cost, and where the runs came from."""

from stats import wording
from stats.cells import Cell, counted, number
from stats.report import frontier
from stats.report.accuracies import Evidence
from stats.report.blocks import Group, ReportTable, Section
from stats.report.rows import RUNS_COLUMN, credits, name_cell, ranges
from stats.report.variations import arm_name, grouped, place
from stats.runs.pairing import Arm
from store import VERSION
from store.commands.output import dollars, duration
from store.condition import Role

_ROLES: dict[Role, str] = {"executor": "executor", "planner": "planner", "corruption": "wrong-strategy writer"}
_COSTS = (
    ("cost_usd", ">Dollars", dollars),
    ("latency_s", ">Time", duration),
    ("local_flops", ">FLOPs", "{:.2e}".format),
)


def costs(evidence: Evidence) -> Section:
    """Every condition: its accuracy, the ways that it failed to answer, and what a problem cost."""
    arms = evidence.shapes.arms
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

    groups = [Group(place(same[0]), list(map(row, same))) for same in grouped(arms, place)]
    columns = ("Condition", ">n", ">Accuracy", ">Ended early", ">Out of canvas", *(header for _, header, _ in known))
    notes = [
        "Ended early and out of canvas are failures with no answer: the model stopped, or had no room left.",
        "Costs are for one problem, and count every call that a trace uses, even one that several runs share. Time "
        "adds the planner's to the executor's share of its batch, and varies with the machine's load; FLOPs are "
        "those of every call to a local model, planner or executor."
        if known
        else "These runs record no cost, time or FLOPs.",
        credits(evidence.score(arm).side for arm in arms),
    ]
    figures = [
        *frontier.costs(evidence, "cost-dollars", "cost_usd", "Dollars per 1,000 problems", 1000),
        *(
            frontier.costs(evidence, "cost-time", "latency_s", "Seconds a problem", 1)
            or frontier.costs(evidence, "cost-flops", "local_flops", "TFLOPs a problem", 1e-12)
        ),
    ]
    table = ReportTable("conditions", "Every condition", columns, groups, notes=notes)
    return Section("cost", "Accuracy against cost" if figures else "All runs", [*figures, table])


def provenance(evidence: Evidence) -> Section:
    """Models, data, graders and versions, each with the runs that used it."""
    facts: list[tuple[str, str, str, int]] = []  # group, name, details, run
    for arm in evidence.shapes.arms:
        side = evidence.score(arm).side
        for run in arm.runs:
            for key, role in _ROLES.items():
                identity = dict(run.condition.model(key))
                name = identity.pop("model", None) or run.condition.get(
                    "corruption_writer" if key == "corruption" else key
                )
                if name not in (None, "none"):
                    details = [role, *(f"{part} {value}" for part, value in identity.items() if value is not None)]
                    facts.append(("Models", str(name), ", ".join(details), run.id))
            facts.append(("Data", run.benchmark, f"hash {run.data_hash}, from {run.data_source}", run.id))
            facts.append(("Graders", run.benchmark, side.grader, run.id))
            if template := run.condition.get("template"):
                facts.append(("Prompt templates", str(template), "", run.id))
            facts += [("Hardware", card, "", run.id) for card in side.cards]
            versions = [f"{name} {value}" for name, value in run.provenance.items() if isinstance(value, str)]
            if run.source_hash:
                facts.append(("Software", "imported", ", ".join([f"source hash {run.source_hash}", *versions]), run.id))
            elif versions:
                facts.append(("Software", "at run time", ", ".join(versions), run.id))
    groups = [
        Group(
            kind[0][0],
            [
                [Cell(same[0][1]), Cell(same[0][2]), Cell(ranges([fact[3] for fact in same]))]
                for same in grouped(kind, lambda fact: fact[1:3])
            ],
        )
        for kind in grouped(facts, lambda fact: fact[0])
    ]
    note = f"Written by thinkfirst {VERSION}, with {_libraries()}."
    table = ReportTable(
        "provenance", "Models, data, graders and versions", ("What", "Details", RUNS_COLUMN), groups, notes=[note]
    )
    return Section("provenance", "Provenance", [table], "The export command gives each run's whole condition.")


def _libraries() -> str:
    from importlib.metadata import version

    return ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "statsmodels", "matplotlib"))
