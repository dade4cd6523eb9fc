"""Loading a dataset from a benchmark's name or a user's file, and checking its golds."""

import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from pathlib import Path

from agents.data.benchmark import Benchmark, cached_file, fetch, file_beside
from agents.data.builtin import BENCHMARKS
from agents.data.in_memory import RowsInMemory, grader_of
from agents.data.instructions import instruction_for, task_for
from agents.data.livecodebench import LIVECODEBENCH, read_livecodebench
from agents.data.own_files import check_unused_columns, read_own_problems, warn_of_missing_details
from agents.data.problems import Columns, Dataset, first_few, without_repeats
from agents.data.rows import read_questions
from agents.data.splits import (
    benchmark_split,
    check_own_split,
    check_split,
    of_split,
    split_of_copy,
    splits_by_key,
    without_tests,
)
from agents.data.tables import ID_NAMES, PROBLEM_NAMES, DataTable, find_column, read_table
from agents.data.tables.summaries import without_summaries
from agents.data.tables.table import plain_name, with_joined_columns
from agents.grading import KINDS, GraderFault, check_grader, gold_fault, needs_gold
from agents.grading.custom import split_kind
from agents.grading.workers import PARALLEL
from store import InputError
from store.display import shorten
from store.records import Problem
from store.splits import Split, with_split

log = logging.getLogger(__name__)


def load_dataset(
    benchmark: str | None,
    data: Path | RowsInMemory | None = None,
    *,
    split: Split | None = None,
    columns: Columns | None = None,
    instruction: str | None = None,
    grader: str | None = None,
    encoding: str | None = None,
    header: bool = True,
    since: date | None = None,
    until: date | None = None,
) -> Dataset:
    """Load a built-in `benchmark`, a local copy of one (both arguments), or the user's own `data`.

    Without `split`, that is a benchmark's test split or a whole file. `instruction` is the text itself. `encoding` and
    `header` describe `data`. `since` and `until` bound the dates of LiveCodeBench's contests. What is skipped or
    inferred is logged as a warning.
    """
    columns = columns or Columns()
    path = data.path if isinstance(data, RowsInMemory) else data
    if instruction is not None and not instruction.strip():
        raise InputError("The instruction is empty. Write one, or leave it out for the usual one.")
    if grader is not None:
        check_grader(grader)
        if named := split_kind(grader):  # so that `regrade` finds it from any folder
            grader = f"{named[0]}:{named[1]}"
    if benchmark is not None:
        check_split(find_benchmark(benchmark), split, path)
    taken_from = data.split if isinstance(data, RowsInMemory) else None
    if split and taken_from and split != taken_from:
        raise InputError(f"data holds {taken_from} problems, so it is not the {split} split. Leave out split=.")
    sampled_first: frozenset[str] = frozenset()
    held_out: set[str] = set()
    if benchmark is not None and find_benchmark(benchmark) is LIVECODEBENCH and not isinstance(data, RowsInMemory):
        if columns != Columns() or not header:
            raise InputError("livecodebench is read by its publisher's fields. Leave out the flags for columns.")
        problems = read_livecodebench(data, since, until, encoding)
        name, kind = LIVECODEBENCH.name, grader or LIVECODEBENCH.grader
    elif since or until:
        raise InputError(f"--since and --until are for livecodebench, and {benchmark or path} has no contest dates.")
    elif benchmark is not None:
        known = find_benchmark(benchmark)
        problems = benchmark_problems(known, split or "test", data, columns, encoding, header)
        name, kind = with_split(known.name, None if split == "test" else split), grader or known.grader
        if split:
            held_out = set() if split == "test" else known_test_keys(known, path)
            problems = benchmark_split(known, split, problems, held_out)
        elif path and known.has_train_split and (home := taken_from or split_of_copy(known, path)) and home != "test":
            # A whole train file is neither the test split nor, with its validation part, the train split.
            name = with_split(f"{known.name}-whole", home)
            problems = without_tests(known, home, problems, known_test_keys(known, path))
            log.warning("%s holds %s problems, so its runs are stored as %s. See --split.", path, home, name)
        sampled_first = frozenset(problem.key for problem in problems if known.sampled_first(problem))
    elif data is not None and path is not None:
        in_file, kind = _own_problems(data, columns, grader, encoding, header)
        problems = in_file
        if split:
            check_own_split(path, split)
            problems = of_split(in_file, split)
            held_out = {key for key, home in splits_by_key(in_file).items() if home != "train"}
        name = with_split(_name_from_file(path), split)
    else:
        raise InputError(f"Say what to solve: --benchmark with one of {', '.join(BENCHMARKS)}, or --data FILE.")
    source = str(path or name)
    if split and not problems:
        advice = "Give the file that holds it." if benchmark else "Mark some in a column 'split', or leave out --split."
        raise InputError(f"{source} holds no problem of the {split} split. {advice}")
    if not problems:
        raise InputError(f"{source} holds no problem of {name}. Check the file, or leave out --benchmark.")
    if needs_gold(kind):
        _require_golds(problems, source, expected=benchmark is not None or grader is not None)
    if split != "train":
        held_out |= {problem.key for problem in problems}
    return Dataset(
        benchmark=name,
        instruction=(instruction or instruction_for(kind)).strip(),
        grader=kind,
        problems=without_repeats(problems, kind),
        source=source,
        sampled_first=sampled_first,
        task=task_for(kind),
        encoding=encoding,
        held_out=frozenset(held_out),
        name_parts=tuple(f"{word}-{day}" for word, day in (("since", since), ("until", until)) if day),
    )


