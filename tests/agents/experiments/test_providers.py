"""What providers really do, as a whole command meets it."""

import asyncio
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from agents.experiments.run import calling
from agents.models.calls import Calls
from agents.models.catalog import Catalog
from agents.models.protocol import Prompt, Request, Sampling, Segment
from store.database import Database
from tests.support.commands import thinkfirst
from tests.support.forking import fork
from tests.support.lab import answer, is_plan, number_in, sql, traces
from tests.support.servers import Answer, Fault, message_text
from tests.support.waiting import wait_until

FEW = ("--limit", 4)


def thinking(body):
    return f"<think>So it is {number_in(body) + 1000}.</think>\n{answer(body)}" if is_plan(body) else answer(body)


def failed_costs():
    return [cost for (cost,) in sql("SELECT cost_usd FROM attempt WHERE state = 'failed'")]


def test_a_plan_is_what_follows_the_thinking(lab):
    lab.server.respond = thinking
    result = lab.eval(*FEW)
    assert result.json[0]["accuracy"] == 1 and "hold its thinking" in result.err
    assert all(trace["plan"].startswith("Start from") for trace in traces("1").values())
    assert not any("So it is" in message_text(body) for body in lab.solve_calls)


def test_results_stored_with_thinking_in_their_plan_are_solved_again_without_buying_it(lab, monkeypatch):
    lab.server.respond = thinking
    with monkeypatch.context() as as_released:
        as_released.setattr("agents.thinking.spoken_span", lambda text: (0, len(text)))
        lab.eval(*FEW)
    assert all("So it is" in trace["plan"] for trace in traces("1").values())
    assert "4 stored results" in thinkfirst("regrade").err
    assert lab.eval(*FEW, "--dry-run").json["new_calls"] == 4
    lab.server.requests.clear()
    lab.eval(*FEW)
    assert (len(lab.plan_calls), len(lab.solve_calls)) == (0, 4)
    assert not any("So it is" in trace["prompt"] for trace in traces("1").values())
    assert lab.new_calls(*FEW) == (0, 0)


def test_a_file_of_plans_loses_its_thinking_too(lab):
    plans = [{"id": f"p{n}", "plan": f"It is {n + 1000}.</think>Add."} for n in range(30)]
    Path("plans.jsonl").write_text("".join(json.dumps(plan) + "\n" for plan in plans))
    lab.eval(*FEW, "--planner", "file:plans.jsonl")
    assert {trace["plan"] for trace in traces("1").values()} == {"Add."}


@pytest.mark.parametrize("text", ["<think>So it is", "<think>So it is 14.</think>\n", ""])
def test_thinking_that_leaves_no_plan_is_an_error_that_is_paid_for_once(lab, text):
    lab.server.respond = lambda body: Answer(text, cut=True)
    for _ in range(2):
        result = lab.eval(*FEW, status=1)
        assert "Raise --budget" in result.err and result.json[0]["n"] == 0
    assert (len(lab.plan_calls), len(lab.solve_calls)) == (4, 0)
    assert lab.eval(*FEW, "--dry-run").json["new_calls"] == 0


@pytest.mark.parametrize("text", ["<think>So it is", ""])
def test_a_planner_that_only_ever_thinks_stops_the_run(lab, text):
    lab.configure("concurrency = 1")
    lab.server.respond = lambda body: Answer(text, cut=True)
    assert "in a row" in lab.eval(status=1).err
    assert len(lab.plan_calls) == 10


def test_a_served_executor_that_spends_its_tokens_thinking_is_wrong_and_is_asked_once(lab):
    lab.server.respond = lambda body: answer(body) if is_plan(body) or number_in(body) % 2 else Answer("", cut=True)
    (run,) = lab.eval().json
    assert (run["n"], run["errors"], run["accuracy"]) == (30, 0, 0.5)
    assert lab.new_calls() == (0, 0)


@pytest.mark.parametrize("listed", [True, False])
def test_a_batch_that_was_accepted_behind_a_502_is_bought_once(lab, listed):
    def gateway(exchange):
        if exchange.path != "/v1/messages/batches":
            return None
        if exchange.method == "GET":
            return None if listed else 404
        lab.server._create_batch(exchange.body["requests"], exchange.headers["anthropic-version"])
        return 502

    lab.configure(retries=6)
    lab.server.intercept = gateway
    result = lab.eval(*FEW, "--batch-api", "--max-cost", 0.03, status=0 if listed else 1)
    assert (len(lab.server.batches), len(lab.plan_calls)) == (1, 4)
    if listed:
        assert result.json[0]["accuracy"] == 1
    else:
        assert "may have been made" in " ".join(result.err.split())
        lab.eval(*FEW, status=1)
        lab.server.intercept = lambda exchange: None
        other = {"custom_id": "x", "result": {"type": "expired"}}
        lab.server.batches["msgbatch_of_the_same_size"] = [other] * 4
        assert lab.eval(*FEW, "--batch-api").json[0]["accuracy"] == 1
        assert (len(lab.plan_calls), failed_costs()) == (4, [])


def backdate_attempts():
    with closing(sqlite3.connect("thinkfirst.db")) as connection, connection:
        connection.execute("UPDATE attempt SET created_at = '2020-01-01T00:00:00+00:00'")


