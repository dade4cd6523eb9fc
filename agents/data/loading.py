"""From a benchmark's name or a user's file to a dataset, and the check of its golds."""

import builtins
import keyword
import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from agents.data.benchmark import Benchmark, fetch
from agents.data.builtin import BENCHMARKS
from agents.data.choices import has_options, read_choices
from agents.data.golds import infer_grader, rival_gold, with_decimal_points
from agents.data.instructions import instruction_for, task_for
from agents.data.problems import Columns, Dataset, Problem, distinct, first_few
from agents.data.rows import TEST_NAMES, check_shown, gold_column, read_questions, read_tasks
from agents.data.tables import ID_NAMES, PROBLEM_NAMES, Table, cell_text, find_column, read_table
from agents.data.tables.grids import without_summaries
from agents.data.tables.table import plain_name, with_joined
from agents.grading import KINDS, GraderFault, check_grader, gold_fault, needs_gold
from agents.grading.custom import split_kind
from agents.grading.workers import PARALLEL
from store import InputError
from store.display import shorten

log = logging.getLogger(__name__)


def read_own(table: Table, columns: Columns, grader: str | None) -> tuple[list[Problem], str]:
    """The problems, and their grader: the one given, else the one that the file suggests."""
    if grader == "code" or (grader is None and _has_tests(table)):
        problems, suited = list(read_tasks(table, columns)), "code"
    elif (grader == "choice" or grader not in KINDS) and has_options(table):
        problems, suited = list(read_choices(table, columns)), "choice"
    else:
        problems = list(read_questions(table, columns))
        if grader is None or grader in KINDS:
            _refuse_alternatives(table, columns)
        suited = infer_grader([problem.gold for problem in problems if problem.gold])
        if table.delimiter in (";", "\t") and (grader or suited) == "numeric":
            problems = with_decimal_points(problems, table.delimiter)
    if grader is None and suited != "numeric" and any(problem.gold or suited == "code" for problem in problems):
        log.warning("%s will be graded as %r. Choose another with --grader.", table.path, suited)
    return problems, grader or suited


def report_guesswork(problems: list[Problem], grader: str) -> None:
    """Say what a model will have to guess, since it is given a problem's text alone."""
    if grader == "choice" and not any(re.search(r"\b[Bb2]\b", problem.text) for problem in problems):
        log.warning("The problems show the model no options. Put them in a column 'options', or in columns A, B, ...")
    if grader == "code" and (unnamed := [f"{p.where} ({name})" for p in problems if (name := _unnamed_function(p))]):
        log.warning(
            "%d problem(s) do not name the function that their tests call, so a model must guess it: %s. Name it in "
            "the problem's text.",
            len(unnamed),
            first_few(unnamed),
        )


def check_one_gold(table: Table, columns: Columns) -> None:
    """Stop where a second column could be the gold and disagrees, unless the user has chosen one."""
    column = gold_column(table, columns)
    if column and columns.gold is None and (doubt := rival_gold(table, column)):
        raise InputError(f"{doubt} Choose one with --gold-column.")


def _unnamed_function(problem: Problem) -> str | None:
    tests = str(problem.fields["test"])
    called = [] if re.search(r"\b(?:def|import) ", tests) else re.findall(r"(?<![\w.])([A-Za-z_]\w*)\(", tests)
    names = [name for name in called if not (keyword.iskeyword(name) or hasattr(builtins, name))]
    name = problem.fields.get("entry_point") or next(iter(names), None)
    return name if name and not re.search(rf"\b{re.escape(name)}\b", problem.text) else None


def _has_tests(table: Table) -> bool:
    column = find_column(table, TEST_NAMES)
    return bool(column and re.search(r"\bassert", cell_text(table.rows[0].values.get(column))))


def _refuse_alternatives(table: Table, columns: Columns) -> None:
    """A list of accepted answers would be compared as one text, and nothing would match it."""
    column = gold_column(table, columns)
    for row in table if column else ():
        gold = row.values.get(column or "")
        if isinstance(gold, dict) or (isinstance(gold, list) and len(gold) > 1 and isinstance(gold[0], str)):
            raise InputError(
                f"{table.where(row)}: the gold in {column!r} is a list or an object. Give one answer, or read it "
                "with a grader of your own: --grader file.py:function."
            )


