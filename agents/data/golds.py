"""Reading gold answers from a file: which column holds them, how numbers are written, and which grader fits."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from agents.data.tables import GOLD_NAMES, DataTable, Row, cell_text
from agents.data.tables.table import plain_name, plain_names
from agents.grading.answers import last_box
from agents.grading.numbers import SPREADSHEET_DATE, parse_number
from store import InputError
from store.display import shorten
from store.records import Problem

_ANY_NUMBER = re.compile(r"[-−+$€£ ]*+([0-9][0-9.,\u00a0\u202f ]*+)[%$€£]?")
_LEDGER_NUMBER = re.compile(r"\([0-9.]+\)|[0-9.,]+-")  # (3) and 3-: numbers to be reported, not formulas
_EITHER_MARK = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,250 and 1.250
_POINT_DECIMAL = re.compile(r"(?:[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]+)?")
# LaTeX or a symbol, a leading digit, an interval or a tuple, arithmetic on a number, or a sum of two letters.
_MATHEMATICAL = re.compile(r"[\\^√π=]|^[-(\[{]*[0-9]|^[(\[].*,.*[)\]]$|[0-9a-z] ?[-+*/] ?[0-9]|^[a-z] ?[-+] ?[a-z]$")
_SWAP_MARKS = str.maketrans(",.", ".,", " \u00a0\u202f")  # 1.250,5 becomes 1,250.5, and spaces go

_SURE_GOLD_NAMES = plain_names(GOLD_NAMES[:1])  # names that only a gold has
_USUAL_GOLD_NAMES = plain_names(GOLD_NAMES)
_OTHER_GOLD_NAMES = re.compile(
    r"(?:gold|golden|truth|groundtruth|gt|ref|reference|expected|target|true|correct|right|actual|std|standard|official"
    r"|corrected|revised|fixed)"
    r"(?:answers?|ans|label|output|value|result|solution)|answer(?:gt|gold|true|ref|truth)|truth|golden"
)
_HINT_OF_GOLD = re.compile(r"gold|tru(?:e|th)|key|ideal|^ref(?!us)|target|expect|label|correct(?:option|choice|letter)")

log = logging.getLogger(__name__)


def final_answer(value: object) -> str | None:
    r"""The gold in a cell. Of a worked solution, that is what follows `####`, as in GSM8K, or the last `\boxed{}`."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    text = cell_text(value)
    if marked := re.search(r"(?:^|\s)#### ?([^\n#]+)\Z", text):
        answer = marked[1].strip()
        return answer.replace(",", "") if parse_number(answer) is not None else answer
    boxed = last_box(text)
    if boxed is not None:
        text = boxed
    return text or None


class _AnswerPair(NamedTuple):
    """One row's answers in the column that was taken for the gold, and in another."""

    row: Row
    gold: str
    other: str


def doubt_about_gold(table: DataTable, column: str, completions: Sequence[str] = ()) -> str | None:
    """A sentence that names another column that could be the gold and differs from `column`, if there is one.

    In a table of results, `answer` and `final_answer` are as often the model's as the gold. The rows' `completions`
    help to tell which.
    """
    if plain_name(column) in _SURE_GOLD_NAMES:
        letters_only = all(re.fullmatch("[A-J]", _answer(row, column)) for row in table)
        if completions or letters_only:  # a column `answer` is then the model's, or the right option's text
            return None
    for other in _possible_gold_columns(table, column, completions):
        if pair := _first_disagreement(table, column, other):
            return (
                f"{table.where(pair.row)}: the columns {column!r} and {other!r} differ ({shorten(pair.gold, 20)} and "
                f"{shorten(pair.other, 20)}), and either could be the gold."
            )
    return None


def _possible_gold_columns(table: DataTable, column: str, completions: Sequence[str]) -> list[str]:
    """The columns besides `column` that could hold the gold."""
    others = [other for other in table.columns if other != column]
    if plain_name(column) in _SURE_GOLD_NAMES:
        return [other for other in others if _has_gold_name(other)]
    # A column that nearly always repeats the end of the completion may hold the model's own answers.
    matches = _count_in_completions(table, column, completions)
    may_be_the_models = matches >= 0.9 * len(table)
    possible = []
    for other in others:
        named_like_gold = _has_gold_name(other) or _HINT_OF_GOLD.search(plain_name(other))
        if named_like_gold or (may_be_the_models and _count_in_completions(table, other, completions) < matches):
            possible.append(other)
    return possible


def _first_disagreement(table: DataTable, column: str, other: str) -> _AnswerPair | None:
    """The first row in which two columns differ. None if they agree, or if `other` does not look like golds."""
    pairs = []
    for row in table:
        pair = _AnswerPair(row, _answer(row, column), _answer(row, other))
        if pair.other and not _is_prose(pair.other, pair.gold):
            pairs.append(pair)
    from_worked_solutions = all(pair.other != cell_text(pair.row.values[other]) for pair in pairs)
    differing = [pair for pair in pairs if not _same_answer(pair.gold, pair.other, loosely=from_worked_solutions)]
    if not differing:
        return None

    name = plain_name(other)
    mostly_filled = len(pairs) * 2 > len(table)
    if _has_gold_name(other):
        # A column of corrections is filled in only a few rows. But a few short solutions in words are no answers.
        looks_like_golds = mostly_filled or name != "solution"
    elif name == "label" and all(parse_number(pair.other) is not None for pair in pairs):
        looks_like_golds = mostly_filled
    else:
        often_agrees = len(differing) <= 0.8 * len(pairs)
        looks_like_golds = mostly_filled and often_agrees
    return differing[0] if looks_like_golds else None


