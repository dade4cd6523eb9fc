"""Reading problems from a user's own file, whose layout and grader must be worked out and then checked."""

import builtins
import keyword
import logging
import re
import shlex
from collections.abc import Sequence

from agents.data.choices import has_options, read_choices
from agents.data.golds import doubt_about_gold, infer_grader, with_decimal_points
from agents.data.problems import Columns, first_few
from agents.data.rows import TEST_NAMES, gold_column, read_questions, read_tasks
from agents.data.stdio_tasks import read_stdio_tasks
from agents.data.tables import PROBLEM_NAMES, DataTable, cell_text, find_column
from agents.data.tables.table import cell_list, listed, plain_name
from agents.grading import KINDS, PROGRAM_KINDS
from agents.grading.words import options_of
from store import InputError
from store.records import Problem

# The names of columns that usually hold a part of the problem.
_BEFORE_THE_QUESTION = re.compile(
    r"(?:question|problem|source|input|reading)?(?:context|passage|paragraph|article|document|story|premise|scenario"
    r"|background|body|instruction|table|dialog(?:ue)?|text)(?:s|text|\d)?"
)
_AFTER_THE_QUESTION = re.compile(r"input|hypothesis|startercode|codesnippet")
_OPTIONS = re.compile(r"(?:answer)?(?:choice|option|ending|candidate)(?:s|[a-j]|\d)")

log = logging.getLogger(__name__)


def read_own_problems(table: DataTable, columns: Columns, grader: str | None) -> tuple[list[Problem], str]:
    """Return the problems and their grader: the one given, else the one that suits the file."""
    if grader == "stdio":
        return read_stdio_tasks(table, columns), grader
    if grader == "code" or (grader is None and _has_tests(table)):
        problems, suitable = list(read_tasks(table, columns)), "code"
    elif (grader == "choice" or grader not in KINDS) and has_options(table):
        problems, suitable = list(read_choices(table, columns)), "choice"
    else:
        problems = list(read_questions(table, columns))
        if grader is None or grader in KINDS:
            _refuse_lists_of_golds(table, columns)
        suitable = infer_grader([problem.gold for problem in problems if problem.gold])
        if table.delimiter in (";", "\t") and (grader or suitable) == "numeric":
            problems = with_decimal_points(problems, table.delimiter)
    if grader:
        return problems, grader
    can_be_graded = suitable == "code" or any(problem.gold for problem in problems)
    if can_be_graded and suitable != "numeric":
        log.warning("%s will be graded as %r. Choose another with --grader.", table.path, suitable)
    return problems, suitable


def _has_tests(table: DataTable) -> bool:
    column = find_column(table, TEST_NAMES)
    return bool(re.search(r"\bassert", table.rows[0].text(column)))


def _refuse_lists_of_golds(table: DataTable, columns: Columns) -> None:
    """A list of accepted answers would be compared as one text, and nothing would match it."""
    column = gold_column(table, columns)
    for row in table:
        gold = row.get(column)
        several_texts = isinstance(gold, list) and len(gold) > 1 and isinstance(gold[0], str)
        if several_texts or isinstance(gold, dict):
            raise InputError(
                f"{table.where(row)}: the gold in {column!r} is a list or an object. Give one answer, or read it "
                "with a grader of your own: --grader file.py:function."
            )


def check_unused_columns(table: DataTable, columns: Columns, problems: Sequence[Problem], grader: str) -> None:
    """Raise `InputError` if a column that was not read seems to hold a part of the problems, or other golds."""
    _check_text_is_whole(table, columns, problems)
    if grader in PROGRAM_KINDS or columns.gold is not None:
        return
    column = gold_column(table, columns)
    if column and (doubt := doubt_about_gold(table, column)):
        raise InputError(f"{doubt} Choose one with --gold-column.")


def _check_text_is_whole(table: DataTable, columns: Columns, problems: Sequence[Problem]) -> None:
    """Refuse problems whose text lacks a passage or options. If the user chose the text's column, only warn."""
    missing = _parts_missing_from_text(problems)
    if not missing:
        return
    text_column = find_column(table, PROBLEM_NAMES, columns.problem) or "text"
    if all(_holds_options(column) for column in missing):
        advice = (
            "Have options set out by putting them in a column 'options', or in columns A, B, ..., with --grader choice"
        )
    else:
        before = [column for column in missing if _BEFORE_THE_QUESTION.fullmatch(plain_name(column))]
        after = [column for column in missing if column not in before]
        joined = ",".join([*before, text_column, *after])
        advice = f"Join the text with --problem-column {shlex.quote(joined)}"
    finding = f"{table.path}: the model would not be shown {listed(missing)}. {advice}"
    if columns.problem is None:
        raise InputError(f"{finding}; or show it one column alone with --problem-column {shlex.quote(text_column)}.")
    log.warning("%s, if it needs that.", finding)


def _parts_missing_from_text(problems: Sequence[Problem]) -> list[str]:
    """The fields that hold a part of the problem which its text does not contain."""
    names = dict.fromkeys(name for problem in problems for name in problem.fields)
    missing = []
    for name in filter(holds_part_of_problem, names):
        if not all(_contains(problem.text, problem.fields.get(name)) for problem in problems):
            missing.append(name)
    if missing and options_of(problems[0].text):  # the options are in the text already, in another layout
        return [name for name in missing if not _holds_options(name)]
    return missing


def holds_part_of_problem(column: str) -> bool:
    """Whether a column of this name usually holds a part of the problem, such as a passage or an option."""
    return any(names.fullmatch(plain_name(column)) for names in (_BEFORE_THE_QUESTION, _AFTER_THE_QUESTION, _OPTIONS))


def _holds_options(column: str) -> bool:
    return bool(_OPTIONS.fullmatch(plain_name(column)))


def _contains(text: str, cell: object) -> bool:
    """Whether `text` contains a cell, or each item of a list in it, whatever the spacing."""
    pieces = cell_list(cell)
    if pieces is None:
        pieces = [cell]
    text = " ".join(text.split())
    return all(" ".join(cell_text(piece).split()) in text for piece in pieces)


def warn_of_missing_details(problems: list[Problem], grader: str) -> None:
    """Warn if the problems' text lacks what an answer needs: the options, or the name of the function."""
    if grader == "choice" and not any(re.search(r"\b[Bb2]\b", problem.text) for problem in problems):
        log.warning("The problems show the model no options. Put them in a column 'options', or in columns A, B, ...")
    if grader != "code":
        return
    unnamed = []
    for problem in problems:
        name = _tested_function(problem)
        if name and not re.search(rf"\b{re.escape(name)}\b", problem.text):
            unnamed.append(f"{problem.where} ({name})")
    if unnamed:
        log.warning(
            "%d problem(s) do not name the function that their tests call, so a model must guess it: %s. Name it in "
            "the problem's text.",
            len(unnamed),
            first_few(unnamed),
        )


def _tested_function(problem: Problem) -> str | None:
    """The name of the function that a task's tests call, where it can be told."""
    if entry_point := problem.fields.get("entry_point"):
        return str(entry_point)
    tests = str(problem.fields["test"])
    if re.search(r"\b(?:def|import) ", tests):  # the first call may be to a helper
        return None
    for name in re.findall(r"(?<![\w.])([A-Za-z_]\w*)\(", tests):
        if not keyword.iskeyword(name) and not hasattr(builtins, name):
            return str(name)
    return None
