"""What the store remembers of calls to servers, besides their text."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from store.tables import attempt, generation

ABANDONED = "The call was abandoned in flight, and may be billed."
UNHEARD = "unheard_"  # starts our own name for a batch, which it has until the provider's id for it is heard
_FAILED = (
    sa.select(attempt.c.cost_usd, generation.c.id)
    .outerjoin_from(attempt, generation, attempt.c.key == generation.c.key)
    .where(attempt.c.state == "failed", attempt.c.key.in_(sa.bindparam("keys", expanding=True)))
)


def failed_usd(connection: sa.Connection, keys: Collection[str]) -> float | None:
    """The reported cost of these calls' failed attempts. It is unknown while a call has only an unreported one."""
    rows = connection.execute(_FAILED, {"keys": list(keys)}).all()
    if any(row.cost_usd is None and row.id is None for row in rows):
        return None
    return float(sum(row.cost_usd or 0.0 for row in rows))


def batch_sent(connection: sa.Connection, batch_id: str) -> datetime | None:
    """When a batch was sent, if any call still waits in it."""
    sent = connection.scalar(sa.select(sa.func.max(attempt.c.created_at)).where(attempt.c.batch_id == batch_id))
    return datetime.fromisoformat(sent) if sent else None


def disown_batch(connection: sa.Connection, name: str) -> None:
    """Say that the sender of a batch no longer waits to hear its id."""
    connection.execute(sa.update(attempt).where(attempt.c.batch_id == name).values(owner=None))


def rename_batch(connection: sa.Connection, name: str, batch_id: str) -> None:
    connection.execute(sa.update(attempt).where(attempt.c.batch_id == name).values(batch_id=batch_id))


def forget_batch(connection: sa.Connection, name: str) -> None:
    """Free the calls of a batch that was never made."""
    connection.execute(sa.delete(attempt).where(attempt.c.batch_id == name))


def abandon_batch(connection: sa.Connection, batch_id: str) -> int:
    """Free the calls that wait in a batch, each as an attempt of unknown cost, and count them."""
    failed = {"state": "failed", "batch_id": None, "error": f"Batch {batch_id} was abandoned, and may be billed."}
    return connection.execute(sa.update(attempt).where(attempt.c.batch_id == batch_id).values(failed)).rowcount


def addresses(connection: sa.Connection, model: Mapping[str, Any]) -> set[str | None]:
    """The servers that gave a model's stored answers. None stands for those whose address was not recorded."""
    query = sa.select(generation.c.details["address"].as_string()).where(generation.c.model == dict(model))
    return set(connection.scalars(query.distinct()))
