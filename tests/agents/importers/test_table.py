import json
from pathlib import Path

import pytest

from store.keys import problem_key
from tests.support.commands import thinkfirst


def load(content, *flags, name="results.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return thinkfirst("import", name, "--from", "table", *flags, "--json")


def column(name, *flags):
    return [trace[name] for trace in thinkfirst("traces", *flags, "--json").json]


def test_completions_are_graded_with_their_plans_and_other_columns_kept():
    table = "question,answer,plan,response,level\n2+2?,4,It is 4.,\\boxed{4},easy\n"
    table += "3+3?,6,Add.,3 + 3 = 7. So \\boxed{7},hard\n"
    (run,) = load(table, "--name", "mine", "--planner", "sonnet", "--budget", 50, "--executor-model", "org/x").json
    assert (run["name"], run["planner"], run["executor_model"], run["condition"]["budget"]) == (
        "mine",
        "sonnet",
        "org/x",
        50,
    )
    assert (column("correct"), column("leak")) == ([True, False], ["true", "none"])
    assert column("fields") == [{"level": "easy"}, {"level": "hard"}]
    assert column("problem", "--class", "execution-error") == ["3+3?"]


def test_verdicts_are_taken_as_given_and_pair_by_id():
    cells = [(1, 1)] * 58 + [(1, 0)] * 2 + [(0, 1)] * 12 + [(0, 0)] * 28
    for side, name in enumerate(("bare", "plan")):
        rows = [f"{at:03},{cell[side]},model's {name}\n" for at, cell in enumerate(cells)]
        load("id,correct,answer\n" + "".join(reversed(rows) if side else rows), "--name", name)
    assert column("problem_id", "--run", "plan", "--broken", "--against", "bare") == ["058", "059"]
    assert set(column("gold")) == {None}
    (row,) = thinkfirst("stats", "--compare", "plan", "bare", "--json").json
    assert [row[cell] for cell in ("both_right", "fixed", "broken", "both_wrong")] == [58, 12, 2, 28]


def test_a_table_saved_another_way_is_the_same_run():
    load("id,correct\n1,true\n2,false\n3,0.5\n")
    assert column("score") == [1, 0, 0.5]
    again = load("My results\r\n\r\nID;Is correct\r\n3;0,5\r\n1;WAHR\r\n2;no\r\n".encode("utf-16"), name="other.csv")
    assert again.json[0]["added"] == 0


def test_a_line_of_totals_is_no_problem_and_ids_lose_a_decimal_point():
    result = load("id,correct\n1.0,1\n2.0,0\n3.0,NA\nAverage,0.5\n")
    assert "line 5 was skipped" in result.err
    assert (column("problem_id"), column("score")) == (["1", "2", "3"], [1, 0, None])


def test_a_blank_verdict_is_not_scored_and_a_blank_completion_is_wrong():
    result = load("id,correct\n1,1\n2,\n")
    assert (result.json[0]["n"], result.json[0]["ungraded"]) == (1, 1) and "line 3" in result.err
    result = load("id,gold,completion\n1,1,\\boxed{1}\n2,2,\n")
    assert (result.json[0]["n"], result.json[0]["accuracy"]) == (2, 0.5) and "line 3" in result.err


def test_each_seed_is_a_run_and_one_text_under_two_ids_is_kept():
    runs = load("id,seed,correct\n1,1,1\n1,2,0\n").json
    assert [(run["seeds"], run["accuracy"]) for run in runs] == [([1], 1), ([2], 0)]
    result = load("id,question,correct\n1,Same?,1\n2,Same?,0\n")
    assert result.json[0]["n"] == 2 and "count apart" in result.err


def test_nested_columns_and_worked_golds_are_read():
    row = {"question": "2+2?", "ground_truth": "2+2=4\nA: 4", "big": {"ok": False, "solution": "Sum.\nA: 4"}}
    flags = ("--completion-column", "big.solution")
    assert load(json.dumps(row), *flags, name="a.jsonl").json[0]["accuracy"] == 1
    assert load(json.dumps(row), *flags, "--correct-column", "big.ok", name="a.jsonl").json[0]["accuracy"] == 0
    assert column("gold") == ["4", "4"]


@pytest.mark.parametrize(
    "table",
    [
        'numbers,target,completion\n"3,4,5",12,\\boxed{3+4+5}\n',
        'problem,gold,completion\n"Numbers: [3, 4, 5]\nTarget: 12",12,\\boxed{3+4+5}\n',
        'input,output,completion\n"3,4,5",12,\\boxed{3+4+5}\n',
    ],
    ids=["named", "laid-out", "published"],
)
def test_a_benchmarks_rows_get_our_layout_and_grader(table):
    assert load(table, "--benchmark", "countdown").json[0]["accuracy"] == 1
    assert problem_key("Numbers: [3, 4, 5] Target: 12") in thinkfirst("export").out


def test_our_own_csv_reads_back_without_its_guards():
    load("id,problem,gold,completion\n007,=1+1?,02,-so \\boxed{2}\n")
    header, rows = thinkfirst("export", "--to", "csv").out.split("\n", 1)
    for typed, planner in ((header, "again"), (header.replace("_", " ").title(), "retyped")):
        (run,) = load(f"{typed}\n{rows}", "--planner", planner).json
        for name in ("problem_id", "problem", "gold", "completion", "correct"):
            assert column(name, "--run", run["id"]) == column(name, "--run", 1)


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        ("id,correct\n1,1\n2,maybe\n", (), "line 3: 'maybe'"),
        ("id,correct\n1,1\n1,0\n", (), "line 3 repeats the id '1'"),
        ("id,correct\n1,1\n,0\n", (), "line 3 has no id"),
        ("correct,level\n1,2\n", (), "--id-column"),
        ("question,answer\nWhy?,1\n", (), "--completion-column"),
        ("question,completion\nWhy?,1\n", (), "--gold-column"),
        ("question,gold,completion\nWhy?,many,1\n", ("--grader", "numeric"), "line 2: The gold 'many'"),
        ("question,gold,completion\nWhere?,#REF!,Rome\n", ("--grader", "exact"), "line 2: The gold '#REF!'"),
        ("id,correct\n1,1\n", ("--id-column", "key"), "no column 'key'"),
        ("id,correct\n1,1\n", ("--filter", "x"), "is for --from lm-eval"),
    ],
)
def test_what_cannot_be_read_is_refused_with_its_line(table, flags, message):
    result = load(table, *flags)
    assert result.status == 2 and message in result.err.splitlines()[-1]
    assert not Path("thinkfirst.db").exists()


