"""The user's own problems: which layout a file has, and which grader suits it."""

import logging
import re

from agents.benchmarks.choices import has_options, read_choices
from agents.benchmarks.golds import infer_grader, with_decimal_points
from agents.benchmarks.problems import Columns, Problem
from agents.benchmarks.rows import TEST_NAMES, gold_column, read_questions, read_tasks
from agents.benchmarks.tables import Table, cell_text, find_column
from agents.grading import KINDS
from store import InputError


def read_own(table: Table, columns: Columns, grader: str | None) -> tuple[list[Problem], str]:
    """The problems, and their grader: the one given, else the one that the file suggests."""
    if grader == "code" or (grader is None and _has_tests(table)):
        problems, suited = list(read_tasks(table, columns)), "code"
    elif grader in (None, "choice") and has_options(table):
        problems, suited = list(read_choices(table, columns)), "choice"
    else:
        problems = list(read_questions(table, columns))
        if grader is None or grader in KINDS:
            _refuse_alternatives(table, columns)
        suited = infer_grader([problem.gold for problem in problems if problem.gold])
        if table.delimiter in (";", "\t") and (grader or suited) == "numeric":
            problems = with_decimal_points(problems, table.delimiter)
    if grader is None and suited != "numeric" and any(problem.gold or suited == "code" for problem in problems):
        logging.getLogger(__name__).warning(
            "%s will be graded as %r. Choose another with --grader.", table.path, suited
        )
    return problems, grader or suited


def _has_tests(table: Table) -> bool:
    column = find_column(table, TEST_NAMES)
    return bool(column and re.search(r"\bassert", cell_text(table.rows[0].values.get(column))))


def _refuse_alternatives(table: Table, columns: Columns) -> None:
    """A list of accepted answers would be compared as one text, and nothing would match it."""
    column = gold_column(table, columns)
    for row in table if column else ():
        gold = row.values.get(column or "")
        if isinstance(gold, dict) or (isinstance(gold, list) and len(gold) > 1 and isinstance(gold[0], str)):
            raise InputError(
                f"{table.where(row)}: the gold in {column!r} is a list or an object. Give one answer, or read it "
                "with a grader of your own: --grader file.py:function."
            )
