"""Shards join only if one version of their grader judged them, so that a run's accuracy has one meaning."""

from collections.abc import Iterable

import sqlalchemy as sa

from store import InputError
from store.outcomes import graders
from store.records import Verdict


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
