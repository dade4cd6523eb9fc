"""``solve`` and ``eval`` as functions. They work inside a notebook's running event loop."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, get_args, get_type_hints

from pydantic import TypeAdapter, ValidationError

from agents.experiments.evaluation import Evaluation, RunOptions, load_and_prepare
from agents.experiments.solving import solve_problem
from agents.experiments.spec import Data, data_of, flag_grid
from agents.grading.custom import grader_named
from agents.models.catalog import Catalog, Machine
from store import InputError
from store.database import Database
from store.display import Results
from store.records import RunSummary
from store.trace import Trace

T = TypeVar("T")
_DESCRIBED = {str: "text", float: "a number", int: "a whole number", bool: "True or False"}


def solve(
    problem: str,
    *,
    plan: str | None = None,
    answer: str | float | None = None,
    grader: str | Callable[..., Any] | None = None,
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
    _check_types(problem=(problem, str), plan=(plan, str | None), db=(db, str | Path | None))
    settings = _paths_as_text(settings)
    machine = _take(settings, Machine)
    gold = None if answer is None else str(answer)
    grid = flag_grid(settings)
    with grader_named(grader) as kind:
        solved = solve_problem(problem, grid, machine, Path(db) if db else None, plan=plan, gold=gold, grader=kind)
    if solved.caveat:
        logging.getLogger(__name__).warning("%s", solved.caveat)
    return solved.trace


def evaluate(
    experiment: str | Path | None = None, *, db: str | Path | None = None, **settings: Any
) -> list[RunSummary]:
    """Run or resume an experiment, and return a summary of each of its runs.

    ``experiment`` is a TOML file, a bundled experiment's name, an export to repeat, or None. ``settings`` are the
    command's flags, and a list is an axis: ``evaluate(benchmark="gsm8k", planner=["sonnet", "none"], limit=50)``.
    ``data`` may also be a list of dicts or of problems, ``template`` a dict of texts, and ``grader`` a function.

    Raises:
        store.InputError, executor.InputError: The experiment, a setting or a model cannot be used.
        store.RunFailed: It stopped early, at the cost cap or on failing calls. What was finished is stored.
    """
    _check_types(experiment=(experiment, str | Path | None), db=(db, str | Path | None))
    if "dry_run" in settings:
        raise InputError("evaluate takes no dry_run. Use the command: thinkfirst eval --dry-run")
    settings = _paths_as_text(settings)
    catalog = Catalog(_take(settings, Machine))
    options = _take(settings, RunOptions)
    with grader_named(settings.pop("grader", None)) as grader:
        settings["grader"] = grader
        data = data_of({name: settings.pop(name) for name in Data.model_fields if name in settings}, "")
        with Database.open(db, missing_ok=True) as database:
            evaluation = Evaluation(load_and_prepare(experiment, flag_grid(settings), data, catalog, database), options)
        evaluation.resolved.announce_skipped()
        summaries = evaluation.run()
    if evaluation.stopped:
        raise evaluation.stopped
    return Results(summaries)


def _take(settings: dict[str, Any], kind: type[T]) -> T:
    """Remove the fields of a dataclass from the settings, and make one of them. None leaves a field at its default."""
    types = get_type_hints(kind)
    given = {name: value for name in types if (value := settings.pop(name, None)) is not None}
    given = {name: value.item() if hasattr(value, "item") else value for name, value in given.items()}  # NumPy's
    _check_types(**{name: (value, types[name]) for name, value in given.items()})
    return kind(**given)


def _check_types(**arguments: tuple[object, Any]) -> None:
    for name, (value, wanted) in arguments.items():
        try:
            TypeAdapter(wanted).validate_python(value, strict=True)
        except ValidationError:
            described = _DESCRIBED[(get_args(wanted) or [wanted])[0]]
            raise InputError(f"{name} must be {described}, not {value!r:.80}.") from None


def _paths_as_text(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: str(value) if isinstance(value, Path) else value for name, value in settings.items()}
