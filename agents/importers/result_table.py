"""Reading any table of results: problems, golds and completions, which we grade; or ids and verdicts, which we keep."""

import logging
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from agents.data import Columns
from agents.data.tables import DataTable, Row, cell_text, find_column, read_table
from agents.data.tables.summaries import without_summaries
from agents.data.tables.table import chat_turns, plain_name, plain_names, with_joined_columns
from agents.grading import KINDS, PROGRAM_KINDS, needs_gold
from agents.importers.outcomes import FAILURE, read_ending, read_score, with_failures
from agents.importers.repeats import SAMPLE, with_repeats_numbered, with_row_per_sample
from agents.importers.result_columns import HEADER_NAMES, ColumnsByPart, find_result_columns
from agents.importers.samples import (
    DEFAULT_BENCHMARK,
    GIVEN,
    ForeignRun,
    ForeignTrace,
    ImportOptions,
    named_grader,
    read_problems,
)
from store import InputError, spreadsheet
from store.display import shorten
from store.records import OUT_OF_CANVAS

_EXPORTED = ("problem_id", "problem", "gold", "plan", "completion", "score", "error", "reason", "stop_reason")
_LAST_LINE_ANSWER = re.compile(r"(?<=\S)\s*\n(?:A|Answer): *([^\n]+)\Z")  # as in GSM8K's model solutions

log = logging.getLogger(__name__)


def read(path: Path, options: ImportOptions) -> list[ForeignRun]:
    """Read a run for each seed in the table, or one run if it has no seeds."""
    expect = [*HEADER_NAMES, *options.columns.values()]
    table = read_table(path, expect=expect, header=options.header, encoding=options.encoding)
    table = with_joined_columns(_with_nested_columns(table, options), options.columns.get("problem"))
    exported = plain_names(("format_version", "run_id", "grader_version")) <= set(map(plain_name, table.columns))
    if exported:
        table = _with_exported_names(table)
        table, options = _without_export_extras(table), _options_from_export(table, options)
    found, graded = find_result_columns(table, options)
    table = without_summaries(table, found["problem"], found["id"])
    table = _with_whole_ids(table, found["id"])
    if exported:
        found |= {"error": "error", "reason": "reason"}
    else:
        table = _with_chats_as_text(table, found["problem"])
        table = _with_base_tests(table, found["correct"])
        table = with_row_per_sample(table, found)
        table = with_repeats_numbered(table, found)
        table = with_failures(table, found)
        found |= {"error": FAILURE, "reason": None, "sample": SAMPLE if SAMPLE in table.columns else None}
    by_seed: dict[int | None, list[Row]] = defaultdict(list)
    for row in table:
        by_seed[_seed(table, row, found.get("sample") or found["seed"])].append(row)
    return [
        _run_from_rows(replace(table, rows=tuple(rows)), found, seed, graded, options) for seed, rows in by_seed.items()
    ]


def _with_nested_columns(table: DataTable, options: ImportOptions) -> DataTable:
    """If a flag names a nested value, such as `model.text`, make that a column in place of its object."""
    named = [part for name in options.columns.values() if name not in table.columns for part in name.split(",")]
    nested = [name for name in named if "." in name and name not in table.columns]
    roots = {name.partition(".")[0] for name in nested}

    def flat(values: dict[str, Any]) -> dict[str, Any]:
        kept = {name: value for name, value in values.items() if name not in roots}
        for name in nested:
            value: Any = values
            for part in name.split("."):
                value = value.get(part) if isinstance(value, dict) else None
            if value is not None:
                kept[name] = value
        return kept

    if not nested:
        return table
    rows = tuple(Row(row.line, flat(row.values)) for row in table)
    filled = [name for name in nested if any(name in row.values for row in rows)]
    columns = [name for name in table.columns if name not in roots or len(filled) < len(nested)]
    return replace(table, columns=(*columns, *filled), rows=rows)


def _with_exported_names(table: DataTable) -> DataTable:
    """Restore the export's own column names where they were retyped, as in `Run ID`."""
    names = {find_column(table, (name,)): name for name in (*_EXPORTED, "run_id", "benchmark", "grader")}
    rows = (Row(row.line, {names.get(name, name): cell for name, cell in row.values.items()}) for row in table)
    return replace(table, rows=tuple(rows))


def _options_from_export(table: DataTable, options: ImportOptions) -> ImportOptions:
    """Our own CSV export keeps its benchmark and grader; or its scores, where that grader would run code."""
    benchmark = options.benchmark or spreadsheet.unguard(table.rows[0].text("benchmark")) or None
    scored = any(row.text("score") for row in table)
    kinds = {row.text("grader") for row in table} - {""}
    kind = kinds.pop() if len(kinds) == 1 else None
    grader = options.grader
    if not grader and not options.columns:
        if kind in KINDS and kind not in PROGRAM_KINDS:
            grader = kind
        elif scored:
            grader = GIVEN
    return replace(options, benchmark=benchmark, grader=grader)


def _without_export_extras(table: DataTable) -> DataTable:
    """Our own CSV export, without its apostrophes and the columns that describe the run."""
    if len({row.text("run_id") for row in table} - {""}) > 1:
        raise InputError(f"{table.path} holds several runs. Export one with --run, or all of them as JSONL.")
    rows = []
    for row in table:
        values = {}
        for name in _EXPORTED:
            cell = row.get(name)
            values[name] = spreadsheet.unguard(cell) if isinstance(cell, str) else cell
        rows.append(Row(row.line, values))
    return replace(table, columns=_EXPORTED, rows=tuple(rows))


