"""A table as read: named columns, and rows that know where they came from."""

import ast
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from store import InputError

MAX_BYTES = 2**30  # of a file, and of its content once decompressed
MAX_DEPTH = 64  # lists and objects inside one another
MAX_CELLS = 20_000_000  # rows times columns, which can be far more than a file's bytes suggest
MAX_COLUMNS = 2_000

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""


class Row(NamedTuple):
    """One record. Its values are JSON values, and an empty cell is None."""

    line: int  # from 1: the line where it starts, or its row in a sheet, a Parquet file or a JSON list
    values: dict[str, Any]  # a JSON record holds only the keys that it was written with


@dataclass(frozen=True, slots=True)
class Table:
    """The rows of one file, in order. Iterating over it gives the rows."""

    path: Path
    columns: tuple[str, ...]
    rows: tuple[Row, ...]
    unit: str = "line"  # what `Row.line` counts: "line", "row" or "item"
    delimiter: str | None = None  # of a CSV or TSV file

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def where(self, row: Row) -> str:
        """A row's place, to start a message: `problems.csv, line 7`."""
        return f"{self.path}, {self.unit} {row.line}"


def check_shape(path: Path, *, columns: int = 0, cells: int = 0) -> None:
    """Refuse a table that is too large to hold, before its rows are built."""
    if columns > MAX_COLUMNS:
        raise InputError(f"{path} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}. Keep those you need.")
    if cells > MAX_CELLS:
        raise InputError(f"{path} has more than {MAX_CELLS:,} cells. Split it.")


def check_unpacked(path: Path, packed: int, unpacked: int) -> None:
    """Refuse a workbook or a Parquet file that expands too far. Both can store one long value once for many cells."""
    limit = min(max(1000 * packed, 2**26), MAX_BYTES)
    if unpacked > limit:
        raise InputError(f"{path} unpacks to more than {limit >> 20:,} MiB. Split it, or leave out its longest column.")


def cell_text(value: object) -> str:
    """A value as stripped text that does not depend on the file's format: 18.0 is `18`, and None is empty."""
    if value is None:
        return ""
    if isinstance(value, str):
        return value.replace("\r\n", "\n").strip()
    if isinstance(value, float):
        return format(Decimal(repr(value)), "f").removesuffix(".0")
    return json.dumps(value, ensure_ascii=False)


def cell_value(value: object) -> Any:
    """The list or object that a text cell spells out, as JSON or as pandas writes it; else the cell as it is."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{", "(")):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            # NumPy prints arrays without commas, which Python would read as one long string.
            if not re.search(r"''\s+''", re.sub(_QUOTED, "''", value)):
                return json.loads(json.dumps(ast.literal_eval(value.strip())))
    return value


def cell_list(value: object) -> list[Any] | None:
    """The list in a cell, if it holds or spells out one."""
    return parsed if isinstance(parsed := cell_value(value), list) else None


def shorten(text: str, width: int = 60) -> str:
    """`text` quoted for a one-line message."""
    return repr(text if len(text) <= width else text[: width - 1] + "…")
