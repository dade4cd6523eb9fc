"""Storing model calls.

A finished call is a generation, found by its key. A call that has not finished is an attempt: it has failed, or a
process has claimed it so that no other pays for it too, or it waits in a provider's batch.
"""

import os
import socket
from collections.abc import Collection, Iterable, Mapping
from dataclasses import fields, replace
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert

from store.records import Generation, now
from store.tables import attempt, generation, trace

ABANDONED = "The call was abandoned in flight, and may be billed."
UNHEARD = "unheard_"  # starts our own name for a batch, which it has until the provider's id for it is heard
_CLAIM_LIFE = timedelta(minutes=15)  # longer than any call's deadline; it frees the claims of a dead, distant host
_COLUMNS = [field.name for field in fields(Generation) if field.name != "id"]
_BY_KEY = sa.select(generation).where(generation.c.key == sa.bindparam("key"))
_INSERT = insert(generation).on_conflict_do_nothing()
_PENDING = attempt.c.state == sa.literal_column("'pending'")  # a literal, or SQLite cannot use the partial index
_RELEASE = sa.delete(attempt).where(attempt.c.key == sa.bindparam("key"), _PENDING)
_FAILED = (
    sa.select(attempt.c.cost_usd, generation.c.id)
    .outerjoin_from(attempt, generation, attempt.c.key == generation.c.key)
    .where(attempt.c.state == "failed", attempt.c.key.in_(sa.bindparam("keys", expanding=True)))
)


# Finished calls


def find_generation(connection: sa.Connection, key: str) -> Generation | None:
    row = connection.execute(_BY_KEY, {"key": key}).mappings().first()
    return Generation(**row) if row else None


def add_generation(connection: sa.Connection, new: Generation) -> Generation:
    """Store a call and end any claim on it. If the key is taken, the earlier generation stands and is returned."""
    connection.execute(_INSERT, {name: getattr(new, name) for name in _COLUMNS})
    release(connection, new.key)
    stored = find_generation(connection, new.key)
    assert stored is not None
    return stored


def add_confidence(connection: sa.Connection, old: Generation, details: Mapping[str, Any]) -> Generation:
    """Give a stored completion, and the traces that returned it, the confidence of a second run of the same text."""
    scored = replace(old, details={**old.details, **{name: details[name] for name in ("confidences", "confidence")}})
    connection.execute(sa.update(generation).where(generation.c.id == old.id).values(details=scored.details))
    connection.execute(sa.update(trace).where(trace.c.generation_id == old.id).values(confidence=details["confidence"]))
    return scored


def recent_generations(connection: sa.Connection, model: Mapping[str, Any], limit: int = 200) -> list[Generation]:
    """The latest calls to a model, from which rates are estimated."""
    query = sa.select(generation).where(generation.c.model == dict(model)).order_by(generation.c.id.desc())
    return [Generation(**row) for row in connection.execute(query.limit(limit)).mappings()]


def addresses(connection: sa.Connection, model: Mapping[str, Any]) -> set[str | None]:
    """The servers that gave a model's stored answers. None stands for those whose address was not recorded."""
    query = sa.select(generation.c.details["address"].as_string()).where(generation.c.model == dict(model))
    return set(connection.scalars(query.distinct()))


# Calls in flight, and failed ones


def claim(connection: sa.Connection, key: str, model: str) -> bool:
    """Become the one process that makes this call. False while a live process, or a provider's batch, has it."""
    held = connection.execute(sa.select(attempt).where(attempt.c.key == key, _PENDING)).first()
    if held and (held.batch_id or _alive(held.owner, held.created_at)):
        return False
    if held:  # its process was killed
        connection.execute(sa.update(attempt).where(attempt.c.id == held.id).values(state="failed", error=ABANDONED))
    values = {"key": key, "state": "pending", "model": model, "owner": _owner(os.getpid()), "created_at": now()}
    connection.execute(sa.insert(attempt), values)
    return True


def release(connection: sa.Connection, key: str) -> None:
    """End the claim on a call."""
    connection.execute(_RELEASE, {"key": key})


