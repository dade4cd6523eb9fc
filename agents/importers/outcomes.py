"""Reading the outcome that a file reports for a sample: its score, how its text ended, and whether its call failed."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from http import HTTPStatus
from typing import Literal

from agents.data.tables import DataTable, Row, cell_text, find_column
from agents.data.tables.table import cell_list, plain_name
from agents.models.finish_reasons import read_finish_reason
from store import InputError
from store.display import shorten

# With Inspect's letters, and the words that a spreadsheet in another language writes for TRUE and FALSE.
_RIGHT = "true t yes y correct right pass passed c ✓ ✔ wahr vrai verdadero verdadeiro vero waar"
_WRONG = "false f no n incorrect wrong fail failed i ✗ ✘ falsch faux falso onwaar"
_WORDS = dict.fromkeys(_RIGHT.split(), 1.0) | dict.fromkeys(_WRONG.split(), 0.0)
_FAILED_TESTS = re.compile(r"time(?:d )?out|failed:.*", re.DOTALL)  # as evalplus and human-eval write them
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")  # as R, spreadsheets and pandas write an empty cell
_NUMBER = re.compile(r"(\+?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?)\s*(%?)")


Ending = Literal["end", "length", "failed"]

# vLLM writes the first two side by side, and then `stop_reason` holds the token or the string that it stopped at.
_REASON_NAMES = (("finish_reason", "finish_reasons"), "stop_reason", "done_reason")
_NO_REASON = ("none", "null", "nan", "na", "unknown")


FAILURE = "failed call"  # the column that `with_failures` adds

_ERROR_NAME = re.compile(
    r"(?:api|http|call|request|last|has|is)?(?:err|errors?|exception|fail(?:ed|ure)|traceback|timedout)"
    r"(?:m\w+|code|type|name|class|reason|details?)?"
)
_STATUS_NAME = re.compile(r"(?:api|http|call|request|response)?status(?:code)?|httpcode|state|(?:finish|stop)reason")
_SUCCESS_NAMES = ("ok", "success", "succeeded")
_NO_ERROR = re.compile(r"|-|0|no|ok|none|null|nan|n/?a|false|\[\]|\{\}", re.IGNORECASE)
_FAILED_STATUS = re.compile(r"[45]\d\d|.*error.*|fail(?:ed|ure)?|timed?[ _-]?out|abort(?:ed)?|cancell?ed|expired", re.I)
_SERVICE_ERROR = re.compile(
    r"^\W*(?:408|429|5\d\d)(?:$|:? (?-i:[A-Z]))|\b(?:http|status|code)\W{1,3}[45]\d\d\b|rate.?limit|overloaded"
    r"|too many requests|gateway time|service unavailable|bad gateway|internal ?server ?error"
    r"|api\w*(?:error|timeout)|(?:request|read) ?timed? ?out"
    r"|connection ?(?:error|reset|refused|aborted)|cuda out of memory",
    re.IGNORECASE,
)
_PHRASE = "|".join(f"{status} {status.phrase}" for status in HTTPStatus if status == 429 or status >= 500)
_OPENS_AS_ERROR = re.compile(rf"\W*[\w.]{{0,40}} ?error\b|<html|<!doctype|(?:http\S* )?(?:{_PHRASE})", re.I)

log = logging.getLogger(__name__)


def read_score(value: object, where: str, advice: str) -> float | None:
    """A score from 0 to 1, or None for an empty value."""
    text = cell_text(value)
    if text.lower() in _MISSING:
        return None
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _FAILED_TESTS.fullmatch(text.lower()):
        return 0.0
    if number := _NUMBER.fullmatch(text.lower()):
        score = float(number[1].replace(",", ".")) / (100 if number[2] else 1)
        if score <= 1:
            return score
    raise InputError(f"{where}: {shorten(text)} is not true, false or a score from 0 to 1. {advice}")


def ending_column(table: DataTable) -> str | None:
    """The column of finish reasons, else one that says of each text whether it is `truncated`."""
    return find_column(table, (*_REASON_NAMES, ("truncated", "is_truncated")))


def read_ending(table: DataTable, row: Row, column: str | None) -> Ending | None:
    """How a row's text ended, or None if it does not say. As in `eval`, an unknown finish reason is a failure."""
    cell = row.get(column)
    if items := cell_list(cell):
        cell = items[0]
    if "truncated" in plain_name(column or ""):
        truncated = read_score(cell, table.where(row), f"Correct it, or rename the column {column!r}.")
        if truncated is None:
            return None
        return "length" if truncated else "end"
    reason = plain_name(cell_text(cell)).removeprefix("finishreason")  # as a client prints it: FinishReason.STOP
    is_token_or_stop_string = not reason[:1].isalpha() or cell_text(cell).startswith("<")
    if reason in _NO_REASON or is_token_or_stop_string:
        return None
    return read_finish_reason(reason) or "failed"


def with_failures(table: DataTable, found: Mapping[str, str | None]) -> DataTable:
    """If any call failed, add the column `FAILURE` with the cause, and drop the columns of errors and statuses."""
    unused = [name for name in table.columns if name not in found.values()]
    errors = [name for name in unused if _ERROR_NAME.fullmatch(plain_name(name))]
    statuses = [name for name in unused if _STATUS_NAME.fullmatch(plain_name(name))]
    successes = [name for name in unused if plain_name(name) in _SUCCESS_NAMES]

    def cause_of_failure(row: Row) -> str | None:
        ending = found["ending"]
        if ending and read_ending(table, row, ending) == "failed":
            return f"{ending}: {row.text(ending)[:100]}"
        result = row.text(found["completion"] or found["correct"])
        no_result = result.lower() in ("", "null", "nan", "n/a")
        # Beside a result, such a column may hold a grader's remark or a failed test: that is a wrong answer.
        for name in errors:
            error = row.text(name)
            if not _NO_ERROR.fullmatch(error) and (no_result or _SERVICE_ERROR.search(error[:300])):
                return error if len(error) > 5 else f"{name}: {error}"
        for name in statuses:
            status = row.text(name)
            if _FAILED_STATUS.fullmatch(status[:100]) and (no_result or plain_name(name).endswith("reason")):
                return f"{name}: {status}"
        for name in successes:
            if no_result and row.text(name).lower() in ("false", "0"):
                return f"{name}: false"
        return result if _is_error_message(result, row.text(found["gold"])) else None

    causes = [cause_of_failure(row) for row in table]
    failed = [table.where(row) for row, cause in zip(table, causes, strict=True) if cause]
    if not failed:
        return table
    log.warning("Failed calls are stored as errors, and not scored: %d, the first at %s.", len(failed), failed[0])
    kept = [name for name in table.columns if name not in (*errors, *statuses)]
    rows = []
    for row, cause in zip(table, causes, strict=True):
        values = {name: row.values[name] for name in kept if name in row.values}
        rows.append(Row(row.line, {**values, FAILURE: cause}))
    return replace(table, columns=(*kept, FAILURE), rows=tuple(rows))


def _is_error_message(completion: str, gold: str) -> bool:
    """Whether a script saved a service's error in the completion's place."""
    opening = completion[:100]
    if not _OPENS_AS_ERROR.match(opening):
        return False
    if len(gold) > 2 and gold.lower() in opening.lower():  # the question may be about that very error
        return False
    return bool(_SERVICE_ERROR.search(opening) or re.fullmatch(r"\WERROR\W", opening))
