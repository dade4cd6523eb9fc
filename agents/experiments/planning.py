"""Plans ahead of time, with no executor: generating them, and moving them between stores."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from agents.benchmarks import Problem
from agents.calls.batches import buy_in_batches
from agents.calls.cached import Calls
from agents.calls.spending import Spending
from agents.experiments.design import Design
from agents.experiments.evaluation import Options, unavailable
from agents.experiments.forecast import Rehearsal
from agents.experiments.loop import run_async, run_now
from agents.experiments.runner import Work, calling, keep_in_flight
from agents.experiments.settings import Point
from agents.experiments.trials import Selection
from agents.graph.condition import Planning
from agents.graph.planners import ModelPlanner
from agents.graph.steps import write_plan
from agents.models.protocol import CallError, FatalCallError
from agents.plans.corruptions import WRONG_STRATEGY
from agents.plans.files import read_plans
from store import InputError, RunFailed
from store.database import Database
from store.generations import add_generation
from store.keys import digest
from store.plans import add_plan, call_key, plans_of

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class PlanSet:
    """The plans that one planner is to write for one benchmark, and how they came out."""

    planner: ModelPlanner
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


class PlanGeneration:
    """Every plan that an experiment will ask for: donors' and wrong-strategy ones too, but not self-plans."""

    def __init__(self, design: Design, options: Options) -> None:
        Spending(options.max_cost)  # refuses a cap that is no amount
        self.design, self.options = design, options
        self.stopped: RunFailed | None = None
        self.sets = self._find_sets()
        self._forecast()
        if faults := unavailable(self.rehearsal.demands, options):
            for each in (each for each in self.sets if each.planner.model in faults):
                design.skip(str(faults[each.planner.model]), f"{each.benchmark}/{each.planner.name}")
            if options.skip_unavailable:
                self.sets = [each for each in self.sets if each.planner.model not in faults]
                self._forecast()
        if not self.sets and not options.dry_run:
            raise InputError(next(iter(design.skipped), "There are no plans to write. Name a model with --planner."))

    def run(self, on_plan: Callable[[], None]) -> None:
        with Database.open(self.design.resolver.database.path, write=True) as database:
            self.calls = Calls(database, self.options.max_cost)
            try:
                run_async(self._work(on_plan))
            except RunFailed as stop:
                self.stopped = stop

    def _find_sets(self) -> list[PlanSet]:
        sets: dict[str, PlanSet] = {}
        for point, sample in self.design.sampled(
            skip_unavailable=self.options.skip_unavailable or self.options.dry_run
        ):
            for planner, problems in self._wanted(point, sample):
                key = digest([sample.dataset.benchmark, planner.slot.kind, planner.record()])
                found = sets.setdefault(key, PlanSet(planner, sample.dataset.benchmark, {}))
                found.problems |= {problem.key: problem for problem in problems}
        return list(sets.values())

    def _wanted(self, point: Point, sample: Selection) -> Iterator[tuple[ModelPlanner, list[Problem]]]:
        resolver = self.design.resolver
        own_plan = resolver.planner_name(point) == "self"
        if own_plan:
            _log.warning("Self-plans are left out: the executor writes them during eval.")
            if point.corrupt != WRONG_STRATEGY or point.writer in (None, "self"):
                return
            point = point.model_copy(update={"planner": point.writer})  # so that the executor is not looked up
        planning: Planning = resolver.planning(point, sample.dataset, sample.problems)
        if isinstance(planning.planner, ModelPlanner) and not own_plan:
            yield planning.planner, [*sample.problems, *planning.donors.values()]
        if planning.writer:
            yield planning.writer, list(sample.problems)

    def _forecast(self) -> None:
        self.rehearsal = Rehearsal(self.design.resolver.database, batch_api=self.options.batch_api)
        for each in self.sets:
            for problem in each.problems.values():
                with suppress(CallError):  # the run will count it as an error
                    run_now(each.planner.plan(problem.text, self.rehearsal))

    async def _work(self, on_plan: Callable[[], None]) -> None:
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
        async with calling(self.calls, self.design.resolver.catalog):
            await buy_in_batches(self.calls, self.rehearsal.orders, submit=self.options.batch_api)
            await keep_in_flight(work, self.calls)


def import_plans(paths: list[Path], db: Path | None, canonical: Callable[[str], str]) -> dict[str, int]:
    """Store the plans of these files, all or nothing, and count them. A plan that is stored already stays."""
    plans = [plan for path in paths for plan in read_plans(path)]
    counts = {"added": 0, "already_stored": 0, "differing": 0}
    with Database.open(db, write=True) as database, database.write() as connection:
        for plan in plans:
            slot = replace(plan.slot, planner=canonical(plan.slot.planner))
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
