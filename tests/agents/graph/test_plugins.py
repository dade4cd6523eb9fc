"""The user's own planner, corruption, order and graph."""

import asyncio
import json
import pickle
import threading
from pathlib import Path
from types import FunctionType, MethodType, ModuleType

import pytest

import agents
from agents.plugins import plugin_of
from tests.support.commands import ROOT, thinkfirst
from tests.support.forking import fork
from tests.support.lab import DIFFUSION, answer, sql, traces
from tests.support.servers import message_text
from tests.support.waiting import wait_until

EXAMPLES = ROOT / "examples"
CRITICISE = ("--graph", f"{EXAMPLES}/criticise.py:graph")
LAB = {"data": "sums.jsonl", "executor": "solver", "planner": "sonnet", "limit": 2}


def criticising(body):
    """The first plan is of no use, the critic knows a wrong answer, and the second plan helps."""
    text = message_text(body)
    if "reply OK" in text:
        return "It lost the thousand." if "{7}" in text else "OK"
    return "Think." if "sonnet" in body["model"] else answer(body)


def only_trace(run=1):
    (trace,) = traces(run).values()
    return trace


def test_the_example_graph_criticises_and_plans_again(lab):
    lab.server.respond = criticising
    (run,) = lab.eval(*CRITICISE, "--limit", 30).json
    assert run["accuracy"] == 1
    assert run["cost_usd"] == pytest.approx(sql("SELECT sum(cost_usd) FROM generation")[0][0])
    even, odd = traces(1)["p0"], traces(1)["p1"]
    assert [call["role"] for call in even["calls"]] == ["plan", "completion", "ask"]
    assert [call["role"] for call in odd["calls"]] == ["plan", "completion", "ask", "ask", "completion", "ask"]
    assert odd["plan"].startswith("Start from 1 ") and "haiku" in odd["planner_model"]["model"]
    assert "plan_again --> execute" in thinkfirst("graph", *CRITICISE).out


def test_a_killed_run_of_a_users_graph_resumes_with_no_call_repeated(lab):
    released, held = threading.Event(), []

    def hold_the_second_plans(body):
        if "better plan" in message_text(body) and not released.is_set():
            held.append(body)
            released.wait(60)
        return criticising(body)

    lab.server.respond = hold_the_second_plans
    with fork(*lab.arguments(*CRITICISE, "--limit", 6)) as process:
        wait_until(lambda: held and sql("SELECT count(*) FROM generation") == [(18,)], process)
        process.kill()
    released.set()
    stored = [body for body in lab.server.requests if "better plan" not in message_text(body)]
    assert lab.eval(*CRITICISE, "--limit", 6).json[0]["accuracy"] == 1
    assert [lab.server.requests.count(body) for body in stored] == [1] * 18


def test_the_other_examples_run(lab):
    flags = {
        "--planner": "planner.py:list_the_givens",
        "--corrupt": "corruption.py:half_of_the_words",
        "--order": "order.py:confident_and_early",
        "--graph": "plan_when_unsure.py:solve",
    }
    given = [part for flag, name in flags.items() for part in (flag, EXAMPLES / name)]
    (run,) = lab.eval(*DIFFUSION, *given, "--limit", 1, "--seed", 1).json
    trace = only_trace()
    assert trace["plan"] == trace["problem"] and set(trace["plan_shown"].split()) < set(trace["plan"].split())
    assert [call["role"] for call in trace["calls"]] == ["completion", "plan", "completion"]
    assert all(name in run["name"] for name in flags.values())
    lab.eval(*DIFFUSION, "--planner", "none", "--limit", 1)
    assert sql("SELECT count(*) FROM generation WHERE role = 'completion'") == [(3,)]  # the order is in the key


def test_the_corruption_empty_shows_the_header_alone(lab):
    lab.eval("--corrupt", "empty", "--limit", 1)
    lab.eval("--limit", 1)
    empty, planned = only_trace(1), only_trace(2)
    assert (empty["plan_shown"], empty["prompt"]) == ("", planned["prompt"].replace(planned["plan"], ""))


@pytest.mark.parametrize(
    ("flag", "code"),
    [
        ("--planner", "def mine(problem):\n    return 1 / 0\n"),
        ("--planner", "async def mine(problem):\n    return 1 / 0\n"),
        ("--corrupt", "def mine(plan, random):\n    return 1 / 0\n"),
        ("--order", "def mine(logits):\n    return 1 / 0\n"),
        ("--graph", "async def mine(problem, tools):\n    return 1 / 0\n"),
    ],
)
def test_an_exception_is_that_problems_error_with_its_file_and_line(lab, flag, code):
    Path("mine.py").write_text(code)
    (run,) = lab.eval(*(DIFFUSION if flag == "--order" else ()), flag, "mine.py:mine", "--limit", 1, status=1).json
    assert (run["n"], run["errors"]) == (0, 1)
    assert "mine.py:2: ZeroDivisionError" in only_trace()["error"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [("def mine(:\n", "mine.py:1"), ("def other(): ...\n", "called mine"), ("\nimport absent_thing\n", "mine.py:2")],
)
def test_a_file_that_cannot_be_used_gets_one_line_before_any_call(lab, code, cause):
    Path("mine.py").write_text(code)
    result = lab.eval("--corrupt", "mine.py:mine", status=2)
    assert (cause in result.err, len(result.err.splitlines()), lab.server.requests) == (True, 1, [])


