"""One problem, as a run of its own through the same graph as ``eval``."""

from __future__ import annotations

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from agents.data import Dataset, Problem, check_golds, instruction_for
from agents.data.instructions import task_for
from agents.data.problems import MAX_PROBLEM_LENGTH
from agents.experiments.files import Experiment
from agents.experiments.imported_plans import SuppliedPlans
from agents.experiments.pending import PendingRun, Selection, make_run
from agents.experiments.prepare import ResolvedExperiment, prepare
from agents.experiments.resolve import GIVEN
from agents.experiments.spec import Grid, Point
from agents.grading import KINDS, check_grader, needs_gold
from agents.grading.agreement import read_answer
from agents.grading.custom import restart_user_graders
from agents.grading.kinds import grader_version
from agents.grading.numbers import parse_number
from agents.graph.planners import GivenPlans
from agents.models.catalog import Catalog, Machine
from agents.models.defaults import beyond_mini, choose_executor, choose_planner
from agents.plugins import forget_edited_code
from store import InputError
from store.database import Database
from store.queries import find_run, get_run, outcomes
from store.records import Run
from store.trace import Trace, get_trace

if TYPE_CHECKING:
    from agents.graph.tools import Watcher

_log = logging.getLogger(__name__)


class Solved(NamedTuple):
    """The result of ``solve``."""

    trace: Trace
    run: Run
    called: bool  # whether any model was called for it
    caveat: str | None = None  # why its answer may be nonsense


def solve_problem(
    text: str,
    flags: Grid,
    machine: Machine,
    db: Path | None,
    *,
    plan: str | None = None,
    gold: str | None = None,
    grader: str | None = None,
    on_step: Watcher | None = None,
) -> Solved:
    """Solve one problem as a run of its own, or return its stored result."""
    forget_edited_code()
    restart_user_graders()
    dataset = _dataset(text, gold, grader)
    problem = dataset.problems[0]
    catalog = Catalog(machine)
    point = _point(flags, catalog, has_plan=plan is not None)
    texts = {} if plan is None else {GIVEN: GivenPlans(GIVEN, {problem.key: _text(plan, "plan")})}
    with Database.open(db, missing_ok=True) as database:
        resolved = prepare(Experiment(), [point], catalog, database, flags=flags, supplied=SuppliedPlans(texts))
        pending_run = make_run(resolved.resolver, point, Selection(dataset, [problem]), "solve")
        if resolved.plugins:
            from agents.experiments.replaying import in_current_run

            pending_run = in_current_run(database, pending_run)
        is_plain = not resolved.plugins and not pending_run.run.condition.get("graph") and dataset.grader in KINDS
        stored = _stored_result(database, pending_run) if is_plain else None  # any other is worked out again
        solved = stored or _run(resolved, pending_run, plan, on_step)
    if point.executor == "mini" and not solved.trace.error:
        return solved._replace(caveat=beyond_mini(problem.text))
    return solved


def _stored_result(database: Database, pending_run: PendingRun) -> Solved | None:
    """Return the stored result, if solving again would give the same. That spares importing LangGraph."""
    with database.read() as connection:
        run = find_run(connection, pending_run.key)
        trace_id = next((each.trace_id for each in outcomes(connection, run.id)), None) if run else None
        trace = get_trace(connection, trace_id) if trace_id else None
    if (
        run is None
        or trace is None
        or trace.error
        or trace.generation is None
        or run.grader != pending_run.dataset.grader
    ):
        return None
    if trace.verdict:
        current = trace.verdict.version == grader_version(run.grader)
    else:
        answer = read_answer("exact", trace.generation.graded_text, "", trace.generation.stop_reason != "length")
        current = trace.problem.gold is None and needs_gold(run.grader) and trace.answer == answer
    return Solved(trace, run, called=False) if current else None


def _run(resolved: ResolvedExperiment, pending_run: PendingRun, plan: str | None, on_step: Watcher | None) -> Solved:
    """Solve the run, and read its trace back from the store."""
    from agents.experiments.evaluation import Evaluation, RunOptions

    problem = pending_run.problems[0]
    evaluation = Evaluation(resolved, RunOptions(), [pending_run])
    if evaluation.forecast.models[pending_run]:  # before a plan is bought for a problem that cannot fit
        pending_run.condition.executor.check_request(pending_run.condition.request(problem, plan))
    evaluation.run(on_step=on_step)
    if evaluation.stopped:
        raise evaluation.stopped
    with Database.open(evaluation.path) as database, database.read() as connection:
        run = get_run(connection, evaluation.runner.started[pending_run].run_id)
        trace = get_trace(connection, outcomes(connection, run.id)[0].trace_id or 0)
    if trace.error and trace.plan_shown is not None:  # a prompt that the plan made too long is bad input as well
        pending_run.condition.executor.check_request(pending_run.condition.request(problem, trace.plan_shown))
    return Solved(trace, run, bool(evaluation.calls.made))


def _text(text: str, what: str) -> str:
    if not text.strip():
        raise InputError(f"The {what} is empty. Give its text.")
    if len(text) > MAX_PROBLEM_LENGTH:
        raise InputError(f"The {what} has {len(text):,} characters, and the limit is {MAX_PROBLEM_LENGTH:,}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise InputError(f"The {what} is not valid UTF-8 at character {error.start + 1}. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").strip()


def _dataset(text: str, gold: str | None, grader: str | None) -> Dataset:
    """A dataset that holds just this problem."""
    gold = None if gold is None else _text(gold, "answer")
    kind = grader or ("numeric" if gold is None or parse_number(gold) is not None else "math")
    check_grader(kind)
    dataset = Dataset(
        "solve",
        instruction_for(kind),
        kind,
        (Problem("0", _text(text, "problem"), gold),),
        "solve",
        task=task_for(kind),
    )
    dataset = replace(dataset, held_out=frozenset(problem.key for problem in dataset.problems))
    check_golds(dataset, dataset.problems)
    return dataset


def _point(flags: Grid, catalog: Catalog, *, has_plan: bool) -> Point:
    """The settings of the flags, with a default for each model that they do not name."""
    for axis, values in flags.items():
        if axis == "benchmark" or len(values) > 1:
            raise InputError(f"solve takes one problem and one --{axis.replace('_', '-')}. Use eval to try several.")
    chosen = {axis: values[0] for axis, values in flags.items()}
    if has_plan and "planner" in chosen:
        raise InputError("--plan is the plan, so there is nothing for --planner to do. Give one of them.")
    reasons = []
    if "executor" not in chosen:
        choice = choose_executor(catalog, chosen.get("quantize"))
        chosen["executor"] = choice.name
        reasons.append(f"Executor {choice.name}: {choice.reason}")
    if has_plan:
        chosen["planner"] = GIVEN
    elif "planner" not in chosen:
        choice = choose_planner(catalog, chosen["executor"])
        chosen["planner"] = choice.name
        reasons.append(f"Planner {choice.name}: {choice.reason}")
    if reasons:
        _log.warning("%s", " ".join(reason.removesuffix(".") + "." for reason in reasons))
    return Point(**chosen)
