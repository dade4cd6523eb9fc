"""Any table of results: problem, gold and completion, which we grade; or id and correct, taken as given."""

import logging
import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from agents.data import Columns
from agents.data.choices import has_options
from agents.data.golds import rival_gold
from agents.data.tables import GOLD_NAMES, ID_NAMES, PROBLEM_NAMES, Row, Table, cell_text, find_column, read_table
from agents.data.tables.grids import without_summaries
from agents.data.tables.table import Names, its_columns, plain_name, plain_names, with_joined
from agents.grading import KINDS, needs_gold
from agents.importers.result_rows import (
    FAILURE,
    SAMPLE,
    ending_column,
    one_sample_a_row,
    read_ending,
    read_score,
    with_base_tests,
    with_chats_as_text,
    with_failures,
    with_repeats_numbered,
)
from agents.importers.samples import DEFAULT_BENCHMARK, GIVEN, ForeignRun, ForeignTrace, Options, lay_out, named_grader
from store import InputError, spreadsheet
from store.display import shorten
from store.records import OUT_OF_CANVAS

_RESULT_NAMES: dict[str, Names] = {
    "completion": (
        "completion",
        ("generation", "response", "model_output", "model_response", "generated_text"),
        ("completions", "generations", "responses"),
        ("prediction", "pred", "model_answer", "output"),
    ),
    "correct": (("correct", "is_correct"), ("passed", "pass", "solved", "exact_match", "acc", "accuracy"), "score"),
    "plan": ("plan",),
    "seed": (("seed", "epoch"),),
}
_ID_NAMES: Names = (*ID_NAMES, "doc_id", "sample_id", "item_id", "example_id")
_PROBLEM_NAMES: Names = (*PROBLEM_NAMES, "puzzle", "numbers", "nums")
# Beside a verdict, a column called `answer` or `solution` may be the model's, and `prompt` may hold its plan.
_SURE_GOLD_NAMES: Names = (GOLD_NAMES[0], "target", "expected", "reference")
_SURE_PROBLEM_NAMES: Names = (("question", "problem"), ("question_text", "problem_text", "problem_statement"))
_EXPECTED = [
    name for names in _RESULT_NAMES.values() for tier in names for name in ((tier,) if isinstance(tier, str) else tier)
]
_PARTS = ("problem", "gold", "id", "completion", "correct", "plan", "seed", "ending")
_EXPORTED = ("problem_id", "problem", "gold", "plan", "completion", "score", "error", "reason", "stop_reason")
_LAST_LINE_ANSWER = re.compile(r"(?<=\S)\s*\n(?:A|Answer): *([^\n]+)\Z")  # as in GSM8K's model solutions

_log = logging.getLogger(__name__)


def read(path: Path, options: Options) -> list[ForeignRun]:
    """One source for each seed, or one in all."""
    expect = [*_EXPECTED, *options.columns.values()]
    table = read_table(path, expect=expect, header=options.header, encoding=options.encoding)
    table = with_joined(_flattened(table, options), options.columns.get("problem"))
    exported = plain_names(("format_version", "run_id", "grader_version")) <= set(map(plain_name, table.columns))
    if exported:
        table = _with_exported_names(table)
        table, options = _unguarded(table), _as_exported(table, options)
    found = _find_columns(table, options)
    graded = _is_graded(table, found, options)
    if not graded:
        found |= _sure_columns(table, found, options)
    if not (found["problem"] or found["id"]):
        raise InputError(
            f"{path} has no column of problems or of ids to pair its rows by. {its_columns(table)} "
            "Choose one with --problem-column or --id-column."
        )
    if graded and found["gold"] and "gold" not in options.columns:
        taken = {column for part, column in found.items() if part != "gold"}
        if any(_is_no_score(row.values.get(found["correct"] or "")) for row in table):
            taken.remove(found["correct"])  # it may hold the correct answer
        completions = [cell_text(row.values.get(found["completion"] or "")) for row in table]
        if doubt := rival_gold(_without(table, taken), found["gold"], completions):
            raise InputError(f"{doubt} Choose one with --gold-column.")
    found["ending"] = ending_column(_without(table, found.values())) if found["completion"] else None
    took = ", ".join(f"{part} {found[part]!r}" for part in _PARTS if found[part])
    _log.warning("%s: took the columns %s.", path, took)
    table = _whole_ids(without_summaries(table, found["problem"], found["id"]), found["id"])
    if exported:
        found |= {"error": "error", "reason": "reason"}
    else:
        table = with_base_tests(with_chats_as_text(table, found["problem"]), found["correct"])
        table = with_failures(with_repeats_numbered(one_sample_a_row(table, found), found), found)
        found |= {"error": FAILURE, "reason": None, "sample": SAMPLE if SAMPLE in table.columns else None}
    by_seed: dict[int | None, list[Row]] = defaultdict(list)
    for row in table:
        by_seed[_seed(table, row, found.get("sample") or found["seed"])].append(row)
    return [_source(replace(table, rows=tuple(rows)), found, seed, graded, options) for seed, rows in by_seed.items()]


