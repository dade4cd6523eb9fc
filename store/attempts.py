"""What the store remembers of calls to servers, besides their text."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from store.tables import attempt, generation

ABANDONED = "The call was abandoned in flight, and may be billed."


def batch_sent(connection: sa.Connection, batch_id: str) -> datetime | None:
    """When a batch was sent, if any call still waits in it."""
    sent = connection.scalar(sa.select(sa.func.max(attempt.c.created_at)).where(attempt.c.batch_id == batch_id))
    return datetime.fromisoformat(sent) if sent else None


def addresses(connection: sa.Connection, model: Mapping[str, Any]) -> set[str | None]:
    """The servers that gave a model's stored answers. None stands for those whose address was not recorded."""
    query = sa.select(generation.c.details["address"].as_string()).where(generation.c.model == dict(model))
    return set(connection.scalars(query.distinct()))
