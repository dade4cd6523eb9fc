"""Reading runs, their totals and their outcomes on each problem.

Totals are cached in the ``totals`` table. Triggers (see `store.tables`) delete a run's totals whenever its rows change,
so stored totals are never stale. A reader counts missing totals itself, and a writer stores them when it closes.
"""

from collections.abc import Mapping, Sequence, Set
from typing import Any, NamedTuple

import sqlalchemy as sa

from store.errors import InputError
from store.records import (
    ENDED_EARLY,
    ERROR_CLASSES,
    GIVEN_SCORES,
    GRADERS,
    LABEL_SOURCES,
    OUT_OF_CANVAS,
    UNREADABLE,
    Attention,
    Label,
    Outcome,
    Problem,
    Run,
    RunSummary,
)
from store.tables import attempt, attention, dataset, generation, label, problem, run, selection, totals, trace, verdict

_RUNS = sa.select(
    *(column for column in run.c if column.name != "key"),
    dataset.c.benchmark,
    dataset.c.hash.label("data_hash"),
    dataset.c.source.label("data_source"),
).join_from(run, dataset)
# Totals that lack the newest figure were kept by an earlier release, and are counted again.
CURRENT_TOTALS = sa.func.json_type(totals.c.figures, "$.grader_versions").is_not(None)
_KEPT_TOTALS = sa.select(totals.c.figures).where(
    totals.c.run_id == sa.bindparam("run_id"), totals.c.grader == sa.bindparam("grader"), CURRENT_TOTALS
)


def _run(row: sa.RowMapping) -> Run:
    return Run(**{**row, "seeds": tuple(row["seeds"])})


def list_runs(connection: sa.Connection) -> list[Run]:
    return [_run(row) for row in connection.execute(_RUNS.order_by(run.c.id)).mappings()]


def get_run(connection: sa.Connection, run_id: int) -> Run:
    return _run(connection.execute(_RUNS.where(run.c.id == run_id)).mappings().one())


def find_run(connection: sa.Connection, key: str) -> Run | None:
    """The run with this key (see `store.writing.run_key`), if it is stored."""
    row = connection.execute(_RUNS.where(run.c.key == key)).mappings().first()
    return _run(row) if row else None


def dataset_problems(connection: sa.Connection, dataset_id: int) -> list[Problem]:
    """Every stored problem of a dataset, in the data's order."""
    columns = (problem.c.key, problem.c.source_id, problem.c.text, problem.c.gold, problem.c.fields)
    query = sa.select(*columns).where(problem.c.dataset_id == dataset_id).order_by(problem.c.id)
    rows = connection.execute(query)
    return [Problem(label, text or "", gold, fields, stored_key=key) for key, label, text, gold, fields in rows]


def _with_verdicts(rows: sa.FromClause, grader: str) -> tuple[sa.FromClause, sa.FromClause, sa.FromClause]:
    """Join a grader's verdicts and the default grader's, which give the reason for a failure.

    Returns the join, then the table of each of the two.
    """
    asked = verdict.alias("asked")
    rows = rows.outerjoin(asked, (asked.c.trace_id == trace.c.id) & (asked.c.grader == grader))
    if grader == "default":
        return rows, asked, asked
    usual = verdict.alias("usual")
    return rows.outerjoin(usual, (usual.c.trace_id == trace.c.id) & (usual.c.grader == "default")), asked, usual


def _count(condition: sa.ColumnElement[bool]) -> sa.ColumnElement[Any]:
    return sa.func.count().filter(condition)


def summarize(connection: sa.Connection, of: Run, grader: str = "default") -> RunSummary:
    """A run's totals under a grader: the stored ones, or else counted now."""
    kept = connection.scalar(_KEPT_TOTALS, {"run_id": of.id, "grader": grader})
    figures = dict(kept or count_totals(connection, of.id, grader))
    mean_score = figures.pop("accuracy")  # the summary decides whether this may stand as the run's accuracy
    return RunSummary(run=of, grader=grader, mean_score=mean_score, **figures)