def _answer(row: Row, column: str) -> str:
    return final_answer(row.get(column)) or ""


def _has_gold_name(column: str) -> bool:
    name = plain_name(column)
    return name in _USUAL_GOLD_NAMES or bool(_OTHER_GOLD_NAMES.fullmatch(name))


def _count_in_completions(table: DataTable, column: str, completions: Sequence[str]) -> int:
    """The number of rows whose answer in `column` appears near the end of their completion."""
    count = 0
    for row, completion in zip(table, completions, strict=False):
        answer_words = _words(_answer(row, column))
        if answer_words and answer_words <= _words(completion[-100:]):
            count += 1
    return count


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+(?:\.\d+)?", text.replace(",", "")))


def _is_prose(text: str, gold: str) -> bool:
    """Whether `text` is a solution in words, and too long to be an answer of the kind that `gold` is."""
    return len(text) > 80 or (len(text.split()) > 4 and bool(_MATHEMATICAL.search(gold)))


def _same_answer(first: str, second: str, *, loosely: bool) -> bool:
    """Whether two answers agree. With `loosely`, the second may add a unit or a name, as a worked solution does."""
    first_number, second_number = parse_number(first), parse_number(second)
    if first_number is not None and second_number is not None:
        return first_number == second_number
    first_plain, second_plain = _without_latex(first), _without_latex(second)
    if first_plain == second_plain:
        return True
    if not loosely or not first:
        return False
    return first_plain.removesuffix(".0").lstrip("0") in second_plain


def _without_latex(answer: str) -> str:
    return re.sub(r"\\(?:text\w*|math\w+|left|right)|[\s${}\\()]", "", answer).casefold()


def with_decimal_points(problems: list[Problem], delimiter: str) -> list[Problem]:
    """Turn decimal commas into points, in the numeric golds of a file with semicolons or tabs.

    One gold that can be read in only one way, such as 2,5 or 2.5, settles the decimal mark of the whole file.
    """
    digits_of: dict[str, str] = {}  # each gold without its sign and currency
    for problem in problems:
        if problem.gold and (match := _ANY_NUMBER.fullmatch(problem.gold)):
            digits_of[problem.gold] = match[1].strip()
    with_mark = [digits for digits in digits_of.values() if re.search("[.,]", digits)]
    unambiguous = [digits for digits in with_mark if not _EITHER_MARK.fullmatch(digits)]
    if any(_POINT_DECIMAL.fullmatch(digits) for digits in unambiguous):
        return problems

    with_comma = [digits for digits in unambiguous if _POINT_DECIMAL.fullmatch(digits.translate(_SWAP_MARKS))]
    if with_comma:
        log.warning("The golds' commas were read as decimal marks, as in %r.", with_comma[0])
        corrected = {gold: gold.replace(".", "").replace(",", ".") for gold in digits_of}
        return [replace(problem, gold=corrected.get(problem.gold or "", problem.gold)) for problem in problems]

    if delimiter == ";":  # semicolons suggest decimal commas, so 1,250 cannot be assumed to be 1250
        for problem in problems:
            _refuse_ambiguous_number(problem, digits_of.get(problem.gold or "", ""))
    return problems


def _refuse_ambiguous_number(problem: Problem, digits: str) -> None:
    if _EITHER_MARK.fullmatch(digits):
        whole, rest = re.split("[.,]", digits)
        raise InputError(
            f"{problem.where}: in a file with semicolons, the gold {problem.gold!r} could be {whole}{rest} or "
            f"{whole}.{rest}0. Write it in one of those two ways."
        )


def infer_grader(golds: Sequence[str]) -> str:
    """The grader that suits most of these golds. `check_golds` reports the ones that it does not suit."""
    if not golds:
        return "math"
    not_numbers = [gold for gold in golds if not _looks_like_number(gold)]
    has_formula = any(_MATHEMATICAL.search(gold) and not SPREADSHEET_DATE.fullmatch(gold) for gold in not_numbers)
    if has_formula:
        words = [gold for gold in not_numbers if not _MATHEMATICAL.search(gold)]
        return "math" if len(words) * 2 <= len(golds) else "exact"
    if len(not_numbers) * 2 <= len(golds):
        return "numeric"
    if all(re.fullmatch(r"\(?[A-J]\)?", gold) for gold in golds):
        return "choice"
    return "exact"


def _looks_like_number(gold: str) -> bool:
    return parse_number(gold) is not None or bool(_ANY_NUMBER.fullmatch(gold) or _LEDGER_NUMBER.fullmatch(gold))
