"""From a data file to verdicts and back through export and import, by the commands, with a scripted executor."""

import csv
import json
from pathlib import Path

import pytest

from agents.data import load_dataset
from agents.grading import sandbox_status
from store import InputError
from tests.support.commands import thinkfirst
from tests.support.lab import traces
from tests.support.servers import Answer, message_text

ADD = {
    "task_id": "HumanEval/0",
    "prompt": 'def add(a, b):\n    """The sum."""\n',
    "entry_point": "add",
    "canonical_solution": "    return a + b\n",
    "test": "def check(candidate):\n    assert candidate(2, 3) == 5\n",
}
ARC = {"stem": "Which is a gas?", "choices": [{"label": "1", "text": "Iron"}, {"label": "2", "text": "Neon"}]}
# A row in each publisher's layout, and a right reply.
PUBLISHED = {
    "gsm8k": ({"question": "How many?", "answer": "<<5*250=1250>>\n#### 1,250"}, r"\boxed{\$1,250}"),
    "math500": (
        {"problem": "Halve 1.", "solution": r"It is $\boxed{\frac{1}{2}}$.", "answer": r"\frac{1}{2}"},
        r"\boxed{0.5}",
    ),
    "dart5": ({"problem": "Double 2.", "level": "Level 5", "solution": r"It is $\boxed{4}$."}, r"\boxed{4}"),
    "aime24": ({"id": 60, "problem": "Find n.", "question": "Find n.", "answer": "025"}, r"\boxed{25}"),
    "arc-challenge": ({"id": "x", "question": ARC, "answerKey": "2"}, r"\boxed{B}"),
    "countdown": ({"input": "30,100,93", "output": "23"}, r"\boxed{30 - (100 - 93)}"),
    "sudoku": ({"Puzzle": "1030301021434321", "Solution": "1234341221434321"}, "<answer>1432321421434321</answer>"),
    "humaneval": (ADD, "```python\ndef add(a, b):\n    return b + a\n```"),
}


def run(*arguments):
    result = thinkfirst(*arguments, "--json")
    assert result.status == 0, result.err
    return result


def evaluate(lab, data, reply, *more):
    lab.server.respond = lambda body: reply
    return run("eval", "--data", data, "--executor", "solver", "--planner", "none", "--name", "ours", *more)


def needs_sandbox():
    works, detail = sandbox_status()
    if not works:
        pytest.skip(detail)


@pytest.mark.parametrize("benchmark", PUBLISHED)
def test_each_benchmark_is_graded_and_its_exports_read_back(lab, benchmark):
    if benchmark == "humaneval":
        needs_sandbox()
    row, reply = PUBLISHED[benchmark]
    Path("copy.jsonl").write_text(json.dumps(row))
    assert evaluate(lab, "copy.jsonl", reply, "--benchmark", benchmark).json[0]["accuracy"] == 1

    run("export", "--output", "first.jsonl")
    run("import", "first.jsonl", "--from", "thinkfirst", "--db", "other.db")
    run("export", "--output", "second.jsonl", "--db", "other.db")
    assert Path("first.jsonl").read_bytes() == Path("second.jsonl").read_bytes()

    run("export", "--output", "ours.csv")
    assert run("import", "ours.csv", "--from", "table", "--name", "back").json[0]["benchmark"] == benchmark
    assert run("stats", "--compare", "back", "ours").json[0]["both_right"] == 1


def test_a_completion_that_ran_out_of_canvas_stays_wrong_through_csv(lab):
    Path("mine.csv").write_text("question,answer\nHow many?,3\n")
    assert evaluate(lab, "mine.csv", Answer(r"So \boxed{3", cut=True)).json[0]["accuracy"] == 0
    run("export", "--output", "ours.csv")
    assert run("import", "ours.csv", "--from", "table").json[0]["accuracy"] == 0


def test_code_is_stored_without_a_sandbox_and_regraded_with_one(lab, monkeypatch):
    needs_sandbox()
    row, reply = PUBLISHED["humaneval"]
    Path("copy.jsonl").write_text(json.dumps(row))
    with monkeypatch.context() as bare:
        bare.setenv("PATH", str(Path.cwd()))
        result = evaluate(lab, "copy.jsonl", reply, "--benchmark", "humaneval")
        assert result.err.startswith("There is no sandbox")
        assert (result.json[0]["ungraded"], run("regrade").json["not_graded"]) == (1, 1)
    assert run("regrade").json["newly_graded"] == 1
    assert traces("ours")["HumanEval/0"]["correct"]
    assert len(lab.server.requests) == 1


