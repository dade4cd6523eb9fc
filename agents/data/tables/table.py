"""A table as it was read: its rows, its cells, and finding a column by its usual names."""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any, NamedTuple

from store import InputError
from store.display import shorten

MAX_BYTES = 2**30  # of a file, and of its content once decompressed
MAX_DEPTH = 64  # lists and objects inside one another
MAX_CELLS = 20_000_000  # rows times columns, which can be far more than a file's bytes suggest
MAX_COLUMNS = 2_000

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""


class Row(NamedTuple):
    """One record. Its values are JSON values, and an empty cell is None."""

    line: int  # from 1: the line where it starts, or its row in a sheet, a Parquet file or a JSON list
    values: dict[str, Any]  # a JSON record holds only the keys that it was written with

    def get(self, column: str | None) -> Any:
        """The value in a column. None if the cell is empty, or if there is no such column."""
        return None if column is None else self.values.get(column)

    def text(self, column: str | None) -> str:
        """The value in a column as text; see `cell_text`."""
        return cell_text(self.get(column))


@dataclass(frozen=True, slots=True)
class DataTable:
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


# In order of preference. The names in one inner tuple are equally likely, so a file with two of them is ambiguous.
Names = Sequence[str | tuple[str, ...]]

PROBLEM_NAMES: Names = (
    ("question", "problem", "prompt"),
    ("questions", "problems", "prompts", "question_text", "problem_text", "problem_statement"),
    ("query", "input"),
)
GOLD_NAMES: Names = (
    ("gold", "gold_answer", "ground_truth", "correct_answer", "expected_answer", "reference_answer", "answer_key"),
    "final_answer",
    ("answer", "answers", "target"),
    ("expected", "reference", "gt", "gt_ans"),
    "solution",
)
ID_NAMES: Names = ("problem_id", "id", "question_id", "task_id", "unique_id", "query_id", "qid", "uid", "idx")


def plain_name(name: str) -> str:
    """A column's name without what people vary: `Task ID`, `task_id` and `taskId` are one name."""
    return re.sub(r"[\W_]+", "", name).casefold() or name


def all_names(names: Names) -> list[str]:
    """The names in order of preference, as one flat list."""
    flat: list[str] = []
    for group in names:
        flat.extend([group] if isinstance(group, str) else group)
    return flat


def plain_names(names: Names) -> frozenset[str]:
    """All of `names`, each as `plain_name` spells it."""
    return frozenset(plain_name(name) for name in all_names(names))


def header_words(more: Iterable[str]) -> frozenset[str]:
    """The plain names that show a row to be a header."""
    return plain_names([*PROBLEM_NAMES, *GOLD_NAMES, *ID_NAMES, "completion", "correct", "plan", *more])


def find_column(table: DataTable, names: Names, chosen: str | None = None, *, flag: str | None = None) -> str | None:
    """The column called `chosen`, else the first of `names` that the table has, else None.

    Letter case, spaces and punctuation do not count. Raises `InputError` if `chosen` is missing, or if two columns
    fit equally well and differ; `flag` is the option that the message offers as the way out.
    """
    if chosen in table.columns:
        return chosen
    for group in names if chosen is None else [chosen]:
        wanted = plain_names([group])
        # A header that repeats a name is read as "answer" and "answer (2)".
        fitting = [column for column in table.columns if plain_name(re.sub(r" \(\d+\)$", "", column)) in wanted]
        filled = [column for column in fitting if any(row.get(column) is not None for row in table)]
        if filled:
            _check_columns_agree(table, filled, flag)
            return filled[0]
        if fitting:
            return fitting[0]
    if chosen is not None:
        raise InputError(f"{table.path} has no column {chosen!r}. {describe_columns(table)}")
    return None


def _check_columns_agree(table: DataTable, columns: Sequence[str], flag: str | None) -> None:
    first, *others = columns
    advice = f"Choose one with {flag}" if flag else "Rename or remove one"
    for other in others:
        for row in table:
            if row.text(other) != row.text(first):
                raise InputError(
                    f"{table.where(row)}: the columns {first!r} and {other!r} differ, and either could be "
                    f"the one meant. {advice}."
                )


def describe_columns(table: DataTable) -> str:
    """A sentence that lists the columns, for a message about a missing one."""
    sentence = f"Its columns are {listed(table.columns)}."
    header_looks_like_data = any(len(name) > 40 or name.isdigit() or "?" in name for name in table.columns)
    if header_looks_like_data and table.columns[0] != "1":  # with --no-header, the columns are numbered from 1
        sentence += " If that is a row of data, give --no-header."
    return sentence


def with_joined_columns(table: DataTable, chosen: str | None) -> DataTable:
    """If `chosen` is `A,B`, replace the columns A and B by one called `A,B`, with a line for each part."""
    if chosen is None or "," not in chosen or plain_name(chosen) in map(plain_name, table.columns):
        return table
    parts = [find_column(table, (), name.strip()) or "" for name in chosen.split(",")]

    def joined(row: Row) -> Row:
        lines: list[str] = []
        for part in parts:
            cell = row.get(part)
            pieces = cell if isinstance(cell, list) else [cell]  # such as several passages
            if any(isinstance(piece, list | dict) for piece in pieces):
                raise InputError(f"{table.where(row)}: {part!r} holds nested lists or objects. Join columns of text.")
            lines.extend(map(cell_text, pieces))
        text = "\n".join(filter(None, lines))
        return Row(row.line, {**{name: value for name, value in row.values.items() if name not in parts}, chosen: text})

    columns = (*(name for name in table.columns if name not in parts), chosen)
    return replace(table, columns=columns, rows=tuple(map(joined, table)))


def listed(names: Sequence[str]) -> str:
    """Names for a one-line message."""
    more = f" and {len(names) - 12} more" if len(names) > 12 else ""
    return ", ".join(shorten(name, 40) for name in names[:12]) + more


class ChatTurn(NamedTuple):
    """One message of a chat."""

    from_user: bool
    text: str


def chat_turns(cell: object) -> list[ChatTurn]:
    """The turns in a cell that say something. There are none if it is not a chat of plain texts."""
    turns = []
    for message in cell_list(cell) or ():
        match message:
            case (
                {"role": str(role), "content": str(text)}
                | {"role": str(role), "content": [{"text": str(text)}]}
                | {"role": str(role), "prompt": str(text)}
                | {"from": str(role), "value": str(text)}
            ):
                turns.append(ChatTurn(role.strip().lower() in ("user", "human"), text))
            case _:
                return []
    return [turn for turn in turns if turn.text.strip()]
