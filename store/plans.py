"""Stored plans: which generation is the plan of which problem, by which planner."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert

from store import tables
from store.keys import problem_key
from store.records import Generation
from store.tables import generation, label, plan, trace, verdict

CALL_KEY = "call_key"  # in a plan file, and in the details of a generation that was read from one
# In the same two places: a hash of each file that a user's planner had read, or None for one that it writes itself.
INPUTS = "inputs"
_INSERT = insert(plan).on_conflict_do_nothing()


@dataclass(frozen=True, slots=True)
class PlanSlot:
    """A planner, a format and a budget. An imported plan is matched on these and on its problem."""

    planner: str
    format: str
    budget: int
    kind: str = "plan"  # or "wrong-strategy"


@dataclass(frozen=True, slots=True)
class StoredPlan:
    """One plan, with the problem that it is for."""

    slot: PlanSlot
    problem: str
    generation: Generation
    benchmark: str | None = None
    source_id: str | None = None
    imported: bool = False


def _matches(slot: PlanSlot) -> sa.ColumnElement[bool]:
    return sa.and_(*(plan.c[name] == getattr(slot, name) for name in slot.__slots__))


def add_plan(connection: sa.Connection, new: StoredPlan) -> None:
    """Record that a stored generation is a problem's plan. Recording it twice does nothing."""
    values = {name: getattr(new.slot, name) for name in new.slot.__slots__}
    values |= {name: getattr(new, name) for name in ("problem", "benchmark", "source_id", "imported")}
    connection.execute(_INSERT, {**values, "problem_key": problem_key(new.problem), "generation_id": new.generation.id})


def call_key(made: Generation) -> str | None:
    """The key of the call that wrote a plan, here or where its file came from. None if the file does not say."""
    key: str | None = made.details.get(CALL_KEY, made.key)
    return key


def imported_plans(
    connection: sa.Connection, slot: PlanSlot, aliases: Collection[str] = ()
) -> dict[str, list[Generation]]:
    """The imported plans of each problem, by its key, in the order of their import.

    A file may give the planner by an alias, and it or the format in any letter case. Exact spellings come first.
    """
    query = sa.select(plan.c.problem_key, generation).join_from(plan, generation)
    query = query.where(
        plan.c.planner.collate("NOCASE").in_([slot.planner, *aliases]),
        plan.c.format.collate("NOCASE") == slot.format,
        (plan.c.budget == slot.budget) & (plan.c.kind == slot.kind) & plan.c.imported,
    )
    found: dict[str, list[Generation]] = {}
    for row in connection.execute(query.order_by(sa.not_(_matches(slot)), plan.c.id)).mappings():
        found.setdefault(row["problem_key"], []).append(_generation(row))
    return found


def plans_of(connection: sa.Connection, slot: PlanSlot, problem: str) -> list[Generation]:
    """Every stored plan of one problem."""
    query = sa.select(generation).join_from(plan, generation)
    rows = connection.execute(query.where(_matches(slot), plan.c.problem_key == problem_key(problem)))
    return [_generation(row) for row in rows.mappings()]


def plans_in(connection: sa.Connection, slot: PlanSlot) -> list[Generation]:
    """Every stored plan of one planner, format and budget, the oldest first."""
    query = sa.select(generation).join_from(plan, generation).where(_matches(slot)).order_by(generation.c.id)
    return [_generation(row) for row in connection.execute(query).mappings()]


def set_inputs(connection: sa.Connection, plans: Iterable[Generation], inputs: Mapping[str, str]) -> None:
    for each in plans:
        details = {**each.details, INPUTS: dict(inputs)}
        connection.execute(sa.update(generation).where(generation.c.id == each.id).values(details=details))


def all_plans(connection: sa.Connection) -> Iterator[StoredPlan]:
    """Every stored plan, in the order in which they were added."""
    columns = [column for column in plan.c if column.name != "id"]
    query = sa.select(*columns, generation).join_from(plan, generation).order_by(plan.c.id)
    for row in connection.execute(query).mappings():
        slot = PlanSlot(row["planner"], row["format"], row["budget"], row["kind"])
        yield StoredPlan(slot, row["problem"], _generation(row), row["benchmark"], row["source_id"], row["imported"])


def plans_used(connection: sa.Connection, run_id: int) -> Iterator[tuple[str, str]]:
    """Each plan behind a result of this run, with its problem's key. A corruption's own plan is among them."""
    query = sa.select(tables.problem.c.key, trace.c.plan, trace.c.plan_shown, trace.c.corruption_generation_id)
    done = query.join_from(trace, tables.problem).where(trace.c.run_id == run_id, trace.c.status != "error")
    for key, text, shown, substitute in connection.execute(done.where(trace.c.plan.is_not(None))):
        yield key, text
        if substitute and shown:
            yield key, shown


def void_results(connection: sa.Connection, run_id: int, keys: Collection[str], error: str) -> None:
    """Make these problems' results errors. Their model calls stay stored."""
    found = sa.select(trace.c.id, tables.problem.c.key).join_from(trace, tables.problem).where(trace.c.run_id == run_id)
    ids = [{"voided": row.id} for row in connection.execute(found) if row.key in keys]
    for table in (verdict, label):
        connection.execute(sa.delete(table).where(table.c.trace_id == sa.bindparam("voided")), ids)
    voided = sa.update(trace).where(trace.c.id == sa.bindparam("voided"))
    connection.execute(voided.values(status="error", error=error), ids)


def _generation(row: sa.RowMapping) -> Generation:
    return Generation(**{column.name: row[column.name] for column in generation.c})
