"""What the statistics ask about a run beyond its scores."""

from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sa

from store.tables import attempt, generation, problem, trace, verdict

_FLOPS = trace.c.flops + sa.func.coalesce(trace.c.plan_flops, 0)  # of every call, where those of the others are known


class Signals(NamedTuple):
    """What is known of a solution without its gold."""

    answer: str | None
    confidence: float | None
    cost_usd: float | None
    flops: float | None


def signals(connection: sa.Connection, run_id: int, grader: str) -> dict[int, Signals]:
    """Those of each trace of a run that the grader judged, by trace id."""
    query = sa.select(trace.c.id, verdict.c.answer, trace.c.confidence, trace.c.cost_usd, _FLOPS)
    rows = connection.execute(
        query.join_from(trace, verdict).where(trace.c.run_id == run_id, verdict.c.grader == grader)
    )
    return {row[0]: Signals(*row[1:]) for row in rows}


def local_flops(connection: sa.Connection, run_id: int) -> float | None:
    """A problem's mean FLOPs: the executor's, and the planner's where those are known."""
    query = sa.select(sa.func.avg(_FLOPS))
    mean: float | None = connection.execute(query.where(trace.c.run_id == run_id)).scalar_one()
    return mean


def golds_of(connection: sa.Connection) -> dict[str, list[str]]:
    """The golds that any stored version of the data gives each problem, by its key."""
    golds: dict[str, list[str]] = {}
    for key, gold in connection.execute(
        sa.select(problem.c.key, problem.c.gold).distinct().where(problem.c.gold != "")
    ):
        golds.setdefault(key, []).append(gold)
    return golds


def graders(connection: sa.Connection, run_id: int, grader: str) -> set[tuple[str, str]]:
    """The kinds and versions of a grader that judged a run's traces."""
    query = sa.select(verdict.c.kind, verdict.c.version).distinct().join_from(trace, verdict)
    rows = connection.execute(query.where(trace.c.run_id == run_id, verdict.c.grader == grader))
    return {(row.kind, row.version) for row in rows}


def graded_otherwise(connection: sa.Connection, run_id: int, kind: str, versions: Mapping[str, str]) -> list[int]:
    """The ids of a run's traces that have a verdict of another kind, or not of the version given for its grader."""
    current = (verdict.c.kind == kind) & (verdict.c.version == sa.case(dict(versions), value=verdict.c.grader))
    query = sa.select(trace.c.id).distinct().join_from(trace, verdict)
    return list(connection.scalars(query.where(trace.c.run_id == run_id, ~current)))


def last_failure(connection: sa.Connection, key: str) -> str | None:
    """The error of the latest attempt at a call, if one failed."""
    query = sa.select(attempt.c.error).where(attempt.c.key == key, attempt.c.state == "failed")
    error: str | None = connection.scalar(query.order_by(attempt.c.id.desc()))
    return error


def same_completions(connection: sa.Connection, run_id: int, other_id: int) -> bool:
    """Whether two runs on one dataset share completed problems, and wrote the very same text for each."""
    other, written, rewritten = trace.alias(), generation.alias(), generation.alias()
    rows = (
        trace.join(other, (other.c.run_id == other_id) & (other.c.problem_id == trace.c.problem_id))
        .join(written, written.c.id == trace.c.generation_id)
        .join(rewritten, rewritten.c.id == other.c.generation_id)
    )
    shared = sa.select(trace.c.id).select_from(rows).where(trace.c.run_id == run_id, written.c.text != "")
    differing = sa.select(trace.c.id).select_from(rows).where(trace.c.run_id == run_id)
    differing = differing.where(written.c.text != rewritten.c.text)
    return bool(connection.execute(sa.select(shared.exists() & ~differing.exists())).scalar_one())


def without_confidence(connection: sa.Connection, run_id: int) -> set[str]:
    """The problems, by key, whose trace in a run has no confidence."""
    query = sa.select(problem.c.key).join_from(trace, problem)
    return set(connection.scalars(query.where(trace.c.run_id == run_id, trace.c.confidence.is_(None))))