def test_an_edit_is_a_new_run_but_another_folder_or_line_ending_is_not(lab):
    def run_id(path, content):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_bytes(content)
        return lab.eval("--planner", f"{path}:plan", "--limit", 1).json[0]["id"]

    code = b"def plan(problem):\n    return 'Add.'\n"
    assert run_id("a/mine.py", code) == run_id("b/mine.py", b"\xef\xbb\xbf" + code.replace(b"\n", b"\r\n")) == 1
    assert run_id("a/mine.py", code.replace(b"Add", b"Sum")) == 2
    assert only_trace(2)["plan"] == "Sum."


def test_python_functions_are_told_apart_by_their_code_and_what_they_close_over(lab):
    def saying(text):
        return lambda problem: text

    planners = [saying("Add."), saying("Sum."), lambda problem: "Add.", lambda problem: "Sum."]
    for _ in range(2):
        assert [summary.run.id for summary in agents.evaluate(**LAB | {"planner": planners})] == [1, 2, 3, 4]
    assert len(lab.solve_calls) == 4


def test_a_state_graph_is_taken_in_python_compiled_or_not(lab):
    lab.server.respond = criticising
    graph = plugin_of(CRITICISE[1]).load()
    assert [agents.evaluate(**LAB, graph=each)[0].run.id for each in (graph, graph.compile())] == [1, 1]


def test_a_plugin_travels_to_a_worker_that_has_no_copy_of_its_file():
    Path("mine.py").write_text("def double(value):\n    return 2 * value\n")
    sent = pickle.dumps(plugin_of("mine.py:double"))
    Path("mine.py").unlink()
    assert pickle.loads(sent)(4) == 8


