"""Another thinkfirst database, read as the lines of its export."""

import logging
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from agents.importers.checking import checked
from agents.importers.export_lines import SHAPES, Line
from store import InputError, tables
from store.database import Database
from store.export import lines_of
from store.generations import pending_batches
from store.queries import list_runs
from store.records import Generation

_MAGIC = b"SQLite format 3\0"
_log = logging.getLogger(__name__)


def is_database(path: Path) -> bool:
    try:
        if not path.is_file():  # a pipe can be read only once
            return False
        with path.open("rb") as file:
            return file.read(len(_MAGIC)) == _MAGIC
    except OSError:
        return False  # the reader of exports says why


def database_lines(path: Path) -> Iterator[tuple[str, Line | Generation]]:
    """One snapshot of all its runs and plans, then the calls that no trace uses. The file is left as it is."""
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
                _log.warning(
                    "%s has %d plans waiting in a provider's batch. Repeat its command to collect them, and import it "
                    "again, or they would be bought twice.",
                    *(path, len(waiting)),
                )
    except InputError as error:  # the file is not the one that --db names
        raise InputError(str(error).replace("--db another path", "import another file")) from None
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise InputError(
            f"{path} holds a value that thinkfirst does not write ({error!s:.60}). Copy it again."
        ) from error
