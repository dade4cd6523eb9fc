"""Importing files: everything is read and graded first, and then stored in one transaction."""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import sqlalchemy as sa

from agents.diagnosis.assessing import judge_completion, label_beside_bare, with_verdicts
from agents.diagnosis.regrading import regrade_run
from agents.grading import KINDS, PROGRAM_KINDS, GraderFault, check_grader, gold_fault, sandbox_status
from agents.grading.custom import restart_user_graders, split_kind
from agents.grading.kinds import grader_version
from agents.grading.workers import PARALLEL
from agents.importers import d1, inspect_logs, lm_eval, result_table
from agents.importers.exports import is_database
from agents.importers.merging import MergedRun, merge, natural_order
from agents.importers.restoring import restore
from agents.importers.samples import GIVEN, ForeignRun, ForeignTrace, Imported, ImportOptions
from store import VERSION, InputError, queries, writing
from store.condition import Condition
from store.database import Database
from store.generations import add_generation
from store.keys import digest
from store.location import user_path
from store.queries import graders
from store.records import Generation, NewRun, NewTrace, Problem, Run, Verdict

log = logging.getLogger(__name__)


_READERS: dict[str, Callable[[Path, ImportOptions], list[ForeignRun]]] = {
    "d1": d1.read,
    "lm-eval": lm_eval.read,
    "inspect": inspect_logs.read,
    "table": result_table.read,
}


@dataclass(frozen=True, slots=True)
class _ImportedDataset:
    """The problems of a run and its other seeds. The statistics cluster seeds only if they share a dataset."""

    hash: str
    problems: list[Problem]


def import_files(paths: Sequence[Path], kind: str, options: ImportOptions, db: Path | None = None) -> list[Imported]:
    """Store what the files hold, all or nothing. A run that was imported before is not stored again."""
    restart_user_graders()
    options = _checked_options(kind, options)
    paths = sorted(dict.fromkeys(user_path(path) for path in paths), key=lambda path: natural_order(str(path)))
    if kind == "thinkfirst":
        return restore(paths, db, options.name, options.encoding)
    if database_file := next(filter(is_database, paths), None):
        raise InputError(f"{database_file} is an SQLite database. If thinkfirst wrote it, use --from thinkfirst.")
    if kind == "lm-eval":
        paths = lm_eval.samples_files(paths)
    runs = merge([source for path in paths for source in _READERS[kind](path, options)], options)
    data = _datasets(runs)
    with Database.open(db, missing_ok=True) as database, database.read() as connection:
        known = [_find_stored_run(connection, run, own) for run, own in zip(runs, data, strict=True)]
    traces = [
        [] if found else _grade_run(run.source, run.problems, allow_unsandboxed=options.allow_unsandboxed)
        for run, found in zip(runs, known, strict=True)
    ]
    with Database.open(db, write=True) as database, database.write() as connection:
        earlier = queries.list_runs(connection)
        results = [_store_run(connection, kind, *parts) for parts in zip(runs, data, traces, strict=True)]
    for run, found in zip(runs, known, strict=True):
        if found:
            _renew_verdicts(db, found, run.source.grader, options)
        _warn_about_stored_runs(run, found, earlier, options)
    return results


def _checked_options(kind: str, options: ImportOptions) -> ImportOptions:
    """Refuse bad values and flags that this kind of file does not use, and give a user's grader its full path."""
    flags = {f"--{part}-column": ["table"] for part in options.columns}  # those given, and the kinds that use each
    if not options.header:
        flags["--no-header"] = ["table"]
    if options.metric:
        flags["--metric"] = ["lm-eval", "inspect"]
    if options.filter:
        flags["--filter"] = ["lm-eval"]
    if options.grader == GIVEN:
        flags[f"--grader {GIVEN}"] = ["lm-eval", "inspect", "table"]
    for flag, kinds in flags.items():
        if kind not in kinds:
            raise InputError(f"{flag} is for --from {' or '.join(kinds)}, not {kind}. Leave it out.")
    if kind == "thinkfirst" and (options.benchmark or options.grader or options.condition):
        raise InputError("An export holds each run's benchmark, grader and condition. Give it no flag but --name.")
    if any(text is not None and not text.strip() for text in (options.name, options.benchmark)):
        raise InputError("--name and --benchmark cannot be empty. Give a word, or leave the flag out.")
    if options.name and options.name.isdigit():
        log.warning("The name %s could be taken for a run's id. Select it as name=%s.", options.name, options.name)
    if not math.isfinite(options.condition.get("temperature", 0)):
        raise InputError("--temperature must be a finite number.")
    if options.grader in (None, GIVEN):
        return options
    check_grader(options.grader)
    named = split_kind(options.grader)  # stored whole, so that `regrade` finds it from any folder
    return replace(options, grader=f"{named[0]}:{named[1]}") if named else options


