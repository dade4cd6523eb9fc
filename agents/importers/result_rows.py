"""Rows of a table of results that are not one plain result: several samples at once, a chat, or a failed call."""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from http import HTTPStatus
from typing import Any

from agents.importers.endings import read_ending
from agents.tables import Row, Table, cell_text
from agents.tables.chats import chat_turns
from agents.tables.columns import plain_name
from agents.tables.table import cell_list
from store import InputError

SAMPLE = "sample number"  # the columns that are added here
FAILURE = "failed call"

_ERROR_NAME = re.compile(
    r"(?:api|http|call|request|last|has|is)?(?:err|errors?|exception|fail(?:ed|ure)|traceback|timedout)"
    r"(?:m\w+|code|type|name|class|reason|details?)?"
)
_STATUS_NAME = re.compile(r"(?:api|http|call|request|response)?status(?:code)?|httpcode|state|(?:finish|stop)reason")
_SUCCESS_NAMES = ("ok", "success", "succeeded")
_NOTHING = re.compile(r"|-|0|no|ok|none|null|nan|n/?a|false|\[\]|\{\}", re.IGNORECASE)
_FAILED_STATUS = re.compile(r"[45]\d\d|.*error.*|fail(?:ed|ure)?|timed?[ _-]?out|abort(?:ed)?|cancell?ed|expired", re.I)
_SERVICE = re.compile(
    r"^\W*(?:408|429|5\d\d)(?:$|:? (?-i:[A-Z]))|\b(?:http|status|code)\W{1,3}[45]\d\d\b|rate.?limit|overloaded"
    r"|too many requests|gateway time|service unavailable|bad gateway|internal ?server ?error"
    r"|api\w*(?:error|timeout)|(?:request|read) ?timed? ?out"
    r"|connection ?(?:error|reset|refused|aborted)|cuda out of memory",
    re.IGNORECASE,
)
_PHRASE = "|".join(f"{status} {status.phrase}" for status in HTTPStatus if status == 429 or status >= 500)
_OPENS_AS_ERROR = re.compile(rf"\W*[\w.]{{0,40}} ?error\b|<html|<!doctype|(?:http\S* )?(?:{_PHRASE})", re.I)

_log = logging.getLogger(__name__)


def one_sample_a_row(table: Table, found: Mapping[str, str | None]) -> Table:
    """Where rows hold a list of completions or of verdicts, a row for each, with its position under `SAMPLE`."""
    columns = [column for part in ("completion", "correct", "plan", "seed", "ending") if (column := found[part])]
    # A CSV file spells lists out. They are one answer, and not several samples, where the golds are lists too.
    spelled = [
        column
        for column in columns
        if all(cell_list(cell) for row in table if (cell := row.values.get(column)) is not None)
        and not cell_text(table.rows[0].values.get(found["gold"] or "")).startswith(("[", "("))
    ]

    def samples(row: Row, column: str) -> list[Any] | None:
        cell = cell_list(row.values.get(column)) if column in spelled else row.values.get(column)
        if not isinstance(cell, list) or any(isinstance(each, list | dict) for each in cell):
            return None
        texts = column != found["completion"] or cell is row.values[column] or all(isinstance(c, str) for c in cell)
        return cell if texts else None

    most = max(len(samples(row, columns[0]) or ()) for row in table) if columns else 0
    if most < 2:
        return table
    rows = []
    for row in table:
        lists = {column: own for column in columns if (own := samples(row, column))}
        lists.setdefault(columns[0], [row.values.get(columns[0]) or None])
        count = len(lists[columns[0]])
        if uneven := [column for column, own in lists.items() if len(own) != count]:
            raise InputError(
                f"{table.where(row)} has {count} sample(s) in {columns[0]!r} and {len(lists[uneven[0]])} in "
                f"{uneven[0]!r}. Give each sample one of both."
            )
        # One verdict for several samples is that of their vote, or of the best.
        shared = {found["correct"]: None} if found["correct"] and count > 1 else {}
        for at in range(count):
            drawn = {column: each[at] for column, each in lists.items()}
            seed = drawn.get(found["seed"] or "", at)
            rows.append(Row(row.line, {**row.values, **shared, **drawn, SAMPLE: seed}))
    _log.warning(
        "%s has %d samples a row in %r. Each becomes a run with a seed of its own.", table.path, most, columns[0]
    )
    return replace(table, columns=(*table.columns, SAMPLE), rows=tuple(rows))


