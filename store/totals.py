"""Keeping each run's totals, so that listing runs reads no trace.

The triggers of ``store.tables`` remove a run's totals whenever anything that they count changes, whoever changes it.
So those that are stored are right, and readers count the others for themselves until a writer has stored them.
"""

import sqlalchemy as sa

from store.queries import CURRENT_TOTALS, count_totals
from store.records import GRADERS
from store.tables import run, totals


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
