"""Runs that are about to be made: each one's condition, data and problems."""

import platform
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any, Self

from agents.data import BENCHMARKS, Columns, Dataset, Problem, check_golds, load_dataset
from agents.data.problems import Shot
from agents.data.shots import first_shots, read_examples, train_split
from agents.experiments.files import read_instruction
from agents.experiments.graphs import solver_of
from agents.experiments.resolve import Resolver
from agents.experiments.spec import Data, Point, distinct
from agents.grading import check_grader
from agents.grading.kinds import grader_version
from agents.graph.condition import LiveCondition
from agents.graph.planners import ModelPlanner
from agents.graph.solver import Solver
from store import VERSION, InputError
from store.condition import Condition, record_of
from store.errors import unknown
from store.keys import problem_key
from store.location import user_path
from store.records import CHOSEN_BY, READ_WITH, NewRun, Origin
from store.splits import with_split
from store.stop_rules import ExportedRule
from store.writing import run_key

_READING = {"since", "until", "problem_column", "gold_column", "no_header"}  # what makes other data of one file
_LIBRARIES = ("torch", "transformers", "anthropic", "openai", "langgraph", "math-verify")


@dataclass(frozen=True, slots=True)
class Selection:
    """A dataset, and the problems to solve from it, in order."""

    dataset: Dataset
    problems: Sequence[Problem]
    own_instruction: bool = False
    # For a number of shots, and the file to take them from if there is one.
    shots: Callable[[int, str | None], tuple[Shot, ...]] | None = None
    read_with: Mapping[str, Any] = field(default_factory=dict)  # those of `_READING` that the user gave


@dataclass(frozen=True, slots=True, eq=False)
class PendingRun:
    """A run that has yet to be solved: its stored fields, its solver and its problems."""

    key: str  # the identity of its run
    run: NewRun
    solver: Solver
    dataset: Dataset
    problems: Sequence[Problem]
    solver_for: Callable[[Sequence[Problem]], Solver]  # for other problems of its data
    stop_rule: ExportedRule | None = None  # of the run that it repeats, if that one had a sequential test
    repeats: str | None = None  # the `arm_key` of the exported run that it repeats
    shard_of: Sequence[Problem] = ()  # all the run's problems, where `problems` are one shard of them

    @property
    def selected(self) -> Sequence[Problem]:
        """The problems of its run, in every shard."""
        return self.shard_of or self.problems

    @property
    def condition(self) -> LiveCondition:
        return self.solver.condition


def check_benchmark(name: str | None, data: Data) -> None:
    if name is None and data.data is None:
        raise InputError(
            f"Name an experiment, a --benchmark ({', '.join(BENCHMARKS)}) or your own problems with --data."
        )
    if name is not None and name not in BENCHMARKS and data.data is None:
        raise unknown("benchmark", name, BENCHMARKS)
    if data.grader:
        check_grader(data.grader)


def dataset_of(name: str | None, data: Data) -> Dataset:
    """The problems of a built-in benchmark, or of the user's file, which an experiment may have given a name."""
    instruction = read_instruction(data.instruction, data.encoding) if data.instruction else None
    columns = Columns(data.problem_column, data.gold_column, data.id_column)
    source = user_path(data.data) if isinstance(data.data, str) else data.data
    dataset = load_dataset(
        name if name in BENCHMARKS else None,
        source,
        split=data.split,
        columns=None if columns == Columns() else columns,
        instruction=instruction,
        grader=data.grader,
        encoding=data.encoding,
        header=not data.no_header,
        since=data.since,
        until=data.until,
    )
    if name and name not in BENCHMARKS:
        return replace(dataset, benchmark=with_split(name, data.split))
    return dataset


def load_selection(name: str | None, data: Data) -> Selection:
    """Load a benchmark or a data file, and take the problems to solve from it."""
    dataset = dataset_of(name, data)
    problems = dataset.sample(data.limit)
    check_golds(dataset, problems)
    shots = cache(partial(_shots, name, data, dataset))
    read_with = data.model_dump(mode="json", include=_READING, exclude_none=True)
    return Selection(dataset, problems, data.instruction is not None, shots, read_with)


def _shots(name: str | None, data: Data, dataset: Dataset, count: int, file: str | None) -> tuple[Shot, ...]:
    """The first problems of a file, or else of the train split."""
    known = BENCHMARKS.get(name or "")
    if file:
        columns = Columns(data.problem_column, data.gold_column, data.id_column)
        examples = read_examples(user_path(file), known, dataset.grader, columns, data.encoding, not data.no_header)
        return first_shots(examples, count, dataset.held_out, dataset.grader, file)
    if data.split == "train":
        train = dataset
    elif known and known.has_train_split:
        train = train_split(known, Path(dataset.source) if data.data else None)
    elif data.split and not known:
        train = dataset_of(name, data.model_copy(update={"split": "train"}))
    else:
        advice = "Give --shots-from FILE" + (", or --split test." if data.data and not known else ".")
        raise InputError(f"{dataset.benchmark} has no train split to take shots from. {advice}")
    return first_shots(train.problems, count, dataset.held_out, dataset.grader, train.source)


