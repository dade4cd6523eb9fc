"""Keeps many problems in flight through the graph, across the runs of an experiment."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

import sqlalchemy as sa

from agents.data import Dataset, Problem
from agents.diagnosis.assessing import assessed
from agents.experiments.pending import PendingRun
from agents.grading import KINDS, PROGRAM_KINDS, GraderFault
from agents.graph.tools import Watcher
from agents.models.batches import BatchingCalls, Postponed
from agents.models.calls import Calls, CostCapReached
from agents.models.catalog import Catalog
from agents.models.protocol import CallError, Conversation, FatalCallError, TextModel
from store import InputError, RunFailed, queries, records, stop_rules, writing
from store.records import NewTrace
from store.stop_rules import renumbered

T = TypeVar("T")
Work = tuple[Sequence[TextModel], Callable[[], Coroutine[Any, Any, None]]]
_DEAF_S = 10.0  # how long the loop has to take notice of an interrupt


@dataclass(slots=True)
class RunProgress:
    """A started run. The counts include what earlier commands finished."""

    pending_run: PendingRun
    run_id: int
    problem_ids: Mapping[str, int]
    finished: set[str]  # the problems that earlier commands left nothing to do for
    results: dict[str, bool]  # of its graded problems, by key
    retries: set[str]  # the problems that ended in an error last time
    done: int = 0
    solved: int = 0  # in this command, with a new call
    right: int = 0
    graded: int = 0
    errors: int = 0
    last_error: str | None = None


def finished_problems(connection: sa.Connection, run_id: int, pending_run: PendingRun) -> set[str]:
    """The problems of a stored run that need no more work: those graded, and those with nothing to be graded by."""
    kind = pending_run.dataset.grader
    done = set(queries.finished(connection, run_id, kind))
    if kind in KINDS and kind not in PROGRAM_KINDS and not all(problem.gold for problem in pending_run.problems):
        outcomes = queries.outcomes(connection, run_id)
        done |= {each.key for each in outcomes if each.status == "ungraded" and not each.gold}
    return done


def add_data(connection: sa.Connection, dataset: Dataset) -> tuple[int, dict[str, int]]:
    problems = dataset.problems
    return writing.add_dataset(connection, dataset.benchmark, dataset.hash, dataset.source, problems)


def run_async(work: Coroutine[Any, Any, T]) -> T:
    """Run on a loop in a thread of its own, since a notebook's loop is running already.

    An interrupt cancels the work and waits for it. A second one does not wait.
    """
    loop = asyncio.new_event_loop()
    task = loop.create_task(work)
    heard = threading.Event()
    ended = threading.Event()

    def turn() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(asyncio.wait([task]))
        finally:
            ended.set()
            heard.set()

    threading.Thread(target=turn, name="thinkfirst-loop", daemon=True).start()
    try:
        while not ended.wait(0.2):  # an endless wait cannot be interrupted on Windows
            pass
    except KeyboardInterrupt:
        with suppress(RuntimeError):  # the loop has just closed
            loop.call_soon_threadsafe(task.cancel)
            loop.call_soon_threadsafe(heard.set)
        if not heard.wait(_DEAF_S):  # the user's code is in a loop that never awaits
            raise
        ended.wait()
        if not task.cancelled():
            task.exception()
        raise
    return task.result()


@asynccontextmanager
async def calling(calls: Calls, catalog: Catalog) -> AsyncIterator[None]:
    """A block that makes calls. On leaving it, wait for the paid calls in flight and close the models."""
    try:
        yield
    except InputError:  # weights that fail to load are both
        raise
    except CallError as error:
        raise RunFailed(str(error)) from error
    finally:
        try:
            await calls.aclose()
        finally:
            await catalog.aclose()


async def keep_in_flight(work: Iterable[Work], calls: Calls) -> None:
    """Run the work in order, with enough under way to keep a planner and an executor busy at once.

    When a model can take no more calls (a fatal error, the cost cap), nothing new starts but the rest finishes, so
    that the plans already paid for are used; under the cap, work starts until a batch's plans are all in use. Any
    other error cancels all of it.
    """
    active: set[asyncio.Task[None]] = set()
    stop: FatalCallError | RunFailed | None = None

    async def settle() -> None:
        nonlocal stop
        finished, _ = await asyncio.wait(active, return_when=asyncio.FIRST_COMPLETED)
        for task in finished:
            active.remove(task)
            try:
                task.result()
            except (FatalCallError, RunFailed) as error:
                stop = stop or error

    def stopped() -> bool:
        return stop is not None and not (isinstance(stop, CostCapReached) and calls.unused)

    try:
        for models, start in work:
            while not stopped() and len(active) >= 2 * max(model.concurrency for model in models):
                await settle()
            if stopped():
                break
            active.add(asyncio.create_task(start()))
        while active:
            await settle()
    finally:
        for task in active:
            task.cancel()
        await asyncio.gather(*active, return_exceptions=True)
    if stop:  # cheaper calls may have been made since the cap was first met
        raise calls.spending.reached() if isinstance(stop, CostCapReached) else stop


async def solve_and_record(
    pending_run: PendingRun,
    problem: Problem,
    calls: Calls,
    record: Callable[[NewTrace], T],
    *,
    allow_unsandboxed: bool = False,
    on_step: Watcher | None = None,
    on_error: Callable[[Exception], None] | None = None,
    conversation: Conversation | None = None,
) -> tuple[NewTrace, T]:
    """Solve one problem, grade it and pass the trace to ``record``. Return the trace and what ``record`` returned."""
    trace = await pending_run.solver.solve(
        problem, calls, on_step=on_step, on_error=on_error, conversation=conversation
    )
    if not trace.error:
        grader = pending_run.dataset.grader
        try:
            trace = await asyncio.to_thread(assessed, trace, problem, grader, allow_unsandboxed=allow_unsandboxed)
        except GraderFault as fault:
            trace = replace(trace, error=str(fault))
            if on_error:
                on_error(fault)
    return trace, record(trace)


class Runner:
    """Solves the problems of pending runs, many at a time, and keeps each run's progress."""

    def __init__(
        self,
        calls: BatchingCalls,
        *,
        rename: bool = False,
        allow_unsandboxed: bool = False,
        on_progress: Callable[[RunProgress], None] | None = None,
        on_step: Watcher | None = None,
    ) -> None:
        self.calls = calls
        self.started: dict[PendingRun, RunProgress] = {}
        self._rename = rename
        self._allow_unsandboxed = allow_unsandboxed
        self._on_progress = on_progress or (lambda _: None)
        self._on_step = on_step
        self._postponed: list[Work] = []
        self._since = records.now()
        self._datasets: dict[int, tuple[int, dict[str, int]]] = {}

    async def run(self, pending_runs: Sequence[PendingRun]) -> None:
        """Finish every run, freeing each model's weights once no later run uses it."""
        left = list(pending_runs)
        for _, together in groupby(pending_runs, key=lambda pending_run: pending_run.condition.executor):
            group = list(together)
            await self.solve([(pending_run, range(len(pending_run.problems))) for pending_run in group])
            for pending_run in group:
                self.set_stop_rule(pending_run, None)
            self._keep_exported_rules()
            left = left[len(group) :]
            needed = {model for pending_run in left for model in pending_run.solver.models}
            for model in {model for pending_run in group for model in pending_run.solver.models} - needed:
                if left:
                    await model.aclose()

    async def solve(self, parts: Sequence[tuple[PendingRun, range]]) -> None:
        """Solve each run's problems at these positions."""
        await keep_in_flight(self._work(parts), self.calls)
        while self._postponed:
            again = self._postponed
            self._postponed = []
            await self.calls.buy(self.calls.postponed)
            await keep_in_flight(again, self.calls)

    def _keep_exported_rules(self) -> None:
        """Give the runs that repeat an export its sequential tests, between the runs as they are numbered here."""
        repeats = {pending_run: pending_run.stop_rule for pending_run in self.started if pending_run.stop_rule}
        ids = {each.number: self.started[pending_run].run_id for pending_run, each in repeats.items()}
        for pending_run, exported in repeats.items():
            if self.traced(pending_run) <= len(pending_run.problems):
                self.set_stop_rule(pending_run, renumbered(exported.rule, ids))

    def set_stop_rule(self, pending_run: PendingRun, rule: dict[str, Any] | None) -> None:
        """Record a sequential test, or with None only how far the run has got since one."""
        run_id = self.started[pending_run].run_id
        traced = self.traced(pending_run)
        with self.calls.database.write() as connection:
            writing.check_kept(connection, run_id, pending_run.key)
            old = queries.get_run(connection, run_id).stop_rule
            rule = stop_rules.updated(old, rule, traced)
            if rule != old:
                writing.update_run(connection, run_id, stop_rule=rule)

    def traced(self, pending_run: PendingRun) -> int:
        """How many problems a started run has been through, in this command or an earlier one."""
        with self.calls.database.read() as connection:
            return sum(
                each.trace_id is not None for each in queries.outcomes(connection, self.started[pending_run].run_id)
            )

    def _work(self, parts: Sequence[tuple[PendingRun, range]]) -> Iterator[Work]:
        """Earlier errors go last: if they fail again, their streak must not stop problems that never had a turn."""
        retries: list[Work] = []
        for pending_run, positions in parts:
            for problem in self._select(pending_run, positions):
                progress = self.started[pending_run]
                work = (pending_run.solver.models, partial(self._solve_one, progress, problem))
                if problem.key in progress.retries:
                    retries.append(work)
                else:
                    yield work
        yield from retries

    def _select(self, pending_run: PendingRun, positions: range) -> list[Problem]:
        """Add the problems at these positions to the run, and return those that have no result yet."""
        progress = self.started.get(pending_run) or self._start(pending_run)
        problems = pending_run.problems[positions.start : positions.stop]
        with self.calls.database.write() as connection:
            writing.check_kept(connection, progress.run_id, pending_run.key)
            writing.select_problems(
                connection, progress.run_id, [progress.problem_ids[each.key] for each in problems], positions.start
            )
        earlier = [progress.results[each.key] for each in problems if each.key in progress.results]
        left = [each for each in problems if each.key not in progress.results and each.key not in progress.finished]
        progress.done += len(problems) - len(left)
        progress.graded += len(earlier)
        progress.right += sum(earlier)
        self._on_progress(progress)
        return left

    def _start(self, pending_run: PendingRun) -> RunProgress:
        dataset = pending_run.dataset
        with self.calls.database.write() as connection:
            if id(dataset) not in self._datasets:
                self._datasets[id(dataset)] = add_data(connection, dataset)
            dataset_id, problem_ids = self._datasets[id(dataset)]
            run_id = writing.add_run(connection, dataset_id, pending_run.run, rename=self._rename)
            # A shard's run sets out to solve every problem, so that it says what it lacks until all shards are in.
            writing.select_problems(connection, run_id, [problem_ids[each.key] for each in pending_run.shard_of])
            finished = finished_problems(connection, run_id, pending_run)
            graded = queries.finished(connection, run_id, dataset.grader)
            results = {key: right for key, right in graded.items() if key in finished}
            retries = {each.key for each in queries.outcomes(connection, run_id) if each.status == "error"}
        self.started[pending_run] = RunProgress(pending_run, run_id, problem_ids, finished, results, retries)
        return self.started[pending_run]

    async def _solve_one(self, progress: RunProgress, problem: Problem) -> None:
        """Solve, grade and record one problem, and update the progress of its run."""
        pending_run = progress.pending_run

        def record(trace: NewTrace) -> None:
            with self.calls.database.write() as connection:
                writing.check_kept(connection, progress.run_id, pending_run.key)
                writing.add_trace(connection, progress.run_id, progress.problem_ids[problem.key], trace)

        try:
            trace, _ = await solve_and_record(
                pending_run,
                problem,
                self.calls,
                record,
                allow_unsandboxed=self._allow_unsandboxed,
                on_step=self._on_step,
            )
        except Postponed:
            self._postponed.append((pending_run.solver.models, partial(self._solve_one, progress, problem)))
            return
        if any(call.created_at >= self._since for call in trace.calls):
            progress.solved += 1
        _count(progress, problem, trace)
        self._on_progress(progress)


def _count(progress: RunProgress, problem: Problem, trace: NewTrace) -> None:
    progress.done += 1
    if trace.error:
        progress.errors += 1
        progress.last_error = trace.error
    elif trace.verdicts:
        progress.results[problem.key] = trace.verdicts[0].correct
        progress.graded += 1
        progress.right += trace.verdicts[0].correct
