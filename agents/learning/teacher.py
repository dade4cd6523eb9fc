"""A teacher run: the stored run whose right answers a model learns from."""

from __future__ import annotations

from dataclasses import dataclass

from agents.data import BENCHMARKS
from store import InputError, queries
from store.database import Database
from store.records import Run
from store.selection import select_runs
from store.trace import Trace, get_traces

FEWEST_EXAMPLES = 8
_PAGE = 500  # traces read at once


@dataclass(frozen=True, slots=True)
class Teacher:
    """A run, and its traces that are right and whose plan did not give the answer away."""

    run: Run
    traces: list[Trace]
    problems: int  # all that the run selected
    leaked: int  # right answers that were left out


def read_teacher(database: Database, selector: str) -> Teacher:
    """The one run that the selector means. Raises `InputError` if it must not or cannot be learnt from."""
    with database.read() as connection:
        run, *others = select_runs(queries.list_runs(connection), selector)
        if others:
            ids = ", ".join(str(each.id) for each in (run, *others[:9]))
            raise InputError(f"{selector!r} matches {len(others) + 1} runs (ids {ids}). Give --run one of them.")
        _refuse_unfit(run)
        outcomes = queries.outcomes(connection, run.id)
        right = [each for each in outcomes if each.correct]
        ids_kept = [each.trace_id for each in right if each.trace_id and each.leak != "true"]
        if len(ids_kept) < FEWEST_EXAMPLES:
            raise InputError(
                f"{run.name} has {len(ids_kept)} right answers with no leaked plan, and training needs at least "
                f"{FEWEST_EXAMPLES}. Run it with a larger --limit, or with a better planner."
            )
        pages = (ids_kept[start : start + _PAGE] for start in range(0, len(ids_kept), _PAGE))
        traces = [trace for page in pages for trace in get_traces(connection, page)]
    return Teacher(run, traces, len(outcomes), len(right) - len(ids_kept))


def _refuse_unfit(run: Run) -> None:
    if not run.condition.get("prompt"):
        raise InputError(f"{run.name} was imported from another tool, without its prompts. Make a run with eval.")
    benchmark = run.benchmark.removesuffix(":test")
    if benchmark != run.benchmark or benchmark in BENCHMARKS:  # a built-in one's name holds any other split
        raise InputError(
            f"{run.name} is on the test split of {benchmark}, and a model that has learnt those problems can no "
            "longer be measured on them. Make the teacher run with --split train."
        )
