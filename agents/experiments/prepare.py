"""From an experiment and its flags to the points to run, and the problems of each."""

import logging
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from agents.data import BENCHMARKS
from agents.experiments.files import Experiment, load_experiment
from agents.experiments.graphs import GRAPH_FLAGS, code_of, graph_of, points_of
from agents.experiments.imported_plans import NO_PLANS, SuppliedPlans
from agents.experiments.pending import Selection, check_benchmark, load_selection
from agents.experiments.resolve import Resolver
from agents.experiments.spec import AXES, Data, Grid, Point, distinct
from agents.importers.exports import ExportedRun
from agents.models.catalog import Catalog
from agents.plugins import Plugin, is_code, is_dry_run
from executor import Decoding
from store import InputError
from store.database import Database
from store.declarations import Declaration
from store.errors import unknown
from store.settings import FLAGS, SINGLE, names_in
from store.stop_rules import ExportedRule

MAX_POINTS = 10_000
_NO_MODEL = ("none", "self")
_LISTED = 12  # skipped conditions named for each reason; --dry-run lists them all
_log = logging.getLogger(__name__)


def expand(
    grids: Sequence[Grid], overrides: Mapping[str, Grid], flags: Grid, is_diffusion: Callable[[str], bool]
) -> list[Point]:
    """Every point once, in the file's order. A flag replaces its axis, keeping the experiment's shape where it can."""
    changed = [
        _flagged(grid, flags, is_diffusion) for grid in _for_benchmarks(grids, overrides, flags.get("benchmark"))
    ]
    size = sum(math.prod(map(len, grid.values())) for grid in changed)
    if size > MAX_POINTS:
        raise InputError(f"The grid has {size:,} points, and the limit is {MAX_POINTS:,}. Split the experiment.")
    points = []
    for grid in changed:
        axes = [axis for axis in AXES if axis in grid]
        points += [Point(**dict(zip(axes, values, strict=True))) for values in product(*(grid[axis] for axis in axes))]
    return list(distinct(points))


def _for_benchmarks(grids: Sequence[Grid], overrides: Mapping[str, Grid], wanted: Sequence[str] | None) -> list[Grid]:
    """A benchmark that the experiment has keeps its own grids. Any other takes all, with its overrides."""
    if wanted is None:
        return list(grids)
    chosen: list[Grid] = []
    for name in wanted:
        own = [grid for grid in grids if grid.get("benchmark") == (name,)]
        chosen += own or [{**grid, "benchmark": (name,), **overrides.get(name, {})} for grid in grids]
    return chosen


def _flagged(grid: Grid, flags: Grid, is_diffusion: Callable[[str], bool]) -> Grid:
    changed = {**grid, **{axis: values for axis, values in flags.items() if axis != "benchmark"}}
    if "planner" in grid and "planner" in flags:
        planners: list[str] = []
        for old in grid["planner"]:  # the bare and self-plan arms are controls, and stay
            planners += [old] if old in _NO_MODEL else flags["planner"]
        changed["planner"] = distinct(planners)
    if "executor" in grid and "executor" in flags:
        executors: list[str] = []
        for old in grid["executor"]:  # diffusion replaces diffusion, and AR the AR control
            same_kind = [new for new in flags["executor"] if is_diffusion(new) == is_diffusion(old)]
            executors += same_kind or flags["executor"]
        changed["executor"] = distinct(executors)
    return changed


