"""The one path from a completion to its verdicts, its error class and its plan's leak."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from agents.diagnosis.pages import pages
from agents.diagnosis.rules import classify
from agents.grading import PROGRAM_KINDS, grade
from agents.grading.agreement import read_answer
from agents.grading.leaks import NO_VALUE_KINDS, classify_leak
from store import queries, writing
from store.baselines import best_baselines, by_seed, confounds, differences
from store.database import Database
from store.records import ENDED_EARLY, OUT_OF_CANVAS, NewTrace, Problem, Run, Verdict
from store.trace import get_traces

_ONLY_MARKERS = re.compile(r"(Step \d+:\n?)+")


def assessed(trace: NewTrace, problem: Problem, kind: str, *, allow_unsandboxed: bool = False) -> NewTrace:
    """A solved trace, graded. Blocks, within a time limit, and raises ``GraderFault`` if the grader fails."""
    assert trace.completion is not None
    text, ended = trace.completion.graded_text, trace.completion.stop_reason != "length"
    verdicts = judge_completion(kind, text, problem=problem, ended=ended, allow_unsandboxed=allow_unsandboxed)
    if not verdicts and kind not in PROGRAM_KINDS:
        trace = replace(trace, ungraded_answer=read_answer("exact", text, problem.text, ended))
    return with_verdicts(trace, problem, kind, text, verdicts)


def with_verdicts(
    trace: NewTrace, problem: Problem, kind: str | None, text: str | None, verdicts: tuple[Verdict, ...]
) -> NewTrace:
    """A trace with these verdicts on its text, and the label and the leak that go with them."""
    plan, label, leak = _without_markers(trace.plan_shown), None, None
    if verdicts and verdicts[0].grader == "default" and text is not None:
        label = classify(problem, plan, text, verdicts[0])
    if plan is not None and problem.text and problem.gold and kind not in NO_VALUE_KINDS:
        leak = classify_leak(plan, problem.text, problem.gold)
    return replace(trace, verdicts=verdicts, label=label, leak=leak)


def _without_markers(plan_shown: str | None) -> str | None:
    """What ``--placement markers`` shows counts as an empty plan, or its numbers would be taken for values."""
    return "" if plan_shown and _ONLY_MARKERS.fullmatch(plan_shown) else plan_shown


def judge_completion(
    kind: str, text: str, *, problem: Problem, ended: bool, allow_unsandboxed: bool = False
) -> tuple[Verdict, ...]:
    """Every grader's verdict, the default one first; none if it cannot be graded. Blocks, within a time limit."""
    graded = grade(
        kind,
        text,
        gold=problem.gold,
        problem=problem.text,
        fields=problem.fields,
        ended=ended,
        allow_unsandboxed=allow_unsandboxed,
    )
    return tuple(_explained(verdict, ended) for verdict in graded)


def _explained(verdict: Verdict, ended: bool) -> Verdict:
    """Say why there is no answer: the model stopped without one, or had no room left for one."""
    if verdict.grader != "default":
        return verdict
    if not ended and verdict.reason in ("no-answer", "format-failure"):
        return replace(verdict, reason=OUT_OF_CANVAS)
    return replace(verdict, reason=ENDED_EARLY) if verdict.reason == "no-answer" else verdict


def label_beside_bare(database: Database, run_ids: Collection[int]) -> None:
    """Label again the problems that a plan broke, now that the right solution without a plan can be compared."""
    with database.read() as connection:
        stored = queries.list_runs(connection)
    for planned, bare in _pairs(stored, run_ids):
        with database.read() as connection:
            solved = {each.key: each.trace_id for each in queries.outcomes(connection, bare.id) if each.correct}
            outcomes = queries.outcomes(connection, planned.id)
        broken = {each.trace_id: solved[each.key] for each in outcomes if each.correct is False and each.key in solved}
        for page in pages(database, [trace_id for trace_id in broken if trace_id]):
            with database.read() as connection:
                solutions = get_traces(connection, [broken[trace.id] or 0 for trace in page])
            found = []
            for trace, bare_trace in zip(page, solutions, strict=True):
                if not (trace.verdict and trace.graded_text):
                    continue
                plan = _without_markers(trace.plan_shown)
                label = classify(trace.problem, plan, trace.graded_text, trace.verdict, bare_trace.graded_text)
                if label and label not in trace.labels:
                    found.append((trace.id, label))
            if found:
                with database.write() as connection:
                    for trace_id, label in found:
                        writing.add_label(connection, trace_id, label)


def _pairs(stored: Sequence[Run], run_ids: Collection[int]) -> Iterator[tuple[Run, Run]]:
    """Each run with a plan, and the run that differs from it only in having none."""
    bare = [run for run in stored if run.condition.bare]
    for run in stored:
        alike = [other for other in bare if other.dataset_id == run.dataset_id and not run.condition.bare]
        if run.id in run_ids or any(other.id in run_ids for other in alike):
            twin = by_seed(run, best_baselines(run, alike))
            if twin and (run.id in run_ids or twin.id in run_ids) and not confounds(differences(run, twin)):
                yield run, twin
