"""Reading and comparing answers with no gold at hand, for graphs that vote or look for agreement."""

import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from agents.grading import stdio
from agents.grading.answers import find_answer, undress
from agents.grading.code import program_of
from agents.grading.kinds import KINDS, PROGRAM_KINDS, gold_fault, grade, needs_gold
from agents.grading.numbers import NUMBER_WORDS, parse_number
from agents.grading.symbolic import CPU_LIMIT_S, WALL_LIMIT_S, concluded_formula
from agents.grading.verdict import GraderFault, Submission
from agents.grading.words import concluded_words, options_of
from agents.grading.workers import CHILDREN, OutOfTime, WorkerPool
from stats.answers import syntax_tree

_COMPARING = ("numeric", "math", "exact")  # the built-in graders that can take any answer as their gold
_PUZZLES = ("countdown", "sudoku")  # spaces mean nothing in their answers, as they do in 1 1/2
_WORD = re.compile(r"(?:\\text\{)?[A-Za-z]{4,}\}?")
_FEW = 12  # different answers, which it is quicker to compare in pairs than to start a worker for
_SIZES = WorkerPool(Path(CHILDREN, "latex.py"), "size", "math-verify")


class Said(NamedTuple):
    """A completion, with the answer that ``read_answer`` finds in it."""

    text: str
    answer: str | None
    ended: bool


def agree(kind: str, problem: str, first: Said, second: Said) -> bool:
    """Whether two completions give one answer. Two missing answers do not. It can block, as grading does."""
    if first.answer is None or second.answer is None:
        return False
    same = _spelling(kind, first.answer) == _spelling(kind, second.answer)
    return same or gives_answer(kind, second.text, first.answer, problem, second.ended)


def agreeing(kind: str, problem: str, completions: Sequence[Said]) -> list[list[int]]:
    """The positions of the completions that have an answer, in groups that agree with their first.

    The grader is asked only about answers that may be equal, since asking about every pair would take minutes.
    """
    spelled: dict[str, list[int]] = {}
    for at, said in enumerate(completions):
        if said.answer is not None:
            spelled.setdefault(_spelling(kind, said.answer), []).append(at)
    if not _compares(kind):
        return list(spelled.values())
    groups: list[tuple[Said, float | str | None, list[int]]] = []
    for answer, positions in spelled.items():
        said = completions[positions[0]]
        signature = _signature(kind, answer) if len(spelled) > _FEW else None
        for first, first_signature, group in groups:
            if _may_match(first_signature, signature) and agree(kind, problem, first, said):
                group += positions
                break
        else:
            groups.append((said, signature, positions))
    return [sorted(group) for _, _, group in groups]


def equal_answers(kind: str, answers: Sequence[str]) -> list[list[int]]:
    """As `agreeing`, for answers that a built-in grader has already read from their completions."""
    return agreeing(kind, "", [Said(rf"\boxed{{{answer}}}", answer, ended=True) for answer in answers])


def read_answer(kind: str, text: str, problem: str, ended: bool) -> str | None:
    """The answer that a completion gives, read as its grader would."""
    submission = Submission(text, gold="", problem=problem, fields={}, ended=ended)
    if kind == "code":
        return program_of(submission)
    if kind == "stdio":
        return stdio.program_of(submission)
    if kind in ("numeric", "choice"):
        any_gold = "0" if kind == "numeric" else next(iter(options_of(problem)), "A")
        return grade(kind, text, gold=any_gold, problem=problem, fields={}, ended=ended)[0].answer
    marked = find_answer(submission, conclude={"math": concluded_formula, "exact": concluded_words}.get(kind))
    return undress(marked.text) if marked else None


def gives_answer(kind: str, text: str, answer: str, problem: str, ended: bool) -> bool:
    """Whether a completion would be right, if this answer were the gold. It can block, as grading does.

    A user's grader gets none of the problem's fields, which may hold the gold. If it needs them, the answer is no.
    """
    if not _compares(kind):
        return False
    try:
        if kind in KINDS and gold_fault(kind, gold=answer, problem=problem, fields={}):
            return False
        verdicts = grade(kind, text, gold=answer, problem=problem, fields={}, ended=ended)
    except GraderFault:
        if kind in KINDS:
            raise
        return False
    return bool(verdicts) and verdicts[0].correct


def _compares(kind: str) -> bool:
    """Whether this grader can compare two answers, by taking one of them as the gold."""
    return kind in _COMPARING if kind in KINDS else needs_gold(kind)


def _spelling(kind: str, answer: str) -> str:
    """An answer without what plainly makes no difference to it."""
    if kind in PROGRAM_KINDS:
        return syntax_tree(answer)
    return "".join(answer.split()) if kind in _PUZZLES else answer


def _signature(kind: str, answer: str) -> float | str | None:
    """Something that equal answers share, and few others do. None where the grader alone can tell."""
    if kind not in KINDS:
        return None
    letters = re.sub(r"\\[a-z]+|\W|_", "", unicodedata.normalize("NFC", answer).casefold())
    if kind == "exact" or (_WORD.fullmatch(answer) and letters not in NUMBER_WORDS):
        return letters
    try:
        number = parse_number(re.sub(r"_\{?\d+\}?$", "", answer))  # an answer may leave out its base
        if number is None and kind != "math":
            return None
        size = _size(answer) if number is None else abs(float(number))
    except (OverflowError, OutOfTime):
        return None
    if not size:
        return size
    return math.log10(size) % 1  # its digits without their power of ten, as 50% may be 0.5


def _size(latex: str) -> float | None:
    if re.search(r"[A-Za-z]{3}|\d[eE]|_", re.sub(r"\\(?:begin|end)\{\w+\}|\\[A-Za-z]+", " ", latex)):
        return None  # the grader has rules of its own for words, 2e3 and bases
    size: float | None = _SIZES.call({"latex": latex}, WALL_LIMIT_S, CPU_LIMIT_S)
    return size


def _may_match(first: float | str | None, second: float | str | None) -> bool:
    """Whether two signatures leave it open that their answers are equal."""
    if isinstance(first, float) and isinstance(second, float):
        return abs(math.remainder(first - second, 1)) < 1e-4  # wider than any rounding that a grader allows
    return first is None or second is None or first == second
