import random
import signal
import sqlite3
import threading
import time
from collections import Counter
from pathlib import Path

import pytest

from store.database import Database
from tests.support.commands import thinkfirst
from tests.support.forking import fork
from tests.support.lab import DIFFUSION, answer, is_plan, number_in, sql, texts, traces, write_problems
from tests.support.servers import Fault, message_text
from tests.support.waiting import wait_until


def slowly(body):
    time.sleep(0.02)
    return answer(body)


def count(table):
    try:
        return sql(f"SELECT count(*) FROM {table}")[0][0] if Path("thinkfirst.db").exists() else 0
    except sqlite3.OperationalError:  # the schema is being made
        return 0


def test_twenty_kills_give_the_result_of_an_unbroken_run(lab):
    write_problems(200)
    lab.eval("--db", "unbroken.db")
    lab.server.requests.clear()
    lab.configure("concurrency = 2")
    chance = random.Random(0)
    allowed = threading.Semaphore(0)  # so that no process can finish the run, however late its kill comes
    lab.server.respond = lambda body: slowly(body) if not is_plan(body) or allowed.acquire(timeout=1) else Fault.DROP
    for _ in range(20):
        stored = {prompt for (prompt,) in sql("SELECT prompt FROM generation")} if count("generation") else set()
        lab.server.requests.clear()
        allowed.release(8)
        with fork(*lab.arguments()) as process:
            wait_until(lambda stored=stored: count("generation") > len(stored), process)
            time.sleep(chance.uniform(0, 0.06))
            process.kill()
        assert not stored & {message_text(body) for body in lab.server.requests}
        assert len(lab.server.requests) - (count("generation") - len(stored)) <= 2 + 4  # the two models' concurrency
        time.sleep(0.03)  # for the server to read what the process had sent
    lab.server.respond = answer
    left = 400 - count("generation")
    assert sum(lab.new_calls()) == left > 0
    assert texts("1") == texts("1", "unbroken.db")
    assert sql("PRAGMA integrity_check") == [("ok",)]


def test_a_killed_run_resumes_with_another_batch_size_and_regrades_with_no_model(lab, monkeypatch):
    write_problems(50)
    lab.eval(*DIFFUSION, "--db", "unbroken.db")
    lab.server.requests.clear()
    lab.server.respond = lambda body: Fault.HANG if len(lab.server.requests) > 25 else answer(body)
    with fork(*lab.arguments(*DIFFUSION, "--batch-size", 4)) as process:
        wait_until(lambda: count("trace") >= 20, process)
        process.kill()
    before = sql("SELECT * FROM generation")
    lab.server.respond = answer
    lab.configure("concurrency = 3")
    lab.eval(*DIFFUSION, "--batch-size", 7)
    assert len(texts("1")) == 50
    assert texts("1") == texts("1", "unbroken.db")
    assert sql("SELECT * FROM generation")[: len(before)] == before
    assert count("generation") == 100
    monkeypatch.setattr("agents.models.local.weights.Weights.load", lambda *_: pytest.fail("weights were loaded"))
    assert thinkfirst("regrade").status == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_keeps_every_paid_call_and_says_how_to_resume(lab, number):
    write_problems(400)
    lab.server.respond = lambda body: time.sleep(0.1) or answer(body)
    with fork(*lab.arguments()) as process:
        wait_until(lambda: count("trace") >= 3, process)
        process.send_signal(number)
        assert process.wait() == 130
    assert "To resume: thinkfirst eval --data sums.jsonl" in process.output
    assert "Traceback" not in process.output
    assert count("generation") == len(lab.server.requests)
    assert count("attempt") == 0


def test_a_planner_that_fails_a_fifth_of_its_calls_finishes_and_no_failure_is_wrong(lab):
    write_problems(70)
    faults = [
        Fault.RATE_LIMIT,
        Fault.OVERLOADED,
        Fault.SERVER_ERROR,
        Fault.HTML,
        Fault.HALF_BODY,
        Fault.DROP,
        Fault.HANG,
    ]
    turns, lock = Counter(), threading.Lock()

    def flaky(body):
        with lock:
            turns["plans"] += is_plan(body)
            turn = turns["plans"]
        return faults[turn // 5 % len(faults)] if is_plan(body) and turn % 5 == 0 else answer(body)

    lab.server.respond = flaky
    lab.configure(retries=6)
    Path("thinkfirst.toml").write_text(Path("thinkfirst.toml").read_text().removesuffix("20\n") + "2\n")
    (run,) = lab.eval().json
    assert (run["n"], run["errors"], run["accuracy"]) == (70, 0, 1)
    assert turns["plans"] >= 70 * 5 // 4 - 1


def test_two_evals_and_a_reader_share_a_database_and_buy_no_plan_twice(lab):
    write_problems(60)
    both_started = threading.Event()
    lab.server.respond = lambda body: both_started.wait(60) and slowly(body)
    with fork(*lab.arguments()) as first, fork(*lab.arguments("--gen-length", 77)) as second:
        wait_until(lambda: count("run") == 2, first)
        both_started.set()
        while first.poll() is None or second.poll() is None:
            assert thinkfirst("runs", "--json").status == 0
            time.sleep(0.05)
    assert (first.wait(), second.wait()) == (0, 0), first.output + second.output
    assert sorted(map(number_in, lab.plan_calls)) == list(range(60))
    assert len(traces("1")) == len(traces("2")) == 60


def test_a_full_disk_stops_the_run_with_one_line_and_loses_nothing(lab, monkeypatch):
    write_problems(100)
    lab.eval("--limit", 5)
    pages, connect = sql("PRAGMA page_count")[0][0], Database._connect

    def cramped(database):
        connection = connect(database)
        connection.execute(f"PRAGMA max_page_count = {pages + 25}")  # SQLite then fails as it does on a full disk
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(Database, "_connect", cramped)
        result = lab.eval(status=1)
    assert "disk is full" in result.err.splitlines()[-1]
    assert sql("PRAGMA integrity_check") == [("ok",)]
    left = 200 - count("generation")
    assert sum(lab.new_calls()) == left
    assert len(traces("1")) == 100
