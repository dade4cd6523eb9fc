"""JSON files as they are, with the table reader's care for encodings, gzip and damage."""

from pathlib import Path
from typing import Any

from agents.tables.encodings import decode
from agents.tables.records import read_records
from store import InputError


def parse_document(data: bytes, path: Path, what: str, encoding: str | None = None) -> dict[str, Any]:
    """The one JSON object in ``data``, which should be ``what``."""
    text = decode(data, path, encoding)
    if not text.strip():
        raise InputError(f"{path} is empty. Give {what}.")
    table = read_records(path, text, frozenset(), one_per_line=True)
    if len(table) != 1:
        raise InputError(f"{path} is not {what}, which is one JSON object. Check the kind given to --from.")
    return table.rows[0].values
