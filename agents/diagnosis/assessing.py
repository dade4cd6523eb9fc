"""The one path from a completion to its verdicts, its label and its plan's leak, for eval, import and regrade."""

from dataclasses import asdict, replace

from agents.diagnosis.rules import classify
from agents.grading import grade
from agents.grading.agreement import read_answer
from agents.plans.leaks import NO_VALUE_KINDS, classify_leak
from store.records import ENDED_EARLY, OUT_OF_CANVAS, NewTrace, StoredProblem, Verdict


def assessed(trace: NewTrace, problem: StoredProblem, kind: str, *, allow_unsandboxed: bool = False) -> NewTrace:
    """A solved trace, graded. Blocks, within a time limit, and raises ``GraderFault`` if the grader fails."""
    assert trace.completion is not None
    text, ended = trace.completion.text, trace.completion.stop_reason != "length"
    verdicts = judge_completion(kind, text, problem=problem, ended=ended, allow_unsandboxed=allow_unsandboxed)
    if not verdicts and kind != "code":
        trace = replace(trace, ungraded_answer=read_answer("exact", text, problem.text or "", ended))
    return with_verdicts(trace, problem, kind, text, verdicts)


def with_verdicts(
    trace: NewTrace, problem: StoredProblem, kind: str | None, text: str | None, verdicts: tuple[Verdict, ...]
) -> NewTrace:
    """A trace with these verdicts on its text, and the label and the leak that go with them."""
    plan, label, leak = trace.plan_shown, None, None
    if verdicts and verdicts[0].grader == "default" and text is not None:
        label = classify(problem, plan, text, verdicts[0])
    if plan is not None and problem.text and problem.gold and kind not in NO_VALUE_KINDS:
        leak = classify_leak(plan, problem.text, problem.gold)
    return replace(trace, verdicts=verdicts, label=label, leak=leak)


def judge_completion(
    kind: str, text: str, *, problem: StoredProblem, ended: bool, allow_unsandboxed: bool = False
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
