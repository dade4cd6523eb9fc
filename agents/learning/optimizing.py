"""One ``optimize``: search on train, choose on validation, and compare the winner with the start once, on test."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from agents.diagnosis.assessing import label_beside_bare
from agents.experiments.evaluation import RunOptions, check_models, load_code, make_runs
from agents.experiments.pending import PendingRun, make_run
from agents.experiments.prepare import ResolvedExperiment
from agents.experiments.replaying import regrade_if_outdated
from agents.experiments.run import Runner, add_data, calling, keep_in_flight, run_async, solve_and_record
from agents.grading import PROGRAM_KINDS, sandbox_status
from agents.graph.planners import ModelPlanner
from agents.graph.templates import escaped
from agents.learning.optimizing_files import Splits
from agents.learning.prompt_search import PromptSearch, SearchResult, score_without_leak
from agents.models.batches import BatchingCalls
from agents.models.protocol import CallError, Prompt, Request, Segment, TextModel
from agents.thinking import plan_in
from stats.lift import Lift, score_lift
from stats.method import Method
from stats.runs.comparison import Comparison, compare_selected
from stats.runs.joining import Reader
from store import InputError, RunFailed, queries, writing
from store.condition import Condition, record_of
from store.database import Database
from store.keys import derive_seed, digest
from store.plans import StoredPlan
from store.records import NewTrace, Problem
from store.settings import SINGLE
from store.splits import Split, with_split, without_split


@dataclass(frozen=True, slots=True)
class SearchSettings:
    reflector: str
    reflector_tokens: int
    max_calls: int
    name: str  # ends the name of the winner's test run


@dataclass(frozen=True, slots=True)
class Confirmation:
    """The winner against the starting prompt, on the test problems."""

    comparison: Comparison  # as `stats --compare` gives it
    leaks_as_wrong: Lift  # of the same problems, scored as the search scored them

    @property
    def improved(self) -> bool:
        """Whether the winner is better, and does not owe that to plans that state the answer."""
        return self.comparison.verdict == "better" and self.leaks_as_wrong.verdict == "better"


class _SearchCalls(BatchingCalls):
    """Stores every call, but keeps the plans of prompts that were only tried out of ``plans export``."""

    searching = True

    def note_plan(self, plan: StoredPlan) -> None:
        if not self.searching:
            super().note_plan(plan)


class Optimization:
    """A checked search. Nothing is called or written until ``run``."""

    def __init__(
        self, resolved: ResolvedExperiment, splits: Splits, settings: SearchSettings, options: RunOptions
    ) -> None:
        point, *others = resolved.points
        if others:
            raise InputError("optimize searches under one condition. Give each flag one value.")
        if point.corrupt or point.graph not in (None, SINGLE):
            raise InputError(
                "optimize scores one plan and one solution for a problem. Leave out --graph and --corrupt."
            )
        self.resolved = resolved
        self.splits = splits
        self.settings = settings
        self.options = options
        (on_test,) = make_runs(replace(resolved, data={}, selections={point: splits.test}), options)
        self.start = replace(on_test, run=replace(on_test.run, origin="optimize"))
        self.planner = _planner_of(self.start)
        self.errors: list[str] = []  # of the problems that ended in one
        self.solved = 0  # problems solved so far, in the search and then on test
        self._starts: dict[Split, PendingRun] = {
            "train": make_run(resolved.resolver, point, splits.train, "optimize"),
            "validation": make_run(resolved.resolver, point, splits.validation, "optimize"),
        }
        self._datasets: dict[Split, tuple[int, dict[str, int]]] = {}
        self._on_progress: Callable[[str], None] = lambda stage: None
        reflector, _ = self._question("", 0)
        check_models({}, [*self.start.solver.models, reflector], options)
        if not options.dry_run:
            load_code(resolved, [self.start])
        if self.start.dataset.grader in PROGRAM_KINDS and not options.allow_unsandboxed:
            works, detail = sandbox_status()
            if not works:
                raise InputError(f"There is no sandbox, so no prompt can be scored on code. {detail}")

    @property
    def starting_prompt(self) -> str:
        """The planner's system text, with its placeholders filled in."""
        return self.planner.request("").prompt.system

    def run(
        self, database: Database, method: Method, on_progress: Callable[[str], None]
    ) -> tuple[SearchResult, Confirmation | None]:
        """Search and confirm. There is nothing to confirm if the starting prompt wins."""
        self._on_progress = on_progress
        self.calls = _SearchCalls(database, self.options.max_cost, submit=False)
        return run_async(self._work(method))

    async def _work(self, method: Method) -> tuple[SearchResult, Confirmation | None]:
        async with calling(self.calls, self.resolved.resolver.catalog):
            train = self._starts["train"].problems  # less any that are shots
            validation = self._starts["validation"].problems
            search = PromptSearch(self._solve, self._reflect, train, validation, self.settings.max_calls)
            result = await search.run(self.starting_prompt, self.planner.slot.budget, self.start.condition.seed)
            if result.best == 0:
                return result, None
            return result, await self._confirm(result.candidates[result.best].plan_system, method)

    async def _solve(self, prompt: str, split: Split, problems: Sequence[Problem]) -> list[NewTrace]:
        """Solve problems under a prompt, and record them in the search's run for that prompt and split."""
        pending_run = _search_run(self._starts[split], prompt, split)
        with self.calls.database.write() as connection:
            if split not in self._datasets:
                self._datasets[split] = add_data(connection, pending_run.dataset)
            dataset_id, ids = self._datasets[split]
            run_id = writing.add_run(connection, dataset_id, pending_run.run)
        traces: dict[str, NewTrace] = {}

        def record(problem: Problem, trace: NewTrace) -> None:
            with self.calls.database.write() as connection:
                writing.check_kept(connection, run_id, pending_run.key)
                position = queries.selected_count(connection, run_id)
                writing.select_problems(connection, run_id, [ids[problem.key]], position)
                writing.add_trace(connection, run_id, ids[problem.key], trace)

        async def solve_one(problem: Problem) -> None:
            unsandboxed = self.options.allow_unsandboxed
            trace, _ = await solve_and_record(
                pending_run, problem, self.calls, partial(record, problem), allow_unsandboxed=unsandboxed
            )
            traces[problem.key] = trace
            if trace.error:
                self.errors.append(trace.error)
            self.solved += 1
            self._on_progress(split)

        models = pending_run.solver.models
        await keep_in_flight([(models, partial(solve_one, problem)) for problem in problems], self.calls)
        return [traces[problem.key] for problem in problems]

    def _question(self, text: str, number: int) -> tuple[TextModel, Request]:
        seed = derive_seed(self.start.condition.seed, "reflection", str(number))
        limit = {"max_tokens": self.settings.reflector_tokens}
        return self.start.solver.question_for(self.settings.reflector, Prompt((Segment("", text),)), seed, limit)

    async def _reflect(self, question: str, number: int) -> str:
        """The reflector's reply, after its thinking. Anything but a whole reply stops the search."""
        self._on_progress("reflecting")
        stopped = f"The search stopped, because the reflector {self.settings.reflector}"
        model, request = self._question(question, number)
        try:
            reply = await self.calls.generate(model, request, "ask")
        except CallError as error:
            raise RunFailed(f"{stopped} failed. {error}") from error
        if reply.stop_reason == "length":
            raise RunFailed(f"{stopped} was cut off. Raise --reflector-tokens from {self.settings.reflector_tokens}.")
        text = plan_in(reply.text)
        if not text or not text.replace("`", "").strip():
            raise RunFailed(f"{stopped} wrote no prompt. Try another --reflector or --seed.")
        return text

    async def _confirm(self, prompt: str, method: Method) -> Confirmation:
        """Run both prompts on test. These are the runs that ``eval`` would make, so it can take them over."""
        self.calls.searching = False
        database = self.calls.database
        winner = _with_prompt(self.start, prompt)
        winner = replace(winner, run=replace(winner.run, name=f"{self.start.run.name}/{self.settings.name}"))
        searched = self.solved

        def show(_: object) -> None:
            self.solved = searched + sum(progress.done for progress in runner.started.values())
            self._on_progress("test")

        runner = Runner(self.calls, allow_unsandboxed=self.options.allow_unsandboxed, on_progress=show)
        for pending_run in (self.start, winner):
            regrade_if_outdated(database, pending_run, allow_unsandboxed=self.options.allow_unsandboxed)
        await runner.run([self.start, winner])
        for progress in runner.started.values():
            self.errors += [progress.last_error or ""] * progress.errors
        winner_id = runner.started[winner].run_id
        start_id = runner.started[self.start].run_id
        label_beside_bare(database, [winner_id, start_id])
        with database.read() as connection:
            reader = Reader(connection)
            (comparison,) = compare_selected(reader, str(winner_id), str(start_id), method)
            ours = _scores_without_leaks(reader, winner_id)
            theirs = _scores_without_leaks(reader, start_id)
        shared = [key for key in ours if key in theirs]
        lift = score_lift([ours[key] for key in shared], [theirs[key] for key in shared], method)
        return Confirmation(comparison, lift)


