from concurrent.futures import ThreadPoolExecutor

import pytest

from agents.grading import grade, symbolic


def default(answer, gold):
    return grade("math", rf"so \boxed{{{answer}}}", gold=gold, problem="", fields={})[0]


def test_a_thread_is_not_held_by_an_enormous_answer_and_later_ones_are_graded(monkeypatch):
    def in_turn():
        half = default(r"\frac{2}{4}", "1/2")
        with monkeypatch.context() as patch:
            patch.setattr(symbolic, "CPU_LIMIT_S", 0.5)
            tower = default("9^{9^{9^9}}", "7")
        power = grade("countdown", r"\boxed{97**89**83}", gold="91", problem="[97, 89, 83]", fields={})
        return half, tower, *power, default(r"\sqrt{12}", r"2\sqrt{3}")

    with ThreadPoolExecutor(1) as thread:
        verdicts = thread.submit(in_turn).result(timeout=120)
    assert [verdict.reason for verdict in verdicts] == [None, "timeout", "invalid-answer", "wrong-answer", None]


@pytest.mark.parametrize(
    ("first", "second", "equal"),
    [
        ("1/3^{40}", "1/3^{41}", False),
        (r"\pm 5", "5", False),
        ("(0,2)", "(0,2]", False),
        (r"\dfrac{3}{4}", "0.75", True),
    ],
)
def test_different_answers_are_not_equal(first, second, equal):
    assert default(first, second).correct is equal
    assert default(second, first).correct is equal


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        ("7i - 2", "-2 + 7i"),
        ("(x-1)(x+1)", "x^2-1"),
        ("3, 7, 5", "3, 5, 7"),
        ("1} and \\boxed{-2", "-2,1"),
        ("5, -5", r"\pm 5"),
        ("x = 5", "5"),
        (r"-2 \le x \le 7", "[-2,7]"),
        ("2516", "2516_8"),
        ("15", r"15\mbox{ cm}^2"),
        ("12 cm", "12"),
        ("90°", r"90^\circ"),
        ("32348", r"\$32,\!348"),
        ("East", r"\text{east}"),
        (r"\textbf{(C)}\ plane", r"\text{(C)}"),
        ("1.8", r"1\frac{4}{5}"),
        ("1.414214", r"\sqrt2"),
        (r"\sin^2 1 + \cos^2 1 - 1", "0"),
        (r"\begin{pmatrix} \frac{2}{4} \\ 1 \end{pmatrix}", r"\begin{pmatrix} 1/2 \\ 1 \end{pmatrix}"),
    ],
)
def test_an_equal_value_is_right_in_any_form(answer, gold):
    assert default(answer, gold).correct


@pytest.mark.parametrize(
    ("answer", "gold"),
    [
        ("(2,1)", "(1,2)"),
        ("1.41", r"\sqrt2"),
        ("0.00000002", "10^{-8}"),
        ("(0.00000002, 1, 1)", "(10^{-8}, 1, 1)"),
        (r"\frac{x}{3^{41}}", r"\frac{x}{3^{40}}"),
        ("5 t", "5"),
        (r"12 \text{ million}", "12"),
        ("3r^2", "3R^2"),
        ("seat", r"\text{east}"),
        ("2516_9", "2516_8"),
        (r"3 \text{ or } 5", "5"),
        ("250, 1", "1,250"),
        (r"x \ge 1", r"(1,\infty)"),
        (r"\frac{1}{0}", "1"),
        (r"+ ) \nonsense", "1"),
    ],
)
def test_a_near_miss_is_wrong(answer, gold):
    assert default(answer, gold).reason == "wrong-answer"


def test_an_unboxed_formula_counts_in_the_answer_or_the_closing_sentence_and_not_before():
    def reason(completion):
        return grade("math", completion, gold="15x - 80", problem="", fields={})[0].reason

    assert reason(r"<answer>The expression is \(15x-80\).</answer>") is None
    assert reason("The expression is \\(15x-80\\).\n</reasoning><answer></answer>") is None
    assert reason("The expression is \\(15x-80\\). That was hard.") == "format-failure"
