"""From a table's rows to problems, for the layouts that many files share."""

import logging
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from agents.data.golds import final_answer
from agents.data.problems import Columns, Problem
from agents.data.tables import GOLD_NAMES, ID_NAMES, PROBLEM_NAMES, Row, Table, cell_text, find_column
from agents.data.tables.table import Names, cell_list, chat_turns, its_columns, listed, plain_name
from agents.grading.words import options_of
from store import InputError
from store.display import shorten

TEST_NAMES: Names = (("test", "tests", "test_list", "test_code", "unit_tests"),)
_REFERENCE_NAMES: Names = ("canonical_solution", "reference_solution", "code", *GOLD_NAMES)
_SETUP_NAMES = ("setup", "setup_code", "test_setup", "test_setup_code", "test_imports")


def required_column(table: Table, names: Names, chosen: str | None, what: str, flag: str | None = None) -> str:
    """As `find_column`, but a table without the column is refused."""
    column = find_column(table, names, chosen, flag=flag)
    if column is None:
        usual = names[0] if isinstance(names[0], str) else names[0][0]
        raise InputError(
            f"{table.path} has no column for {what}. {its_columns(table)} "
            f"Call one {usual!r} in the header{f', or choose one with {flag}' if flag else ''}."
        )
    return column


def problem_column(table: Table, columns: Columns, names: Names = PROBLEM_NAMES) -> str:
    """The column of the problems' text."""
    return required_column(table, names, columns.problem, "the problems", "--problem-column")


def gold_column(table: Table, columns: Columns, names: Names = GOLD_NAMES) -> str | None:
    """The column of the golds, if there is one with anything in it."""
    column = find_column(table, names, columns.gold, flag="--gold-column")
    return column if column and any(cell_text(row.values.get(column)) for row in table) else None


def labelled(table: Table, columns: Columns, *used: str | None) -> Iterator[tuple[Row, str, dict[str, Any]]]:
    """Each row with its id (else its position, from 0) and its fields: the filled columns that are not `used`."""
    column = find_column(table, ID_NAMES, columns.id, flag="--id-column")
    ids = [cell_text(row.values.get(column) if column else None) or str(index) for index, row in enumerate(table)]
    label, count = Counter(ids).most_common(1)[0]
    if count > 1:
        logging.getLogger(__name__).warning(
            "%s: %d rows have the id %s. Problems are told apart by their text.", table.path, count, shorten(label)
        )
    skipped = {column, *used}
    for row, label in zip(table, ids, strict=True):
        yield (
            row,
            label,
            {name: value for name, value in row.values.items() if name not in skipped and value is not None},
        )


def problem_text(table: Table, row: Row, column: str, value: object = None) -> str:
    """The text in a row's problem column, or in `value`, a part of that cell."""
    value = row.values.get(column) if value is None else value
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


def read_questions(table: Table, columns: Columns) -> Iterator[Problem]:
    """A text and a gold in each row. A worked solution that the gold is cut from stays among the fields."""
    text, gold = problem_column(table, columns), gold_column(table, columns)
    for row, label, fields in labelled(table, columns, text, gold):
        written = row.values.get(gold) if gold else None
        answer = final_answer(written)
        if gold and written is not None and answer != cell_text(written):
            fields[gold] = written
        yield Problem(label, problem_text(table, row, text), answer, fields, table.where(row))