@dataclass(slots=True)
class ResolvedExperiment:
    """An experiment's checked points, their data, and the resolver that turns them into conditions."""

    resolver: Resolver
    points: list[Point]
    data: dict[str | None, Data] = field(default_factory=dict)  # by benchmark
    selections: dict[Point, Selection] = field(default_factory=dict)  # where the problems are at hand already
    recorded: dict[Point, ExportedRun] = field(default_factory=dict)  # the run that a point repeats
    stop_rules: dict[Point, ExportedRule] = field(default_factory=dict)  # where that run had a sequential test
    declarations: list[Declaration] = field(default_factory=list)  # of the export that it repeats
    skipped: dict[str, list[str]] = field(default_factory=dict)  # what cannot run here, by the reason
    source: str | None = None  # the experiment or the export, if there is one

    @property
    def plugins(self) -> tuple[Plugin, ...]:
        return distinct(code for point in self.points for code in code_of(self.resolver, point))

    @property
    def code(self) -> list[str]:
        """All the user's code that it runs."""
        graders = [each.grader for each in self.data.values() if is_code(each.grader)]
        return list(distinct([*(plugin.spec for plugin in self.plugins), *graders]))

    def check(self) -> None:
        """Refuse whatever is wrong with a point. Then name the code that a file brings, before any of it is run."""
        for point in self.points:
            for each in points_of(self.resolver, point):
                self.resolver.check(each)
        if self.source and self.code and not is_dry_run():
            _log.warning("%s runs this code, with your rights: %s.", self.source, ", ".join(self.code))

    def selected(self, *, skip_unavailable: bool) -> Iterator[tuple[Point, Selection]]:
        """Each point with its problems. Every benchmark is loaded once, and its golds are checked."""
        loaded: dict[str | None, Selection | InputError] = {}
        for name, data in self.data.items():
            try:
                loaded[name] = load_selection(name, data)
            except InputError as error:
                known = BENCHMARKS.get(name or "")
                download_failed = known and not data.data and not known.is_cached(data.split or "test")
                if not (skip_unavailable and download_failed):
                    raise
                loaded[name] = error
        for point in self.points:
            selection = self.selections.get(point) or loaded[point.benchmark]
            if isinstance(selection, InputError):
                self.skip(str(selection), "/".join(str(value) for _, value in point if value is not None))
            else:
                yield point, selection

    def skip(self, reason: str, name: str) -> None:
        self.skipped.setdefault(reason, []).append(name)

    def announce_skipped(self, verb: str = "Skipping") -> None:
        for reason, names in self.skipped.items():
            listed = ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED} more" if len(names) > _LISTED else "")
            _log.warning("%s %s. %s", verb, listed, reason)


def prepare(
    experiment: Experiment,
    points: list[Point],
    catalog: Catalog,
    database: Database,
    *,
    source: str | None = None,
    flags: Grid | None = None,
    data: Mapping[str | None, Data] | None = None,
    supplied: SuppliedPlans = NO_PLANS,
    encoding: str | None = None,
    plans_only: bool = False,
    allowed_code: Sequence[object] | None = None,
) -> ResolvedExperiment:
    """Check an experiment's points. Every command that runs, serves or draws a condition starts here.

    Any of ``flags`` that changes nothing gets a warning. With ``allowed_code``, any other user's code is refused.
    """
    resolver = Resolver(experiment, catalog, database, supplied=supplied, encoding=encoding, plans_only=plans_only)
    resolved = ResolvedExperiment(resolver, points, dict(data or {}), source=source)
    if allowed_code is not None:
        allowed = {resolver.plugin(value) for value in allowed_code}
        if others := [plugin for plugin in resolved.plugins if plugin not in allowed]:
            raise InputError(f"{source} names the code {others[0]}. To run that code, name it with its flag.")
    resolved.check()
    if flags:
        _warn_of_unused(resolver, points, flags)
    return resolved


def drawings(source: str | None, flags: Grid, db: Path | None) -> list[tuple[str, str]]:
    """The name and Mermaid text of each distinct graph. No model or data is looked up."""
    if source is None and not flags:
        flags = {"corrupt": ("shuffled",)}  # so that every stage shows
    experiment = load_experiment(source) if source else Experiment()
    catalog = Catalog()
    points = expand(experiment.grids, experiment.overrides, flags, lambda name: catalog.preset(name).denoises)
    with Database.open(db, missing_ok=True) as database:
        resolver = prepare(experiment, points, catalog, database, source=source).resolver
        return list(distinct((str(point.graph or SINGLE), graph_of(resolver, point).mermaid()) for point in points))


def prepare_spec(
    source: str | Path | None,
    flags: Grid,
    given: Data,
    catalog: Catalog,
    database: Database,
    *,
    plans_only: bool = False,
) -> ResolvedExperiment:
    """From a file, a bundled experiment or flags alone. All of it is checked before any data or model is fetched."""
    experiment = Experiment() if source is None else load_experiment(source, given.encoding)
    if given.data and "benchmark" not in flags and source is not None:
        named = distinct(name for grid in experiment.grids for name in grid.get("benchmark", ()))
        if len(named) > 1 or (named and named[0] in BENCHMARKS):  # the user's own problems take their place
            experiment = replace(experiment, grids=tuple({**grid, "benchmark": (None,)} for grid in experiment.grids))
    for name in flags.get("benchmark", ()):
        if name not in BENCHMARKS and name not in experiment.data:
            raise unknown("benchmark", name, [*BENCHMARKS, *experiment.data])
    points = expand(experiment.grids, experiment.overrides, flags, lambda name: catalog.preset(name).denoises)
    if experiment.primary and len(points) < len(expand(experiment.grids, experiment.overrides, {}, lambda _: True)):
        raise InputError(
            f"{source} declares its primary comparisons as one family, and these flags leave out some of its runs. "
            "Run all of it, in parts with --shard if you wish."
        )
    names = distinct(point.benchmark for point in points)
    if given.data and len(names) > 1:
        raise InputError(
            "--data is one benchmark's file. Name that benchmark alone, or give each its data in an experiment file."
        )
    data = {
        name: Data(limit=experiment.limit).updated(experiment.data.get(name, Data())).updated(given) for name in names
    }
    resolved = prepare(
        experiment,
        points,
        catalog,
        database,
        source=None if source is None else str(source),
        flags=flags,
        data=data,
        encoding=given.encoding,
        plans_only=plans_only,
    )
    for name, each in data.items():
        check_benchmark(name, each)
    _warn_of_unequal_budgets(resolved.resolver, points)
    return resolved


