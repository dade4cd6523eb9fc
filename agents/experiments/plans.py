"""Plans ahead of time, with no executor: generating them, and moving them between stores."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from agents.data import Problem
from agents.experiments.estimate import Forecast
from agents.experiments.evaluation import Evaluation, Options
from agents.experiments.loop import run_async
from agents.experiments.prepare import ResolvedExperiment
from agents.experiments.run import Work, add_data, calling, keep_in_flight
from agents.graph.plan_files import read_plans
from agents.graph.planners import Author, OwnPlanner
from agents.graph.tools import write_plan
from agents.models.catalog import Catalog
from agents.models.protocol import CallError, FatalCallError
from store import InputError, RunFailed
from store.database import Database
from store.generations import add_generation
from store.keys import digest
from store.plans import add_plan, call_key, plans_of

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


class PlanWriting(Evaluation):
    """Writes every plan that the forecast of an evaluation asks a planner for, with the executor left out."""

    def __init__(self, design: ResolvedExperiment, options: Options) -> None:
        design.resolver.plans_only = True
        super().__init__(design, options)
        sets: dict[str, PlanSet] = {}
        of_planner: dict[int, PlanSet] = {}
        plans = [each for each in self.forecast.plans if each[1].name != "self"]
        if len(plans) < len(self.forecast.plans):
            _log.warning("Self-plans are left out: the executor writes them during eval.")
        for trial, planner, problem in plans:
            if id(planner) not in of_planner:
                key = digest([trial.dataset.benchmark, planner.slot.kind, planner.record()])
                of_planner[id(planner)] = sets.setdefault(key, PlanSet(planner, trial.dataset.benchmark, {}))
            of_planner[id(planner)].problems[problem.key] = problem
        self.sets = list(sets.values())
        if not self.sets and not options.dry_run:
            raise InputError(next(iter(design.skipped), "There are no plans to write. Name a model with --planner."))

    def write(self, on_plan: Callable[[], None]) -> None:
        for planner in (each.planner for each in self.sets if isinstance(each.planner, OwnPlanner)):
            planner.model.code.load()
        with Database.open(self.path, write=True) as database:
            self._connect(database)
            with database.write() as connection:  # with their golds, by which an export leaves out plans that leak
                for dataset in {id(trial.dataset): trial.dataset for trial in self.trials}.values():
                    add_data(connection, dataset)
            try:
                run_async(self._write(on_plan))
            except RunFailed as stop:
                self.stopped = stop

    def _forecast(self) -> Forecast:
        known = [trial for trial in self.trials if trial.solver.graph.path != "unknown"]
        if len(known) < len(self.trials):
            _log.warning("Your own graphs are left out: their plans are known only as they run.")
        return Forecast(known, self.design.resolver.database, batch_api=self.options.batch_api)

    def _load_code(self) -> None:
        """Only a planner's code is run, and only once it is known to have plans to write."""

    def _announce(self) -> None:
        """Nothing is solved or graded."""

    async def _write(self, on_plan: Callable[[], None]) -> None:
        async def write(each: PlanSet, problem: Problem) -> None:
            try:
                call = (await write_plan(each.planner, problem, each.benchmark, self.calls)).generation
                assert call is not None
                each.written += 1
                each.truncated += call.stop_reason == "length"
                each.tokens += call.output_tokens or 0
                each.measured += call.output_tokens is not None
            except FatalCallError:
                raise
            except CallError as error:
                each.errors, each.last_error = each.errors + 1, str(error)
            on_plan()

        work: Iterator[Work] = (
            ([each.planner.model], partial(write, each, problem))
            for each in self.sets
            for problem in each.problems.values()
        )
        async with calling(self.calls, self.catalog):
            await self.calls.buy(self.forecast.most.orders)
            await keep_in_flight(work, self.calls)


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
