"""The user's own problems: which layout a file has, and which grader suits it."""

import builtins
import keyword
import logging
import re
import shlex

from agents.benchmarks.choices import has_options, read_choices
from agents.benchmarks.golds import infer_grader, rival_gold, with_decimal_points
from agents.benchmarks.problems import Columns, Problem, first_few
from agents.benchmarks.rows import TEST_NAMES, gold_column, read_questions, read_tasks
from agents.grading import KINDS
from agents.grading.words import options_of
from agents.tables import Table, cell_text, find_column
from agents.tables.columns import listed, plain_name
from store import InputError

# Columns that usually hold a part of the problem.
_PARTS = re.compile(r"context|passage|story|premise|body|instruction|input|(?:answer)?(?:choice|option)[sa1]")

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


def report_unseen(problems: list[Problem], grader: str, text_column: str) -> None:
    """Say what a model seems to need and will not be shown, since it is given a problem's text alone."""
    columns = dict.fromkeys(
        name
        for problem in problems
        for name, value in problem.fields.items()
        if _PARTS.fullmatch(plain_name(name)) and cell_text(value) not in problem.text
    )
    if (grader == "choice" or grader not in KINDS) and options_of(problems[0].text):  # they have been laid out
        columns = {name: None for name in columns if not re.search("choice|option", plain_name(name))}
    elif grader == "choice" and not any(re.search(r"\b[Bb2]\b", problem.text) for problem in problems):
        log.warning("The problems show the model no options. Put them in a column 'options', or in columns A, B, ...")
    if columns:
        log.warning(
            "The model is not shown the column(s) %s. If it needs them, join them with --problem-column %s.",
            listed(list(columns)),
            shlex.quote(f"{next(iter(columns))},{text_column}"),
        )
    if grader == "code" and (unnamed := [f"{p.where} ({name})" for p in problems if (name := _unnamed_function(p))]):
        log.warning(
            "%d problem(s) do not name the function that their tests call, so a model must guess it: %s. Name it in "
            "the problem's text.",
            len(unnamed),
            first_few(unnamed),
        )


def report_rival(table: Table, columns: Columns) -> None:
    """Say which column is the gold, where another could be."""
    column = gold_column(table, columns)
    if column and columns.gold is None and (doubt := rival_gold(table, column)):
        log.warning("%s The gold is %r; choose another with --gold-column.", doubt, column)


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
