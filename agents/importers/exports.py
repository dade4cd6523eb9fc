"""Reading what thinkfirst itself wrote: the runs that an export describes, or another database as export lines."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from agents.importers.export_lines import (
    SHAPES,
    DatasetLine,
    Line,
    ProblemLine,
    RunLine,
    SelectedLine,
    read_lines,
)
from agents.importers.json_files import checked
from store import InputError, tables
from store.database import Database
from store.export import lines_of
from store.generations import pending_batches
from store.queries import list_runs
from store.records import Generation, Problem

_SQLITE_HEADER = b"SQLite format 3\0"

log = logging.getLogger(__name__)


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
    problems: list[Problem]  # the whole dataset, in order
    selected: list[str]  # the keys of the problems that it set out to solve, in order


def read_runs(path: Path, encoding: str | None = None) -> list[ExportedRun]:
    """The runs of an export, without their traces. Raises `InputError` if any of the file is damaged."""
    datasets: dict[tuple[str, str], list[Problem]] = {}
    problems: list[Problem] = []
    runs: list[ExportedRun] = []
    for _, line in read_lines(path, encoding):
        if isinstance(line, DatasetLine):
            problems = datasets[line.benchmark, line.data_hash] = []
        elif isinstance(line, ProblemLine):
            problems.append(line.problem())
        elif isinstance(line, RunLine):
            described = {name: value for name, value in line if name in ExportedRun.__slots__}
            runs.append(ExportedRun(**described, problems=datasets[line.benchmark, line.data_hash], selected=[]))
        elif isinstance(line, SelectedLine):
            runs[-1].selected.append(line.problem_key)
    return runs


def is_database(path: Path) -> bool:
    """Whether `path` is an SQLite file."""
    try:
        if not path.is_file():  # a pipe can be read only once
            return False
        with path.open("rb") as file:
            return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER
    except OSError:
        return False  # the reader of exports says why


def database_lines(path: Path) -> Iterator[tuple[str, Line | Generation]]:
    """Yield a database's runs and plans as export lines, then the calls that no trace uses. It is only read."""
    where = str(path)
    try:
        with Database.open(path, as_it_is=True) as database, database.read() as connection:
            for values in lines_of(connection, list_runs(connection), unused_plans=True):
                if shape := SHAPES.get(values["type"]):
                    yield where, checked(shape, values, where, "a sound thinkfirst database")
            unused = tables.generation.c.id.not_in(sa.select(tables.call.c.generation_id))
            for row in connection.execute(sa.select(tables.generation).where(unused)).mappings():
                yield where, checked(Generation, dict(row), where, "a sound thinkfirst database")
            if waiting := pending_batches(connection):
                log.warning(
                    "%s has %d plans waiting in a provider's batch. Repeat its command to collect them, and import it "
                    "again, or they would be bought twice.",
                    path,
                    len(waiting),
                )
    except InputError as error:  # the file is not the one that --db names
        raise InputError(str(error).replace("--db another path", "import another file")) from None
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(
            f"{path} holds a value that thinkfirst does not write ({error!s:.60}). Copy it again."
        ) from error
