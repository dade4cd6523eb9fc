"""Both graders on LLaDA-8B-Instruct's generations as d1 published them, and on other people's reference files."""

import gzip
import json
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from agents.data import load_dataset
from agents.grading import grade, sandbox_status

DATA = {
    "gsm8k": "gsm8k/test.jsonl",
    "math500": "math500/test.jsonl",
    "countdown": "countdown/countdown_cd3_test.jsonl",
    "sudoku": "sudoku/4x4_test_sudoku.csv",
}


@pytest.fixture(scope="module")
def graded(shared):
    """Each reference verdict, with our two and the reading of it where there is one."""
    folder = shared / "data" / "llada-generations"
    datasets = {task: load_dataset(task, shared / "data" / path) for task, path in DATA.items()}
    files = {path.name: json.loads(path.read_bytes())["generations"] for path in folder.glob("*_generations.json")}
    misgrades = map(json.loads, (folder / "misgrades.jsonl").read_text().splitlines())
    readings = {(case["file"], case["index"]): case for case in misgrades}
    cases = [json.loads(line) for line in gzip.decompress((folder / "verdicts.jsonl.gz").read_bytes()).splitlines()]
    for case in cases:
        dataset, item = datasets[case["task"]], files[case["file"]][case["index"]]
        problem = dataset.problems[case["row"]]
        case["same_text"] = problem.text.split() == item["question"].split()
        case["read"] = readings.get((case["file"], case["index"]))
        case["default"], case["d1"] = grade(
            dataset.grader, item["generations"], gold=problem.gold, problem=problem.text, fields=problem.fields
        )
    return cases


def test_our_problems_are_laid_out_as_d1s_so_that_imports_pair(graded):
    assert all(case["same_text"] for case in graded)


def test_d1_agrees_with_all_4284_reference_verdicts_and_extracted_answers(graded):
    assert len(graded) == 4284
    for case in graded:
        verdict = case["d1"]
        answer = float(verdict.answer) if case["task"] == "gsm8k" and verdict.answer else verdict.answer
        assert answer == case["d1_extracted"], case
        if case["task"] == "sudoku":
            assert verdict.score == case["d1_correct_cells"] / case["d1_empty_cells"], case
        else:
            assert verdict.correct == case["d1_correct"], case


def test_default_agrees_with_all_73_readings_of_misgrades(graded):
    decided = [case for case in graded if case["read"] and case["read"]["reading"] != "policy"]
    agreed = sum(case["default"].correct == (case["read"]["reading"] == "correct") for case in decided)
    assert (agreed, len(decided)) == (73, 73)


def test_default_settles_matters_of_policy_as_documented(graded):
    policy = [case for case in graded if case["read"] and case["read"]["reading"] == "policy"]
    assert Counter((case["read"]["kind"], case["default"].reason) for case in policy) == {
        ("answer_only_in_reasoning", None): 22,
        ("unsimplified", None): 7,
        ("conflicting_boxes", "wrong-answer"): 1,
    }


def test_default_departs_from_the_references_nowhere_else(graded):
    for case in graded:
        if case["task"] == "sudoku":
            assert case["default"].correct == case["valid_solution"], case
        elif not case["read"] and not case["default"].rule.startswith("closing"):
            assert case["default"].correct == case["d1_correct"], case


def test_closing_sentences_make_24_more_answers_right_and_none_wrong(graded):
    closing = [case for case in graded if case["default"].rule.startswith("closing")]
    assert sum(case["default"].correct for case in closing) == 24
    assert not any(case["d1_correct"] for case in closing)


def test_the_documented_accuracies(graded):
    right = Counter()
    for case in graded:
        right[case["task"], case["gen_length"]] += case["default"].correct
    assert [right[task, length] for task in DATA for length in (128, 256)] == [802, 893, 148, 181, 54, 51, 1, 0]


def test_default_agrees_with_openais_verdicts_on_5276_solutions_by_other_models(shared):
    path = shared / "data/imports/gsm8k-model-solutions/example_model_solutions.jsonl"
    agreed = 0
    for row in map(json.loads, path.read_text().splitlines()):
        gold = row["ground_truth"].rpartition("A: ")[2]
        for solved in (value for value in row.values() if isinstance(value, dict)):
            verdict = grade("numeric", solved["solution"], gold=gold, problem=row["question"], fields={})[0]
            agreed += verdict.correct == solved["is_correct"]
    assert agreed == 5276


def test_all_164_reference_solutions_of_humaneval_pass(shared):
    works, detail = sandbox_status()
    if not works:
        pytest.skip(detail)

    def passes(problem):
        return grade("code", problem.gold, gold=None, problem=problem.text, fields=problem.fields)[0].correct

    problems = load_dataset("humaneval", shared / "data/humaneval/HumanEval.jsonl.gz").problems
    with ThreadPoolExecutor(2) as threads:
        assert list(threads.map(passes, problems)) == [True] * 164
