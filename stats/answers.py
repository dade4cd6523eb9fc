"""When two answers are the same: numbers that are spelled differently, and programs that are laid out differently."""

import ast
import re
import threading
import warnings
from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction

_NUMBER = re.compile(r"[-+]?([0-9]{1,200}(\.[0-9]{0,200})?|\.[0-9]{1,200})(e[-+]?[0-9]{1,3})?|-?[0-9]+/0*[1-9][0-9]*")
_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}([, ][0-9]{3})+(\.[0-9]+)?")
_FRACTION = re.compile(r"(-?)([0-9]*)\\frac\{(-?[0-9]+)\}\{(0*[1-9][0-9]*)\}")
_MIXED = re.compile(r"(-?)([0-9]+) ([0-9]+)/(0*[1-9][0-9]*)")
_LAYOUT = re.compile(r"\\?\$|\\!|\\left|\\right|\^\{?\\circ\}?|°")
_LONGEST_NUMBER = 1000  # characters
_ONE_RIGHT_VALUE = ("numeric", "math", "exact", "choice")  # the graders for which an answer is right by being the gold
_RIGHT = object()  # the label that all right answers share
_INDENTED = re.compile(r"(?:[ \t]*(?:#.*)?\n)*+[ \t]")  # a function's body, after any blank lines and comments
_PARSING = threading.Lock()  # the filters of warnings are the whole process's

# From a grader's kind and one problem's answers, the positions of those that it finds equal, in groups.
# The statistics import no grader, so the command line hands them this.
EqualAnswers = Callable[[str, Sequence[str]], list[list[int]]]


def same_value(text: str, other: str) -> bool:
    """Whether two golds or answers have the same value, however they are spelled."""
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


def answer_groups(
    answers: Sequence[str | None], correct: Sequence[bool], kind: str, equal: EqualAnswers
) -> list[Hashable]:
    """For one problem's answers, labels that are equal where the answers are. No answer has the label None.

    Answers that the grader found equal to the gold are equal to each other, however they are spelled. That does not
    hold for programs or puzzles, which can be right in many ways.
    """
    values = [_comparable(answer, kind) if answer else None for answer in answers]
    if kind not in _ONE_RIGHT_VALUE:
        return values
    spellings = {value: answer for value, answer in zip(values, answers, strict=True) if answer}
    distinct = list(spellings)
    first_equal = {}  # for each value, the first one that the grader finds equal to it
    for group in equal(kind, list(spellings.values())):
        for position in group:
            first_equal[distinct[position]] = distinct[group[0]]
    values = [first_equal.get(value, value) for value in values]
    right = {value for value, is_right in zip(values, correct, strict=True) if is_right and value is not None}
    return [_RIGHT if value in right else value for value in values]


def _comparable(answer: str, kind: str) -> Hashable:
    if kind in ("code", "stdio"):
        return syntax_tree(answer)
    return value_of(answer.casefold() if kind == "exact" else answer)


def syntax_tree(program: str) -> str:
    """Return a program, or a function's body, without its comments, docstrings and layout.

    A program that does not parse is returned unchanged.
    """
    try:
        with _PARSING, warnings.catch_warnings(action="ignore"):  # about the model's code, such as its escapes
            tree = ast.parse(f"if True:\n{program}" if _INDENTED.match(program) else program)
        for node in ast.walk(tree):
            if isinstance(body := getattr(node, "body", None), list):
                body[:] = [each for each in body if not _is_docstring(each)]
        return ast.dump(tree)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return program


def _is_docstring(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
