"""Tables of results as other tools write them."""

import json
from pathlib import Path

import pytest

from agents.grading import sandbox_status
from tests.agents.importers.test_table import FILES, column, load, said, stored
from tests.support.commands import thinkfirst


def scores(result):
    return [(run["seeds"], run["n"], run["accuracy"]) for run in result.json]


def test_tests_in_a_unittest_class_fail_a_wrong_solution():
    assert scores(stored("unrun-tests.jsonl", "--allow-unsandboxed")) == [([], 1, 0)]


def test_tests_that_need_a_missing_module_are_refused_by_its_name():
    if not sandbox_status()[0]:
        pytest.skip(sandbox_status()[1])
    result = stored("tests-need-numpy.jsonl")
    assert result.status == 2 and "imports numpy" in said(result)


def test_a_text_that_the_limit_cut_is_graded_as_cut_also_through_our_own_csv():
    stored("cut-by-limit.jsonl")
    load(thinkfirst("export", "--to", "csv").out, "--planner", "again")
    for run in (1, 2):
        assert column("correct", "--run", run) == [False, True, False, False]
        assert column("reason", "--run", run) == ["out-of-canvas", None, "out-of-canvas", "ended-early"]


@pytest.mark.parametrize(
    ("more", "reason"),
    [
        ({"stop_reason": "max_tokens"}, "out-of-canvas"),
        ({"finishReason": "FinishReason.MAX_TOKENS"}, "out-of-canvas"),
        ({"finish_reason": ["length"]}, "out-of-canvas"),
        ({"finish_reason": " Length."}, "out-of-canvas"),
        ({"truncated": "WAHR"}, "out-of-canvas"),
        ({"finish_reason": "stop", "stop_reason": "Question"}, "ended-early"),
        ({"stop_reason": 1}, "ended-early"),
        ({"finish_reason": "content_filter"}, "error"),
        ({"finish_reason": "SAFETY"}, "error"),
    ],
    ids=str,
)
def test_each_way_of_saying_how_a_text_ended_is_read(more, reason):
    load(json.dumps({"question": "1+1?", "gold": 2, "completion": "First we", **more}), name="a.jsonl")
    (trace,) = thinkfirst("traces", "--json").json
    assert (trace["reason"] or trace["status"]) == reason


def test_each_sample_in_a_row_has_its_own_finish_reason():
    row = {"question": "1+1?", "gold": 2, "completions": ["First", "Then"], "finish_reason": ["length", "stop"]}
    load(json.dumps(row), name="a.jsonl")
    assert column("reason") == ["out-of-canvas", "ended-early"]


def test_a_row_for_each_sample_becomes_seeds():
    assert scores(stored("samples-per-task.jsonl")) == [([0], 2, 0.5), ([1], 2, 0), ([2], 2, 1)]


def test_equal_samples_count_and_a_file_written_twice_does_not():
    assert scores(load("id,correct\n1,1\n2,0\n1,1\n2,1\n")) == [([0], 2, 0.5), ([1], 2, 1)]
    assert scores(load("id,correct\n1,1\n2,0\n1,1\n2,0\n")) == [([], 2, 0.5)]


@pytest.mark.parametrize(("name", "cells"), [("model", "ab"), ("max_tokens", (128, 256)), ("plan", ("Add.", ""))])
def test_rows_of_two_conditions_are_never_pooled_as_samples(name, cells):
    result = load("id,correct,{0}\n1,1,{1}\n1,0,{2}\n2,1,{1}\n2,1,{2}\n".format(name, *cells))
    assert result.status == 2 and f"which {name!r} tells apart" in said(result)


def test_a_problem_that_was_tried_again_is_not_taken_for_samples():
    result = load("id,correct\n1,0\n2,1\n1,1\n")
    assert result.status == 2 and "repeats the id '1'" in said(result)


def test_evalplus_results_count_a_timeout_and_a_failed_base_test_as_failures():
    flags = ("--completion-column", "solution", "--correct-column", "plus_status")
    assert scores(stored("plus_eval_results.json", *flags)) == [([], 4, 0.5)]
    results = json.loads((FILES / "plus_eval_results.json").read_text())
    results["eval"]["Task/0"][0]["base_status"] = "fail"
    assert scores(load(json.dumps(results), *flags, name="b.json")) == [([], 4, 0.25)]


def test_opencompass_shards_that_each_count_from_zero_are_one_run():
    shards = (FILES / "sums_0.json", FILES / "sums_1.json")
    result = thinkfirst("import", *shards, "--from", "table", "--problem-column", "origin_prompt", "--json")
    assert scores(result) == [([], 4, 0.75)]
    assert column("problem")[2] == "What is 6 + 5?" and len(set(column("problem_id"))) == 4


def test_the_problem_in_a_chat_with_examples_is_the_users_last_turn():
    turns = [("system", "Be brief."), ("user", "1+1?"), ("assistant", "2"), ("user", "2+2?"), ("assistant", "")]
    chat = [{"role": role, "content": text} for role, text in turns]
    load(json.dumps({"prompt": chat, "gold": 4, "completion": "4"}), name="a.jsonl")
    assert column("problem") == ["2+2?"]


def test_importing_again_with_a_mended_or_another_grader_gives_the_new_result():
    table = "question,gold,completion\n1+1?,2,\\boxed{2.0}\n"
    rule = Path("rule.txt").resolve()
    Path("mine.py").write_text(f"def grade(completion):\n    return open({str(rule)!r}).read() == 'True'\n")
    for verdict in (False, True):
        rule.write_text(str(verdict))
        (run,) = load(table, "--grader", "mine.py:grade").json
        assert (run["id"], run["accuracy"]) == (1, verdict)
    assert [load(table, "--grader", kind).json[0]["accuracy"] for kind in ("numeric", "exact")] == [1, 0]
