import random
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.diagnosis.equations import false_equations

FALSE = {
    "6 * 7 = 48": 42,
    r"so \( 6 \times 7 = 48 \) eggs": 42,
    "She pays $1,200 + $250 = $1,550.": 1450,
    r"$\$4 \cdot 3 = \$14$": 12,
    "3 apples + 4 apples = 8 apples": 7,
    "60 miles/hour * 2 hours = 100 miles": 120,
    r"\frac{1}{2} + \frac{1}{4} = \frac{2}{6}": Fraction(3, 4),
    r"\dfrac{\frac{8}{2}}{2} = 5": 2,
    "20% of 50 = 15": 10,
    "x = 2(3 + 4) = 16": 14,
    "Total = 2 * 3 + 4 = 6 + 4 = 12": 10,
    "2^{10} = 1000": 1024,
    "- 28 * 23 = 664": 644,
    "1. **Cost**: 5 x 4 = **25**": 20,
    "12 ÷ 4 − 1 = 5 (the rest)": 2,
    r"9 + 9 = \boxed{19}": 18,
    "3339 = 3 * 17 * 73": 3723,
    "10 / 3 = 3.5": Fraction(10, 3),
    "(that is 2 + 2 = 5)": 4,
}
NOT_FALSE = [
    "0.1 + 0.2 = 0.3",
    "10 / 3 = 3.33, and 20 / 3 = 6.66, so 50 / 12 = 5 buses",
    "0.33 * 300 = 100",
    "1/3 = 33%, 1 / 3 * 100 = 33.3%, 15 / 60 = 25%",
    "80 + 25% = 100",
    "100% - 20% = 80%",
    "2 hours + 30 minutes = 150 minutes",
    "8 * 25 cents = $2",
    "3 dozen * 2 = 72",
    "2 * 3 = 6 + 4 = 10",
    "x + 2 + 3 = 9",
    "2x + 3 * 4 = 20",
    "3 * 4 = 2y",
    "total - 3 + 4 = 12",
    "twice 3 + 4 = 10",
    "half of 10 + 2 = 7",
    "round(7 / 2) + 1 = 9",
    r"\sqrt{9 + 16} = 5",
    r"\log_2 8 + 1 = 4",
    r"\sum_{1 + 1 = 3}",
    "3! + 1 = 7",
    "|3 - 5| = 2",
    "9 + 5 = 2 (mod 12)",
    "101_2 + 1 = 110_2",
    "17 / 5 = 3 remainder 2",
    "9:30 + 2 = 11:30",
    r"2\frac{1}{2} + 1 = 3.5",
    "1 1/2 + 1 = 2.5",
    "6 ÷ 1/2 = 12",
    "6 / 2(1 + 2) = 1",
    "9^{1/2} + 1 = 4",
    "1 + 2 + ... + 9 + 10 = 55",
    "+ 3 + 4 = 12",
    "- 3 + 4 = 1",
    "Commission on $1000 = $1000 * 0.30 = $300",
    "5 days = 5 * 8 = 40",
    "1 hour = 60 minutes",
    "2 + 2 = 5, which is false",
    "Avoid writing 2 + 3 * 4 = 20",
    "2 + 2 != 5 and 2 + 2 <= 5 and 2 + 2 == 5",
    "22 / 7 ≈ 9",
    "1 / 0 = 7",
    "9^9^9^9 = 1",
    "Then multiply: 25 * 8 = 20",  # a plan cut at its budget, in the middle of 200
]


@pytest.mark.parametrize("text", FALSE)
def test_a_false_equation_is_found_with_its_true_value(text):
    assert [found.actual for found in false_equations(text)] == [FALSE[text]]


@pytest.mark.parametrize("text", NOT_FALSE)
def test_loose_notation_is_not_called_false(text):
    assert [str(found) for found in false_equations(text)] == []


def test_random_sums_are_false_exactly_when_their_result_is_changed():
    draw = random.Random(0)
    for _ in range(200):
        a, b, c = (draw.randint(1, 5000) for _ in range(3))
        left, value = draw.choice(
            [(f"{a:,} + {b} * {c}", a + b * c), (rf"({a} - {b}) \times {c}", (a - b) * c), (f"{a * b} / {b}", a)]
        )
        assert not list(false_equations(f"So {left} = {value:,}."))
        assert [found.actual for found in false_equations(f"So {left} = {value + 1}.")] == [value]


PIECES = [*"0129=+-*/^(){}%$.,\n x", " = ", r"\frac", r"\text{", r"\boxed{", " of ", " cents ", "٣", "9" * 40, "- "]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_text_is_read_and_only_unequal_values_are_reported(text):
    assert all(found.actual != found.claimed and str(found) for found in false_equations(text))


@pytest.mark.parametrize("loop", ["(", "9", "1+", "-", r"\frac{", "1 = ", "2^", "a "])
def test_a_model_stuck_in_a_loop_does_not_hide_the_next_line(loop):
    text = f"{loop * 1500} = 1\n6 * 7 = 48."
    assert [found.actual for found in false_equations(text)] == [42]
