"""Adding thinkfirst exports, or other thinkfirst databases, to a database."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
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
    ProblemLine,
    RunLine,
    SelectedLine,
    TraceLine,
    read_lines,
)
from agents.importers.exports import database_lines, is_database
from agents.importers.samples import Imported
from store import InputError, stop_rules, tables
from store.database import Database
from store.generations import add_generation
from store.keys import digest
from store.location import database_path
from store.plans import INPUTS
from store.queries import find_run, get_run, graders, selected_count
from store.records import Generation, Label, NewRun, NewTrace, Problem, Verdict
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

log = logging.getLogger(__name__)


_FIND_TRACE = (
    sa.select(
        tables.trace.c.id, tables.trace.c.status, tables.generation.c.text, tables.attention.c.trace_id.label("probed")
    )
    .outerjoin_from(tables.trace, tables.generation, tables.generation.c.id == tables.trace.c.generation_id)
    .outerjoin(tables.attention, tables.attention.c.trace_id == tables.trace.c.id)
    .where(tables.trace.c.run_id == sa.bindparam("run_id"), tables.trace.c.problem_id == sa.bindparam("problem_id"))
)
_LABEL_SOURCES = sa.select(tables.label.c.source).where(tables.label.c.trace_id == sa.bindparam("trace_id"))


def restore(paths: Sequence[Path], db: Path | None, name: str | None, encoding: str | None = None) -> list[Imported]:
    """Add exports and other databases to a store, all or nothing. What the store has already stays as it is.

    `name` names the new run; where there are several, it goes before each one's own name.
    """
    paths = _without_target(paths, database_path(db))
    for path in paths:
        if not path.is_fifo() and not path.is_char_device():  # a pipe can be read only once
            next(_lines(path, encoding))  # so that a file of another kind leaves no empty database behind
    with Database.open(db, write=True) as database:
        with database.write() as connection:
            writer = _ExportWriter(connection)
            known_calls = _count(connection, tables.generation)
            for path in paths:
                writer.read(_lines(path, encoding))
            results = list(writer.results.values())
            for result in results:
                if name and result.new:
                    own = writer.names[result.run_id]
                    update_run(connection, result.run_id, name=name if len(results) == 1 else f"{name}-{own}")
            if not results:
                added = _count(connection, tables.generation) - known_calls
                log.warning("There is no run to import. Plans and other model calls added: %d.", added)
        label_beside_bare(database, writer.joined)  # a problem's two runs may have come from two files
    if writer.differing:
        log.warning(
            "%d traces were in the database already with another completion, and stay as they were. "
            "To read the file's, import it into a new --db.",
            writer.differing,
        )
    return results


def _without_target(paths: Sequence[Path], target: Path) -> list[Path]:
    """Leave out the database that is imported into, which a pattern such as *.db can match."""
    others = [path for path in paths if not (path.exists() and target.exists() and path.samefile(target))]
    if not others:
        raise InputError(f"{target} is the database that it would be imported into. Name another with --db.")
    return others


def _lines(path: Path, encoding: str | None) -> Iterator[tuple[str, Line | Generation]]:
    return database_lines(path) if is_database(path) else read_lines(path, encoding)


def _count(connection: sa.Connection, table: sa.Table, *conditions: sa.ColumnElement[bool]) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(table).where(*conditions)).scalar_one()


class _ExportWriter:
    """Writes an export's lines to a database as they are read. Each line refers only to earlier ones."""

    def __init__(self, connection: sa.Connection) -> None:
        self.results: dict[int, Imported] = {}
        self.names: dict[int, str] = {}
        self.differing = 0  # traces that the database has with another completion
        self.joined: set[int] = set()  # the runs that a file added traces to, after another had begun them
        self._begun: set[int] = set()  # the runs that were there before their file was read
        self._graded_by: dict[int, _GraderVersions] = {}
        self._planned_from: dict[int, _PlannerInputs] = {}
        self._connection = connection
        self._datasets: dict[tuple[str, str], tuple[DatasetLine, list[Problem]]] = {}  # those not stored yet
        self._stored: dict[tuple[str, str], tuple[int, dict[str, int]]] = {}  # each dataset's id and its problems' ids
        self._runs: list[tuple[RunLine, int]] = []  # of the export in hand, each with its id here
        self._selected: Counter[int] = Counter()  # how many problems it gives each of them
        self._traced: Counter[int] = Counter()  # and how many traces
        self._problems: list[Problem] = []
        self._problem_ids: dict[str, int] = {}

    def read(self, lines: Iterable[tuple[str, Line | Generation]]) -> None:
        for where, line in lines:
            try:
                match line:
                    case DatasetLine():
                        self._problems = []
                        self._datasets[line.benchmark, line.data_hash] = (line, self._problems)
                    case ProblemLine():
                        self._problems.append(line.problem())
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
        self._graded_by[run_id] = _GraderVersions(self._connection, run_id)
        self._planned_from[run_id] = _PlannerInputs(self._connection, run_id)
        self.names[run_id] = line.name
        self.results.setdefault(run_id, Imported(run_id, new=found is None))

    def _add_dataset(self, line: DatasetLine, problems: Sequence[Problem], where: str) -> tuple[int, dict[str, int]]:
        dataset, problem = tables.dataset, tables.problem
        query = sa.select(problem.c.key, problem.c.gold, dataset.c.source).join_from(problem, dataset)
        query = query.where(dataset.c.benchmark == line.benchmark, dataset.c.hash == line.data_hash)
        known = {row.key: row for row in self._connection.execute(query)}
        for each in problems:
            if each.key in known and known[each.key].gold != each.gold:
                raise InputError(
                    f"{where}: the gold of problem {each.id} is not the one that the database has for the same "
                    "data, so one of them was edited. Import the file into a new --db."
                )
        source = next((row.source for row in known.values()), line.source)
        missing = [each for each in problems if each.key not in known]
        return add_dataset(self._connection, line.benchmark, line.data_hash, source, missing)

    def _add_trace(self, line: TraceLine, where: str) -> None:
        run_id, problem_id = self._runs[-1][1], self._problem_ids[line.problem_key]
        found = self._connection.execute(_FIND_TRACE, {"run_id": run_id, "problem_id": problem_id}).first()
        text = line.completion.text if line.completion else None
        if found is None or _improves_on(found.status, line, same_text=found.text == text):
            self._graded_by[run_id].check(line.verdicts, where)
            self._planned_from[run_id].check(line.plan_generation, where)
            values = {name: value for name, value in line if name in NewTrace.__slots__}
            values |= {name: self._add_call(values[name]) for name in OWN_CALLS if values[name]}
            values["calls"] = tuple(
                values[call] if isinstance(call, str) else self._add_call(call) for call in line.calls
            )
            trace_id = add_trace(self._connection, run_id, problem_id, NewTrace(**values))
            self.results[run_id].traces += 1
            if run_id in self._begun:
                self.joined.add(run_id)
        elif found.text == text:
            trace_id = found.id
        else:
            if not line.error:
                self.differing += 1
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
        """Store the stop rules of the export that has just ended, with this database's run ids."""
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


