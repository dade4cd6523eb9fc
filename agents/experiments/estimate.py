"""What an experiment still has to do, found by running its graphs against the store without calling any model."""

from __future__ import annotations

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from agents.data import Problem
from agents.experiments.pending import PendingRun
from agents.experiments.run import finished_problems, run_async
from agents.experiments.stand_ins import UnusedExecutor
from agents.grading import GraderFault
from agents.graph.condition import LiveCondition
from agents.graph.placement import MESSAGE, Canvas, place_plan
from agents.graph.planners import Author, ModelPlanner, Plan, Planner
from agents.graph.solution import Solution
from agents.graph.tools import ProblemContext, Tools
from agents.models.batches import PendingCall, batchable
from agents.models.calls import Calls, second_decode_key
from agents.models.canvas import GivenToken, Positions
from agents.models.protocol import (
    CallError,
    Prompt,
    Request,
    Sampling,
    Segment,
    TextModel,
    Tokenizing,
    UnavailableError,
)
from executor import Decoding
from executor.decoding import SHORTCUTS
from store import InputError, queries
from store.database import Database
from store.generations import recent_generations
from store.plans import StoredPlan
from store.records import Generation

CHARACTERS_PER_TOKEN = 4
BATCH_DISCOUNT = 0.5

_log = logging.getLogger(__name__)