def _warn_of_unequal_budgets(resolver: Resolver, points: list[Point]) -> None:
    """Presets bring their own budgets, which would confound a comparison of planners."""
    models = distinct(Point(executor=each.executor, planner=each.planner) for each in points if each.budget is None)
    for executor in distinct(each.executor for each in models):
        budgets = {
            resolver.planner_name(each): budget
            for each in models
            if each.executor == executor and (budget := resolver.defaults(each).get("budget"))
        }
        if len(set(budgets.values())) > 1:
            listed = ", ".join(f"{planner} {budget}" for planner, budget in budgets.items())
            _log.warning("The planners' default budgets differ (%s). To compare them fairly, give --budget.", listed)


def _warn_of_unused(resolver: Resolver, points: list[Point], flags: Grid) -> None:
    """Say so when a flag changes nothing."""
    graphs = [graph_of(resolver, point) for point in points]
    taken = {name for graph in graphs for name, value in graph.options if value is not None}
    taken |= {"signal"} if "accept" in taken else set()  # at its default, which is not recorded
    unused = {"no graph here takes it": tuple(set(GRAPH_FLAGS) - taken)}
    if all(graph.path != "unknown" for graph in graphs):
        unused |= _unused(resolver, [each for point in points for each in points_of(resolver, point)])
    for reason, axes in unused.items():
        if given := [FLAGS[axis].flag for axis in flags if axis in axes]:
            _log.warning("Not used, because %s: %s.", reason, ", ".join(given))


def _unused(resolver: Resolver, points: list[Point]) -> dict[str, tuple[str, ...]]:
    """The settings that none of these points uses, by the reason."""
    unused: dict[str, tuple[str, ...]] = {}
    if not any(point.shots for point in points):
        unused["there are no --shots"] = ("shots_from", "shots_as")
    if all(resolver.planner_name(point) == "none" for point in points):
        unused["there is no planner"] = ("format", "budget", "planner_temperature", "plan_seed", "corrupt", "placement")
    if all(point.corrupt != "wrong-strategy" for point in points):
        unused["no plan is a wrong-strategy one"] = ("writer",)
        planners = {resolver.planner_name(point) for point in points} - {"none"}
        if planners and not any(map(resolver.is_model, planners)):
            sizes: tuple[str, ...] = ("budget",) if "reference" in planners else ("format", "budget")
            if any(name.startswith("file:") for name in planners):
                sizes = ()
            unused["the plans are given"] = (*sizes, "planner_temperature", "plan_seed")
    settings = [resolver.settings(point, resolver.executor_name(point)) for point in points]
    if not any(resolver.catalog.preset(resolver.executor_name(point)).denoises for point in points):
        unused["the executor is autoregressive"] = tuple(set(names_in("decoding")) - {"gen_length", "temperature"})
    elif all(each.resolved().get("threshold") for each in settings):
        unused["--threshold decides the steps"] = ("steps", "schedule")
    elif all(isinstance(each, Decoding) and each.commit and each.sampler is None for each in settings):
        unused["--commit decides the steps"] = ("steps", "schedule")
    if all(resolver.catalog.preset(resolver.executor_name(point)).target.kind != "diffusion" for point in points):
        unused["only a masked-diffusion executor that runs here is quantised"] = ("quantize",)
    if not any(each.resolved().get("cfg_scale") for each in settings):
        unused["--cfg-scale is 0"] = ("guide",)
    if any(isinstance(each, Decoding) for each in settings):
        unused["decoding is greedy"] = tuple(
            axis for axis in ("top_k", "top_p") if all(each.resolved().get(axis) is None for each in settings)
        )
    return unused
