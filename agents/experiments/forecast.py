"""What an experiment still has to do, found by walking its steps against the store without calling any model."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from agents.benchmarks import Problem
from agents.calls.batches import Order
from agents.calls.cached import Calls, generation_key
from agents.experiments.loop import run_now
from agents.experiments.trials import Trial
from agents.graph.condition import Planning
from agents.graph.planners import ModelPlanner, Plan
from agents.graph.steps import rewrite_plan, substitute_plan, write_plan
from agents.models.protocol import (
    Batching,
    CallError,
    Prompt,
    Request,
    Sampling,
    Segment,
    TextModel,
    Tokenizing,
    UnavailableError,
)
from agents.plans.thinking import tainted
from executor import Decoding
from store import InputError, queries
from store.database import Database
from store.generations import recent_generations
from store.plans import StoredPlan
from store.records import Generation

CHARACTERS_PER_TOKEN = 4
BATCH_DISCOUNT = 0.5


@dataclass(slots=True)
class Demand:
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
    kind = repr((settings["cache"], settings["threshold"], settings["cfg_scale"] > 0))
    length = settings["gen_length"]
    passes = min(settings["steps"] or length, length)  # a step that would write nothing is not run
    return kind, passes * (input_tokens + length)


class Rehearsal(Calls):
    """Answers from the store, and counts every other call once instead of making it."""

    def __init__(self, database: Database, *, batch_api: bool = False) -> None:
        super().__init__(database)
        self.demands: dict[TextModel, Demand] = {}
        self.orders: dict[str, Order] = {}  # the plans that a batch API could buy
        self.unbatched_usd = 0.0  # the most that all other calls can cost, at one attempt each
        self.wanted: set[TextModel] = set()  # the models that lacked a call since this was last cleared
        self._batch_api = batch_api
        self._counted: set[str] = set()

    async def generate(self, model: TextModel, request: Request, role: str) -> Generation:
        key = generation_key(model.identity(), request)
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
        """A rehearsal writes nothing."""

    def notice(self, message: str) -> None:
        """The run itself gives the notices."""

    @property
    def cost_usd(self) -> float | None:
        costs = [demand.cost_usd for demand in self.demands.values()]
        return None if None in costs else sum(cost or 0 for cost in costs)

    def _count(self, key: str, order: Order, length: int) -> None:
        model, prompt = order.model, order.request.prompt
        input_tokens = math.ceil((len(prompt.system) + len(prompt.text)) / CHARACTERS_PER_TOKEN)
        batchable = order.role != "completion" and model.hosted and isinstance(model, Batching)
        if batchable:
            self.orders[key] = order
        else:
            self.unbatched_usd += model.max_cost(replace(order.request, retry_lost=False)) or 0.0
        demand = self.demands.setdefault(model, Demand(model))
        demand.calls += 1
        demand.asked[order.request.settings] = order.role
        demand.input_tokens += input_tokens
        demand.output_tokens += length
        price = model.price(input_tokens, length)
        if price is None or demand.cost_usd is None:
            demand.cost_usd = None
        else:
            demand.cost_usd += price * (BATCH_DISCOUNT if batchable and self._batch_api else 1)
        kind, work = _work(order.request.settings.resolved(), input_tokens)
        demand.work[kind] += work


@dataclass(frozen=True, slots=True)
class Outlook:
    """One trial's part of the forecast."""

    trial: Trial
    stored: int  # problems that need no new call
    models: frozenset[TextModel]  # that have calls to make


async def rehearse_plans(
    planning: Planning, problem: Problem, benchmark: str, calls: Calls
) -> tuple[Plan, Plan | None]:
    """A problem's plan, and the one shown in its place, if any."""
    assert planning.planner is not None
    plan = await write_plan(planning.planner, problem, benchmark, calls)
    return plan, await substitute_plan(planning, problem, benchmark, calls)


async def rehearse(trials: Sequence[Trial], rehearsal: Rehearsal) -> list[Outlook]:
    outlooks = []
    for trial in trials:
        with rehearsal.database.read() as connection:
            run = queries.find_run(connection, trial.key)
            done = (
                queries.finished(connection, run.id, trial.dataset.grader).keys() - tainted(connection, run.id)
                if run
                else set()
            )
        models: set[TextModel] = set()
        stored = 0
        for problem in trial.problems:
            rehearsal.wanted.clear()
            if problem.key not in done:
                with suppress(CallError):  # the run will record it as this problem's error
                    request = trial.condition.request(problem, await shown_plan(trial, problem, rehearsal))
                    await rehearsal.generate(trial.condition.executor, request, "completion")
            stored += not rehearsal.wanted
            models |= rehearsal.wanted
        outlooks.append(Outlook(trial, stored, frozenset(models)))
    return outlooks


async def shown_plan(trial: Trial, problem: Problem, rehearsal: Rehearsal) -> str | None:
    """The plan that the executor will see, or a stand-in of its length where that cannot be known yet."""
    condition, planning = trial.condition, trial.condition.planning
    if planning.planner is None:
        return None
    plan, substitute = await rehearse_plans(planning, problem, trial.dataset.benchmark, rehearsal)
    if substitute or not planning.corruption:
        return (substitute or plan).text
    written = plan.generation is None or bool(plan.generation.model)  # a stand-in has no model
    if written and "unreachable" not in condition.executor.identity():
        try:
            return rewrite_plan(condition, problem, plan.text).text
        except CallError:  # the run will record it as this problem's error
            pass
    return f"{planning.corruption} {condition.record()['seed']} {plan.text}"


def example_prompts(trials: Sequence[Trial], database: Database) -> dict[str, str | None]:
    """The prompts of the first problem, under the first condition that has a plan."""
    trial = next((each for each in trials if each.condition.planning.planner), trials[0] if trials else None)
    if trial is None:
        return {"plan_prompt": None, "prompt": None}
    condition, problem, rehearsal = trial.condition, trial.problems[0], Rehearsal(database)
    plan: str | None = "[the plan]"
    with suppress(CallError):
        plan = run_now(shown_plan(trial, problem, rehearsal))
    planner = condition.planning.planner
    return {
        "plan_prompt": _rendered(planner.model, planner.request(problem.text).prompt)
        if isinstance(planner, ModelPlanner)
        else None,
        "prompt": _rendered(
            condition.executor, condition.request(problem, "[the plan]" if rehearsal.demands else plan).prompt
        ),
    }


def _rendered(model: TextModel, prompt: Prompt) -> str:
    """In the model's chat template, if its tokenizer can be had."""
    if isinstance(model, Tokenizing):
        with suppress(UnavailableError):
            return model.render(prompt)[0]
    return "\n\n".join(part for part in (prompt.system, prompt.text, "" if model.hosted else prompt.prefill) if part)
