"""The commands that read runs and traces, and label failures."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from store.commands import canvas, views
from store.commands.output import Db, Json, console, notice, plain, print_json
from store.commands.run_table import print_runs
from store.errors import InputError, unknown
from store.records import ERROR_CLASSES, UNCLASSIFIED, Run
from store.selection import filter_keys, select_any, select_runs, without_solves

if TYPE_CHECKING:
    from store.filters import Change, Result
    from store.trace import Trace

_SELECTOR = "An id, a name, a planner's name, or key=value filters."
_CLASSES = f"{', '.join(ERROR_CLASSES)}, one of your own"
_NO_RUNS = "There are no runs yet in {}. Make one with solve, eval or import."
Runs = Annotated[list[str] | None, typer.Option("--run", metavar="R", help=f"{_SELECTOR} Repeatable. Default: all.")]
Grader = Annotated[Literal["default", "d1"], typer.Option(help="Whose verdicts count.")]
Everything = Annotated[bool, typer.Option("--all", help="List the runs of solve, serve and prompt searches too.")]
TraceId = Annotated[int, typer.Argument(metavar="ID", help="A trace's id, as the traces command lists it.")]


def runs(
    run: Runs = None,
    grader: Grader = "default",
    everything: Everything = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List runs with their accuracy, errors and cost."""
    from store.database import Database
    from store.queries import list_runs, summarize

    with Database.open(db, missing_ok=True) as database, database.read() as connection:
        stored = list_runs(connection)
        chosen = _chosen(stored, run, everything)
        summaries = [summarize(connection, each, grader) for each in chosen]
    if as_json:
        print_json([summary.to_json() for summary in summaries])
    elif not summaries:
        console().print(plain(_NO_RUNS.format(database.path)))
    else:
        print_runs(summaries)
        if run is None and len(stored) > len(chosen):
            notice(f"Runs of solve, serve and prompt searches left out: {len(stored) - len(chosen)}. --all lists them.")


