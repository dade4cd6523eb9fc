import sqlite3
from contextlib import closing

import pytest

from store import queries
from store.database import Database
from store.writing import regrade_trace
from tests.support.commands import thinkfirst
from tests.support.lab import sql
from tests.support.stores import store_run, verdict

DB = "thinkfirst.db"
KEPT = "SELECT DISTINCT run_id FROM totals ORDER BY 1"


@pytest.fixture(autouse=True)
def _two_runs(_isolated):
    store_run(DB, [1, 0, "error", None])
    store_run(DB, [1, 1, 0, 1], planner="sonnet")


def test_runs_counts_no_trace_and_gives_what_counting_would(monkeypatch):
    with monkeypatch.context() as patched:
        patched.delattr(queries, "count_totals")
        kept = [thinkfirst("runs", "--json", "--grader", grader).json for grader in ("default", "d1")]
    with closing(sqlite3.connect(DB)) as connection, connection:
        connection.execute("DELETE FROM totals")
    assert [thinkfirst("runs", "--json", "--grader", grader).json for grader in ("default", "d1")] == kept
    assert sql(KEPT) == []  # a reader stores none


@pytest.mark.parametrize(
    ("statement", "figure", "value"),
    [
        ("UPDATE verdict SET score = 1 WHERE trace_id = 2", "accuracy_bounds", [0.5, 1]),
        ("DELETE FROM verdict WHERE trace_id = 2", "ungraded", 1),
        ("INSERT INTO verdict VALUES (3, 'default', 'given', '', 0, 0, NULL, '', NULL, NULL)", "n", 3),
        ("UPDATE trace SET cost_usd = 2 WHERE id = 1", "cost_usd", 2),
        ("DELETE FROM trace WHERE id = 3", "errors", 0),
        ("INSERT INTO trace (run_id, problem_id, status) VALUES (1, 4, 'error')", "errors", 2),
        ("DELETE FROM selection WHERE run_id = 1 AND problem_id = 4", "selected", 3),
    ],
)
def test_totals_stay_right_whoever_writes(statement, figure, value):
    with closing(sqlite3.connect(DB)) as connection, connection:
        connection.execute(statement)
    assert sql(KEPT) == [(2,)]
    assert thinkfirst("runs", "--json").json[0][figure] == value


def test_a_writer_stores_the_totals_as_it_leaves_and_never_waits_to():
    with Database.open(DB, write=True) as database:
        with database.write() as connection:
            regrade_trace(connection, 2, [verdict(1)], None)
        assert thinkfirst("runs", "--json").json[0]["accuracy_bounds"] == [0.5, 1]
        second = Database.open(DB, write=True)
        with database.write():
            second.close()
        assert sql(KEPT) == [(2,)]
    assert sql(KEPT) == [(1,), (2,)]
    assert thinkfirst("runs", "--json").json[0]["accuracy_bounds"] == [0.5, 1]


def test_totals_that_an_earlier_release_kept_give_no_accuracy_that_is_now_withheld():
    with closing(sqlite3.connect(DB)) as connection, connection:
        kept = connection.execute("SELECT run_id, grader, json_remove(figures, '$.grader_versions') FROM totals")
        kept = kept.fetchall()
        connection.execute("UPDATE verdict SET version = '2' WHERE trace_id = 4")
        connection.execute("DELETE FROM totals")
        connection.executemany("INSERT INTO totals (run_id, grader, figures) VALUES (?, ?, ?)", kept)
    for _ in ("as it was left", "once a writer has counted again"):
        assert [run["accuracy"] for run in thinkfirst("runs", "--json").json] == [None, None]
        Database.open(DB, write=True).close()
    assert sql("SELECT count(json_extract(figures, '$.grader_versions')) FROM totals") == [(4,)]
