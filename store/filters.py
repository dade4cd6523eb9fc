"""Finding traces: by verdict, class, leak or text, and by how another run did on the same problem."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal

import sqlalchemy as sa

from store.baselines import best_baselines, by_seed
from store.condition import of_the_plan
from store.errors import InputError
from store.findings import FINDINGS
from store.records import LABEL_SOURCES, UNCLASSIFIED, Run
from store.selection import filter_keys, select_runs
from store.tables import generation, label, problem, trace, verdict
from store.trace import Trace, get_traces

Result = Literal["right", "wrong", "error", "ungraded"]
Change = Literal["fixed", "broken"]
Sort = Literal["confidence", "-confidence"]  # least confident first, or most; traces that have none come last

_CHUNK = 200  # whole traces held at once while streaming


@dataclass(frozen=True, slots=True)
class TraceFilter:
    """What a trace must satisfy: every field that is set."""

    grader: str = "default"
    results: tuple[Result, ...] = ()  # any of these
    changes: tuple[Change, ...] = ()  # any of these, against `baselines`
    baselines: Mapping[int, Run] = field(default_factory=dict)  # by the id of the run that is set against it
    error_class: str | None = None
    leak: str | None = None
    reason: str | None = None
    search: str | None = None  # in the problem, the plan or the completion, in any letter case
    sort: Sort | None = None  # by default, run by run in the data's order


@dataclass(frozen=True, slots=True)
class Page:
    """Some of the matching traces, and how many match in all."""

    traces: list[Trace]
    total: int
    exact: bool  # False where the counting stopped, and `total` is a lower bound


def find_page(
    connection: sa.Connection, runs: Sequence[Run], wanted: TraceFilter, start: int, size: int, look_ahead: int = 20_000
) -> Page:
    """The matching traces from ``start`` on. No more than ``look_ahead`` later ones are counted."""
    shown: list[int] = []
    total = 0
    for total, trace_id in enumerate(matching_ids(connection, runs, wanted), 1):
        if start < total <= start + size:
            shown.append(trace_id)
        elif total >= start + size + look_ahead:
            return Page(get_traces(connection, shown), total, exact=False)
    return Page(get_traces(connection, shown), total, exact=True)


def trace_chunks(connection: sa.Connection, runs: Sequence[Run], wanted: TraceFilter) -> Iterator[list[Trace]]:
    """Every matching trace, a few hundred at a time."""
    ids = matching_ids(connection, runs, wanted)
    while chunk := list(islice(ids, _CHUNK)):
        yield get_traces(connection, chunk)


def counterpart(connection: sa.Connection, of: Trace, other: Run) -> Trace | None:
    """The trace of the same problem in another run."""
    by_text = bool(of.problem.text) and _has_text(connection, other)
    same = problem.c.key == of.problem.key if by_text else problem.c.source_id == of.problem.id
    query = sa.select(trace.c.id).join_from(trace, problem)
    query = query.where(trace.c.run_id == other.id, problem.c.dataset_id == other.dataset_id, same)
    found = connection.execute(query.limit(1)).scalar()
    return get_traces(connection, [found])[0] if found else None


def baseline_among(stored: Sequence[Run], run: Run, selector: str, named: Collection[str] = ()) -> Run:
    """The baseline for a run, chosen among the stored runs that a selector means."""
    # A run of `solve` is set against its like, which a selector passes over where there are others.
    alike = [each for each in stored if each.data_hash == run.data_hash and each.planner == selector]
    return baseline_for(run, alike if run.ad_hoc and alike else select_runs(stored, selector), selector, named)


def baseline_for(run: Run, candidates: Sequence[Run], selector: str, named: Collection[str] = ()) -> Run:
    """The best baseline among the candidates. A tie is refused, unless it is only between seeds."""
    others = [other for other in candidates if other.id != run.id]
    if len(candidates) > 1:  # a run that was named alone is taken whatever its benchmark is called
        others = [other for other in others if other.benchmark == run.benchmark]
    if not others:
        raise InputError(
            f"{selector!r} names no other run on {run.benchmark} to set run {run.id} against. "
            "Give --against the id of one; the runs command lists them."
        )
    tied = best_baselines(run, others, {*named, *filter_keys(selector)})
    if (chosen := by_seed(run, tied)) is None:
        ids = ", ".join(str(other.id) for other in tied)
        raise InputError(f"{selector!r} could mean any of runs {ids} for run {run.id}. Give --against one of the ids.")
    return chosen


def other_differences(run: Run, other: Run) -> list[str]:
    """What differs between two runs, aside from their plans and seeds, and from a graph that is under test."""
    differing = run.condition.differences(other.condition)
    found = [each.field for each in differing if not of_the_plan(each.field)]
    if other.condition.bare or run.condition.bare or not any(of_the_plan(each.field) for each in differing):
        found = [field for field in found if field != "graph"]
    if run.data_hash != other.data_hash and "import" not in (run.origin, other.origin):
        found.append("data")
    return found


def matching_ids(connection: sa.Connection, runs: Sequence[Run], wanted: TraceFilter) -> Iterator[int]:
    """The id of every matching trace, in the filter's order."""
    query = _query(connection, wanted)

    def query_for(run: Run) -> sa.Select[Any]:
        return query.where(_changed(connection, run, wanted)) if wanted.changes else query

    if not wanted.sort:
        for run in runs:
            with connection.execute(query_for(run), {"run_id": run.id}) as rows:
                for ids in rows.scalars().partitions(_CHUNK):
                    yield from ids
        return

    sign = -1 if wanted.sort == "-confidence" else 1
    ranked: list[tuple[bool, float, int]] = []
    for run in runs:
        with_confidence = query_for(run).add_columns(trace.c.confidence)
        for trace_id, confidence in connection.execute(with_confidence, {"run_id": run.id}):
            ranked.append((confidence is None, sign * (confidence or 0), trace_id))
    for _, _, trace_id in sorted(ranked):
        yield trace_id


