"""From a point of a grid to its graph, and to the conditions that the graph runs."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from agents.data import Dataset, Problem
from agents.experiments.resolve import Resolver
from agents.experiments.spec import Point, changes_of, options_of
from agents.graph.builtin import KINDS, graph_type
from agents.graph.condition import LiveCondition
from agents.graph.graph import Graph, GraphSettings
from agents.graph.own import OwnGraph
from agents.graph.solver import Solver
from agents.graph.tools import Changes
from agents.models.protocol import Prompt, Request, Sampling, TextModel
from agents.plugins import Plugin, is_code
from store.errors import unknown
from store.settings import DEFAULTS, FLAGS, OFF, SEEDS, SINGLE, names_in

if TYPE_CHECKING:
    from executor import Decoding

GRAPH_FLAGS = tuple(name for name in names_in("graph") if name != "graph")
_STORED_AS_TEXT = ("template", "instruction")  # a file counts by its text, not its path
_log = logging.getLogger(__name__)


def graph_of(resolver: Resolver, point: Point, instead: str | None = None, *, look_up: bool = False) -> Graph:
    """A point's graph. None of the user's code is run, and no model is looked up unless that is asked for."""
    kind, table = (instead, {}) if instead else _kind_and_table(resolver, point)
    if is_code(kind):
        return OwnGraph(resolver.plugin(kind))
    made = graph_type(kind)
    flags = {name: getattr(point, name) for name in GRAPH_FLAGS if name in made.options_type.model_fields}
    options = options_of(kind, {**table, **{name: value for name, value in flags.items() if value is not None}}, "")

    def decoding(changes: Changes) -> Sampling | Decoding:
        changed = varied(resolver, point, changes)
        return resolver.settings(changed, resolver.executor_name(changed), look_up)

    seed, plan_seed = (_seed(point, name) for name in SEEDS)
    named = point.planner is not None
    corrupted = point.corrupt is not None
    return made(options, GraphSettings(resolver.planner_name(point), named, corrupted, seed, plan_seed, decoding))


def varied(resolver: Resolver, point: Point, changes: Changes) -> Point:
    """A point with some settings changed. Plans that were given for it go with it."""
    changed = point.model_copy(update=changes_of(changes, "")) if changes else point
    given = resolver.given_plans(point)
    if given and changed.planner == given.name:
        return changed.model_copy(update={"planner": point.planner})
    return changed


def points_of(resolver: Resolver, point: Point) -> list[Point]:
    """The points that a point's graph is known to run."""
    graph = graph_of(resolver, point)
    return [varied(resolver, point, changes) for changes in (*graph.parts, *graph.checks)]


def code_of(resolver: Resolver, point: Point) -> Iterator[Plugin]:
    """The user's code that a point runs, its grader aside."""
    values = [_kind_and_table(resolver, point)[0]]
    for each in points_of(resolver, point):
        values.append(each.order)
        if resolver.planner_name(each) != OFF:
            values += [each.corrupt] if resolver.given_plans(each) else [each.planner, each.corrupt]
    return (resolver.plugin(value) for value in values if is_code(value))


