"""The parts of the paper that a report lacks, each with the command that would fill it on the user's own models."""

import shlex
from collections.abc import Collection

from stats.report.accuracies import Evidence
from stats.report.blocks import Missing
from stats.report.paper import paper_benchmark, paper_model
from stats.runs.arms import Arm
from store import queries

# The block that shows a part is there; its title; what it needs; the bundled experiment, or None for a plain pair.
_PARTS = (
    ("table-2", "Table 2 and Figure 2", "two or more plan formats", "table2"),
    ("table-3", "Table 3 and Figure 1", "two executors on the same plans, each with a run without", "table3"),
    ("table-4", "Table 4 and Figure 3", "two or more plan budgets", "table4"),
    ("table-5", "Table 5", "plans for problems with numeric answers", None),
    ("table-6", "Table 6 and Figure 4", "two or more planners", "table6"),
    ("table-7", "Table 7", "a run with plans and one without", None),
    ("table-8", "Table 8", "a run with failures", None),
    ("table-9", "Table 9 and Figure 5", "corrupted plans", "table9"),
    ("table-10", "Table 10", "runs without plans at other lengths or steps", "table10"),
    ("table-11", "Table 11 and Figure 8", "several seeds", "table11"),
    ("table-12", "Table 12", "the default budget, and one and a half times that", "table12"),
    ("figure-6", "Figure 6", "attention to a plan", "attention"),
    ("figure-7", "Figure 7", "attention under two or more plan conditions", "attention"),
)
_PAPER_EXECUTOR, _PAPER_PLANNER = "llada-8b-instruct", "claude-sonnet-4.5"


def missing_parts(evidence: Evidence, present: Collection[str], db: str | None) -> list[Missing]:
    """One for each absent part. `db` is the ``--db`` that the user gave, if any."""
    members = [family.members[-1] for family in evidence.shapes.focus()]
    lead = min(members, key=lambda arm: (arm.run.origin == "import", not arm.condition.planned, arm.autoregressive))
    store = ["--db", db] if db else []
    return [
        Missing(id_, title, needs, shlex.join(["thinkfirst", *_command(evidence, lead, id_, experiment), *store]))
        for id_, title, needs, experiment in _PARTS
        if id_ not in present
    ]


def _command(evidence: Evidence, lead: Arm, part: str, experiment: str | None) -> list[str]:
    run, imported = lead.run, lead.run.origin == "import"
    named = not imported or paper_model(lead, "executor")  # an import's models are labels, which eval may not know
    executor = run.executor if named and run.executor else "EXECUTOR"
    planner = (
        run.planner if lead.condition.planned and not imported and run.model_id("planner") and run.planner else None
    )
    papers = paper_model(lead, "executor") == _PAPER_EXECUTOR and paper_model(lead, "planner") in (_PAPER_PLANNER, None)
    if papers and paper_benchmark(lead) and (not lead.condition.planned or paper_model(lead, "planner")):
        if experiment not in (None, "attention"):
            return ["eval", str(experiment), *_limit(evidence, lead)]
        planner = planner or "sonnet"
    planner = planner or "PLANNER"
    data = _data(lead)
    if experiment == "attention":
        corrupt = ["--corrupt", "none,random-tokens"] if part == "figure-7" else []
        return ["attention", "--executor", executor, "--planner", planner, *data, *corrupt]
    if experiment == "table3":  # a planner is an autoregressive model, and so can be the control
        planner = "PLANNER" if planner == "self" else planner
        executor = f"DIFFUSION_MODEL,{executor}" if lead.autoregressive else f"{executor},{planner}"
    elif experiment == "table6":
        planner = f"{'PLANNER' if planner == 'self' else planner},self"
    elif experiment is None:
        planner = f"{planner},none"
    models = ["--executor", executor, "--planner", planner]
    return ["eval", *([experiment] if experiment else []), *models, *data, *_limit(evidence, lead)]


def _data(lead: Arm) -> list[str]:
    run = lead.run
    if run.origin == "import":
        return ["--benchmark", run.benchmark] if paper_benchmark(lead) else ["--data", "PROBLEMS"]
    if run.data_source == run.benchmark:
        return ["--benchmark", run.benchmark]
    return [*(["--benchmark", run.benchmark] if paper_benchmark(lead) else []), "--data", run.data_source]


def _limit(evidence: Evidence, lead: Arm) -> list[str]:
    selected = len(evidence.reader.outcomes(lead.run))
    whole = len(queries.dataset_problems(evidence.connection, lead.run.dataset_id))
    return ["--limit", str(selected)] if selected < whole and not lead.run.stop_rule else []
