"""A later command on the same store, with something changed."""

import asyncio
from dataclasses import replace
from pathlib import Path

import pytest

from agents.grading import kinds
from agents.models.batches import PendingCall, buy_in_batches
from agents.models.calls import Calls
from agents.models.catalog import Catalog
from agents.models.protocol import Prompt, Request, Sampling, Segment
from store.database import Database
from store.generations import pending_batches
from tests.support.commands import thinkfirst
from tests.support.lab import answer, is_plan, sql, write_problems
from tests.support.servers import Fault


def test_an_edited_grader_grades_the_stored_completions_again(lab):
    for verdict in (True, False):
        Path("mine.py").write_text(f"def grade(completion):\n    return {verdict}\n")
        assert lab.eval("--limit", 3, "--grader", "mine.py:grade").json[0]["accuracy"] == verdict
    assert "graded again" not in lab.eval("--limit", 3, "--grader", "mine.py:grade").err
    assert len(lab.solve_calls) == 3


def test_a_newer_built_in_grader_grades_the_stored_completions_again(lab, monkeypatch):
    lab.eval("--limit", 3)
    monkeypatch.setitem(kinds._GRADERS, "numeric", replace(kinds._GRADERS["numeric"], version="numeric-next"))
    assert "graded again" in lab.eval("--limit", 3).err
    assert "graded again" not in lab.eval("--limit", 3).err
    assert len(lab.solve_calls) == 3


def test_another_grader_at_a_lower_limit_leaves_no_mixed_accuracy(lab):
    lab.eval("--limit", 5)
    assert "has 5 results already" in lab.eval("--limit", 2, "--grader", "exact").err
    assert sql("SELECT DISTINCT kind FROM verdict") == [("exact",)]


def test_a_sequential_stop_is_labelled_after_an_unfinished_eval_and_when_repeated(lab):
    write_problems(100)
    lab.eval("--planner", "none,sonnet", "--limit", 1)
    lab.eval("--max-cost", 0, status=1)  # selects every problem, and solves none
    runs = lab.eval("--planner", "sonnet,none", "--sequential").json
    assert [(run["n"] < 100, run["stopped_early"]) for run in runs] == [(True, True)] * 2
    assert thinkfirst("export", "--run", "none", "--output", "runs.jsonl").status == 0
    (again,) = thinkfirst("eval", "runs.jsonl", "--db", "again.db", "--json").json
    assert (again["n"], again["stopped_early"]) == (runs[1]["n"], True)
    assert "stopped early" in " ".join(thinkfirst("runs", "--db", "again.db").out.lower().split())


def test_problems_that_always_fail_do_not_keep_a_later_run_from_its_turn(lab):
    lab.configure("concurrency = 1")
    lab.server.respond = lambda body: Fault.REFUSAL if is_plan(body) and body["max_tokens"] == 100 else answer(body)
    for limit in (8, 16, 24):  # each leaves more errors behind
        lab.eval("--limit", limit, status=1)
    failed = sql("SELECT count(*) FROM trace WHERE status = 'error'")[0][0]
    assert failed == 24
    assert lab.eval("--limit", 24, "--budget", "100,50", status=1).json[1]["n"] == 24


def test_an_interrupt_does_not_lose_the_batch_being_sent(lab):
    model = Catalog().model("sonnet")
    request = Request(Prompt((Segment("", "What is 1 + 1000?"),)), Sampling(10))

    async def interrupted(database):
        submit = model.submit_batch

        async def slow_to_answer(requests):
            batch_id = await submit(requests)
            buying.cancel()
            await asyncio.sleep(0.01)
            return batch_id

        model.submit_batch = slow_to_answer
        buying = asyncio.create_task(
            buy_in_batches(Calls(database), {"k": PendingCall(model, request, "plan")}, submit=True)
        )
        with pytest.raises(asyncio.CancelledError):
            await buying
        await model.aclose()

    with Database.open(write=True) as database:
        asyncio.run(interrupted(database))
        with database.read() as connection:
            assert list(pending_batches(connection).values()) == list(lab.server.batches)
    assert lab.server.batches


def test_a_run_is_selected_by_the_alias_that_it_was_run_with(lab):
    lab.configure('[aliases]\nbig = "sonnet"\n')
    lab.eval("--planner", "big,none", "--limit", 2)
    for selector in ("big", "planner=big", "sonnet"):
        assert thinkfirst("stats", "--compare", selector, "none", "--json").json[0]["n"] == 2


def test_a_benchmarks_overrides_hold_when_a_flag_names_it(lab):
    Path("study.toml").write_text('[grid]\nbenchmark = "gsm8k"\n[benchmarks.mini-math]\nbudget = 7\nlimit = 1\n')
    flags = ("--benchmark", "mini-math", "--executor", "solver", "--dry-run", "--json")
    assert [run["condition"]["budget"] for run in thinkfirst("eval", "study.toml", *flags).json["runs"]] == [7]


def test_runs_that_differ_in_their_writer_differ_in_name(lab):
    runs = lab.eval("--corrupt", "wrong-strategy", "--writer", "sonnet,haiku", "--dry-run").json["runs"]
    assert len({run["name"] for run in runs}) == 2


def test_two_names_for_one_served_model_get_a_notice(lab):
    lab.configure(f'[models.twin]\nmodel = "openai:mock@{lab.server.url}/v1"\nconcurrency = 2\n')
    assert "share their stored texts" in lab.eval("--executor", "solver,twin", "--dry-run").err


@pytest.mark.parametrize("flags", [("--planner", "file:~nobody-here/a.csv"), ("--db", "~nobody-here/a.db")])
def test_a_home_folder_that_does_not_exist_is_bad_input(lab, flags):
    assert "~nobody-here" in lab.eval(*flags, status=2).err