def stored_reasons(connection: sa.Connection, runs: Sequence[Run]) -> list[str]:
    """The reasons that the default grader gave for these runs' failures."""
    query = sa.select(verdict.c.reason).distinct().join_from(trace, verdict)
    query = query.where(trace.c.run_id.in_([run.id for run in runs]), verdict.c.grader == "default")
    return sorted(reason for reason in connection.execute(query).scalars() if reason)


def _of_verdict(column: str, grader: str) -> sa.ScalarSelect[Any]:
    """A column of a trace's verdict, as a subquery."""
    own = (verdict.c.trace_id == trace.c.id) & (verdict.c.grader == grader)
    return sa.select(verdict.c[column]).where(own).scalar_subquery()


def _of_label(column: str) -> sa.ScalarSelect[Any]:
    """A column of the label that counts for a trace, as a subquery."""
    rank = sa.case({source: at for at, source in enumerate(LABEL_SOURCES)}, value=label.c.source)
    return sa.select(label.c[column]).where(label.c.trace_id == trace.c.id).order_by(rank).limit(1).scalar_subquery()


def _has_reason(name: str) -> sa.ColumnElement[bool]:
    """Whether a failure has this reason: in its verdict, at the end of its verdict's rule, or in a rule's label."""
    reason = _of_verdict("reason", "default")
    if name in FINDINGS:
        return (_of_label("source") == "rule") & _of_label("evidence").startswith(FINDINGS[name], autoescape=True)
    return (reason == name) | (
        reason.is_not(None) & _of_verdict("rule", "default").endswith(f"+{name}", autoescape=True)
    )


def _query(connection: sa.Connection, wanted: TraceFilter) -> sa.Select[Any]:
    # This order is that of the trace table's unique index, so nothing is sorted.
    """The ids of one run's traces that pass the filter, aside from `changes`. It takes the parameter ``run_id``."""
    query = sa.select(trace.c.id).where(trace.c.run_id == sa.bindparam("run_id")).order_by(trace.c.problem_id)
    correct = _of_verdict("correct", wanted.grader)
    if wanted.results:
        tests = {
            "right": correct.is_(True),
            "wrong": correct.is_(False),
            "error": trace.c.status == "error",
            "ungraded": (trace.c.status != "error") & correct.is_(None),
        }
        query = query.where(sa.or_(*(tests[result] for result in wanted.results)))
    if wanted.error_class:
        error_class = sa.func.coalesce(_of_label("error_class"), UNCLASSIFIED)
        query = query.where(correct.is_(False), error_class == wanted.error_class)
    if wanted.leak:
        query = query.where(trace.c.leak == wanted.leak)
    if wanted.reason:
        query = query.where(_has_reason(wanted.reason))
    if wanted.search:
        query = query.where(_mentions(connection, wanted.search))
    return query


def _mentions(connection: sa.Connection, text: str) -> sa.ColumnElement[bool]:
    """Whether a trace's problem, plan or completion contains the text, in any letter case."""
    texts = [
        sa.select(problem.c.text).where(problem.c.id == trace.c.problem_id).scalar_subquery(),
        trace.c.plan,
        trace.c.plan_shown,
        sa.select(generation.c.text).where(generation.c.id == trace.c.generation_id).scalar_subquery(),
    ]
    if text.isascii():
        return sa.or_(*(each.contains(text, autoescape=True) for each in texts))
    # SQLite's LIKE knows the letter case of ASCII alone.
    sqlite: Any = connection.connection.driver_connection
    folded = text.casefold()
    sqlite.create_function("mentions", -1, lambda *values: any(folded in (each or "").casefold() for each in values))
    return sa.func.mentions(*texts, type_=sa.Boolean)


def _changed(connection: sa.Connection, run: Run, wanted: TraceFilter) -> sa.ColumnElement[bool]:
    """Whether a trace is fixed or broken against its run's baseline, as the filter asks."""
    baseline = wanted.baselines[run.id]
    pair_on = "key" if _has_text(connection, run) and _has_text(connection, baseline) else "source_id"
    their_trace, their_problem, their_verdict = trace.alias(), problem.alias(), verdict.alias()
    theirs = sa.select(their_problem.c[pair_on]).select_from(their_trace.join(their_problem).join(their_verdict))
    theirs = theirs.where(their_trace.c.run_id == baseline.id, their_verdict.c.grader == wanted.grader)
    own = sa.select(problem.c[pair_on]).where(problem.c.id == trace.c.problem_id).scalar_subquery()
    correct = _of_verdict("correct", wanted.grader)
    tests = {
        "fixed": correct.is_(True) & own.in_(theirs.where(their_verdict.c.correct.is_(False))),
        "broken": correct.is_(False) & own.in_(theirs.where(their_verdict.c.correct.is_(True))),
    }
    return sa.or_(*(tests[change] for change in wanted.changes))


def _has_text(connection: sa.Connection, run: Run) -> bool:
    """Whether a run's problems have their text. Some imports give only ids."""
    query = sa.select(problem.c.text.is_not(None)).where(problem.c.dataset_id == run.dataset_id).limit(1)
    return bool(connection.execute(query).scalar())