def add_failure(connection: sa.Connection, key: str, model: str, error: str, cost_usd: float | None) -> None:
    """Record a failed attempt at a call, and end the claim on it."""
    release(connection, key)
    values = {"key": key, "state": "failed", "model": model, "error": error, "cost_usd": cost_usd, "created_at": now()}
    connection.execute(sa.insert(attempt), values)


def failed_usd(connection: sa.Connection, keys: Collection[str]) -> float | None:
    """The reported cost of these calls' failed attempts. It is unknown while a call has only an unreported one."""
    rows = connection.execute(_FAILED, {"keys": list(keys)}).all()
    if any(row.cost_usd is None and row.id is None for row in rows):
        return None
    return float(sum(row.cost_usd or 0.0 for row in rows))


@cache
def _owner(pid: int) -> str:
    """Names a process by its host, id and start time, since ids are reused."""
    import psutil

    return f"{socket.gethostname()} {pid} {psutil.Process(pid).create_time():.0f}"


def _alive(owner: str, since: str) -> bool:
    """Whether a claim still holds. A process on another host is taken to be alive until the claim expires."""
    import psutil

    if datetime.now(UTC) - datetime.fromisoformat(since) > _CLAIM_LIFE:
        return False
    host, pid, started = owner.rsplit(" ", 2)
    if host != socket.gethostname():
        return True
    try:
        process = psutil.Process(int(pid))
        return bool(abs(process.create_time() - float(started)) < 2 and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True


# Calls that wait in a provider's batch


def hand_to_batch(connection: sa.Connection, keys: Iterable[str], batch_id: str) -> None:
    """Pass our claims to a provider's batch, which outlives this process."""
    update = sa.update(attempt).where(attempt.c.key == sa.bindparam("claimed"), _PENDING).values(batch_id=batch_id)
    connection.execute(update, [{"claimed": key} for key in keys])


def rename_batch(connection: sa.Connection, name: str, batch_id: str) -> None:
    """Replace our own name for a batch with the provider's id."""
    connection.execute(sa.update(attempt).where(attempt.c.batch_id == name).values(batch_id=batch_id))


def disown_batch(connection: sa.Connection, name: str) -> None:
    """Record that the process that sent a batch no longer waits for the provider's id."""
    connection.execute(sa.update(attempt).where(attempt.c.batch_id == name).values(owner=None))


def forget_batch(connection: sa.Connection, name: str) -> None:
    """Free the calls of a batch that was never made."""
    connection.execute(sa.delete(attempt).where(attempt.c.batch_id == name))


def abandon_batch(connection: sa.Connection, batch_id: str) -> int:
    """Free the calls that wait in a batch, each as an attempt of unknown cost, and count them."""
    failed = {"state": "failed", "batch_id": None, "error": f"Batch {batch_id} was abandoned, and may be billed."}
    return connection.execute(sa.update(attempt).where(attempt.c.batch_id == batch_id).values(failed)).rowcount


def pending_batches(connection: sa.Connection) -> dict[str, str]:
    """The batch that each waiting key is in, but for those that a live process is still sending."""
    query = sa.select(attempt).where(_PENDING, attempt.c.batch_id.is_not(None))
    return {
        row.key: row.batch_id
        for row in connection.execute(query)
        if not (row.batch_id.startswith(UNHEARD) and row.owner and _alive(row.owner, row.created_at))
    }


def batch_of(connection: sa.Connection, key: str) -> str | None:
    """The batch that this key is waiting in, if any."""
    batch: str | None = connection.scalar(sa.select(attempt.c.batch_id).where(attempt.c.key == key, _PENDING))
    return batch


def batch_sent(connection: sa.Connection, batch_id: str) -> datetime | None:
    """When a batch was sent, if any call still waits in it."""
    sent = connection.scalar(sa.select(sa.func.max(attempt.c.created_at)).where(attempt.c.batch_id == batch_id))
    return datetime.fromisoformat(sent) if sent else None
