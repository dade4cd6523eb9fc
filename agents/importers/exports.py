"""A thinkfirst export: the runs that it describes, and restoring it, or another database, to a store."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert

from agents.diagnosis.assessing import label_beside_bare
from agents.grading import KINDS
from agents.importers.export_lines import (
    OWN_CALLS,
    DatasetLine,
    EndLine,
    Line,
    PlanLine,
    RunLine,
    SelectedLine,
    TraceLine,
    database_lines,
    is_database,
    read_lines,
)
from agents.importers.joining import GraderVersions, PlannerInputs
from agents.importers.samples import Imported
from store import InputError, stop_rules, tables
from store.database import Database
from store.generations import add_generation
from store.keys import digest
from store.location import database_path
from store.queries import find_run, get_run, selected_count
from store.records import Generation, Label, NewRun, NewTrace, StoredProblem
from store.stop_rules import renumbered
from store.writing import (
    add_attention,
    add_dataset,
    add_label,
    add_run,
    add_trace,
    run_key,
    select_problems,
    update_run,
)

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ExportedRun:
    """What is needed to repeat a run."""

    name: str
    origin: str
    benchmark: str
    data_hash: str
    grader: str | None
    condition: Mapping[str, Any]
    defaults: Mapping[str, Any]
    seeds: tuple[int, ...]
    provenance: Mapping[str, Any]
    problems: list[StoredProblem]  # the whole dataset, in order
    selected: list[str]  # the keys of the problems that it set out to solve, in order


def read_runs(path: Path, encoding: str | None = None) -> list[ExportedRun]:
    """The runs of an export, without their traces. Raises `InputError` if any of the file is damaged."""
    datasets: dict[tuple[str, str], list[StoredProblem]] = {}
    problems: list[StoredProblem] = []
    runs: list[ExportedRun] = []
    for _, line in read_lines(path, encoding):
        if isinstance(line, DatasetLine):
            problems = datasets[line.benchmark, line.data_hash] = []
        elif isinstance(line, StoredProblem):
            problems.append(line)
        elif isinstance(line, RunLine):
            described = {name: value for name, value in line if name in ExportedRun.__slots__}
            runs.append(ExportedRun(**described, problems=datasets[line.benchmark, line.data_hash], selected=[]))
        elif isinstance(line, SelectedLine):
            runs[-1].selected.append(line.problem_key)
    return runs


def restore(paths: Sequence[Path], db: Path | None, name: str | None, encoding: str | None = None) -> list[Imported]:
    """Add exports and other databases to a store, all or nothing. What the store has already stays as it is.

    ``name`` names the new run; where there are several, it goes before each one's own name.
    """
    paths = _others(paths, database_path(db))
    for path in paths:
        if not path.is_fifo() and not path.is_char_device():  # a pipe can be read only once
            next(_lines(path, encoding))  # so that a file of another kind leaves no empty database behind
    with Database.open(db, write=True) as database:
        with database.write() as connection:
            restoring, known_calls = _Restoring(connection), _count(connection, tables.generation)
            for path in paths:
                restoring.read(_lines(path, encoding))
            results = list(restoring.results.values())
            for result in results:
                if name and result.new:
                    own = restoring.names[result.run_id]
                    update_run(connection, result.run_id, name=name if len(results) == 1 else f"{name}-{own}")
            if not results:
                added = _count(connection, tables.generation) - known_calls
                _log.warning("There is no run to import. Plans and other model calls added: %d.", added)
        label_beside_bare(database, restoring.joined)  # a problem's two runs may have come from two files
    if restoring.differing:
        _log.warning(
            "%d traces were in the database already with another completion, and stay as they were. "
            "To read the file's, import it into a new --db.",
            restoring.differing,
        )
    return results


def _others(paths: Sequence[Path], target: Path) -> list[Path]:
    """The files but the database that they go into, which a pattern such as *.db can take in."""
    others = [path for path in paths if not (path.exists() and target.exists() and path.samefile(target))]
    if not others:
        raise InputError(f"{target} is the database that it would be imported into. Name another with --db.")
    return others


def _lines(path: Path, encoding: str | None) -> Iterator[tuple[str, Line | Generation]]:
    return database_lines(path) if is_database(path) else read_lines(path, encoding)


def _count(connection: sa.Connection, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(table).where(*conditions)).scalar_one()


class _Restoring:
    """Writes lines as they are read. Each refers only to what came before it."""

    def __init__(self, connection: sa.Connection) -> None:
        self.results: dict[int, Imported] = {}
        self.names: dict[int, str] = {}
        self.differing = 0
        self.joined: set[int] = set()  # the runs that a file added traces to, after another had begun them
        self._begun: set[int] = set()
        self._graded_by: dict[int, GraderVersions] = {}
        self._planned_from: dict[int, PlannerInputs] = {}
        self._connection = connection
        self._datasets: dict[tuple[str, str], tuple[DatasetLine, list[StoredProblem]]] = {}  # those not stored yet
        self._stored: dict[tuple[str, str], tuple[int, dict[str, int]]] = {}
        self._runs: list[tuple[RunLine, int]] = []  # of the export in hand, each with its id here
        self._selected: Counter[int] = Counter()  # how many problems it gives each of them
        self._traced: Counter[int] = Counter()  # and how many traces
        self._problems: list[StoredProblem] = []
        self._problem_ids: dict[str, int] = {}

    def read(self, lines: Iterable[tuple[str, Line | Generation]]) -> None:
        for where, line in lines:
            try:
                match line:
                    case DatasetLine():
                        self._problems = []
                        self._datasets[line.benchmark, line.data_hash] = (line, self._problems)
                    case StoredProblem():
                        self._problems.append(line)
                    case RunLine():
                        self._add_run(line, where)
                    case SelectedLine():
                        problem_id = self._problem_ids[line.problem_key]
                        select_problems(self._connection, self._runs[-1][1], [problem_id], line.position)
                        self._selected[self._runs[-1][1]] += 1
                    case TraceLine():
                        self._add_trace(line, where)
                        self._traced[self._runs[-1][1]] += 1
                    case PlanLine():
                        row = {**dict(line), "generation_id": self._add_call(line.generation).id}
                        del row["generation"]
                        self._connection.execute(insert(tables.plan).on_conflict_do_nothing(), row)
                    case Generation():
                        add_generation(self._connection, line)
                    case EndLine():
                        self._add_stop_rules()
            except (OverflowError, UnicodeError, sa.exc.StatementError) as error:
                if isinstance(error, sa.exc.DBAPIError) and not isinstance(error, sa.exc.ProgrammingError):
                    raise
                raise InputError(f"{where} holds a value that no export does. Export the runs again.") from error

    def _add_run(self, line: RunLine, where: str) -> None:
        data = (line.benchmark, line.data_hash)
        if data in self._datasets:
            self._stored[data] = self._add_dataset(*self._datasets.pop(data), where)
        dataset_id, self._problem_ids = self._stored[data]
        found = find_run(self._connection, run_key(*data, line.condition, line.source_hash))
        new = NewRun(**{name: value for name, value in line if name in NewRun.__slots__})
        if line.grader not in (None, *KINDS):  # someone else's file must not choose what code `regrade` runs here
            new = replace(new, provenance={"imported_from": "thinkfirst", **new.provenance})
        run_id = add_run(self._connection, dataset_id, new)
        if found is None:
            update_run(self._connection, run_id, created_at=line.created_at)
        elif found.grader != line.grader:
            raise InputError(
                f"{where}: this is run {found.id} of the database, but graded by {line.grader}, not {found.grader}. "
                "Regrade one of them, or import it into a new --db."
            )
        else:
            self._begun.add(run_id)
        self._runs.append((line, run_id))
        self._graded_by[run_id] = GraderVersions(self._connection, run_id)
        self._planned_from[run_id] = PlannerInputs(self._connection, run_id)
        self.names[run_id] = line.name
        self.results.setdefault(run_id, Imported(run_id, new=found is None))

    def _add_dataset(
        self, line: DatasetLine, problems: Sequence[StoredProblem], where: str
    ) -> tuple[int, dict[str, int]]:
        dataset, problem = tables.dataset, tables.problem
        query = sa.select(problem.c.key, problem.c.gold, dataset.c.source).join_from(problem, dataset)
        query = query.where(dataset.c.benchmark == line.benchmark, dataset.c.hash == line.data_hash)
        known = {row.key: row for row in self._connection.execute(query)}
        for each in problems:
            if each.key in known and known[each.key].gold != each.gold:
                raise InputError(
                    f"{where}: the gold of problem {each.source_id} is not the one that the database has for the same "
                    "data, so one of them was edited. Import the file into a new --db."
                )
        source = next((row.source for row in known.values()), line.source)
        missing = [each for each in problems if each.key not in known]
        return add_dataset(self._connection, line.benchmark, line.data_hash, source, missing)

    def _add_trace(self, line: TraceLine, where: str) -> None:
        run_id, problem_id = self._runs[-1][1], self._problem_ids[line.problem_key]
        found = self._connection.execute(_FIND_TRACE, {"run_id": run_id, "problem_id": problem_id}).first()
        # A result takes the place of an error, as it does on resume, and a verdict that of none.
        same = found is not None and found.text == (line.completion and line.completion.text)
        improves = found and (not line.error if found.status == "error" else same and line.verdicts)
        if found is None or (found.status != "ok" and improves):
            self._graded_by[run_id].check(line.verdicts, where)
            self._planned_from[run_id].check(line.plan_generation, where)
            values = {name: value for name, value in line if name in NewTrace.__slots__}
            values |= {name: self._add_call(values[name]) for name in OWN_CALLS if values[name]}
            values["calls"] = tuple(
                values[call] if isinstance(call, str) else self._add_call(call) for call in line.calls
            )
            trace_id = add_trace(self._connection, run_id, problem_id, NewTrace(**values))
            self.results[run_id].traces += 1
            self.joined |= self._begun & {run_id}
        elif same:
            trace_id = found.id
        else:
            self.differing += not line.error
            return
        had = set(self._connection.execute(_LABEL_SOURCES, {"trace_id": trace_id}).scalars()) if found else set()
        for label in line.labels:
            if label.source not in had:
                judge_id = self._add_call(label.generation).id if label.generation else None
                add_label(self._connection, trace_id, Label(label.source, label.error_class, label.evidence, judge_id))
        if line.attention and not (found and found.probed):
            add_attention(self._connection, trace_id, line.attention)

    def _add_call(self, call: Generation) -> Generation:
        stored = add_generation(self._connection, call)
        if stored.text == call.text:
            return stored
        # A hosted model answers one request differently on two machines. The cache keeps this store's answer, and
        # the imported trace keeps the text that it was graded on.
        return add_generation(self._connection, replace(call, key=digest([call.key, call.text])))

    def _add_stop_rules(self) -> None:
        ids = {line.number: run_id for line, run_id in self._runs}
        for line, run_id in self._runs:
            if run_id in self._begun and run_id not in self.joined:
                continue
            traced = _count(self._connection, tables.trace, tables.trace.c.run_id == run_id)
            if (selected_count(self._connection, run_id), traced) == (self._selected[run_id], self._traced[run_id]):
                update_run(self._connection, run_id, stop_rule=renumbered(line.stop_rule, ids))
            # Where ours has more problems, the file's rule does not describe it. Our own still holds.
            elif own := get_run(self._connection, run_id).stop_rule:
                update_run(self._connection, run_id, stop_rule=stop_rules.updated(own, None, traced))
        self._runs, self._selected, self._traced = [], Counter(), Counter()


_FIND_TRACE = (
    sa.select(
        tables.trace.c.id, tables.trace.c.status, tables.generation.c.text, tables.attention.c.trace_id.label("probed")
    )
    .outerjoin_from(tables.trace, tables.generation, tables.generation.c.id == tables.trace.c.generation_id)
    .outerjoin(tables.attention, tables.attention.c.trace_id == tables.trace.c.id)
    .where(tables.trace.c.run_id == sa.bindparam("run_id"), tables.trace.c.problem_id == sa.bindparam("problem_id"))
)
_LABEL_SOURCES = sa.select(tables.label.c.source).where(tables.label.c.trace_id == sa.bindparam("trace_id"))
