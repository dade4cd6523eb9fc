"""LiveCodeBench's files, and users' own inputs and outputs, from the file to the verdicts."""

import base64
import gzip
import json
import os
import pickle
import shutil
import zlib
from datetime import date
from pathlib import Path

import pytest

from agents.data import cache_folder, load_dataset
from agents.grading import grade, sandbox_status, stored_tests
from store import InputError
from tests.support.commands import thinkfirst
from tests.support.lab import traces
from tests.support.servers import message_text

HIDDEN = [{"input": "700001", "output": "1400002", "testtype": "stdin"}]
SCRIPT = "```python\nprint(2 * int(input()))\n```"
METHOD = "```python\nclass Solution:\n    def double(self, n):\n        return 2\n```"  # right on the public test only
EVAL = ("eval", "--executor", "solver", "--planner", "none", "--json")


@pytest.fixture
def sandboxed():
    works, detail = sandbox_status()
    if not works:
        pytest.skip(detail)


def packed(value, protocol=4):
    return base64.b64encode(zlib.compress(pickle.dumps(value, protocol))).decode()


def record(name="a", day="2025-01-04T00:00:00", **changes):
    return {
        "question_id": name,
        "question_content": f"Double the number {name}.",
        "contest_date": day,
        "starter_code": "",
        "public_test_cases": json.dumps([{"input": "1", "output": "2"}]),
        "private_test_cases": packed(json.dumps(HIDDEN)),
        "metadata": "{}",
        **changes,
    }


def write(*records, name="test6.jsonl"):
    Path(name).write_text("".join(json.dumps(each) + "\n" for each in records))
    return Path(name)


def private_cases(private):
    (problem,) = load_dataset("livecodebench", write(record(private_test_cases=private))).problems
    return list(stored_tests.stored_cases(problem.fields["stored_tests"][1]))


@pytest.mark.parametrize("protocol", [None, 2, 3, 4, 5])
@pytest.mark.parametrize("length", [1, 300, 70_000])
def test_private_tests_are_read_whole_however_they_are_packed(monkeypatch, protocol, length):
    monkeypatch.setattr(stored_tests, "_CHUNK", 7)
    pairs = [('é"}]' * length, "1"), ("", "\n"), ("2", "3")]
    text = json.dumps([{"input": given, "output": expected} for given, expected in pairs], ensure_ascii=False)
    assert private_cases(packed(text, protocol) if protocol else text) == pairs


class MakesFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize(
    ("private", "cause"),
    [
        (packed(MakesFolder()), "something other than one string"),
        (packed(("[]", MakesFolder())), "something other than one string"),
        (packed(" " * 2**21), "unpack to more than 1 MiB"),
        (packed(json.dumps(HIDDEN))[:40], "cut short"),
        (packed(json.dumps(HIDDEN)[:-1]), "not a valid JSON list"),
        ('[{"input": "1"}]', "lacks the text"),
        ("abcde", "nor base64"),
    ],
    ids=range(7),
)
def test_bad_tests_are_refused_and_never_unpickled(monkeypatch, private, cause):
    monkeypatch.setattr(stored_tests, "MAX_UNPACKED_BYTES", 2**20)
    with pytest.raises(InputError, match=rf"test6.jsonl, line 1: .*'private_test_cases'.*{cause}"):
        private_cases(private)
    assert not Path("unpickled").exists()


def test_dates_are_inclusive_at_midnight_over_a_folder_of_files():
    write(record("a", "2024-12-31T23:00:00"), record("b", "2025-01-01T00:00:00"), name="test5.jsonl")
    newer = write(record("c", "2025-02-01T00:00:00"), record("d", "2025-02-01T19:30:00"))
    Path("test6.jsonl.gz").write_bytes(gzip.compress(b"\xef\xbb\xbf" + newer.read_bytes().replace(b"\n", b"\r\n\r\n")))
    newer.unlink()
    dataset = load_dataset("livecodebench", Path(), since=date(2025, 1, 1), until=date(2025, 2, 1))
    assert [problem.id for problem in dataset.problems] == ["b", "c"]
    with pytest.raises(InputError, match="none of the 4 problems, whose contests run from 2024-12-31 to 2025-02-01"):
        load_dataset("livecodebench", Path(), since=date(2026, 1, 1))
    with pytest.raises(InputError, match="are for livecodebench"):
        load_dataset("mini-math", since=date(2026, 1, 1))


