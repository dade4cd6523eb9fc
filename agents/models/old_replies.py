"""Reading stored replies as a new one would be read. Release 0.1 took any unknown finish reason for a good end."""

import sqlalchemy as sa

from agents.models.hosted.failures import meaning_of, quoted
from agents.models.protocol import CallError
from store import plans
from store.database import Database
from store.records import Generation
from store.tables import generation, problem, trace

_FINISH = generation.c.details["finish"].as_string()
_AT_LIMIT = generation.c.output_tokens >= generation.c.settings["max_tokens"].as_integer()
_HOSTED = generation.c.details["host"].as_string().is_not(None)


def check_not_refused(stored: Generation) -> None:
    """Raise `CallError` for a stored reply that was a refusal. It was paid for, so it is not asked for again."""
    if meaning_of(finish := stored.details.get("finish")) == "refused":
        raise CallError(_refusal(finish))


def reread_old_replies(database: Database) -> None:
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
                plans.void_results(connection, run_id, [key], _refusal(finishes[0]))
                connection.execute(this.values(generation_id=None))  # or it would be graded again


def _refusal(finish: object) -> str:
    return f"The model declined to answer, or did not finish{quoted(f'finish reason: {finish}')}."
