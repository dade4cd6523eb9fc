"""``agents.problems`` and ``agents.grade``: data and grading with no model and no database."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from agents import grading
from agents.data import final_answer, find_benchmark
from agents.data.in_memory import ProblemWithGrader, grader_of
from agents.experiments.pending import dataset_of
from agents.experiments.spec import data_of
from agents.grading.custom import grader_named
from agents.grading.workers import PARALLEL
from store import InputError
from store.records import Problem, Verdict
from store.splits import split_of

_RUNS_CODE = ("code", "stdio")


def problems(
    benchmark: str | None = None, *, split: str | None = None, limit: int | None = None, **settings: Any
) -> list[Problem]:
    """The problems that ``evaluate`` would solve, in its order. Each has ``text``, ``gold``, ``id`` and ``fields``.

    ``settings`` are the command's other data flags, such as ``data="mine.csv"`` or ``gold_column="result"``.

    Raises:
        store.InputError: The benchmark, the split or the file cannot be used.
    """
    if not isinstance(benchmark, str | None):
        raise InputError(f"benchmark must be a name, not {benchmark!r:.80}. Give your own problems as data=.")
    settings = {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}
    data = data_of({**settings, "split": split, "limit": limit}, "")
    dataset = dataset_of(benchmark and find_benchmark(benchmark).name, data)
    home = split_of(dataset.benchmark) if benchmark else data.split
    return [
        ProblemWithGrader(each.id, each.text, each.gold, each.fields, each.place, grader=dataset.grader, split=home)
        for each in dataset.sample(data.limit)
    ]


def grade(
    completions: Iterable[str],
    golds: Iterable[Any],
    grader: str | Callable[..., Any] | None = None,
    *,
    allow_unsandboxed: bool = False,
) -> list[Verdict]:
    r"""Grade each completion against its gold. A verdict has ``correct``, ``score``, ``answer`` and ``reason``.

    A gold is an answer, or a problem from ``problems``, which brings its grader, its options and its tests. For a
    bare answer the default grader is the one that suits it, and under ``code`` or ``stdio`` the gold is the tests.

    >>> [verdict.correct for verdict in grade([r"\boxed{1,250}", "The answer is 7."], [1250, 8])]
    [True, False]

    Raises:
        store.InputError: The arguments do not match, or a completion cannot be graded.
        agents.grading.GraderFault: A gold does not suit its grader, or your function failed.
    """
    texts, given = _as_list("completions", completions), _as_list("golds", golds)
    if len(texts) != len(given):
        raise InputError(f"There are {len(texts)} completions and {len(given)} golds. Give one gold for each.")

    def verdict(at: int, kind: str | None) -> Verdict:
        if not isinstance(texts[at], str):
            raise InputError(f"completions[{at}] must be text, not {texts[at]!r:.80}.")
        problem = _as_problem(given[at], kind)
        kind = kind or grader_of([problem])
        found = grading.grade(
            kind,
            texts[at],
            gold=problem.gold,
            problem=problem.text,
            fields=problem.fields,
            allow_unsandboxed=allow_unsandboxed,
        )
        if found:
            return found[0]
        lacking = "has no tests, or there is no sandbox to run them in" if kind in _RUNS_CODE else "is empty"
        raise InputError(f"completions[{at}] cannot be graded: its gold {lacking}.")

    with grader_named(grader) as kind, ThreadPoolExecutor(1 if callable(grader) else PARALLEL) as threads:
        return list(threads.map(verdict, range(len(texts)), [kind] * len(texts)))


def _as_list(name: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        raise InputError(f"{name} must be a list, not {values!r:.80}.")
    return list(values)


def _as_problem(gold: Any, grader: str | None) -> Problem:
    if isinstance(gold, Problem):
        return gold
    if grader in _RUNS_CODE:
        return Problem("", "", None, {"test": gold})
    if isinstance(gold, Mapping) and grader in (None, *grading.KINDS):
        raise InputError(f"A gold must be an answer or a problem, not {gold!r:.60}. For rows, use problems(data=rows).")
    return Problem("", "", final_answer(gold.tolist() if hasattr(gold, "tolist") else gold))