def load_dataset(
    benchmark: str | None,
    data: Path | None = None,
    *,
    columns: Columns | None = None,
    instruction: str | None = None,
    grader: str | None = None,
    encoding: str | None = None,
    header: bool = True,
) -> Dataset:
    """Load a built-in `benchmark`, a local copy of one (both arguments), or the user's own `data`.

    `instruction` is the text itself. `encoding` and `header` describe `data`. What is skipped or inferred is logged
    as a warning.
    """
    columns = columns or Columns()
    if instruction is not None and not instruction.strip():
        raise InputError("The instruction is empty. Write one, or leave it out for the usual one.")
    if grader is not None:
        check_grader(grader)
        if named := split_kind(grader):  # so that `regrade` finds it from any folder
            grader = f"{named[0]}:{named[1]}"
    if benchmark is not None:
        known = find_benchmark(benchmark)
        if data is not None:
            table, columns = _read(data, columns, encoding, header)
            problems = list(known.read(known.split(table), columns))
            if known.read is read_questions:  # the others know their publisher's columns
                _check_columns(table, columns, problems, known.grader)
        elif known.generate:
            problems = list(known.generate())
        else:
            tables = (_read(fetch(known.name, download), columns, None, True)[0] for download in known.downloads)
            problems = [problem for table in tables for problem in known.read(known.split(table), columns)]
        name, kind = known.name, grader or known.grader
        leading = frozenset(problem.key for problem in problems if known.sampled_first(problem))
    elif data is not None:
        table, columns = _read(data, columns, encoding, header)
        problems, kind = read_own(table, columns, grader)
        _check_columns(table, columns, problems, kind)
        report_guesswork(problems, kind)
        name, leading = _own_name(data), frozenset()
    else:
        raise InputError(f"Say what to solve: --benchmark with one of {', '.join(BENCHMARKS)}, or --data FILE.")
    source = str(data or name)
    if not problems:
        raise InputError(f"{source} holds no problem of {name}. Check the file, or leave out --benchmark.")
    if needs_gold(kind):
        _require_golds(problems, source, expected=benchmark is not None or grader is not None)
    asked = (instruction or instruction_for(kind)).strip()
    return Dataset(name, asked, kind, distinct(problems, kind), source, leading, task_for(kind), encoding)


def _read(path: Path, columns: Columns, encoding: str | None, header: bool) -> tuple[Table, Columns]:
    """A file's rows of problems. With no header, one or two columns are the problem and its gold."""
    expect = [name for name in (columns.problem, columns.gold, columns.id, "puzzle", "output", "test") if name]
    table = with_joined(read_table(path, expect=expect, header=header, encoding=encoding), columns.problem)
    if not header and all(name.isdigit() or name == columns.problem for name in table.columns):
        free = [name for name in table.columns if name not in (columns.problem, columns.gold, columns.id)]
        missing = [part for part in ("problem", "gold") if getattr(columns, part) is None]
        if len(free) > len(missing) > 0:
            raise InputError(
                f"{path} has {len(table.columns)} columns and no header. Give --problem-column and --gold-column "
                "their numbers, counting from 1."
            )
        columns = replace(columns, **dict(zip(missing, free, strict=False)))
    text = find_column(table, PROBLEM_NAMES, columns.problem, flag="--problem-column")
    return without_summaries(table, text, find_column(table, ID_NAMES, columns.id, flag="--id-column")), columns


def _check_columns(table: Table, columns: Columns, problems: Sequence[Problem], kind: str) -> None:
    """Stop where the columns that were not taken cast doubt on the problems' text, or on their golds."""
    text_column = find_column(table, PROBLEM_NAMES, columns.problem) or "text"
    check_shown(problems, text_column, str(table.path), chosen=columns.problem is not None)
    if kind != "code":
        check_one_gold(table, columns)


def find_benchmark(name: str) -> Benchmark:
    """The built-in benchmark of that name. Letter case and hyphens do not count."""
    for known in BENCHMARKS.values():
        if plain_name(known.name) == plain_name(name):
            return known
    raise InputError(f"There is no benchmark {name!r}. Use {', '.join(BENCHMARKS)}, or --data alone for your own.")


def check_golds(dataset: Dataset, problems: Sequence[Problem]) -> None:
    """Give each gold to its own grader as the answer, and raise `InputError` if any fails.

    For code this runs the reference solutions, and a failure is a `GraderFault`. For a user's function it is a
    notice, since its gold may be a pattern or a rubric, and not an answer.
    """

    def fault(problem: Problem) -> str | None:
        try:
            found = gold_fault(dataset.grader, gold=problem.gold, problem=problem.text, fields=problem.fields)
        except GraderFault as error:
            raise GraderFault(f"{problem.where}: {error}") from None
        subject = "" if dataset.grader == "code" else f"the gold {shorten(problem.gold or '')} "
        return found and f"{problem.where}: {subject}{found}"

    if dataset.grader == "code":
        with ThreadPoolExecutor(PARALLEL) as threads:
            faults = list(filter(None, threads.map(fault, problems)))
        if faults:
            raise GraderFault(f"{len(faults)} of {len(problems)} problems cannot be graded. {first_few(faults)}.")
    elif faults := list(filter(None, map(fault, problems))):
        report = f"{len(faults)} of {len(problems)} golds fail the grader {dataset.grader!r}. {first_few(faults)}."
        if dataset.grader in KINDS:
            raise InputError(f"{report} Correct them, or choose another with --grader.")
        log.warning("%s Unless your golds are not answers, check them and the function.", report)


def _require_golds(problems: list[Problem], source: str, *, expected: bool) -> None:
    missing = [problem.where for problem in problems if problem.gold is None]
    way_out = "Call their column 'answer', or choose it with --gold-column."
    if len(missing) < len(problems):
        if missing:
            raise InputError(f"No gold at {first_few(missing)}. Fill it in, or remove the row.")
    elif expected:
        raise InputError(f"{source} has no golds to grade against. {way_out}")
    else:
        log.warning("%s has no golds, so completions will be stored ungraded. %s", source, way_out)


def _own_name(data: Path) -> str:
    """The file's stem, fit for a `key=value` filter, and never taken for the published benchmark of that name."""
    name = re.sub(r"[\s,=]+", "-", Path(data.name.removesuffix(".gz")).stem)
    return f"own-{name}" if name.lower() in BENCHMARKS else name