def read_tasks(table: Table, columns: Columns, *, show_tests: bool = False) -> Iterator[Problem]:
    """Programming tasks. The tests go in the field `test`, and the gold is the reference solution, if there is one.

    A task in MBPP's layout, under `text`, does not name its function, so it is shown its tests.
    """
    text = problem_column(table, columns, (*PROBLEM_NAMES, "text"))
    show_tests = show_tests or (columns.problem is None and plain_name(text) == "text")
    reference = gold_column(table, columns, _REFERENCE_NAMES)
    entry_point = find_column(table, ("entry_point", "function_name"))
    setups = [column for name in _SETUP_NAMES if (column := find_column(table, (name,)))]
    asserts = reference and all("assert " in cell_text(row.values.get(reference)) for row in table)
    if reference and asserts and not find_column(table, TEST_NAMES):
        tests, reference = reference, None
    else:
        tests = required_column(table, TEST_NAMES, None, "the tests of each solution")
    for row, label, fields in labelled(table, columns, text, reference, tests, entry_point):
        if not row.values.get(tests):
            raise InputError(f"{table.where(row)} has no tests in {tests!r}. Fill them in, or remove the row.")
        fields["test"] = cell_list(row.values[tests]) or row.values[tests]
        for setup in setups:  # it runs after the solution, whose classes it may use
            if any(_lines(fields.get(setup))):
                fields["test"] = [*_lines(fields.pop(setup)), *_lines(fields["test"])]
        task = problem_text(table, row, text)
        if show_tests and (shown := "\n".join(_lines(fields["test"]))) not in task:
            task = f"{task}\nYour code should pass these tests:\n{shown}"
        if entry_point and (name := cell_text(row.values.get(entry_point))):
            fields["entry_point"] = name
        solution = str(row.values.get(reference or "") or "").rstrip()  # a body keeps its first line's indent
        yield Problem(label, task, solution or None, fields, table.where(row))


def _lines(code: object) -> list[str]:
    lines = cell_list(code)
    return list(map(cell_text, [code] if lines is None else lines))


_BEFORE_THE_QUESTION = re.compile(
    r"(?:question|problem|source|input|reading)?(?:context|passage|paragraph|article|document|story|premise|scenario"
    r"|background|body|instruction|table|dialog(?:ue)?|text)(?:s|text|\d)?"
)
_AFTER_THE_QUESTION = re.compile(r"input|hypothesis|startercode|codesnippet")
_OPTIONS = re.compile(r"(?:answer)?(?:choice|option|ending|candidate)(?:s|[a-j]|\d)")


def holds_a_part(column: str) -> bool:
    """Whether a column of this name usually holds a part of the problem."""
    return any(names.fullmatch(plain_name(column)) for names in (_BEFORE_THE_QUESTION, _AFTER_THE_QUESTION, _OPTIONS))


def check_shown(problems: Sequence[Problem], text_column: str, source: str, *, chosen: bool) -> None:
    """Stop if a part of the problems is missing from their text. If the user has `chosen` the text, only say so."""
    missing = _unshown(problems)
    if not missing:
        return
    before = [column for column in missing if _BEFORE_THE_QUESTION.fullmatch(plain_name(column))]
    joined = shlex.quote(",".join([*before, text_column, *(column for column in missing if column not in before)]))
    way = f"Join the text with --problem-column {joined}"
    if all(map(_holds_options, missing)):
        way = (
            "Have options set out by putting them in a column 'options', or in columns A, B, ..., with --grader choice"
        )
    finding = f"{source}: the model would not be shown {listed(missing)}. {way}"
    if not chosen:
        raise InputError(f"{finding}; or show it one column alone with --problem-column {shlex.quote(text_column)}.")
    logging.getLogger(__name__).warning("%s, if it needs that.", finding)


def _holds_options(column: str) -> bool:
    return bool(_OPTIONS.fullmatch(plain_name(column)))


def _unshown(problems: Sequence[Problem]) -> list[str]:
    columns = filter(holds_a_part, dict.fromkeys(column for problem in problems for column in problem.fields))
    missing = [name for name in columns if not all(_is_in(each.text, each.fields.get(name)) for each in problems)]
    if missing and options_of(problems[0].text):  # they have been laid out
        return [column for column in missing if not _holds_options(column)]
    return missing


def _is_in(text: str, cell: object) -> bool:
    pieces = cell_list(cell)
    shown = " ".join(text.split())
    return all(" ".join(cell_text(piece).split()) in shown for piece in ([cell] if pieces is None else pieces))