def _own_problems(
    data: Path | RowsInMemory, columns: Columns, grader: str | None, encoding: str | None, header: bool
) -> tuple[list[Problem], str]:
    """The user's own problems, and their grader."""
    if isinstance(data, RowsInMemory) and data.problems:
        return data.problems, grader or grader_of(data.problems)
    table, columns = read_rows(data, columns, encoding, header)
    problems, kind = read_own_problems(table, columns, grader)
    check_unused_columns(table, columns, problems, kind)
    warn_of_missing_details(problems, kind)
    return problems, kind


def known_test_keys(benchmark: Benchmark, data: Path | None) -> set[str]:
    """The keys of the published test problems. With a local copy nothing is downloaded, so there may be none."""
    if benchmark.generate and data:
        return {problem.key for problem in benchmark.generate("test")}
    files = []
    for download in benchmark.test_only_files if benchmark.has_train_split else ():
        if data is None:
            files.append(fetch(benchmark.name, download))
        elif file := cached_file(benchmark.name, download) or file_beside(data, download):
            files.append(file)
    return {problem.key for file in files for problem in benchmark_problems(benchmark, "test", file, Columns())}


def benchmark_problems(
    benchmark: Benchmark,
    split: Split,
    data: Path | RowsInMemory | None,
    columns: Columns,
    encoding: str | None = None,
    header: bool = True,
) -> list[Problem]:
    """The problems in the file of a benchmark's split: the local copy `data`, else generated or downloaded."""
    if isinstance(data, RowsInMemory) and data.problems:
        return data.problems
    if data is not None:
        table, columns = read_rows(data, columns, encoding, header)
        rows = benchmark.rows_of(table, split)
        if not rows:
            return []
        problems = list(benchmark.read(rows, columns))
        if benchmark.read is read_questions:  # the other readers know their publisher's columns
            check_unused_columns(table, columns, problems, benchmark.grader)
        return problems
    if benchmark.generate:
        return list(benchmark.generate(split))
    problems = []
    for download in benchmark.files_of(split):
        table, _ = read_rows(fetch(benchmark.name, download), columns, encoding=None, header=True)
        problems.extend(benchmark.read(benchmark.rows_of(table, split), columns))
    return problems


def read_rows(
    data: Path | RowsInMemory, columns: Columns, encoding: str | None, header: bool
) -> tuple[DataTable, Columns]:
    """Return a file's rows without its totals, and the columns to read, which a file with no header settles."""
    expect = [name for name in (columns.problem, columns.gold, columns.id, "puzzle", "output", "test") if name]
    table = (
        data.table()
        if isinstance(data, RowsInMemory)
        else read_table(data, expect=expect, header=header, encoding=encoding)
    )
    table = with_joined_columns(table, columns.problem)
    if not header and all(name.isdigit() or name == columns.problem for name in table.columns):
        columns = _columns_by_position(table, columns)
    text_column = find_column(table, PROBLEM_NAMES, columns.problem, flag="--problem-column")
    id_column = find_column(table, ID_NAMES, columns.id, flag="--id-column")
    return without_summaries(table, text_column, id_column), columns


def _columns_by_position(table: DataTable, columns: Columns) -> Columns:
    """In a file with no header, take the columns that no flag names as the problem and then its gold."""
    unnamed = [name for name in table.columns if name not in (columns.problem, columns.gold, columns.id)]
    wanted = [part for part in ("problem", "gold") if getattr(columns, part) is None]
    if wanted and len(unnamed) > len(wanted):
        raise InputError(
            f"{table.path} has {len(table.columns)} columns and no header. Give --problem-column and --gold-column "
            "their numbers, counting from 1."
        )
    return replace(columns, **dict(zip(wanted, unnamed, strict=False)))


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
        if not found:
            return None
        if dataset.grader == "code":
            return f"{problem.where}: {found}"
        return f"{problem.where}: the gold {shorten(problem.gold or '')} {found}"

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
    """Refuse a file in which some golds are missing. A file with none is refused only if golds are `expected`."""
    missing = [problem.where for problem in problems if problem.gold is None]
    advice = "Call their column 'answer', or choose it with --gold-column."
    if not missing:
        return
    if len(missing) < len(problems):
        raise InputError(f"No gold at {first_few(missing)}. Fill it in, or remove the row.")
    if expected:
        raise InputError(f"{source} has no golds to grade against. {advice}")
    log.warning("%s has no golds, so completions will be stored ungraded. %s", source, advice)


def _name_from_file(data: Path) -> str:
    """A dataset's name from its file's. It can stand in a `key=value` filter, and is never a built-in name."""
    name = re.sub(r"[\s,=]+", "-", Path(data.name.removesuffix(".gz")).stem)
    return f"own-{name}" if name.lower() in BENCHMARKS else name
