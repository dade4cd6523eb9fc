"""Countdown and 4x4 Sudoku, judged by their rules, so that every right answer counts."""

import re
from fractions import Fraction

from agents.grading.answers import find_answer, unanswered, undress
from agents.grading.arithmetic import evaluate, from_latex
from agents.grading.marks import MarkedAnswer
from agents.grading.verdict import Judgement, Submission

_ROWS = [range(start, start + 4) for start in (0, 4, 8, 12)]
_COLUMNS = [range(start, 16, 4) for start in range(4)]
_BOXES = [(corner, corner + 1, corner + 4, corner + 5) for corner in (0, 2, 8, 10)]
_SUM = re.compile(r"[-(0-9][-+*/() .0-9]*")  # a run of plain arithmetic
_TARGET = re.compile(r"(-?[0-9]{1,18})\]?$")  # the end of "24", or of d1's "[[3, 5, 8], 24]"


def countdown_task(submission: Submission) -> tuple[list[int], int] | None:
    """The numbers, sorted, from the field `numbers` or the problem's first list; and the target, from the gold."""
    listed = re.search(r"\[[0-9, ]+\]", submission.problem)
    numbers = _integers(str(submission.fields.get("numbers") or (listed[0] if listed else "")))
    target = _TARGET.search(submission.gold.strip().removesuffix(".0"))
    return (numbers, int(target[1])) if numbers and target else None


def countdown_fault(submission: Submission) -> str | None:
    """Why this problem is not a Countdown, if so."""
    if countdown_task(submission):
        return None
    return "must be a whole target, for a problem that lists numbers as [3, 5, 8]"


def judge_countdown(submission: Submission) -> Judgement:
    """The expression uses each number once, with + - * / only, and its exact value is the target."""
    task = countdown_task(submission)
    assert task is not None  # countdown_fault has been asked
    numbers, target = task
    mark = find_answer(submission, _offers_sum)
    if mark is None:
        return unanswered(
            submission,
            lambda text: any(_value(each, numbers) == target for each in _SUM.findall(from_latex(text[-5000:]))),
        )
    expression = _expression(mark, numbers)
    value = _value(expression, numbers)
    if value is None:
        fault = "other-numbers" if _integers(expression) != numbers else "not-an-expression"
        return Judgement(expression, f"{mark.rule}+{fault}", "invalid-answer")
    if value != target:
        return Judgement(expression, f"{mark.rule}+wrong-total", "wrong-answer")
    return Judgement(expression, f"{mark.rule}+rules")


def _integers(text: str) -> list[int]:
    return sorted(int(digits) for digits in re.findall(r"[0-9]{1,100}", text))


def _offers_sum(mark: MarkedAnswer) -> bool:
    return bool(re.search("[0-9]", mark.text)) and not (mark.rule == "bare" and re.search("[a-z]{2} [a-z]", mark.text))


def _expression(mark: MarkedAnswer, numbers: list[int]) -> str:
    """The side of an equation that has the given numbers; outside a box, the last such sum in the words."""
    text = from_latex(re.sub(r"(?<=[\d)]) ?x ?(?=[\d(])", "*", undress(mark.text)))
    sides = text.split("=") if "box" in mark.rule else [each.rstrip(". ") for each in reversed(_SUM.findall(text))]
    return next((side for side in sides if _integers(side) == numbers), text).strip()


def _value(expression: str, numbers: list[int]) -> Fraction | None:
    """The expression's exact value; None unless it uses just these numbers and the four operations."""
    if _integers(expression) != numbers or re.search(r"\*\*|//|\.", expression):
        return None
    value: Fraction | None = evaluate(expression)
    return value


def sudoku_puzzle(submission: Submission) -> str:
    """The problem's last run of 16 digits, where 0 is an empty cell; empty if it has none."""
    grids = re.findall(r"(?<![0-9])[0-4]{16}(?![0-9])", submission.problem)
    return str(grids[-1]) if grids else ""


def sudoku_fault(submission: Submission) -> str | None:
    """Why this gold does not solve its puzzle, if so."""
    if not (puzzle := sudoku_puzzle(submission)):
        return "belongs to a problem with no puzzle of 16 digits from 0 to 4"
    return None if _solves(submission.gold.strip(), puzzle) else f"does not solve the puzzle {puzzle}"


def judge_sudoku(submission: Submission) -> Judgement:
    """The grid keeps the givens, and every row, column and box holds 1 to 4."""
    puzzle = sudoku_puzzle(submission)
    mark = find_answer(
        submission, lambda mark: len(re.findall("[0-9]", mark.text)) >= (4 if mark.rule != "bare" else 16)
    )
    if mark is None:
        return unanswered(submission, lambda text: _holds_solution(text, puzzle))
    whole = re.findall(r"(?<![0-9])[0-9]{16}(?![0-9])", mark.text)
    grid = whole[-1] if whole else re.sub("4x4|[^0-9]", "", mark.text)
    if _solves(grid, puzzle):
        return Judgement(grid, f"{mark.rule}+rules")
    if _fills(grid, puzzle):
        return Judgement(grid, f"{mark.rule}+repeated-digit", "wrong-answer")
    if len(grid) != 16:
        fault = "wrong-size"
    elif _fills(grid, puzzle, "[0-9]"):
        fault = "unfilled-cells"
    else:
        fault = "changed-given"
    return Judgement(grid, f"{mark.rule}+{fault}", "invalid-answer")


def _fills(grid: str, puzzle: str, cell: str = "[1-4]") -> bool:
    """Whether a grid keeps the puzzle's givens, and has a `cell` in each empty place."""
    return bool(re.fullmatch(puzzle.replace("0", cell), grid))


def _solves(grid: str, puzzle: str) -> bool:
    return _fills(grid, puzzle) and all(len({grid[cell] for cell in unit}) == 4 for unit in _ROWS + _COLUMNS + _BOXES)


def _holds_solution(text: str, puzzle: str) -> bool:
    digits = re.sub(r"[\s|,\[\]]", "", text)
    return any(_solves(grid, puzzle) for grid in re.findall("(?=([1-4]{16}))", digits))
