"""What a user changes in a database: renaming runs, deleting them, and labelling failures.

Each function works inside the caller's transaction.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa

from store import tables
from store.condition import identity_of
from store.errors import InputError
from store.findings import class_name, is_class_name
from store.keys import digest
from store.queries import list_runs
from store.records import UNCLASSIFIED, Label, Run
from store.selection import runs_called, select_runs
from store.stop_rules import renumbered
from store.trace import Trace, get_trace
from store.writing import add_label, update_run

FORMER_NAMES = "former_names"  # in a run's provenance, so that repeating an old `eval --name` does not undo a rename


@dataclass(frozen=True, slots=True)
class RunContents:
    """What a run holds, and so what is lost if it is deleted."""

    run: Run
    traces: int
    own_labels: int
    attention_maps: int


def rename(connection: sa.Connection, selector: str, name: str) -> dict[int, tuple[str, str]]:
    """Rename one run, or all seeds of one condition. Seeds keep the parts of their names that tell them apart.

    Returns the old and the new name of each run, by id.
    """
    stored, name = list_runs(connection), name.strip()
    runs = select_runs(stored, selector)
    conditions = {(run.dataset_id, digest(identity_of(run.condition, seeds=False))) for run in runs}
    if len(conditions) > 1 or len({digest(run.condition) for run in runs}) < len(runs):
        raise InputError(f"{selector!r} means runs {_ids(runs)}, and a name is for one. Give its id.")
    _check_name(name, runs[0].benchmark, [run for run in stored if run not in runs])
    shared_parts = set.intersection(*(set(run.name.split("/")) for run in runs))
    names = {}
    for run in runs:
        own_parts = [part for part in run.name.split("/") if part not in shared_parts]
        new = "/".join([name, *own_parts])
        names[run.id] = (run.name, new)
        if new != run.name:
            former = [each for each in dict.fromkeys([*former_names(run), run.name]) if each != new]
            update_run(connection, run.id, name=new, provenance={**run.provenance, FORMER_NAMES: former})
    return names


def former_names(run: Run) -> list[str]:
    """The names that `rename` has taken from a run."""
    names = run.provenance.get(FORMER_NAMES)
    return [str(name) for name in names] if isinstance(names, list) else []


def contents_of(connection: sa.Connection, run: Run) -> RunContents:
    def count(rows: sa.FromClause, *conditions: sa.ColumnElement[bool]) -> int:
        query = sa.select(sa.func.count()).select_from(rows).where(tables.trace.c.run_id == run.id, *conditions)
        return connection.execute(query).scalar_one()

    labels = count(tables.trace.join(tables.label), tables.label.c.source == "user")
    return RunContents(run, count(tables.trace), labels, count(tables.trace.join(tables.attention)))


def delete(connection: sa.Connection, runs: Sequence[Run]) -> None:
    """Remove runs with their traces. Model calls, plans and a benchmark's problems stay."""
    for run in runs:
        traces = sa.select(tables.trace.c.id).where(tables.trace.c.run_id == run.id)
        for table in (tables.call, tables.verdict, tables.label, tables.attention):
            connection.execute(sa.delete(table).where(table.c.trace_id.in_(traces)))
        for table in (tables.trace, tables.selection):
            connection.execute(sa.delete(table).where(table.c.run_id == run.id))
        connection.execute(sa.delete(tables.run).where(tables.run.c.id == run.id))
    left = list_runs(connection)
    # An import's problems go with its last run, or their fields would stand against those of a corrected file.
    for dataset_id in {run.dataset_id for run in runs if run.origin == "import"} - {run.dataset_id for run in left}:
        connection.execute(sa.delete(tables.problem).where(tables.problem.c.dataset_id == dataset_id))
        connection.execute(sa.delete(tables.dataset).where(tables.dataset.c.id == dataset_id))
    ids = {run.id: run.id for run in left}  # SQLite gives a freed id to the next run, so nothing may still name it
    for run in left:
        if (rule := renumbered(run.stop_rule, ids)) != run.stop_rule:
            update_run(connection, run.id, stop_rule=rule)


def _check_name(name: str, benchmark: str, others: Sequence[Run]) -> None:
    """Refuse a name that means something else as a selector. Runs on different benchmarks may share one."""
    if not name or not name.isprintable():
        raise InputError(f"{name!r} cannot be a name. Give one line of visible text.")
    if name.isdecimal():
        raise InputError(f"The name {name!r} cannot be told from a run's id. Put a letter in it.")
    taken = [run for run in runs_called(others, name) if run.benchmark == benchmark]
    with suppress(InputError):
        taken = taken or [run for run in select_runs(others, name) if run not in runs_called(others, name)]
    if taken:
        noun = "runs" if len(taken) > 1 else "run"
        raise InputError(f"{name!r} already means {noun} {_ids(taken)}. Choose another name.")


def _ids(runs: Sequence[Run]) -> str:
    return ", ".join(str(run.id) for run in runs)


def give_label(connection: sa.Connection, trace_id: int, typed: str, note: str | None = "") -> Trace:
    """Label a wrong answer, and give the trace as it is now. A note of None keeps the user's earlier one."""
    trace = get_trace(connection, trace_id)
    name = class_name(typed)
    if all(verdict.correct for verdict in trace.verdicts.values()):
        state = {"ok": "is right", "error": "is an error, which is not scored", "ungraded": "is not graded"}
        raise InputError(f"Trace {trace_id} {state[trace.status]}. Only a wrong answer takes a label.")
    if name == UNCLASSIFIED or not is_class_name(name):
        raise InputError(f"{typed[:60]!r} cannot be a class. Name the fault in a few words, such as misread-units.")
    if note is None:
        note = next((label.evidence for label in trace.labels if label.source == "user"), "")
    add_label(connection, trace_id, Label("user", name, note))
    return get_trace(connection, trace_id)


def take_label_back(connection: sa.Connection, trace_id: int) -> Trace:
    """Remove the user's label, and give the trace as it is now."""
    own = (tables.label.c.trace_id == trace_id) & (tables.label.c.source == "user")
    removed = connection.execute(sa.delete(tables.label).where(own)).rowcount
    trace = get_trace(connection, trace_id)
    if not removed:
        raise InputError(f"Trace {trace_id} has no label of yours to remove.")
    return trace


def label_sentence(trace: Trace) -> str:
    """Which label counts for a trace, as a sentence."""
    counts = f"{trace.labels[0].error_class} ({trace.labels[0].source})" if trace.labels else UNCLASSIFIED
    return f"Trace {trace.id} is now {counts}."
