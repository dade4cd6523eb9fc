"""Writing a result file: whole or not at all, and never over a database."""

import os
import secrets
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from store.errors import InputError
from store.location import user_path


@contextmanager
def replacing(path: Path, database: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of ``path`` only if the block ends without an error."""
    path = user_path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --output the path of a file.")
    if path.exists() and not path.is_file():  # a pipe or a device is written to, not replaced
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    _refuse_database(target, database)
    partial = target.with_name(f".thinkfirst-{secrets.token_hex(4)}.partial")
    with _unwinding_on_signals():
        try:
            file = partial.open("xb")
        except OSError as error:
            cause = error.strerror if target.parent.is_dir() else "its folder does not exist"
            raise InputError(f"Cannot write {path}: {cause}. Give --output another path.") from None
        try:
            with file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Treat `kill` and a closed terminal as Ctrl-C. Left alone, they end the process with no clean-up."""
    fatal = []
    if threading.current_thread() is threading.main_thread():  # no other thread may set a handler
        ending = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
        fatal = [each for each in ending if signal.getsignal(each) == signal.SIG_DFL]
    for each in fatal:
        signal.signal(each, signal.default_int_handler)
    try:
        yield
    finally:
        for each in fatal:
            signal.signal(each, signal.SIG_DFL)


def _refuse_database(target: Path, database: Path) -> None:
    own = [Path(f"{database.resolve()}{suffix}") for suffix in ("", "-wal", "-shm", "-journal")]
    # The open database is told by its name: closing a second handle on it would drop SQLite's locks.
    linked = target.exists() and any(each.exists() and target.samefile(each) for each in own)
    if target in own or linked:
        raise InputError(f"{target} is the database, or part of it. Give --output another path.")
    if target.exists():
        with target.open("rb") as file:
            if file.read(16) == b"SQLite format 3\0":
                raise InputError(f"{target} is a database, and was left as it is. Give --output another path.")
