"""A problem, and a set of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from store import InputError
from store.keys import derive_seed, digest, problem_key


@dataclass(frozen=True)
class Problem:
    """One question. Its text, gold and fields are all that grading needs."""

    id: str  # the source's label
    text: str  # the question as laid out for the model
    gold: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict, hash=False)  # JSON values

    @cached_property
    def key(self) -> str:
        """What pairs this problem across runs: a hash of its normalised text."""
        return problem_key(self.text)


@dataclass(frozen=True, slots=True)
class Columns:
    """The columns of a user's file that hold each part of a problem. One left out is found by its usual names."""

    problem: str | None = None
    gold: str | None = None
    id: str | None = None


@dataclass(frozen=True)
class Dataset:
    """Problems with unique keys, and how to ask and grade them."""

    benchmark: str
    instruction: str
    grader: str
    problems: tuple[Problem, ...]
    source: str

    @cached_property
    def hash(self) -> str:
        """A hash of the texts, the golds and the fields that the grader reads; not of ids, order, format or path."""
        return digest(sorted(digest([problem.key, problem.gold]) for problem in self.problems))

    def sample(self, limit: int | None, seed: int = 0) -> list[Problem]:
        """The first `limit` problems of a seeded shuffle, so that a larger sample starts with a smaller one."""
        if limit is not None and limit < 1:
            raise InputError(f"A limit of {limit} selects no problems. Give 1 or more, or leave it out for all.")
        return sorted(self.problems, key=lambda problem: derive_seed(seed, "sample", problem.key))[:limit]
