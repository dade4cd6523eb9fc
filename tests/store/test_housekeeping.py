"""`rename`, `delete`, and the way past stale runs."""

import io
import json
import re
import shlex
from pathlib import Path

import pytest

from store import housekeeping
from store.database import Database
from store.queries import list_runs
from tests.support.commands import thinkfirst
from tests.support.lab import answer, sql, texts, traces, write_problems
from tests.support.stores import problems, store_run

DB = "thinkfirst.db"


class Terminal(io.StringIO):
    def isatty(self):
        return True


def names():
    return [run["name"] for run in thinkfirst("runs", "--json").json]


@pytest.mark.parametrize("flags", [(), ("--name", "first")])
def test_a_new_name_survives_the_command_that_began_the_run(lab, flags):
    lab.eval("--limit", 2, *flags)
    assert thinkfirst("rename", 1, " best ").status == 0
    (run,) = lab.eval("--limit", 4, *flags).json
    assert (run["id"], run["name"], run["n"]) == (1, "best", 4)
    assert len(traces("best")) == 4
    assert lab.eval("--limit", 4, "--name", "other").json[0]["name"] == "other"


def test_seeds_are_renamed_together_and_benchmarks_may_share_a_name():
    for seed in (1, 2):
        store_run(DB, [1], name=f"gsm8k/none/seed-{seed}", temperature=1.0, seed=seed)
    store_run(DB, [1], benchmark="math500", name="warm")
    assert thinkfirst("rename", "benchmark=gsm8k", "warm").status == 0
    assert names() == ["warm/seed-1", "warm/seed-2", "warm"]


@pytest.mark.parametrize(
    ("selector", "name", "cause"),
    [
        ("1", "7", "id"),
        ("1", " ", "visible"),
        ("1", "a\x1b[2J", "visible"),
        ("1", "gsm8k-sonnet", "already means run 2"),
        ("1", "sonnet", "already means run 2"),
        ("benchmark=gsm8k", "both", "means runs 1, 2"),
        ("9", "new", "No run matches"),
    ],
)
def test_a_name_that_would_mislead_is_refused(selector, name, cause):
    store_run(DB, [1])
    store_run(DB, [1], planner="sonnet")
    result = thinkfirst("rename", selector, name)
    assert result.status == 2 and cause in result.err
    assert names() == ["gsm8k-none", "gsm8k-sonnet"]


def test_a_deleted_run_is_made_again_for_nothing(lab):
    lab.eval("--planner", "none,sonnet", "--limit", 4)
    bare, planned = texts(1), texts(2)
    assert thinkfirst("delete", "sonnet", "--yes", "--json").json[0]["traces"] == 4
    assert names() == ["sums/solver/none"] and texts(1) == bare
    assert sql("PRAGMA foreign_key_check") == []
    assert lab.new_calls("--limit", 4) == (0, 0)
    assert texts("sonnet") == planned


@pytest.mark.parametrize(
    ("stdin", "status"), [(io.StringIO("y\n"), 2), (Terminal("\n"), 1), (Terminal(""), 130), (Terminal("y\n"), 0)]
)
def test_only_a_yes_from_a_terminal_deletes(monkeypatch, stdin, status):
    store_run(DB, [1, 0])
    thinkfirst("label", 2, "plan-wrong")
    monkeypatch.setattr("sys.stdin", stdin)
    result = thinkfirst("delete", 1)
    assert result.status == status and "Cannot be made again: 1 label of yours" in result.err
    assert len(names()) == len(sql("SELECT * FROM label")) == (status != 0)


def test_a_run_that_changed_while_the_question_stood_is_not_deleted(monkeypatch):
    store_run(DB, [0])
    monkeypatch.setattr("sys.stdin", Terminal())
    monkeypatch.setattr("typer.confirm", lambda *_, **__: thinkfirst("label", 1, "plan-wrong").status == 0)
    assert thinkfirst("delete", 1).status == 1 and names()


def test_a_deleted_import_is_said_to_be_lost_and_leaves_no_fields_behind():
    for level in ("easy", "hard"):
        Path("theirs.csv").write_text(f"question,gold,completion,level\nWhat is 1 + 1?,2,2,{level}\n")
        assert thinkfirst("import", "theirs.csv", "--from", "table").status == 0
        assert [trace["fields"] for trace in traces(1).values()] == [{"level": level}]
        assert "Cannot be made again: it was imported" in thinkfirst("delete", 1, "--yes").err


def test_no_stop_rule_names_a_deleted_run():
    for planner in ("sonnet", "none"):
        store_run(DB, [1], planner=planner)
    with Database.open(DB, write=True) as database, database.write() as connection:
        housekeeping.update_run(connection, 1, stop_rule={"n": 1, "of": 9, "comparisons": [{"run": 1, "baseline": 2}]})
    thinkfirst("delete", 2, "--yes")
    assert thinkfirst("runs", "--json").json[0]["stop_rule"]["comparisons"] == [{"run": 1, "baseline": None}]


def test_an_eval_whose_run_is_deleted_writes_into_no_other(lab):
    def delete_then_answer(body):
        with Database.open(DB, write=True) as database, database.write() as connection:
            housekeeping.delete(connection, list_runs(connection))
        store_run(DB, [None])  # it takes the freed id
        return answer(body)

    lab.server.respond = delete_then_answer
    assert "was deleted" in lab.eval("--planner", "none", "--limit", 1, status=1).err
    assert sql("SELECT count(*) FROM trace") == [(0,)] and sql("SELECT count(*) FROM generation") == [(1,)]


