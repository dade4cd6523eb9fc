from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agents.grading.arithmetic import evaluate, from_latex
from agents.grading.numbers import find_numbers, parse_number

seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (r"\$1,250.00", 1250),
        (r"10,\!080", 10080),
        (r"385\,000", 385000),
        ("1 250", 1250),
        ("025", 25),
        ("-$5", -5),
        ("−3", -3),
        (".5", "1/2"),
        ("1e-3", "1/1000"),
        ("3/4", "3/4"),
        (r"-\dfrac{3}{4}", "-3/4"),
        (r"\frac14", "1/4"),
        (r"1\frac{4}{5}", "9/5"),
        ("2 1/2", "5/2"),
        ("50%", 50),
        ("１２", 12),
    ],
)
def test_a_number_is_read_however_it_is_written(text, value):
    assert parse_number(text) == Fraction(value)


@pytest.mark.parametrize("text", ["", "1,5", "0,125", "3 4", "1/0", "nan", "1e999999999", "2 apples", "9" * 5000])
def test_what_is_not_one_number_has_no_value(text):
    assert parse_number(text) is None


def test_numbers_in_text_keep_their_places_and_a_subtraction_is_not_a_sign():
    text = "16-3 eggs, 48/2 more, cost $1,250.50 at -4 degrees in rooms 1,2,3."
    found = find_numbers(text)
    assert [text[start:end] for _, start, end in found] == ["16", "3", "48", "2", "1,250.50", "-4", "1", "2", "3"]
    assert find_numbers(text, fractions=True)[2].value == 24


@seeded
@given(st.integers(-(10**15), 10**15), st.integers(0, 99))
def test_a_formatted_amount_reads_back_exactly(whole, cents):
    expected = whole + Fraction(cents if whole >= 0 else -cents, 100)
    assert [number.value for number in find_numbers(f"It is {whole:,}.{cents:02}.")] == [expected]


sums = st.recursive(
    st.integers(1, 99).map(str),
    lambda inner: (
        st.builds("{} {} {}".format, inner, st.sampled_from(["+", "-", "*", "/", "//"]), inner)
        | inner.map("({})".format)
        | inner.map("-{}".format)
        | st.builds("{}({})**2".format, st.sampled_from(["", "-"]), inner)
    ),
    max_leaves=6,
)


@seeded
@given(sums)
def test_arithmetic_agrees_with_python(text):
    try:
        expected = eval(text)
    except ZeroDivisionError:
        expected = None
    assert evaluate(text, int) == expected


@pytest.mark.parametrize("text", ["97**89**83", "1/0", "1 +", "(1", "1 2", "__import__('os')", "(" * 500 + "1", ""])
def test_arithmetic_that_is_malformed_or_enormous_has_no_value(text):
    assert evaluate(text) is None


def test_latex_arithmetic_is_exact():
    assert evaluate(from_latex(r"\frac{1}{\frac{6}{2}} \times 3\left[1 + 2\right] \div 9")) == Fraction(1, 3)
