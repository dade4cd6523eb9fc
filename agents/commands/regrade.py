"""``regrade``: grade stored completions again, and have a judge model label the failures."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from store import InputError, RunFailed
from store.commands.browsing import Runs
from store.commands.output import Db, Json, console, dollars, plain, print_json, table

if TYPE_CHECKING:
    from rich.progress import Progress

    from agents.diagnosis.judge import JudgeSummary
    from agents.diagnosis.regrading import RegradeSummary
    from agents.models.protocol import TextModel
    from store.database import Database
    from store.records import Run

_TOTALS = ("graded", "changed", "newly_graded", "now_right", "now_wrong", "given", "not_graded", "errors")


def regrade(
    run: Runs = None,
    grader: Annotated[
        str | None,
        typer.Option(
            metavar="KIND",
            help="numeric, math, choice, exact, code, stdio, countdown, sudoku or file.py:function. "
            "Default: each run's own.",
        ),
    ] = None,
    allow_unsandboxed: Annotated[
        bool, typer.Option("--allow-unsandboxed", help="Where there is no sandbox, run the model's code without one.")
    ] = False,
    judge: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Then ask this model who is at fault in each wrong answer.")
    ] = None,
    max_cost: Annotated[float | None, typer.Option(metavar="USD", help="The most that the judge may spend.")] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Grade stored completions again, with no model; --judge labels the failures."""
    from agents.diagnosis.assessing import label_beside_bare
    from agents.diagnosis.regrading import check_override, recount, regrade_run
    from agents.grading.custom import restart_user_graders
    from agents.models.old_replies import reread_old_replies
    from store.database import Database
    from store.queries import list_runs, selected_count
    from store.selection import select_any

    restart_user_graders()
    model = _judge_model(judge, max_cost)
    with Database.open(db) as database, database.read() as connection:  # read first: a mistyped path creates nothing
        stored = list_runs(connection)
        runs = stored if run is None else select_any(stored, run)
        total = sum(selected_count(connection, each.id) for each in runs)
    with Database.open(db, write=True) as database, _progress() as progress:
        if grader is not None:
            check_override(database, runs, grader)
        reread_old_replies(database)
        task = progress.add_task("Grading", total=total)
        results = []
        for each in runs:
            result = regrade_run(
                database,
                each,
                grader,
                allow_unsandboxed=allow_unsandboxed,
                on_page=lambda count: progress.advance(task, count),
            )
            recount(database, each, result, allow_unsandboxed=allow_unsandboxed)
            results.append(result)
        label_beside_bare(database, [each.id for each in runs])
        judged = _judge(database, runs, model, max_cost, progress) if model else None
    totals = {name: sum(getattr(result, name) for result in results) for name in _TOTALS}
    if as_json:
        print_json({**totals, "runs": [asdict(result) for result in results], "judge": judged and asdict(judged)})
    else:
        _print(results, totals, judged)
    if judged and judged.stopped:
        raise RunFailed(f"The judge stopped, and its labels so far are stored. {judged.stopped}")
    if judged and judged.errors:
        raise RunFailed(
            f"{judged.errors} of the judge's calls failed; repeat the command to retry. {judged.first_error}"
        )
    if totals["errors"]:
        raise RunFailed(f"The grader failed on {totals['errors']} of the completions. Mend it, and repeat the command.")


def _judge_model(name: str | None, max_cost: float | None) -> TextModel | None:
    if max_cost is not None and not 0 <= max_cost < math.inf:
        raise InputError(f"--max-cost is {max_cost}. Give an amount in dollars, 0 or more.")
    if name is None:
        if max_cost is not None:
            raise InputError("--max-cost caps a judge, and grading is free. Add --judge MODEL, or leave it out.")
        return None
    from agents.diagnosis.judge import check_judge
    from agents.models.catalog import Catalog

    model = Catalog().model(name)
    check_judge(model)
    return model


def _judge(
    database: Database, runs: Sequence[Run], model: TextModel, max_cost: float | None, progress: Progress
) -> JudgeSummary:
    import asyncio

    from agents.diagnosis.judge import failures_to_judge, judge_failures

    trace_ids = failures_to_judge(database, runs)
    task = progress.add_task("Judging", total=len(trace_ids))
    return asyncio.run(judge_failures(database, trace_ids, model, max_cost, lambda: progress.advance(task)))


def _progress() -> Progress:
    from rich.progress import Progress

    stderr = console(stderr=True)
    return Progress(console=stderr, transient=True, disable=not stderr.is_terminal)


def _print(results: Sequence[RegradeSummary], totals: dict[str, int], judged: JudgeSummary | None) -> None:
    out = console()
    rows = table(">Run", "Name", "Grader", ">Graded", ">Changed", ">Now right", ">Now wrong")
    for each in results:
        cells = (
            each.run_id,
            each.name,
            each.grader or "none",
            each.graded,
            each.changed,
            each.now_right,
            each.now_wrong,
        )
        rows.add_row(*map(plain, cells))
    if results:
        out.print(rows)
    others = {
        "newly_graded": "graded for the first time",
        "given": "left with their imported scores",
        "not_graded": "could not be graded here",
    }
    changed = f"{totals['changed']:,} of {totals['graded']:,} verdicts changed"
    parts = [changed, *(f"{totals[name]:,} {words}" for name, words in others.items() if totals[name])]
    out.print("; ".join(parts) + ".", soft_wrap=True)
    if judged:
        undecided = f"; {judged.undecided:,} got a reply that named no class" if judged.undecided else ""
        line = f"{judged.model} labelled {judged.labelled:,} of {judged.failures:,} failures{undecided}."
        out.print(plain(f"{line} New calls: {judged.calls:,}, costing {dollars(judged.cost_usd)}."), soft_wrap=True)
