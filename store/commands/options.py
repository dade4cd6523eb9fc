"""Options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Db = Annotated[
    Path | None,
    typer.Option("--db", metavar="FILE", help="The database. Default: THINKFIRST_DB, else ./thinkfirst.db."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON document on stdout.")]
