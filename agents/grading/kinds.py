"""The one grading path: a kind names a default grader and, for d1's four tasks, d1's scorer."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from agents.grading import code, d1, numeric, puzzles, stdio, symbolic, words
from agents.grading.custom import function_grader, load_user_grader, split_kind
from agents.grading.sandbox import sandbox_status
from agents.grading.verdict import GraderFault, Judgement, Submission
from agents.plugins import IN_PYTHON
from store import InputError
from store.records import Verdict


@dataclass(frozen=True, slots=True)
class _Grader:
    """One kind of grader: how it judges, how it checks a gold, and d1's scorer if there is one."""

    version: str  # raise it with any change that can change a verdict
    judge: Callable[[Submission], Judgement]
    gold_fault: Callable[[Submission], str | None] = lambda _: None
    d1: Callable[[Submission], Judgement] | None = None
    needs_gold: bool = True


_GRADERS = {
    "numeric": _Grader("numeric-3", numeric.judge, numeric.gold_fault, d1.judge_gsm8k),
    "math": _Grader("math-3", symbolic.judge, symbolic.gold_fault, d1.judge_math),
    "choice": _Grader("choice-3", words.judge_choice, words.choice_fault),
    "exact": _Grader("exact-3", words.judge_exact),
    "code": _Grader("code-3", code.judge, needs_gold=False),
    "stdio": _Grader("stdio-1", stdio.judge, needs_gold=False),
    "countdown": _Grader("countdown-3", puzzles.judge_countdown, puzzles.countdown_fault, d1.judge_countdown),
    "sudoku": _Grader("sudoku-3", puzzles.judge_sudoku, puzzles.sudoku_fault, d1.judge_sudoku),
}
KINDS = tuple(_GRADERS)
PROGRAM_KINDS = ("code", "stdio")  # these run what the model wrote, against tests
_SPREADSHEET_ERROR = re.compile(r"#(?:N/A|NAME\?|(?:REF|VALUE|NUM|NULL|SPILL|DIV/0)!)")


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
    r"""Grade one completion: the `default` verdict, then `d1`'s where it exists.

    There are none if it cannot be graded: no gold, or code with no tests or no sandbox. `ended` is False when the
    model ran out of canvas. The call blocks, within a time limit, and is safe from any thread. It raises
    `GraderFault` where the fault is not the model's.

    >>> [verdict.correct for verdict in grade("numeric", r"\boxed{1,250}", gold="1250", problem="", fields={})]
    [True, False]
    """
    grader, submission = _grader(kind), Submission(completion, gold or "", problem, fields, ended)
    if grader.needs_gold and not submission.gold.strip():
        return ()
    if kind in PROGRAM_KINDS:
        has_tests = stdio.has_tests(submission) if kind == "stdio" else bool(code.tests_of(submission))
        if not has_tests or not (allow_unsandboxed or sandbox_status()[0]):
            return ()
    if fault := grader.gold_fault(submission):
        raise GraderFault(f"The gold {submission.gold[:60]!r} {fault}, so the {kind} grader cannot use it.")
    found = grader.judge(submission)
    if grader.d1 is None:
        return (_verdict(kind, "default", grader.version, found),)
    published = grader.d1(submission)
    found = replace(found, partial=published.partial)  # Sudoku has one cell score, and it is d1's
    return _verdict(kind, "default", grader.version, found), _verdict(kind, "d1", d1.VERSION, published)


def check_grader(kind: str) -> None:
    """Raise `InputError` unless `kind` names a grader that can be used. A user's file is loaded to find out."""
    _grader(kind)


def grader_version(kind: str) -> str:
    """The version that this grader's `default` verdicts carry."""
    return _grader(kind).version


def needs_gold(kind: str) -> bool:
    """False for graders that can do without one: code has its tests, and a user's function may not ask for it."""
    return _grader(kind).needs_gold


def gold_fault(kind: str, *, gold: str | None, problem: str, fields: Mapping[str, Any]) -> str | None:
    """Why a gold fails its own grader, as a phrase that follows "the gold"; None if it passes or there is none.

    Code is run only where there is a sandbox.
    """
    grader, submission = _grader(kind), Submission("", gold or "", problem, fields, ended=True)
    if kind == "code":
        return code.check_tests(submission) if code.tests_of(submission) and sandbox_status()[0] else None
    if kind == "stdio":
        stdio.check_tests(submission)
        return None
    if not submission.gold.strip():
        return None
    if _SPREADSHEET_ERROR.fullmatch(submission.gold):
        return "is what a spreadsheet shows for a formula that failed"
    if fault := grader.gold_fault(submission):
        return fault
    if kind == "countdown":  # its gold is the target, which is not an answer
        return None
    layouts = (f"</reasoning>\n<answer>\n\\boxed{{{gold}}}\n</answer>", f"<answer>{gold}</answer>", submission.gold)
    tried = layouts[:1] if kind in KINDS else layouts  # a user's function may expect any of them
    if any(grader.judge(replace(submission, completion=completion)).reason is None for completion in tried):
        return None
    return "is graded wrong when it is given as the answer"


def _grader(kind: str) -> _Grader:
    if kind in _GRADERS:
        return _GRADERS[kind]
    if named := split_kind(kind):
        user = load_user_grader(*named)
        return _Grader(user.version, user.judge, needs_gold=user.needs_gold)
    if kind.startswith(IN_PYTHON):
        function = function_grader(kind)
        return _Grader(function.version, function.judge, needs_gold=function.needs_gold)
    if kind == "d1":
        raise InputError("d1's verdicts are stored beside the default ones. Read them with: stats --grader d1")
    raise InputError(f"There is no grader {kind!r}. Use {', '.join(KINDS)}, or your own as file.py:function.")


def _verdict(kind: str, grader: str, version: str, found: Judgement) -> Verdict:
    correct = found.reason is None
    score = float(correct) if found.score is None else found.score
    return Verdict(grader, kind, version, correct, score, found.rule, found.partial, found.answer, found.reason)
