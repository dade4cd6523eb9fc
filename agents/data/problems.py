"""A dataset of problems: its hash, its seeded samples, and the removal of repeats."""

import logging
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from agents.data.tables import cell_text
from agents.grading import KINDS
from store import InputError
from store.display import shorten
from store.keys import derive_seed, digest
from store.records import Problem

MAX_PROBLEM_LENGTH = 100_000  # characters

_GRADED_FIELDS = ("test", "stored_tests", "entry_point", "numbers")  # all that the built-in graders read


@dataclass(frozen=True, slots=True)
class Columns:
    """The columns of a user's file that hold each part of a problem. One left out is found by its usual names."""

    problem: str | None = None  # `A,B` joins two
    gold: str | None = None
    id: str | None = None


class Shot(NamedTuple):
    """A worked example, for a few-shot prompt."""

    problem: str
    solution: str  # empty if its file gives only the answer
    answer: str  # as a reply should spell it, such as in a box


@dataclass(frozen=True)
class Dataset:
    """Problems with unique keys, and how to ask and grade them."""

    benchmark: str  # with its split, as `store.splits` spells it
    instruction: str
    grader: str
    problems: tuple[Problem, ...]
    source: str
    sampled_first: frozenset[str] = frozenset()  # the keys of the subset that published figures use, if there is one
    task: str = ""  # what the planner is told before each problem: a puzzle's rules
    encoding: str | None = None  # as the user named it, which holds for their plan files too
    held_out: frozenset[str] = frozenset()  # the keys of the known test and validation problems, which are never shots
    shots: tuple[Shot, ...] = ()  # of the run that it is loaded for
    name_parts: tuple[str, ...] = ()  # what tells its runs from others of the benchmark: the dates that were kept

    @cached_property
    def hash(self) -> str:
        """A hash of the texts, the golds and the fields that grading reads; not of ids, order, format or path."""
        return digest(sorted(digest([problem.key, _grading_inputs(problem, self.grader)]) for problem in self.problems))

    def sample(self, limit: int | None, seed: int = 0) -> list[Problem]:
        """The first `limit` problems of a seeded shuffle, so that a larger sample starts with a smaller one."""
        if limit is not None and limit < 1:
            raise InputError(f"A limit of {limit} selects no problems. Give 1 or more, or leave it out for all.")

        def rank(problem: Problem) -> tuple[bool, int]:
            return problem.key not in self.sampled_first, derive_seed(seed, "sample", problem.key)

        return sorted(self.problems, key=rank)[:limit]


def check_length(text: str, where: str) -> None:
    """Refuse a text that is too long to be a problem."""
    if len(text) > MAX_PROBLEM_LENGTH:
        raise InputError(
            f"{where}: the problem has {len(text):,} characters, and the limit is {MAX_PROBLEM_LENGTH:,}. "
            "Shorten or remove it."
        )


def without_repeats(problems: Iterable[Problem], grader: str) -> tuple[Problem, ...]:
    """Skip repeated problems with a notice, and refuse a repeat that would be graded differently."""
    kept: dict[str, Problem] = {}
    repeats = []
    for problem in problems:
        check_length(problem.text, problem.where)
        first = kept.setdefault(problem.key, problem)
        if first is problem:
            continue
        if _grading_inputs(first, grader) != _grading_inputs(problem, grader):
            difference = "other fields to grade by"
            if problem.gold != first.gold:
                difference = f"the gold {shorten(problem.gold or '')} in place of {shorten(first.gold or '')}"
            raise InputError(
                f"{problem.where} repeats the problem of {first.where}, with {difference}. Keep one, or, if "
                "another column tells them apart, join it to the text with --problem-column A,B."
            )
        repeats.append(f"{problem.where} repeats {first.where}")
    if repeats:
        logging.getLogger(__name__).warning("Skipped %d repeated problem(s): %s.", len(repeats), first_few(repeats))
    return tuple(kept.values())


def first_few(findings: list[str]) -> str:
    """The first three findings and the number of the rest, for a one-line message."""
    shown = findings[:3]
    if len(findings) > 3:
        shown.append(f"and {len(findings) - 3} more")
    return "; ".join(shown)


def _grading_inputs(problem: Problem, grader: str) -> dict[str, Any]:
    """What a verdict depends on, spelled alike whichever format held it. A user's function may read any field."""
    names = _GRADED_FIELDS if grader in KINDS else problem.fields
    fields = {name: _spelling(problem.fields[name]) for name in names if problem.fields.get(name) is not None}
    return {"gold": problem.gold and _spelling(problem.gold), "fields": fields}


def _spelling(value: object) -> str:
    """A value as text, with `18.0` written as `18`."""
    text = cell_text(value)
    return text.removesuffix(".0") if re.fullmatch(r"-?[0-9]+\.0", text) else text