FILES = Path(__file__).parents[2] / "data" / "files"


def stored(name, *flags):
    return thinkfirst("import", FILES / name, "--from", "table", *flags, "--json")


def said(result):
    return " ".join(result.err.split())


def test_a_model_is_never_graded_against_its_own_answers_and_the_columns_taken_are_said():
    result = stored("own-answer-column.csv")
    assert result.status == 2 and "'final_answer' and 'answer' differ" in said(result)
    result = stored("own-answer-column.csv", "--gold-column", "answer")
    assert result.json[0]["accuracy"] == 0.25
    assert "problem 'question', gold 'answer', completion 'response'" in said(result)


@pytest.mark.parametrize(
    "other", ["gt", "Expected", "solution", "label", "std_answer", "true_answer", "answer_gt", "Gold label"]
)
def test_any_second_column_that_could_be_the_gold_is_refused(other):
    for first in ("2", "3", ""):
        result = load(f"question,answer,response,{other}\n1+1?,{first},{first},2\n2+2?,5,5,4\n")
        assert result.status == 2 and f"'answer' and '{other}' differ" in said(result)


@pytest.mark.parametrize("other", ["key", "y_true", "Musterlösung", "correct"])
def test_a_column_of_any_name_is_a_rival_where_the_gold_only_echoes_the_completions(other):
    result = load(f"question,answer,response,{other}\n1+1?,2,It is 2.,2\n2+2?,5,It is 5.,4\n")
    assert result.status == 2 and f"'answer' and '{other}' differ" in said(result)


