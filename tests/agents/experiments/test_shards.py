"""`eval --shard`, and joining databases with `import`."""

import json
import os
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.commands import ROOT, thinkfirst
from tests.support.lab import DIFFUSION, sql, texts

OWN_GRAPH = "async def solve(problem, tools):\n    return await tools.execute(await tools.plan(budget=30))\n"


def join(*files, status=0):
    result = thinkfirst("import", *files, "--from", "thinkfirst", "--json")
    assert result.status == status, result.err
    return result


def exported(db="thinkfirst.db"):
    """All that a database holds of its runs, but for times and batches."""
    varying = {"created_at", "latency_s", "details"}
    lines = thinkfirst("export", "--db", db).out.splitlines()
    kept = [json.loads(line, object_hook=lambda d: {k: v for k, v in d.items() if k not in varying}) for line in lines]
    plans = [line for line in kept if line["type"] == "plan"]
    return [line for line in kept if line not in plans], sorted(map(str, plans))


@pytest.mark.parametrize(
    "flags",
    [
        ("--planner", "sonnet,none", "--corrupt", "none,mismatched,shuffled,wrong-strategy,redact-answer"),
        ("--graph", "vote,own.py:solve", "--samples", 2, "--temperature", 1),
        (*DIFFUSION, "--graph", "single,cascade", "--corrupt", "random-tokens", "--temperature", 1),
    ],
    ids=["corruptions", "graphs", "diffusion"],
)
def test_joined_shards_are_the_unsharded_run(lab, flags):
    Path("own.py").write_text(OWN_GRAPH)
    lab.eval(*flags, "--limit", 5, "--db", "whole.db")
    for number, share in ((1, 3), (2, 2)):
        runs = lab.eval(*flags, "--limit", 5, "--shard", f"{number}/2", "--db", f"{number}.db").json
        assert {(run["n"], run["selected"]) for run in runs} == {(share, 5)}
    join("2.db")
    join("1.db")
    assert exported() == exported("whole.db")
    assert {run["added"] for run in join("1.db", "2.db", "whole.db", "thinkfirst.db").json} == {0}
    assert exported() == exported("whole.db") and lab.new_calls(*flags, "--limit", 5) == (0, 0)


def test_a_run_says_what_it_lacks_until_an_eval_or_a_shard_completes_it(lab):
    flags = ("--planner", "sonnet,none", "--limit", 6)
    lab.eval(*flags, "--shard", "2/3", "--db", "2.db")
    join("2.db")
    assert thinkfirst("runs").out.count("4 not run yet") == 2
    (comparison,) = thinkfirst("stats", "--compare", "sonnet", "none", "--json").json
    assert comparison["n"] == 2 and comparison["treatment"]["missing"] == {"not run": 4}
    assert lab.new_calls(*flags) == (4, 8)


def test_a_shard_forecasts_its_own_share_and_may_have_none(lab):
    assert lab.eval("--limit", 5, "--shard", "2/2", "--dry-run").json["runs"][0]["problems"] == 2
    assert lab.eval("--limit", 2, "--shard", "3/3", "--dry-run").json["runs"][0]["problems"] == 0
    assert "nothing to do" in lab.eval("--limit", 2, "--shard", "3/3").err and not lab.server.requests


@pytest.mark.parametrize(
    "flags", [("0/2",), ("3/2",), ("1/0",), ("2",), ("",), ("1/2", "--sequential", "--planner", "sonnet,none")]
)
def test_a_shard_that_cannot_be_honoured_is_refused(lab, flags):
    assert "shard" in lab.eval("--shard", *flags, status=2).err
    assert not lab.server.requests and not Path("thinkfirst.db").exists()


def test_an_early_stop_is_marked_until_every_shard_is_in(lab):
    lab.eval("--limit", 2)
    with closing(sqlite3.connect("thinkfirst.db")) as connection, connection:
        connection.execute("""UPDATE run SET stop_rule = '{"n": 2, "of": 6}'""")
    thinkfirst("export", "--output", "stopped.jsonl")
    assert "shards cannot repeat" in thinkfirst("eval", "stopped.jsonl", "--shard", "1/2").err
    for number, rule in ((1, {"n": 4, "of": 6}), (2, None)):
        lab.eval("--limit", 6, "--shard", f"{number}/2", "--db", f"{number}.db")
        assert join(f"{number}.db").json[0]["stop_rule"] == rule


