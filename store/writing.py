"""Writing data, runs, traces, verdicts and labels. Each function works inside the caller's transaction."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import Insert, insert

from store import tables
from store.condition import identity_of
from store.declarations import declarations_in, with_declarations
from store.errors import StoreError
from store.keys import digest
from store.records import Attention, Generation, Label, NewRun, NewTrace, Problem, Verdict, now, status_of


def _upsert(table: sa.Table, *unique: str) -> Insert:
    """An INSERT that updates the row with the same `unique` columns, if there is one."""
    statement = insert(table)
    changed = {column.name: column for column in statement.excluded if column.name not in (*unique, "id")}
    return statement.on_conflict_do_update(index_elements=unique, set_=changed)


_PUT_PROBLEM = _upsert(tables.problem, "dataset_id", "key")
_PUT_TRACE = _upsert(tables.trace, "run_id", "problem_id").returning(tables.trace.c.id)
_PUT_LABEL = _upsert(tables.label, "trace_id", "source")
_PUT_ATTENTION = _upsert(tables.attention, "trace_id")
_EXECUTOR_ROLES = ("completion", "score")
_CLEAR_CALLS = sa.delete(tables.call).where(tables.call.c.trace_id == sa.bindparam("trace_id"))
_CLEAR_VERDICTS = sa.delete(tables.verdict).where(tables.verdict.c.trace_id == sa.bindparam("trace_id"))
_CLEAR_RULE_LABEL = sa.delete(tables.label).where(
    tables.label.c.trace_id == sa.bindparam("trace_id"), tables.label.c.source == "rule"
)


def add_dataset(
    connection: sa.Connection, benchmark: str, data_hash: str, source: str, problems: Iterable[Problem]
) -> tuple[int, dict[str, int]]:
    """Store a dataset, or add to it. Returns its id and the id of each problem by key. Ids follow the data's order."""
    statement = _upsert(tables.dataset, "benchmark", "hash").returning(tables.dataset.c.id)
    dataset_id: int = connection.execute(
        statement, {"benchmark": benchmark, "hash": data_hash, "source": source}
    ).scalar_one()
    if rows := [_problem_row(dataset_id, problem) for problem in problems]:
        connection.execute(_PUT_PROBLEM, rows)
    stored = sa.select(tables.problem.c.key, tables.problem.c.id).where(tables.problem.c.dataset_id == dataset_id)
    return dataset_id, {row.key: row.id for row in connection.execute(stored)}


def add_problem(connection: sa.Connection, dataset_id: int, problem: Problem) -> int:
    """Add one problem to a stored dataset, and return its id."""
    statement = _PUT_PROBLEM.returning(tables.problem.c.id)
    return int(connection.execute(statement, _problem_row(dataset_id, problem)).scalar_one())


def _problem_row(dataset_id: int, problem: Problem) -> dict[str, Any]:
    return {
        "dataset_id": dataset_id,
        "key": problem.key,
        "source_id": problem.id,
        "text": problem.text or None,
        "gold": problem.gold,
        "fields": dict(problem.fields),
    }


def run_key(benchmark: str, data_hash: str, condition: Mapping[str, Any], source_hash: str | None = None) -> str:
    """The hash that identifies a run: its data, its condition and, if it was imported, its source."""
    return digest([benchmark, data_hash, identity_of(condition), source_hash])


def add_run(connection: sa.Connection, dataset_id: int, new: NewRun, *, rename: bool = False) -> int:
    """Create a run, or find the same one and add to its seeds and declarations. It keeps its name unless `rename`."""
    run = tables.run
    data = connection.execute(sa.select(tables.dataset).where(tables.dataset.c.id == dataset_id)).one()
    key = run_key(data.benchmark, data.hash, new.condition, new.source_hash)
    found = connection.execute(
        sa.select(run.c.id, run.c.name, run.c.origin, run.c.seeds, run.c.provenance).where(run.c.key == key)
    ).first()
    if found is None:
        values = {**asdict(new), "key": key, "dataset_id": dataset_id, "created_at": now()}
        return int(connection.execute(sa.insert(run).returning(run.c.id), values).scalar_one())
    seeds = list(dict.fromkeys([*found.seeds, *new.seeds]))
    name = new.name if rename else found.name
    if found.origin == "optimize":  # such a run stays out of sight until another command asks for the same one
        update_run(connection, found.id, origin=new.origin)
    provenance = with_declarations(found.provenance, declarations_in([new.provenance]))
    update_run(connection, found.id, name=name, grader=new.grader, seeds=seeds, provenance=provenance)
    return int(found.id)


def update_run(connection: sa.Connection, run_id: int, **values: Any) -> None:
    """Change what is not identity: ``name``, ``origin``, ``grader``, ``seeds``, ``stop_rule`` or ``provenance``."""
    connection.execute(sa.update(tables.run).where(tables.run.c.id == run_id).values(**values))


def check_kept(connection: sa.Connection, run_id: int, key: str) -> None:
    """Refuse to go on with a run that another command has deleted, whose id may by now be another run's."""
    if connection.scalar(sa.select(tables.run.c.key).where(tables.run.c.id == run_id)) != key:
        raise StoreError(
            f"Run {run_id} was deleted while this command was making it. Its model calls are stored: "
            "repeat the command to make it again."
        )