@pytest.mark.parametrize(("other", "cells"), [("extracted", (2, 5)), ("key", (101, 102)), ("correct", (1, 0))])
def test_the_models_own_answer_an_id_and_a_verdict_are_no_rival_gold(other, cells):
    table = "question,answer,response,{}\n1+1?,2,2,{}\n2+2?,4,5,{}\n".format(other, *cells)
    assert load(table).json[0]["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("other", "cell"),
    [("solution", r"So $\boxed{4 \text{ cm}}$."), ("solution", "Add two and two to get it."), ("label", "easy")],
)
def test_a_worked_solution_or_a_topic_is_no_rival_gold(other, cell):
    assert load(f"question,answer,response,{other}\n2+2?,4.0,4,{cell}\n").json[0]["accuracy"] == 1


def test_a_failed_call_is_an_error_and_not_scored():
    (run,) = stored("failed-call.jsonl").json
    assert (run["n"], run["accuracy_bounds"], run["errors"]) == (1, [0.5, 1], 1)
    assert column("error") == [None, "503 Service Unavailable"]


@pytest.mark.parametrize(
    ("name", "cells", "errors"),
    [
        ("Error message", ",timed out", 1),
        ("exception", "Two and,APIConnectionError", 1),
        ("status", ",failed", 1),
        ("success", ",False", 1),
        ("success", "5,False", 0),
        ("http_status", ",429", 1),
        ("finish_reason", "Two and,abort", 1),
        ("note", "Error code: 529 - overloaded,", 1),
        ("note", "503 Service Unavailable,", 1),
        ("note", "[ERROR] 429 Too Many Requests,", 1),
        ("note", "500 Apples,", 0),
        ("error_type", ",RateLimitError", 1),
        ("error", "5,500 apples in place of 4", 0),
        ("error", ",None", 0),
        ("status", "5,failed", 0),
    ],
)
def test_a_failure_of_the_service_is_told_from_a_wrong_answer(name, cells, errors):
    (run,) = load(f"question,answer,response,{name}\n1+1?,2,2,\n2+2?,4,{cells}\n").json
    assert (run["n"], run["errors"]) == (2 - errors, errors)


def test_several_samples_in_a_row_are_seeds():
    expected = [([0], 1), ([1], 0)]
    for result in (
        stored("many-samples.jsonl"),
        load("question,gold,responses\n1+1?,2,\"['2', '3']\"\n"),
        load('{"id": 1, "correct": [true, false]}', name="a.jsonl"),
    ):
        assert [(run["seeds"], run["accuracy"]) for run in result.json] == expected
    uneven = load('{"id": 1, "gold": 1, "completion": ["1", "2"], "score": [1, 0, 0]}', name="a.jsonl")
    assert uneven.status == 2 and "2 sample(s) in 'completion' and 3 in 'score'" in said(uneven)


def test_a_letter_under_correct_is_the_gold_of_its_options():
    assert stored("labelled-options.jsonl").json[0]["accuracy"] == 1
    assert (column("problem"), column("gold")) == (["What is 4 x 6?\nA. 20\nB. 24\nC. 28"], ["B"])


def test_columns_by_number_joined_and_in_a_named_encoding():
    flags = ("--no-header", "--encoding", "cp1250", "--problem-column", "1,2", "--gold-column", 3)
    result = load("Masz 5 zł.;Ile?;5;5;1.0\n".encode("cp1250"), *flags, "--completion-column", 4, "--seed-column", 5)
    assert (result.json[0]["seeds"], column("problem"), column("correct")) == ([1], ["Masz 5 zł.\nIle?"], [True])


def test_a_problem_past_the_limit_is_refused():
    result = load(f"question,correct\n{'a' * 100_001},1\n")
    assert result.status == 2 and "100,001 characters" in said(result)
