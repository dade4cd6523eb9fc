"""What every reader of another tool's files returns, with problems laid out as our own are, so that they pair."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from agents.data import Benchmark, Columns, Problem, find_benchmark
from agents.data.choices import has_options, read_choices
from agents.data.loading import read_own
from agents.data.rows import read_questions
from agents.data.tables import Row, Table
from store import InputError

DEFAULT_BENCHMARK = "imported"  # where a file names none: one name for all, so that two such files pair
GIVEN = "given"  # in place of a grader: the file's own scores


@dataclass(frozen=True, slots=True)
class Options:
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
    """One problem, and what a model made of it."""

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


_log = logging.getLogger(__name__)


def built_in(name: str | None) -> Benchmark | None:
    """The benchmark of that name, however it is spelled. Any other name is only a label."""
    try:
        return find_benchmark(name) if name else None
    except InputError:
        return None


def named_grader(options: Options) -> str | None:
    """The grader that the user asked for, by name or through a built-in benchmark."""
    known = built_in(options.benchmark)
    kind = options.grader or (known.grader if known else None)
    return None if kind == GIVEN else kind


def lay_out(
    table: Table, columns: Columns, benchmark: str | None, grader: str | None, *, graded: bool
) -> tuple[list[Problem], str | None]:
    """A problem for each row; and if they are to be `graded`, the grader given or else the one that suits them."""
    known = built_in(benchmark)
    if known and (problems := _as_published(known, table, columns)):
        return problems, (grader or known.grader) if graded else None
    if graded:
        return read_own(table, columns, grader)
    return list((read_choices if has_options(table) else read_questions)(table, columns)), None


def with_problems(
    path: Path,
    samples: Sequence[ForeignTrace],
    records: Sequence[dict[str, Any]],
    columns: Columns,
    benchmark: str,
    options: Options,
) -> tuple[list[ForeignTrace], str | None]:
    """A harness's samples with the problem that each one's record holds, and their grader (None: scores as given)."""
    grader = named_grader(options)
    if grader and not any(sample.completion is not None for sample in samples):
        if options.grader:
            raise InputError(f"{path} holds no generated text to grade. Leave out --grader to take its own scores.")
        grader = None
    names = tuple(dict.fromkeys(name for record in records for name in record))
    table = Table(path, names, tuple(Row(at, record) for at, record in enumerate(records, 1)), "sample")
    try:
        problems, grader = lay_out(table, columns, benchmark, grader, graded=grader is not None)
    except InputError as error:
        # Its advice is about flags that are for tables.
        cause = re.split(r"\. (?=[A-Z])", str(error))[0]
        if grader:
            raise InputError(f"{cause}. Take the file's own scores with --grader {GIVEN}.") from None
        _log.warning("%s. These problems are stored without their text, and pair by id.", cause)
        return [replace(sample, fields=record) for sample, record in zip(samples, records, strict=True)], None
    return [
        replace(sample, text=problem.text, gold=problem.gold or sample.gold, fields=problem.fields)
        for sample, problem in zip(samples, problems, strict=True)
    ], grader


def _as_published(known: Benchmark, table: Table, columns: Columns) -> list[Problem] | None:
    """None unless the rows are in the publisher's layout. Results often hold each problem already laid out."""
    try:
        problems = list(known.read(table, columns))
    except InputError:
        return None
    if len(problems) != len(table):
        return None
    cell = str(table.rows[0].values.get(columns.problem or "") or "").strip()
    lead_in = problems[0].text.removesuffix(cell)
    return None if cell and lead_in and cell.startswith(lead_in) else problems
