"""Whether stored golds or answers are one value. The statistics run no grader, so this reads spellings and verdicts."""

import re
from collections.abc import Hashable, Sequence
from fractions import Fraction

from stats.formulas import formula_value, rounded
from stats.programs import syntax_tree

_NUMBER = re.compile(r"[-+]?([0-9]{1,200}(\.[0-9]{0,200})?|\.[0-9]{1,200})(e[-+]?[0-9]{1,3})?|-?[0-9]+/0*[1-9][0-9]*")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}([, ][0-9]{3})+(\.[0-9]+)?")
_FRACTION = re.compile(r"(-?)([0-9]*)\\frac\{(-?[0-9]+)\}\{(0*[1-9][0-9]*)\}")
_MIXED = re.compile(r"(-?)([0-9]+) ([0-9]+)/(0*[1-9][0-9]*)")
_LAYOUT = re.compile(r"\\?\$|\\!|\\left|\\right|\^\{?\\circ\}?|°")
_LONGEST_NUMBER = 1000  # characters
_ONE_RIGHT_VALUE = ("numeric", "math", "exact", "choice")  # the graders for which an answer is right by being the gold
_RIGHT = object()


def same_value(text: str, other: str) -> bool:
    return text == other or value_of(text) == value_of(other)


def value_of(text: str) -> Fraction | str:
    r"""A gold or an answer without its spelling, so that "1,250" equals "1250.0" and "\dfrac{1}{2}" equals "0.5"."""
    bare = _LAYOUT.sub("", text).replace("{,}", ",").replace(r"\,", " ").replace("−", "-")
    bare = re.sub(r"(?<![0-9]) | (?![0-9])", "", " ".join(bare.split()))  # a space counts only between digits
    bare = re.sub(r"\\[dt]frac", r"\\frac", bare)
    bare = re.sub(r"\\frac([0-9]) ?([0-9])", r"\\frac{\1}{\2}", bare)
    bare = re.sub(r"\\sqrt([0-9])", r"\\sqrt{\1}", bare)
    if len(bare) >= _LONGEST_NUMBER:
        return bare
    if parts := _FRACTION.fullmatch(bare) or _MIXED.fullmatch(bare):
        sign, whole, top, bottom = parts.groups()
        size = int(whole or 0) + Fraction(int(top), int(bottom))
        return -size if sign else size
    number = re.sub("[, ]", "", bare) if _THOUSANDS.fullmatch(bare) else bare
    return Fraction(number) if _NUMBER.fullmatch(number) else bare


def answer_groups(answers: Sequence[str | None], correct: Sequence[bool], kind: str) -> list[Hashable]:
    """For one problem's answers, labels that are equal where the answers are. No answer has the label None.

    Answers that the grader found equal to the gold are equal to each other, however they are spelled. That does not
    hold for programs or puzzles, which can be right in many ways.
    """
    values = [_comparable(answer, kind) if answer else None for answer in answers]
    if kind not in _ONE_RIGHT_VALUE:
        return values
    right = {value for value, is_right in zip(values, correct, strict=True) if is_right and value is not None}
    return [_RIGHT if value in right else value for value in values]


def _comparable(answer: str, kind: str) -> Hashable:
    if kind == "code":
        return syntax_tree(answer)
    if kind == "math":
        return _math_value(answer)
    return value_of(answer.casefold() if kind == "exact" else answer)


def _math_value(answer: str) -> Fraction | str:
    """As `value_of`, with a formula worked out, and without a leading name such as "x =" or a wrapper of text."""
    value = value_of(re.sub(r"^[A-Za-z]{1,3} ?= ?", "", re.sub(r"\\text\{([^{}]*)\}", r"\1", answer)))
    if isinstance(value, str):
        worked_out = formula_value(value)
        return value if worked_out is None else worked_out
    return value if value.denominator == 1 or not 1e-100 < abs(value) < 1e100 else rounded(float(value))
