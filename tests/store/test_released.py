"""What each released format version stored still opens whole.

A folder of tests/data/released is never edited: a new format gets a new folder. Its plans came from the loopback server
and its completions from the tiny LLaDA checkpoint. runs.jsonl and plans.jsonl are exports of stored.db.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.commands import ROOT, TINY, thinkfirst
from tests.support.lab import sql, texts
from tests.support.servers import Server

RELEASES = sorted((ROOT / "tests/data/released").iterdir())


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda folder: folder.name)
def _release(request, _isolated):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)
    shutil.copy("stored.db", "thinkfirst.db")
    shutil.copytree(TINY / "llada", "llada")


def succeeds(*arguments):
    result = thinkfirst(*arguments)
    assert result.status == 0, result.err
    return result


def assert_holds(now, then):
    """A later version may add keys, and nothing else."""
    if isinstance(then, dict):
        for key in then.keys() - {"format_version", "thinkfirst_version"}:
            assert_holds(now[key], then[key])
    elif isinstance(then, list):
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == then


def records(text):
    return [json.loads(line) for line in text.splitlines()]


def test_the_database_opens_whole():
    assert_holds(records(succeeds("export").out), records(Path("runs.jsonl").read_text()))
    plans = records(Path("plans.jsonl").read_text())
    assert_holds(records(succeeds("plans", "export").out)[: len(plans)], plans)
    for (table,) in sql("SELECT name FROM sqlite_master WHERE type = 'table'", "stored.db"):
        count = f'SELECT count(*) FROM "{table}"'
        assert sql(count) == sql(count, "stored.db") != [(0,)]
    assert succeeds("stats", "--compare", 1, 3, "--json").json[0]["n"] == 3
    succeeds("report", "--output", "report.html")


def test_a_read_only_database_is_read_and_left_as_it_is(monkeypatch):
    monkeypatch.setattr("store.database.writable", lambda path: False)
    assert_holds(records(succeeds("export").out), records(Path("runs.jsonl").read_text()))
    assert Path("thinkfirst.db").read_bytes() == Path("stored.db").read_bytes()


def test_every_trace_lists_the_calls_that_it_was_charged_for():
    for trace in succeeds("traces", "--json").json:
        returned = [call["text"] for call in trace["calls"] if call["returned"] and call["role"] == "completion"]
        assert returned == ([] if trace["status"] == "error" else [trace["completion"]])
        costs = [call["cost_usd"] for call in trace["calls"]]
        assert trace["cost_usd"] == (None if None in costs else pytest.approx(sum(costs)))


def test_the_experiment_finds_all_its_calls_in_the_database(monkeypatch):
    with Server() as server:  # the host is part of a call's key
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        runs = succeeds("eval", "study.toml", "--device", "cpu", "--json").json
    assert [run["id"] for run in runs] == list(range(1, max(3, len(runs)) + 1))
    assert sql("SELECT count(*) FROM generation") == sql("SELECT count(*) FROM generation", "stored.db")


def test_the_export_imports_whole():
    succeeds("import", "runs.jsonl", "--from", "thinkfirst", "--db", "new.db")
    for run in succeeds("runs", "--json").json:
        assert texts(run["id"], "new.db") == texts(run["id"])


def test_the_plan_file_serves_its_experiment_with_no_key():
    succeeds("plans", "import", "plans.jsonl", "--db", "new.db")
    succeeds("eval", "study.toml", "--device", "cpu", "--db", "new.db")
    assert texts(1, "new.db") == texts(1)
