"""Opening the SQLite file, and transactions on it."""

from __future__ import annotations

import json
import logging
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import sqlalchemy as sa

from store import migrations, tables
from store.errors import InputError, StoreError
from store.location import database_path, network_file_system, writable
from store.queries import keep_totals, uncounted

_BUSY_TIMEOUT_S = 60
_log = logging.getLogger(__name__)


class Database:
    """One store. Readers see a consistent snapshot and do not wait for a writer; writers take turns."""

    def __init__(self, path: Path) -> None:
        """Use ``open`` or ``in_memory``, which connect it."""
        self.path = path
        self._file = path.resolve()
        self._writer = False
        self._watching: sqlite3.Connection | None = None  # used only by `version`

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str] | None = None,
        *,
        write: bool = False,
        missing_ok: bool = False,
        as_it_is: bool = False,
    ) -> Self:
        """Open a store, migrating an older one. ``write`` creates a missing one; ``missing_ok`` reads it as empty.

        ``as_it_is`` changes no byte of the file, and so reads an older one through a copy.
        """
        file = database_path(path)
        if not (write or missing_ok or file.exists()):
            raise InputError(f"There is no database at {file}. Run eval or import first, or point --db at one.")
        database = cls(file)
        database._open(write=write, as_it_is=as_it_is)
        return database

    @classmethod
    def in_memory(cls) -> Self:
        """An empty store that reaches no disk, and is gone once it is closed."""
        database = cls(Path(":memory:"))
        database._open_empty()
        return database

    def open_for_writing(self) -> Self:
        """Open this store again, for writing, and create its file if there is none.

        A command reads while it checks its input, so that a mistake creates nothing, and calls this once work begins.
        """
        self.close()
        self._open(write=True, as_it_is=False)
        return self

    def _open(self, *, write: bool, as_it_is: bool) -> None:
        file = self.path
        if file.is_dir():
            raise InputError(f"{file} is a folder. Give --db the path of a database file.")
        if write:
            _check_writable(file)
            _create_private(file)
        elif not file.exists():
            self._open_empty()
            return
        uri = file.resolve().as_uri()
        changeable = writable(file) and not as_it_is
        if not changeable and Path(f"{file}-wal").exists():
            uri += "?mode=ro"
        elif not writable(file):
            # WAL needs a side file even to read. With no log beside it, nobody is writing and the file is whole.
            uri += "?immutable=1"
        self._start_engine(uri)
        try:
            has_tables = self._prepare(write, changeable)
        except BaseException:
            self.close()
            raise
        self._writer = write
        if not has_tables:
            self.close()
            self._open_empty()

    def _open_empty(self) -> None:
        self._start_engine(":memory:")
        with self.write() as connection:
            tables.create_all(connection)

    def _start_engine(self, uri: str) -> None:
        self._uri = uri
        self._synchronous = "FULL"
        self._engine = sa.create_engine(
            "sqlite://",
            creator=self._connect,
            poolclass=sa.StaticPool if uri == ":memory:" else sa.QueuePool,
            json_serializer=partial(json.dumps, separators=(",", ":"), allow_nan=False),
        )

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """A transaction that sees one snapshot of the database."""
        with self._explained(), self._engine.connect() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    @contextmanager
    def write(self, patience_s: float | None = None) -> Iterator[sa.Connection]:
        """All or nothing. The lock is taken at the start: upgrading a read lock fails at once, whatever the timeout.

        With ``patience_s``, another writer is waited for no longer than that.
        """
        with self._explained(), self._engine.begin() as connection:
            if patience_s is None:
                self._take_turn(connection)
            else:
                self._try_for_turn(connection, patience_s)
            yield connection

    def version(self) -> int:
        """A number that changes whenever anything is committed to the file."""
        with self._explained():
            self._watching = self._watching or self._connect()  # SQLite counts for each connection, and not its own
            return int(self._watching.execute("PRAGMA data_version").fetchone()[0])

    def _take_turn(self, connection: sa.Connection) -> None:
        """Wait for the write lock as long as its holder keeps writing, as a large import does."""
        while True:
            before = self._last_written()
            try:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                return
            except sa.exc.OperationalError as error:
                if not _busy(error) or self._last_written() == before:
                    raise
            _log.warning("Waiting for another command that is writing to %s.", self.path)

    def _try_for_turn(self, connection: sa.Connection, patience_s: float) -> None:
        """Take the write lock, or fail after `patience_s`."""
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {patience_s * 1000:.0f}")
        try:
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        except sa.exc.OperationalError as error:
            if _busy(error):
                raise StoreError(f"Another command is writing to {self.path}. Try again in a moment.") from error
            raise
        finally:
            connection.exec_driver_sql(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_S * 1000:.0f}")

    def _last_written(self) -> list[int]:
        """When the file and its side files changed. A large transaction spills into them before it ends."""
        times = []
        for suffix in ("", "-wal", "-journal"):
            with suppress(OSError):
                times.append(Path(f"{self._file}{suffix}").stat().st_mtime_ns)
        return times

    def close(self) -> None:
        try:
            if self._writer:
                self._writer = False
                self._keep_totals()
        finally:
            if self._watching:
                self._watching.close()
                self._watching = None
            self._engine.dispose()

    def _keep_totals(self) -> None:
        """Store the runs' missing totals on closing. Readers can count for themselves, so this never fails or waits."""
        with suppress(StoreError, InputError):
            with self.read() as connection:
                missing = uncounted(connection)
            if missing:
                with self.write(patience_s=0) as connection:
                    keep_totals(connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(
            self._uri, uri=True, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
        )
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute(f"PRAGMA synchronous = {self._synchronous}")
        return connection

    def _prepare(self, write: bool, changeable: bool) -> bool:
        """Bring the schema up to date. False for a blank file that is only to be read."""
        with self.read() as connection:
            revision = migrations.revision_of(connection, self.path)
        if revision is None and not write:
            return False
        if write:
            self._choose_journal()
        if revision == migrations.HEAD:
            return True
        if changeable:
            self._create_or_upgrade()
        else:
            self._upgrade_a_copy()
        return True

    def _create_or_upgrade(self) -> None:
        with self.write() as connection:
            revision = migrations.revision_of(connection, self.path)  # another process may have been first
            if revision is None:
                migrations.create(connection)
            elif revision != migrations.HEAD:
                self._back_up(revision)
                migrations.upgrade(connection)
                keep_totals(connection)

    def _upgrade_a_copy(self) -> None:
        """Read an older file that cannot be changed through a temporary copy, which lasts as long as this object."""
        self._scratch = TemporaryDirectory(prefix="thinkfirst-", ignore_cleanup_errors=True)
        target = Path(self._scratch.name, "upgraded.db")
        self._copy_to(target)
        self._engine.dispose()
        self._uri = target.as_uri()
        with self.write() as connection:
            migrations.upgrade(connection)
        self._engine.dispose()
        self._uri += "?immutable=1"

    def _choose_journal(self) -> None:
        """Use write-ahead logging (WAL), except on a network file system, where it is unsafe."""
        network = network_file_system(self.path)
        if network:
            _log.warning(
                "%s is on a network file system (%s), where WAL is unsafe: using a rollback journal.",
                self.path,
                network,
            )
        self._engine.dispose()  # an idle connection of our own would keep the mode from changing
        deadline = time.monotonic() + _BUSY_TIMEOUT_S
        with self._explained(), closing(self._connect()) as connection:
            while True:
                try:
                    mode = connection.execute(f"PRAGMA journal_mode = {'DELETE' if network else 'WAL'}").fetchone()[0]
                    break
                except sqlite3.OperationalError as error:  # changing the mode does not wait for a lock by itself
                    if not _busy(error) or time.monotonic() > deadline:
                        raise
                    time.sleep(0.05)
        if mode == "wal":
            self._synchronous = "NORMAL"  # under WAL this still survives a killed process, and cannot corrupt

    def _copy_to(self, target: Path) -> None:
        with closing(self._connect()) as source, closing(sqlite3.connect(target)) as copy:
            source.backup(copy)

    def _back_up(self, revision: str) -> None:
        """Copy the file before a migration, with its own permissions, and never over an earlier backup."""
        target, number = Path(f"{self.path}.{revision}.bak"), 1
        while os.path.lexists(target):
            number += 1
            target = Path(f"{self.path}.{revision}.{number}.bak")
        _create_private(target)
        self._copy_to(target)
        shutil.copymode(self._file, target)
        _log.warning("Upgrading %s to this version's schema. The file as it was is kept as %s.", self.path, target)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turn SQLite's errors into messages that name the cause and the way out."""
        try:
            yield
        except (sa.exc.DBAPIError, sqlite3.Error) as error:
            cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
            explained = _explain(self.path, _result_code(error), str(cause))
            if explained is None:
                raise
            raise explained from error


def _result_code(error: Exception) -> int:
    """SQLite's primary result code, which is the low byte of the extended one."""
    cause = error.orig if isinstance(error, sa.exc.DBAPIError) else error
    return getattr(cause, "sqlite_errorcode", 0) & 0xFF


def _busy(error: Exception) -> bool:
    return _result_code(error) == sqlite3.SQLITE_BUSY


def _check_writable(file: Path) -> None:
    if not file.parent.is_dir():
        raise InputError(f"The folder {file.parent} does not exist. Create it, or give --db another path.")
    if not writable(file):
        raise _read_only(file)


def _create_private(file: Path) -> None:
    """Make a missing file that only its owner can read. SQLite gives its side files the same permissions."""
    if not file.exists():  # closing a second handle on an open database would drop SQLite's locks
        try:
            file.touch(mode=0o600)
        except OSError as error:
            raise InputError(f"Cannot create {file}: {error.strerror}. Give --db another path.") from None


def _read_only(file: Path) -> InputError:
    return InputError(f"{file} or its folder is read-only. Copy it somewhere writable and point --db there.")


def _explain(file: Path, code: int, message: str) -> Exception | None:
    """Our error for one of SQLite's result codes, or None if the code points to a bug."""
    match code:
        case sqlite3.SQLITE_NOTADB:
            return InputError(f"{file} is not an SQLite database, and was left as it is. Give --db another path.")
        case sqlite3.SQLITE_CORRUPT:
            return InputError(f"{file} is damaged ({message}). Restore a copy, or try the sqlite3 shell's .recover.")
        case sqlite3.SQLITE_ERROR if message.startswith(("no such table", "no such column")):
            return InputError(f"{file} is damaged ({message}). Restore a copy, or give --db another path.")
        case sqlite3.SQLITE_READONLY:
            return _read_only(file)
        case sqlite3.SQLITE_CANTOPEN:
            return InputError(f"{file} cannot be opened. Check its permissions, or give --db another path.")
        case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
            return StoreError(
                f"Cannot write {file}: {message}. What was stored is safe; free some space and repeat the command."
            )
        case sqlite3.SQLITE_BUSY:
            return StoreError(
                f"{file} stayed locked for {_BUSY_TIMEOUT_S} s. End the program that holds it, and repeat the command."
            )
    return None
