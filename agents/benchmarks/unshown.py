"""Columns that hold a part of the problem, such as its context, and that a model would not be shown."""

import logging
import re
import shlex
from collections.abc import Sequence

from agents.benchmarks.problems import Problem
from agents.grading.words import options_of
from agents.tables import cell_text
from agents.tables.columns import listed, plain_name
from agents.tables.table import cell_list
from store import InputError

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
