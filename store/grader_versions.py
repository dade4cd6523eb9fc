"""Verdicts can be combined into one figure only if one version of one grader gave them all."""

from collections.abc import Mapping, Set

import sqlalchemy as sa

from store.errors import InputError
from store.queries import graders
from store.records import GIVEN_SCORES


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
