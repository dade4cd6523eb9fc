"""Reading multiple-choice rows. A problem's text is its question, followed by one option on each line."""

import re
from collections.abc import Iterator
from string import ascii_uppercase
from typing import Any

from agents.data.problems import Columns
from agents.data.rows import gold_column, problem_column, problem_text, rows_with_ids
from agents.data.tables import GOLD_NAMES, DataTable, Row, cell_text, find_column
from agents.data.tables.table import cell_value
from store import InputError
from store.records import Problem

# A label and its option, as in `(A) red` or `1. red`. Not the year `A.D. 70`, the ratio `a:b` or the sum `a - 1`.
_LABELLED = re.compile(
    r"[(\[（]?([A-Za-z]|[1-9](?=[.)] ))"
    r"(?: ?[)\]）．、]|\.(?![A-Z]\.)|:(?= )|(?<=[A-Z])(?::(?=\d)| [-–] (?=\w\w)))\s*(\S.*)",
    re.DOTALL,
)


def has_options(table: DataTable) -> bool:
    """Whether the rows hold options apart from their text."""
    nested = any(isinstance(value, dict) and "choices" in value for value in table.rows[0].values.values())
    return bool(nested or _option_columns(table))


def read_choices(table: DataTable, columns: Columns) -> Iterator[Problem]:
    """Read problems whose text ends with their options, and whose gold is an option's label."""
    text_column = problem_column(table, columns)
    answer_column = gold_column(table, columns, (*GOLD_NAMES, "label", "correct"))
    option_columns = _option_columns(table)
    all_options = [_without_labels(_options(table, row, text_column, option_columns)) for row in table]
    golds = [row.text(answer_column) for row in table]
    first_position = _first_position(table, all_options, golds)
    rows = rows_with_ids(table, columns, text_column, answer_column)
    for (row, problem_id, fields), options, gold in zip(rows, all_options, golds, strict=True):
        question = row.get(text_column)
        stem = question.get("stem") if isinstance(question, dict) else None  # as ARC nests it
        lines = [problem_text(table, row, text_column, stem)]
        for label, option in options.items():
            lines.append(f"{label}. {' '.join(option.split())}")
        if first_position is not None and options and gold:
            gold = list(options)[int(gold) - first_position]
        yield Problem(problem_id, "\n".join(lines), gold or None, fields, table.where(row))


def _option_columns(table: DataTable) -> list[str]:
    """One column that holds all the options, or one column for each: A, B, ... or option_a, option_b, ..."""
    if single := find_column(table, (("choices", "options"),)):
        return [single] if any(row.get(single) for row in table) else []
    found = []
    for letter in ascii_uppercase:
        if not (column := find_column(table, (f"option {letter}", f"choice {letter}", letter))):
            break
        found.append(column)
    if len(found) < 2:
        return []
    single_letters = all(len(column) == 1 for column in found)
    if single_letters and found[0].islower() and len(found) < 4:  # a, b and c are more often a sum's operands
        return []
    return found


def _options(table: DataTable, row: Row, text_column: str, sources: list[str]) -> dict[str, str]:
    """A row's options by label, read from the columns `sources` or from inside its question."""
    if len(sources) > 1:
        cells = (row.text(column) for column in sources)
        return {letter: cell for letter, cell in zip(ascii_uppercase, cells, strict=False) if cell}
    question = row.get(text_column)
    given: Any = row.get(sources[0]) if sources else None
    if isinstance(question, dict):
        given = question.get("choices", given)
    given = cell_value(given)
    match given:
        case None if not sources:
            return {}
        case {"label": list(labels), "text": list(texts)} if len(labels) == len(texts):
            pairs = list(zip(labels, texts, strict=True))
        case [dict(), *_] if all(isinstance(item, dict) and {"label", "text"} <= item.keys() for item in given):
            pairs = [(item["label"], item["text"]) for item in given]
        case dict():
            pairs = list(given.items())
        case list() if len(given) <= len(ascii_uppercase):
            pairs = [
                (letter, re.sub(rf"^\(?{letter}[.)] ", "", item) if isinstance(item, str) else item)
                for letter, item in zip(ascii_uppercase, given, strict=False)
            ]
        case str():
            pairs = _split_options(given)
        case _:
            pairs = []
    if len(pairs) < 2 or not all(isinstance(part, str | int | float) for pair in pairs for part in pair):
        raise InputError(
            f'{table.where(row)}: the options cannot be read. Give 2 to 26 as a list, such as ["red", "blue"]; '
            "if this is not multiple choice, rename their column."
        )
    return {cell_text(label): cell_text(option) for label, option in pairs}


def _split_options(text: str) -> list[tuple[str, str]]:
    """Options in one text, as `A) 1 B) 2` or `a ) 1 , b ) 2`. Every label must be written like the first, and once."""
    first = re.match(r"\s*([(\[]?)([Aa])( ?[)\]]|[.:])", text)
    if first is None:
        return []
    letters = ascii_uppercase if first[2].isupper() else ascii_uppercase.lower()
    pairs, rest = [], text[first.end() :]
    for letter, following in zip(ascii_uppercase, letters[1:], strict=False):
        label = re.escape(first[1] + following + first[3])
        # A label at the start of a line is surer than one after a space, which may be the end of `P(A or B)`.
        pieces = re.split(rf"\n\s*{label}", rest)
        if len(pieces) == 1:
            pieces = re.split(rf"(?:[,;|] ?|\s){label}", rest)
        if len(pieces) > 2:
            return []
        pairs.append((letter, pieces[0]))
        if len(pieces) == 1:
            break
        rest = pieces[1]
    return pairs


def _without_labels(options: dict[str, str]) -> dict[str, str]:
    """Strip the labels that all the options start with, as in `A)20` and `B)24`. Some files repeat them."""
    letters = [label.upper() for label in options]
    numbers = [str(position) for position in range(1, len(options) + 1)]
    while options:
        matches = {label: match for label, text in options.items() if (match := _LABELLED.match(text))}
        written_labels = [match[1].upper() for match in matches.values()]
        if written_labels not in (letters, numbers):
            break
        options = {label: match[2] for label, match in matches.items()}
    return options


def _first_position(table: DataTable, options: list[dict[str, str]], golds: list[str]) -> int | None:
    """0 or 1 where the golds are positions that count from there; None where they are labels or texts."""
    rows = [(row, offered, gold) for row, offered, gold in zip(table, options, golds, strict=True) if offered and gold]
    if not rows:
        return None
    for _, offered, gold in rows:
        if gold in offered or not re.fullmatch("[0-9]{1,2}", gold):
            return None
    readings: list[int | None] = []
    for first in (0, 1):
        if all(0 <= int(gold) - first < len(offered) for _, offered, gold in rows):
            readings.append(first)
    if all(gold in offered.values() for _, offered, gold in rows):
        readings.append(None)
    if len(readings) > 1:
        raise InputError(
            f"{table.where(rows[0][0])}: the gold {rows[0][2]!r} could count the options from 0 or from 1, or be an "
            "option's text, and no row settles it. Write the golds as letters."
        )
    return readings[0] if readings else None
