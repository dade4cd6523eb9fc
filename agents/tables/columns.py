"""Finding a column by the names that people usually give it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from agents.tables.table import Row, Table, cell_text, shorten
from store import InputError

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


def _tiers(names: Names) -> list[set[str]]:
    return [{plain_name(name) for name in ((tier,) if isinstance(tier, str) else tier)} for tier in names]


def plain_names(names: Names) -> frozenset[str]:
    """All of `names`, each as `plain_name` spells it."""
    return frozenset().union(*_tiers(names))


def header_words(more: Iterable[str]) -> frozenset[str]:
    """The plain names that show a row to be a header."""
    return plain_names([*PROBLEM_NAMES, *GOLD_NAMES, *ID_NAMES, "completion", "correct", "plan", *more])


def find_column(table: Table, names: Names, chosen: str | None = None, *, flag: str | None = None) -> str | None:
    """The column called `chosen`, else the first of `names` that the table has, else None.

    Letter case, spaces and punctuation do not count. Raises `InputError` if `chosen` is missing, or if two columns
    fit equally well and differ; `flag` is the option that the message offers as the way out.
    """
    if chosen in table.columns:
        return chosen
    for tier in _tiers(names if chosen is None else [chosen]):
        # A header that repeats a name is read as "answer" and "answer (2)".
        fitting = [column for column in table.columns if plain_name(re.sub(r" \(\d+\)$", "", column)) in tier]
        fitting = [c for c in fitting if any(row.values.get(c) is not None for row in table)] or fitting[:1]
        for rival in fitting[1:]:
            for row in table:
                if cell_text(row.values.get(rival)) != cell_text(row.values.get(fitting[0])):
                    raise InputError(
                        f"{table.where(row)}: the columns {fitting[0]!r} and {rival!r} differ, and either could be "
                        f"the one meant. {f'Choose one with {flag}' if flag else 'Rename or remove one'}."
                    )
        if fitting:
            return fitting[0]
    if chosen is not None:
        raise InputError(f"{table.path} has no column {chosen!r}. {its_columns(table)}")
    return None


def its_columns(table: Table) -> str:
    """The end of a message about a missing column."""
    data = any(len(name) > 40 or name.isdigit() or "?" in name for name in table.columns) and table.columns[0] != "1"
    return f"Its columns are {listed(table.columns)}." + (
        " If that is a row of data, give --no-header." if data else ""
    )


def with_joined(table: Table, chosen: str | None) -> Table:
    """Where `chosen` is `A,B`, the table with one column of that name in place of the two, a line for each."""
    if chosen is None or "," not in chosen or plain_name(chosen) in map(plain_name, table.columns):
        return table
    parts = [find_column(table, (), name.strip()) or "" for name in chosen.split(",")]

    def joined(row: Row) -> Row:
        lines: list[str] = []
        for part in parts:
            cell = row.values.get(part)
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