def _with_shots(selection: Selection, point: Point) -> Selection:
    """The selection with a point's shots. A train problem that is a shot is not asked, as its prompt would solve it."""
    if not point.shots:
        return selection
    load = selection.shots or partial(_shots, None, Data(), selection.dataset)
    shots = load(point.shots, point.shots_from)
    shown = {problem_key(shot.problem) for shot in shots}
    problems = [problem for problem in selection.problems if problem.key not in shown]
    if selection.problems and not problems:
        raise InputError(f"Every selected problem of {selection.dataset.benchmark} is a shot. Ask for fewer shots.")
    return replace(selection, dataset=replace(selection.dataset, shots=shots), problems=problems)


def make_run(resolver: Resolver, point: Point, selection: Selection, origin: Origin = "eval") -> PendingRun:
    """Resolve a point into a run, with its name, its key and its solver."""
    selection = _with_shots(selection, point)
    dataset = selection.dataset
    shots_from = Path(point.shots_from).stem if point.shots and point.shots_from else None
    point = point.model_copy(update={"shots_from": None})  # the shots count, and not their file's path
    solver_for = partial(solver_of, resolver, point, dataset, own_instruction=selection.own_instruction)
    solver, point, fields = solver_for(selection.problems)
    condition = solver.condition
    defaults = resolver.defaults(point)
    instruction = point.instruction and Path(point.instruction).stem
    labels = {"instruction": instruction, "shots_from": shots_from}
    if fields.get("plan_prompt") or fields.get("corruption_prompt"):
        labels["plan_template"] = resolver.plan_template(point)
    record = Condition(record_of({**fields, **labels}), defaults)
    provenance: dict[str, Any] = {
        "thinkfirst": VERSION,
        **_versions(),
        "paper_models": _paper_models(resolver, condition),
    }
    if aliases := resolver.catalog.aliases_of((record["planner"], record["executor"])):
        provenance["aliases"] = aliases
    if selection.read_with:
        provenance[READ_WITH] = selection.read_with
    if record.get("graph") and solver.graph.path != "unknown":
        provenance[CHOSEN_BY] = grader_version(dataset.grader)
    name = "/".join([dataset.benchmark, *record.name_parts, *dataset.name_parts])
    run = NewRun(name, origin, record, dataset.grader, defaults, (condition.seed,), provenance)
    key = run_key(dataset.benchmark, dataset.hash, record)
    return PendingRun(key, run, solver, dataset, selection.problems, lambda problems: solver_for(problems)[0])


def merged(pending_runs: Iterable[PendingRun]) -> list[PendingRun]:
    """Merge runs that have the same key, as when points differ only in a seed that greedy decoding ignores."""
    by_key: dict[str, PendingRun] = {}
    for pending_run in pending_runs:
        first = by_key.setdefault(pending_run.key, pending_run)
        by_key[pending_run.key] = replace(
            first, run=replace(first.run, seeds=distinct((*first.run.seeds, *pending_run.run.seeds)))
        )
    return list(by_key.values())


def named(pending_runs: Sequence[PendingRun], name: str) -> list[PendingRun]:
    """Give the user's name to a sole run; to several, the name followed by what tells each from the others."""
    if not name.strip() or name.isdecimal():
        raise InputError(f"--name {name!r} cannot be told from a run's id. Put a letter in it.")
    parts = [[pending_run.dataset.benchmark, *pending_run.run.condition.name_parts] for pending_run in pending_runs]
    common = set(parts[0]).intersection(*parts) if parts else set()
    names = ["/".join([name, *(part for part in own if part not in common)]) for own in parts]
    return [
        replace(pending_run, run=replace(pending_run.run, name=own))
        for pending_run, own in zip(pending_runs, names, strict=True)
    ]


def grouped_by_executor(pending_runs: Sequence[PendingRun]) -> list[PendingRun]:
    """The same order, but with each executor's runs together, so that its weights load once."""
    executors = distinct(pending_run.condition.executor for pending_run in pending_runs)
    return sorted(pending_runs, key=lambda pending_run: executors.index(pending_run.condition.executor))


def _paper_models(resolver: Resolver, condition: LiveCondition) -> dict[str, str]:
    """The paper's model that each role is, or stands in for."""
    planner = condition.planning.planner
    executor = resolver.catalog.defaults(condition.executor_name)
    found = {"executor": executor.paper_executor}
    if isinstance(planner, ModelPlanner):
        found["planner"] = resolver.catalog.defaults(
            condition.executor_name if planner.name == "self" else planner.name
        ).paper_model
    return {role: model for role, model in found.items() if model}


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{library: metadata.version(library) for library in _LIBRARIES}}


@dataclass(frozen=True, slots=True)
class Shard:
    """Every `of`-th problem of each run, starting at the `number`-th. Raising the limit moves none of them."""

    number: int
    of: int

    @classmethod
    def parse(cls, text: object) -> Self:
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", str(text))
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise InputError(f"--shard must be I/N with I from 1 to N, as in 1/8 to 8/8, not {text!r:.40}.")
        return cls(int(match[1]), int(match[2]))

    def share(self, pending_run: PendingRun) -> PendingRun:
        """Cut a run that was resolved whole, so that its identity and its mismatched plans are the whole run's."""
        if pending_run.stop_rule:
            raise InputError(
                f"{pending_run.run.name} was part of a sequential test, which shards cannot repeat. Leave out --shard."
            )
        return replace(
            pending_run, problems=pending_run.problems[self.number - 1 :: self.of], shard_of=pending_run.problems
        )