def _is_no_score(value: Any) -> bool:
    return isinstance(value, str | int | float) and _score(value, "", graded=True) is None and bool(cell_text(value))


def _without(table: Table, columns: Collection[str | None]) -> Table:
    return replace(table, columns=tuple(name for name in table.columns if name not in columns))


def _flattened(table: Table, options: Options) -> Table:
    """With a column for each flag that names a nested value, as `model.text`, in place of the object that holds it."""
    named = [part for name in options.columns.values() if name not in table.columns for part in name.split(",")]
    nested = [name for name in named if "." in name and name not in table.columns]
    roots = {name.partition(".")[0] for name in nested}

    def flat(values: dict[str, Any]) -> dict[str, Any]:
        kept = {name: value for name, value in values.items() if name not in roots}
        for name in nested:
            value: Any = values
            for part in name.split("."):
                value = value.get(part) if isinstance(value, dict) else None
            kept |= {} if value is None else {name: value}
        return kept

    if not nested:
        return table
    rows = tuple(Row(row.line, flat(row.values)) for row in table)
    filled = [name for name in nested if any(name in row.values for row in rows)]
    columns = [name for name in table.columns if name not in roots or len(filled) < len(nested)]
    return replace(table, columns=(*columns, *filled), rows=rows)


def _with_exported_names(table: Table) -> Table:
    """With the headings that were retyped, as `Run ID`, as the export wrote them."""
    names = {find_column(table, (name,)): name for name in (*_EXPORTED, "run_id", "benchmark", "grader")}
    rows = (Row(row.line, {names.get(name, name): cell for name, cell in row.values.items()}) for row in table)
    return replace(table, rows=tuple(rows))


def _as_exported(table: Table, options: Options) -> Options:
    """Our own CSV export keeps its benchmark and grader; or its scores, where that grader would run code."""
    benchmark = options.benchmark or spreadsheet.unguard(cell_text(table.rows[0].values.get("benchmark"))) or None
    scored = any(cell_text(row.values.get("score")) for row in table)
    kinds = {cell_text(row.values.get("grader")) for row in table} - {""}
    kind = kinds.pop() if len(kinds) == 1 else None
    own = kind if kind in KINDS and kind != "code" else GIVEN if scored else None
    return replace(options, benchmark=benchmark, grader=options.grader or (None if options.columns else own))


def _unguarded(table: Table) -> Table:
    """Our own CSV export, without its apostrophes and the columns that describe the run."""
    if len({cell_text(row.values.get("run_id")) for row in table} - {""}) > 1:
        raise InputError(f"{table.path} holds several runs. Export one with --run, or all of them as JSONL.")
    rows = tuple(
        Row(
            row.line,
            {
                name: spreadsheet.unguard(cell) if isinstance(cell := row.values.get(name), str) else cell
                for name in _EXPORTED
            },
        )
        for row in table
    )
    return replace(table, columns=_EXPORTED, rows=rows)


def _find_columns(table: Table, options: Options) -> dict[str, str | None]:
    """The column of each part. One that a flag names is not taken for another part, and an empty one is not there."""
    names = {**_RESULT_NAMES, "id": _ID_NAMES, "problem": _PROBLEM_NAMES, "gold": GOLD_NAMES}
    found = {part: find_column(table, (), chosen) for part, chosen in options.columns.items()}
    if "gold" not in found and (lettered := _lettered_gold(_without(table, found.values()))):
        found["gold"] = lettered
    if _has_tests(table) and (options.benchmark or not _free_column(table, found, _ID_NAMES, "id")):
        names["problem"] = (*_PROBLEM_NAMES, "text")
    for part, usual in names.items():
        if part in found:
            continue
        if part in ("problem", "gold") and found["correct"] and not found["completion"]:
            found[part] = None  # `_sure_columns` looks for them
        else:
            found[part] = _free_column(table, found, usual, part)
    return found


