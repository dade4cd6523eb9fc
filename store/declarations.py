"""Declarations: the comparisons that an experiment file names as `primary`, as its runs remember them.

Every run in a declaration keeps all of it in its provenance. So it travels in exports, and deleting one of its runs
does not make it smaller.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from store.condition import identity_of
from store.keys import digest

PRIMARY = "primary"  # the key in a run's provenance


class DeclaredPair(NamedTuple):
    """One comparison. Each side is an `arm_key`."""

    treatment: str
    baseline: str
    problems: int  # that it was to have
    runs: int  # on both sides together, one for each seed that matters
    late: bool = False  # its runs repeat an export, in which it was declared after it had results


class Declaration(NamedTuple):
    """Comparisons that are adjusted together, and when they were first declared."""

    declared_at: str
    pairs: tuple[DeclaredPair, ...]

    def to_json(self) -> dict[str, Any]:
        return {"declared_at": self.declared_at, "comparisons": [pair._asdict() for pair in self.pairs]}


def arm_key(benchmark: str, data_hash: str, condition: Mapping[str, Any]) -> str:
    """What identifies a condition on its data in any database, whatever its seeds."""
    return digest([benchmark, data_hash, identity_of(condition, seeds=False)])


def declarations_in(provenances: Iterable[Mapping[str, Any]]) -> list[Declaration]:
    """The declarations that these runs hold, oldest first. One that was made again keeps its first date."""
    found = [
        Declaration(record["declared_at"], tuple(DeclaredPair(**pair) for pair in record["comparisons"]))
        for provenance in provenances
        for record in provenance.get(PRIMARY, ())
    ]
    first: dict[frozenset[tuple[str, str]], Declaration] = {}
    for declaration in sorted(found, key=lambda each: each.declared_at):
        sides = frozenset((pair.treatment, pair.baseline) for pair in declaration.pairs)
        first.setdefault(sides, declaration)
    return list(first.values())


def with_declarations(provenance: Mapping[str, Any], declarations: Iterable[Declaration]) -> dict[str, Any]:
    """A run's provenance, with these declarations added to its own."""
    added = {PRIMARY: [each.to_json() for each in declarations]}
    every = declarations_in([provenance, added])
    return {**provenance, PRIMARY: [each.to_json() for each in every]} if every else dict(provenance)
