"""What the readers of other tools' files share: their options, what they return, and how they read problems.

Problems are laid out exactly as our own are, so that an imported run pairs with a run of ours.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agents.data import Benchmark, Columns, Problem, find_benchmark
from agents.data.choices import has_options, read_choices
from agents.data.own_files import read_own_problems
from agents.data.rows import read_questions
from agents.data.tables import DataTable, Row
from agents.data.tables.table import listed
from store import InputError

DEFAULT_BENCHMARK = "imported"  # where a file names none: one name for all, so that two such files pair
GIVEN = "given"  # in place of a grader: the file's own scores

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ImportOptions:
    """What the user said about the files. Whatever is None is found in them, or stays unknown."""

    name: str | None = None
    benchmark: str | None = None
    grader: str | None = None
    condition: Mapping[str, Any] = field(default_factory=dict)  # overrules what the files say
    columns: Mapping[str, str] = field(default_factory=dict)  # a table's, by part: problem, gold, id, completion...
    metric: str | None = None  # lm-eval's metric, or Inspect's scorer
    filter: str | None = None  # lm-eval's
    allow_unsandboxed: bool = False
    encoding: str | None = None
    header: bool = True  # a table's


@dataclass(frozen=True, slots=True)
class ForeignTrace:
    """One sample in another tool's file: a problem, and a model's result on it."""

    where: str = field(compare=False)  # its place in its file, for messages
    id: str | None = None
    text: str | None = None
    gold: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)
    plan: str | None = None
    completion: str | None = None
    call: Mapping[str, Any] = field(default_factory=dict)  # what else is known of the `Generation`
    score: float | None = None  # the file's own, from 0 to 1
    answer: str | None = None  # as the file's scorer read it
    error: str | None = None


@dataclass(frozen=True, slots=True)
class ForeignRun:
    """Traces that share a benchmark and a condition. Several that share both are shards of one run."""

    path: str
    benchmark: str
    condition: Mapping[str, Any]
    samples: list[ForeignTrace]
    grader: str | None  # None: the samples' own scores are taken as given
    scorer: str | None = None  # what gave those scores
    provenance: Mapping[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class Imported:
    """What an import did to one run."""

    run_id: int
    new: bool
    traces: int = 0  # added


def find_built_in(name: str | None) -> Benchmark | None:
    """The benchmark of that name, however it is spelled. Any other name is only a label."""
    try:
        return find_benchmark(name) if name else None
    except InputError:
        return None


def named_grader(options: ImportOptions) -> str | None:
    """The grader that the user asked for, by name or through a built-in benchmark."""
    known = find_built_in(options.benchmark)
    kind = options.grader or (known.grader if known else None)
    return None if kind == GIVEN else kind


def choose(path: Path, what: str, found: Sequence[str], asked: str | None, flag: str) -> str | None:
    """The filter, metric or scorer that was asked for; else a file's first, with a notice if it has others."""
    if asked is not None and asked not in found:
        has = f"It has {listed(found)}" if found else f"It names none: leave out {flag}"
        raise InputError(f"{path} has no {what} {asked!r}. {has}.")
    if asked is None and len(found) > 1:
        log.warning("%s has several %ss (%s): took %r. %s chooses another.", path, what, listed(found), found[0], flag)
    return asked or next(iter(found), None)


def read_problems(
    table: DataTable, columns: Columns, benchmark: str | None, grader: str | None, *, graded: bool
) -> tuple[list[Problem], str | None]:
    """Return a problem for each row, and the grader: the one given or the one that suits them, if `graded`."""
    known = find_built_in(benchmark)
    if known and (problems := _as_published(known, table, columns)):
        return problems, (grader or known.grader) if graded else None
    if graded:
        return read_own_problems(table, columns, grader)
    reader = read_choices if has_options(table) else read_questions
    return list(reader(table, columns)), None


def add_problems(
    path: Path,
    samples: Sequence[ForeignTrace],
    records: Sequence[dict[str, Any]],
    columns: Columns,
    benchmark: str,
    options: ImportOptions,
) -> tuple[list[ForeignTrace], str | None]:
    """Fill in each sample's problem from its record. Also return the grader, or None to keep the file's scores."""
    grader = named_grader(options)
    if grader and not any(sample.completion is not None for sample in samples):
        if options.grader:
            raise InputError(f"{path} holds no generated text to grade. Leave out --grader to take its own scores.")
        grader = None
    names = tuple(dict.fromkeys(name for record in records for name in record))
    table = DataTable(path, names, tuple(Row(at, record) for at, record in enumerate(records, 1)), "sample")
    try:
        problems, grader = read_problems(table, columns, benchmark, grader, graded=grader is not None)
    except InputError as error:
        # Its advice is about flags that are for tables.
        cause = re.split(r"\. (?=[A-Z])", str(error))[0]
        if grader:
            raise InputError(f"{cause}. Take the file's own scores with --grader {GIVEN}.") from None
        log.warning("%s. These problems are stored without their text, and pair by id.", cause)
        return [replace(sample, fields=record) for sample, record in zip(samples, records, strict=True)], None
    return [
        replace(sample, text=problem.text, gold=problem.gold or sample.gold, fields=problem.fields)
        for sample, problem in zip(samples, problems, strict=True)
    ], grader


def _as_published(known: Benchmark, table: DataTable, columns: Columns) -> list[Problem] | None:
    """Read the rows with a built-in benchmark's reader. None unless they are in its publisher's layout."""
    try:
        problems = list(known.read(table, columns))
    except InputError:
        return None
    if len(problems) != len(table):
        return None
    # Results often hold each problem already laid out, and the reader would then add its opening words again.
    cell = str(table.rows[0].get(columns.problem) or "").strip()
    opening = problems[0].text.removesuffix(cell)
    if cell and opening and cell.startswith(opening):
        return None
    return problems
