"""Whether the plan or the executor is at fault, from the numbers and steps of the texts."""

import json
import re
import zlib
from collections import Counter

import pytest

from agents.diagnosis.assessing import judge_completion
from agents.diagnosis.rules import classify
from store.findings import finer_reason
from store.records import Problem
from tests.support.commands import thinkfirst

EGGS = Problem("1", "Six boxes hold 17 eggs each, and 23 eggs break. How many are left?", "79")
BARE = r"6 * 17 = 102, and 102 - 23 = 79. \boxed{79}"
SOUND = "Start from 6. Multiply by 17, then subtract 23."


def finding(plan, completion, bare=None, problem=EGGS, kind="numeric"):
    verdict = judge_completion(kind, completion, problem=problem, ended=True)[0]
    label = classify(problem, plan, completion, verdict, bare)
    return label and label.error_class, finer_reason(verdict.kind, verdict.rule, label)


@pytest.mark.parametrize(
    ("plan", "completion", "expected"),
    [
        (
            "Multiply 6 by 19, then take off 23.",
            r"6 * 19 = 114, 114 - 23 = 91. \boxed{91}",
            ("plan-wrong", "foreign-number"),
        ),
        (
            "Multiply 6 by 19, then take off 23.",
            r"6 * 19 = 110, 110 - 23 = 87. \boxed{87}",
            ("plan-wrong", "foreign-number"),
        ),
        (
            "Start from 6. Multiply by 17, then add 23.",
            r"6 * 17 = 102, 102 + 23 = 125. \boxed{125}",
            ("plan-wrong", "wrong-steps"),
        ),
        (
            "Start from 6. Multiply by 17, then add 23.",
            r"6 * 17 = 100, 100 + 23 = 123. \boxed{123}",
            ("plan-wrong", "wrong-steps"),
        ),
        (SOUND, r"6 * 17 = 100, 100 - 23 = 77. \boxed{77}", ("execution-error", "arithmetic-slip")),
        (SOUND, r"17 * 6 = 102, 102 + 23 = 125. \boxed{125}", ("execution-error", "left-the-plan")),
        (SOUND, r"6 + 17 = 23, 23 / 23 = 1. \boxed{1}", ("plan-ignored", "left-the-plan")),
        (None, r"6 * 17 = 102, 102 + 23 = 125. \boxed{125}", ("execution-error", "wrong-method")),
        (None, r"6 * 17 = 102. \boxed{102}", ("execution-error", "unused-number")),
        (None, r"102 - 23 = 79, 79 * 6 = 474. \boxed{474}", ("execution-error", "passed-the-answer")),
        (None, r"I guess \boxed{80}", (None, None)),
    ],
)
def test_the_fault_is_found_in_the_numbers_and_steps(plan, completion, expected):
    assert finding(plan, completion) == expected


@pytest.mark.parametrize(
    "plan",
    [
        "Multiply 6 by 19.",  # wrong, but not followed
        "Step 1: take 6 and 17, which make 102 eggs.\n2. Think about the rest.",
        "There are 6 * 17 = 102 eggs at first.",
    ],
)
def test_a_plan_is_not_blamed_for_a_number_that_it_derives_or_that_nobody_uses(plan):
    assert finding(plan, r"102 + 23 = 125. \boxed{125}")[0] != "plan-wrong"


def test_numbers_that_a_problem_gives_in_words_or_by_its_units_are_its_own():
    problem = Problem("1", "Bo reads for forty-five minutes on 3 days, 20% of it aloud. Hours aloud?", "0.45")
    assert finding("Use 45, 60 and 0.2.", r"45 / 60 * 0.2 = 0.15. \boxed{0.15}", problem=problem) == (None, None)


def test_a_right_solution_without_the_plan_shows_which_step_misled():
    plan, completion = "Count them, then add 23.", r"6 * 17 = 102, 102 + 23 = 125. \boxed{125}"
    assert finding(plan, completion) == (None, None)
    assert finding(plan, completion, BARE) == ("plan-wrong", "wrong-steps")
    assert finding("Start from 6 and multiply by 17.", r"6 * 17 = 102. \boxed{102}", BARE)[0] != "plan-wrong"


@pytest.mark.parametrize(
    ("kind", "answer", "detail"),
    [
        ("countdown", "20 + 28 - 19", "wrong-total"),
        ("countdown", "20 + 47", "other-numbers"),
        ("countdown", "20 + 28 ** 19", "not-an-expression"),
        ("sudoku", "12343412", "wrong-size"),
        ("sudoku", "1204341221434321", "unfilled-cells"),
        ("sudoku", "2134341221434321", "changed-given"),
        ("sudoku", "1244341221434321", "repeated-digit"),
    ],
)
def test_a_puzzles_grader_names_the_rule_that_is_broken(kind, answer, detail):
    text, gold = ("[20, 28, 19]", "67") if kind == "countdown" else ("1204341221434321", "1234341221434321")
    assert finding(None, rf"\boxed{{{answer}}}", None, Problem("1", text, gold), kind) == (
        "execution-error",
        detail,
    )


def test_failures_under_corrupted_plans_are_the_plans_fault_and_regrading_agrees():
    flags = ("eval", "--benchmark", "mini-math", "--executor", "mini", "--limit", 8)
    assert (
        thinkfirst(*flags, "--planner", "mini-ar", "--corrupt", "mismatched,perturbed-numbers,wrong-strategy").status
        == 0
    )
    assert thinkfirst(*flags, "--planner", "none").status == 0
    failures = thinkfirst("traces", "--wrong", "--json").json
    classes = Counter(each["error_class"] for each in failures)
    assert classes["plan-wrong"] >= 0.8 * len(failures) >= 16
    assert any("Without a plan" in label["evidence"] for each in failures for label in each["labels"])
    assert thinkfirst("regrade").status == 0
    assert thinkfirst("traces", "--wrong", "--json").json == failures


def test_gsm8ks_own_solutions_are_blamed_as_rarely_as_documented(shared):
    lines = (shared / "data/gsm8k/test.jsonl").read_text(encoding="utf-8").splitlines()
    solutions = {" ".join(row["question"].split()): row["answer"] for row in map(json.loads, lines)}
    found = Counter()
    for path in (shared / "data/llada-generations").glob("gsm8k_*_generations.json"):
        for item in json.loads(path.read_bytes())["generations"]:
            text = " ".join(item["question"].split())
            worked, _, gold = re.sub("<<.*?>>", "", solutions[text]).partition("\n#### ")
            problem = Problem("1", item["question"], gold.replace(",", ""))
            verdict = judge_completion("numeric", item["generations"], problem=problem, ended=True)[0]
            if not verdict.correct and zlib.crc32(item["question"].encode()) % 5 >= 2:
                found["failures"] += 1
                for name, plan in (("whole", worked), ("cut", worked.rpartition("\n")[0])):
                    label = classify(problem, plan, item["generations"], verdict)
                    found[name] += bool(label and label.error_class == "plan-wrong")
    assert found == {"failures": 307, "whole": 2, "cut": 9}
