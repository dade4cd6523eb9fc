import json
import re
from collections import Counter
from functools import cache

import pytest

from agents.diagnosis.assessing import judge_completion
from agents.diagnosis.equations import false_equations
from agents.diagnosis.rules import classify
from store.records import Problem, Verdict
from tests.support.commands import ROOT

EGGS = Problem("1", "Six boxes hold 7 eggs each, and 2 break. How many are left?", "40")
COUNTDOWN = Problem("1", "Numbers: [20, 28, 19]\nTarget: 67", "67")
SUDOKU = Problem("1", "Solve the following Sudoku puzzle: 1204341221434321", "1234341221434321")
SLIP = "6 * 7 = 48 eggs, less the broken ones."


def label(completion, plan=None, *, problem=EGGS, kind="numeric", ended=True):
    verdict = judge_completion(kind, completion, problem=problem, ended=ended)[0]
    found = classify(problem, plan, completion, verdict)
    assert found is None or found.source == "rule"
    return found and (found.error_class, found.evidence)


def failed(kind, reason=None, answer=None):
    return Verdict("default", kind, "1", False, 0.0, "none", answer=answer, reason=reason)


def test_a_right_answer_has_no_label_whatever_its_reasoning():
    assert label(r"6 * 7 = 48. \boxed{40}", SLIP) is None


@pytest.mark.parametrize("plan", [None, "", "Multiply, then subtract."])
def test_a_false_equation_of_the_completion_is_an_execution_error(plan):
    assert label(r"6 * 7 = 48, and 48 - 2 = 46. \boxed{46}", plan) == (
        "execution-error",
        "In the completion, 6 * 7 = 48 is false (it comes to 42).",
    )


@pytest.mark.parametrize(
    "completion", [r"6 * 7 = 48, 48 - 2 = 46. \boxed{46}", r"48 - 2 = 46. \boxed{46}", r"\boxed{46}"]
)
def test_a_false_equation_taken_from_the_plan_is_the_plans_fault(completion):
    error_class, evidence = label(completion, SLIP)
    assert error_class == "plan-wrong"
    assert evidence.startswith("In the plan, 6 * 7 = 48 is false")


def test_a_plan_is_not_blamed_for_a_slip_that_the_completion_corrected():
    assert label(r"6 * 7 = 42, and 42 + 2 = 44. \boxed{44}", SLIP) is None
    assert label(r"6 * 7 = 42, and 42 - 2 = 39. \boxed{39}", SLIP)[0] == "execution-error"


def test_true_arithmetic_on_a_wrong_method_stays_unclassified():
    assert label(r"6 + 7 = 13, and 13 - 2 = 11. \boxed{11}", "Add them.") is None


@pytest.mark.parametrize("text", ["Tom says 6 * 7 = 48. By how much is he out?", "What is 6 * 7 in base 9?"])
def test_equations_that_the_problem_states_or_redefines_are_not_evidence(text):
    assert label(r"6 * 7 = 48, so \boxed{5}", problem=Problem("1", text, "6")) is None


def test_the_gold_in_the_text_but_not_extracted_is_a_format_failure():
    error_class, evidence = label("So 42 - 2 = 40 remain. That is all.\n</reasoning>\n<answer>\n\\boxed{}\n</answer>")
    assert error_class == "format-failure"
    assert "40" in evidence


def test_a_right_conclusion_miscopied_into_the_box_is_a_format_failure():
    assert label(r"42 - 2 = 40. \boxed{400}") == (
        "format-failure",
        "The reasoning ends on the right answer (40), which is miscopied as 400.",
    )
    assert label(r"42 - 2 = 40, and a box more. \boxed{147}") is None
    assert label(r"42 - 2 = 40, and 40 + 7 = 47. \boxed{47}")[0] == "execution-error"


