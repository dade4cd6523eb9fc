"""The parts of the paper that a report lacks, each with a command that would fill it on the user's own models."""

import shlex
from collections import Counter
from collections.abc import Collection, Sequence

from stats.report.accuracies import Evidence
from stats.report.blocks import Missing
from stats.report.paper import paper_benchmark, paper_model
from stats.report.sweeps import two_budgets
from stats.report.variations import Shapes, place
from stats.runs.pairing import Arm, arms_of
from store import queries
from store.selection import without_solves
from store.settings import SINGLE

# The block that shows a part is there; its title; what it needs; the bundled experiment, or None for a plain pair.
_PARTS = (
    ("table-2", "Table 2 and Figure 2", "two or more plan formats", "table2"),
    ("table-3", "Table 3 and Figure 1", "two executors on the same plans, each with a run without", "table3"),
    ("table-4", "Table 4 and Figure 3", "two or more plan budgets", "table4"),
    ("table-5", "Table 5", "plans for problems whose answers a plan could give away", None),
    ("table-6", "Table 6 and Figure 4", "two or more planners", "table6"),
    ("table-7", "Table 7", "a run with plans and one without", None),
    ("table-9", "Table 9 and Figure 5", "corrupted plans", "table9"),
    ("table-10", "Table 10", "runs without plans at other lengths or steps", "table10"),
    ("table-11", "Table 11 and Figure 8", "several seeds", "table11"),
    ("table-12", "Table 12", "the default budget, and one and a half times that", "table12"),
    ("figure-6", "Figure 6", "attention to a plan", "attention"),
    ("figure-7", "Figure 7", "attention under two or more plan conditions", "attention"),
)
_PAPER_EXECUTOR, _PAPER_PLANNER = "llada-8b-instruct", "claude-sonnet-4.5"
_ANY_PLANS = ("table-5", "table-6", "table-7", "table-10", "figure-6", "figure-7")  # the rest need a model to plan


def command(words: Sequence[str], db: str | None) -> str:
    """A command as the report suggests it: on the database that the user named."""
    return shlex.join(["thinkfirst", *words, *(["--db", db] if db else [])])


def missing_parts(evidence: Evidence, present: Collection[str], db: str | None) -> list[Missing]:
    """One for each absent part that more runs would fill. `db` is the ``--db`` that the user gave, if any."""
    members = [family.members[-1] for family in evidence.shapes.focus()]
    lead = min(members, key=lambda arm: (arm.run.origin == "import", not arm.condition.planned, arm.autoregressive))
    settled = {*present, *_already_run(evidence, lead, present)}
    return [
        Missing(id_, title, needs, command(_command(evidence, lead, id_, experiment), db))
        for id_, title, needs, experiment in _PARTS
        if id_ not in settled
    ]


def _already_run(evidence: Evidence, lead: Arm, present: Collection[str]) -> set[str]:
    """The parts that no command would add: ``--run`` or the grader hides their runs, or the data cannot give them."""
    whole = Shapes(arms_of(without_solves(evidence.reader.runs)))
    planned = [arm for arm in whole.arms if arm.condition.planned]
    here = [arm for arm in planned if place(arm) == place(lead)]
    probed = Counter(
        place(arm)
        for arm in (planned if "figure-7" not in present else ())
        for run in arm.runs
        if queries.attention_maps(evidence.connection, run.id)
    )
    found = {
        "table-2": whole.along("format"),
        "table-3": whole.same_plans(),
        "table-4": whole.along("budget"),
        "table-5": here or lead.run.grader in ("code", "choice"),
        "table-6": whole.along("planner"),
        "table-7": any(map(whole.baseline, here)),
        "table-9": whole.along("corruption"),
        "table-10": whole.compute(),
        "table-11": whole.seeded(),
        "table-12": any(two_budgets(family).arms[1:] for family in whole.along("budget")),
        "figure-6": probed,
        "figure-7": max(probed.values(), default=0) > 1,
    }
    return {part for part, runs in found.items() if runs}


def _planner(evidence: Evidence, lead: Arm, part: str) -> str | None:
    """One that the lead's executor has had, and that can give this part: plans from a file have no budget to vary."""
    usable = (
        arm.run.planner
        for arm in (lead, *evidence.shapes.arms)
        if place(arm) == place(lead) and arm.condition.planned and arm.run.origin != "import"
        if arm.condition.get("plan_prompt")
        or (part in _ANY_PLANS and arm.condition.graph == SINGLE and not arm.run.ad_hoc)
        if arm.run.planner not in {"table-3": ("self", lead.run.executor), "table-6": ("self",)}.get(part, ())
    )
    return next(usable, None)


def _command(evidence: Evidence, lead: Arm, part: str, experiment: str | None) -> list[str]:
    run, imported = lead.run, lead.run.origin == "import"
    named = not imported or paper_model(lead, "executor")  # an import's models are labels, which eval may not know
    executor = run.executor if named and run.executor else "EXECUTOR"
    planner = _planner(evidence, lead, part)
    papers = paper_model(lead, "executor") == _PAPER_EXECUTOR and paper_model(lead, "planner") in (_PAPER_PLANNER, None)
    if papers and paper_benchmark(lead) and (not lead.condition.planned or paper_model(lead, "planner")):
        if experiment not in (None, "attention") and (imported or run.data_source == run.benchmark):
            return ["eval", str(experiment), *_limit(evidence, lead)]
        planner = planner or "sonnet"
    planner = planner or "PLANNER"
    data = _data(lead)
    if experiment == "attention":
        corrupt = ["--corrupt", "none,random-tokens"] if part == "figure-7" else []
        executor = executor if imported or lead.settings.get("block_length") else "DIFFUSION_MODEL"
        return ["attention", "--executor", executor, "--planner", planner, *data, *corrupt]
    if experiment == "table10" and not imported and not lead.settings.get("steps"):  # it has no steps to double
        lengths = ["--planner", "none", "--gen-length", "1x,1.5x"]
        return ["eval", "--executor", executor, *lengths, *data, *_limit(evidence, lead)]
    if experiment == "table3":  # a planner is an autoregressive model, and so can be the control
        executor = f"DIFFUSION_MODEL,{executor}" if lead.autoregressive else f"{executor},{planner}"
    elif experiment == "table6":
        planner = f"{planner},self"
    elif experiment is None:
        planner = f"{planner},none"
    models = ["--executor", executor, "--planner", planner]
    return ["eval", *([experiment] if experiment else []), *models, *data, *_limit(evidence, lead)]


def _data(lead: Arm) -> list[str]:
    run = lead.run
    if run.origin != "eval":  # the problems of a solve or an import are in no file that eval could read
        return ["--benchmark", run.benchmark] if paper_benchmark(lead) else ["--data", "PROBLEMS"]
    if run.data_source == run.benchmark:
        return ["--benchmark", run.benchmark]
    return [*(["--benchmark", run.benchmark] if paper_benchmark(lead) else []), "--data", run.data_source]


def _limit(evidence: Evidence, lead: Arm) -> list[str]:
    selected = len(evidence.reader.outcomes(lead.run))
    whole = len(queries.dataset_problems(evidence.connection, lead.run.dataset_id))
    return ["--limit", str(selected)] if selected < whole and not lead.run.stopped_early else []
