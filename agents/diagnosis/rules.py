"""The paper's error classes (section 5.2), for the failures whose class the texts show."""

import re

from agents.diagnosis.blame import blame, label
from agents.grading.answers import reply_of
from agents.grading.numbers import NUMBER_WORDS, find_numbers, parse_number
from agents.grading.verdict import Submission
from store.display import truncate
from store.records import ENDED_EARLY, OUT_OF_CANVAS, Label, Problem, Verdict

_UNANSWERED = {
    ENDED_EARLY: "The model ended its text without an answer.",
    OUT_OF_CANVAS: "The model ran out of canvas before it gave an answer.",
    "no-answer": "The text marks no answer.",
}
_ARITHMETIC_KINDS = ("numeric", "math", "choice", "exact", "countdown", "given")  # elsewhere, = may mean anything
_PUZZLE_KINDS = ("countdown", "sudoku")  # the problem alone shows an answer to be wrong
_MAX_QUOTED = 80
# Where the reasoning ends and the answer begins.
_ANSWER_PART = re.compile(r"</reasoning|<answer|boxed\{")
_LATEX_MARKUP = re.compile(r"\\(?:text|left|right|[dt](?=frac))|[\\{}$]")
_CONCLUSION = 150  # characters at the end of the reasoning


def classify(
    problem: Problem, plan_shown: str | None, completion: str, verdict: Verdict, bare: str | None = None
) -> Label | None:
    """The class of a failure and the evidence for it; None for a right answer, or where evidence does not decide.

    `bare` is a right solution that the same executor wrote with no plan.
    """
    if verdict.correct or verdict.reason == "timeout":
        return None
    if verdict.reason == "format-failure" or (verdict.kind == "given" and _ends_on_gold(completion, problem.gold)):
        value = f" ({_quote(problem.gold)})" if problem.gold and verdict.kind in ("numeric", "math", "given") else ""
        return Label("rule", "format-failure", f"The right answer{value} is in the text, but was not extracted.")
    if verdict.reason in _UNANSWERED:
        return Label("rule", "no-answer", _UNANSWERED[verdict.reason])
    if verdict.kind in ("numeric", "math") and (gold := _miscopied(completion, problem.gold, verdict.answer)):
        return label("format-failure", "miscopied", f" ({gold}), which is miscopied as {_quote(verdict.answer or '')}.")
    if verdict.reason == "code-error":
        return Label("rule", "execution-error", "The code does not compile, or fails before its result is checked.")
    plan = plan_shown or ""
    # In Countdown, a text tries many calculations and keeps one, and the gold is not where they lead.
    gold_value = None if verdict.kind in ("countdown", "choice") else problem.gold
    if verdict.kind in _ARITHMETIC_KINDS:
        own = reply_of(Submission(completion, "", problem.text, {}, ended=True)).with_thinking
        if found := blame(problem.text, plan, own, gold=gold_value, answer=verdict.answer, bare=bare):
            return found
        if not plan.strip() and verdict.kind in ("numeric", "math") and verdict.answer and problem.gold:
            return _how_reached(own, verdict.answer, problem.gold)
    if verdict.kind in _PUZZLE_KINDS and verdict.answer:
        fault = "breaks the puzzle's rules" if verdict.reason == "invalid-answer" else "does not solve the puzzle"
        if _proposes(plan, verdict.answer, problem.text):
            return label("plan-wrong", "wrong-proposal", f" {_quote(verdict.answer)}, which {fault}.")
        return Label("rule", "execution-error", f"The answer {_quote(verdict.answer)} {fault}.")
    return None


def _how_reached(completion: str, answer: str, gold: str) -> Label | None:
    """With no plan to blame and no arithmetic to check, how a wrong answer stands to the reasoning before it."""
    reasoning, *answered = _ANSWER_PART.split(completion, maxsplit=1)
    conclusion = reasoning[-_CONCLUSION:]
    if not answered or conclusion == reasoning:
        return None
    if (value := parse_number(answer)) and -value == parse_number(gold):
        return label("execution-error", "wrong-sign", f": {_quote(answer)}.")
    if _holds(conclusion, gold):  # which may be a format failure
        return None
    if _holds(conclusion, answer):
        return label("execution-error", "wrong-derivation", f", {_quote(answer)}, by steps that no rule can check.")
    if not _holds(reasoning, answer):
        return label("execution-error", "unworked-answer", f" that is given, {_quote(answer)}.")
    return None


def _holds(text: str, answer: str) -> bool:
    """Whether a text has this answer in it: by value if it is a number, else by its spelling."""
    if (value := parse_number(re.sub(r"\^\{?\\circ\}?", "", answer))) is not None:
        written = {number.value for way in (False, True) for number in find_numbers(text, fractions=way)}
        return value in written or any(NUMBER_WORDS.get(word) == value for word in re.findall(r"\w+", text.lower()))
    return _LATEX_MARKUP.sub("", _compact(answer)).casefold() in _LATEX_MARKUP.sub("", _compact(text)).casefold()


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
    wanted = _compact(answer)
    if wanted in _compact(problem) or len(wanted) > _MAX_QUOTED:
        return False
    return bool(re.search(rf"(?<![\d+*/-]){re.escape(wanted)}(?![\d+*/-])", _compact(plan)))  # whole, not a first step


def _compact(text: str) -> str:
    """A text with plain operators and no spaces."""
    return re.sub(r"\s", "", re.sub(r"\\div|÷", "/", re.sub(r"\\times|\\cdot|×", "*", text)))


def _quote(text: str) -> str:
    """A text as a label's evidence quotes it: on one line, and cut if it is long."""
    return truncate(" ".join(text.split()), _MAX_QUOTED + 1)  # one more for the ellipsis
