"""Shards join only if one version of their grader judged them, and their planner read the same files."""

from collections.abc import Iterable, Mapping
from typing import Any

import sqlalchemy as sa

from store import InputError
from store.plans import INPUTS
from store.queries import graders
from store.records import Generation, Verdict
from store.tables import generation, trace


class GraderVersions:
    """The versions that graded a run before another file adds to it."""

    def __init__(self, connection: sa.Connection, run_id: int) -> None:
        self._versions = {
            name: {version for _, version in graders(connection, run_id, name)} for name in ("default", "d1")
        }

    def check(self, verdicts: Iterable[Verdict], where: str) -> None:
        """Raise `InputError` if these verdicts come from another version."""
        for verdict in verdicts:
            known = self._versions.get(verdict.grader)
            if known and verdict.version not in known:
                raise InputError(
                    f"{where} was graded by {verdict.version!r}, and the rest of its run by {min(known)!r}, so nothing "
                    "was imported. Run `thinkfirst regrade --db FILE` on each shard's database, and on this one if it "
                    "holds the run already; then export or import them again."
                )


class PlannerInputs:
    """What a run's planner had read, before another file adds to the run."""

    def __init__(self, connection: sa.Connection, run_id: int) -> None:
        plans = trace.join(generation, generation.c.id == trace.c.plan_generation_id)
        query = sa.select(generation.c.details).select_from(plans).where(trace.c.run_id == run_id)
        self._held: dict[str, set[str | None]] = {}
        for details in connection.scalars(query):
            for name, state in _inputs(details).items():
                self._held.setdefault(name, set()).add(state)

    def check(self, plan: Generation | None, where: str) -> None:
        """Raise `InputError` if this plan was written from other contents. None stands for a file that it writes."""
        for name, state in _inputs(plan.details if plan else {}).items():
            held = self._held.get(name, {None})
            if state is not None and None not in held and state not in held:
                raise InputError(
                    f"The planner of {where} read another {name!r} than in the rest of its run, so nothing was "
                    "imported. Run the shards with the same files and variables, or import each into its own --db."
                )


def _inputs(details: Mapping[str, Any]) -> dict[str, str | None]:
    found = details.get(INPUTS)
    return {name: state and str(state) for name, state in found.items()} if isinstance(found, dict) else {}