def count_totals(connection: sa.Connection, run_id: int, grader: str) -> dict[str, Any]:
    """Count the figures of a `RunSummary`. When you add a figure, make `CURRENT_TOTALS` ask for it."""
    rows, asked, usual = _with_verdicts(trace, grader)
    has_gold = sa.exists().where(problem.c.id == trace.c.problem_id, problem.c.gold != "")
    sums = {
        "n": sa.func.count(asked.c.score),
        "errors": _count(trace.c.status == "error"),
        "ungraded": _count((trace.c.status != "error") & asked.c.score.is_(None)),
        "ungraded_with_gold": _count((trace.c.status == "ungraded") & has_gold),
        "accuracy": sa.func.avg(asked.c.score),
        "ended_early": _count(usual.c.reason == ENDED_EARLY),
        "out_of_canvas": _count(usual.c.reason == OUT_OF_CANVAS),
        "plans": sa.func.count(trace.c.plan_empty),
        "plan_tokens": sa.func.avg(trace.c.plan_tokens),
        "plan_truncated_rate": sa.func.avg(trace.c.plan_truncated, type_=sa.Float),
        "empty_plans": _count(trace.c.plan_empty.is_(True)),
        "unchanged_plans": _count(trace.c.corruption_changed.is_(False)),
        "cost_usd": sa.case((sa.func.count(trace.c.cost_usd) == sa.func.count(), sa.func.total(trace.c.cost_usd))),
        "latency_s": sa.func.sum(trace.c.latency_s + sa.func.coalesce(trace.c.plan_latency_s, 0)),
        "flops": sa.func.sum(trace.c.flops),
        "plan_flops": sa.func.sum(trace.c.plan_flops),
        "grader_versions": sa.func.count(sa.distinct(asked.c.version)).filter(asked.c.kind != GIVEN_SCORES),
    }
    query = sa.select(*(total.label(name) for name, total in sums.items())).select_from(rows)
    found = connection.execute(query.where(trace.c.run_id == run_id)).mappings().one()
    return {"selected": selected_count(connection, run_id), **found}


def uncounted(connection: sa.Connection) -> list[int]:
    """The runs whose totals are not stored, or lack a figure."""
    counted = sa.select(totals.c.run_id).where(CURRENT_TOTALS)
    return list(connection.scalars(sa.select(run.c.id).where(run.c.id.not_in(counted))))


def keep_totals(connection: sa.Connection) -> None:
    """Count and store the totals that are missing, inside the caller's transaction."""
    for run_id in uncounted(connection):
        rows = [{"grader": grader, "figures": count_totals(connection, run_id, grader)} for grader in GRADERS]
        connection.execute(sa.delete(totals).where(totals.c.run_id == run_id))
        connection.execute(sa.insert(totals).values(run_id=run_id), rows)


def decoding_seconds(connection: sa.Connection, run_id: int) -> float:
    """The executor's time on a run, without the planner's."""
    query = sa.select(sa.func.total(trace.c.latency_s)).where(trace.c.run_id == run_id)
    return float(connection.execute(query).scalar_one())


def selected_count(connection: sa.Connection, run_id: int) -> int:
    """How many problems a run set out to solve."""
    return connection.execute(sa.select(sa.func.count()).where(selection.c.run_id == run_id)).scalar_one()


def outcomes(connection: sa.Connection, run_id: int, grader: str = "default") -> list[Outcome]:
    """One for each selected problem, in the run's order, whether it has been solved or not."""
    traced = (trace.c.run_id == selection.c.run_id) & (trace.c.problem_id == selection.c.problem_id)
    rows, asked, usual = _with_verdicts(selection.join(problem).outerjoin(trace, traced), grader)
    query = sa.select(
        *(problem.c.key, problem.c.source_id, problem.c.text.is_not(None), problem.c.gold),
        *(trace.c.id, trace.c.status, asked.c.correct, asked.c.score, asked.c.partial, usual.c.reason),
        *(trace.c.leak, trace.c.card, trace.c.generation_id, asked.c.reason.in_(UNREADABLE)),
    ).select_from(rows)
    query = query.where(selection.c.run_id == run_id).order_by(selection.c.position)
    return list(map(Outcome._make, connection.execute(query).all()))