def _improves_on(status: str, line: TraceLine, *, same_text: bool) -> bool:
    """Whether an imported trace replaces a stored one: a result replaces an error, and a verdict replaces none."""
    if status == "ok":
        return False
    if status == "error":
        return not line.error
    return same_text and bool(line.verdicts)


class _GraderVersions:
    """The grader versions of a run's stored verdicts. A shard may join the run only if it has the same."""

    def __init__(self, connection: sa.Connection, run_id: int) -> None:
        self._versions = {
            name: {version for _, version in graders(connection, run_id, name)} for name in ("default", "d1")
        }

    def check(self, verdicts: Iterable[Verdict], where: str) -> None:
        """Raise `InputError` if these verdicts come from another version."""
        for verdict in verdicts:
            known = self._versions.get(verdict.grader)
            if known and verdict.version not in known:
                raise InputError(
                    f"{where} was graded by {verdict.version!r}, and the rest of its run by {min(known)!r}, so nothing "
                    "was imported. Run `thinkfirst regrade --db FILE` on each shard's database, and on this one if it "
                    "holds the run already; then export or import them again."
                )


class _PlannerInputs:
    """The files that a run's planner read. A shard may join the run only if its planner read the same."""

    def __init__(self, connection: sa.Connection, run_id: int) -> None:
        trace, generation = tables.trace, tables.generation
        plans = trace.join(generation, generation.c.id == trace.c.plan_generation_id)
        query = sa.select(generation.c.details).select_from(plans).where(trace.c.run_id == run_id)
        self._held: dict[str, set[str | None]] = {}
        for details in connection.scalars(query):
            for name, state in _inputs(details).items():
                self._held.setdefault(name, set()).add(state)

    def check(self, plan: Generation | None, where: str) -> None:
        """Raise `InputError` if this plan was written from other contents. None stands for a file that it writes."""
        for name, state in _inputs(plan.details if plan else {}).items():
            held = self._held.get(name, {None})
            if state is not None and None not in held and state not in held:
                raise InputError(
                    f"The planner of {where} read another {name!r} than in the rest of its run, so nothing was "
                    "imported. Run the shards with the same files and variables, or import each into its own --db."
                )


def _inputs(details: Mapping[str, Any]) -> dict[str, str | None]:
    found = details.get(INPUTS)
    return {name: state and str(state) for name, state in found.items()} if isinstance(found, dict) else {}
