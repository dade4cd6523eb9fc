"""From a benchmark's name or a user's file to a dataset, and the check of its golds."""

import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from agents.benchmarks.benchmark import Benchmark
from agents.benchmarks.builtin import BENCHMARKS
from agents.benchmarks.download import fetch
from agents.benchmarks.instructions import instruction_for, task_for
from agents.benchmarks.own import check_one_gold, read_own, report_guesswork
from agents.benchmarks.problems import Columns, Dataset, Problem, distinct, first_few
from agents.benchmarks.rows import read_questions
from agents.benchmarks.unshown import check_shown
from agents.grading import KINDS, GraderFault, check_grader, gold_fault, needs_gold
from agents.grading.custom import split_kind
from agents.grading.workers import PARALLEL
from agents.tables import ID_NAMES, PROBLEM_NAMES, Table, find_column, read_table
from agents.tables.columns import plain_name, with_joined
from agents.tables.summaries import without_summaries
from agents.tables.table import shorten
from store import InputError

log = logging.getLogger(__name__)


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
