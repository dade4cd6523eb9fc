"""The paper's error classes (section 5.2), for the failures whose class the text itself proves."""

import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice

from agents.diagnosis.equations import FalseEquation, false_equations
from agents.grading.numbers import find_numbers, parse_number
from store.records import ENDED_EARLY, OUT_OF_CANVAS, Label, Problem, Verdict

_UNANSWERED = {
    ENDED_EARLY: "The model ended its text without an answer.",
    OUT_OF_CANVAS: "The model ran out of canvas before it gave an answer.",
    "no-answer": "The text marks no answer.",
}
_ARITHMETIC_KINDS = ("numeric", "math", "choice", "exact", "countdown", "given")  # elsewhere, = may mean anything
_PUZZLE_KINDS = ("countdown", "sudoku")  # the problem alone shows an answer to be wrong
_OTHER_ARITHMETIC = re.compile(r"\b(?:[pb]?mod|modulo|base[- ]\$?\d+|binary|octal|hexadecimal)\b|\d_\{?\d", re.I)
_MAX_EQUATIONS = 20  # a model stuck in a loop repeats itself
_MAX_QUOTED = 80


def classify(problem: Problem, plan_shown: str | None, completion: str, verdict: Verdict) -> Label | None:
    """The class of a failure and the evidence for it; None for a right answer, or where evidence does not decide."""
    if verdict.correct or verdict.reason == "timeout":
        return None
    if verdict.reason == "format-failure" or (verdict.kind == "given" and _ends_on_gold(completion, problem.gold)):
        value = f" ({_quote(problem.gold)})" if problem.gold and verdict.kind in ("numeric", "math", "given") else ""
        return Label("rule", "format-failure", f"The right answer{value} is in the text, but was not extracted.")
    if verdict.reason in _UNANSWERED:
        return Label("rule", "no-answer", _UNANSWERED[verdict.reason])
    if verdict.kind in ("numeric", "math") and (gold := _miscopied(completion, problem.gold, verdict.answer)):
        evidence = (
            f"The reasoning ends on the right answer ({gold}), which is miscopied as {_quote(verdict.answer or '')}."
        )
        return Label("rule", "format-failure", evidence)
    if verdict.reason == "code-error":
        return Label("rule", "execution-error", "The code does not compile, or fails before its result is checked.")
    plan = plan_shown or ""
    if verdict.kind in _ARITHMETIC_KINDS and (label := _by_equations(problem.text or "", plan, completion)):
        return label
    if verdict.kind in _PUZZLE_KINDS and verdict.answer:
        fault = "breaks the puzzle's rules" if verdict.reason == "invalid-answer" else "does not solve the puzzle"
        if _proposes(plan, verdict.answer, problem.text or ""):
            return Label("rule", "plan-wrong", f"The plan gives the answer {_quote(verdict.answer)}, which {fault}.")
        return Label("rule", "execution-error", f"The answer {_quote(verdict.answer)} {fault}.")
    return None


def _by_equations(problem: str, plan: str, completion: str) -> Label | None:
    """Blame the plan for a slip that the completion took over, and the executor for one of its own."""
    if _OTHER_ARITHMETIC.search(problem):
        return None
    stated = {(found.left, found.right) for found in false_equations(problem)}

    def slips(text: str) -> Iterator[FalseEquation]:
        new = (found for found in false_equations(text) if (found.left, found.right) not in stated)
        return islice(new, _MAX_EQUATIONS)

    planned = list(slips(plan))
    written, given = (_values(completion), _values(problem)) if planned else (set(), set())
    for slip in planned:
        if abs(slip.claimed) in written and abs(slip.claimed) not in given:
            return Label("rule", "plan-wrong", f"In the plan, {slip}, and the completion uses that result.")
    if own := next(slips(completion), None):
        if own in planned:
            return Label("rule", "plan-wrong", f"In the plan, {own}, and the completion repeats it.")
        return Label("rule", "execution-error", f"In the completion, {own}.")
    for slip in planned:
        if abs(slip.actual) not in written:
            return Label("rule", "plan-wrong", f"In the plan, {slip}, and the completion does not correct it.")
    return None


def _values(text: str) -> set[Fraction]:
    return {abs(number.value) for fractions in (False, True) for number in find_numbers(text, fractions=fractions)}


def _ends_on_gold(completion: str, gold: str | None) -> bool:
    """For a verdict taken from someone else's harness, which gives no reason."""
    value = parse_number(gold) if gold else None
    return value is not None and [number.value for number in find_numbers(completion, fractions=True)[-1:]] == [value]


def _miscopied(completion: str, gold: str | None, answer: str | None) -> str:
    """The gold, if it is the last number before the answer, which is new and one digit away from it; else empty."""
    right, given = (parse_number(text or "") for text in (gold, answer))
    if right is None or given is None or right.denominator != 1 or given.denominator != 1:
        return ""
    shorter, longer = sorted((str(right), str(given)), key=len)
    if not 1 < len(longer) <= _MAX_QUOTED:
        return ""
    if len(shorter) == len(longer):
        near = sum(a != b for a, b in zip(shorter, longer, strict=True)) == 1
    else:
        near = any(longer[:at] + longer[at + 1 :] == shorter for at in range(len(longer)) if longer[at] != "-")
    values = [number.value for number in find_numbers(completion)] if near else []
    return str(right) if values[-2:] == [right, given] and given not in values[:-1] else ""


def _proposes(plan: str, answer: str, problem: str) -> bool:
    """Whether the plan spells out this answer, and is not just quoting the problem."""
    wanted = _bare(answer)
    if wanted in _bare(problem) or len(wanted) > _MAX_QUOTED:
        return False
    return bool(re.search(rf"(?<![\d+*/-]){re.escape(wanted)}(?![\d+*/-])", _bare(plan)))  # whole, not a first step


def _bare(text: str) -> str:
    return re.sub(r"\s", "", re.sub(r"\\div|÷", "/", re.sub(r"\\times|\\cdot|×", "*", text)))


def _quote(text: str) -> str:
    line = " ".join(text.split())
    return line if len(line) <= _MAX_QUOTED else line[:_MAX_QUOTED] + "…"
