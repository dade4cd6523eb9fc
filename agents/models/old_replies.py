"""Repairs of results that the first releases stored wrongly. Only ``regrade`` runs them."""

import logging

import sqlalchemy as sa

from agents.models.calls import refusal_message
from agents.models.hosted.failures import meaning_of
from agents.thinking import after_thinking
from store import plans
from store.database import Database
from store.queries import list_runs
from store.tables import generation, problem, trace

_FINISH = generation.c.details["finish"].as_string()
_AT_LIMIT = generation.c.output_tokens >= generation.c.settings["max_tokens"].as_integer()
_HOSTED = generation.c.details["host"].as_string().is_not(None)


_log = logging.getLogger(__name__)


def reread_old_replies(database: Database) -> None:
    """Read every stored reply as a new one would be read, and correct the results that rest on it."""
    _reread_finish_reasons(database)
    _reopen_plans_with_thinking(database)


def _reopen_plans_with_thinking(database: Database) -> None:
    """Make an error of each result whose plan held the planner's thinking, so that ``eval`` solves it again."""
    with database.write() as connection:
        for run in list_runs(connection):
            if run.origin == "import" or run.condition.get("graph"):  # a graph may show the executor any text
                continue
            keys = {key for key, plan in plans.plans_used(connection, run.id) if after_thinking(plan) != plan}
            if not keys:
                continue
            _log.warning(
                "%d stored results of %s had the planner's thinking in their plan. Repeat its eval to solve them.",
                len(keys),
                run.name,
            )
            message = "The plan held the planner's thinking."
            plans.void_results(connection, run.id, keys, message)
            voided = sa.update(trace).where(trace.c.run_id == run.id, trace.c.error == message)
            connection.execute(voided.values(generation_id=None))  # or they would be graded again


def _reread_finish_reasons(database: Database) -> None:
    """Mark the replies that the limit cut, and make an error of each result whose plan or solution is a refusal."""
    query = sa.select(generation.c.id, generation.c.stop_reason, _FINISH, _AT_LIMIT).where(_HOSTED)
    with database.read() as connection:
        replies = connection.execute(query).all()
    cut = [
        call_id
        for call_id, read_as, finish, at_limit in replies
        if read_as == "end" and (at_limit or meaning_of(finish) == "length")
    ]
    refused = {call_id: finish for call_id, _, finish, _ in replies if meaning_of(finish) == "refused"}
    if not cut and not refused:
        return
    with database.write() as connection:
        for call_id in cut:
            connection.execute(sa.update(generation).where(generation.c.id == call_id).values(stop_reason="length"))
        calls = (trace.c.generation_id, trace.c.plan_generation_id, trace.c.corruption_generation_id)
        results = sa.select(trace.c.id, trace.c.run_id, problem.c.key, *calls).join_from(trace, problem)
        cut_plans = set(cut)
        for trace_id, run_id, key, solution, plan, corruption in connection.execute(results).all():
            this = sa.update(trace).where(trace.c.id == trace_id)
            if plan in cut_plans:
                connection.execute(this.values(plan_truncated=True))
            finishes = [refused[call_id] for call_id in (solution, plan, corruption) if call_id in refused]
            if finishes and solution is not None:
                plans.void_results(connection, run_id, [key], refusal_message(finishes[0]))
                connection.execute(this.values(generation_id=None))  # or it would be graded again
