"""A trace holds any number of calls, and the confidence of its solution. A run keeps its totals."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "call",
        sa.Column("trace_id", sa.Integer(), sa.ForeignKey("trace.id"), primary_key=True),
        sa.Column("position", sa.Integer(), primary_key=True),
        sa.Column("generation_id", sa.Integer(), sa.ForeignKey("generation.id"), nullable=False),
        sqlite_with_rowid=False,
    )
    op.add_column("trace", sa.Column("confidence", sa.Float()))
    op.add_column("trace", sa.Column("plan_flops", sa.Float()))
    op.create_index("trace_generation", "trace", ["generation_id"])
    op.execute(
        """
        INSERT INTO call
        SELECT id, row_number() OVER (PARTITION BY id ORDER BY stage) - 1, made
        FROM (SELECT id, 0 AS stage, plan_generation_id AS made FROM trace
              UNION ALL SELECT id, 1, corruption_generation_id FROM trace
              UNION ALL SELECT id, 2, generation_id FROM trace)
        WHERE made IS NOT NULL
        """
    )
    op.execute(
        """
        UPDATE trace SET plan_flops = (
            SELECT CASE WHEN count(json_extract(details, '$.flops')) = count(*)
                   THEN sum(json_extract(details, '$.flops')) END
            FROM generation WHERE generation.id IN (trace.plan_generation_id, trace.corruption_generation_id))
        WHERE plan_generation_id IS NOT NULL OR corruption_generation_id IS NOT NULL
        """
    )
    op.create_table(
        "totals",
        sa.Column("run_id", sa.Integer(), sa.ForeignKey("run.id"), primary_key=True),
        sa.Column("grader", sa.String(), primary_key=True),
        sa.Column("figures", sa.JSON(), nullable=False),
        sqlite_with_rowid=False,
    )
    of_verdict = "(SELECT run_id FROM trace WHERE id = {}.trace_id)"
    runs_of = {"run": "{}.id", "selection": "{}.run_id", "trace": "{}.run_id", "verdict": of_verdict}
    for table, run_of in runs_of.items():
        for event, rows in {"insert": ["new"], "update": ["old", "new"], "delete": ["old"]}.items():
            stale = " ".join(f"DELETE FROM totals WHERE run_id = {run_of.format(row)};" for row in rows)
            op.execute(f"CREATE TRIGGER {table}_{event} AFTER {event} ON {table} BEGIN {stale} END")