def _with_chats_as_text(table: DataTable, column: str | None) -> DataTable:
    """If the problems are chats, keep the user's last turn. The earlier turns are examples or instructions."""
    chats = [chat_turns(row.get(column)) for row in table]
    if column is None or max(map(len, chats)) < 2:
        return table
    log.warning("%s: %r holds chats. The user's last turn is taken as the problem.", table.path, column)
    rows = []
    for row, turns in zip(table, chats, strict=True):
        asked = [turn.text for turn in turns if turn.from_user]
        rows.append(Row(row.line, {**row.values, column: asked[-1]}) if asked else row)
    return replace(table, rows=tuple(rows))


def _with_base_tests(table: DataTable, column: str | None) -> DataTable:
    """evalplus's `plus_status` covers only its added tests. It counts a solution right if both sets pass."""
    if column != "plus_status" or "base_status" not in table.columns:
        return table
    rows = []
    for row in table:
        if row.get(column) == "pass":
            row = Row(row.line, {**row.values, column: row.get("base_status")})
        rows.append(row)
    return replace(table, rows=tuple(rows))


def _with_whole_ids(table: DataTable, column: str | None) -> DataTable:
    """Write the ids 1.0, 2.0 and so on, as pandas leaves them, as 1 and 2."""
    if not (column and all(re.fullmatch(r"[0-9]+\.0", row.text(column)) for row in table)):
        return table
    rows = (Row(row.line, {**row.values, column: cell_text(row.values[column])[:-2]}) for row in table)
    return replace(table, rows=tuple(rows))


def _seed(table: DataTable, row: Row, column: str | None) -> int | None:
    text = row.text(column)
    whole = re.fullmatch(r"([-+]?[0-9]{1,19})(?:[.,]00?)?", text)
    if column and not whole:
        raise InputError(f"{table.where(row)}: the {column} {shorten(text)} is not a whole number. Correct it.")
    return int(whole[1]) if whole else None


def _run_from_rows(
    table: DataTable, found: ColumnsByPart, seed: int | None, graded: bool, options: ImportOptions
) -> ForeignRun:
    text_column = found["problem"] or found["id"]  # ids stand in for texts while the golds and fields are read
    for row in table:
        if not found["problem"] and not row.text(text_column):
            raise InputError(f"{table.where(row)} has no id in {text_column!r}. Fill it in, or remove the row.")
    as_mbpp = graded and text_column == "text" and "problem" not in options.columns  # `read_tasks` finds that itself
    columns = Columns(None if as_mbpp else text_column, found["gold"], found["id"])
    benchmark = options.benchmark if found["problem"] else None
    problems, grader = read_problems(
        _problems_only(table, found), columns, benchmark, named_grader(options), graded=graded
    )
    if grader and needs_gold(grader) and not any(problem.gold for problem in problems):
        raise InputError(f"{table.path} has no golds to grade against. Choose their column with --gold-column.")
    samples = []
    for row, problem in zip(table, problems, strict=True):
        values = {part: row.get(column) for part, column in found.items()}
        if found["completion"] == "completion" and row.get("graded_text") is not None:  # our JSON, with a pinned plan
            values["completion"] = row.get("graded_text")
        where, error = table.where(row), cell_text(values["error"]) or None
        ending = "length" if values["reason"] == OUT_OF_CANVAS else read_ending(table, row, found["ending"])
        sample = ForeignTrace(
            where,
            id=cell_text(values["id"]) or None,
            text=problem.text if found["problem"] else None,
            gold=problem.gold if graded or found["gold"] else None,
            fields=problem.fields,
            plan=_text(values["plan"], where, "plan") if found["plan"] and not error else None,
            completion=_text(values["completion"], where, "completion") if found["completion"] and not error else None,
            score=_score(values["correct"], where, graded),
            error=error,
            call={"stop_reason": ending} if ending and not error else {},
        )
        samples.append(sample)
    if graded and (empty := [sample.where for sample in samples if sample.completion == ""]):
        log.warning("Empty completions count as wrong: %d, the first at %s.", len(empty), empty[0])
    condition = {} if seed is None else {"seed": seed}
    scorer = f"column {plain_name(found['correct'])}" if found["correct"] else None
    return ForeignRun(str(table.path), options.benchmark or DEFAULT_BENCHMARK, condition, samples, grader, scorer)


def _problems_only(table: DataTable, found: ColumnsByPart) -> DataTable:
    """Drop the columns of the model's results, so that the remaining ones become the problem's fields."""
    dropped = set(found.values()) - {found["problem"], found["gold"], found["id"]}

    def kept(name: str, value: Any) -> Any:
        worked = name == found["gold"] and isinstance(value, str)
        return _LAST_LINE_ANSWER.sub(r"\n#### \1", value.strip()) if worked and len(value) < 20_000 else value

    rows = (Row(row.line, {k: kept(k, v) for k, v in row.values.items() if k not in dropped}) for row in table)
    return replace(table, columns=tuple(name for name in table.columns if name not in dropped), rows=tuple(rows))


def _text(value: Any, where: str, part: str) -> str:
    match value:
        case str():
            return value  # with its indentation, which code needs
        case [str(only)] | [{"role": "assistant", "content": str(only)}]:
            return only
        case []:
            return ""
        case list() | dict():
            raise InputError(
                f"{where}: the {part} is a list or an object, not text. Give each a row, or name a nested value as "
                f"--{part}-column outer.inner."
            )
    return cell_text(value)


def _score(value: Any, where: str, graded: bool) -> float | None:
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    try:
        return read_score(value, where, "Correct it, or choose another column with --correct-column.")
    except InputError:
        if graded:  # the file's own scores are then only set beside ours
            return None
        raise
