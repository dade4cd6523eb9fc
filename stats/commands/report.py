"""The ``report`` command."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stats import wording
from stats.method import Method
from stats.report.formats import REPORT_FORMATS, axis_of, destination
from store.commands.output import Db, Json, console, notice, plain, print_json

if TYPE_CHECKING:
    from stats.report.blocks import Report
    from stats.tables import Table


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
    x: Annotated[
        str | None,
        typer.Option(
            "--x", metavar="AXIS", help="Also draw accuracy along flops, cost, seconds or a setting, such as steps."
        ),
    ] = None,
    series: Annotated[
        str | None, typer.Option(metavar="SETTING", help="With --x, a colour for each value of this, such as planner.")
    ] = None,
    log_x: Annotated[bool, typer.Option("--log-x", help="With --x, a logarithmic axis.")] = False,
    label: Annotated[
        list[str] | None,
        typer.Option(metavar="RUN=TEXT", help="Your name for these runs, in every format. Repeatable."),
    ] = None,
    paper: Annotated[bool, typer.Option("--paper", help="Number tables and figures as in St Sauver (2026).")] = False,
    grader: Annotated[str, typer.Option(metavar="NAME", help="Whose verdicts to read: default or d1.")] = "default",
    confidence: Annotated[
        float, typer.Option(metavar="LEVEL", help="Of intervals; tests use alpha = 1 - LEVEL.")
    ] = 0.95,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Tables and figures from your runs, as one HTML file.

    With --json and neither --output nor --to, it prints the tables and writes no file.
    """
    method, axis = Method(confidence), axis_of(x, series, log_x)
    target = None
    if output or to is not None or not as_json:
        path = output or Path("report.html" if to in (None, "html") else "report")
        target = destination(path, to, REPORT_FORMATS, one_part=axis is not None)

    from stats.report.building import build_report
    from stats.report.evidence import Evidence
    from stats.runs.joining import Reader
    from store.database import Database

    with Database.open(db) as database, database.read() as connection:
        evidence = Evidence(Reader(connection, grader), method, run or (), label or ())
        built = build_report(evidence, str(db) if db else None, axis, paper=paper)
        written = []
        if target:
            from stats.report.files import write_report

            to_write = built
            if axis and not target.folder and target.formats != ("html",):  # one file takes the axis alone
                to_write = replace(built, sections=built.sections[:1])
            written = write_report(to_write, target, database.path)
    warnings = list(built.warnings)
    if axis:
        warnings += built.tables[0].warnings
    for warning in dict.fromkeys(warnings):
        notice(warning, "yellow")
    if as_json:
        print_json({**built.to_json(), "files": list(map(str, written))})
        return
    assert target is not None
    out = console()
    if axis:
        _print_axis(built.tables[0], built)
    else:
        for headline in built.headlines:
            verdict = f" {headline.verdict.inline.capitalize()}." if headline.verdict.text else ""
            out.print(plain(f"{headline.subject}: ", "bold") + plain(f"{headline.sentence}{verdict}"))
    what = f"{wording.count(len(written), 'file')} in {target.path}" if target.folder else str(target.path)
    out.print(plain(f"Wrote {what}."), soft_wrap=True)


def _print_axis(table: "Table", built: "Report") -> None:
    """Print the table of ``--x``, without the columns that 80 characters have no room for."""
    from stats.tables import Cell, RowGroup, terminal

    has_frontier = "Frontier" in table.columns
    groups = []
    for group in table.groups:
        rows = []
        for *names, n, accuracy, _against, lift, _p, verdict in group.rows:
            if has_frontier:
                name, cost, frontier = names
                names = [name, Cell(f"*{cost.text}" if frontier.text == "yes" else cost.text)]
            if accuracy.value is None:  # withheld: its bounds take its place, as they are no confidence interval
                figure, interval = accuracy.note, ""
            else:
                figure, interval = accuracy.text, accuracy.note.replace("% to ", "–")
            tags = verdict.note.replace(", ", "\n")
            found = f"{verdict.text}\n{tags}".strip() if lift.text else ""
            rows.append([*names, n, Cell(figure), Cell(interval), lift, Cell(found)])
        groups.append(RowGroup(group.title, rows))
    columns = [name for name in table.columns[:-5] if name != "Frontier"]
    columns += [">Accuracy", f">{built.level} CI", ">Lift", "Verdict"]
    notes = ["* On the frontier."] if has_frontier else []
    notes += table.notes[:-1]  # the last names the grader and the models
    if table.tested:
        notes.append(f"Verdicts have Holm's adjustment {built.adjustment}.")
    console().print(terminal(replace(table, columns=columns, groups=groups, notes=notes)))
