"""What every reader of another tool's files returns, and what it is told."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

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
