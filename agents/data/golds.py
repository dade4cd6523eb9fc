"""Golds as files hold them: inside worked solutions, with decimal commas, and with no word of how to grade them."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

from agents.data.problems import Problem
from agents.data.tables import GOLD_NAMES, Row, Table, cell_text
from agents.data.tables.table import plain_name, plain_names
from agents.grading.answers import last_box
from agents.grading.numbers import SPREADSHEET_DATE, parse_number
from store import InputError
from store.display import shorten

_ANY_NUMBER = re.compile(r"[-−+$€£ ]*+([0-9][0-9.,\u00a0\u202f ]*+)[%$€£]?")
_LEDGER_NUMBER = re.compile(r"\([0-9.]+\)|[0-9.,]+-")  # (3) and 3-: numbers to be reported, not formulas
_EITHER_MARK = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,250 and 1.250
_POINT_DECIMAL = re.compile(r"(?:[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]+)?")
_MATHEMATICAL = re.compile(r"[\\^√π=]|^[-(\[{]*[0-9]|^[(\[].*,.*[)\]]$|[0-9a-z] ?[-+*/] ?[0-9]|^[a-z] ?[-+] ?[a-z]$")
_SURE_GOLDS, _USUAL_GOLDS = plain_names(GOLD_NAMES[:1]), plain_names(GOLD_NAMES)
_OTHER_GOLDS = re.compile(
    r"(?:gold|golden|truth|groundtruth|gt|ref|reference|expected|target|true|correct|right|actual|std|standard|official"
    r"|corrected|revised|fixed)"
    r"(?:answers?|ans|label|output|value|result|solution)|answer(?:gt|gold|true|ref|truth)|truth|golden"
)
_LIKE_A_GOLD = re.compile(r"gold|tru(?:e|th)|key|ideal|^ref(?!us)|target|expect|label|correct(?:option|choice|letter)")


def final_answer(value: object) -> str | None:
    r"""A cell as a gold. A worked solution gives what follows its `####`, as in GSM8K, or its last `\boxed{}`."""
    text = cell_text(value[0] if isinstance(value, list) and len(value) == 1 else value)
    if marked := re.search(r"(?:^|\s)#### ?([^\n#]+)\Z", text):
        answer = marked[1].strip()
        return answer.replace(",", "") if parse_number(answer) is not None else answer
    boxed = last_box(text)
    return (text if boxed is None else boxed) or None


def rival_gold(table: Table, column: str, completions: Sequence[str] = ()) -> str | None:
    """A sentence that names another column that could be the gold and differs from `column`, if there is one.

    In a table of results, `answer` and `final_answer` are as often the model's as the gold. A column with
    a gold's usual name is a rival. So is one that agrees with `column` in a fifth of the rows, if its name is like a
    gold's, or if `column` follows the rows' `completions` more closely, as the model's own answers would.
    """

    def answer(row: Row, name: str) -> str:
        return final_answer(row.values.get(name)) or ""

    def echoes(name: str) -> int:
        ends = (re.findall(r"\w+(?:\.\d+)?", text[-100:].replace(",", "")) for text in completions)
        given = (re.findall(r"\w+(?:\.\d+)?", answer(row, name).replace(",", "")) for row in table)
        return sum(bool(words) and set(words) <= set(end) for words, end in zip(given, ends, strict=False))

    sure = plain_name(column) in _SURE_GOLDS
    lettered = all(re.fullmatch("[A-J]", answer(row, column)) for row in table)
    if sure and (completions or lettered):  # `answer` is then the model's, or the right option's text
        return None
    echoed = echoes(column)
    own = echoed >= 0.9 * len(table)
    for other in table.columns:
        named = plain_name(other) in _USUAL_GOLDS or _OTHER_GOLDS.fullmatch(plain_name(other))
        if other == column or (sure and not named):
            continue
        if not (named or _LIKE_A_GOLD.search(plain_name(other)) or (own and echoes(other) < echoed)):
            continue
        pairs = [(row, answer(row, column), answer(row, other)) for row in table]
        pairs = [(row, ours, theirs) for row, ours, theirs in pairs if theirs and not _is_prose(theirs, ours)]
        worked = all(theirs != cell_text(row.values[other]) for row, _, theirs in pairs)
        differing = [(row, ours, theirs) for row, ours, theirs in pairs if not _same(ours, theirs, loosely=worked)]
        numbered = plain_name(other) == "label" and all(parse_number(theirs) is not None for _, _, theirs in pairs)
        # A column of corrections is filled in a few rows. A few short solutions in words are no answers.
        filled = len(pairs) * 2 > len(table) or (named and plain_name(other) != "solution")
        if differing and filled and (named or numbered or len(differing) <= 0.8 * len(pairs)):
            row, ours, theirs = differing[0]
            return (
                f"{table.where(row)}: the columns {column!r} and {other!r} differ ({shorten(ours, 20)} and "
                f"{shorten(theirs, 20)}), and either could be the gold."
            )
    return None


def _is_prose(text: str, gold: str) -> bool:
    """Whether `text` is a solution in words, and too long to be an answer of the kind that `gold` is."""
    return len(text) > 80 or (len(text.split()) > 4 and bool(_MATHEMATICAL.search(gold)))


def _same(first: str, second: str, *, loosely: bool) -> bool:
    """Whether two golds say the same. A worked solution may dress its answer with a unit or a name."""
    if (number := parse_number(first)) is not None and (other := parse_number(second)) is not None:
        return number == other
    bare = [re.sub(r"\\(?:text\w*|math\w+|left|right)|[\s${}\\()]", "", gold).casefold() for gold in (first, second)]
    return bare[0] == bare[1] or (loosely and bool(first) and bare[0].removesuffix(".0").lstrip("0") in bare[1])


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
