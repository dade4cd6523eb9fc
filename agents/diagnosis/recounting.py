"""Counting a stored vote again under the grader as it now stands. No model is needed."""

import logging
from dataclasses import replace

import sqlalchemy as sa

from agents.diagnosis.assessing import assessed
from agents.diagnosis.pages import pages
from agents.grading import GraderFault
from agents.grading.agreement import Said, agreeing, read_answer
from agents.thinking import after_thinking
from store import queries, tables, writing
from store.database import Database
from store.records import Generation, NewTrace, Run
from store.trace import Trace

_log = logging.getLogger(__name__)


def recount(database: Database, run: Run, kind: str, *, allow_unsandboxed: bool) -> None:
    """Give each problem of a vote the solution that now wins, and its verdict.

    A trace lists a call once, however many members made it, and keeps only the winner's corrupted plan. Such votes,
    and cascades, need their graph.
    """
    graph = run.condition.get("graph")
    if graph not in ("vote", "cascade"):
        return
    samples = run.condition.get("samples")
    countable = graph == "vote" and not run.condition.get("corruption")
    with database.read() as connection:
        trace_ids = [each.trace_id for each in queries.outcomes(connection, run.id) if each.trace_id]
    uncounted = 0
    for trace in (trace for page in pages(database, trace_ids) for trace in page if trace.verdict):
        solutions = [call for call in trace.calls if call.role == "completion"]
        if not countable or len(solutions) != samples:
            uncounted += len(solutions) > 1
            continue
        try:
            winner = _winner(solutions, trace.problem.text or "", kind)
            if trace.generation and winner.key != trace.generation.key:
                new = assessed(_won_by(winner, trace), trace.problem, kind, allow_unsandboxed=allow_unsandboxed)
                with database.write() as connection:
                    writing.add_trace(connection, run.id, _problem_id(connection, trace), new)
        except GraderFault:
            uncounted += 1
    if uncounted:
        _log.warning(
            "Run %d (%s): %d problems keep the solution that was chosen before. To choose again, repeat its eval.",
            *(run.id, run.name, uncounted),
        )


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
