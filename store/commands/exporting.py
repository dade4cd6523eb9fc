"""The export command."""

import io
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, Literal, TextIO

import typer

from store.commands.browsing import Runs
from store.commands.output import Db, Json, notice, print_json, visible
from store.errors import InputError
from store.selection import select_any, without_searches


def export(
    run: Runs = None,
    to: Annotated[
        Literal["jsonl", "csv"] | None,
        typer.Option(
            help="JSONL imports back whole; CSV is for spreadsheets. Default: by the file's name, else jsonl."
        ),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Gzipped if it ends in .gz. Default: stdout.")
    ] = None,
    db: Db = None,
    as_json: Json = False,
) -> None:
    """Write runs as JSONL, with all that is needed to repeat them, or as CSV."""
    from store.database import Database
    from store.export import FORMAT_VERSION, write_jsonl
    from store.queries import list_runs
    from store.spreadsheet import CSV_VERSION, write_csv

    output = None if output == Path("-") else output
    if as_json and output is None:
        raise InputError("--json prints a summary on stdout, so the export needs a file. Give --output.")
    form = to or _format_from_name(output)
    with Database.open(db) as database, database.read() as connection:
        stored = list_runs(connection)
        runs = without_searches(stored) if run is None else select_any(stored, run)
        if not runs:
            raise InputError(f"There are no runs to export in {database.path}. Make one with eval or import.")
        # Excel reads a CSV file as UTF-8 only if it starts with a byte-order mark.
        with opened(output, database.path, "utf-8-sig" if form == "csv" else "utf-8") as out:
            if form == "csv":
                traces = write_csv(connection, runs, out)
            else:
                traces = write_jsonl(connection, runs, out, unused_plans=run is None)
    if as_json:
        counts = {"runs": [each.id for each in runs], "traces": traces}
        version = CSV_VERSION if form == "csv" else FORMAT_VERSION
        print_json({"output": str(output), "to": form, "format_version": version, **counts})
    elif output:
        notice(f"Wrote {output} (runs: {len(runs):,}, traces: {traces:,}).")


def _format_from_name(output: Path | None) -> str:
    suffix = Path(output.name.lower().removesuffix(".gz")).suffix if output else ""
    if suffix in (".tsv", ".xlsx", ".xls", ".parquet"):
        raise InputError(f"export writes JSONL or CSV, not {suffix}. End the file's name in .jsonl or .csv.")
    return "csv" if suffix == ".csv" else "jsonl"


@contextmanager
def opened(output: Path | None, database: Path, encoding: str) -> Iterator[TextIO]:
    """A text stream to stdout, or to a file that is written whole or not at all."""
    import gzip

    from store.files import replacing

    if output is None:
        yield _TerminalWriter(sys.stdout) if sys.stdout.isatty() else sys.stdout
        return
    with ExitStack() as stack:
        file = stack.enter_context(replacing(output, database))
        packed = None
        if output.suffix.lower() == ".gz":  # with no name or time inside, equal exports are equal files
            packed = stack.enter_context(gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0))
        text = io.TextIOWrapper(packed or file, encoding, errors="backslashreplace", newline="")
        try:
            yield _TerminalWriter(text) if file.isatty() else text
        finally:
            text.detach()  # flushes, and leaves the closing to the file's owner


class _TerminalWriter(io.StringIO):
    """Passes text on to a terminal with its escapes spelled out."""

    def __init__(self, terminal: TextIO) -> None:
        super().__init__()
        self._terminal = terminal

    def write(self, text: str, /) -> int:
        return self._terminal.write(visible(text))