def test_ending_early_and_running_out_of_canvas_are_told_apart():
    early, cut = label("6 * 7 = 48, and then"), label("6 * 7 = 48, and then", ended=False)
    assert early[0] == cut[0] == "no-answer"
    assert "ended" in early[1]
    assert "canvas" in cut[1]


def test_a_wrong_puzzle_answer_belongs_to_whoever_wrote_it():
    def countdown(answer, plan):
        return label(rf"\boxed{{{answer}}}", plan, problem=COUNTDOWN, kind="countdown")

    assert countdown("20 + 28 - 19", None) == ("execution-error", "The answer 20 + 28 - 19 does not solve the puzzle.")
    assert countdown("20 + 28 - 19", "Try 20+28-19.")[0] == "plan-wrong"
    assert countdown("20 + 28", "Try 20 + 28 + 19.")[0] == "execution-error"
    echo = label("<answer>1204341221434321</answer>", "The grid is 1204341221434321.", problem=SUDOKU, kind="sudoku")
    assert echo == ("execution-error", "The answer 1204341221434321 breaks the puzzle's rules.")


def test_code_is_labelled_by_how_it_failed_and_never_by_its_equals_signs():
    text = "# 6 * 7 = 48\nreturn 48"
    assert classify(EGGS, SLIP, text, failed("code", "code-error")).error_class == "execution-error"
    for verdict in (failed("code", "wrong-answer"), failed("code", "timeout"), failed("mine.py:grade", "wrong-answer")):
        assert classify(EGGS, SLIP, text, verdict) is None


def test_an_imported_verdict_is_classified_without_a_reason_or_a_problem_text():
    problem = Problem("1", "", "40", stored_key="id:1")
    assert classify(problem, None, "So 40 are left.", failed("given")).error_class == "format-failure"
    assert classify(problem, None, "40 + 2 = 42", failed("given")) is None
    assert classify(Problem("1", "", None, stored_key="id:1"), None, "", failed("given")) is None


def test_with_no_plan_a_wrong_answer_is_set_against_the_reasoning_before_it():
    def evidence(ending, plan=None):
        found = label("We count the eggs in each of the boxes. " * 4 + ending, plan)
        return found and found[1]

    assert evidence(r"So 36 are left. \boxed{36}").startswith("The reasoning concludes with the wrong answer, 36")
    assert evidence(r"So four are left. \boxed{4}").startswith("The reasoning concludes")
    assert evidence(r"Now we subtract. \boxed{36}").startswith("The reasoning does not write out the answer")
    assert evidence(r"Now we subtract. \boxed{-40}").startswith("The answer has the wrong sign")
    assert evidence(r"So 40 are left. \boxed{147}") is evidence(r"So 36 are left. \boxed{36}", "Count them.") is None


def test_agreement_with_model_made_labels_on_real_failures_is_as_documented(shared):
    @cache
    def generations(file):
        return json.loads((shared / "data" / "llada-generations" / file).read_text())["generations"]

    classes, equations = Counter(), Counter()
    for line in (ROOT / "tests" / "data" / "error-labels.jsonl").read_text().splitlines():
        read = json.loads(line)
        item, task = generations(read["file"])[read["index"]], read["file"].partition("_")[0]
        text, gold = re.split(r"<\|(?:eot_id|endoftext)\|>", item["generations"])[0], item["ground_truth"]
        kind = {"gsm8k": "numeric", "math500": "math", "countdown": "countdown"}[task]
        found = label(text, problem=Problem("1", item["question"], str(gold)), kind=kind)
        classes[task, found and found[0] == read["class"]] += 1
        equations[read["false_equation"], any(false_equations(text))] += 1
    assert classes == {
        ("gsm8k", True): 44,
        ("gsm8k", None): 1,
        ("math500", True): 26,
        ("math500", False): 1,
        ("math500", None): 3,
        ("countdown", True): 25,
    }
    assert equations == {(True, True): 21, (True, False): 2, (False, True): 1, (False, False): 76}
