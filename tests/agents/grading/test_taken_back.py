"""An answer that the model itself names and calls wrong does not count."""

import pytest

from agents.grading import grade

CAPITAL = "Which is the capital of France?\nA. Rome\nB. Paris"


def verdict(kind, completion, gold, problem="How many plums are left?"):
    return grade(kind, completion, gold=gold, problem=problem, fields={})[0]


@pytest.mark.parametrize("kind", ["numeric", "math"])
@pytest.mark.parametrize(
    "completion",
    [
        "The answer is 7. 7 is not correct",
        "The answer is 7. But 7 is wrong.",
        "The answer is 7, but 7 isn't the right answer.",
        "The answer is 7 plums. Hmm, 7 cannot be right, since some were eaten.",
        "So we get $\\boxed{7}$.\nHowever, $7$ is incorrect.",
        "<answer>7</answer> 7 is not the answer.",
    ],
)
def test_a_number_that_is_called_wrong_is_not_the_answer(kind, completion):
    assert not verdict(kind, completion, "7").correct


@pytest.mark.parametrize(
    "completion",
    [
        "\\boxed{7}. 9 is not correct.",
        "\\boxed{7}. -7 is not correct.",
        "\\boxed{7}. 0.7 is wrong.",
        "\\boxed{7}. 17 is wrong.",
        "\\boxed{7}. 7 is not wrong.",
        "\\boxed{7}. If 7 is wrong, tell me.",
        "\\boxed{7}. 7 is wrong. No, it is right.",
        "The answer is 9. 9 is not correct. So there are 7 plums left.",
    ],
)
def test_calling_something_else_wrong_leaves_the_answer_standing(completion):
    assert verdict("numeric", completion, "7").correct


@pytest.mark.parametrize(
    ("kind", "completion", "gold"),
    [
        ("choice", "The answer is B. B is not correct.", "B"),
        ("choice", "B\nOption B is wrong, because it lies in Texas.", "B"),
        ("exact", "The answer is Paris. Paris is not correct.", "Paris"),
    ],
)
def test_an_option_or_a_word_is_taken_back_in_the_same_way(kind, completion, gold):
    assert not verdict(kind, completion, gold, CAPITAL).correct


def test_where_the_problem_asks_what_is_wrong_saying_so_supports_the_answer():
    problem = "Which statement is incorrect?\nA. Ice is cold.\nB. Ice is hot."
    assert verdict("choice", "The answer is B. B is incorrect because ice is cold.", "B", problem).correct
