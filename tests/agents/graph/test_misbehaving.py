"""Users' code that loops, prints or exits, and graphs that pay for more than they use."""

import json
import signal
import threading
import time
from pathlib import Path

import pytest

from agents.experiments.run import run_async
from tests.support.commands import thinkfirst
from tests.support.forking import fork
from tests.support.lab import DIFFUSION, answer, is_plan, number_in, sql, traces, write_problems
from tests.support.waiting import wait_until

HEAD = "import asyncio, os, sys, agents\n"
GRAPH = ("--graph", "mine.py:mine")


def write(code):
    Path("mine.py").write_text(HEAD + code)


def graph(*lines):
    write("async def mine(problem, tools):\n" + "".join(f"    {line}\n" for line in lines))


def only_calls():
    (trace,) = traces(1).values()
    return trace["calls"]


def paid():
    return sql("SELECT total(cost_usd) FROM (SELECT cost_usd FROM generation UNION ALL SELECT cost_usd FROM attempt)")[
        0
    ][0]


@pytest.fixture(autouse=True)
def _two_problems(lab):
    write_problems(2)


@pytest.fixture
def few_repeats(monkeypatch):
    monkeypatch.setattr("agents.graph.tools.MOST_REPEATS", 20)


@pytest.mark.usefixtures("few_repeats")
@pytest.mark.parametrize("call", ["execute()", "plan()", "plan(planner='none')", "ask('haiku', problem)"])
def test_a_loop_on_a_stored_call_is_that_problems_error_though_it_catches_errors(lab, call):
    graph(
        "while 'is 1 ' in problem:",
        f"    try: await tools.{call}",
        "    except Exception: pass",
        "return await tools.execute()",
    )
    (run,) = lab.eval(*GRAPH, status=1).json
    assert (run["n"], run["errors"]) == (1, 1)
    assert "mine.py:4" in traces(1)["p1"]["error"] and "endless loop" in traces(1)["p1"]["error"]


@pytest.mark.usefixtures("few_repeats")
def test_a_loop_that_catches_the_cost_cap_stops_at_the_cap(lab):
    graph("while True:", "    try: return await tools.execute(await tools.plan())", "    except Exception: pass")
    assert "cost cap" in lab.eval(*GRAPH, "--limit", 1, "--max-cost", 0, status=1).err


def test_a_run_whose_graph_loops_ends_on_sigterm(lab):
    graph("agents.graph.tools.MOST_REPEATS = 10**12", "while True: await tools.execute()")
    with fork(*lab.arguments(*GRAPH, "--limit", 1)) as process:
        wait_until(lambda: lab.solve_calls and sql("SELECT count(*) FROM generation") == [(1,)], process)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 130


def test_an_interrupt_does_not_wait_for_code_that_never_awaits(monkeypatch):
    monkeypatch.setattr("agents.experiments.run._DEAF_S", 0.01)
    released, ended = threading.Event(), threading.Event()

    async def deaf():
        time.sleep(0.1)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        released.wait(20)
        ended.set()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        run_async(deaf())
    signal.signal(signal.SIGINT, previous)
    assert not ended.is_set()
    released.set()


NODES = "from langgraph.graph import StateGraph\nmine = StateGraph(agents.State).add_node(node).set_entry_point('node')"


@pytest.mark.parametrize(
    ("flag", "code"),
    [
        ("--graph", "async def mine(problem, tools):\n    sys.exit(3)"),
        ("--graph", "async def leave():\n    sys.exit(3)\nasync def mine(*_):\n    await asyncio.gather(leave())"),
        ("--graph", f"def node(state):\n    sys.exit(3)\n{NODES}"),
        ("--planner", "async def mine(problem):\n    sys.exit(3)"),
        ("--corrupt", "def mine(plan, random):\n    sys.exit(3)"),
        ("--order", "def mine(logits):\n    sys.exit(3)"),
    ],
)
def test_sys_exit_is_that_problems_error_with_its_file_and_line(lab, flag, code):
    write(code)
    (run,) = lab.eval(*(DIFFUSION if flag == "--order" else ()), flag, "mine.py:mine", status=1).json
    assert run["errors"] == 2 and "mine.py:3" in traces(1)["p0"]["error"]