def test_a_restored_runs_grader_file_is_run_only_when_it_is_named(lab):
    # It leaves a mark at every call, since a worker that has loaded the file once is used again.
    called = Path("called").resolve()
    Path("theirs.py").write_text(f"def grade(answer, gold):\n    open({str(called)!r}, 'w').close()\n    return True\n")
    Path("mine.csv").write_text("question,answer\nHow many?,3\n")
    evaluate(lab, "mine.csv", r"\boxed{3}", "--grader", "theirs.py:grade")
    run("export", "--output", "run.jsonl")
    run("export", "--output", "run.csv")
    called.unlink()
    with Path("theirs.py").open("a") as file:  # an edit makes the next use load it again
        file.write(f"open({str(called)!r}, 'w').close()\n")

    run("import", "run.jsonl", "--from", "thinkfirst", "--db", "other.db")
    run("import", "run.csv", "--from", "table", "--db", "other.db")
    result = run("regrade", "--db", "other.db")
    assert (result.json["not_graded"], result.json["given"]) == (1, 1)
    assert "name it with --grader" in result.err
    assert thinkfirst("eval", "run.jsonl", "--db", "other.db").status == 2
    assert not called.exists()

    assert run("regrade", "--db", "other.db", "--grader", "theirs.py:grade").json["graded"] == 1
    assert called.exists()


def test_options_reach_the_model_under_the_users_own_grader(lab):
    Path("mine.py").write_text("def grade(answer, gold):\n    return answer == gold\n")
    Path("quiz.csv").write_text("question,A,B,answer\nWhich is a gas?,Iron,Neon,B\n")
    assert evaluate(lab, "quiz.csv", r"\boxed{B}", "--grader", "mine.py:grade").json[0]["accuracy"] == 1
    assert "A. Iron\nB. Neon" in message_text(lab.server.requests[0])


@pytest.mark.parametrize("suffix", ["json", "tsv", "parquet", "xlsx"])
def test_every_format_gives_the_same_run(lab, suffix):
    rows = [["Problem", "Target"], ["Capital of Perú?", "Lima"]]
    records, path = [dict(zip(*rows, strict=True))], Path(f"mine.{suffix}")
    if suffix == "parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)
    elif suffix == "xlsx":
        import openpyxl

        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.create_sheet("Old").sheet_state = "hidden"
        book.save(path)
    else:
        path.write_text(json.dumps(records) if suffix == "json" else "\n".join(map("\t".join, rows)), "utf-16")
    with Path("mine.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    (first,), second = evaluate(lab, "mine.csv", "Answer: Lima.").json, evaluate(lab, path, "not asked again")
    assert (second.json[0]["id"], second.json[0]["accuracy"]) == (first["id"], 1)
    assert ("hidden sheet 'Old'" in second.err) == (suffix == "xlsx")


@pytest.mark.parametrize(
    ("row", "grader", "notice"),
    [
        ({"question": "Sum two numbers.", "test_list": ["assert abs(add(1, 2)) == 3"]}, None, "line 1 (add)"),
        ({"context": "Tom has 3.", "question": "Tom has 3. How many?", "answer": 3}, None, None),
        ({"question": "Write add(a, b).", "test_list": ["assert add(1, 2) == 3"]}, "code", None),
    ],
)
def test_what_the_model_needs_and_is_not_shown_is_reported(caplog, row, grader, notice):
    Path("mine.jsonl").write_text(json.dumps(row))
    load_dataset(None, Path("mine.jsonl"), grader=grader)
    assert notice in caplog.text if notice else not caplog.text


@pytest.mark.parametrize(
    ("row", "grader", "column"),
    [
        ({"context": "Tom has 3.", "question": "How many?", "answer": 3}, None, "context"),
        ({"question": "Which?", "choices": ["red", "blue"], "answer": "red"}, "exact", "choices"),
    ],
)
def test_a_column_that_the_model_needs_and_is_not_shown_stops_the_run(row, grader, column):
    Path("mine.jsonl").write_text(json.dumps(row))
    with pytest.raises(InputError, match=f"would not be shown '{column}'.*--problem-column"):
        load_dataset(None, Path("mine.jsonl"), grader=grader)


def test_a_gold_that_is_a_failed_formula_stops_the_run_before_any_call(lab):
    Path("mine.csv").write_text("question,answer\nFrance?,Paris\nPeru?,#REF!\n")
    result = thinkfirst("eval", "--data", "mine.csv", "--executor", "solver", "--planner", "none")
    assert (result.status, lab.server.requests) == (2, [])
    assert "line 3: the gold '#REF!' is what a spreadsheet shows" in result.err
