"""``solve`` and ``eval`` as functions. They work inside a notebook's running event loop."""

import logging
from dataclasses import fields
from pathlib import Path
from typing import Any

from agents.experiments.evaluation import Evaluation, Options, load_design
from agents.experiments.settings import Data, data_of, flag_grid
from agents.experiments.solving import solve_problem
from agents.models.catalog import Catalog, Machine
from store.database import Database
from store.display import Results
from store.records import RunSummary
from store.trace import Trace


def solve(
    problem: str,
    *,
    plan: str | None = None,
    answer: str | float | None = None,
    grader: str | None = None,
    db: str | Path | None = None,
    **settings: Any,
) -> Trace:
    """Plan and solve one problem, store the trace, and return it.

    ``settings`` are the command's condition and machine flags, such as ``planner="sonnet"``, ``gen_length=128`` or
    ``device="cpu"``. A failed call is returned as a trace whose ``status`` is "error".

    Raises:
        store.InputError, executor.InputError: The problem, a setting or a model cannot be used.
        store.RunFailed: The planner cannot be called at all, as with an empty balance.
    """
    machine = Machine(**_take(settings, _fields(Machine)))
    gold = None if answer is None else str(answer)
    grid = flag_grid(_paths_as_text(settings))
    solved = solve_problem(problem, grid, machine, Path(db) if db else None, plan=plan, gold=gold, grader=grader)
    if solved.caveat:
        logging.getLogger(__name__).warning("No answer. %s", solved.caveat)
    return solved.trace


def evaluate(
    experiment: str | Path | None = None, *, db: str | Path | None = None, **settings: Any
) -> list[RunSummary]:
    """Run or resume an experiment, and return a summary of each of its runs.

    ``experiment`` is a TOML file, a bundled experiment's name, an export to repeat, or None. ``settings`` are the
    command's flags, and a list is an axis: ``evaluate(benchmark="gsm8k", planner=["sonnet", "none"], limit=50)``.

    Raises:
        store.InputError, executor.InputError: The experiment, a setting or a model cannot be used.
        store.RunFailed: It stopped early, at the cost cap or on failing calls. What was finished is stored.
    """
    settings = _paths_as_text(settings)
    catalog = Catalog(Machine(**_take(settings, _fields(Machine))))
    options = Options(**_take(settings, [name for name in _fields(Options) if name != "dry_run"]))
    data = data_of(_take(settings, list(Data.model_fields)), "")
    with Database.open(db, missing_ok=True) as database:
        evaluation = Evaluation(load_design(experiment, flag_grid(settings), data, catalog, database), options)
    evaluation.design.announce_skipped()
    summaries = evaluation.run()
    if evaluation.stopped:
        raise evaluation.stopped
    return Results(summaries)


def _fields(of: type) -> list[str]:
    return [field.name for field in fields(of)]


def _take(settings: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return {name: settings.pop(name) for name in names if name in settings}


def _paths_as_text(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}
