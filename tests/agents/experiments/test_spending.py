from collections import Counter
from pathlib import Path

import pytest

from stats.sequential import SequentialTest
from tests.support.commands import thinkfirst
from tests.support.forking import fork
from tests.support.lab import DIFFUSION, answer, is_plan, number_in, sql, texts, traces, write_problems
from tests.support.servers import Fault
from tests.support.waiting import wait_until


def spent():
    return sql("SELECT total(cost_usd) FROM generation")[0][0]


@pytest.mark.parametrize("batch", [(), ("--batch-api",)])
def test_the_cap_is_never_passed_and_what_was_bought_is_kept(lab, batch):
    result = lab.eval("--max-cost", 0.02, *batch, status=1)
    assert "cost cap" in result.err
    assert 0.01 < spent() <= 0.02
    if not batch:
        assert result.json[0]["n"] == len(lab.plan_calls)
    lab.eval()
    assert len(lab.plan_calls) == 30


def test_an_unknown_price_is_refused_under_a_cap(lab):
    result = lab.eval("--planner", "anthropic:claude-unlisted", "--max-cost", 5, status=2)
    assert "unknown" in result.err
    assert not lab.server.requests


def test_a_dry_run_shows_the_work_and_does_none(lab, monkeypatch):
    monkeypatch.setattr("agents.models.local.weights.Weights.load", lambda *_: pytest.fail("weights were loaded"))
    write_problems(1319)
    arms = ("--planner", "sonnet,none", "--format", "hybrid,strategy,outline,constraints", "--seed", "1,2,3")
    result = lab.eval(*DIFFUSION, *arms, "--dry-run")
    forecast = result.json
    assert [run["seeds"] for run in forecast["runs"]] == [[1, 2, 3]] * 5
    assert "computed once for its 3 seeds" in result.err
    planner, executor = forecast["models"]
    assert (planner["calls"], executor["calls"]) == (4 * 1319, 5 * 1319)
    assert planner["cost_usd"] == pytest.approx((3 * planner["input_tokens"] + 15 * 100 * 4 * 1319) / 1e6)
    assert executor["hours"] is None
    assert forecast["prompt"].startswith("<|startoftext|>")
    assert not lab.server.requests
    assert not Path("thinkfirst.db").exists()


def test_a_dry_run_counts_what_is_stored_and_takes_its_rate_from_it(lab):
    lab.eval(*DIFFUSION, "--limit", 3)
    forecast = lab.eval(*DIFFUSION, "--limit", 10, "--dry-run").json
    assert forecast["runs"][0]["stored"] == 3
    assert [(model["calls"], model["hours"] > 0) for model in forecast["models"]] == [(7, True), (7, True)]
    shown = thinkfirst(*(each for each in lab.arguments(*DIFFUSION, "--limit", 10, "--dry-run") if each != "--json"))
    assert "14 new calls" in shown.out


def test_steps_that_would_write_nothing_add_no_time_to_a_forecast(lab):
    lab.eval(*DIFFUSION, "--limit", 1)
    hours = [
        lab.eval(*DIFFUSION, "--steps", n, "--limit", 1, "--dry-run").json["models"][0]["hours"] for n in (4, 16, 64)
    ]
    assert hours == pytest.approx([hours[0], 4 * hours[0], 4 * hours[0]])


def test_the_batch_api_halves_the_price_and_survives_a_kill(lab):
    lab.server.batches_end = False
    with fork(*lab.arguments("--batch-api")) as process:
        wait_until(lambda: any("msgbatch" in exchange.path for exchange in lab.server.exchanges), process)
        process.kill()
    lab.server.batches_end = True
    (run,) = lab.eval().json  # even without the flag, the batch is collected and not bought again
    assert (len(lab.server.batches), len(lab.plan_calls), run["accuracy"]) == (1, 30, 1)
    assert spent() == pytest.approx(30 * 0.0021 / 2)


def test_a_request_that_a_batch_lost_is_made_again(lab):
    lost = [Fault.EXPIRED]
    lab.server.respond = lambda body: lost.pop() if lost else answer(body)
    (run,) = lab.eval("--batch-api", "--limit", 4).json
    assert (run["n"], len(lab.plan_calls)) == (4, 5)


def test_no_stored_plan_is_bought_twice_across_failing_resumes(lab):
    given = Counter()

    def failing(body):
        if is_plan(body) and given.total() >= 12:
            return Fault.UNAVAILABLE
        given[number_in(body)] += is_plan(body)
        return answer(body)

    lab.configure("concurrency = 1")
    lab.server.respond = failing
    for _ in range(2):
        result = lab.eval(status=1)
        assert "in a row" in result.err
        assert (result.json[0]["n"], result.json[0]["accuracy"]) == (12, None)
        failed = [trace for trace in traces("1").values() if trace["status"] == "error"]
        assert failed
        assert all(trace["plan"] is None and trace["correct"] is None for trace in failed)
    lab.server.respond = answer
    assert lab.new_calls() == (18, 18)
    assert not {number_in(body) for body in lab.plan_calls} & given.keys()


def test_sequential_stops_when_decided_and_every_view_says_so(lab):
    write_problems(200)
    result = lab.eval("--planner", "sonnet,none", "--sequential")
    planned, bare = result.json
    order = [
        label
        for (label,) in sql(
            "SELECT source_id FROM selection JOIN problem ON id = problem_id WHERE run_id = 1 ORDER BY position"
        )
    ]
    test = SequentialTest()
    test.extend((True, int(label[1:]) % 2 == 0) for label in order)
    assert test.decided_at <= planned["n"] == bare["n"] < test.decided_at + 16
    assert len(lab.plan_calls) == planned["n"]
    assert "treatment is better" in result.err
    for view in (("runs",), ("stats", "--compare", "sonnet", "none"), ("traces", "--run", "sonnet"), ("show", 1)):
        shown = thinkfirst(*view)
        assert "stopped early" in " ".join((shown.out + shown.err).lower().split()), view
    assert [run["stopped_early"] for run in lab.eval("--planner", "sonnet,none").json] == [False, False]


def test_sequential_with_no_effect_runs_to_the_end_and_is_inconclusive(lab):
    result = lab.eval("--planner", "sonnet,haiku", "--sequential")
    assert [(run["n"], run["stopped_early"]) for run in result.json] == [(30, False)] * 2
    assert "Inconclusive" in result.err


def test_an_export_repeats_in_an_empty_folder(lab, monkeypatch):
    Path("wording.toml").write_text('instruction = "Go."\nplan_system = "{format}"\n[formats]\nterse = "Be terse."')
    flags = (*DIFFUSION, "--template", "wording.toml", "--format", "terse", "--limit", 10)
    lab.eval(*flags, "--corrupt", "none,mismatched", "--temperature", 0.5, "--seed", 3)
    assert thinkfirst("export", "--output", "runs.jsonl").status == 0
    exported, first = Path("runs.jsonl").read_text(), [texts("1"), texts("2")]
    before = thinkfirst("runs", "--json").json
    for name in ("fingerprint", "data_hash", "layout", "steps", "block_length", "numeric-3"):
        assert name in exported
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    Path("runs.jsonl").write_text(exported)
    again = thinkfirst("eval", "runs.jsonl", "--json")
    assert again.status == 0, again.err
    assert [texts("1"), texts("2")] == first
    assert [(run["condition"], run["data_hash"]) for run in again.json] == [
        (run["condition"], run["data_hash"]) for run in before
    ]