class RunConditions:
    """The conditions of one run: its own, and any that its graph asks for by changing settings.

    A user's graph can get at this object, so it keeps the problems without their golds.
    """

    def __init__(
        self, resolver: Resolver, point: Point, dataset: Dataset, problems: Sequence[Problem], own_instruction: bool
    ) -> None:
        self.benchmark = dataset.benchmark
        self.grader = dataset.grader
        self._resolver = resolver
        self._point = point
        self._own_instruction = own_instruction
        redacts = (corruption := resolver.corruption(point)) and corruption.needs_gold
        self._data = (dataset, problems) if redacts else resolver.without_golds(dataset, problems)
        self._known: dict[Point, LiveCondition] = {}
        self._own: LiveCondition | None = None

    def solver(self, graph: Graph, recorded: LiveCondition) -> Solver:
        return Solver(graph, recorded, self.benchmark, self.grader, self.condition, self.question)

    def condition(self, changes: Changes) -> LiveCondition:
        if changes:
            return self.resolve(changes, *self._data)
        self._own = self._own or self.resolve({}, *self._data)
        return self._own

    def resolve(self, changes: Changes, dataset: Dataset, problems: Sequence[Problem]) -> LiveCondition:
        resolver = self._resolver
        point = varied(self._resolver, self._point, changes)
        if point not in self._known:
            if changes:
                resolver.check(point)
            self._known[point] = resolver.condition(point, dataset, problems, own_instruction=self._own_instruction)
        return self._known[point]

    def question(self, name: str, prompt: Prompt, seed: int, settings: Changes) -> tuple[TextModel, Request]:
        """The model and request for ``Tools.ask``. A diffusion canvas is rounded up to whole blocks, then cut."""
        resolver = self._resolver
        name = resolver.executor_name(self._point) if name == "self" else resolver.catalog.canonical(name)
        keys = {"gen_length" if key in ("max_tokens", "budget") else key: value for key, value in settings.items()}
        if unknown_keys := keys.keys() - set(names_in("decoding")):
            key = min(unknown_keys)
            raise unknown("setting of ask", key, ["max_tokens", "system", "seed", *names_in("decoding")])
        model = resolver.model_or_placeholder(self._point, name)
        point = varied(resolver, Point(), keys)
        if not (model.diffusion and isinstance(limit := point.gen_length, int)):
            return model, Request(prompt, resolver.settings(point, name), seed)
        block = point.block_length or resolver.settings(Point(), name).resolved()["block_length"]
        canvas = varied(resolver, point, {"gen_length": -(-limit // block) * block})
        return model, Request(prompt, resolver.settings(canvas, name), seed, keep_tokens=limit)


def solver_of(
    resolver: Resolver, point: Point, dataset: Dataset, problems: Sequence[Problem], *, own_instruction: bool = False
) -> tuple[Solver, Point, dict[str, Any]]:
    """A point's solver, the point that its run is known by, and that run's condition as it is stored."""
    graph = graph_of(resolver, point, look_up=True)
    conditions = RunConditions(resolver, point, dataset, problems, own_instruction)
    parts = [conditions.resolve(changes, dataset, problems) for changes in (*graph.parts, *graph.checks)]
    kind = _kind_and_table(resolver, point)[0]
    if kind == SINGLE:
        return conditions.solver(graph, parts[0]), point, parts[0].record()
    records = [part.record() for part in parts]
    all_alike = all(record == records[0] for record in records[: len(graph.parts)])
    if all_alike and graph.path != "unknown" and not graph.starts_from_canvas:
        if len(graph.parts) > 1:
            _log.warning(
                "With the planner %s, every solution of %s would be the same, so it runs as the single graph. Give it "
                "a planner, a --temperature, or settings of its own in [graphs.NAME].",
                *(records[0]["planner"], point.graph),
            )
        only = varied(resolver, point, graph.parts[0])
        conditions = RunConditions(resolver, only, dataset, problems, own_instruction)
        return conditions.solver(graph_of(resolver, only, SINGLE), parts[0]), only, records[0]
    lead = _recorded_changes(resolver, point, graph.parts)
    condition = conditions.resolve(lead, dataset, problems)
    record = condition.record()
    return (
        conditions.solver(graph, condition),
        varied(resolver, point, lead),
        record | _graph_record(resolver, point, graph, record, records),
    )


def _kind_and_table(resolver: Resolver, point: Point) -> tuple[Any, Mapping[str, Any]]:
    tables = resolver.experiment.graphs
    table = dict(tables.get(point.graph, {}))
    kind = table.pop("kind", point.graph or SINGLE)
    if kind not in KINDS and not is_code(kind):
        raise unknown("graph", kind, [*KINDS, *tables, "FILE.py:NAME"])
    return kind, table


def _recorded_changes(resolver: Resolver, point: Point, parts: Sequence[Changes]) -> Changes:
    """The changes that give a run its recorded planner: its own if a step uses it, else the last one used."""
    planners = [resolver.planner_name(varied(resolver, point, changes)) for changes in parts]
    planning = [changes for changes, planner in zip(parts, planners, strict=True) if planner != OFF]
    if resolver.planner_name(point) in planners and (resolver.planner_name(point) != OFF or not planning):
        return {}
    last = planning[-1] if planning else {"planner": OFF}
    return {key: value for key, value in last.items() if FLAGS[key].group == "plan" and key not in SEEDS}


def _graph_record(
    resolver: Resolver, point: Point, graph: Graph, record: Mapping[str, Any], parts: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """The fields that a graph adds to its run's record. ``parts`` holds the record of each of its parts."""
    options = {name: value for name, value in graph.options if value is not None}
    flags = {name: options.pop(name, None) for name in GRAPH_FLAGS}
    settings = {"kind": _stored_value(resolver, _kind_and_table(resolver, point)[0]), **options}

    # What each part changes is written into its table, if it has one and a flag can say it. The rest is "resolved".
    differences = [_differences(part, record) for part in parts]
    lists_of_tables = [name for name, value in options.items() if isinstance(value, list)]
    for name in lists_of_tables:
        settings[name] = []
        for at, table in enumerate(options[name][: len(parts)]):
            as_flags, differences[at] = _split_off_flags(differences[at])
            stated = {key: _stored_value(resolver, value) for key, value in table.items() if key not in _STORED_AS_TEXT}
            settings[name].append(_unused_by(parts[at], record) | as_flags | stated)
    if any(differences):
        settings["resolved"] = differences if lists_of_tables else [each for each in differences if each]

    seeds = [name for name in SEEDS if any(part[name] is not None for part in parts)]
    if isinstance(graph, OwnGraph):  # its calls may draw on the seed, and use settings that the run's own do not
        settings |= {"fingerprint": graph.code.digest, "given": _unrecorded(resolver, point, record) or None}
        seeds.append("seed")
    return {
        **{name: _seed(point, name) for name in seeds},
        "graph": resolver.experiment.graph_names.get(point.graph) or _stored_value(resolver, point.graph),
        **flags,
        "graph_settings": {key: value for key, value in settings.items() if value is not None},
    }


def _differences(part: Mapping[str, Any], record: Mapping[str, Any]) -> dict[str, Any]:
    """The fields in which a part differs from its run, its seeds aside."""
    return {key: value for key, value in part.items() if key not in SEEDS and value not in (None, record.get(key))}


def _split_off_flags(fields: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields that a flag can set, by their keys in an experiment file, and the other fields."""
    others = dict(fields)
    if "max_tokens" in others:
        others["gen_length"] = others.pop("max_tokens")
    flags = {key: others.pop(row.name) for key, row in FLAGS.items() if row.name in others}
    return flags, others


def _unused_by(part: Mapping[str, Any], record: Mapping[str, Any]) -> dict[str, Any]:
    """The run's settings that a part lacks, each turned off or unset, since the part's model might refuse it."""
    unused = {}
    for row in FLAGS.values():
        if row.name in SEEDS or (row.group == "plan" and not row.used_by(part)):
            continue
        if record.get(row.name) is not None and part.get(row.name) is None:
            unused[row.key] = OFF if row.can_be_off and row.used_by(part) else None
    return unused


def _unrecorded(resolver: Resolver, point: Point, record: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that were given for a point, and that its run's record leaves out."""
    given = {}
    for key, row in FLAGS.items():
        if row.group == "graph" or key in ("seed", "instruction"):
            continue
        value = getattr(point, key)
        if value not in (None, OFF) and record.get(row.name) is None:
            given[key] = _stored_value(resolver, value)
    return given


def _stored_value(resolver: Resolver, value: Any) -> Any:
    """A setting's value as it is stored. The user's code goes by its name, without its folder."""
    return resolver.plugin(value).name if is_code(value) else value


def _seed(point: Point, name: str) -> int:
    seed: int = DEFAULTS[name] if getattr(point, name) is None else getattr(point, name)
    return seed
