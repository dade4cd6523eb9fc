"""``bench --accuracy``: the speed-up of each approximate path beside its change in both arms and in the lift."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from agents.commands.evaluating import finish, run_with_progress
from agents.commands.printing import prints_to_stderr
from agents.commands.progress import resumable
from store.commands.output import console, notice, percent, plain, print_json, table

if TYPE_CHECKING:
    from agents.experiments.tradeoff import Tradeoff
    from agents.models.catalog import Machine
    from stats.lift import Lift
    from stats.shift import LiftShift


def bench_accuracy(
    context: typer.Context,
    flags: dict[str, Any],
    chosen: dict[str, Any],
    margin: float | None,
    machine: Machine,
    db: Path | None,
    as_json: bool,
) -> None:
    with resumable(context), prints_to_stderr():
        from agents.experiments import tradeoff
        from agents.experiments.evaluation import Evaluation, Options
        from agents.experiments.settings import data_of, flag_grid
        from agents.models.catalog import Catalog
        from stats.method import Method
        from store.database import Database

        method = Method(margin=None if margin is None else margin / 100)
        flag_grid(chosen)  # refuses a value that is out of range
        data = data_of({key: flags.pop(key) for key in ("data", "limit")}, "")
        flags["planner"] = flags["planner"] or ("mini-ar" if flags["executor"] == "mini" else "none")
        flags["benchmark"] = flags["benchmark"] or (None if data.data else "mini-math")
        with Database.open(db, missing_ok=True) as database:
            design = tradeoff.path_design(flag_grid(flags), chosen, data, Catalog(machine), database)
            evaluation = Evaluation(design, Options())
            tradeoff.require_same_problems(evaluation, database)
        summaries = run_with_progress(evaluation)
    finish(evaluation)
    rows = tradeoff.tradeoffs(evaluation, summaries, method)
    advice = method.margin and tradeoff.advice(rows, method.margin)
    if as_json:
        best = tradeoff.fastest_equivalent(rows)
        print_json([{**row.to_json(), "fastest_equivalent": row is best} for row in rows])
    else:
        _show(rows)
    if advice:
        (notice if as_json else console().print)(advice)
    if len(rows[0].arms) == 1:
        notice("With no planner, this says nothing of the lift. Give --planner to measure both arms.")
    if not all(row.timed_now for row in rows):
        notice(
            "Some times were stored by an earlier command. To time every path in one run, give a new --db.", "yellow"
        )


def _show(rows: list[Tradeoff]) -> None:
    from stats.wording import count

    exact = [arm.summary for arm in rows[0].arms]
    run, measures = exact[0].run, ["Planned", "Bare", "Lift"] if len(exact) == 2 else ["Bare"]
    models = f"executor {run.model_id('executor')}, planner {run.model_id('planner') or 'none'}"
    title = f"{run.benchmark}, {count(exact[0].n, 'problem')}; {models}"
    listed = table("Path", ">Speed", ">FLOPs", "", ">Change (95% CI)", title=title)
    for row in rows:
        cells = [_change(arm.comparison.lift) if arm.comparison else percent(arm.summary.accuracy) for arm in row.arms]
        if row.shift:
            cells.append(_change(row.shift))
        elif len(exact) == 2:
            cells.append(f"{100 * ((exact[0].accuracy or 0) - (exact[1].accuracy or 0)):+.1f}")
        path = f"{row.path}\n({row.standing})" if row.standing else row.path
        listed.add_row(path, f"{row.speedup:.2f}x", f"1/{row.flops_ratio:.1f}", "\n".join(measures), "\n".join(cells))
    note = "Default grader. Changes are in points, paired with the exact path; the intervals are unadjusted."
    if any(row.standing for row in rows):
        note += " A path's standing comes from two one-sided tests at 5%, so from 90% intervals."
    console().print(listed, plain(note, "dim"), sep="\n")


def _change(change: Lift | LiftShift) -> str:
    low, high = change.ci
    return f"{100 * change.difference:+.1f} ({100 * low:+.1f}, {100 * high:+.1f})"
