"""From a benchmark's name or a user's file to a dataset."""

import json
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from agents.benchmarks.benchmark import Benchmark
from agents.benchmarks.problems import Columns, Dataset, Problem
from agents.grading.numbers import parse_number
from store import InputError

BENCHMARKS = {name: Benchmark(name, "numeric") for name in ("gsm8k", "mini-math")}


def load_dataset(
    benchmark: str | None,
    data: Path | None = None,
    *,
    columns: Columns | None = None,
    instruction: str | None = None,
    grader: str | None = None,
) -> Dataset:
    """Load a built-in benchmark, a local copy of one, or the user's own problems."""
    if data is not None:
        rows = [json.loads(line) for line in data.read_text().splitlines()]
        problems = [
            Problem(str(i), row["question"], str(row["answer"]).split("#### ")[-1]) for i, row in enumerate(rows)
        ]
    elif benchmark == "mini-math":
        items = import_module("agents.benchmarks.mini_math").test_problems()
        problems = [Problem(str(item.id), item.text, str(item.answer), dict(item.fields)) for item in items]
    else:
        raise InputError(f"Give a local copy of {benchmark} with --data.")
    name = benchmark or (data.stem if data else "")
    asked = instruction or BENCHMARKS["gsm8k"].instruction
    return Dataset(name, asked, grader or "numeric", tuple(problems), str(data or name))


def check_golds(dataset: Dataset, problems: Sequence[Problem]) -> None:
    """Raise `InputError` if a gold fails its own grader."""
    for problem in problems:
        if problem.gold is not None and parse_number(problem.gold) is None:
            raise InputError(f"{dataset.source}: the gold {problem.gold!r} of problem {problem.id} is not a number.")
