"""What a grader is given and what it returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

REASONS: Mapping[str, str] = {
    "wrong-answer": "an answer was given and it is not right",
    "no-answer": "the text marks no answer",
    "format-failure": "the right value is in the text, but is not given as the answer",
    "timeout": "the answer could not be checked, or the code did not finish, within the time limit",
    "invalid-answer": "the answer breaks the task's rules: other numbers, a changed given, no such option",
    "code-error": "the code does not compile, raises, exits early or passes a resource limit",
}


class GraderFault(RuntimeError):
    """The grader failed, not the model. The problem is an error to retry, and is never scored."""


@dataclass(frozen=True, slots=True)
class Submission:
    """A completion, with all that is stored about its problem."""

    completion: str
    gold: str
    problem: str
    fields: Mapping[str, Any]
    ended: bool  # False when the model ran out of canvas


@dataclass(frozen=True, slots=True)
class Judgement:
    """What a grader makes of a submission. `grade` adds the grader's name and version, to make a `Verdict`."""

    answer: str | None  # as read from the completion
    rule: str  # where the answer was found, then how it matched: "box+number"
    reason: str | None = None  # why it is wrong, as a key of REASONS; None when it is correct
    partial: float | None = None  # partial credit, such as the share of a Sudoku's cells
    score: float | None = None  # only where it is not 1.0 for correct and 0.0 for wrong