def _datasets(runs: Sequence[MergedRun]) -> list[_ImportedDataset]:
    """The dataset of each run. Runs that differ only in their seed share one."""

    def arm(run: MergedRun) -> str:
        return digest([run.source.benchmark, {**run.source.condition, "seed": None}])

    problems: dict[str, dict[str, Problem]] = defaultdict(dict)
    for run in runs:
        for sample, problem in zip(run.source.samples, run.problems, strict=True):
            if problems[arm(run)].setdefault(problem.key, problem).gold != problem.gold:
                raise InputError(f"{sample.where} has another gold than the same problem under another seed. Fix one.")
    data = []
    for run in runs:
        own = list(problems[arm(run)].values())
        # Ids count, unlike in the hash of a benchmark's data: a run without texts pairs by them. Fields count where
        # the grader reads them.
        reads_fields = run.source.grader in PROGRAM_KINDS or run.source.grader not in (None, *KINDS)
        described = (digest([p.key, p.id, p.gold, p.fields if reads_fields else None]) for p in own)
        data.append(_ImportedDataset(digest(["import", sorted(described)]), own))
    return data


def _find_stored_run(connection: sa.Connection, run: MergedRun, data: _ImportedDataset) -> Run | None:
    source = run.source
    return queries.find_run(connection, writing.run_key(source.benchmark, data.hash, source.condition, run.source_hash))


def _store_run(
    connection: sa.Connection, kind: str, run: MergedRun, data: _ImportedDataset, traces: Sequence[NewTrace]
) -> Imported:
    if found := _find_stored_run(connection, run, data):  # also where another process was first
        return Imported(found.id, new=False)
    source, condition = run.source, Condition(run.source.condition, imported=True)
    dataset_id, ids = _add_dataset(connection, kind, source, data)
    seeds = () if condition.seed is None else (condition.seed,)
    provenance = {**source.provenance, "imported_from": kind, "imported_by": f"thinkfirst {VERSION}"}
    new = NewRun(run.name, "import", condition, source.grader, {}, seeds, provenance, run.source_hash)
    run_id = writing.add_run(connection, dataset_id, new)
    writing.select_problems(connection, run_id, [ids[problem.key] for problem in run.problems])
    identity = digest([run.source_hash, condition])
    for sample, problem, trace in zip(source.samples, run.problems, traces, strict=True):
        if sample.completion is not None:
            # No request of ours has this key, so imported text is never served from the cache.
            key = digest(["import", identity, problem.key])
            call = Generation(key, "completion", sample.completion, condition.model("executor"), **sample.call)
            trace = replace(trace, completion=add_generation(connection, call))
        writing.add_trace(connection, run_id, ids[problem.key], trace)
    return Imported(run_id, new=True, traces=len(traces))


def _add_dataset(
    connection: sa.Connection, kind: str, source: ForeignRun, data: _ImportedDataset
) -> tuple[int, dict[str, int]]:
    """Runs on the same problems share their fields. A later import adds fields, and changes none."""
    label = f"imported from {kind}"
    dataset_id, _ = writing.add_dataset(connection, source.benchmark, data.hash, label, ())
    stored = {problem.key: problem.fields for problem in queries.dataset_problems(connection, dataset_id)}
    problems = [replace(p, fields={**p.fields, **stored.get(p.key, {})}) for p in data.problems]
    differing = set()
    for imported, merged in zip(data.problems, problems, strict=True):
        differing |= {name for name, value in imported.fields.items() if str(merged.fields[name]) != str(value)}
    if differing:
        log.warning(
            "%s: these problems were imported before with other values of %s. The earlier values stand.",
            source.path,
            ", ".join(sorted(differing)),
        )
    return writing.add_dataset(connection, source.benchmark, data.hash, label, problems)


def _renew_verdicts(db: Path | None, found: Run, kind: str | None, options: ImportOptions) -> None:
    """Grade a run that was imported before again, if its grader has been edited or the user now names another."""
    if kind is None or (found.grader != kind and not options.grader):
        return
    with Database.open(db) as database, database.read() as connection:
        graded_by = graders(connection, found.id, "default")
    if kind in KINDS and found.grader == kind and graded_by <= {(kind, grader_version(kind))}:
        return  # the user's own grader may read anything, so it is always asked
    with Database.open(db, write=True) as database:
        result = regrade_run(database, found, kind, allow_unsandboxed=options.allow_unsandboxed)
        label_beside_bare(database, [found.id])
    if result.changed:
        log.warning("The grader of run %d has changed, and with it %d verdict(s).", found.id, result.changed)