def select_problems(connection: sa.Connection, run_id: int, problem_ids: Sequence[int], start: int = 0) -> None:
    """Add problems to a run's selection, at positions from ``start``. Those already in it keep their place."""
    rows = [{"run_id": run_id, "problem_id": id_, "position": at} for at, id_ in enumerate(problem_ids, start)]
    if rows:
        connection.execute(insert(tables.selection).on_conflict_do_nothing(), rows)


def add_trace(connection: sa.Connection, run_id: int, problem_id: int, new: NewTrace) -> int:
    """Record a problem's result. It replaces an earlier one and keeps its id; an error never replaces a result."""
    trace = tables.trace
    if new.error and new.completion is None:
        done = (trace.c.run_id == run_id) & (trace.c.problem_id == problem_id) & (trace.c.status != "error")
        if kept := connection.execute(sa.select(trace.c.id).where(done)).scalar():
            return int(kept)
    calls = new.calls or [call for call in (new.plan_generation, new.corruption_generation, new.completion) if call]
    values = {"run_id": run_id, "problem_id": problem_id, **_trace_columns(new, calls)}
    trace_id: int = connection.execute(_PUT_TRACE, values).scalar_one()
    connection.execute(_CLEAR_CALLS, {"trace_id": trace_id})
    if calls:
        rows = [{"trace_id": trace_id, "position": at, "generation_id": call.id} for at, call in enumerate(calls)]
        connection.execute(sa.insert(tables.call), rows)
    _put_grades(connection, trace_id, new.verdicts, new.label)
    return trace_id


def _trace_columns(new: NewTrace, calls: Sequence[Generation]) -> dict[str, Any]:
    """A trace's row, with the time, FLOPs and cost of its calls added up."""
    completion, plan, corruption = new.completion, new.plan_generation, new.corruption_generation
    solving = [call for call in calls if call.role in _EXECUTOR_ROLES]
    planning = [call for call in calls if call.role not in _EXECUTOR_ROLES]
    details = completion.details if completion else {}
    return {
        "status": new.status,
        "generation_id": completion and completion.id,
        "plan_generation_id": plan and plan.id,
        "corruption_generation_id": corruption and corruption.id,
        "plan": new.plan,
        "plan_shown": new.plan_shown,
        "plan_tokens": plan and plan.output_tokens,
        "plan_truncated": plan.stop_reason == "length" if plan and plan.stop_reason else None,
        "plan_empty": None if new.plan is None else not new.plan.strip(),
        "corruption_changed": new.corruption_changed,
        "leak": new.leak,
        "output_tokens": completion and completion.output_tokens,
        "confidence": details.get("confidence"),
        "forward_passes": _total([call.details.get("forward_passes") for call in solving]),
        "flops": _flops(solving),
        "plan_flops": _flops(planning),
        "card": details.get("card"),
        "plan_latency_s": _total([call.latency_s for call in planning]),
        "latency_s": _total([call.latency_s for call in solving]),
        "cost_usd": _total([*(call.cost_usd for call in calls), new.failed_usd]) if calls or new.error else None,
        "error": new.error,
        "ungraded_answer": new.ungraded_answer,
    }


def regrade_trace(
    connection: sa.Connection, trace_id: int, verdicts: Sequence[Verdict], label: Label | None, error: str | None = None
) -> None:
    """Replace a trace's verdicts and its rule label, or record its grader's error. Other labels stay."""
    status = {"status": status_of(error, verdicts), "error": error}
    connection.execute(sa.update(tables.trace).where(tables.trace.c.id == trace_id).values(status))
    _put_grades(connection, trace_id, verdicts, label)


def add_label(connection: sa.Connection, trace_id: int, label: Label) -> None:
    """Store a label, in place of any from the same source."""
    connection.execute(_PUT_LABEL, {"trace_id": trace_id, **asdict(label)})


def add_attention(connection: sa.Connection, trace_id: int, attention: Attention) -> None:
    connection.execute(_PUT_ATTENTION, {"trace_id": trace_id, **asdict(attention)})


def _put_grades(connection: sa.Connection, trace_id: int, verdicts: Sequence[Verdict], label: Label | None) -> None:
    """Replace a trace's verdicts and its rule label."""
    connection.execute(_CLEAR_VERDICTS, {"trace_id": trace_id})
    connection.execute(_CLEAR_RULE_LABEL, {"trace_id": trace_id})
    if verdicts:
        connection.execute(
            sa.insert(tables.verdict), [{"trace_id": trace_id, **asdict(verdict)} for verdict in verdicts]
        )
    if label:
        add_label(connection, trace_id, label)


def _flops(calls: Sequence[Generation]) -> float | None:
    """The sum over the calls to local models, which alone have the key."""
    return _total([call.details["flops"] for call in calls if "flops" in call.details])


def _total(parts: Sequence[float | None]) -> float | None:
    """A sum that is unknown if any part is."""
    known = [part for part in parts if part is not None]
    return sum(known) if parts and len(known) == len(parts) else None
