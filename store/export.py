"""Runs as JSON Lines that import back whole. The manual describes the format."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from typing import Any, TextIO

import sqlalchemy as sa

from store import VERSION, tables
from store.filters import TraceFilter, trace_chunks
from store.records import Generation, Run
from store.stop_rules import renumbered
from store.trace import Trace

FORMAT = "thinkfirst-export"
FORMAT_VERSION = 2

Line = dict[str, Any]

_RUN_FIELDS = ("name", "origin", "benchmark", "data_hash", "grader", "source_hash", "created_at")
_TRACE_FIELDS = ("plan", "plan_shown", "corruption_changed", "leak", "error", "ungraded_answer")


def write_jsonl(connection: sa.Connection, runs: Sequence[Run], out: TextIO, *, unused_plans: bool) -> int:
    """Write runs in constant memory, and return the number of traces."""
    traces = 0
    for line in lines_of(connection, runs, unused_plans=unused_plans):
        out.write(json.dumps(line, separators=(",", ":"), allow_nan=False) + "\n")
        if line["type"] == "trace":
            traces += 1
    return traces


def lines_of(connection: sa.Connection, runs: Sequence[Run], *, unused_plans: bool) -> Iterator[Line]:
    """An export's lines, which hold no row id and no date of export.

    ``unused_plans`` adds the stored plans that none of these runs has used.
    """
    yield {"type": "header", "format": FORMAT, "format_version": FORMAT_VERSION, "thinkfirst_version": VERSION}
    numbers = {run.id: number for number, run in enumerate(runs, 1)}
    one_run_of_each_dataset = {run.dataset_id: run for run in runs}
    for run in one_run_of_each_dataset.values():
        yield from _dataset_lines(connection, run)
    traces = 0
    for run in runs:
        for line in _run_lines(connection, run, numbers):
            yield line
            if line["type"] == "trace":
                traces += 1
    yield from _plan_lines(connection, None if unused_plans else runs)
    yield {"type": "end", "runs": len(runs), "traces": traces}


def _dataset_lines(connection: sa.Connection, run: Run) -> Iterator[Line]:
    yield {"type": "dataset", "benchmark": run.benchmark, "data_hash": run.data_hash, "source": run.data_source}
    problem = tables.problem
    query = sa.select(problem.c.key, problem.c.source_id, problem.c.text, problem.c.gold, problem.c.fields)
    for row in connection.execute(query.where(problem.c.dataset_id == run.dataset_id).order_by(problem.c.id)):
        yield {"type": "problem", **row._mapping}


def _run_lines(connection: sa.Connection, run: Run, numbers: Mapping[int, int]) -> Iterator[Line]:
    yield {
        "type": "run",
        "number": numbers[run.id],
        **{name: getattr(run, name) for name in (*_RUN_FIELDS, "condition", "defaults", "seeds", "provenance")},
        "stop_rule": renumbered(run.stop_rule, numbers),
    }
    selection, problem = tables.selection, tables.problem
    query = sa.select(problem.c.key, selection.c.position).join_from(selection, problem)
    query = query.where(selection.c.run_id == run.id).order_by(selection.c.position, selection.c.problem_id)
    for row in connection.execute(query):
        yield {"type": "selected", "problem_key": row.key, "position": row.position}
    for chunk in trace_chunks(connection, [run], TraceFilter()):
        yield from _trace_lines(connection, chunk, numbers[run.id])


def _trace_lines(connection: sa.Connection, traces: Sequence[Trace], number: int) -> Iterator[Line]:
    probed = sa.select(tables.attention).where(tables.attention.c.trace_id.in_([trace.id for trace in traces]))
    attention = {row["trace_id"]: _without(row, "trace_id") for row in connection.execute(probed).mappings()}
    judge_ids = [label.generation_id for trace in traces for label in trace.labels if label.generation_id]
    judged = sa.select(tables.generation).where(tables.generation.c.id.in_(judge_ids))
    judges = {row["id"]: Generation(**row) for row in connection.execute(judged).mappings()}
    for trace in traces:
        own = {
            "completion": trace.generation,
            "plan_generation": trace.plan_generation,
            "corruption_generation": trace.corruption_generation,
        }
        names = {call.id: name for name, call in own.items() if call}
        yield {
            "type": "trace",
            "run": number,
            "problem_key": trace.problem.key,
            **{name: getattr(trace, name) for name in _TRACE_FIELDS},
            "verdicts": [_values(verdict) for verdict in trace.verdicts.values()],
            "labels": [
                {**_values(label), "generation": _call(judges.get(label.generation_id))} for label in trace.labels
            ],
            **{name: _call(call) for name, call in own.items()},
            "calls": [names.get(call.id) or _call(call) for call in trace.calls],
            **_failed_attempts(trace),
            "attention": attention.get(trace.id),
        }


def _failed_attempts(trace: Trace) -> Line:
    """The key ``failed_usd``, if a trace cost more than its calls did."""
    costs = [call.cost_usd for call in trace.calls if call.cost_usd is not None]
    if len(costs) < len(trace.calls) or not (costs or trace.error):
        return {}
    failed_usd = None if trace.cost_usd is None else round(trace.cost_usd - sum(costs), 12)
    return {} if failed_usd == 0 else {"failed_usd": failed_usd}


def _plan_lines(connection: sa.Connection, runs: Sequence[Run] | None) -> Iterator[Line]:
    """A line for each plan that these runs used. With None, for every stored plan."""
    plan, trace, generation = tables.plan, tables.trace, tables.generation
    own = [column for column in plan.c if column.name not in ("id", "generation_id")]
    query = sa.select(*own, *generation.c).join_from(plan, generation).order_by(plan.c.id)
    if runs is not None:
        used = sa.select(tables.call.c.generation_id).join_from(tables.call, trace)
        query = query.where(plan.c.generation_id.in_(used.where(trace.c.run_id.in_([run.id for run in runs]))))
    for row in connection.execute(query).mappings():
        call = Generation(**{column.name: row[column] for column in generation.c})
        yield {"type": "plan", **{column.name: row[column] for column in own}, "generation": _call(call)}


def _values(record: Any) -> Line:
    """A record's fields but its row ids, which mean nothing in another store."""
    return {
        each.name: getattr(record, each.name) for each in fields(record) if each.name not in ("id", "generation_id")
    }


def _call(generation: Generation | None) -> Line | None:
    return _values(generation) if generation else None


def _without(row: sa.RowMapping, column: str) -> Line:
    return {name: value for name, value in row.items() if name != column}