def finished(connection: sa.Connection, run_id: int, kind: str) -> dict[str, bool]:
    """Whether each problem that already has a default verdict of this grader kind is right, by key."""
    query = sa.select(problem.c.key, verdict.c.correct).select_from(trace.join(problem).join(verdict))
    query = query.where(trace.c.run_id == run_id, verdict.c.grader == "default", verdict.c.kind == kind)
    return {row.key: row.correct for row in connection.execute(query)}


def labels(connection: sa.Connection, run_id: int) -> dict[int, Label]:
    """The label that counts for each labelled trace of a run, by trace id."""
    rows = connection.execute(sa.select(label).join_from(label, trace).where(trace.c.run_id == run_id))
    weakest_first = sorted(rows, key=lambda row: -LABEL_SOURCES.index(row.source))
    return {row.trace_id: Label(row.source, row.error_class, row.evidence, row.generation_id) for row in weakest_first}


def failed_rules(connection: sa.Connection, run_id: int) -> dict[int, tuple[str, str]]:
    """The kind and the rule of each wrong default verdict of a run, by trace id."""
    query = sa.select(trace.c.id, verdict.c.kind, verdict.c.rule).join_from(trace, verdict)
    query = query.where(trace.c.run_id == run_id, verdict.c.grader == "default", verdict.c.correct.is_(False))
    return {row.id: (row.kind, row.rule) for row in connection.execute(query)}


def error_classes(connection: sa.Connection) -> list[str]:
    """The paper's classes, and those that the user has added."""
    own = sa.select(label.c.error_class).distinct().where(label.c.source == "user").order_by(label.c.error_class)
    return list(dict.fromkeys([*ERROR_CLASSES, *connection.execute(own).scalars()]))


def attention_maps(connection: sa.Connection, run_id: int) -> dict[int, Attention]:
    """The attention recorded for a run, by trace id."""
    rows = connection.execute(sa.select(attention).join_from(attention, trace).where(trace.c.run_id == run_id))
    return {row.trace_id: Attention(row.steps, row.layers, row.tokens, row.shares) for row in rows}


_FLOPS = trace.c.flops + sa.func.coalesce(trace.c.plan_flops, 0)  # of every call, where those of the others are known


class Signals(NamedTuple):
    """What is known of a solution without its gold."""

    answer: str | None
    confidence: float | None
    cost_usd: float | None
    flops: float | None


def signals(connection: sa.Connection, run_id: int, grader: str) -> dict[int, Signals]:
    """The `Signals` of each trace of a run that the grader judged, by trace id."""
    query = sa.select(trace.c.id, verdict.c.answer, trace.c.confidence, trace.c.cost_usd, _FLOPS)
    rows = connection.execute(
        query.join_from(trace, verdict).where(trace.c.run_id == run_id, verdict.c.grader == grader)
    )
    return {row[0]: Signals(*row[1:]) for row in rows}


def local_flops(connection: sa.Connection, run_ids: Sequence[int]) -> float | None:
    """A problem's mean FLOPs in these runs: the executor's, and the planner's where those are known."""
    query = sa.select(sa.func.avg(_FLOPS))
    mean: float | None = connection.execute(query.where(trace.c.run_id.in_(run_ids))).scalar_one()
    return mean


def golds_of(connection: sa.Connection) -> dict[str, list[str]]:
    """The golds that any stored version of the data gives each problem, by its key."""
    golds: dict[str, list[str]] = {}
    query = sa.select(problem.c.key, problem.c.gold).distinct().where(problem.c.gold != "")
    for key, gold in connection.execute(query):
        golds.setdefault(key, []).append(gold)
    return golds


