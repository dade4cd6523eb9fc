"""The commands that rename and delete runs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from store.commands.output import Db, Json, console, notice, plain, print_json
from store.errors import InputError, StoreError
from store.selection import select_any

if TYPE_CHECKING:
    from store.database import Database
    from store.housekeeping import RunContents

_SELECTOR = "A run's id or name, a planner's name, or key=value filters."


def rename(
    run: Annotated[str, typer.Argument(metavar="R", help=_SELECTOR)],
    name: Annotated[str, typer.Argument(metavar="NAME", help="Its new name.")],
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Give a run another name. It is the same run, and its eval still resumes it."""
    from store import housekeeping

    with _existing(db) as database, database.write() as connection:
        names = housekeeping.rename(connection, run, name)
    if as_json:
        print_json([{"id": run_id, "name": new, "former_name": old} for run_id, (old, new) in names.items()])
        return
    for run_id, (old, new) in names.items():
        console().print(plain(f"Run {run_id} is now {new}. It was {old}."), soft_wrap=True)


def delete(
    runs: Annotated[list[str], typer.Argument(metavar="R...", help=_SELECTOR)],
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Delete runs, after asking. Their model calls are kept, so running them again is free."""
    from store import housekeeping
    from store.queries import list_runs

    with _existing(db) as database:
        with database.read() as connection:
            contents = [housekeeping.contents_of(connection, run) for run in select_any(list_runs(connection), runs)]
        _describe(contents)
        count = _counted(len(contents), "run")
        if not yes:
            _confirm(f"Delete {count}?")
        with database.write() as connection:
            stored = list_runs(connection)
            for each in contents:
                if (
                    each.run not in stored
                    or housekeeping.contents_of(connection, each.run).own_labels != each.own_labels
                ):
                    raise StoreError("Another command has changed these runs since, so nothing was deleted. Try again.")
            housekeeping.delete(connection, [each.run for each in contents])
    if as_json:
        print_json(
            [
                {"id": each.run.id, "name": each.run.name, "traces": each.traces, "own_labels": each.own_labels}
                for each in contents
            ]
        )
    else:
        console().print(f"Deleted {count}.")


def _existing(db: Path | None) -> Database:
    """Open a database to write, but refuse a missing one."""
    from store.database import Database

    Database.open(db).close()  # opening to write would create a missing one
    return Database.open(db, write=True)


def _describe(contents: Sequence[RunContents]) -> None:
    """Say what would be deleted, and what cannot be made again."""
    for each in contents:
        held = _counted(each.traces, "trace")
        if each.attention_maps:
            held += ", " + _counted(each.attention_maps, "attention map")
        notice(f"Run {each.run.id}, {each.run.name}: {held}", "")
        if each.own_labels:
            notice(f"  Cannot be made again: {_counted(each.own_labels, 'label')} of yours.", "yellow")
        if each.run.origin == "import":
            notice("  Cannot be made again: it was imported, and only its files can bring it back.", "yellow")
        elif each.run.origin != "eval":
            notice(f"  Cannot be made again, unless {each.run.origin} is asked the same problems.", "yellow")
    if any(each.run.origin == "eval" for each in contents):
        notice("Model calls are kept, so the same eval on the same data and models is free.")


def _confirm(question: str) -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("There is no terminal to ask on, so nothing was deleted. Add --yes to delete without asking.")
    if not typer.confirm(question, err=True):
        notice("Nothing was deleted.")
        raise typer.Exit(1)


def _counted(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