def test_runs_on_two_ranges_of_dates_are_not_called_stale_even_under_one_name(lab):
    data = write(record("a", "2025-01-01T00:00:00"), record("b", "2025-02-01T00:00:00"))
    lab.server.respond = lambda body: "No program."
    for dates in (("--until", "2025-01-15"), ("--since", "2025-01-15")):
        assert thinkfirst(*EVAL, "--benchmark", "livecodebench", "--data", data, "--name", "lcb", *dates).status == 0
    unclear = thinkfirst("stats", "--errors", "lcb")
    assert "Give one of" in unclear.err
    assert "delete" not in unclear.err


def test_other_tests_make_another_dataset():
    first = load_dataset("livecodebench", write(record())).hash
    assert load_dataset("livecodebench", write(record(), name="moved.jsonl")).hash == first
    assert load_dataset("livecodebench", write(record(private_test_cases="[]"))).hash != first


def test_a_run_outlives_its_data_file_and_its_cache(lab, sandboxed):
    method = {"starter_code": "class Solution:\n    def double(self, n):", "metadata": '{"func_name": "double"}'}
    data = write(record("a"), record("b", **method))
    lab.server.respond = lambda body: METHOD if "def double" in message_text(body) else SCRIPT
    command = (*EVAL, "--benchmark", "livecodebench", "--since", "2025-01-04", "--data")
    assert thinkfirst(*command, data, "--limit", 1).status == 0
    moved = data.rename("moved.jsonl")
    assert thinkfirst(*command, moved).status == 0
    assert len(lab.solve_calls) == 2
    assert "livecodebench/solver/none/since-2025-01-04" in thinkfirst("runs", "--json").out
    assert {name: trace["correct"] for name, trace in traces(1).items()} == {"a": True, "b": False}

    assert thinkfirst("export", "--run", 1, "--output", "run.jsonl").status == 0
    for kept in (*Path().glob("thinkfirst.db*"), Path("run.jsonl")):
        assert b"700001" not in kept.read_bytes()
        assert record()["private_test_cases"].encode() not in kept.read_bytes()

    content = moved.read_bytes()
    moved.unlink()
    assert thinkfirst("regrade").status == 0
    shutil.rmtree(cache_folder())
    for needs_tests in (("regrade",), ("eval", "run.jsonl", "--db", "other.db")):
        result = thinkfirst(*needs_tests)
        assert result.status != 0
        assert "--dry-run" in result.err
    assert len(lab.solve_calls) == 2
    assert traces(1)["a"]["correct"]

    moved.write_bytes(content)
    assert thinkfirst(*command, moved, "--dry-run").status == 0
    assert thinkfirst("regrade").status == 0
    assert thinkfirst("eval", "run.jsonl", "--db", "other.db").status == 0
    assert traces(1, "other.db")["a"]["correct"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("own.csv", "problem,input,output\nDouble it.,1,2\nDouble it.,4,8\nSquare it.,2,4\nSquare it.,3,9\n"),
        (
            "own.jsonl",
            '{"problem": "Double it.", "tests": [{"input": "1", "output": "2"}, {"input": 4, "output": 8}]}\n'
            '{"problem": "Square it.", "tests": [{"input": "2", "output": "4"}, {"stdin": "3", "stdout": "9"}]}\n',
        ),
    ],
    ids=["rows", "lists"],
)
def test_own_inputs_and_outputs_must_all_pass(lab, sandboxed, name, content):
    Path(name).write_text(content)
    lab.server.respond = lambda body: SCRIPT
    result = thinkfirst(*EVAL, "--data", name, "--grader", "stdio")
    assert result.status == 0, result.err
    assert {trace["problem"]: trace["correct"] for trace in traces(1).values()} == {
        "Double it.": True,
        "Square it.": False,
    }


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"answer": "2"}, "has no tests for the stdio grader"),
        ({"tests": ["assert f(1) == 2"]}, "line 1: 'tests' must hold a list"),
        ({"entry_point": "f", "input": "1", "output": "yes"}, "line 1: 'yes' is not JSON"),
    ],
)
def test_own_tests_that_cannot_be_run_are_refused(row, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(None, write({"problem": "Double it.", **row}), grader="stdio")


def test_real_replies_get_their_published_verdicts(shared, sandboxed):
    folder = shared / "data" / "livecodebench"
    problems = {each.id: each for each in load_dataset("livecodebench", folder / "problems.derived.jsonl").problems}
    replies = [json.loads(line) for line in (folder / "replies.derived.jsonl").read_text().splitlines()]
    assert len(replies) == 100
    for reply in replies:
        problem = problems[reply["question_id"]]
        (verdict,) = grade("stdio", reply["reply"], gold=None, problem=problem.text, fields=problem.fields)
        assert verdict.correct == reply["passes"], problem.id
