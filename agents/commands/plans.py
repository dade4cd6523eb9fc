"""``plans``: write plans on one machine, and execute them on another that has no key."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from itertools import chain
from pathlib import Path
from typing import Annotated, Literal

import typer

from agents.commands.dry_run import calls_json, print_forecast, work_line
from agents.commands.evaluating import ExperimentArgument, conclude
from agents.commands.flags import ConditionFlags, DataFlags, MachineFlags, SpendingFlags, with_groups
from agents.commands.help import GroupedHelp
from agents.commands.progress import Meter, prints_to_stderr, resumable
from agents.plugins import dry_run
from store import InputError
from store.commands.output import Db, Json, console, dollars, notice, percent, plain, print_json, table
from store.settings import SINGLE

app = typer.Typer(help="Plans ahead of time, and as JSONL files.", no_args_is_help=True)


@app.command(cls=GroupedHelp)
@with_groups
def generate(
    context: typer.Context,
    *,
    experiment: ExperimentArgument = None,
    problems: DataFlags,
    settings: ConditionFlags,
    spending: SpendingFlags,
    allow_trained_problems: Annotated[
        bool, typer.Option("--allow-trained-problems", help="Plan problems that a trained folder has learnt.")
    ] = False,
    machine: MachineFlags,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Write and store every plan that eval would ask for with the same arguments."""
    with resumable(context), dry_run(spending.dry_run), prints_to_stderr(not spending.dry_run):
        from agents.experiments.evaluation import RunOptions, load_and_prepare
        from agents.experiments.plans import forecast_plans, write_plans
        from agents.models.calls import Calls
        from agents.models.catalog import Catalog
        from store.database import Database

        with Database.open(db, missing_ok=True, as_it_is=spending.dry_run) as database:
            flags = settings.grid(problems.benchmark)
            resolved = load_and_prepare(
                experiment, flags, problems.settings(), Catalog(machine.machine()), database, plans_only=True
            )
            options = RunOptions(allow_trained_problems=allow_trained_problems, **asdict(spending))
            forecast, sets = forecast_plans(resolved, options)
            if spending.dry_run:
                (print_json if as_json else print_forecast)(calls_json(resolved, forecast))
                return
        resolved.announce_skipped()
        total = sum(len(each.problems) for each in sets)
        notice(f"{total:,} plans. {work_line(forecast)}")
        with Meter(total, total - forecast.most.total) as meter:

            def show(calls: Calls) -> None:
                done = sum(each.written + each.errors for each in sets)
                meter.update(done, calls.made.total(), dollars(calls.spent_usd))

            calls, stopped = write_plans(resolved, options, forecast, sets, show)
    if as_json:
        print_json([each.to_json() for each in sets])
    else:
        listed = table("Benchmark", "Planner", "Format", ">Budget", ">Plans", ">Tokens", ">Cut off")
        for each in sets:
            slot, tokens = each.planner.slot, each.mean_tokens
            names = (
                each.benchmark,
                slot.planner,
                slot.format if slot.kind == "plan" else f"{slot.format} ({slot.kind})",
            )
            figures = (
                str(slot.budget or "none"),
                f"{each.written}/{len(each.problems)}",
                "n/a" if tokens is None else f"{tokens:.0f}",
            )
            listed.add_row(*map(plain, names), *figures, percent(each.truncated_rate))
        console().print(listed)
    last_error = next((each.last_error for each in reversed(sets) if each.last_error), None)
    conclude(calls, stopped, sum(each.errors for each in sets), last_error)