def traces(
    run: Runs = None,
    right: Annotated[bool, typer.Option("--right", help="Graded right.")] = False,
    wrong: Annotated[bool, typer.Option("--wrong", help="Graded wrong.")] = False,
    error: Annotated[bool, typer.Option("--error", help="Not scored, for a fault of ours or of a service.")] = False,
    ungraded: Annotated[bool, typer.Option("--ungraded", help="With a completion and no verdict.")] = False,
    fixed: Annotated[bool, typer.Option("--fixed", help="Right here, wrong in the --against run.")] = False,
    broken: Annotated[bool, typer.Option("--broken", help="Wrong here, right in the --against run.")] = False,
    against: Annotated[
        str | None, typer.Option(metavar="B", help="The run to set beside. With --fixed or --broken, default: none.")
    ] = None,
    error_class: Annotated[
        str | None, typer.Option("--class", metavar="CLASS", help=f"{_CLASSES}, or {UNCLASSIFIED}.")
    ] = None,
    leak: Annotated[
        Literal["true", "false-positive", "none"] | None, typer.Option(help="Whether the plan holds the gold.")
    ] = None,
    reason: Annotated[str | None, typer.Option(help="Why it is wrong, such as out-of-canvas or wrong-total.")] = None,
    search: Annotated[str | None, typer.Option(metavar="TEXT", help="In the problem, plan or completion.")] = None,
    sort: Annotated[
        Literal["confidence", "-confidence"] | None, typer.Option(help="Least confident first; with -, most.")
    ] = None,
    grader: Grader = "default",
    page: Annotated[int | None, typer.Option(min=1, help="Default: the first; with --json, all.")] = None,
    page_size: Annotated[int, typer.Option(min=1, max=1000)] = 20,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """List traces, with filters."""
    from store import filters
    from store.database import Database
    from store.findings import class_name
    from store.queries import check_graded_alike, error_classes, list_runs

    flags: dict[Result, bool] = {"right": right, "wrong": wrong, "error": error, "ungraded": ungraded}
    moves: dict[Change, bool] = {"fixed": fixed, "broken": broken}
    against = against or ("none" if fixed or broken else None)
    if against and run is None:
        raise InputError("--fixed, --broken and --against set one run against another. Name the first with --run.")
    start = ((page or 1) - 1) * page_size
    with Database.open(db) as database, database.read() as connection:
        stored = list_runs(connection)
        chosen = _chosen(stored, run)
        if error_class:
            known = (*error_classes(connection), UNCLASSIFIED)
            if class_name(error_class) not in known:
                raise unknown("error class", error_class, known)
        named = [key for selector in run or () for key in filter_keys(selector)]
        baselines = {}
        if against:
            baselines = {each.id: filters.baseline_among(stored, each, against, named) for each in chosen}
        if fixed or broken:
            for run_id, baseline in baselines.items():
                check_graded_alike(connection, run_id, baseline.id, grader)
        wanted = filters.TraceFilter(
            grader=grader,
            results=tuple(result for result, asked in flags.items() if asked),
            changes=tuple(change for change, asked in moves.items() if asked),
            baselines=baselines,
            error_class=error_class and class_name(error_class),
            leak=leak,
            reason=reason,
            search=search,
            sort=sort,
        )
        if as_json and page is None:
            _print_json_list(chain.from_iterable(filters.trace_chunks(connection, chosen, wanted)))
            return
        found = filters.find_page(connection, chosen, wanted, start, page_size)
        if as_json:
            _print_json_list(found.traces)
            return
        if not found.total:
            reasons = filters.stored_reasons(connection, chosen) if reason else []
            hint = f" The reasons stored: {', '.join(reasons)}." if reasons and reason not in reasons else ""
            console().print(plain(f"No trace matches.{hint}"))
            return
        pages = math.ceil(found.total / page_size)
        if not found.traces:
            raise InputError(f"There is no page {page}: the last is {pages}.")
        beside = {}
        if baselines:
            beside = {each.id: filters.counterpart(connection, each, baselines[each.run_id]) for each in found.traces}
    console().print(views.trace_table(found.traces, grader, beside, without=() if sort else ("conf.",)))
    console().print()
    shown = {trace.run_id for trace in found.traces}
    for each in chosen:
        if each.id in shown:
            _print_run_and_baseline(each, baselines.get(each.id))
    end = start + len(found.traces)
    more = f" Next: --page {(page or 1) + 1}." if end < found.total else ""
    total = f"{found.total:,}" if found.exact else f"at least {found.total:,}"
    console().print(
        plain(f"Traces {start + 1:,} to {end:,} of {total}; {grader} grader.{more} Read one: show ID", "dim")
    )


def _print_run_and_baseline(run: Run, baseline: Run | None) -> None:
    def name(each: Run) -> str:
        return f"{each.id} ({each.name}, stopped early)" if each.stopped_early else f"{each.id} ({each.name})"

    if baseline is None:
        console().print(plain(f"Run {name(run)}", "dim"))
        return
    console().print(plain(f"Run {name(run)} against {name(baseline)}", "dim"))
    for line in views.differences_line(run, baseline):
        console().print(line)


def show(
    trace_id: TraceId,
    against: Annotated[
        str | None, typer.Option(metavar="B", help=f"Show the same problem under this run beside it. {_SELECTOR}")
    ] = None,
    replay: Annotated[bool, typer.Option("--replay", help="Replay the denoising, step by step.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Show one trace, alone or beside the same problem under another run."""
    from store.database import Database
    from store.filters import baseline_among, counterpart
    from store.queries import get_run, list_runs
    from store.trace import get_trace

    with Database.open(db) as database, database.read() as connection:
        trace = get_trace(connection, trace_id)
        run = get_run(connection, trace.run_id)
        other_run = baseline_among(list_runs(connection), run, against) if against else None
        other = counterpart(connection, trace, other_run) if other_run else None
    if other_run and not other:
        raise InputError(f"Run {other_run.id} has no trace of this problem. Give --against another run.")
    if as_json:
        document = trace.to_json()
        if other:
            document["against"] = other.to_json()
        if replay:
            document["pieces"] = canvas.denoising_of(trace).pieces
        print_json(document)
        return
    if replay:
        canvas.replay(trace)
    if other and other_run:
        for part in (views.pair_view(trace, run, other, other_run), *views.differences_line(run, other_run)):
            console().print(part)
    else:
        views.print_trace(trace, run)


def label(
    trace_id: TraceId,
    error_class: Annotated[str | None, typer.Argument(metavar="CLASS", help=f"{_CLASSES}.")] = None,
    note: Annotated[str, typer.Option(metavar="TEXT", help="Your evidence, kept with the label.")] = "",
    new: Annotated[bool, typer.Option("--new", help="Add this class, though its name is close to another's.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Take your label back.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Record your own error class for a failure. It overrules a rule's and a judge's."""
    from store.database import Database
    from store.findings import class_name, meant_class
    from store.housekeeping import give_label, label_sentence, take_label_back
    from store.queries import error_classes

    if remove and (error_class or note):
        raise InputError("--remove takes no class and no note. Give the trace's id alone.")
    if not remove and not error_class:
        raise InputError(f"Give a class ({_CLASSES}), or --remove.")
    Database.open(db).close()  # opening to write would create a missing one
    with Database.open(db, write=True) as database, database.write() as connection:
        known = error_classes(connection)
        if error_class and not new and (meant := meant_class(error_class, known)):
            raise InputError(
                f"Unknown error class: {error_class!r}. Did you mean {meant!r}? To add it as your own, give --new."
            )
        if error_class:
            trace = give_label(connection, trace_id, error_class, note)
        else:
            trace = take_label_back(connection, trace_id)
    if error_class and class_name(error_class) not in known:
        notice(f"{class_name(error_class)} is a new class of your own.")
    if as_json:
        print_json(trace.to_json())
    else:
        console().print(plain(label_sentence(trace)))


def browse(
    run: Runs = None,
    against: Annotated[
        str | None, typer.Option(metavar="B", help="The run to set beside. Default: the run with no plan.")
    ] = None,
    grader: Grader = "default",
    everything: Everything = False,
    db: Db = None,
) -> None:
    """Browse runs and traces in the terminal, two runs side by side, and label failures."""
    from store.database import Database
    from store.queries import list_runs

    if not _at_a_terminal():
        raise InputError("browse needs a terminal (over ssh, give -t). In a script, use runs, traces and show.")
    choose = partial(_chosen, selectors=run, everything=everything)
    with Database.open(db) as database:
        with database.read() as connection:
            stored = list_runs(connection)
        if not stored:
            raise InputError(_NO_RUNS.format(database.path))
        chosen = choose(stored)
        if against:
            select_runs(stored, against)  # a selector that matches nothing is refused before the screen opens

        from store.commands.browser.app import Browser

        browser = Browser(database, choose, against, grader, first=chosen[0] if run and len(chosen) == 1 else None)
        browser.run(mouse=False)  # the terminal keeps the mouse, to select and copy text
    raise typer.Exit(browser.return_code or 0)


def _at_a_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty() and not console().is_dumb_terminal


def _chosen(stored: Sequence[Run], selectors: list[str] | None, everything: bool = False) -> list[Run]:
    if selectors is not None:
        return select_any(stored, selectors)
    return list(stored) if everything else without_solves(stored)


def _print_json_list(found: Iterable[Trace]) -> None:
    """One JSON list, a trace a line, written as it is read."""
    sys.stdout.write("[")
    for at, trace in enumerate(found):
        sys.stdout.write((",\n" if at else "\n") + json.dumps(trace.to_json(), allow_nan=False))
    sys.stdout.write("\n]\n")
