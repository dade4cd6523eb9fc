"""The one path from a completion to stored verdicts, shared by ``eval``, ``import`` and ``regrade``."""

from dataclasses import asdict, replace

from agents.grading import grade
from agents.grading.answers import find_answer, undress
from agents.grading.verdict import Submission
from store.records import ENDED_EARLY, OUT_OF_CANVAS, Problem, Verdict


def judge_completion(
    kind: str, text: str, *, problem: Problem, ended: bool, allow_unsandboxed: bool = False
) -> tuple[Verdict, ...]:
    """Every grader's verdict, the default one first; none if it cannot be graded. Blocks, within a time limit."""
    graded = grade(
        kind,
        text,
        gold=problem.gold,
        problem=problem.text or "",
        fields=problem.fields,
        ended=ended,
        allow_unsandboxed=allow_unsandboxed,
    )
    return tuple(_explained(Verdict(kind=kind, **asdict(verdict)), ended) for verdict in graded)


def _explained(verdict: Verdict, ended: bool) -> Verdict:
    """Say why there is no answer: the model stopped without one, or had no room left for one."""
    if verdict.grader != "default":
        return verdict
    if not ended and verdict.reason in ("no-answer", "format-failure"):
        return replace(verdict, reason=OUT_OF_CANVAS)
    return replace(verdict, reason=ENDED_EARLY) if verdict.reason == "no-answer" else verdict


def read_answer(text: str, ended: bool) -> str | None:
    """The answer that a completion marks, for a problem with no gold to grade it by."""
    marked = find_answer(Submission(text, gold="", problem="", fields={}, ended=ended))
    return undress(marked.text) if marked else None
