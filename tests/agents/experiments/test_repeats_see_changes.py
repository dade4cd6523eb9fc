"""A repeated command reuses model calls, and never a result that the user's code would no longer give."""

import gzip
import os
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest

import agents
from store import InputError
from tests.support.commands import thinkfirst
from tests.support.lab import DIFFUSION, answer, is_plan, sql, traces, write_problems
from tests.support.servers import message_text

LAB = {"data": "sums.jsonl", "executor": "solver", "planner": "sonnet", "limit": 2}
BAD, GOOD = "Begin from 1 up", "Start from 1 up"  # of one size; the solver gets problem 1 right only with the second
# Ways for code to come by its text: what stands at the top of its file, the expression, and the file to edit.
SOURCES = {
    "import": ("import wording", "wording.TEXT", "wording.py"),
    "import of an import": ("from between import TEXT", "TEXT", "wording.py"),
    "import by name": ("import importlib", "importlib.import_module('word' + 'ing').TEXT", "wording.py"),
    "read when loaded": ("TEXT = open('prompt.txt').read()", "TEXT", "prompt.txt"),
    "read when called": (
        "import pathlib",
        "pathlib.Path(__file__).with_name('prompt' + '.txt').read_text()",
        "prompt.txt",
    ),
}
FUNCTIONS = {
    "--planner": "def mine(problem):\n    with open('calls', 'a') as log: log.write('.')\n    return {}\n",
    "--corrupt": "def mine(plan, random):\n    return {}\n",
    "--graph": "async def mine(problem, tools):\n    return await tools.execute({})\n",
    "--grader": "def mine(answer, gold):\n    return answer == gold or {}.startswith('Start')\n",
}
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(autouse=True)
def two_problems(lab):
    write_problems(2)


def write_code(flag, source):
    top, text, _ = SOURCES[source]
    Path("between.py").write_text("from wording import TEXT\n")
    Path("mine.py").write_text(f"{top}\n{FUNCTIONS[flag].format(text)}")
    say(source, BAD)


def say(source, text):
    file = SOURCES[source][2]
    Path(file).write_text(f"TEXT = {text!r}\n" if file.endswith(".py") else text)


def accuracy(lab, *flags):
    return lab.eval("--limit", 2, *flags).json[0]["accuracy"]


def change(query):
    with closing(sqlite3.connect("thinkfirst.db")) as connection, connection:
        connection.execute(query)


@pytest.mark.parametrize("source", SOURCES)
def test_a_planner_is_called_again_only_when_what_it_reads_has_changed(lab, source):
    write_code("--planner", source)
    found = []
    for text in (BAD, BAD, GOOD, GOOD, BAD):
        say(source, text)
        found.append((accuracy(lab, "--planner", "mine.py:mine"), len(Path("calls").read_text())))
    assert found == [(0.5, 2), (0.5, 2), (1, 4), (1, 4), (0.5, 4)]


@pytest.mark.parametrize(
    ("flag", "source"),
    [
        ("--corrupt", "read when called"),
        ("--graph", "import of an import"),
        ("--graph", "read when loaded"),
        ("--grader", "import"),
        ("--grader", "read when loaded"),
    ],
)
def test_other_code_gives_the_new_result_after_an_edit_to_what_it_reads(lab, flag, source):
    write_code(flag, source)
    flags = (flag, "mine.py:mine", *(("--planner", "none") if flag == "--grader" else ()))
    assert accuracy(lab, *flags) == 0.5
    assert (lab.new_calls("--limit", 2, *flags), sql("SELECT count(*) FROM run")) == ((0, 0), [(1,)])
    say(source, GOOD)
    assert accuracy(lab, *flags) == 1


def test_an_order_decodes_again_only_when_what_it_reads_has_changed(lab):
    Path("mine.py").write_text(
        "import pathlib, torch\ndef mine(logits):\n"
        "    return torch.arange(len(logits)) * float(pathlib.Path('sign' + '.txt').read_text())\n"
    )
    steps = []
    for sign in ("1", "1", "-1"):
        Path("sign.txt").write_text(sign)
        (run,) = lab.eval(*DIFFUSION, "--planner", "none", "--order", "mine.py:mine", "--limit", 1).json
        steps += [trace["commit_steps"] for trace in traces(run["id"]).values()]
    assert (steps[0] == steps[1] != steps[2], sql("SELECT count(*) FROM generation")) == (True, [(2,)])


@pytest.mark.parametrize("source", ["import", "read when loaded"])
@pytest.mark.parametrize("edited_before_the_upgrade", [False, True])
def test_plans_of_the_last_release_hold_until_what_the_planner_reads_changes(
    lab, monkeypatch, source, edited_before_the_upgrade
):
    write_code("--planner", source)
    with monkeypatch.context() as release:  # which knew a planner by its own text, and did not record its inputs
        release.setattr("agents.experiments.resolve.planner_fingerprint", lambda _, code: code.file_digest)
        accuracy(lab, "--planner", "mine.py:mine")
    change("UPDATE generation SET details = '{}'")
    if not edited_before_the_upgrade:
        assert (accuracy(lab, "--planner", "mine.py:mine"), Path("calls").read_text()) == (0.5, "..")
    say(source, GOOD)
    if edited_before_the_upgrade:
        os.utime(SOURCES[source][2], (time.time() + 60,) * 2)
    assert accuracy(lab, "--planner", "mine.py:mine") == 1