def _scores_without_leaks(reader: Reader, run_id: int) -> dict[str, float]:
    outcomes = queries.outcomes(reader.connection, run_id)
    return {each.key: score_without_leak(each.score, each.leak) for each in outcomes if each.score is not None}


def _planner_of(pending_run: PendingRun) -> ModelPlanner:
    planner = pending_run.condition.planning.planner
    if not isinstance(planner, ModelPlanner):
        name = pending_run.run.condition.planner
        raise InputError(f"The planner {name} is no model, so it has no prompt to rewrite. Give --planner a model.")
    return planner


def _with_prompt(start: PendingRun, prompt: str) -> PendingRun:
    """The same run, but for the planner's system text. Plans that were imported answer the starting prompt alone."""
    planner = _planner_of(start)
    if prompt == planner.request("").prompt.system:
        return start
    template = replace(planner.template, plan_system=escaped(prompt))
    planner = replace(planner, template=template, identity=planner.model.identity(), imported={})
    condition = replace(start.condition, planning=replace(start.condition.planning, planner=planner))
    record = Condition(record_of({**start.run.condition, **planner.record()}), start.run.defaults)
    return replace(
        start,
        key=writing.run_key(start.dataset.benchmark, start.dataset.hash, record),
        run=replace(start.run, condition=record),
        solver=replace(start.solver, condition=condition, condition_with=lambda changes: condition),
    )


def _search_run(start: PendingRun, prompt: str, split: Split) -> PendingRun:
    """A prompt's run on one split. Its benchmark has a name of its own, so it never joins or pairs with a user's."""
    tried = _with_prompt(start, prompt)
    benchmark = with_split(f"{without_split(tried.dataset.benchmark)}-search", split)
    name = "/".join([benchmark, *tried.run.condition.name_parts, f"prompt-{digest(prompt)[:8]}"])
    return replace(
        tried,
        key=writing.run_key(benchmark, tried.dataset.hash, tried.run.condition),
        run=replace(tried.run, name=name),
        dataset=replace(tried.dataset, benchmark=benchmark),
    )
