"""Turning a table's rows into problems: questions with an answer, and programming tasks."""

import logging
from collections import Counter
from collections.abc import Iterator
from typing import Any

from agents.data.golds import final_answer
from agents.data.problems import Columns
from agents.data.tables import GOLD_NAMES, ID_NAMES, PROBLEM_NAMES, DataTable, Row, cell_text, find_column
from agents.data.tables.table import Names, all_names, cell_list, chat_turns, describe_columns, plain_name
from store import InputError
from store.display import shorten
from store.records import Problem

TEST_NAMES: Names = (("test", "tests", "test_list", "test_code", "unit_tests"),)
_REFERENCE_NAMES: Names = ("canonical_solution", "reference_solution", "code", *GOLD_NAMES)
_SETUP_NAMES = ("setup", "setup_code", "test_setup", "test_setup_code", "test_imports")

log = logging.getLogger(__name__)


def required_column(table: DataTable, names: Names, chosen: str | None, what: str, flag: str | None = None) -> str:
    """Like `find_column`, but raise `InputError` if the table has no such column."""
    column = find_column(table, names, chosen, flag=flag)
    if column is None:
        advice = f"Call one {all_names(names)[0]!r} in the header"
        if flag:
            advice += f", or choose one with {flag}"
        raise InputError(f"{table.path} has no column for {what}. {describe_columns(table)} {advice}.")
    return column


def problem_column(table: DataTable, columns: Columns, names: Names = PROBLEM_NAMES) -> str:
    """The column of the problems' text."""
    return required_column(table, names, columns.problem, "the problems", "--problem-column")


def gold_column(table: DataTable, columns: Columns, names: Names = GOLD_NAMES) -> str | None:
    """The column of the golds, if there is one with anything in it."""
    column = find_column(table, names, columns.gold, flag="--gold-column")
    return column if column and any(row.text(column) for row in table) else None


def rows_with_ids(table: DataTable, columns: Columns, *used: str | None) -> Iterator[tuple[Row, str, dict[str, Any]]]:
    """Yield each row with its id and its fields.

    A row without an id gets its position, from 0. The fields are its filled cells outside the `used` columns.
    """
    id_column = find_column(table, ID_NAMES, columns.id, flag="--id-column")
    ids = [row.text(id_column) or str(position) for position, row in enumerate(table)]
    commonest, count = Counter(ids).most_common(1)[0]
    if count > 1:
        log.warning(
            "%s: %d rows have the id %s. Problems are told apart by their text.", table.path, count, shorten(commonest)
        )
    skipped = {id_column, *used}
    for row, problem_id in zip(table, ids, strict=True):
        fields = {name: value for name, value in row.values.items() if name not in skipped and value is not None}
        yield row, problem_id, fields


def problem_text(table: DataTable, row: Row, column: str, value: object = None) -> str:
    """The text in a row's problem column, or in `value`, a part of that cell."""
    value = row.get(column) if value is None else value
    turns = chat_turns(value)
    if len(turns) == 1 and turns[0].from_user:
        value = turns[0].text
    elif turns or isinstance(value, list | dict):
        raise InputError(
            f"{table.where(row)}: {column!r} holds a list or an object, not text. Choose another column with "
            "--problem-column, or write each problem as one text."
        )
    if not (text := cell_text(value)):
        raise InputError(f"{table.where(row)} has no problem in {column!r}. Fill it in, or remove the row.")
    return text


def read_questions(table: DataTable, columns: Columns) -> Iterator[Problem]:
    """Read a text and a gold from each row. If the gold is cut from a worked solution, that is kept as a field."""
    text_column, answer_column = problem_column(table, columns), gold_column(table, columns)
    for row, problem_id, fields in rows_with_ids(table, columns, text_column, answer_column):
        written = row.get(answer_column)
        gold = final_answer(written)
        if answer_column and written is not None and gold != cell_text(written):
            fields[answer_column] = written
        yield Problem(problem_id, problem_text(table, row, text_column), gold, fields, table.where(row))


def read_tasks(table: DataTable, columns: Columns, *, show_tests: bool = False) -> Iterator[Problem]:
    """Read programming tasks. The tests go in the field `test`, and the gold is the reference solution, if any.

    A task in MBPP's layout, under `text`, does not name its function, so it is shown its tests.
    """
    text = problem_column(table, columns, (*PROBLEM_NAMES, "text"))
    if columns.problem is None and plain_name(text) == "text":
        show_tests = True
    reference = gold_column(table, columns, _REFERENCE_NAMES)
    entry_point = find_column(table, ("entry_point", "function_name"))
    setups = [column for name in _SETUP_NAMES if (column := find_column(table, (name,)))]
    answers_are_tests = all("assert " in row.text(reference) for row in table)
    if reference and answers_are_tests and not find_column(table, TEST_NAMES):
        tests, reference = reference, None
    else:
        tests = required_column(table, TEST_NAMES, None, "the tests of each solution")
    for row, label, fields in rows_with_ids(table, columns, text, reference, tests, entry_point):
        if not row.get(tests):
            raise InputError(f"{table.where(row)} has no tests in {tests!r}. Fill them in, or remove the row.")
        fields["test"] = cell_list(row.values[tests]) or row.values[tests]
        for setup in setups:  # it runs after the solution, whose classes it may use
            if any(_lines(fields.get(setup))):
                fields["test"] = [*_lines(fields.pop(setup)), *_lines(fields["test"])]
        task = problem_text(table, row, text)
        if show_tests and (shown := "\n".join(_lines(fields["test"]))) not in task:
            task = f"{task}\nYour code should pass these tests:\n{shown}"
        if entry_point and (name := row.text(entry_point)):
            fields["entry_point"] = name
        solution = str(row.get(reference) or "").rstrip()  # a body keeps its first line's indent
        yield Problem(label, task, solution or None, fields, table.where(row))


def _lines(code: object) -> list[str]:
    lines = cell_list(code)
    return list(map(cell_text, [code] if lines is None else lines))