@app.command()
def export(
    file: Annotated[
        Path | None, typer.Argument(metavar="[FILE]", help="The same as --output.", show_default=False)
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: stdout.")] = None,
    planner: Annotated[str | None, typer.Option(metavar="MODEL", help="Only this planner's plans.")] = None,
    benchmark: Annotated[str | None, typer.Option(metavar="NAME", help="Only this benchmark's.")] = None,
    to: Annotated[
        Literal["plans", "chat"], typer.Option(help="A file for plans import, or fine-tuning pairs of messages.")
    ] = "plans",
    only: Annotated[
        Literal["right", "fixed"] | None,
        typer.Option(help="With --to chat: plans that led to a right answer, or to one that the baseline lacked."),
    ] = None,
    run: Annotated[str | None, typer.Option(metavar="R", help="With --to chat: only the plans of these runs.")] = None,
    against: Annotated[
        str | None, typer.Option(metavar="B", help="With --only fixed: the baseline. Default: none.")
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Write the stored plans as JSONL, for another machine or for fine-tuning."""
    from agents.graph import distilling
    from agents.graph.plan_files import plan_lines
    from agents.models.catalog import Catalog
    from store.commands.exporting import opened
    from store.database import Database
    from store.plans import all_plans
    from store.queries import list_runs
    from store.selection import select_runs, without_searches

    if to != "chat" and (only or run):
        raise InputError(f"{'--only' if only else '--run'} does nothing here: it goes with --to chat.")
    if against and only != "fixed":
        raise InputError("--against does nothing here: it goes with --only fixed.")
    catalog = Catalog()
    target, planner = output or file, planner and catalog.canonical(planner)

    def wanted(name: str, of: str | None) -> bool:
        return benchmark in (None, of) and (planner in (None, name) or (planner == "self" and name.startswith("self:")))

    with Database.open(db) as database, database.read() as connection:
        if to == "chat":
            runs = select_runs(list_runs(connection), run) if run else without_searches(list_runs(connection))
            runs = [  # a graph may ask other planners than the one that its run goes by
                each
                for each in runs
                if wanted(distilling.planner_of(each), each.benchmark)
                or (each.condition.graph != SINGLE and benchmark in (None, each.benchmark))
            ]
            lessons = list(distilling.lessons_of_runs(connection, catalog, runs, only, against))
            if not (only or run):
                lessons += distilling.lessons_of_plans(connection, catalog)
            lessons = [each for each in lessons if wanted(each.planner, each.benchmark)]
            lines: Iterator[str] = (
                json.dumps(each.to_json()) + "\n" for each in distilling.teachable(connection, lessons)
            )
        else:
            lines = plan_lines(plan for plan in all_plans(connection) if wanted(plan.slot.planner, plan.benchmark))
        if (first := next(lines, None)) is None:
            raise InputError(f"{database.path} holds no such plans. Write some with plans generate.")
        if target is None and as_json:
            print_json([json.loads(line) for line in (first, *lines)])
            return
        with opened(target, database.path, "utf-8") as out:
            count = sum(1 for line in chain([first], lines) if out.write(line))
    if as_json:
        print_json({"plans": count, "output": str(target)})
    elif target:
        notice(f"Wrote {count:,} plans to {target}.", "")


@app.command("import")
def import_(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Files from plans export.", show_default=False)
    ],
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The files' encoding, such as cp1250. Default: detected.")
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Store plans from files. eval then uses them wherever problem, planner, format and budget match."""
    from agents.experiments.plans import import_plans
    from agents.models.catalog import Catalog

    counts = import_plans(files, db, Catalog(), encoding)
    if as_json:
        print_json(counts)
    else:
        console().print(
            f"Added {counts['added'] + counts['differing']:,} plans; {counts['already_stored']:,} were stored already."
        )
    if counts["differing"]:
        notice(
            f"{counts['differing']:,} differ from an earlier plan for the same problem, planner, format and budget. "
            "Only one is used. To be sure of a file's plans, pass --planner file:FILE.",
            "yellow",
        )


@app.command()
def abandon(
    batch: Annotated[str, typer.Argument(metavar="BATCH", help="As the command that stopped named it.")],
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Give up a batch that cannot be collected, so that its plans are bought again. It may still be billed."""
    from store.database import Database
    from store.generations import abandon_batch, pending_batches

    with Database.open(db) as database, database.read() as connection:
        waiting = sorted(set(pending_batches(connection).values()))
    if batch not in waiting:
        raise InputError(f"No plan in {database.path} waits in {batch!r}. Waiting: {', '.join(waiting) or 'none'}.")
    with Database.open(db, write=True) as database, database.write() as connection:
        count = abandon_batch(connection, batch)
    if as_json:
        print_json({"batch": batch, "plans": count})
    else:
        notice(f"Gave up {batch}. Its {count:,} plan(s) will be bought again.", "")
