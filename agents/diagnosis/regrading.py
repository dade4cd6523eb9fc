"""Grading stored completions again, and counting stored votes again. No model is called.

A run is never left with two graders' verdicts.
"""

import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial

import sqlalchemy as sa

from agents.diagnosis.assessing import assessed
from agents.diagnosis.pages import pages
from agents.grading import KINDS, PROGRAM_KINDS, GraderFault, check_grader, gold_fault, sandbox_status
from agents.grading.agreement import Said, agreeing, read_answer
from agents.grading.custom import split_kind
from agents.grading.kinds import grader_version
from agents.thinking import after_thinking
from store import InputError, queries, tables, writing
from store.database import Database
from store.records import CHOSEN_BY, Generation, Label, NewTrace, Run, Verdict
from store.trace import Trace

_CHOSEN_BY_OLD_GRADER = (
    "Its solutions were chosen under another grader. Repeat its eval, which chooses again from the stored calls."
)
_THREADS = min(8, os.cpu_count() or 1)  # code, symbolic and users' graders wait for processes of their own
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class RegradeSummary:
    """What became of one run. Each completion counts in one of `graded`, `given`, `not_graded` and `errors`."""

    run_id: int
    name: str
    grader: str | None
    graded: int = 0
    newly_graded: int = 0  # had no verdict before
    changed: int = 0  # had verdicts, and one of them now has another score
    now_right: int = 0  # by the default verdict
    now_wrong: int = 0
    given: int = 0  # scored by the file that they were imported from
    not_graded: int = 0  # no gold, or no grader to be had here
    errors: int = 0  # the grader failed
    notes: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _Changes:
    """What is to be written of one run, by trace id."""

    version: str | None = None  # of the grader, once it has given a verdict
    renewed: list[tuple[int, list[Verdict], Label | None]] = field(default_factory=list)
    unrenewed: list[tuple[int, str, str | None]] = field(default_factory=list)  # the old version, and any error


def check_override(database: Database, runs: Sequence[Run], kind: str) -> None:
    """Raise `InputError`, before any verdict is replaced, unless the user's choice of grader suits all these runs."""
    benchmarks = sorted({run.benchmark for run in runs})
    if len(benchmarks) > 1:
        raise InputError(
            f"--grader {kind} would replace the verdicts of several benchmarks ({', '.join(benchmarks)}). "
            f"Choose one, as in --run benchmark={benchmarks[0]}."
        )
    check_grader(kind)
    if kind not in KINDS or kind in PROGRAM_KINDS:  # these would have to be run to find out
        return
    for dataset_id in {run.dataset_id for run in runs if run.grader != kind}:
        with database.read() as connection:
            problems = queries.dataset_problems(connection, dataset_id)
        for problem in problems:
            if fault := gold_fault(kind, gold=problem.gold, problem=problem.text, fields=problem.fields):
                raise InputError(
                    f"The gold {(problem.gold or '')[:60]!r} of problem {problem.id} {fault}, so the {kind} "
                    "grader does not suit this data. Choose another --grader; nothing was changed."
                )


def regrade_run(
    database: Database,
    run: Run,
    override: str | None = None,
    *,
    allow_unsandboxed: bool = False,
    on_page: Callable[[int], None] = lambda count: None,
) -> RegradeSummary:
    """Grade a run with its own grader, or with `override`, which then becomes its own. It is one transaction."""
    kind = _stored_kind(override) if override else run.grader
    result = RegradeSummary(run.id, run.name, kind)
    obstacle = None if override else _obstacle(run)
    if kind in PROGRAM_KINDS and not allow_unsandboxed and not (sandbox := sandbox_status())[0]:
        obstacle = sandbox[1]
    with database.read() as connection:
        trace_ids = [outcome.trace_id for outcome in queries.outcomes(connection, run.id) if outcome.trace_id]
    grade = partial(_grade, kind=None if obstacle else kind, allow_unsandboxed=allow_unsandboxed)
    changes = _Changes()
    with ThreadPoolExecutor(_THREADS) as threads:
        for page in pages(database, trace_ids):
            answered = [trace for trace in page if trace.generation]
            ours = [trace for trace in answered if not (trace.verdict and trace.verdict.kind == "given")]
            result.given += len(answered) - len(ours)
            for trace, outcome in zip(ours, threads.map(grade, ours), strict=True):
                _record_outcome(trace, outcome, result, changes)
            on_page(len(page))
    if result.not_graded:
        cause = obstacle or "They have no gold, or no tests, to be graded by."
        result.notes.append(f"{result.not_graded} completions could not be graded. {cause}")
    _store(database, changes, result)
    for note in result.notes:
        _log.warning("Run %d (%s): %s", run.id, run.name, note)
    return result


