"""Golds as files hold them: inside worked solutions, with decimal commas, and with no word of how to grade them."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

from agents.benchmarks.problems import Problem
from agents.grading.answers import last_box
from agents.grading.numbers import SPREADSHEET_DATE, parse_number
from agents.tables import cell_text
from store import InputError

_ANY_NUMBER = re.compile(r"[-−+$€£ ]*+([0-9][0-9.,\u00a0\u202f ]*+)[%$€£]?")
_LEDGER_NUMBER = re.compile(r"\([0-9.]+\)|[0-9.,]+-")  # (3) and 3-: numbers to be reported, not formulas
_EITHER_MARK = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,250 and 1.250
_POINT_DECIMAL = re.compile(r"(?:[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]+)?")
_MATHEMATICAL = re.compile(r"[\\^√π=]|^[-(\[{]*[0-9]|^[(\[].*,.*[)\]]$|[0-9a-z] ?[-+*/] ?[0-9]|^[a-z] ?[-+] ?[a-z]$")


def final_answer(value: object) -> str | None:
    r"""A cell as a gold. A worked solution gives what follows its `####`, as in GSM8K, or its last `\boxed{}`."""
    text = cell_text(value[0] if isinstance(value, list) and len(value) == 1 else value)
    if marked := re.search(r"(?:^|\s)#### ?([^\n#]+)\Z", text):
        answer = marked[1].strip()
        return answer.replace(",", "") if parse_number(answer) is not None else answer
    boxed = last_box(text)
    return (text if boxed is None else boxed) or None


def with_decimal_points(problems: list[Problem], delimiter: str) -> list[Problem]:
    """The numeric problems of a file with semicolons or tabs, in which the decimal mark may be a comma.

    Semicolons are themselves a sign of that, so there a number that reads both ways needs another to settle it.
    """
    digits = {p.gold: match[1].strip() for p in problems if p.gold and (match := _ANY_NUMBER.fullmatch(p.gold))}
    swapped = str.maketrans(",.", ".,", " \u00a0\u202f")
    sure = [number for number in digits.values() if re.search("[.,]", number) and not _EITHER_MARK.fullmatch(number)]
    if any(_POINT_DECIMAL.fullmatch(number) for number in sure):
        return problems
    if commas := [number for number in sure if _POINT_DECIMAL.fullmatch(number.translate(swapped))]:
        logging.getLogger(__name__).warning("The golds' commas were read as decimal marks, as in %r.", commas[0])
        points = {gold: gold.replace(".", "").replace(",", ".") for gold in digits}
        return [replace(problem, gold=points.get(problem.gold or "", problem.gold)) for problem in problems]
    for problem in problems if delimiter == ";" else ():
        if _EITHER_MARK.fullmatch(number := digits.get(problem.gold or "", "")):
            whole, rest = re.split("[.,]", number)
            raise InputError(
                f"{problem.where}: in a file with semicolons, the gold {problem.gold!r} could be {whole}{rest} or "
                f"{whole}.{rest}0. Write it in one of those two ways."
            )
    return problems


def infer_grader(golds: Sequence[str]) -> str:
    """The grader that suits these golds. A few stray ones do not change it: the check of the golds reports them."""
    if not golds:
        return "math"
    others = [gold for gold in golds if parse_number(gold) is None]
    others = [gold for gold in others if not (_ANY_NUMBER.fullmatch(gold) or _LEDGER_NUMBER.fullmatch(gold))]
    if any(_MATHEMATICAL.search(gold) and not SPREADSHEET_DATE.fullmatch(gold) for gold in others):
        words = sum(not _MATHEMATICAL.search(gold) for gold in others)
        return "math" if words * 2 <= len(golds) else "exact"
    if len(others) * 2 <= len(golds):
        return "numeric"
    return "choice" if all(re.fullmatch(r"\(?[A-J]\)?", gold) for gold in golds) else "exact"
