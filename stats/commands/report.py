"""The ``report`` command."""

from pathlib import Path
from typing import Annotated

import typer

from stats import wording
from stats.method import Method
from stats.report.formats import REPORT_FORMATS, destination
from store.commands.options import Db, Json
from store.commands.output import console, notice, plain, print_json


def report(
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="PATH",
            help="The file, or with --to the folder. Default: report.html, or report/.",
        ),
    ] = None,
    to: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="html; tables as markdown, latex or csv; figures as png, svg or pdf."),
    ] = None,
    run: Annotated[
        list[str] | None,
        typer.Option(
            metavar="R", help="Only these runs and their baselines: an id, name, planner or filters. Repeatable."
        ),
    ] = None,
    grader: Annotated[str, typer.Option(metavar="NAME", help="Whose verdicts to read: default or d1.")] = "default",
    confidence: Annotated[
        float, typer.Option(metavar="LEVEL", help="Of intervals; tests use alpha = 1 - LEVEL.")
    ] = 0.95,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """The paper's tables and figures from your runs, as one HTML file.

    With --json and neither --output nor --to, it prints the tables and writes no file.
    """
    method = Method(confidence)
    target = None
    if output or to is not None or not as_json:
        target = destination(output or Path("report.html" if to in (None, "html") else "report"), to, REPORT_FORMATS)

    from stats.report.building import build_report
    from stats.runs.joining import Reader
    from store.database import Database

    with Database.open(db) as database, database.read() as connection:
        built = build_report(Reader(connection, grader), method, run or (), str(db) if db else None)
        written = []
        if target:
            from stats.report.files import write_report

            written = write_report(built, target, database.path)
    for warning in built.warnings:
        notice(warning, "yellow")
    if as_json:
        print_json({**built.to_json(), "files": list(map(str, written))})
        return
    assert target is not None
    out = console()
    for headline in built.headlines:
        verdict = f" {headline.verdict.inline.capitalize()}." if headline.verdict.text else ""
        out.print(plain(f"{headline.subject}: ", "bold") + plain(f"{headline.sentence}{verdict}"))
    what = f"{wording.count(len(written), 'file')} in {target.path}" if target.folder else str(target.path)
    out.print(plain(f"Wrote {what}."), soft_wrap=True)
    if built.missing:
        parts = "; ".join(part.title for part in built.missing)
        out.print(plain(f"Not yet run: {parts}. The HTML report gives the command for each.", "dim"))