def graders(connection: sa.Connection, run_id: int, grader: str) -> set[tuple[str, str]]:
    """The kinds and versions of a grader that judged a run's traces."""
    query = sa.select(verdict.c.kind, verdict.c.version).distinct().join_from(trace, verdict)
    rows = connection.execute(query.where(trace.c.run_id == run_id, verdict.c.grader == grader))
    return {(row.kind, row.version) for row in rows}


def why_mixed(graders_by_run: Mapping[int, Set[tuple[str, str]]]) -> str | None:
    """A message if these runs were graded by different versions, or else None.

    Each run's id maps to the kinds and versions that graded it. Scores that were imported as given cannot be graded
    again, so they are ignored here.
    """
    runs_by_version: dict[str, list[str]] = {}
    kinds = set()
    for run_id, found in graders_by_run.items():
        for kind, version in sorted(found):
            if kind != GIVEN_SCORES:
                runs_by_version.setdefault(version, []).append(str(run_id))
                kinds.add(kind)
    if len(runs_by_version) < 2:
        return None
    versions = "; ".join(f"{version} in run {', '.join(ids)}" for version, ids in runs_by_version.items())
    flags = [f"--run {run_id}" for run_id in graders_by_run]
    if len(kinds) > 1:
        flags.append("--grader KIND")
    return (
        f"These verdicts come from different graders or versions ({versions}), so they make no one figure. "
        f"To grade them alike, which calls no model, use: regrade {' '.join(flags)}"
    )


def check_graded_alike(connection: sa.Connection, run_id: int, other_id: int, grader: str) -> None:
    """Refuse to say what one run fixed or broke in another, where the grader may have made the difference."""
    if cause := why_mixed({each: graders(connection, each, grader) for each in (run_id, other_id)}):
        raise InputError(cause)


def graded_otherwise(connection: sa.Connection, run_id: int, kind: str, versions: Mapping[str, str]) -> list[int]:
    """The ids of a run's traces that have a verdict of another kind, or not of the version given for its grader."""
    current = (verdict.c.kind == kind) & (verdict.c.version == sa.case(dict(versions), value=verdict.c.grader))
    query = sa.select(trace.c.id).distinct().join_from(trace, verdict)
    return list(connection.scalars(query.where(trace.c.run_id == run_id, ~current)))


def last_failure(connection: sa.Connection, key: str) -> str | None:
    """The error of the latest attempt at a call, if one failed."""
    query = sa.select(attempt.c.error).where(attempt.c.key == key, attempt.c.state == "failed")
    error: str | None = connection.scalar(query.order_by(attempt.c.id.desc()))
    return error


def same_completions(connection: sa.Connection, run_id: int, other_id: int) -> bool:
    """Whether two runs on one dataset share completed problems, and wrote the very same text for each."""
    other, written, rewritten = trace.alias(), generation.alias(), generation.alias()
    rows = (
        trace.join(other, (other.c.run_id == other_id) & (other.c.problem_id == trace.c.problem_id))
        .join(written, written.c.id == trace.c.generation_id)
        .join(rewritten, rewritten.c.id == other.c.generation_id)
    )
    shared = sa.select(trace.c.id).select_from(rows).where(trace.c.run_id == run_id, written.c.text != "")
    differing = sa.select(trace.c.id).select_from(rows).where(trace.c.run_id == run_id)
    differing = differing.where(written.c.text != rewritten.c.text)
    return bool(connection.execute(sa.select(shared.exists() & ~differing.exists())).scalar_one())


def solved_before(connection: sa.Connection, run_ids: Sequence[int], when: str) -> set[str]:
    """The problems, by key, whose solution in any of these runs was written before a time."""
    rows = trace.join(problem).join(generation, generation.c.id == trace.c.generation_id)
    query = sa.select(problem.c.key).select_from(rows)
    return set(connection.scalars(query.where(trace.c.run_id.in_(run_ids), generation.c.created_at < when)))
