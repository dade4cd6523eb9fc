"""The graders that need no other process, on awkward answers."""

import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import agents
from agents.grading import REASONS, GraderFault, check_grader, grade
from store import InputError

QUESTION = "Which is a gas?\nA. Iron\nB. A noble element\nC. Salt\nD. 2"
COUNTDOWN = "Numbers: [97, 89, 83]\nTarget: 91"
PUZZLE = "Solve the following Sudoku puzzle: 1030301021434321"
SOLUTION = "1234341221434321"


def default(kind, completion, gold, problem="", **options):
    return grade(kind, completion, gold=gold, problem=problem, fields={}, **options)[0]


@pytest.mark.parametrize(
    ("completion", "correct", "rule"),
    [
        (r"\boxed{\$1,250.00}", True, "box+number"),
        (r"\boxed{1{,}250}", True, "box+number"),
        ("Answer: **1250**.", True, "statement+number"),
        (r"\boxed{1.250}", False, "box+number"),
    ],
)
def test_currency_commas_and_zeros_do_not_change_an_amount(completion, correct, rule):
    verdict = default("numeric", completion, "1250")
    assert (verdict.correct, verdict.score, verdict.rule) == (correct, float(correct), rule)
    assert verdict.answer == ("1250" if correct else "1.25")


@pytest.mark.parametrize("kind", ["numeric", "math"])
def test_the_last_box_counts_and_an_unclosed_one_only_if_the_model_ended(kind):
    assert default(kind, r"\boxed{36}, so \boxed{36}", "36").answer == "36"
    assert default(kind, r"\boxed{30}, no, \boxed{36}", "36").answer == "36"
    ended = default(kind, r"\boxed{3", "36")
    assert (ended.answer, ended.reason) == ("3", "wrong-answer")
    for gold in ("36", "3"):
        cut = default(kind, r"\boxed{3", gold, ended=False)
        assert (cut.answer, cut.reason) == (None, "no-answer")


@pytest.mark.parametrize(
    ("completion", "gold", "reason"),
    [
        (r"so \boxed{36} eggs.</reasoning><answer>\boxed{...}</answer>", "36", None),
        ("</reasoning>\n<answer>\n\\boxed{36>", "36", None),
        ("\\boxed{36\n</answer}", "36", None),
        (r"<answer>\boxed{}36</answer>", "36", None),
        (r"\boxed{\boxed{36}}", "36", None),
        (r"\boxed{36 \text{ cm}^2}", "36", None),
        (r"\boxed{x = 30 + 6 = 36}", "36", None),
        (r"\boxed{30 + 6}", "36", None),
        (r"\boxed{36 (4 boxes of 9)}", "36", None),
        (r"\boxed{\frac{72}{2}}", "36", None),
        ("<answer>She has 36 eggs after 4 days.</answer>", "36", None),
        ("4 * 9 = 36\n#### 36", "36", None),
        ("done</reasoning>\n36 eggs", "36", None),
        ("36", "36", None),
        (r"\boxed{36}<|eot_id|>\boxed{1}", "36", None),
        (r"\boxed{25}", "025", None),
        (r"\boxed{-10}", "-10", None),
        (r"\boxed{25\%}", "25", None),
        (r"\boxed{25\%}", "0.25", None),
        (r"\boxed{1.5 million}", "1500000", None),
        (r"\boxed{twelve}", "12", None),
        (r"\boxed{７}", "７", None),
        (r"\boxed{0.333333}", "1/3", None),
        (r"\boxed{0.3}", "0.30000000000000004", None),
        (r"\boxed{0.33}", "1/3", "wrong-answer"),
        (r"\boxed{0.25}", "25", "wrong-answer"),
        (r"\boxed{10}", "-10", "wrong-answer"),
        (r"\boxed{9007199254740993}", "9007199254740992", "wrong-answer"),
        (r"\boxed{\frac{2}{3}}", "2", "wrong-answer"),
        (r"\boxed{2\sqrt{2}}", "2", "wrong-answer"),
        (r"\boxed{2\pi}", "2", "wrong-answer"),
        (r"\boxed{2½}", "2", "wrong-answer"),
        (r"\boxed{5!}", "5", "wrong-answer"),
        (r"\boxed{x > 2}", "2", "wrong-answer"),
        (r"\boxed{2 or 3}", "2", "wrong-answer"),
        (r"\boxed{3} or \boxed{2}", "2", "wrong-answer"),
        (r"\boxed{2 hours 30 minutes}", "2", "wrong-answer"),
        (r"\boxed{9^{9^{9^9}}}", "9", "wrong-answer"),
        (r"36 in all, so \boxed{35}", "36", "wrong-answer"),
        (r"4 * 9 = 36</reasoning><answer>\boxed{}</answer>", "36", None),
        ("So she has 36 eggs.", "36", None),
        ("So she has 36 eggs. That is a lot.", "36", "format-failure"),
        ("The answer is found by dividing by 36", "36", "format-failure"),
        ("She waits 4 days and has 7 eggs.", "4", "wrong-answer"),
        ("First we", "36", "no-answer"),
        ("", "36", "no-answer"),
    ],
)
def test_a_number_counts_where_it_is_marked_and_only_as_a_whole(completion, gold, reason):
    assert default("numeric", completion, gold, "How many eggs after 4 days?").reason == reason