@pytest.mark.parametrize("command", [("rename", 1, "new"), ("delete", 1, "--yes")])
def test_a_missing_database_is_not_created(command):
    assert thinkfirst(*command).status == 2 and not Path(DB).exists()


def test_stale_runs_are_passed_by_a_short_hash_or_deleted(lab):
    for count in (3, 4):
        write_problems(count)
        lab.eval("--planner", "sonnet,none")
    blocked = thinkfirst("stats", "--compare", "sonnet", "none")
    assert blocked.status == 2 and not re.search("[0-9a-f]{9}", blocked.err)
    offered = re.findall(r"sonnet,data_hash=\w{8} none", blocked.err)
    assert [thinkfirst("stats", "--compare", *each.split(), "--json").json[0]["n"] for each in offered] == [3, 4]
    assert thinkfirst(*shlex.split(re.search("`(.+)`", blocked.err)[1]), "--yes").status == 0
    assert thinkfirst("stats", "--compare", "sonnet", "none", "--json").json[0]["n"] == 4


def test_runs_that_differ_in_a_setting_are_not_called_stale():
    for budget in (50, 150):
        store_run(DB, [1], planner="sonnet", budget=budget)
    store_run(DB, [1])
    blocked = thinkfirst("stats", "--compare", "sonnet", "none")
    assert blocked.status == 2 and "delete" not in blocked.err


@pytest.mark.parametrize(
    "other",
    [("--data", "other/sums.jsonl"), ("--gold-column", "corrected"), ("--split", "train")],
    ids=["file", "column", "split"],
)
def test_runs_on_another_selection_of_problems_are_not_called_stale(lab, other):
    Path("other").mkdir()
    write_problems(2, "other/sums.jsonl")
    rows = [{**row, "corrected": 7, "split": "train" if row["answer"] % 2 else "test"} for row in write_problems(3)]
    Path("sums.jsonl").write_text("\n".join(map(json.dumps, rows)))
    lab.eval("--planner", "sonnet,none")
    lab.eval("--planner", "sonnet,none", *other)
    assert len(thinkfirst("runs", "--json").json) == 4
    assert "delete" not in thinkfirst("stats", "--compare", "sonnet", "none").err


def test_a_run_with_another_prompt_for_the_planner_does_not_make_the_first_stale(lab):
    write_problems(2)
    Path("best.toml").write_text('plan_system = "Be brief."')
    lab.eval("--planner", "sonnet,none")
    lab.eval("--template", "best.toml")
    assert len(thinkfirst("runs", "--json").json) == 3
    assert "delete" not in thinkfirst("stats", "--compare", "sonnet", "none").err


def test_any_unique_start_of_a_hash_selects():
    for count in (1, 2):
        store_run(DB, [1], data=problems(count))
    with Database.open(DB, write=True) as database, database.write() as connection:
        connection.exec_driver_sql("UPDATE dataset SET hash = '1e' || id || substr(hash, 4)")
    for selector in ("data_hash=1e2", "none,data=1E2"):
        assert [run["id"] for run in thinkfirst("runs", "--run", selector, "--json").json] == [2]
    assert "the start of 2 hashes" in thinkfirst("runs", "--run", "data_hash=1e").err
    assert "No run matches" in thinkfirst("runs", "--run", "benchmark=gsm").err


def compared_benchmarks(name):
    return [row["benchmark"] for row in thinkfirst("stats", "--compare", name, "none", "--json").json]


def test_a_run_named_after_its_planner_does_not_hide_that_planners_later_runs():
    store_run(DB, [1], planner="sonnet")
    store_run(DB, [0])
    assert thinkfirst("rename", 1, "sonnet").status == 0
    store_run(DB, [1], benchmark="math500", planner="sonnet")
    store_run(DB, [0], benchmark="math500")
    assert compared_benchmarks("sonnet") == ["gsm8k", "math500"]


@pytest.mark.parametrize("first", [{"planner": "haiku"}, {"planner": "sonnet", "budget": 50}])
def test_a_word_that_is_one_runs_name_and_a_rivals_planner_is_refused(first):
    store_run(DB, [1], name="sonnet", **first)
    store_run(DB, [1], planner="sonnet")
    result = thinkfirst("delete", "sonnet", "--yes")
    assert result.status == 2 and "name=sonnet or planner=sonnet" in result.err
    assert [run["id"] for run in thinkfirst("runs", "--run", "name=sonnet", "--json").json] == [1]


def test_a_name_finds_the_seeds_that_were_renamed_to_it():
    for seed in (1, 2):
        store_run(DB, [1], name=f"gsm8k/sonnet/seed-{seed}", planner="sonnet", seed=seed)
    store_run(DB, [1], benchmark="math500", planner="sonnet", name="best")
    for benchmark in ("gsm8k", "math500"):
        store_run(DB, [0], benchmark=benchmark)
    assert thinkfirst("rename", "sonnet,benchmark=gsm8k", "best").status == 0
    assert compared_benchmarks("best") == ["gsm8k", "math500"]