@pytest.mark.parametrize("release", sorted((ROOT / "tests/data/released").iterdir()), ids=lambda folder: folder.name)
def test_a_released_database_imports_whole_and_is_left_as_it_is(release):
    Path("theirs").mkdir()
    source = Path(shutil.copy(release / "stored.db", "theirs"))
    join(source)
    assert list(source.parent.iterdir()) == [source] and source.read_bytes() == (release / "stored.db").read_bytes()
    for table in ("generation", "plan", "label", "attention"):
        assert sql(f"SELECT count(*) FROM {table}") == sql(f"SELECT count(*) FROM {table}", source) != [(0,)]
    assert exported() == exported(source)


def test_calls_that_no_run_uses_are_imported_too(lab):
    lab.eval("--limit", 2, "--db", "other.db")
    thinkfirst("delete", 1, "--yes", "--db", "other.db")
    assert "calls added: 4" in join("other.db").err
    assert lab.new_calls("--limit", 2) == (0, 0)


def test_what_a_killed_shard_left_in_its_log_is_imported_and_stays_there(lab):
    lab.eval("--limit", 1, "--db", "live.db")
    with closing(sqlite3.connect("live.db", isolation_level=None)) as connection:
        connection.execute("UPDATE run SET name = 'late'")
        left = {Path(shutil.copy(f"live.db{end}", f"killed.db{end}")) for end in ("", "-wal")}
    before = {path: path.read_bytes() for path in left}
    assert join("killed.db").json[0]["name"] == "late"
    assert {path: path.read_bytes() for path in left} == before
    assert "--from thinkfirst" in thinkfirst("import", "killed.db", "--from", "table").err


def test_a_database_runs_no_code_of_its_own(lab):
    Path("mine.py").write_text("open('ran', 'w').close()\ndef grade(completion, gold):\n    return True\n" + OWN_GRAPH)
    lab.eval("--limit", 1, "--grader", "mine.py:grade", "--graph", "mine.py:solve", "--db", "other.db")
    Path("ran").unlink()
    Path("mine.py").write_text(Path("mine.py").read_text() + "# edited, so that it would be loaded again\n")
    assert join("other.db").json[0]["accuracy"] == 1
    thinkfirst("regrade")
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("PRAGMA application_id = 7", "another program's"),
        ("UPDATE alembic_version SET version_num = '9999'", "newer"),
        ("DROP TABLE label", "damaged"),
        ("UPDATE generation SET details = '{'", "does not write"),
        ("UPDATE verdict SET score = 7", "score from 0 to 1"),
    ],
)
def test_a_bad_database_is_named_and_nothing_is_imported(lab, change, cause):
    lab.eval("--limit", 1, "--db", "1.db")
    shutil.copy("1.db", "2.db")
    with closing(sqlite3.connect("2.db")) as connection, connection:
        connection.execute(change)
    said = join("1.db", "2.db", status=2).err
    assert "2.db" in said and cause in said and "--db" not in said
    assert thinkfirst("runs", "--json").json == []


def test_the_job_script_needs_no_planner_once_the_plans_are_bought(lab):
    flags = ["--data", "sums.jsonl", "--executor", "solver", "--planner", "sonnet", "--corrupt", "mismatched"]
    flags += ["--limit", "3"]
    assert thinkfirst("plans", "generate", *flags, "--db", "plans.db").status == 0
    lab.server.requests.clear()
    Path("thinkfirst").write_text('#!/bin/sh\necho "$@"\n')  # the commands are run here, which spares the start-ups
    Path("thinkfirst").chmod(0o755)
    for task in "12":
        env = {"PATH": f"{Path.cwd()}:{os.environ['PATH']}", "SLURM_ARRAY_TASK_ID": task, "SHARDS": "2"}
        for command in subprocess.check_output(
            ["bash", ROOT / "examples/slurm_array.sh", *flags], env=env
        ).splitlines():
            assert thinkfirst(*command.decode().split()).status == 0
    assert not lab.plan_calls
    join(*Path("shards").glob("*.db"))
    assert len(texts(1)) == 3