@pytest.mark.parametrize("corrupt", ["none", "mismatched"])
def test_no_gold_can_be_reached_from_a_graphs_tools(lab, corrupt):
    rows = [{"question": f"What is {n} + 1000?", "answer": 987650 + n, "note": "987650"} for n in range(2)]
    Path("sums.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    texts = set()

    async def searching(problem, tools):
        solution = await tools.execute(await tools.plan(budget=50))
        left, seen = [tools, solution], {}
        while left:
            each = left.pop()
            if isinstance(each, str | int):
                texts.add(str(each))
            elif id(each) not in seen and not isinstance(each, type | ModuleType | FunctionType):
                seen[id(each)] = each
                left += [*each, *each.values()] if isinstance(each, dict) else []
                left += each if isinstance(each, list | tuple | set) else []
                left += [each.__self__] if isinstance(each, MethodType) else []
                if type(each).__module__.startswith(("agents", "store.records")):
                    names = [*getattr(each, "__dict__", ()), *getattr(each, "__slots__", ())]
                    left += [getattr(each, name, None) for name in names]
        return solution

    assert agents.evaluate(**LAB, graph=searching, corrupt=corrupt)[0].n == 2
    assert "What is 1 + 1000?" in texts and not texts & {"987650", "987651"}


def test_a_graph_that_catches_everything_cannot_turn_the_cap_into_a_result(lab):
    Path("mine.py").write_text(
        "async def mine(problem, tools):\n    bare = await tools.execute()\n    try:\n"
        "        return await tools.execute(await tools.plan())\n    except Exception:\n        return bare\n"
    )
    result = lab.eval("--graph", "mine.py:mine", "--max-cost", 0, "--limit", 2, status=1)
    assert ("cost cap" in result.err, result.json[0]["n"]) == (True, 0)


def test_a_diffusion_model_can_be_asked_for_any_number_of_tokens(lab):
    async def asks_itself(problem, tools):
        return await tools.execute(await tools.ask("self", problem, max_tokens=5, block_length=8, ban_eos=True))

    trace = agents.solve("What is 1 + 1000?", executor=DIFFUSION[1], planner="none", gen_length=32, graph=asks_itself)
    assert trace.error is None
    assert sql("SELECT settings ->> 'gen_length', output_tokens <= 5 FROM generation WHERE role = 'ask'") == [(8, 1)]


def test_a_graphs_own_plan_is_never_lost_in_a_prefill_that_is_not_sent(lab):
    async def brings_a_plan(problem, tools):
        return await tools.execute("Add.")

    Path("start.toml").write_text('prefill = "{plan}"')
    trace = agents.solve("What?", executor="solver", planner="none", template="start.toml", graph=brings_a_plan)
    assert ("takes no prefill" in trace.error, lab.server.requests) == (True, [])


def test_a_graph_must_end_with_a_solution(lab):
    Path("mine.py").write_text("async def mine(problem, tools):\n    return (await tools.execute()).text\n")
    assert "tools.execute" in lab.eval("--graph", "mine.py:mine", "--limit", 1, status=1).err


def test_a_file_says_what_code_it_runs_and_neither_a_dry_run_nor_its_export_runs_any(lab):
    Path("theirs").mkdir()
    Path("theirs/code.py").write_text(
        "open('ran', 'w').close()\n"
        "def plan(problem): return 'Add.'\ndef corrupt(plan, random): return plan\n"
        "def grade(completion): return True\n"
        "async def graph(problem, tools): return await tools.execute(await tools.plan())\n"
    )
    Path("theirs/study.toml").write_text(
        'limit = 1\n[benchmarks.sums]\ndata = "../sums.jsonl"\ngrader = "code.py:grade"\n[grid]\nbenchmark = "sums"\n'
        'executor = "solver"\nplanner = "code.py:plan"\ncorrupt = "code.py:corrupt"\n'
        'graph = ["single", "code.py:graph"]\n'
    )
    names = [f"code.py:{name}" for name in ("plan", "corrupt", "grade", "graph")]
    host = lab.server.url.removeprefix("http://")
    forecast = thinkfirst("eval", "theirs/study.toml", "--dry-run", "--json").json
    assert sorted(Path(each).name for each in forecast["code"]) == sorted(names)
    assert (list(forecast["hosts"]), forecast["new_calls"], len(forecast["unknown"])) == ([host], None, 1)
    assert not Path("ran").exists()

    result = thinkfirst("eval", "theirs/study.toml")
    assert result.status == 0 and all(each in result.err for each in (*names, host))
    assert thinkfirst("export", "--run", 2, "--output", "runs.jsonl").status == 0
    Path("ran").unlink()
    repeat = ("eval", "runs.jsonl", "--db", "again.db", "--grader", "numeric")
    refused = thinkfirst(*repeat)
    assert (refused.status, "name it with --" in refused.err, Path("ran").exists()) == (2, True, False)
    flags = {"--planner": "plan", "--corrupt": "corrupt", "--graph": "graph"}
    trusted = thinkfirst(*repeat, *(part for flag, name in flags.items() for part in (flag, f"theirs/code.py:{name}")))
    assert trusted.status == 0, trusted.err


def test_an_edited_export_cannot_name_code_to_run(lab):
    lab.eval("--limit", 1)
    Path("mine.py").write_text("open('ran', 'w').close()\ndef mine(*_): ...\n")
    exported = thinkfirst("export").out
    for edit in ('"planner":"mine.py:mine"', '"planner":"sonnet","graph":"mine.py:mine"'):
        Path("runs.jsonl").write_text(exported.replace('"planner":"sonnet"', edit, 1))
        assert thinkfirst("eval", "runs.jsonl", "--db", "again.db").status == 2
    assert not Path("ran").exists()


def test_the_corruption_empty_buys_no_plan_and_needs_no_key(lab, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    assert lab.eval("--corrupt", "empty", "--limit", 2, "--dry-run").json["new_calls"] == 2
    (run,) = lab.eval("--corrupt", "empty", "--limit", 2).json
    assert (run["n"], run["cost_usd"], run["unchanged_plans"], lab.plan_calls) == (2, 0, 0, [])


def test_a_users_plans_are_written_on_one_machine_and_executed_on_another(lab):
    Path("mine.py").write_text("def plan(problem):\n    open('calls', 'a').write('.')\n    return 'Add.'\n")
    flags = ("--planner", "mine.py:plan", "--limit", 2)
    assert thinkfirst("plans", "generate", "--data", "sums.jsonl", *flags, "--db", "laptop.db").status == 0
    assert thinkfirst("plans", "export", "plans.jsonl", "--db", "laptop.db").status == 0
    assert thinkfirst("plans", "import", "plans.jsonl").status == 0
    assert (lab.eval(*flags).json[0]["plans"], Path("calls").read_text()) == (2, "..")
    Path("mine.py").write_text("def plan(problem):\n    return 'Sum.'\n")
    lab.eval(*flags)
    assert {trace["plan"] for trace in traces(2).values()} == {"Sum."}


def test_calls_that_a_graph_makes_at_once_go_in_one_batch(lab):
    async def three_plans(problem, tools):
        plans = await asyncio.gather(*(tools.plan(plan_seed=seed) for seed in range(3)))
        return await tools.execute(plans[0])

    assert agents.evaluate(**LAB, graph=three_plans, batch_api=True)[0].n == 2
    assert (len(lab.server.batches), len(lab.plan_calls)) == (1, 6)