def test_d1_keeps_its_faults_beside_the_default_verdict():
    def both(completion, gold):
        return [(v.grader, v.correct) for v in grade("numeric", completion, gold=gold, problem="", fields={})]

    assert both(r"\boxed{43,500}", "43500") == [("default", True), ("d1", False)]
    assert both(r"\boxed{-10}", "-10") == [("default", True), ("d1", False)]
    assert both(r"\boxed{\frac{2}{3}}", "2") == [("default", False), ("d1", True)]
    assert both(r"\boxed{30}, no, \boxed{36}", "30") == [("default", False), ("d1", True)]


@pytest.mark.parametrize(
    ("completion", "reason"),
    [
        (r"\boxed{B}", None),
        (r"\boxed{\text{(b)}}", None),
        (r"\boxed{B. A noble element}", None),
        (r"\boxed{\text{A noble element}}", None),
        ("The answer is **B**.", None),
        ("<answer>A gas is best described by option B here</answer>", None),
        ("B", None),
        (r"\boxed{A}", "wrong-answer"),
        (r"\boxed{2}", "wrong-answer"),
        (r"\boxed{E}", "invalid-answer"),
        (r"\boxed{B, C}", "invalid-answer"),
        (r"\boxed{(B) or (C)}", "invalid-answer"),
        ("It must be option B, I think.\nYes.", "format-failure"),
        ("A gas has no shape.", "no-answer"),
    ],
)
def test_an_option_is_named_by_its_label_or_its_text(completion, reason):
    assert default("choice", completion, "B", QUESTION).reason == reason


def test_numbered_options_may_be_answered_by_letter():
    problem = "Which?\n1. red\n2. blue\n3. green"
    assert [default("choice", rf"\boxed{{{label}}}", "2", problem).correct for label in "2B3"] == [True, True, False]


@pytest.mark.parametrize(
    ("completion", "gold", "reason"),
    [
        (r"\boxed{\text{New  York}}", "new york", None),
        ('<answer>"Paris".</answer>', "Paris", None),
        ("Paris", "Paris", None),
        (r"\boxed{[]}", "[]", None),
        (r"\boxed{Paris, Texas}", "Paris", "wrong-answer"),
        (r"\boxed{7}", "007", "wrong-answer"),
        ("I believe that it is Paris or so.", "Paris", "format-failure"),
    ],
)
def test_exact_ignores_only_case_spacing_quotes_and_a_full_stop(completion, gold, reason):
    assert default("exact", completion, gold).reason == reason


@pytest.mark.parametrize(
    ("completion", "reason"),
    [
        (r"\boxed{97 - 89 + 83}", None),
        (r"\boxed{91 = \left(97 + 83\right) − 89}", None),
        ("<answer>Take 97 - 89 + 83.</answer>", None),
        (r"\boxed{97 + 89 - 83}", "wrong-answer"),
        (r"\boxed{91}", "invalid-answer"),
        (r"\boxed{97 - 89 + 83 + 0}", "invalid-answer"),
        (r"\boxed{97**89**83}", "invalid-answer"),
        (r"\boxed{97 // 89 * 83}", "invalid-answer"),
        ("We see that 97 - 89 + 83 works.\n</reasoning>", "format-failure"),
    ],
)
def test_countdown_takes_each_number_once_and_four_operations(completion, reason):
    assert default("countdown", completion, "91", COUNTDOWN).reason == reason


def test_countdown_is_exact_where_d1_has_a_tolerance():
    near = grade("countdown", r"\boxed{5 + 1 / 999 / 998}", gold="5", problem="[5, 1, 999, 998]", fields={})
    assert [verdict.correct for verdict in near] == [False, True]
    assert default("countdown", r"\boxed{\frac{8}{3 - \frac{8}{3}}}", "24", "[3, 3, 8, 8]").correct
    assert default("countdown", r"\boxed{8 / (3 - 3)}", "24", "[3, 3, 8]").reason == "invalid-answer"


@pytest.mark.parametrize(("grid", "cells"), [(SOLUTION, 1.0), ("1432321421434321", 0.0)])
def test_either_solution_solves_a_sudoku_and_the_cell_score_is_d1s(grid, cells):
    ours, theirs = grade("sudoku", f"<answer>{grid}</answer>", gold=SOLUTION, problem=PUZZLE, fields={})
    assert (ours.grader, ours.correct, ours.score, ours.partial) == ("default", True, 1.0, cells)
    assert (theirs.grader, theirs.score, theirs.rule) == ("d1", cells, "tag+cells")


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ("1 2 3 4\n3 4 1 2\n2 1 4 3\n4 3 2 1", None),
        ("1234321421434321", "wrong-answer"),
        ("2143432112343412", "invalid-answer"),  # a valid grid, of another puzzle
        ("1030301021434321", "invalid-answer"),
        (SOLUTION + "1", "invalid-answer"),
    ],
)
def test_a_sudoku_must_keep_the_givens_and_the_rules(answer, reason):
    assert default("sudoku", f"<answer>{answer}</answer>", SOLUTION, PUZZLE).reason == reason


