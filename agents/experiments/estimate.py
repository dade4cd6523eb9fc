"""What an experiment still has to do, found by walking its graphs against the store without calling any model."""

from __future__ import annotations

import asyncio
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from agents.data import Problem
from agents.experiments.loop import run_async
from agents.experiments.pending import PendingRun
from agents.experiments.run import finished_problems
from agents.experiments.stand_ins import UnusedExecutor
from agents.graph.planners import Author, ModelPlanner
from agents.graph.tools import ProblemContext, Tools
from agents.models.batches import Order, batchable
from agents.models.calls import Calls, rescored_key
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
from store import InputError, queries
from store.database import Database
from store.generations import recent_generations
from store.plans import StoredPlan
from store.records import Generation

CHARACTERS_PER_TOKEN = 4
BATCH_DISCOUNT = 0.5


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
        for settings, role in self.asked.items() if not self.model.hosted else ():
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
    kind = repr((*map(settings.get, ("cache", "threshold", "commit", "window", "focus")), settings["cfg_scale"] > 0))
    length = settings["gen_length"]
    passes = min(settings["steps"] or length, length)  # a step that would write nothing is not run
    return kind, passes * (input_tokens + length)


class NewCalls(Calls):
    """Answers from the store, and counts every other call once instead of making it."""

    def __init__(self, database: Database, *, batch_api: bool = False) -> None:
        super().__init__(database)
        self.demands: dict[TextModel, PlannedCalls] = {}
        self.orders: dict[str, Order] = {}  # the plans that a batch API could buy
        self.unbatched_usd = 0.0  # the most that all other calls can cost, at one attempt each
        self.wanted: set[TextModel] = set()  # the models that lacked a call since this was last cleared
        self._batch_api = batch_api
        self._counted: set[str] = set()

    async def generate(self, model: TextModel, request: Request, role: str) -> Generation:
        return self._stored_or_counted(self.key_for(model, request), model, request, role)

    async def rescore(self, model: TextModel, request: Request, stored: Generation) -> Generation:
        return self._stored_or_counted(rescored_key(stored), model, request, stored.role)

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
            self._count(key, Order(model, request, role), length)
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
        costs = [demand.cost_usd for demand in self.demands.values()]
        return None if None in costs else sum(cost or 0 for cost in costs)

    @property
    def total(self) -> int:
        return sum(demand.calls for demand in self.demands.values())

    def _count(self, key: str, order: Order, length: int) -> None:
        model, prompt = order.model, order.request.prompt
        input_tokens = math.ceil(sum(len(turn.text) for turn in prompt.turns) / CHARACTERS_PER_TOKEN)
        if batched := batchable(model, order.role):
            self.orders[key] = order
        else:
            self.unbatched_usd += model.max_cost(replace(order.request, retry_lost=False)) or 0.0
        demand = self.demands.setdefault(model, PlannedCalls(model))
        demand.calls += 1
        demand.asked[order.request.settings] = order.role
        demand.input_tokens += input_tokens
        demand.output_tokens += length
        price = model.price(input_tokens, length)
        if price is None or demand.cost_usd is None:
            demand.cost_usd = None
        else:
            demand.cost_usd += price * (BATCH_DISCOUNT if batched and self._batch_api else 1)
        kind, work = _work(order.request.settings.resolved(), input_tokens)
        demand.work[kind] += work


class Forecast:
    """The calls that some trials have left. Where a path depends on answers, there are the least and the most."""

    def __init__(
        self,
        trials: Sequence[PendingRun],
        database: Database,
        *,
        batch_api: bool = False,
        need_confidence: bool = False,
    ) -> None:
        self.most = self.least = NewCalls(database, batch_api=batch_api)
        self.stored: dict[PendingRun, int] = {}  # how many problems need no new call
        self.models: dict[PendingRun, set[TextModel]] = {}  # that may have calls to make
        self.unknown: list[PendingRun] = []  # with problems left for a user's graph, which a forecast does not run
        self.plans: list[tuple[PendingRun, Author, Problem]] = []  # every plan that a planner may be asked for
        self._need_confidence = need_confidence
        left = {trial: self._left(trial, database) for trial in trials}
        run_async(self._foresee_most(left))
        if any(trial.solver.graph.path == "depends" for trial in trials):
            self.least = NewCalls(database, batch_api=batch_api)
            run_async(self._foresee_least(left))

    def _left(self, trial: PendingRun, database: Database) -> list[Problem]:
        with database.read() as connection:
            run = queries.find_run(connection, trial.key)
            done = finished_problems(connection, run.id, trial, self._need_confidence) if run else set()
        left = [problem for problem in trial.problems if problem.key not in done]
        self.stored[trial], self.models[trial] = len(trial.problems) - len(left), set()
        if left and trial.solver.graph.path == "unknown":
            self.unknown.append(trial)
            self.models[trial].add(trial.condition.executor)  # every solution comes from it
            return []
        return left

    async def _foresee_most(self, left: Mapping[PendingRun, Sequence[Problem]]) -> None:
        for trial, problems in left.items():
            for problem in problems:
                self.most.wanted.clear()
                await self._walk(trial, problem, self.most, guess=0.0, on_plan=partial(self._note, trial))
                self.stored[trial] += not self.most.wanted
                self.models[trial] |= self.most.wanted

    async def _foresee_least(self, left: Mapping[PendingRun, Sequence[Problem]]) -> None:
        for trial, problems in left.items():
            for problem in problems:
                await self._walk(trial, problem, self.least, guess=1.0)

    async def _walk(self, trial: PendingRun, problem: Problem, calls: NewCalls, **how: Any) -> None:
        await trial.solver.solve(problem, calls, need_confidence=self._need_confidence, **how)
        await asyncio.sleep(0)  # or an interrupt would have to wait for the whole forecast

    def _note(self, trial: PendingRun, planner: Author, problem: Problem) -> None:
        self.plans.append((trial, planner, problem))


def example_prompts(trials: Sequence[PendingRun], database: Database) -> dict[str, str | None]:
    """The prompts of the first problem, under the first condition that has a plan."""
    trial = next((each for each in trials if each.condition.planning.planner), trials[0] if trials else None)
    if trial is None:
        return {"plan_prompt": None, "prompt": None}
    conditions, problem, calls = trial.solver.conditions, trial.selected[0], NewCalls(database)
    at, condition = next((each for each in enumerate(conditions) if each[1].planning.planner), (0, conditions[0]))
    plan: str | None = "[the plan]"
    with suppress(CallError):
        tools = Tools(ProblemContext(trial.solver.variants, problem, calls, guess=0.0))
        plan = run_async(tools.plan(**trial.solver.graph.parts[at]))
    planner = condition.planning.asked
    return {
        "plan_prompt": _rendered(planner.model, planner.request(problem.text).prompt)
        if isinstance(planner, ModelPlanner)
        else None,
        "prompt": _rendered(
            condition.executor, condition.request(problem, "[the plan]" if calls.demands else plan).prompt
        ),
    }


def _rendered(model: TextModel, prompt: Prompt) -> str:
    """In the model's chat template, if its tokenizer can be had."""
    if isinstance(model, Tokenizing):
        with suppress(UnavailableError):
            return model.render(prompt)[0]
    return "\n\n".join(part for part in (prompt.system, prompt.text, "" if model.hosted else prompt.prefill) if part)
