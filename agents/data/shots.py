"""Choosing the worked examples of a few-shot prompt. No held-out problem is ever one."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path

from agents.data.benchmark import Benchmark, cached_file, file_beside
from agents.data.loading import benchmark_problems, known_test_keys, load_dataset, read_rows
from agents.data.own_files import read_own_problems
from agents.data.problems import Columns, Dataset, Shot
from agents.data.splits import benchmark_split, of_split, split_column, split_of_copy, splits_by_checksum
from agents.data.tables import GOLD_NAMES, cell_text
from agents.data.tables.table import all_names, plain_name
from agents.grading import gold_fault
from agents.grading.agreement import read_answer
from store import InputError
from store.display import shorten
from store.records import Problem

# A gold's column is kept as a field only if it holds a worked solution.
_SOLUTION_NAMES = ("solution", "worked_solution", "rationale", "reasoning", "explanation", *all_names(GOLD_NAMES))
_LONGEST_ANSWER = 4  # words; a longer gold may be a solution that ends by stating its answer

log = logging.getLogger(__name__)


def read_examples(
    file: Path, benchmark: Benchmark | None, grader: str, columns: Columns, encoding: str | None, header: bool
) -> list[Problem]:
    """The problems of a `--shots-from` file, which is laid out like the run's own data."""
    if benchmark is None:
        table, columns = read_rows(file, columns, encoding, header)
        problems = read_own_problems(table, columns, grader)[0]
    elif (home := split_of_copy(benchmark, file)) in ("test", "validation"):
        raise InputError(f"{file} is a {home} file, and no {home} problem may be a shot. Give train problems.")
    else:
        problems = benchmark_problems(benchmark, "train", file, columns, encoding, header)
        test_keys = known_test_keys(benchmark, file)
        if splits_by_checksum(benchmark, file):  # the publisher's train file, of which a part is for validation
            return benchmark_split(benchmark, "train", problems, test_keys)
        problems = [problem for problem in problems if problem.key not in test_keys]
    return of_split(problems, "train") if split_column(problems) else problems


def train_split(benchmark: Benchmark, test_copy: Path | None) -> Dataset:
    """A benchmark's train split. With a local `test_copy`, it must lie beside that or be in the cache."""
    if test_copy is None or benchmark.generate:
        return load_dataset(benchmark.name, split="train")
    published = benchmark.other_splits["train"]
    local = file_beside(test_copy, published) or cached_file(benchmark.name, published)
    if local is None:
        raise InputError(
            f"--data gives only the problems to solve. Give --shots-from a copy of {benchmark.name}'s train file too."
        )
    return load_dataset(benchmark.name, local, split="train")


def first_shots(
    examples: Sequence[Problem], count: int, held_out: Collection[str], grader: str, source: str
) -> tuple[Shot, ...]:
    """The first `count` examples that have an answer and are not among the keys `held_out`."""
    if grader == "countdown":
        raise InputError("A Countdown gold is the target and not an answer, so it cannot make a shot.")
    usable = {problem.key: problem for problem in examples if problem.gold and problem.key not in held_out}
    if len(usable) < count:
        raise InputError(
            f"--shots {count} needs that many solved problems that are not test or validation problems, and {source} "
            f"has {len(usable)}. Ask for fewer, or give others with --shots-from."
        )
    shots = tuple(_shot(problem, grader) for problem in list(usable.values())[:count])
    if grader not in ("code", "stdio") and not any(shot.solution for shot in shots):
        log.warning("%s has no column 'solution', so the shots show answers with no working.", source)
    return shots


def _shot(problem: Problem, grader: str) -> Shot:
    """The answer is spelled as the grader's instruction asks for it."""
    fields = {plain_name(name): cell_text(value) for name, value in problem.fields.items()}
    solution = next(filter(None, (fields.get(plain_name(name)) for name in _SOLUTION_NAMES)), "")
    if grader in ("code", "stdio"):
        return Shot(problem.text, solution, f"```python\n{problem.gold}\n```")
    answer = str(problem.gold)
    if grader in ("numeric", "math"):
        is_prose = len(answer.split()) > _LONGEST_ANSWER
        if is_prose and (stated := read_answer(grader, answer, problem.text, True)):  # "... The answer is 6."
            solution, answer = solution or answer, stated
        if fault := gold_fault(grader, gold=answer, problem=problem.text, fields={}):
            raise InputError(f"{problem.where}: the shot's answer {shorten(answer)} {fault}. Correct it.")
    return Shot(problem.text, solution, answer if grader == "sudoku" else f"\\boxed{{{answer}}}")
