"""The user's own problems: which layout a file has, and which grader suits it."""

import builtins
import keyword
import logging
import re

from agents.benchmarks.choices import has_options, read_choices
from agents.benchmarks.golds import infer_grader, rival_gold, with_decimal_points
from agents.benchmarks.problems import Columns, Problem, first_few
from agents.benchmarks.rows import TEST_NAMES, gold_column, read_questions, read_tasks
from agents.grading import KINDS
from agents.tables import Table, cell_text, find_column
from store import InputError

log = logging.getLogger(__name__)


def read_own(table: Table, columns: Columns, grader: str | None) -> tuple[list[Problem], str]:
    """The problems, and their grader: the one given, else the one that the file suggests."""
    if grader == "code" or (grader is None and _has_tests(table)):
        problems, suited = list(read_tasks(table, columns)), "code"
    elif (grader == "choice" or grader not in KINDS) and has_options(table):
        problems, suited = list(read_choices(table, columns)), "choice"
    else:
        problems = list(read_questions(table, columns))
        if grader is None or grader in KINDS:
            _refuse_alternatives(table, columns)
        suited = infer_grader([problem.gold for problem in problems if problem.gold])
        if table.delimiter in (";", "\t") and (grader or suited) == "numeric":
            problems = with_decimal_points(problems, table.delimiter)
    if grader is None and suited != "numeric" and any(problem.gold or suited == "code" for problem in problems):
        log.warning("%s will be graded as %r. Choose another with --grader.", table.path, suited)
    return problems, grader or suited


def report_guesswork(problems: list[Problem], grader: str) -> None:
    """Say what a model will have to guess, since it is given a problem's text alone."""
    if grader == "choice" and not any(re.search(r"\b[Bb2]\b", problem.text) for problem in problems):
        log.warning("The problems show the model no options. Put them in a column 'options', or in columns A, B, ...")
    if grader == "code" and (unnamed := [f"{p.where} ({name})" for p in problems if (name := _unnamed_function(p))]):
        log.warning(
            "%d problem(s) do not name the function that their tests call, so a model must guess it: %s. Name it in "
            "the problem's text.",
            len(unnamed),
            first_few(unnamed),
        )


def check_one_gold(table: Table, columns: Columns) -> None:
    """Stop where a second column could be the gold and disagrees, unless the user has chosen one."""
    column = gold_column(table, columns)
    if column and columns.gold is None and (doubt := rival_gold(table, column)):
        raise InputError(f"{doubt} Choose one with --gold-column.")


def _unnamed_function(problem: Problem) -> str | None:
    tests = str(problem.fields["test"])
    called = [] if re.search(r"\b(?:def|import) ", tests) else re.findall(r"(?<![\w.])([A-Za-z_]\w*)\(", tests)
    names = [name for name in called if not (keyword.iskeyword(name) or hasattr(builtins, name))]
    name = problem.fields.get("entry_point") or next(iter(names), None)
    return name if name and not re.search(rf"\b{re.escape(name)}\b", problem.text) else None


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