@dataclass(slots=True)
class PlannedCalls:
    """The new calls to one model. Tokens in are estimated from characters; tokens out are the most allowed."""

    model: TextModel
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = 0.0
    work: Counter[str] = field(default_factory=Counter)  # by kind of decoding, in the units of `_work`
    asked: dict[Sampling | Decoding, str] = field(default_factory=dict)  # each of its settings, with their role

    def check_settings(self) -> None:
        """Refuse settings with which a local model can run no prompt at all, since no retry would mend that."""
        if self.model.hosted:
            return
        for settings, role in self.asked.items():
            try:
                self.model.check_request(Request(Prompt((Segment("", "?"),)), settings))
            except InputError as error:
                what = "these settings" if role == "completion" else "this --budget"
                raise InputError(f"No problem can run with {what}. {error}") from None

    def seconds(self, database: Database) -> float | None:
        """At the rate of this model's latest stored calls with the same kind of decoding, if there are any."""
        with database.read() as connection:
            earlier = recent_generations(connection, self.model.identity())
        spent: dict[str, list[tuple[float, float]]] = {}
        for call in earlier:
            if call.latency_s is not None and call.prompt is not None and call.settings:
                kind, work = _work(call.settings, len(call.prompt) // CHARACTERS_PER_TOKEN)
                spent.setdefault(kind, []).append((call.latency_s, work))
        if not self.work.keys() <= spent.keys():
            return None
        rates = {kind: sum(call[0] for call in calls) / sum(call[1] for call in calls) for kind, calls in spent.items()}
        seconds = sum(work * rates[kind] for kind, work in self.work.items())
        return seconds / min(self.calls, self.model.concurrency) if self.model.hosted else seconds


def _work(settings: Mapping[str, Any], input_tokens: int) -> tuple[str, int]:
    """Time is taken to grow with steps times tokens for diffusion, and with the token limit otherwise."""
    if "gen_length" not in settings:
        return "autoregressive", settings.get("max_tokens", 1)
    kind = repr((*map(settings.get, ("cache", "threshold", *SHORTCUTS)), settings["cfg_scale"] > 0))
    length = settings["gen_length"]
    passes = min(settings["steps"] or length, length)  # a step that would write nothing is not run
    return kind, passes * (input_tokens + length)


class NewCalls(Calls):
    """Answers from the store, and counts every other call once instead of making it."""

    def __init__(self, database: Database, *, batch_api: bool = False) -> None:
        super().__init__(database)
        self.by_model: dict[TextModel, PlannedCalls] = {}
        self.orders: dict[str, PendingCall] = {}  # the plans that a batch API could buy
        self.unbatched_usd = 0.0  # the most that all other calls can cost, at one attempt each
        self.wanted: set[TextModel] = set()  # the models that lacked a call since this was last cleared
        self._batch_api = batch_api
        self._counted: set[str] = set()

    async def generate(self, model: TextModel, request: Request, role: str) -> Generation:
        return self._stored_or_counted(self.key_for(model, request), model, request, role)

    async def _decode_again(self, model: TextModel, request: Request, stored: Generation) -> Generation:
        if _is_placeholder(stored):
            return stored
        return self._stored_or_counted(second_decode_key(stored), model, request, stored.role)

    def _stored_or_counted(self, key: str, model: TextModel, request: Request, role: str) -> Generation:
        if isinstance(model, UnusedExecutor):
            return Generation(key, role, key)
        if key not in self._counted and (stored := self.find(key)):
            return stored
        settings = request.settings
        length = request.keep_tokens or (settings.max_tokens if isinstance(settings, Sampling) else settings.gen_length)
        self.wanted.add(model)
        if key not in self._counted:
            self._counted.add(key)
            self._count(key, PendingCall(model, request, role), length)
        # Its text is unique to the call and as long as it may be, so that the calls that follow are counted rightly.
        return Generation(key, role, key.ljust(length * CHARACTERS_PER_TOKEN, "."))

    def adopt(self, generation: Generation) -> Generation:
        return generation

    def note_plan(self, plan: StoredPlan) -> None:
        """A forecast writes nothing."""

    def notice(self, message: str) -> None:
        """The run itself gives the notices."""

    @property
    def cost_usd(self) -> float | None:
        costs = [planned.cost_usd for planned in self.by_model.values()]
        return None if None in costs else sum(cost or 0 for cost in costs)

    @property
    def total(self) -> int:
        return sum(planned.calls for planned in self.by_model.values())

    def _count(self, key: str, order: PendingCall, length: int) -> None:
        model = order.model
        prompt = order.request.prompt
        input_tokens = math.ceil(sum(len(turn.text) for turn in prompt.turns) / CHARACTERS_PER_TOKEN)
        if batched := batchable(model, order.role):
            self.orders[key] = order
        else:
            self.unbatched_usd += model.max_cost(replace(order.request, retry_lost=False)) or 0.0
        planned = self.by_model.setdefault(model, PlannedCalls(model))
        planned.calls += 1
        planned.asked[order.request.settings] = order.role
        planned.input_tokens += input_tokens
        planned.output_tokens += length
        price = model.price(input_tokens, length)
        if price is None or planned.cost_usd is None:
            planned.cost_usd = None
        else:
            planned.cost_usd += price * (BATCH_DISCOUNT if batched and self._batch_api else 1)
        kind, work = _work(order.request.settings.resolved(), input_tokens)
        planned.work[kind] += work


def _is_placeholder(call: Generation) -> bool:
    """Whether ``NewCalls`` made this up, in the place of a call that is not stored."""
    return call.id is None and not call.model


class _GuessedSolution(Solution):
    """A solution that is not stored. It has no answer, and the confidence that the forecast assumes."""

    def __init__(self, solution: Solution, confident: bool) -> None:
        super().__init__(solution.context, solution.trace)
        self.answer = None
        self._confident = confident

    @property
    def confidence(self) -> float:
        return 1.0 if self._confident else 0.0

    @property
    def confidences(self) -> list[float]:
        return [self.confidence]

    def remask(self, *, below: float | None = None, positions: Iterable[int] | None = None) -> Positions:
        """A canvas that no stored call has, and that differs wherever the real one could."""
        return [GivenToken(0, "kept", source=f"{self.generation.key}:{below}")]


class _ForecastTools(Tools):
    """Tools that guess what only a new call could tell. If ``confident``, every new solution is sure and agrees."""

    def __init__(self, context: ProblemContext, *, confident: bool) -> None:
        super().__init__(context)
        self.plans_asked: list[tuple[Author, Problem]] = []
        self.plans_to_pin: list[tuple[LiveCondition, str]] = []  # of new calls, where the plan's text is known
        self._confident = confident

    async def execute(self, plan: str | None = None, *, canvas: Canvas | None = None, **settings: Any) -> Solution:
        solution = await super().execute(plan, canvas=canvas, **settings)
        if not _is_placeholder(solution.generation):
            return solution
        condition = self.context.condition_with(settings)
        written = solution.trace.plan_generation
        is_guessed = condition.planning.corruption or (written and _is_placeholder(written))
        if plan and condition.placement != MESSAGE and not is_guessed:
            self.plans_to_pin.append((condition, plan))
        return _GuessedSolution(solution, self._confident)

    async def agree(self, first: Solution, second: Solution) -> bool:
        if isinstance(first, _GuessedSolution) or isinstance(second, _GuessedSolution):
            return self._confident
        return await super().agree(first, second)

    async def _write(self, planner: Planner, problem: Problem) -> Plan:
        if isinstance(planner, Author):
            self.plans_asked.append((planner, problem))
        return await super()._write(planner, problem)

    def _rewritten(self, condition: LiveCondition, plan: str, written: Generation | None) -> str:
        planning = condition.planning
        is_users_code = planning.rewriting is not None and planning.rewriting.code is not None
        if is_users_code or (written and _is_placeholder(written)) or "unreachable" in condition.executor.identity():
            # The text cannot be known. This one is about as long, and differs wherever the real one would.
            return f"{planning.corruption} {condition.seed if condition.draws_on_seed else ''} {plan}"
        return super()._rewritten(condition, plan, written)


class Forecast:
    """The calls that some runs still need. Where that depends on answers, it counts the least and the most."""

    def __init__(
        self,
        pending_runs: Sequence[PendingRun],
        database: Database,
        *,
        batch_api: bool = False,
    ) -> None:
        self.pending_runs = list(pending_runs)
        self.most = self.least = NewCalls(database, batch_api=batch_api)
        self.stored: dict[PendingRun, int] = {}  # how many problems need no new call
        self.models: dict[PendingRun, set[TextModel]] = {}  # that may have calls to make
        self.unknown: list[PendingRun] = []  # with problems left for a user's graph, which a forecast does not run
        self.plans: list[tuple[PendingRun, Author, Problem]] = []  # every plan that a planner may be asked for
        self._plans_to_pin: dict[PendingRun, list[tuple[LiveCondition, str]]] = {}
        left = {pending_run: self._left(pending_run, database) for pending_run in pending_runs}
        run_async(self._count_most(left))
        if any(pending_run.solver.graph.path == "depends" for pending_run in pending_runs):
            self.least = NewCalls(database, batch_api=batch_api)
            run_async(self._count_least(left))

    @property
    def contacted_models(self) -> list[TextModel]:
        """The models that may be sent prompts."""
        return [*self.most.by_model, *(model for pending_run in self.unknown for model in pending_run.solver.models)]

    def warn_of_long_plans(self) -> None:
        """Say how many of the plans that are known already have no room on the canvas."""
        for pending_run, plans in self._plans_to_pin.items():
            if errors := [error for condition, plan in plans if (error := _why_not_pinned(condition, plan))]:
                _log.warning(
                    "In %s, %d known plan(s) would be errors. %s", pending_run.run.name, len(errors), errors[0]
                )

    def _left(self, pending_run: PendingRun, database: Database) -> list[Problem]:
        with database.read() as connection:
            run = queries.find_run(connection, pending_run.key)
            done = finished_problems(connection, run.id, pending_run) if run else set()
        left = [problem for problem in pending_run.problems if problem.key not in done]
        self.stored[pending_run] = len(pending_run.problems) - len(left)
        self.models[pending_run] = set()
        if left and pending_run.solver.graph.path == "unknown":
            self.unknown.append(pending_run)
            self.models[pending_run].add(pending_run.condition.executor)  # every solution comes from it
            return []
        return left

    async def _count_most(self, left: Mapping[PendingRun, Sequence[Problem]]) -> None:
        for pending_run, problems in left.items():
            for problem in problems:
                self.most.wanted.clear()
                tools = await _run_graph(pending_run, problem, self.most, confident=False)
                self.plans += [(pending_run, planner, planned) for planner, planned in tools.plans_asked]
                self._plans_to_pin.setdefault(pending_run, []).extend(tools.plans_to_pin)
                if not self.most.wanted:
                    self.stored[pending_run] += 1
                self.models[pending_run] |= self.most.wanted

    async def _count_least(self, left: Mapping[PendingRun, Sequence[Problem]]) -> None:
        for pending_run, problems in left.items():
            for problem in problems:
                await _run_graph(pending_run, problem, self.least, confident=True)


def _why_not_pinned(condition: LiveCondition, plan: str) -> InputError | None:
    """The error that pinning this plan gives. None if it fits, or if the executor's tokenizer cannot be had."""
    canvas = place_plan(plan, condition.placement)
    if canvas and isinstance(condition.executor, Tokenizing):
        try:
            canvas.lay_out(condition.executor, condition.settings.resolved()["gen_length"])
        except UnavailableError:
            return None
        except InputError as error:
            return error
    return None


async def _run_graph(pending_run: PendingRun, problem: Problem, calls: NewCalls, *, confident: bool) -> _ForecastTools:
    tools = _ForecastTools(pending_run.solver.context_for(problem, calls), confident=confident)
    with suppress(CallError, GraderFault):  # the problem ends here in the real run too
        await pending_run.solver.graph.run_directly({"problem": problem.text, "tools": tools})
    await asyncio.sleep(0)  # or an interrupt would have to wait for the whole forecast
    return tools


def example_prompts(pending_runs: Sequence[PendingRun], database: Database) -> dict[str, str | None]:
    """The prompts of the first problem, under the first condition that has a plan."""
    pending_run = next(
        (each for each in pending_runs if each.condition.planning.planner), pending_runs[0] if pending_runs else None
    )
    if pending_run is None:
        return {"plan_prompt": None, "prompt": None}
    conditions = pending_run.solver.conditions
    problem = pending_run.selected[0]
    calls = NewCalls(database)
    at, condition = next((each for each in enumerate(conditions) if each[1].planning.planner), (0, conditions[0]))
    plan: str | None = "[the plan]"
    with suppress(CallError):
        tools = _ForecastTools(pending_run.solver.context_for(problem, calls), confident=False)
        plan = run_async(tools.plan(**pending_run.solver.graph.parts[at]))
    planner = condition.planning.asked
    return {
        "plan_prompt": _rendered(planner.model, planner.request(problem.text).prompt)
        if isinstance(planner, ModelPlanner)
        else None,
        "prompt": _rendered(
            condition.executor, condition.request(problem, "[the plan]" if calls.by_model else plan).prompt
        ),
    }


def _rendered(model: TextModel, prompt: Prompt) -> str:
    """In the model's chat template, if its tokenizer can be had."""
    if isinstance(model, Tokenizing):
        with suppress(UnavailableError):
            return model.render(prompt)[0]
    if prompt.plain:
        return prompt.plain_text + prompt.prefill
    return "\n\n".join(part for part in (prompt.transcript, "" if model.hosted else prompt.prefill) if part)