def test_a_graph_that_awaits_a_task_which_it_cancelled_ends_in_an_error(lab):
    graph("task = asyncio.create_task(tools.execute())", "task.cancel()", "return await task")
    assert lab.eval(*GRAPH, status=1).json[0]["errors"] == 2


@pytest.mark.parametrize(
    ("flag", "code"),
    [
        ("--graph", "async def mine(problem, tools):\n    print('running')\n    return await tools.execute()"),
        ("--planner", "def mine(problem):\n    print('running')\n    return 'Add.'"),
        ("--corrupt", "def mine(plan, random):\n    print('running')\n    return plan"),
    ],
)
def test_what_users_code_prints_goes_to_stderr(lab, capfd, flag, code):
    write(f"print('loading')\nos.write(1, b'from a library')\n{code}")
    solve = ("solve", "What is 77 + 1000?", "--executor", "solver", "--planner", "sonnet", "--json")
    results = [lab.eval(flag, "mine.py:mine", "--limit", 1), thinkfirst(*solve, flag, "mine.py:mine")]
    assert all(json.loads(each.out) and "running" in each.err for each in results)
    out, err = capfd.readouterr()
    assert (out, "loading" in results[0].err, "from a library" in err) == ("", True, True)


@pytest.mark.parametrize(
    "lines",
    [
        ["try: await asyncio.wait_for(tools.plan(planner='haiku'), 0.05)", "except TimeoutError: pass"],
        [
            "racing = [asyncio.create_task(tools.plan(planner=name)) for name in ('haiku', 'sonnet')]",
            "_, (loser,) = await asyncio.wait(racing, return_when='FIRST_COMPLETED')",
            "loser.cancel()",
        ],
        ["asyncio.create_task(tools.plan(planner='haiku'))"],
    ],
)
def test_a_call_that_a_graph_gave_up_on_is_counted(lab, lines):
    def haiku_is_last(body):
        if "haiku" in body["model"]:
            wait_until(lambda: lab.solve_calls)
            time.sleep(0.1)
        return answer(body)

    lab.server.respond = haiku_is_last
    graph(*lines, "return await tools.execute(await tools.plan())")
    (run,) = lab.eval(*GRAPH, "--limit", 1).json
    assert (len(lab.plan_calls), len(only_calls())) == (2, 3)
    assert run["cost_usd"] == pytest.approx(paid())


@pytest.mark.parametrize("said", ["<think>Let me see", " "])
def test_a_paid_plan_that_ends_in_an_error_is_counted_and_exported(lab, said):
    lab.server.respond = lambda body: said if is_plan(body) and number_in(body) else answer(body)
    (run,) = lab.eval(status=1).json
    assert traces(1)["p1"]["cost_usd"] > 0 and run["cost_usd"] == pytest.approx(paid())
    assert lab.eval(status=1).json[0]["cost_usd"] == pytest.approx(paid())
    thinkfirst("export", "--output", "runs.jsonl")
    thinkfirst("import", "runs.jsonl", "--from", "thinkfirst", "--db", "copy.db")
    assert thinkfirst("runs", "--json", "--db", "copy.db").json[0]["cost_usd"] == pytest.approx(paid())


def test_flops_are_the_sum_over_local_calls(lab):
    graph("plan = await tools.plan()", "await tools.ask('haiku', problem)", "return await tools.execute(plan)")
    (run,) = lab.eval(*DIFFUSION, *GRAPH, "--planner", "self", "--budget", 8, "--limit", 1).json
    plan, judge, solution = only_calls()
    assert (run["plan_flops"], judge["flops"], run["flops"]) == (plan["flops"], None, solution["flops"])
    assert plan["flops"] > 0
