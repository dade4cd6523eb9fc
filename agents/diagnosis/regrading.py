"""Grading stored completions again. No model is called, and a run is never left with two graders' verdicts."""

import logging
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from agents.diagnosis.assessing import assessed
from agents.diagnosis.pages import pages
from agents.grading import KINDS, GraderFault, check_grader, gold_fault, sandbox_status
from agents.grading.custom import split_kind
from store import InputError, queries, writing
from store.database import Database
from store.records import Label, NewTrace, Run, Verdict
from store.trace import Trace

_THREADS = min(8, os.cpu_count() or 1)  # code, symbolic and users' graders wait for processes of their own
_log = logging.getLogger(__name__)


@dataclass(slots=True)
class Regraded:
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
    if kind not in KINDS or kind == "code":  # these would have to be run to find out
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
) -> Regraded:
    """Grade a run with its own grader, or with `override`, which then becomes its own. It is one transaction."""
    kind = _whole(override) if override else run.grader
    result = Regraded(run.id, run.name, kind)
    obstacle = None if override else _obstacle(run)
    if kind == "code" and not allow_unsandboxed and not (sandbox := sandbox_status())[0]:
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
                _note(trace, outcome, result, changes)
            on_page(len(page))
    if result.not_graded:
        cause = obstacle or "They have no gold, or no tests, to be graded by."
        result.notes.append(f"{result.not_graded} completions could not be graded. {cause}")
    _store(database, changes, result)
    for note in result.notes:
        _log.warning("Run %d (%s): %s", run.id, run.name, note)
    return result


def _whole(kind: str) -> str:
    """A kind as it is stored: a user's file by its resolved path, so that it is found from any folder."""
    named = split_kind(kind)
    return f"{named[0]}:{named[1]}" if named else kind


def _may_be_foreign(run: Run, kind: str) -> bool:
    """Whether someone else may have chosen the grader. A path that is not resolved was not stored by this machine."""
    return run.origin == "import" or "imported_from" in run.provenance or kind != _whole(kind)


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


def _note(trace: Trace, outcome: NewTrace | GraderFault, result: Regraded, changes: _Changes) -> None:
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


def _store(database: Database, changes: _Changes, result: Regraded) -> None:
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


def _count(trace: Trace, verdicts: Sequence[Verdict], result: Regraded) -> None:
    result.graded += 1
    if trace.verdict is None:
        result.newly_graded += 1
        return
    pairs = [(old, new) for new in verdicts if (old := trace.verdicts.get(new.grader)) and old.kind != "given"]
    result.changed += any((old.correct, old.score) != (new.correct, new.score) for old, new in pairs)
    result.now_right += verdicts[0].correct and not trace.verdict.correct
    result.now_wrong += trace.verdict.correct and not verdicts[0].correct
