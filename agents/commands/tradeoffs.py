"""``bench --accuracy``: the speed-up of each approximate path beside its change in accuracy."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from agents.commands.evaluating import finish, run_with_progress
from agents.commands.progress import resumable
from store.commands.output import console, notice, percent, plain, print_json, table

if TYPE_CHECKING:
    from agents.experiments.tradeoff import Tradeoff
    from agents.models.catalog import Machine


def bench_accuracy(
    context: typer.Context,
    flags: dict[str, Any],
    threshold: float | None,
    machine: Machine,
    db: Path | None,
    as_json: bool,
) -> None:
    with resumable(context):
        from agents.experiments.evaluation import Evaluation, Options, load_design
        from agents.experiments.settings import data_of, flag_grid
        from agents.experiments.tradeoff import path_grid, require_same_problems, tradeoffs
        from agents.models.catalog import Catalog
        from store.database import Database

        flag_grid({"threshold": threshold})  # refuses one that is no probability
        data = data_of({key: flags.pop(key) for key in ("data", "limit")}, "")
        flags["planner"] = flags["planner"] or ("mini-ar" if flags["executor"] == "mini" else "none")
        flags["benchmark"] = flags["benchmark"] or (None if data.data else "mini-math")
        catalog = Catalog(machine)
        grid = path_grid(flag_grid(flags), threshold, catalog)
        with Database.open(db, missing_ok=True) as database:
            evaluation = Evaluation(load_design(None, grid, data, catalog, database), Options())
            require_same_problems(evaluation, database)
        summaries = run_with_progress(evaluation)
    finish(evaluation)
    rows = tradeoffs(evaluation, summaries)
    if as_json:
        print_json([row.to_json() for row in rows])
    else:
        _show(rows)
    if not all(row.timed_now for row in rows):
        notice(
            "Some times were stored by an earlier command. To time every path in one run, give a new --db.", "yellow"
        )


def _show(rows: list[Tradeoff]) -> None:
    run = rows[0].summary.run
    models = f"executor {run.model_id('executor')}, planner {run.model_id('planner') or 'none'}"
    title = f"{run.benchmark}, {rows[0].summary.n} problems; {models}"
    listed = table("Path", ">Speed-up", ">Fewer FLOPs", ">Accuracy", ">Change (95% CI)", title=title)
    for row in rows:
        change = ""
        if row.comparison:
            low, high = row.comparison.lift.ci
            change = f"{100 * row.comparison.lift.difference:+.1f} ({100 * low:+.1f}, {100 * high:+.1f})"
        listed.add_row(
            row.path, f"{row.speedup:.2f}x", f"{row.flops_ratio:.1f}x", percent(row.summary.accuracy), change
        )
    note = "Default grader. Changes are in points, paired with the exact path; the intervals are unadjusted."
    console().print(listed, plain(note, "dim"), sep="\n")