def _stored_kind(kind: str) -> str:
    """A kind as it is stored: a user's file by its resolved path, so that it is found from any folder."""
    named = split_kind(kind)
    return f"{named[0]}:{named[1]}" if named else kind


def _may_be_foreign(run: Run, kind: str) -> bool:
    """Whether someone else may have chosen the grader. A path that is not resolved was not stored by this machine."""
    return run.origin == "import" or "imported_from" in run.provenance or kind != _stored_kind(kind)


def _obstacle(run: Run) -> str | None:
    """Why the run's own grader cannot be used here, if so."""
    if run.grader is None:
        return "The run has no grader; name one with --grader."
    if run.grader not in KINDS and _may_be_foreign(run, run.grader):
        return (
            f"The run comes from elsewhere, and its grader {run.grader!r} would run a file on this machine. "
            "If you trust that file, name it with --grader."
        )
    try:
        check_grader(run.grader)
    except InputError as error:
        return str(error)
    return None


def _grade(trace: Trace, kind: str | None, allow_unsandboxed: bool) -> NewTrace | GraderFault:
    """One trace with its new verdicts, or the fault that prevented them."""
    assert trace.generation is not None
    if kind is None:
        return NewTrace()
    try:
        solved = NewTrace(trace.generation, plan_shown=trace.plan_shown)
        return assessed(solved, trace.problem, kind, allow_unsandboxed=allow_unsandboxed)
    except GraderFault as fault:
        return fault
    except InputError as error:  # a user's file was broken or removed meanwhile
        return GraderFault(str(error))


def _record_outcome(trace: Trace, outcome: NewTrace | GraderFault, result: RegradeSummary, changes: _Changes) -> None:
    """Count one trace's outcome, and note it if it differs from what is stored."""
    if isinstance(outcome, GraderFault):
        result.errors += 1
        if result.errors == 1:
            result.notes.append(f"The grader failed, first on trace {trace.id}. {outcome}")
        if trace.verdict:
            changes.unrenewed.append((trace.id, trace.verdict.version, str(outcome)))
    elif not outcome.verdicts:
        result.not_graded += 1
        if trace.verdict:
            changes.unrenewed.append((trace.id, trace.verdict.version, None))
    else:
        verdicts = {verdict.grader: verdict for verdict in outcome.verdicts}
        verdicts |= {grader: verdict for grader, verdict in trace.verdicts.items() if verdict.kind == "given"}
        label = outcome.label
        _count(trace, outcome.verdicts, result)
        changes.version = outcome.verdicts[0].version
        if verdicts != trace.verdicts or label != next((old for old in trace.labels if old.source == "rule"), None):
            changes.renewed.append((trace.id, list(verdicts.values()), label))


def _store(database: Database, changes: _Changes, result: RegradeSummary) -> None:
    """Write a run's changes at once. An older grader's verdict never stays beside them: one accuracy has one grader."""
    outdated = [
        (trace_id, error)
        for trace_id, version, error in changes.unrenewed
        if version != changes.version or result.changed  # a version may miss a file that the grader reads
    ]
    if changes.version is None or not (changes.renewed or outdated):
        return
    with database.write() as connection:
        writing.update_run(connection, result.run_id, grader=result.grader)
        for renewed in changes.renewed:
            writing.regrade_trace(connection, *renewed)
        for trace_id, error in outdated:
            writing.regrade_trace(connection, trace_id, (), None, error)
    if outdated:
        result.notes.append(f"{len(outdated)} completions lost the earlier grader's verdict, and are not scored.")


def _count(trace: Trace, verdicts: Sequence[Verdict], result: RegradeSummary) -> None:
    """Add one graded trace to the run's summary."""
    result.graded += 1
    if trace.verdict is None:
        result.newly_graded += 1
        return
    pairs = [(old, new) for new in verdicts if (old := trace.verdicts.get(new.grader)) and old.kind != "given"]
    if any((old.correct, old.score) != (new.correct, new.score) for old, new in pairs):
        result.changed += 1
    if verdicts[0].correct and not trace.verdict.correct:
        result.now_right += 1
    if trace.verdict.correct and not verdicts[0].correct:
        result.now_wrong += 1