def _warn_about_stored_runs(run: MergedRun, found: Run | None, earlier: Sequence[Run], options: ImportOptions) -> None:
    source = run.source
    if found and found.grader != source.grader and not options.grader:
        log.warning("Run %d keeps its grader, %s. --grader changes it.", found.id, found.grader)
    if found and found.name != run.name:
        log.warning("If these results are another model's, say so with --planner or --executor to store them apart.")
    namesakes = []
    for other in earlier:
        same_seed = other.condition.get("seed") == source.condition.get("seed")
        if other.name == run.name and other.benchmark == source.benchmark and same_seed:
            namesakes.append(str(other.id))
    if namesakes and not found:
        log.warning(
            "Run %s has the name %r too, so choose between them by id. Shards of one run must be imported together.",
            ", ".join(namesakes),
            run.name,
        )


def _grade_run(source: ForeignRun, problems: Sequence[Problem], *, allow_unsandboxed: bool) -> list[NewTrace]:
    """A trace for each sample, without its generation. A fault of the grader ends the import."""

    def trace_of(sample: ForeignTrace, problem: Problem) -> NewTrace:
        if sample.error:
            return NewTrace(error=sample.error)
        try:
            verdicts = (
                _verdicts_from_grader(source, sample, problem, allow_unsandboxed)
                if source.grader
                else _verdicts_from_file(source, sample)
            )
        except GraderFault as fault:
            raise InputError(
                f"{sample.where}: {fault} Correct it or choose another --grader; nothing was imported."
            ) from None
        planned = NewTrace(plan=sample.plan, plan_shown=sample.plan)
        return with_verdicts(planned, problem, source.grader, sample.completion, verdicts)

    with ThreadPoolExecutor(PARALLEL) as threads:  # code, symbolic and users' graders wait for processes of their own
        traces = list(threads.map(trace_of, source.samples, problems))
    _warn_about_grading(source, traces, allow_unsandboxed)
    return traces


def _verdicts_from_file(source: ForeignRun, sample: ForeignTrace) -> tuple[Verdict, ...]:
    if sample.score is None:
        return ()
    version = source.scorer or ""
    return (Verdict("default", GIVEN, version, sample.score == 1, sample.score, GIVEN, answer=sample.answer),)


def _verdicts_from_grader(
    source: ForeignRun, sample: ForeignTrace, problem: Problem, allow_unsandboxed: bool
) -> tuple[Verdict, ...]:
    kind, text = source.grader, sample.completion
    ended = sample.call.get("stop_reason") != "length"
    if kind is None or text is None:
        return ()
    # Such as #REF!, which `exact` would compare.
    broken = kind not in PROGRAM_KINDS and (problem.gold or "").startswith("#")
    if broken and (fault := gold_fault(kind, gold=problem.gold, problem=problem.text, fields=problem.fields)):
        raise GraderFault(f"The gold {problem.gold!r:.60} {fault}.")
    if problem.gold is None and kind == "numeric" and source.condition.get("template") == "d1":
        # d1 writes null for a gold that it cannot read, such as a negative one, and counts every answer as wrong.
        return judge_completion(kind, text, problem=replace(problem, gold="-1"), ended=ended)[1:]
    return judge_completion(kind, text, problem=problem, ended=ended, allow_unsandboxed=allow_unsandboxed)


def _warn_about_grading(source: ForeignRun, traces: Sequence[NewTrace], allow_unsandboxed: bool) -> None:
    """Warn of samples that got no verdict, and of verdicts that differ from the file's own scores."""
    ungraded = []
    compared = differing = 0
    for sample, trace in zip(source.samples, traces, strict=True):
        if sample.error:
            continue
        verdict = next((each for each in trace.verdicts if each.grader == "default"), None)
        if verdict is None:
            ungraded.append(sample.where)
        elif sample.score is not None:
            compared += 1
            if verdict.correct != (sample.score == 1):
                differing += 1
    if ungraded:
        cause = "They have no gold, or no tests." if source.grader else "The file gives them no score."
        if source.grader in PROGRAM_KINDS and not allow_unsandboxed:
            has_sandbox, why_not = sandbox_status()
            if not has_sandbox:
                cause = why_not
        log.warning("Samples stored ungraded: %d, the first at %s. %s", len(ungraded), ungraded[0], cause)
    if differing:
        log.warning(
            "%s was graded as %r, which differs from its own scores on %d of %d. --grader %s takes its own.",
            source.path,
            source.grader,
            differing,
            compared,
            GIVEN,
        )
