"""The rows of a table of results: their scores, how their texts ended, and several samples of one problem."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from http import HTTPStatus
from pathlib import Path
from typing import Any, Literal

from agents.data.rows import holds_a_part
from agents.data.tables import Row, Table, cell_text, find_column
from agents.data.tables.table import cell_list, chat_turns, listed, plain_name
from store import InputError
from store.display import shorten

# With Inspect's letters, and the words that a spreadsheet in another language writes for TRUE and FALSE.
_RIGHT = "true t yes y correct right pass passed c ✓ ✔ wahr vrai verdadero verdadeiro vero waar"
_WRONG = "false f no n incorrect wrong fail failed i ✗ ✘ falsch faux falso onwaar"
_WORDS = dict.fromkeys(_RIGHT.split(), 1.0) | dict.fromkeys(_WRONG.split(), 0.0)
_FAILED_TESTS = re.compile(r"time(?:d )?out|failed:.*", re.DOTALL)  # as evalplus and human-eval write them
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")  # as R, spreadsheets and pandas write an empty cell
_NUMBER = re.compile(r"(\+?(?:\d+[.,]?\d*|[.,]\d+)(?:e[-+]?\d+)?)\s*(%?)")


def read_score(value: object, where: str, way_out: str) -> float | None:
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
    raise InputError(f"{where}: {shorten(text)} is not true, false or a score from 0 to 1. {way_out}")


def choose(path: Path, what: str, found: Sequence[str], asked: str | None, flag: str) -> str | None:
    """The filter, metric or scorer that was asked for; else a file's first, with a notice if it has others."""
    if asked is not None and asked not in found:
        has = f"It has {listed(found)}" if found else f"It names none: leave out {flag}"
        raise InputError(f"{path} has no {what} {asked!r}. {has}.")
    if asked is None and len(found) > 1:
        logging.getLogger(__name__).warning(
            "%s has several %ss (%s): took %r. %s chooses another.", path, what, listed(found), found[0], flag
        )
    return asked or next(iter(found), None)


Ending = Literal["end", "length", "failed"]

# vLLM writes the first two side by side, and then `stop_reason` holds the token or the string that it stopped at.
_REASON_NAMES = (("finish_reason", "finish_reasons"), "stop_reason", "done_reason")
# The words of providers, and those that people's own scripts use, as `plain_name` spells them.
_ENDED = re.compile(r"stop(?:ped|sequence|string|token)?|end(?:ed|turn)?|eos(?:token)?|completed?|finished|done")
_CUT = re.compile(r"(?:model|max)?length|max(?:output|new)?tokens|limit|truncated|modelcontextwindowexceeded")
_UNSAID = ("none", "null", "nan", "na", "unknown")


def ending_column(table: Table) -> str | None:
    """The column of finish reasons, else one that says of each text whether it is `truncated`."""
    return find_column(table, (*_REASON_NAMES, ("truncated", "is_truncated")))


def read_ending(table: Table, row: Row, column: str | None) -> Ending | None:
    """None where the row does not say. As in `eval`, a reason that is not known to be good is a failure."""
    cell = row.values.get(column or "")
    cell = next(iter(cell_list(cell) or ()), cell)
    if "truncated" in plain_name(column or ""):
        cut = read_score(cell, table.where(row), f"Correct it, or rename the column {column!r}.")
        return None if cut is None else "length" if cut else "end"
    reason = plain_name(cell_text(cell)).removeprefix("finishreason")  # as a client prints it: FinishReason.STOP
    if (
        reason in _UNSAID or not reason[:1].isalpha() or cell_text(cell).startswith("<")
    ):  # a token's id, or a stop string
        return None
    return "end" if _ENDED.fullmatch(reason) else "length" if _CUT.fullmatch(reason) else "failed"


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


_COUNTS_SAMPLES = re.compile(
    r"(?:sample|completion|generation|repeat|rollout|trial|attempt|rep)(?:id|idx|index|no|num|number)?"
)
# What a run yields. In a small file, each problem may have the same values of these by chance.
_OUTCOME = re.compile(r"result|status|error|reason|answer|pred|extract|token|time|latency|cost|score|reward|failtests")


def with_repeats_numbered(table: Table, found: Mapping[str, str | None]) -> Table:
    """Where every problem has several rows, each row with its position among them under `SAMPLE`.

    A table in which only some problems repeat, or whose repeats are mere copies, is left as it is.
    """
    if found["seed"] or SAMPLE in table.columns:
        return table
    naming = [name for name in table.columns if name in (found["id"], found["problem"]) or holds_a_part(name)]
    by_problem: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for row in table:
        by_problem[tuple(cell_text(row.values.get(name)) for name in naming)].append(row)
    groups = list(by_problem.values())
    copies = all(row.values == rows[0].values for rows in groups for row in rows)
    if copies or min(map(len, groups)) < 2 or (len(groups) == 1 and not found["completion"]):
        return table
    if condition := _condition_column(table, groups, found):
        raise InputError(
            f"{table.path} has several rows for each problem, which {condition!r} tells apart. If they are runs of "
            "different conditions, save each in a file of its own. If they are samples of one, number them in a column "
            "and give --seed-column."
        )
    _log.warning(
        "%s has several rows for each problem. Each position becomes a run with a seed of its own.", table.path
    )
    rows = (Row(row.line, {**row.values, SAMPLE: at}) for rows in groups for at, row in enumerate(rows))
    return replace(table, columns=(*table.columns, SAMPLE), rows=tuple(rows))


def _condition_column(table: Table, groups: Sequence[Sequence[Row]], found: Mapping[str, str | None]) -> str | None:
    """A column such as `model`, in which most problems have the same few values. Its rows must not be pooled."""
    if (plan := found["plan"]) and all(
        len({not cell_text(row.values.get(plan)) for row in rows}) > 1 for rows in groups
    ):
        return plan
    for column in table.columns:
        name = plain_name(column)
        outcome = _OUTCOME.search(name) and not name.startswith("max")
        if column in found.values() or _COUNTS_SAMPLES.fullmatch(name) or outcome:
            continue
        patterns = Counter(tuple(sorted(cell_text(row.values.get(column)) for row in rows)) for rows in groups)
        ((usual, count),) = patterns.most_common(1)
        if len(set(usual)) > 1 and count * 2 > len(groups):
            return column
    return None
