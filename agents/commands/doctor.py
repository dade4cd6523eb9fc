"""``doctor``: what is and is not ready on this machine."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from agents.commands.flags import ConditionFlags, MachineFlags, with_groups
from agents.commands.progress import prints_to_stderr
from store import InputError
from store.commands.output import Db, Json, console, plain, print_json, table


@with_groups
def doctor(
    *,
    verify: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Run this model here and check it, with the settings below.")
    ] = None,
    settings: ConditionFlags,
    machine: MachineFlags,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Show what is ready on this machine, with the fix for each gap. Or prove that one model works here."""
    if verify is not None:
        return _verify(verify, settings, machine, db, as_json)
    if settings.grid() or machine != MachineFlags():
        raise InputError("A model's settings go with --verify MODEL. Add that, or drop them.")
    return _show_readiness(db, as_json)


def _verify(name: str, settings: ConditionFlags, machine: MachineFlags, db: Path | None, as_json: bool) -> None:
    from agents.checks.verify import verify

    with console(stderr=True).status(plain(f"Checking {name}. A large model takes minutes.")), prints_to_stderr():
        found = verify(name, settings.grid(), machine.machine(), db)
    if as_json:
        print_json({**asdict(found), "passed": found.passed, "verdict": found.verdict, "block": found.block})
    else:
        console().print(plain(found.verdict, "bold green" if found.passed else "bold red"))
        console().print(plain("The checks, fit to paste into a bug report:", "dim"))
        console().print(plain(found.block), soft_wrap=True)
    if not found.passed:
        raise typer.Exit(1)


def _show_readiness(db: Path | None, as_json: bool) -> None:
    from agents.checks.doctor import check_everything

    items = check_everything(db)
    if as_json:
        print_json([asdict(item) for item in items])
        return
    listed = table("", "Ready", "Detail")
    listed.columns[0].no_wrap = listed.columns[1].no_wrap = True
    for item in items:
        detail = plain(item.detail)
        if item.fix:
            detail.append_text(plain(f"\n{item.fix}", "yellow"))
        listed.add_row(plain(item.subject), plain("yes", "green") if item.ready else plain("no", "yellow"), detail)
    console().print(listed)