def _lettered_gold(table: Table) -> str | None:
    """Beside options, `correct` or `label` may hold the right one's letter, which is the gold and no verdict."""
    column = find_column(table, ("correct", "label"))
    if not column or plain_names(GOLD_NAMES) & set(map(plain_name, table.columns)):
        return None
    letters = {cell_text(row.values.get(column)).strip("()").upper() for row in table}
    verdicts = len(letters) > 1 and letters <= {"C", "I"}  # as Inspect writes them
    return column if letters <= set("ABCDEFGHIJ") and not verdicts and has_options(table) else None


def _has_tests(table: Table) -> bool:
    return any(plain_name(name).startswith(("test", "unittest")) for name in table.columns)


def _free_column(table: Table, found: dict[str, str | None], names: Names, part: str) -> str | None:
    taken = {column for other, column in found.items() if other != part}
    column = find_column(_without(table, taken), names, flag=f"--{part}-column")
    return column if column and any(cell_text(row.values.get(column)) for row in table) else None


def _sure_columns(table: Table, found: dict[str, str | None], options: Options) -> dict[str, str | None]:
    names = {"gold": _SURE_GOLD_NAMES, "problem": _SURE_PROBLEM_NAMES if found["id"] else _PROBLEM_NAMES}
    return {part: _free_column(table, found, names[part], part) for part in names if part not in options.columns}


def _is_graded(table: Table, found: dict[str, str | None], options: Options) -> bool:
    columns = its_columns(table)
    if options.grader == GIVEN or "correct" in options.columns:
        if options.grader not in (None, GIVEN):
            raise InputError("--correct-column takes the file's scores, and --grader replaces them. Give only one.")
        if not found["correct"]:
            raise InputError(f"{table.path} has no column of scores. {columns} Choose one with --correct-column.")
        return False
    grader = named_grader(options)
    gradable = found["gold"] or _has_tests(table) or (grader and not needs_gold(grader))
    if found["completion"] and (gradable or (options.benchmark and not found["correct"])):
        return True
    if found["correct"] and not options.grader:
        return False
    lacking, part = ("golds", "gold") if found["completion"] else ("completions", "completion")
    raise InputError(
        f"{table.path} has no column of {lacking}. {columns} Choose one with --{part}-column, or a column of "
        "verdicts with --correct-column."
    )


def _whole_ids(table: Table, column: str | None) -> Table:
    """With ids that a reader of numbers left as 1.0 spelled 1."""
    if not (column and all(re.fullmatch(r"[0-9]+\.0", cell_text(row.values.get(column))) for row in table)):
        return table
    rows = (Row(row.line, {**row.values, column: cell_text(row.values[column])[:-2]}) for row in table)
    return replace(table, rows=tuple(rows))


def _seed(table: Table, row: Row, column: str | None) -> int | None:
    text = cell_text(row.values.get(column or ""))
    whole = re.fullmatch(r"([-+]?[0-9]{1,19})(?:[.,]00?)?", text)
    if column and not whole:
        raise InputError(f"{table.where(row)}: the {column} {shorten(text)} is not a whole number. Correct it.")
    return int(whole[1]) if whole else None


def _source(table: Table, found: dict[str, str | None], seed: int | None, graded: bool, options: Options) -> ForeignRun:
    text_column = found["problem"] or found["id"]  # ids stand in for texts while the golds and fields are read
    for row in table if not found["problem"] else ():
        if not cell_text(row.values.get(text_column or "")):
            raise InputError(f"{table.where(row)} has no id in {text_column!r}. Fill it in, or remove the row.")
    as_mbpp = graded and text_column == "text" and "problem" not in options.columns  # `read_tasks` finds that itself
    columns = Columns(None if as_mbpp else text_column, found["gold"], found["id"])
    benchmark = options.benchmark if found["problem"] else None
    problems, grader = lay_out(_problems_only(table, found), columns, benchmark, named_grader(options), graded=graded)
    if grader and needs_gold(grader) and not any(problem.gold for problem in problems):
        raise InputError(f"{table.path} has no golds to grade against. Choose their column with --gold-column.")
    samples = []
    for row, problem in zip(table, problems, strict=True):
        values = {part: row.values.get(column or "") for part, column in found.items()}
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
        _log.warning("Empty completions count as wrong: %d, the first at %s.", len(empty), empty[0])
    condition = {} if seed is None else {"seed": seed}
    scorer = f"column {plain_name(found['correct'])}" if found["correct"] else None
    return ForeignRun(str(table.path), options.benchmark or DEFAULT_BENCHMARK, condition, samples, grader, scorer)


def _problems_only(table: Table, found: dict[str, str | None]) -> Table:
    """Without what the model made of each problem, so that the other columns become the problem's fields."""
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
