"""A trace holds any number of calls, and the confidence of its solution."""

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