def with_chats_as_text(table: Table, column: str | None) -> Table:
    """Where the problems are chats, each as the user's last turn. The turns before it are examples or instructions."""
    chats = [chat_turns(row.values.get(column or "")) for row in table]
    if column is None or max(map(len, chats)) < 2:
        return table
    _log.warning("%s: %r holds chats. The user's last turn is taken as the problem.", table.path, column)
    rows = []
    for row, turns in zip(table, chats, strict=True):
        asked = [turn.text for turn in turns if turn.from_user]
        rows.append(Row(row.line, {**row.values, column: asked[-1]}) if asked else row)
    return replace(table, rows=tuple(rows))


def with_base_tests(table: Table, column: str | None) -> Table:
    """evalplus's `plus_status` covers only its added tests. It counts a solution right if both sets pass."""
    if column != "plus_status" or "base_status" not in table.columns:
        return table
    rows = (
        Row(row.line, {**row.values, column: row.values.get("base_status")})
        if row.values.get(column) == "pass"
        else row
        for row in table
    )
    return replace(table, rows=tuple(rows))


def with_failures(table: Table, found: Mapping[str, str | None]) -> Table:
    """With the cause under `FAILURE` in each row whose call failed, in place of the columns that said so."""
    free = [name for name in table.columns if name not in found.values()]
    errors = [name for name in free if _ERROR_NAME.fullmatch(plain_name(name))]
    statuses = [name for name in free if _STATUS_NAME.fullmatch(plain_name(name))]

    def cause(row: Row) -> str | None:
        text = cell_text(row.values.get(found["completion"] or found["correct"] or ""))
        nothing = text.lower() in ("", "null", "nan", "n/a")
        if (column := found["ending"]) and read_ending(table, row, column) == "failed":
            return f"{column}: {cell_text(row.values[column])[:100]}"
        # Beside a result, such a column may hold a grader's remark or a failed test: that is a wrong answer.
        for name in errors:
            said = cell_text(row.values.get(name))
            if not _NOTHING.fullmatch(said) and (nothing or _SERVICE.search(said[:300])):
                return said if len(said) > 5 else f"{name}: {said}"
        for name in statuses:
            said = cell_text(row.values.get(name))
            if _FAILED_STATUS.fullmatch(said[:100]) and (nothing or plain_name(name).endswith("reason")):
                return f"{name}: {said}"
        for name in free if nothing else ():
            if plain_name(name) in _SUCCESS_NAMES and cell_text(row.values.get(name)).lower() in ("false", "0"):
                return f"{name}: false"
        gold = cell_text(row.values.get(found["gold"] or "")).lower()
        said = text[:100]
        failure = _OPENS_AS_ERROR.match(said) and (_SERVICE.search(said) or re.fullmatch(r"\WERROR\W", said))
        return text if failure and not (len(gold) > 2 and gold in said.lower()) else None

    causes = [cause(row) for row in table]
    if not any(causes):
        return table
    failed = [table.where(row) for row, said in zip(table, causes, strict=True) if said]
    _log.warning("Failed calls are stored as errors, and not scored: %d, the first at %s.", len(failed), failed[0])
    kept = [name for name in table.columns if name not in (*errors, *statuses)]
    rows = (
        Row(row.line, {**{name: row.values[name] for name in kept if name in row.values}, FAILURE: said})
        for row, said in zip(table, causes, strict=True)
    )
    return replace(table, columns=(*kept, FAILURE), rows=tuple(rows))
