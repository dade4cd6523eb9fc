"""Plans ahead of time, with no executor: generating them, and moving them between stores."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from agents.data import Problem
from agents.experiments.estimate import Forecast
from agents.experiments.evaluation import RunOptions, forecast_runs, make_runs, open_calls
from agents.experiments.prepare import ResolvedExperiment
from agents.experiments.run import Work, add_data, calling, keep_in_flight, run_async
from agents.graph.plan_files import read_plans
from agents.graph.planners import Author, OwnPlanner
from agents.graph.tools import write_plan
from agents.models.batches import BatchingCalls
from agents.models.catalog import Catalog
from agents.models.protocol import CallError, FatalCallError
from agents.models.spending import Spending
from store import InputError, RunFailed
from store.database import Database
from store.generations import add_generation
from store.keys import digest
from store.plans import add_plan, call_key, plans_of
from store.records import Generation

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class PlanSet:
    """The plans that one planner is to write for one benchmark, and how they came out."""

    planner: Author
    benchmark: str
    problems: dict[str, Problem]
    written: int = 0
    tokens: int = 0
    measured: int = 0  # plans whose length is known
    truncated: int = 0
    errors: int = 0
    last_error: str | None = None

    def count(self, call: Generation) -> None:
        self.written += 1
        if call.stop_reason == "length":
            self.truncated += 1
        if call.output_tokens is not None:
            self.measured += 1
            self.tokens += call.output_tokens

    @property
    def mean_tokens(self) -> float | None:
        return self.tokens / self.measured if self.measured else None

    @property
    def truncated_rate(self) -> float | None:
        return self.truncated / self.written if self.written else None

    def to_json(self) -> dict[str, object]:
        slot = self.planner.slot
        return {
            "benchmark": self.benchmark,
            **{name: getattr(slot, name) for name in slot.__slots__},
            "planner_model": self.planner.identity["model"],
            "selected": len(self.problems),
            "n": self.written,
            "errors": self.errors,
            "plan_tokens": self.mean_tokens,
            "plan_truncated_rate": self.truncated_rate,
        }


def forecast_plans(resolved: ResolvedExperiment, options: RunOptions) -> tuple[Forecast, list[PlanSet]]:
    """Every plan that ``eval`` may ask a planner for. The experiment must be prepared with ``plans_only``."""
    Spending(options.max_cost)  # refuses a cap that is no amount
    pending_runs = make_runs(resolved, options)
    known = [pending_run for pending_run in pending_runs if pending_run.solver.graph.path != "unknown"]
    if len(known) < len(pending_runs):
        _log.warning("Your own graphs are left out: their plans are known only as they run.")
    forecast = forecast_runs(resolved, known, options)
    if any(planner.name == "self" for _, planner, _ in forecast.plans):
        _log.warning("Self-plans are left out: the executor writes them during eval.")
    sets: dict[str, PlanSet] = {}
    of_planner: dict[int, PlanSet] = {}
    for pending_run, planner, problem in forecast.plans:
        if planner.name == "self":
            continue
        if id(planner) not in of_planner:
            key = digest([pending_run.dataset.benchmark, planner.slot.kind, planner.record()])
            of_planner[id(planner)] = sets.setdefault(key, PlanSet(planner, pending_run.dataset.benchmark, {}))
        of_planner[id(planner)].problems[problem.key] = problem
    if not sets and not options.dry_run:
        raise InputError(next(iter(resolved.skipped), "There are no plans to write. Name a model with --planner."))
    return forecast, list(sets.values())


def write_plans(
    resolved: ResolvedExperiment,
    options: RunOptions,
    forecast: Forecast,
    sets: list[PlanSet],
    on_progress: Callable[[BatchingCalls], None],
) -> tuple[BatchingCalls, RunFailed | None]:
    """Write and store the plans of these sets. Return the calls, and the reason if the work stopped early."""

    async def write_one(plan_set: PlanSet, problem: Problem, calls: BatchingCalls) -> None:
        try:
            plan = await write_plan(plan_set.planner, problem, plan_set.benchmark, calls)
        except FatalCallError:
            raise
        except CallError as error:
            plan_set.errors += 1
            plan_set.last_error = str(error)
        else:
            assert plan.generation is not None
            plan_set.count(plan.generation)
        on_progress(calls)

    async def write_all(calls: BatchingCalls) -> None:
        work: Iterator[Work] = (
            ([each.planner.model], partial(write_one, each, problem, calls))
            for each in sets
            for problem in each.problems.values()
        )
        async with calling(calls, resolved.resolver.catalog):
            await calls.buy(forecast.most.orders)
            await keep_in_flight(work, calls)

    for each in sets:
        if isinstance(each.planner, OwnPlanner):
            each.planner.model.code.load()
    with resolved.resolver.database.open_for_writing() as database:
        calls = open_calls(resolved, database, options)
        with database.write() as connection:  # with their golds, by which an export leaves out plans that leak
            for dataset in {
                id(pending_run.dataset): pending_run.dataset for pending_run in forecast.pending_runs
            }.values():
                add_data(connection, dataset)
        try:
            run_async(write_all(calls))
        except RunFailed as stop:
            return calls, stop
    return calls, None


def import_plans(paths: list[Path], db: Path | None, catalog: Catalog, encoding: str | None = None) -> dict[str, int]:
    """Store the plans of these files, all or nothing, and count them. A plan that is stored already stays."""
    plans = [plan for path in paths for plan in read_plans(path, encoding)]
    known = {*catalog.preset_names(), "self"}
    for name in dict.fromkeys(catalog.canonical(plan.slot.planner) for plan in plans):
        if name not in known and not {":", "/"} & set(name):
            _log.warning(
                "No model here is called %r, so eval will not find its plans. Correct the name, add it to "
                "thinkfirst.toml, or pass --planner file:FILE.",
                name,
            )
    counts = {"added": 0, "already_stored": 0, "differing": 0}
    with Database.open(db, write=True) as database, database.write() as connection:
        for plan in plans:
            slot = replace(plan.slot, planner=catalog.canonical(plan.slot.planner))
            key = call_key(plan.generation)
            stored = [  # a plan of another draw, temperature or wording is no rival
                each.text.strip()
                for each in plans_of(connection, slot, plan.problem)
                if key is None or call_key(each) in (None, key)
            ]
            if plan.generation.text in stored:
                counts["already_stored"] += 1
                continue
            counts["differing" if stored else "added"] += 1
            add_plan(connection, replace(plan, slot=slot, generation=add_generation(connection, plan.generation)))
    return counts
