"""A verdict on code comes from tests that really ran."""

import pytest

from agents.grading import GraderFault, gold_fault, grade, kinds, sandbox_status

PROMPT = 'def double(n):\n    """Return twice n."""\n'
RIGHT, WRONG = "    return 2 * n\n", "    return 99\n"
UNITTEST = "import unittest\nclass Cases(unittest.TestCase):\n    def test_two(self):\n"
UNITTEST += "        self.assertEqual(double(2), 4)\n"


def correct(reply, tests, prompt=PROMPT):
    return grade("code", reply, gold=None, problem=prompt, fields={"test": tests}, allow_unsandboxed=True)[0].correct


@pytest.mark.parametrize(
    "tests",
    [
        UNITTEST,
        UNITTEST + "unittest.main()\n",
        "assert callable(double)\n" + UNITTEST,
        "class TestDouble:\n    def test_two(self):\n        assert double(2) == 4\n",
    ],
    ids=["unittest", "with-main", "after-an-assert", "pytest"],
)
def test_a_class_of_tests_is_run(tests):
    assert (correct(RIGHT, tests), correct(WRONG, tests)) == (True, False)


def test_tests_that_never_run_give_no_verdict_even_without_a_sandbox(monkeypatch):
    monkeypatch.setattr(kinds, "sandbox_status", lambda: (False, "There is no sandbox."))
    with pytest.raises(GraderFault, match="pass with no solution"):
        correct(WRONG, "def run_all():\n    assert double(2) == 4\n")


@pytest.mark.parametrize(
    ("tests", "prompt", "cause"),
    [
        ("import os, numpy as np\nassert double(2) == 4", PROMPT, "imports numpy"),
        ("def check(f):\n    from scipy.stats import norm\n    assert f(2) == 4", PROMPT, "imports scipy"),
        ("assert double(2) == 4", f"import pandas as pd\n{PROMPT}", "imports pandas"),
        ("assert double(2) == (4", PROMPT, "not valid Python"),
    ],
    ids=["tests", "inside-a-test", "prompt", "syntax"],
)
def test_a_right_solution_is_not_blamed_for_tests_that_cannot_run(tests, prompt, cause):
    with pytest.raises(GraderFault, match=cause):
        correct(RIGHT, tests, prompt)
    if sandbox_status()[0]:  # so `eval` stops before it pays for anything
        assert cause in gold_fault("code", gold=None, problem=prompt, fields={"test": tests})


def test_a_solution_that_fails_by_itself_is_still_wrong():
    assert not correct("    return twice(n)\n", "import math\nassert double(2) == 4")