def recount(database: Database, run: Run, result: RegradeSummary, *, allow_unsandboxed: bool) -> None:
    """Choose the solutions of a vote or a cascade again, after the run has been graded again.

    A plain vote is counted from its stored solutions. A cascade needs its graph, and so does a vote whose traces do
    not list every member's solution and plan. If the grader has changed, such a run has no results until `eval` is
    repeated, since its old choices under the new grader are not what any method would give.
    """
    if run.condition.get("graph") not in ("vote", "cascade") or result.grader is None or not result.graded:
        return
    grader_changed = run.provenance.get(CHOSEN_BY) != grader_version(result.grader)
    with database.read() as connection:
        trace_ids = [
            each.trace_id for each in queries.outcomes(connection, run.id) if each.trace_id and each.generation_id
        ]
    needs_graph = False
    for page in pages(database, trace_ids):
        for trace in page:
            if trace.verdict and not _count_again(database, run, trace, result.grader, allow_unsandboxed):
                needs_graph = True
    # A user's grader can change while its version does not, through a file or a variable that it reads.
    if needs_graph and (grader_changed or result.changed):
        _withhold_results(database, run, trace_ids, result, forget_chooser=not grader_changed)


def _count_again(database: Database, run: Run, trace: Trace, kind: str, allow_unsandboxed: bool) -> bool:
    """Store the solution that now wins one problem. Return False if the trace alone cannot tell which that is."""
    if run.condition.get("graph") == "cascade":
        return False
    solutions = [call for call in trace.calls if call.role == "completion"]
    if len(solutions) < 2:
        return True
    # A trace lists a call once, however many members made it, and keeps only the winner's plan as it was shown.
    shown_otherwise = run.condition.get("corruption") or run.condition.get("placement") == "markers"
    if len(solutions) != run.condition.get("samples") or shown_otherwise:
        return False
    try:
        winner = _winner(solutions, trace.problem.text, kind)
        if trace.generation and winner.key != trace.generation.key:
            new = assessed(_won_by(winner, trace), trace.problem, kind, allow_unsandboxed=allow_unsandboxed)
            with database.write() as connection:
                writing.add_trace(connection, run.id, _problem_id(connection, trace), new)
    except GraderFault:
        return False
    return True


def _withhold_results(
    database: Database, run: Run, trace_ids: list[int], result: RegradeSummary, *, forget_chooser: bool
) -> None:
    """Make every result of a run an error, which `eval` tries again. The completions and model calls stay stored."""
    with database.write() as connection:
        for trace_id in trace_ids:
            writing.regrade_trace(connection, trace_id, (), None, _CHOSEN_BY_OLD_GRADER)
        if forget_chooser:  # or the next regrade would take the old choices for current ones
            writing.update_run(connection, run.id, provenance={**run.provenance, CHOSEN_BY: None})
    result.not_graded += result.graded
    result.graded = result.newly_graded = result.changed = result.now_right = result.now_wrong = 0
    result.notes.append(_CHOSEN_BY_OLD_GRADER)
    _log.warning("Run %d (%s) is not scored. %s", run.id, run.name, _CHOSEN_BY_OLD_GRADER)


def _winner(solutions: list[Generation], problem: str, kind: str) -> Generation:
    """By the rule of the vote graph: the commonest answer, then the most confident solution, then the earliest."""
    said = []
    for each in solutions:
        ended = each.stop_reason != "length"
        said.append(Said(each.graded_text, read_answer(kind, each.graded_text, problem, ended), ended))
    groups = agreeing(kind, problem, said)
    most = max(map(len, groups), default=0)
    leading = [solutions[at] for at in sorted(at for group in groups if len(group) == most for at in group)]
    return max(leading or solutions, key=lambda each: each.details.get("confidence") or 0.0)


def _won_by(winner: Generation, trace: Trace) -> NewTrace:
    """The trace with another solution. A member's plan is the last one that was written before its solution."""
    failed_usd = None if trace.cost_usd is None else trace.cost_usd - sum(call.cost_usd or 0 for call in trace.calls)
    new = NewTrace(winner, plan=trace.plan, plan_shown=trace.plan_shown, calls=trace.calls, failed_usd=failed_usd)
    if plans := [call for call in trace.calls[: trace.calls.index(winner)] if call.role == "plan"]:
        text = (after_thinking(plans[-1].text) or "").strip()
        return replace(new, plan=text, plan_shown=text, plan_generation=plans[-1])
    return new


def _problem_id(connection: sa.Connection, trace: Trace) -> int:
    query = sa.select(tables.trace.c.problem_id).where(tables.trace.c.id == trace.id)
    return int(connection.execute(query).scalar_one())
