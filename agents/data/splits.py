"""Dividing problems into train, validation and test, so that no problem is in two of them."""

import logging
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from agents.data.benchmark import Benchmark
from agents.data.builtin import BENCHMARKS
from agents.data.problems import first_few
from agents.data.tables import cell_text
from agents.data.tables.table import plain_name
from store import InputError
from store.display import shorten
from store.keys import derive_seed
from store.records import Problem
from store.splits import SPLITS, Split

_SPELLINGS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "test": "test",
    "testing": "test",
}

log = logging.getLogger(__name__)


def split_by_hash(problem: Problem) -> Split:
    """One problem in ten is for testing and one for validation. Only its own text decides."""
    bucket = derive_seed(0, "split", problem.key) % 10
    if bucket == 0:
        return "test"
    return "validation" if bucket == 1 else "train"


def split_column(problems: Sequence[Problem]) -> str | None:
    """The field that names each problem's split, if their file has one."""
    return next((name for problem in problems for name in problem.fields if plain_name(name) == "split"), None)


def splits_by_key(problems: Sequence[Problem]) -> dict[str, Split]:
    """The split of each problem in a file that holds them all, by its `split` column or else by hash.

    A problem that the column puts in two splits is in the later one: test, else validation.
    """
    column = split_column(problems)
    found: dict[str, Split] = {}
    for problem in problems:
        split = _named_split(problem, column) if column else split_by_hash(problem)
        earlier = found.setdefault(problem.key, split)
        found[problem.key] = max(earlier, split, key=SPLITS.index)
    return found


def of_split(problems: Sequence[Problem], split: Split) -> list[Problem]:
    """One split of a file that holds them all."""
    splits, column = splits_by_key(problems), split_column(problems)
    if column:
        problems = [problem for problem in problems if _named_split(problem, column) == split]
        if moved := [problem.where for problem in problems if splits[problem.key] != split]:
            log.warning("Left %d held-out problem(s) out of %s: %s.", len(moved), split, first_few(moved))
    return [problem for problem in problems if splits[problem.key] == split]


def _named_split(problem: Problem, column: str) -> Split:
    written = cell_text(problem.fields.get(column))
    if plain_name(written) not in _SPELLINGS:
        raise InputError(f"{problem.where}: {column!r} must be train, validation or test, not {shorten(written)}.")
    return _SPELLINGS[plain_name(written)]


def check_split(benchmark: Benchmark, split: Split | None, data: Path | None) -> None:
    """Refuse a split that the benchmark lacks, and a local copy that is the file of another split."""
    if split not in (None, "test") and not benchmark.has_train_split:
        having = ", ".join(name for name, each in BENCHMARKS.items() if each.has_train_split)
        raise InputError(f"{benchmark.name} has no {split} split, only a test split. These have one: {having}.")
    if data is None or not benchmark.has_train_split:
        return
    held = [each for each in SPLITS if any(file.matches(data) for file in benchmark.files_of(each))]
    if split and not held and is_named_as_test(data):
        held = ["test"]
    if held and split and split not in held:
        raise InputError(f"{data} is a {held[0]} file, so it does not hold the {split} split of {benchmark.name}.")
    if held and not split and "test" not in held:
        log.warning("%s is the %s file of %s. To record that, give --split %s.", data, held[0], benchmark.name, held[0])


def is_named_as_test(file: Path) -> bool:
    """Whether a file's name says that it holds the test split and no other, as `gsm8k_test.csv` does."""
    words = re.findall("[a-z]+", file.name.lower())
    return {_SPELLINGS[word] for word in words if word in _SPELLINGS} == {"test"}


def benchmark_split(
    benchmark: Benchmark, split: Split, problems: list[Problem], test_keys: Collection[str]
) -> list[Problem]:
    """A built-in benchmark's split, of the problems in that split's file, less any that have one of `test_keys`."""
    if split_column(problems):  # the user has marked the splits in their copy
        problems = of_split(problems, split)
    elif benchmark.holds_out_validation and split == "validation":
        problems = [problem for problem in problems if split_by_hash(problem) == "validation"]
    elif benchmark.holds_out_validation and split == "train":
        problems = [problem for problem in problems if split_by_hash(problem) != "validation"]
    kept = [problem for problem in problems if problem.key not in test_keys]
    if 0 < len(kept) < len(problems):
        log.warning("Left %d test problem(s) of %s out of %s.", len(problems) - len(kept), benchmark.name, split)
    return kept