def test_no_gold_gives_no_verdict_and_a_bad_gold_is_our_fault():
    assert grade("numeric", r"\boxed{1}", gold=None, problem="", fields={}) == ()
    with pytest.raises(GraderFault, match="'n/a' is not one number"):
        default("numeric", r"\boxed{1}", "n/a")


def test_an_unknown_grader_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match=r"'numerc'.*numeric.*file\.py:function"):
        check_grader("numerc")


TASKS = {
    "numeric": ("36", ""),
    "choice": ("B", QUESTION),
    "exact": ("a b", ""),
    "countdown": ("91", COUNTDOWN),
    "sudoku": (SOLUTION, PUZZLE),
}
PIECES = [r"\boxed{", "}", "{", "<answer>", "</answer>", "</reasoning>", "Answer:", r"\frac", "36", SOLUTION, "e999"]
PIECES += [*"\n 01.,-*/()=$%^\\B²٣\0"]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.booleans())
def test_any_text_gets_verdicts_from_the_fixed_vocabulary(text, ended):
    for kind, (gold, problem) in TASKS.items():
        for verdict in grade(kind, text, gold=gold, problem=problem, fields={}, ended=ended):
            assert verdict.reason is None if verdict.correct else verdict.reason in REASONS
            assert 0 <= verdict.score <= 1


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join), st.integers(-(10**9), 10**9))
def test_a_final_box_decides_whatever_comes_before_it(reasoning, value):
    completion = f"{reasoning}\n</reasoning>\n<answer>\n\\boxed{{{value:,}}}\n</answer>"
    assert default("numeric", completion, str(value)).correct
    assert not default("numeric", completion, str(value + 1)).correct


@pytest.mark.parametrize("loop", [r"\boxed{", "<answer>", "9", "answer: ", " \n", "(", "```", "answer: o o "])
def test_a_model_stuck_in_a_loop_is_graded_wrong(loop):
    """d1's own patterns take quadratic time or worse on these."""
    for kind, (gold, problem) in TASKS.items():
        verdicts = grade(kind, "<answer>" + loop * 20_000, gold=gold, problem=problem, fields={})
        assert not any(verdict.correct for verdict in verdicts)


def test_numeric_grading_loads_nothing_heavy():
    script = (
        "import sys, agents.data, agents.grading as g;"
        "assert g.grade('numeric', '7', gold='7', problem='', fields={})[0].correct;"
        "print(sorted({'sympy', 'numpy', 'pyarrow', 'openpyxl', 'pooch', 'requests'} & set(sys.modules)))"
    )
    root = Path(agents.__file__).parent.parent
    assert subprocess.check_output([sys.executable, "-c", script], cwd=root, text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("kind", "completion", "gold", "correct"),
    [
        ("numeric", "9 * 2\n### Final Answer\n18", "18", True),
        ("numeric", "9 * 2\n**Final Answer**\n\n18 dollars", "18", True),
        ("numeric", "The final answer is:\n\\[\n18\n\\]\nThat is 2 for each.", "18", True),
        ("math", "Answer:\n$$\n\\frac{1}{2}\n$$", "0.5", True),
        ("numeric", '{"steps": 3,\n"answer": "18"}', "18", True),
        ("numeric", "The answer is 20, since 2 x 9 = 18.", "18", False),
        ("numeric", "The answer is 20, since 2 x 9 = 18.", "20", True),
        ("numeric", r"\boxed{negative 5}", "5", False),
        ("numeric", r"\boxed{negative 5}", "-5", True),
        ("numeric", r"\boxed{\binom{5}{2}}", "2", False),
        ("numeric", r"\boxed{|-5|}", "-5", False),
        ("numeric", r"\boxed{2n}", "2", False),
        ("choice", "Salt is solid. The correct option is B.", "B", True),
        ("choice", "Answer: B, not A", "B", True),
        ("choice", "The answer is A since B is rare.", "A", True),
        ("choice", r"\boxed{\text{A } Iron}", "A", True),
        ("choice", r"\boxed{A. Iron or C. Salt}", "A", False),
        ("choice", "<answer>A. Iron\nB. A noble element\nC. Salt\nD. 2</answer>", "A", False),
        ("exact", "Answer: St. Louis. It is on the river.", "St. Louis", True),
        ("exact", "The answer is John F. Kennedy.", "John F. Kennedy", True),
        ("exact", "Answer: *Paris*", "Paris", True),
    ],
)
def test_answers_as_chat_models_write_them(kind, completion, gold, correct):
    assert default(kind, completion, gold, QUESTION if kind == "choice" else "").correct == correct
