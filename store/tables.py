"""The schema. docs/formats.md describes it; every change needs a migration in ``store/migrations``."""

from typing import Any

import sqlalchemy as sa
from sqlmodel import Field, SQLModel


class Text(sa.TypeDecorator[str]):
    """Text that survives a lone surrogate, which JSON can carry and UTF-8 cannot: it is stored as its escape."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        return value if value is None or value.isascii() else value.encode(errors="backslashreplace").decode()


def _text(*, nullable: bool = False) -> Any:
    return Field(sa_column=sa.Column(Text, nullable=nullable))


def _json(*, nullable: bool = False) -> Any:
    return Field(sa_column=sa.Column(sa.JSON(none_as_null=True), nullable=nullable))


class DatasetRow(SQLModel, table=True):
    """One version of a benchmark's data. Correcting a gold makes another."""

    __tablename__ = "dataset"
    __table_args__ = (sa.UniqueConstraint("benchmark", "hash"),)

    id: int = Field(primary_key=True)
    benchmark: str = _text()
    hash: str
    source: str = _text()


class ProblemRow(SQLModel, table=True):
    __tablename__ = "problem"
    __table_args__ = (sa.UniqueConstraint("dataset_id", "key"),)

    id: int = Field(primary_key=True)
    dataset_id: int = Field(foreign_key="dataset.id")
    key: str
    source_id: str = _text()
    gold: str | None = _text(nullable=True)
    text: str | None = _text(nullable=True)
    fields: dict[str, Any] = _json()


class GenerationRow(SQLModel, table=True):
    """One model call, keyed by everything that can change its text. This is the only cache."""

    __tablename__ = "generation"

    id: int = Field(primary_key=True)
    key: str = Field(unique=True)
    role: str
    stop_reason: str | None
    input_tokens: int | None
    output_tokens: int | None
    cost_usd: float | None
    latency_s: float | None
    created_at: str
    model: dict[str, Any] = _json()
    settings: dict[str, Any] = _json()
    text: str = _text()
    prompt: str | None = _text(nullable=True)
    spans: dict[str, Any] = _json()
    details: dict[str, Any] = _json()


class AttemptRow(SQLModel, table=True):
    """A call that has no generation: failed, in flight in some process, or waiting in a provider's batch."""

    __tablename__ = "attempt"
    __table_args__ = (sa.Index("attempt_pending", "key", unique=True, sqlite_where=sa.text("state = 'pending'")),)

    id: int = Field(primary_key=True)
    key: str
    state: str
    model: str = _text()
    owner: str | None
    batch_id: str | None
    cost_usd: float | None
    error: str | None = _text(nullable=True)
    created_at: str


class PlanRow(SQLModel, table=True):
    """Which problem a generation is the plan of. Plan files are written from this, and read into it."""

    __tablename__ = "plan"
    __table_args__ = (sa.UniqueConstraint("planner", "format", "budget", "kind", "problem_key", "generation_id"),)

    id: int = Field(primary_key=True)
    planner: str = _text()
    format: str = _text()
    budget: int
    kind: str
    problem_key: str
    generation_id: int = Field(foreign_key="generation.id")
    imported: bool
    benchmark: str | None = _text(nullable=True)
    source_id: str | None = _text(nullable=True)
    problem: str = _text()


class RunRow(SQLModel, table=True):
    __tablename__ = "run"

    id: int = Field(primary_key=True)
    key: str = Field(unique=True)
    name: str = _text()
    origin: str
    dataset_id: int = Field(foreign_key="dataset.id")
    grader: str | None = _text(nullable=True)
    source_hash: str | None
    created_at: str
    condition: dict[str, Any] = _json()
    defaults: dict[str, Any] = _json()
    seeds: list[int] = _json()
    stop_rule: dict[str, Any] | None = _json(nullable=True)
    provenance: dict[str, Any] = _json()


class SelectionRow(SQLModel, table=True):
    """The problems that a run set out to solve, in order."""

    __tablename__ = "selection"
    __table_args__ = ({"sqlite_with_rowid": False},)

    run_id: int = Field(foreign_key="run.id", primary_key=True)
    problem_id: int = Field(foreign_key="problem.id", primary_key=True)
    position: int


