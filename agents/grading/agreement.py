"""Reading and comparing answers with no gold at hand, for graphs that vote or look for agreement."""

from agents.grading.answers import find_answer, undress
from agents.grading.code import program_of
from agents.grading.kinds import KINDS, gold_fault, grade, needs_gold
from agents.grading.verdict import GraderFault, Submission
from agents.grading.words import options_of

_COMPARING = ("numeric", "math", "exact")  # the built-in graders that can take any answer as their gold


def read_answer(kind: str, text: str, problem: str, ended: bool) -> str | None:
    """The answer that a completion gives, read as its grader would."""
    submission = Submission(text, gold="", problem=problem, fields={}, ended=ended)
    if kind == "code":
        return program_of(submission)
    if kind in ("numeric", "choice"):
        any_gold = "0" if kind == "numeric" else next(iter(options_of(problem)), "A")
        return grade(kind, text, gold=any_gold, problem=problem, fields={}, ended=ended)[0].answer
    marked = find_answer(submission)
    return undress(marked.text) if marked else None


def gives_answer(kind: str, text: str, answer: str, problem: str, ended: bool) -> bool:
    """Whether a completion would be right, if this answer were the gold. It can block, as grading does.

    A user's grader gets none of the problem's fields, which may hold the gold. If it needs them, the answer is no.
    """
    if kind not in _COMPARING and (kind in KINDS or not needs_gold(kind)):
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
