"""What a problem cost on average, in dollars, seconds and FLOPs, over every call that its graph made."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from store.tables import call, generation, trace


class Spent(NamedTuple):
    """Means over the problems that did not end in an error. A mean is None if any of those problems lacks it."""

    cost: float | None
    seconds: float | None
    flops: float | None
    executor_seconds: float | None
    executor_flops: float | None
    untimed_calls: int  # left out of `seconds`, such as plans from a file
    uncounted_calls: int  # left out of `flops`, such as a hosted model's
    solutions: float | None  # calls of the executor. A call that a graph asked for twice was made once.


def spent(connection: sa.Connection, run_ids: Sequence[int]) -> Spent:
    """What a problem cost in these runs. A call counts in full for every run that uses it."""
    solved = trace.c.run_id.in_(run_ids) & (trace.c.status != "error")

    def mean(amount: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
        return sa.case((sa.func.count(amount) == sa.func.count(), sa.func.avg(amount)))

    means = sa.select(
        mean(trace.c.cost_usd),
        mean(trace.c.latency_s + sa.func.coalesce(trace.c.plan_latency_s, 0)),
        mean(trace.c.flops + sa.func.coalesce(trace.c.plan_flops, 0)),
        mean(trace.c.latency_s),
        mean(trace.c.flops),
    )
    solutions = sa.func.count().filter(generation.c.role == "completion")
    of_calls = sa.select(
        sa.func.count().filter(generation.c.latency_s.is_(None)),
        sa.func.count().filter(sa.func.json_extract(generation.c.details, "$.flops").is_(None)),
        sa.cast(solutions, sa.Float) / sa.func.count(trace.c.id.distinct()),
    ).select_from(trace.join(call).join(generation, generation.c.id == call.c.generation_id))
    return Spent(*connection.execute(means.where(solved)).one(), *connection.execute(of_calls.where(solved)).one())
