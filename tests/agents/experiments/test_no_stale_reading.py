"""What was stored is kept, and is read as today's code, variables and grader would read it."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.commands import thinkfirst
from tests.support.lab import answer, is_plan, sql, traces, write_problems
from tests.support.servers import message_text

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
LOGGED = "def mine(problem):\n    with open('calls', 'a') as log: log.write('.')\n    return {}\n"


@pytest.fixture(autouse=True)
def two_problems(lab):
    write_problems(2)


def change(query):
    with closing(sqlite3.connect("thinkfirst.db")) as connection, connection:
        connection.execute(query)


@pytest.mark.parametrize("role", ["plan", "completion"])
def test_a_stored_refusal_is_an_error_and_is_not_bought_again(lab, role):
    lab.eval()
    change(f"UPDATE generation SET details = json_set(details, '$.finish', 'SAFETY') WHERE role = '{role}'")
    lab.server.requests.clear()
    for _ in range(2):
        thinkfirst("regrade")
        (run,) = lab.eval(status=1).json
        assert (run["accuracy"], lab.server.requests) == (None, [])
        assert all("SAFETY" in trace["error"] for trace in traces(run["id"]).values())


def test_a_stored_stop_at_the_limit_is_truncated(lab):
    lab.eval()
    change("UPDATE trace SET plan_truncated = 0")
    change("UPDATE generation SET stop_reason = 'end', output_tokens = json_extract(settings, '$.max_tokens')")
    thinkfirst("regrade")
    assert lab.new_calls() == (0, 0)
    assert lab.eval().json[0]["plan_truncated_rate"] == 1
    assert sql("SELECT DISTINCT stop_reason FROM generation") == [("length",)]


@pytest.mark.parametrize("read", ["os.environ['STYLE']", "os.getenv('STYLE', '')", "os.environ.get('STYLE')"])
def test_a_planner_is_called_again_for_a_changed_variable_but_not_for_a_new_key(lab, monkeypatch, read):
    Path("mine.py").write_text("import os\nos.getenv('LAB_API_KEY')\n" + LOGGED.format(read))
    found = []
    for key, style in enumerate(["Begin", "Begin", "Start from 1 up", "Begin"]):
        monkeypatch.setenv("STYLE", style)
        monkeypatch.setenv("LAB_API_KEY", str(key))
        found.append((lab.eval("--planner", "mine.py:mine").json[0]["accuracy"], len(Path("calls").read_text())))
    assert found == [(0.5, 2), (0.5, 2), (1, 4), (0.5, 4)]


@pytest.mark.parametrize(("second", "status"), [("Begin", 0), ("Start", 2)])
def test_shards_join_only_if_their_planner_read_the_same_prompt(lab, second, status):
    Path("mine.py").write_text(LOGGED.format("open('prompt.txt').read()"))
    for number, text in ((1, "Begin"), (2, second)):
        Path("prompt.txt").write_text(text)
        lab.eval("--planner", "mine.py:mine", "--shard", f"{number}/2", "--db", f"{number}.db")
    joined = thinkfirst("import", "1.db", "2.db", "--from", "thinkfirst")
    assert (joined.status, "prompt.txt" in joined.err) == (status, bool(status))
    assert len(sql("SELECT * FROM trace")) == 2 - status


def test_a_graph_that_gave_up_on_a_slow_call_keeps_its_run(lab):
    Path("mine.py").write_text(
        "import asyncio\nasync def mine(problem, tools):\n"
        "    try:\n        plan = await asyncio.wait_for(tools.plan(), 0.1)\n"
        "    except TimeoutError:\n        plan = None\n"
        "    return await tools.execute(plan)\n"
    )
    lab.server.respond = lambda body: time.sleep(0.4 * is_plan(body)) or answer(body)
    lab.eval("--graph", "mine.py:mine")
    assert (lab.new_calls("--graph", "mine.py:mine"), sql("SELECT count(*) FROM run")) == ((0, 0), [(1,)])


def test_regrade_counts_a_vote_again_as_eval_would(lab):
    write_problems(1)
    spellings = iter(["7", "7", "1000", "1000.0", "1,000"])

    def respond(body):
        if is_plan(body):
            return f"Say {next(spellings)} as plan {len(lab.plan_calls)}-{time.monotonic_ns()}."
        return f"<answer>{message_text(body).split('Say ')[1].split()[0]}</answer>"

    lab.server.respond = respond
    flags = ("--graph", "vote", "--planner-temperature", 1, "--planner", "haiku")
    (run,) = lab.eval(*flags, "--grader", "exact").json
    assert traces(run["id"])["p0"]["answer"] == "7"
    assert thinkfirst("regrade", "--grader", "numeric").status == 0
    counted = traces(run["id"])["p0"]
    assert counted["correct"] and "Say 1" in counted["plan"]
    assert lab.new_calls(*flags, "--grader", "numeric") == (0, 0)
    assert traces(run["id"])["p0"] == counted
