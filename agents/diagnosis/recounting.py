"""Counting a stored vote again under the grader as it now stands. No model is needed."""

import logging
from dataclasses import replace

import sqlalchemy as sa

from agents.diagnosis.assessing import assessed
from agents.diagnosis.pages import pages
from agents.diagnosis.regrading import Regraded
from agents.grading import GraderFault
from agents.grading.agreement import Said, agreeing, read_answer
from agents.grading.kinds import grader_version
from agents.thinking import after_thinking
from store import queries, tables, writing
from store.database import Database
from store.records import Generation, NewTrace, Run
from store.trace import Trace

CHOSEN_BY = "solutions_chosen_by"  # in a run's provenance: the version of the grader by which its graph chose
_CHOSEN_BY_OLD_GRADER = (
    "Its solutions were chosen under another grader. Repeat its eval, which chooses again from the stored calls."
)
_log = logging.getLogger(__name__)


def recount(database: Database, run: Run, result: Regraded, *, allow_unsandboxed: bool) -> None:
    """Choose the solutions of a vote or a cascade again, after the run has been graded again.

    A plain vote is counted from its stored solutions. A cascade needs its graph, and so does a vote whose traces do
    not list every member's solution and plan. If the grader has changed, such a run has no results until `eval` is
    repeated, since its old choices under the new grader are not what any method would give.
    """
    if run.condition.get("graph") not in ("vote", "cascade") or result.grader is None or not result.graded:
        return
    grader_changed = run.provenance.get(CHOSEN_BY) != grader_version(result.grader)
    with database.read() as connection:
        trace_ids = [
            each.trace_id for each in queries.outcomes(connection, run.id) if each.trace_id and each.generation_id
        ]
    needs_graph = False
    for page in pages(database, trace_ids):
        for trace in page:
            if trace.verdict and not _count_again(database, run, trace, result.grader, allow_unsandboxed):
                needs_graph = True
    # A user's grader can change while its version does not, through a file or a variable that it reads.
    if needs_graph and (grader_changed or result.changed):
        _withhold_results(database, run, trace_ids, result, forget_chooser=not grader_changed)


def _count_again(database: Database, run: Run, trace: Trace, kind: str, allow_unsandboxed: bool) -> bool:
    """Store the solution that now wins one problem. Return False if the trace alone cannot tell which that is."""
    if run.condition.get("graph") == "cascade":
        return False
    solutions = [call for call in trace.calls if call.role == "completion"]
    if len(solutions) < 2:
        return True
    # A trace lists a call once, however many members made it, and keeps only the winner's corrupted plan.
    if len(solutions) != run.condition.get("samples") or run.condition.get("corruption"):
        return False
    try:
        winner = _winner(solutions, trace.problem.text, kind)
        if trace.generation and winner.key != trace.generation.key:
            new = assessed(_won_by(winner, trace), trace.problem, kind, allow_unsandboxed=allow_unsandboxed)
            with database.write() as connection:
                writing.add_trace(connection, run.id, _problem_id(connection, trace), new)
    except GraderFault:
        return False
    return True


def _withhold_results(
    database: Database, run: Run, trace_ids: list[int], result: Regraded, *, forget_chooser: bool
) -> None:
    """Make every result of a run an error, which `eval` tries again. The completions and model calls stay stored."""
    with database.write() as connection:
        for trace_id in trace_ids:
            writing.regrade_trace(connection, trace_id, (), None, _CHOSEN_BY_OLD_GRADER)
        if forget_chooser:  # or the next regrade would take the old choices for current ones
            writing.update_run(connection, run.id, provenance={**run.provenance, CHOSEN_BY: None})
    result.not_graded += result.graded
    result.graded = result.newly_graded = result.changed = result.now_right = result.now_wrong = 0
    result.notes.append(_CHOSEN_BY_OLD_GRADER)
    _log.warning("Run %d (%s) is not scored. %s", run.id, run.name, _CHOSEN_BY_OLD_GRADER)


def _winner(solutions: list[Generation], problem: str, kind: str) -> Generation:
    """By the rule of the vote graph: the commonest answer, then the most confident solution, then the earliest."""
    said = []
    for each in solutions:
        ended = each.stop_reason != "length"
        said.append(Said(each.text, read_answer(kind, each.text, problem, ended), ended))
    camps = agreeing(kind, problem, said)
    most = max(map(len, camps), default=0)
    leading = [solutions[at] for at in sorted(at for camp in camps if len(camp) == most for at in camp)]
    return max(leading or solutions, key=lambda each: each.details.get("confidence") or 0.0)


def _won_by(winner: Generation, trace: Trace) -> NewTrace:
    """The trace with another solution. A member's plan is the last one that was written before its solution."""
    failed_usd = None if trace.cost_usd is None else trace.cost_usd - sum(call.cost_usd or 0 for call in trace.calls)
    new = NewTrace(winner, plan=trace.plan, plan_shown=trace.plan_shown, calls=trace.calls, failed_usd=failed_usd)
    if plans := [call for call in trace.calls[: trace.calls.index(winner)] if call.role == "plan"]:
        text = (after_thinking(plans[-1].text) or "").strip()
        return replace(new, plan=text, plan_shown=text, plan_generation=plans[-1])
    return new


def _problem_id(connection: sa.Connection, trace: Trace) -> int:
    query = sa.select(tables.trace.c.problem_id).where(tables.trace.c.id == trace.id)
    return int(connection.execute(query).scalar_one())
