"""The one grading path: a kind names a default grader and, for d1's four tasks, d1's scorer."""

from collections.abc import Mapping
from typing import Any

from agents.grading import numeric
from agents.grading.verdict import Attempt, Verdict
from store import InputError

KINDS = ("numeric", "math", "choice", "exact", "code", "countdown", "sudoku")


def grade(
    kind: str,
    completion: str,
    *,
    gold: str | None,
    problem: str,
    fields: Mapping[str, Any],
    ended: bool = True,
    allow_unsandboxed: bool = False,
) -> tuple[Verdict, ...]:
    """Grade one completion: the `default` verdict, then `d1`'s where it exists; none if it cannot be graded."""
    check_grader(kind)
    if gold is None:
        return ()
    found = numeric.judge(Attempt(completion, gold, problem, fields, ended))
    correct = found.reason is None
    return (Verdict("default", "numeric-1", correct, float(correct), None, found.answer, found.rule, found.reason),)


def check_grader(kind: str) -> None:
    """Raise `InputError` unless `kind` names a grader."""
    if kind != "numeric":
        raise InputError(f"There is no grader {kind!r}. Use numeric.")


def sandbox_status() -> tuple[bool, str]:
    """Whether model-written code can be run in a sandbox here, and if not, why and what to do."""
    return False, "There is no code grader yet."
