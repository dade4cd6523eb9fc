"""Runs and traces as pandas frames. Importing this loads neither pandas nor the database layer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from store.errors import unknown

if TYPE_CHECKING:
    import pandas as pd

    from store.records import Run, RunSummary

    Selector = str | int | Run | RunSummary

DatabasePath = str | PathLike[str] | None


def runs(db: DatabasePath = None, *, grader: str = "default") -> pd.DataFrame:
    """A row for each run that the runs command lists: its totals, and a column for each setting.

    Where too many scores are missing, ``accuracy`` is NaN, and ``accuracy_bounds`` says what is known.

    Args:
        db: By default THINKFIRST_DB, else ./thinkfirst.db.
        grader: Whose verdicts count: "default" or "d1".
    """
    from store.database import Database
    from store.queries import list_runs, summarize
    from store.records import GRADERS, SUMMARY_FIGURES
    from store.settings import SETTINGS

    if grader not in GRADERS:
        raise unknown("grader", grader, GRADERS)
    with Database.open(db) as database, database.read() as connection:
        summaries = [summarize(connection, each, grader) for each in _chosen(list_runs(connection), None)]
    others = ("planner_model", "executor_model", "seeds", "stopped_early", "origin", "data_hash", "created_at")
    columns = ("id", "name", "benchmark", "planner", "executor", *SUMMARY_FIGURES, *SETTINGS, *others)
    frame = _frame(({**each.to_json(), **each.run.condition.values_by_setting} for each in summaries), columns)
    return frame.astype({"accuracy": float})  # a withheld one is NaN, even where all are


def traces(run: Selector | Iterable[Selector] | None = None, db: DatabasePath = None) -> pd.DataFrame:
    """A row for each trace: its verdict, measures and texts, and a column for each setting of its run.

    Args:
        run: An id, a name, a planner's name, ``key=value`` filters or a summary from `agents.evaluate`, or a list of
            them. By default, all of `runs`.
        db: By default THINKFIRST_DB, else ./thinkfirst.db.
    """
    from store.database import Database
    from store.queries import list_runs
    from store.spreadsheet import COLUMNS, trace_rows

    first = ("id", "run_id", "run", "benchmark", "problem_id", "status", "correct", "answer", "gold", "confidence")
    columns = (*first, *(name for name in COLUMNS if name != "format_version"), "flops", "problem_key")
    with Database.open(db) as database, database.read() as connection:
        return _frame(trace_rows(connection, _chosen(list_runs(connection), run)), columns)


def _chosen(stored: Sequence[Run], run: Selector | Iterable[Selector] | None) -> list[Run]:
    from store.records import Run, RunSummary
    from store.selection import select_any, without_solves

    if run is None:
        return without_solves(stored)
    given = run if isinstance(run, Iterable) and not isinstance(run, str) else [run]
    selectors = []
    for each in given:
        if isinstance(each, RunSummary):
            selectors.append(str(each.run.id))
        elif isinstance(each, Run):
            selectors.append(str(each.id))
        else:
            selectors.append(str(each))
    return select_any(stored, selectors)


def _frame(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> pd.DataFrame:
    """Whole numbers and truth values stay what they are where some are missing, so `correct` can select rows."""
    import pandas as pd

    values: dict[str, list[Any]] = {name: [] for name in columns}
    for row in rows:
        for name, column in values.items():
            column.append(float(row[name]) if name == "flops" and row[name] is not None else row[name])
    nullable = {"boolean": "boolean", "integer": "Int64"}
    kinds = {name: pd.api.types.infer_dtype(column, skipna=True) for name, column in values.items()}
    return pd.DataFrame({name: pd.Series(column, dtype=nullable.get(kinds[name])) for name, column in values.items()})