def test_a_planners_plans_travel_with_what_it_read(lab):
    write_code("--planner", "read when called")
    flags = ("--planner", "mine.py:mine", "--limit", 2)
    thinkfirst("plans", "generate", "--data", "sums.jsonl", *flags, "--db", "laptop.db")
    thinkfirst("plans", "export", "plans.jsonl", "--db", "laptop.db")
    thinkfirst("plans", "import", "plans.jsonl")
    assert (accuracy(lab, *flags[:2]), Path("calls").read_text()) == (0.5, "..")
    say("read when called", GOOD)
    assert accuracy(lab, *flags[:2]) == 1


def test_a_planners_own_cache_and_a_moved_folder_do_not_make_it_run_again(lab):
    Path("a").mkdir()
    Path("a/prompt.txt").write_text(GOOD)
    Path("count").write_text("0")
    Path("a/mine.py").write_text(
        "from pathlib import Path\nasync def mine(problem):\n"
        "    Path('count').write_text(str(int(Path('count').read_text()) + 1))\n"
        "    return Path(__file__).with_name('prompt.txt').read_text()\n"
    )
    accuracy(lab, "--planner", "a/mine.py:mine")
    shutil.move("a", "b")
    assert (accuracy(lab, "--planner", "b/mine.py:mine"), Path("count").read_text()) == (1, "2")


@pytest.mark.parametrize("role", ["planner", "corrupt", "graph"])
def test_a_function_in_a_notebook_sees_a_changed_dict_or_attribute(lab, role):
    write_problems(4)
    words, settings = {"first": "Begin"}, SimpleNamespace(numbers=(1, 3))

    def plan(*_):
        return "".join(f"{words['first']} from {number} up. " for number in settings.numbers).strip()

    async def graph(problem, tools):
        return await tools.execute(plan())

    def result(limit=4):
        (summary,) = agents.evaluate(**LAB | {role: graph if role == "graph" else plan, "limit": limit})
        return summary.run.id, summary.n, summary.accuracy

    assert result() == result() == (1, 4, 0.5)
    words["first"] = "Start"
    assert result(3) == (2, 3, 1)  # the first run's other problem is not counted
    settings.numbers = (1,)
    assert result() == (3, 4, 0.75)
    words["first"], settings.numbers, calls = "Begin", (1, 3), len(lab.server.requests)
    assert (result(), len(lab.server.requests)) == ((1, 4, 0.5), calls)


def test_solve_sees_a_changed_dict(lab):
    words = {"plan": BAD}

    def plan(problem):
        return words["plan"]

    for words["plan"] in (BAD, GOOD):
        assert agents.solve("What is 1 + 1000?", executor="solver", planner=plan).plan == words["plan"]


ASKING = "async def mine(problem, tools):\n    return await tools.execute(await tools.ask('helper', problem))\n"


def name_helper(lab, model):
    lab.configure(f'[models.helper]\nmodel = "openai:{model}@{lab.server.url}/v1"\n')


def test_a_preset_that_a_graph_names_is_followed_to_its_new_model(lab):
    lab.server.respond = lambda body: {"weak": BAD, "strong": GOOD}.get(body["model"]) or answer(body)
    Path("mine.py").write_text(ASKING)
    for model, right in (("weak", 0.5), ("strong", 1)):
        name_helper(lab, model)
        assert accuracy(lab, "--graph", "mine.py:mine") == right


def test_a_graph_that_gets_round_a_failed_call_is_finished_once(lab):
    lab.server.respond = lambda body: "" if is_plan(body) else answer(body)
    Path("mine.py").write_text(
        "async def mine(problem, tools):\n    try:\n        plan = await tools.plan()\n"
        "    except Exception:\n        plan = None\n    return await tools.execute(plan)\n"
    )
    accuracy(lab, "--graph", "mine.py:mine")
    assert (lab.new_calls("--graph", "mine.py:mine", "--limit", 2), sql("SELECT count(*) FROM run")) == ((0, 0), [(1,)])


def test_a_graphs_plan_that_holds_thinking_is_finished_once(lab):
    Path("mine.py").write_text(FUNCTIONS["--graph"].format("'<think>So.</think>Add.'"))
    accuracy(lab, "--graph", "mine.py:mine")
    assert "2 stored" in (again := lab.eval("--graph", "mine.py:mine", "--limit", 2).err)
    assert "solved again" not in again


