"""Verdicts and error labels for imported samples."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from agents.diagnosis.assessing import judge_completion, with_verdicts
from agents.grading import GraderFault, gold_fault, sandbox_status
from agents.grading.workers import PARALLEL
from agents.importers.samples import GIVEN, ForeignRun, ForeignTrace
from store import InputError
from store.records import NewTrace, StoredProblem, Verdict

_log = logging.getLogger(__name__)


def judge(source: ForeignRun, problems: Sequence[StoredProblem], *, allow_unsandboxed: bool) -> list[NewTrace]:
    """A trace for each sample, without its generation. A fault of the grader ends the import."""

    def trace_of(sample: ForeignTrace, problem: StoredProblem) -> NewTrace:
        if sample.error:
            return NewTrace(error=sample.error)
        try:
            verdicts = _graded(source, sample, problem, allow_unsandboxed) if source.grader else _given(source, sample)
        except GraderFault as fault:
            raise InputError(
                f"{sample.where}: {fault} Correct it or choose another --grader; nothing was imported."
            ) from None
        planned = NewTrace(plan=sample.plan, plan_shown=sample.plan)
        return with_verdicts(planned, problem, source.grader, sample.completion, verdicts)

    with ThreadPoolExecutor(PARALLEL) as threads:  # code, symbolic and users' graders wait for processes of their own
        traces = list(threads.map(trace_of, source.samples, problems))
    _report(source, traces, allow_unsandboxed)
    return traces


def _given(source: ForeignRun, sample: ForeignTrace) -> tuple[Verdict, ...]:
    if sample.score is None:
        return ()
    version = source.scorer or ""
    return (Verdict("default", GIVEN, version, sample.score == 1, sample.score, GIVEN, answer=sample.answer),)


def _graded(
    source: ForeignRun, sample: ForeignTrace, problem: StoredProblem, allow_unsandboxed: bool
) -> tuple[Verdict, ...]:
    kind, text, ended = source.grader, sample.completion, sample.call.get("stop_reason") != "length"
    if kind is None or text is None:
        return ()
    broken = kind != "code" and (problem.gold or "").startswith("#")  # such as #REF!, which `exact` would compare
    if broken and (fault := gold_fault(kind, gold=problem.gold, problem=problem.text or "", fields=problem.fields)):
        raise GraderFault(f"The gold {problem.gold!r:.60} {fault}.")
    if problem.gold is None and kind == "numeric" and source.condition.get("template") == "d1":
        # d1 writes null for a gold that it cannot read, such as a negative one, and counts every answer as wrong.
        return judge_completion(kind, text, problem=replace(problem, gold="-1"), ended=ended)[1:]
    return judge_completion(kind, text, problem=problem, ended=ended, allow_unsandboxed=allow_unsandboxed)


def _report(source: ForeignRun, traces: Sequence[NewTrace], allow_unsandboxed: bool) -> None:
    scored = [
        (sample, next((verdict for verdict in trace.verdicts if verdict.grader == "default"), None))
        for sample, trace in zip(source.samples, traces, strict=True)
        if not sample.error
    ]
    if ungraded := [sample.where for sample, verdict in scored if verdict is None]:
        cause = "They have no gold, or no tests." if source.grader else "The file gives them no score."
        if source.grader == "code" and not allow_unsandboxed and not (sandbox := sandbox_status())[0]:
            cause = sandbox[1]
        _log.warning("Samples stored ungraded: %d, the first at %s. %s", len(ungraded), ungraded[0], cause)
    both = [(sample.score == 1, verdict.correct) for sample, verdict in scored if verdict and sample.score is not None]
    if differing := sum(theirs != ours for theirs, ours in both):
        _log.warning(
            "%s was graded as %r, which differs from its own scores on %d of %d. --grader %s takes its own.",
            *(source.path, source.grader, differing, len(both), GIVEN),
        )