def test_a_batch_that_was_never_made_is_sent_again_only_once_that_is_sure(lab):
    lab.server.intercept = lambda exchange: 502 if exchange.method == "POST" else None
    lab.eval(*FEW, "--batch-api", status=1)
    lab.server.intercept = lambda exchange: None
    assert "does not list it" in " ".join(lab.eval(*FEW, "--batch-api", status=1).err.split())
    assert not lab.plan_calls
    backdate_attempts()
    lab.eval(*FEW, "--batch-api")
    assert (len(lab.server.batches), len(lab.plan_calls)) == (1, 4)


def test_a_batch_whose_sender_was_killed_before_it_heard_the_id_is_bought_once(lab):
    def silent(exchange):
        if (exchange.method, exchange.path) != ("POST", "/v1/messages/batches"):
            return None
        lab.server._create_batch(exchange.body["requests"], exchange.headers["anthropic-version"])
        return Fault.HANG

    lab.server.intercept = silent
    with fork(*lab.arguments(*FEW, "--batch-api")) as process:
        wait_until(lambda: lab.server.batches)
        process.kill()
        process.wait()
    assert (lab.eval(*FEW, "--batch-api").json[0]["accuracy"], len(lab.plan_calls)) == (1, 4)


def test_an_abandoned_batch_is_bought_again_and_its_cost_is_unknown(lab):
    lab.server.intercept = lambda exchange: 404 if "msgbatch" in exchange.path else None
    assert "plans abandon msgbatch_0000" in " ".join(lab.eval(*FEW, "--batch-api", status=1).err.split())
    mistyped = thinkfirst("plans", "abandon", "msgbatch_0")
    assert mistyped.status == 2 and "Waiting: msgbatch_0000" in mistyped.err
    assert thinkfirst("plans", "abandon", "msgbatch_0000", "--json").json["plans"] == 4
    assert (lab.new_calls(*FEW), failed_costs()) == ((4, 4), [None] * 4)


def test_a_batch_that_the_provider_does_not_know_keeps_its_id_until_it_has_expired(lab):
    lab.server.intercept = lambda exchange: 404 if "msgbatch" in exchange.path else None
    assert "Its id is kept" in " ".join(lab.eval(*FEW, "--batch-api", status=1).err.split())
    lab.server.intercept = lambda exchange: None
    assert lab.new_calls(*FEW) == (0, 4)

    lab.server.intercept = lambda exchange: 404 if "msgbatch" in exchange.path else None
    lab.eval("--limit", 6, "--batch-api", status=1)
    backdate_attempts()
    assert lab.new_calls("--limit", 6) == (2, 2)


@pytest.mark.parametrize("priced_executor", [False, True])
def test_every_plan_of_a_batch_under_a_cap_is_used(lab, priced_executor):
    lost = [Fault.EXPIRED]  # its problem meets the cap before the later ones have had their turn
    lab.server.respond = lambda body: lost.pop() if lost else answer(body)
    lab.configure(
        f"concurrency = 1\n[models.paid]\nmodel = 'openai:mock@{lab.server.url}/v1'\nconcurrency = 1\n"
        f"max_tokens = 100\ninput_price = {priced_executor:d}\noutput_price = {priced_executor:d}"
    )
    result = lab.eval("--executor", "paid", "--batch-api", "--max-cost", 0.02, status=1)
    bought = sql("SELECT count(*) FROM generation WHERE role = 'plan'")[0][0]
    assert "cost cap" in result.err and 5 < bought < 30
    assert result.json[0]["n"] == bought
    assert sql("SELECT total(cost_usd) FROM generation")[0][0] <= 0.02


@pytest.mark.parametrize("retries", [0, 1])
def test_a_call_whose_answer_was_lost_is_stored_at_an_unknown_cost(lab, retries):
    lost = [Fault.DROP]
    lab.server.respond = lambda body: lost.pop() if lost else answer(body)
    lab.configure(retries=retries)
    assert "an unknown amount on 1 call" in " ".join(lab.eval("--limit", 1, status=1 - retries).err.split())
    assert failed_costs() == [None]


def test_a_call_that_is_abandoned_in_flight_is_stored_at_an_unknown_cost(lab, monkeypatch, caplog):
    monkeypatch.setattr("agents.models.calls._LANDING_S", 0.01)
    lab.server.respond = lambda body: Fault.HANG
    catalog = Catalog()

    async def interrupted(calls):
        request = Request(Prompt((Segment("", "Plan."),)), Sampling(100))
        async with calling(calls, catalog):
            call = asyncio.create_task(calls.generate(catalog.model("sonnet"), request, "plan"))
            await asyncio.to_thread(wait_until, lambda: lab.server.requests)
            call.cancel()
        return calls.spending

    with Database.open(None, write=True) as database:
        spending = asyncio.run(interrupted(Calls(database)))
    assert (spending.spent_usd, spending.unconfirmed_usd > 0, failed_costs()) == (None, True, [None])
    assert "1 call(s) were abandoned" in caplog.text


def test_a_call_of_a_killed_command_is_stored_at_an_unknown_cost(lab):
    lab.server.respond = lambda body: Fault.HANG
    with fork(*lab.arguments("--limit", 1)) as process:
        wait_until(lambda: lab.server.requests, process)
    lab.server.respond = answer
    lab.eval("--limit", 1)
    assert failed_costs() == [None]