def test_an_exports_replies_are_used_and_edited_code_is_named(lab):
    lab.server.respond = lambda body: f"Draw {len(lab.server.requests)}." if is_plan(body) else answer(body)
    Path("mine.py").write_text(ASKING)
    name_helper(lab, "drawing")
    accuracy(lab, "--graph", "mine.py:mine")
    Path("runs.jsonl.gz").write_bytes(gzip.compress(thinkfirst("export").out.encode()))
    repeat = ("eval", "runs.jsonl.gz", "--graph", "mine.py:mine", "--db", "again.db")
    result = thinkfirst(*repeat)
    assert (result.status, "differs" in result.err, len(lab.plan_calls)) == (0, False, 2)
    assert traces(1, "again.db")["p1"]["plan"] == traces(1)["p1"]["plan"]
    Path("mine.py").write_text(ASKING + "# edited\n")
    assert "The code of mine.py:mine differs from the export's" in thinkfirst(*repeat).err


def test_a_repeated_export_names_a_grader_whose_import_was_edited(lab):
    write_code("--grader", "import")
    accuracy(lab, "--grader", "mine.py:mine")
    Path("runs.jsonl").write_text(thinkfirst("export").out)
    repeat = ("eval", "runs.jsonl", "--grader", "mine.py:mine", "--dry-run")
    assert "differs" not in thinkfirst(*repeat).err
    say("import", GOOD)
    assert "The code of mine.py:mine differs from the export's" in thinkfirst(*repeat).err


def test_a_vote_is_held_again_under_another_grader(lab):
    said = {"A": "1/2", "B": "0.5", "C": "2/4", "D": "7", "E": "7"}
    Path("half.jsonl").write_text(
        "".join(f'{{"question": "Half of {n} over {n}?", "answer": "0.5"}}\n' for n in (1, 2))
    )
    for name in said:
        Path(f"{name}.toml").write_text(f'layout = "{name} {{instruction}} {{problem}} {{plan_lines}}"')
    members = ", ".join(f'{{ template = "{name}.toml" }}' for name in said)
    Path("study.toml").write_text(
        f'[grid]\nexecutor = "solver"\ngraph = "five"\n[graphs.five]\nkind = "vote"\nmembers = [{members}]\n'
    )
    lab.server.respond = lambda body: f"<answer>\\boxed{{{said[message_text(body).strip()[0]]}}}</answer>"
    command = ("eval", "study.toml", "--data", "half.jsonl", "--json", "--grader")
    assert thinkfirst(*command, "exact").json[0]["accuracy"] == 0
    (run,) = thinkfirst(*command, "numeric", "--limit", 1).json
    assert (run["id"], run["n"], run["accuracy"], len(lab.server.requests)) == (1, 2, 1, 10)


@pytest.mark.parametrize("grader", ["default", "d1"])
def test_no_verdict_of_an_older_grader_is_kept(lab, grader):
    lab.eval("--limit", 3)
    before = sql("SELECT * FROM verdict")
    change(f"UPDATE verdict SET version = 'old', correct = 0, score = 0 WHERE trace_id = 1 AND grader = '{grader}'")
    assert (lab.new_calls("--limit", 3), sql("SELECT * FROM verdict")) == ((0, 0), before)


def test_a_grader_that_now_fails_keeps_none_of_its_verdicts(lab):
    Path("mine.py").write_text("def mine(completion):\n    return int(open('verdict.txt').read()) > 0\n")
    Path("verdict.txt").write_text("1")
    Path("sums.jsonl").write_text('{"question": "What is 1 + 1000?"}\n')
    assert accuracy(lab, "--grader", "mine.py:mine") == 1
    Path("verdict.txt").write_text("?")
    (run,) = lab.eval("--grader", "mine.py:mine", status=1).json
    assert (run["n"], run["errors"]) == (0, 1)


def test_imported_plans_of_another_prompt_are_refused(lab):
    Path("terse.toml").write_text('plan_system = "Be terse."')
    flags = ("--data", "sums.jsonl", "--planner", "sonnet", "--limit", 2)
    thinkfirst("plans", "generate", *flags, "--template", "terse.toml", "--db", "laptop.db")
    thinkfirst("plans", "export", "plans.jsonl", "--db", "laptop.db")
    thinkfirst("plans", "import", "plans.jsonl")
    assert "written with another prompt" in lab.eval("--limit", 2, status=2).err
    assert lab.new_calls("--limit", 2, "--template", "terse.toml") == (0, 2)
    assert thinkfirst("plans", "generate", *flags).status == 0
    assert lab.new_calls("--limit", 2)[0] == 0


@pytest.mark.parametrize(
    "given",
    [
        {"max_cost": "5"},
        {"alpha": "0.1"},
        {"name": 5},
        {"sequential": "no"},
        {"batch_size": "4"},
        {"shard": 1},
        {"db": 3},
    ],
)
def test_an_argument_of_the_wrong_type_is_named(lab, given):
    with pytest.raises(InputError, match=f"{next(iter(given))} must be"):
        agents.evaluate(**LAB | given)