class TraceRow(SQLModel, table=True):
    """One problem in one run. The measures are summed over its calls, so that totals read no long text.

    Its three generations are those of the solution that the graph returned.
    """

    __tablename__ = "trace"
    __table_args__ = (sa.UniqueConstraint("run_id", "problem_id"), sa.Index("trace_generation", "generation_id"))

    id: int = Field(primary_key=True)
    run_id: int = Field(foreign_key="run.id")
    problem_id: int = Field(foreign_key="problem.id")
    status: str
    generation_id: int | None = Field(foreign_key="generation.id")
    plan_generation_id: int | None = Field(foreign_key="generation.id")
    corruption_generation_id: int | None = Field(foreign_key="generation.id")
    plan_tokens: int | None
    plan_truncated: bool | None
    plan_empty: bool | None
    corruption_changed: bool | None
    leak: str | None
    output_tokens: int | None
    forward_passes: int | None
    flops: float | None
    plan_latency_s: float | None
    latency_s: float | None
    cost_usd: float | None
    card: str | None
    error: str | None = _text(nullable=True)
    ungraded_answer: str | None = _text(nullable=True)
    plan: str | None = _text(nullable=True)
    plan_shown: str | None = _text(nullable=True)
    confidence: float | None
    plan_flops: float | None


class CallRow(SQLModel, table=True):
    """Every generation that a trace used, in order, discarded ones too."""

    __tablename__ = "call"
    __table_args__ = ({"sqlite_with_rowid": False},)

    trace_id: int = Field(foreign_key="trace.id", primary_key=True)
    position: int = Field(primary_key=True)
    generation_id: int = Field(foreign_key="generation.id")


class VerdictRow(SQLModel, table=True):
    __tablename__ = "verdict"
    __table_args__ = ({"sqlite_with_rowid": False},)

    trace_id: int = Field(foreign_key="trace.id", primary_key=True)
    grader: str = Field(primary_key=True)
    kind: str = _text()
    version: str
    correct: bool
    score: float
    partial: float | None
    rule: str = _text()
    reason: str | None = _text(nullable=True)
    answer: str | None = _text(nullable=True)


class LabelRow(SQLModel, table=True):
    """The error class of a failure, according to one source."""

    __tablename__ = "label"
    __table_args__ = ({"sqlite_with_rowid": False},)

    trace_id: int = Field(foreign_key="trace.id", primary_key=True)
    source: str = Field(primary_key=True)
    error_class: str
    generation_id: int | None = Field(foreign_key="generation.id")
    evidence: str = _text()


class AttentionRow(SQLModel, table=True):
    """Where a trace's completion attended: ``shares[region][step][layer]``, and each region's token count."""

    __tablename__ = "attention"

    trace_id: int = Field(foreign_key="trace.id", primary_key=True)
    steps: list[int] = _json()
    layers: list[int] = _json()
    tokens: dict[str, int] = _json()
    shares: dict[str, Any] = _json()


class TotalsRow(SQLModel, table=True):
    """A run's totals under a grader, as they were last counted. The triggers below remove them once they are stale."""

    __tablename__ = "totals"
    __table_args__ = ({"sqlite_with_rowid": False},)

    run_id: int = Field(foreign_key="run.id", primary_key=True)
    grader: str = Field(primary_key=True)
    figures: dict[str, Any] = _json()


# The same tables for SQLAlchemy's expression language, in which the queries are written.
metadata = SQLModel.metadata
dataset = metadata.tables["dataset"]
problem = metadata.tables["problem"]
generation = metadata.tables["generation"]
attempt = metadata.tables["attempt"]
plan = metadata.tables["plan"]
run = metadata.tables["run"]
selection = metadata.tables["selection"]
trace = metadata.tables["trace"]
call = metadata.tables["call"]
verdict = metadata.tables["verdict"]
label = metadata.tables["label"]
attention = metadata.tables["attention"]
totals = metadata.tables["totals"]

_RUN_OF_ROW = {
    "run": "{}.id",
    "selection": "{}.run_id",
    "trace": "{}.run_id",
    "verdict": "(SELECT run_id FROM trace WHERE id = {}.trace_id)",
}
_ROWS_OF_EVENT = {"insert": ["new"], "update": ["old", "new"], "delete": ["old"]}


def create_all(connection: sa.Connection) -> None:
    """Make the tables, and the triggers that keep stale totals out of them."""
    metadata.create_all(connection)
    for table, run_of in _RUN_OF_ROW.items():
        for event, rows in _ROWS_OF_EVENT.items():
            stale = " ".join(f"DELETE FROM totals WHERE run_id = {run_of.format(row)};" for row in rows)
            connection.exec_driver_sql(f"CREATE TRIGGER {table}_{event} AFTER {event} ON {table} BEGIN {stale} END")
