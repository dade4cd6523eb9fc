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
    if split is None or data is None or not benchmark.has_train_split:
        return
    held = splits_by_checksum(benchmark, data)
    named = split_by_name(data)
    if not held and named and SPLITS.index(named) > SPLITS.index(split):  # its name says that it is held out
        held = [named]
    if held and split not in held:
        raise InputError(f"{data} is a {held[0]} file, so it does not hold the {split} split of {benchmark.name}.")


def check_own_split(data: Path, split: Split) -> None:
    """Refuse to cut problems to tune on out of a benchmark's test file, when it is given as the user's own."""
    for benchmark in BENCHMARKS.values():
        if split != "test" and benchmark.has_train_split and splits_by_checksum(benchmark, data) == ["test"]:
            raise InputError(
                f"{data} is the test file of {benchmark.name}, so it has no {split} split. Give --benchmark "
                f"{benchmark.name} and its train file."
            )


def splits_by_checksum(benchmark: Benchmark, file: Path) -> list[Split]:
    """The splits that a file holds, if it is the publisher's own, byte for byte."""
    return [
        split
        for split in SPLITS
        if any(
            source.sha256 and source.matches(file)
            for download in benchmark.files_of(split)
            for source in download.sources()
        )
    ]


def split_by_name(file: Path) -> Split | None:
    """The one split that a file's name mentions, as `gsm8k_test.csv` does."""
    named = {_SPELLINGS[word] for word in re.findall("[a-z]+", file.name.lower()) if word in _SPELLINGS}
    return named.pop() if len(named) == 1 else None


def split_of_copy(benchmark: Benchmark, file: Path) -> Split | None:
    """The split that a local copy is the file of, by its checksum or else its name. A file of all three has none."""
    held = splits_by_checksum(benchmark, file)
    if not held:
        return split_by_name(file)
    return held[0] if len(held) < len(SPLITS) else None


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
    return without_tests(benchmark, split, problems, test_keys)


def without_tests(
    benchmark: Benchmark, split: Split, problems: list[Problem], test_keys: Collection[str]
) -> list[Problem]:
    """The problems that have none of `test_keys`, with a notice of the others."""
    kept = [problem for problem in problems if problem.key not in test_keys]
    if 0 < len(kept) < len(problems):
        log.warning("Left %d test problem(s) of %s out of %s.", len(problems) - len(kept), benchmark.name, split)
    return kept
