"""Working out which column of a table of results holds the problem, the gold, the completion and so on."""

import logging
from collections.abc import Collection
from dataclasses import replace

from agents.data.choices import has_options
from agents.data.golds import doubt_about_gold
from agents.data.tables import GOLD_NAMES, ID_NAMES, PROBLEM_NAMES, DataTable, cell_text, find_column
from agents.data.tables.table import Names, all_names, describe_columns, plain_name, plain_names
from agents.grading import needs_gold
from agents.importers.outcomes import ending_column, read_score
from agents.importers.samples import GIVEN, ImportOptions, named_grader
from store import InputError

# For each part of a result, such as "gold" or "completion", the column that holds it, or None.
ColumnsByPart = dict[str, str | None]

_PARTS = ("problem", "gold", "id", "completion", "correct", "plan", "seed", "ending")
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
HEADER_NAMES = [name for names in _RESULT_NAMES.values() for name in all_names(names)]

log = logging.getLogger(__name__)


def find_result_columns(table: DataTable, options: ImportOptions) -> tuple[ColumnsByPart, bool]:
    """Return the column of each part, and whether we grade the completions or keep the file's scores."""
    found = _find_columns(table, options)
    graded = _is_graded(table, found, options)
    if not graded:
        found |= _sure_columns(table, found, options)
    if not (found["problem"] or found["id"]):
        raise InputError(
            f"{table.path} has no column of problems or of ids to pair its rows by. {describe_columns(table)} "
            "Choose one with --problem-column or --id-column."
        )
    if graded and found["gold"] and "gold" not in options.columns:
        _check_gold_column(table, found, found["gold"])
    found["ending"] = ending_column(_without(table, found.values())) if found["completion"] else None
    taken = ", ".join(f"{part} {found[part]!r}" for part in _PARTS if found[part])
    log.warning("%s: took the columns %s.", table.path, taken)
    return found, graded


def _find_columns(table: DataTable, options: ImportOptions) -> ColumnsByPart:
    """The column of each part. One that a flag names is not taken for another part, and an empty one is not there."""
    names = {**_RESULT_NAMES, "id": _ID_NAMES, "problem": _PROBLEM_NAMES, "gold": GOLD_NAMES}
    found = {part: find_column(table, (), chosen) for part, chosen in options.columns.items()}
    if "gold" not in found and (lettered := _lettered_gold(_without(table, found.values()))):
        found["gold"] = lettered
    if _has_tests(table) and (options.benchmark or not _unused_column(table, found, _ID_NAMES, "id")):
        names["problem"] = (*_PROBLEM_NAMES, "text")
    for part, usual in names.items():
        if part in found:
            continue
        if part in ("problem", "gold") and found["correct"] and not found["completion"]:
            found[part] = None  # `_sure_columns` looks for them
        else:
            found[part] = _unused_column(table, found, usual, part)
    return found


def _lettered_gold(table: DataTable) -> str | None:
    """Beside options, `correct` or `label` may hold the right one's letter, which is the gold and no verdict."""
    column = find_column(table, ("correct", "label"))
    if not column or plain_names(GOLD_NAMES) & set(map(plain_name, table.columns)):
        return None
    letters = {row.text(column).strip("()").upper() for row in table}
    verdicts = len(letters) > 1 and letters <= {"C", "I"}  # as Inspect writes them
    return column if letters <= set("ABCDEFGHIJ") and not verdicts and has_options(table) else None


def _has_tests(table: DataTable) -> bool:
    return any(plain_name(name).startswith(("test", "unittest")) for name in table.columns)


def _unused_column(table: DataTable, found: ColumnsByPart, names: Names, part: str) -> str | None:
    """The column with one of `names`, if it is not empty and no other part has taken it."""
    taken = {column for other, column in found.items() if other != part}
    column = find_column(_without(table, taken), names, flag=f"--{part}-column")
    return column if column and any(row.text(column) for row in table) else None


def _sure_columns(table: DataTable, found: ColumnsByPart, options: ImportOptions) -> ColumnsByPart:
    """The columns of the gold and the problem, by only those names that cannot mean the model's own text."""
    names = {"gold": _SURE_GOLD_NAMES, "problem": _SURE_PROBLEM_NAMES if found["id"] else _PROBLEM_NAMES}
    return {part: _unused_column(table, found, names[part], part) for part in names if part not in options.columns}


def _is_graded(table: DataTable, found: ColumnsByPart, options: ImportOptions) -> bool:
    """True to grade the completions, and False to keep the file's scores. Raises if neither can be done."""
    columns = describe_columns(table)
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


def _check_gold_column(table: DataTable, found: ColumnsByPart, gold_column: str) -> None:
    """Raise `InputError` if another column could as well be the gold, and disagrees."""
    taken = {column for part, column in found.items() if part != "gold"}
    if any(_is_other_than_score(row.get(found["correct"])) for row in table):
        taken.remove(found["correct"])  # it may hold the correct answer
    completions = [row.text(found["completion"]) for row in table]
    if doubt := doubt_about_gold(_without(table, taken), gold_column, completions):
        raise InputError(f"{doubt} Choose one with --gold-column.")


def _is_other_than_score(value: object) -> bool:
    """Whether a cell holds a text or a number that is no score."""
    if not isinstance(value, str | int | float) or not cell_text(value):
        return False
    try:
        return read_score(value, where="", advice="") is None
    except InputError:
        return True


def _without(table: DataTable, columns: Collection[str | None]) -> DataTable:
    return replace(table, columns=tuple(name for name in table.columns if name not in columns))
