"""Long imports and exports, beside other commands and under signals."""

import os
import signal
import threading
import time
from pathlib import Path

import pytest

from store import StoreError, database
from store.commands.exporting import opened
from store.database import Database
from store.files import replacing


@pytest.mark.parametrize("working", [True, False])
def test_a_writer_outwaits_one_that_is_working_and_gives_up_on_one_that_is_stuck(monkeypatch, working):
    monkeypatch.setattr(database, "_BUSY_TIMEOUT_S", 0.5)
    outcome = []

    def second():
        try:
            with waiting.write():
                outcome.append("written")
        except StoreError as error:
            outcome.append(str(error))

    with Database.open("a.db", write=True) as holding, Database.open("a.db", write=True) as waiting:
        thread = threading.Thread(target=second)
        with holding.write() as connection:
            connection.exec_driver_sql("PRAGMA cache_size = 10")
            connection.exec_driver_sql("CREATE TABLE filler (content)")
            thread.start()
            until = time.monotonic() + 1.2
            while working and time.monotonic() < until:
                connection.exec_driver_sql("INSERT INTO filler VALUES (zeroblob(200000))")
                time.sleep(0.02)
            thread.join(0 if working else None)
        thread.join()
    assert outcome == ["written"] if working else "stayed locked" in outcome[0]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_killed_export_leaves_no_file(number):
    before = signal.signal(number, signal.SIG_DFL)
    try:
        Path("out").mkdir()
        with pytest.raises(KeyboardInterrupt), replacing(Path("out/a.jsonl"), Path("a.db")) as file:
            file.write(b"half")
            signal.raise_signal(number)
        assert not list(Path("out").iterdir()) and signal.getsignal(number) == signal.SIG_DFL
    finally:
        signal.signal(number, before)


def test_a_terminal_named_as_the_output_gets_escapes_as_text():
    screen, terminal = os.openpty()
    with opened(Path(os.ttyname(terminal)), Path("a.db"), "utf-8") as out:
        out.write("\x1b[2J")
    assert os.read(screen, 100) == b"\\x1b[2J"
    os.close(screen)
    os.close(terminal)
