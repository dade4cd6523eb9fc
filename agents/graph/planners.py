"""Where a plan comes from. A planner is handed the problem's text alone, so it cannot see the gold."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agents.code_inputs import MISSING, Inputs, watching
from agents.graph.corruptions import WRONG_STRATEGY
from agents.graph.plan_files import OWN_FORMAT
from agents.graph.templates import Template
from agents.models.calls import Calls, RejectedRequest, generation_key, plan_of, read_plan
from agents.models.protocol import Prompt, Reply, Request, Sampling, Segment, TextModel
from agents.plugins import Plugin
from store.keys import derive_seed, digest, problem_key
from store.plans import INPUTS, PlanSlot
from store.records import Generation

if TYPE_CHECKING:
    from executor import Decoding

_EARLIER_FILES = 50  # or a planner with a file for each problem would list them all with every plan
_FORECAST_TOKENS = 100  # nothing limits its plans; a forecast takes them to be this long


@dataclass(frozen=True, slots=True)
class FunctionModel:
    """``(problem: str) -> str``, plain or async. What it spends by itself cannot be seen, and counts as nothing."""

    code: Plugin
    fingerprint: str  # tells its plans from those that it wrote with other files to read
    diffusion = hosted = False
    concurrency = 8

    @property
    def name(self) -> str:
        return self.code.name

    def identity(self) -> Mapping[str, Any]:
        command = {"command": self.code.command} if self.code.is_object else {}
        return {"model": self.name, "fingerprint": self.fingerprint, **command}

    def request(self, problem: str) -> Request:
        return Request(Prompt((Segment("problem", problem),)), Sampling(_FORECAST_TOKENS))

    def sampling(self, max_tokens: int, temperature: float) -> Sampling:
        return Sampling(_FORECAST_TOKENS)

    def price(self, input_tokens: int, output_tokens: int) -> float:
        return 0.0

    def max_cost(self, request: Request) -> float:
        return 0.0

    def check(self) -> None:
        """Its file has been read already."""

    def check_request(self, request: Request) -> None:
        """It takes any problem."""

    async def generate(self, request: Request) -> Reply:
        problem = request.prompt.text
        if not self.code.is_object:
            return await self._call(problem)
        if problem not in self.code.replies:  # it may have been called already, to check a stored run
            self.code.replies[problem] = await self._call(problem)
        reply: Reply = self.code.replies[problem]
        return reply

    async def _call(self, problem: str) -> Reply:
        function = self.code.load()
        started = time.perf_counter()
        opened = Inputs(Path(self.code.file))
        try:
            with watching(self.code.inputs), watching(opened):
                plan = await asyncio.to_thread(function, problem)
                plan = await plan if inspect.isawaitable(plan) else plan
        except (Exception, SystemExit) as error:
            raise RejectedRequest(self.code.fault("The planner", error)) from error
        if not isinstance(plan, str):
            raise RejectedRequest(f"The planner {self.name} returned {plan!r:.60}. It must return the plan's text.")
        details = {} if self.code.is_object else {INPUTS: self._inputs(opened)}
        return Reply(plan, "end", problem, time.perf_counter() - started, cost_usd=0.0, details=details)

    def _inputs(self, opened: Inputs) -> dict[str, str | None]:
        """The files behind one plan: those that its call opened, and those read earlier, which it may have kept."""
        so_far = self.code.inputs
        earlier = dict(list(so_far.read.items())[:_EARLIER_FILES])
        gone = {name for name in opened.changed() if opened.state(name) == MISSING}  # temporary files
        so_far.written |= gone
        read = earlier | opened.read
        return {name: None if name in so_far.written else read[name] for name in read} | dict.fromkeys(opened.written)

    async def aclose(self) -> None:
        """It holds nothing."""


@dataclass(frozen=True, slots=True)
class Plan:
    text: str
    generation: Generation | None = None


@dataclass(frozen=True, slots=True)
class ModelPlanner:
    """A text model plus a prompt. It also writes the wrong-strategy plans."""

    name: str  # as the user gave it: a model's name, or "self"
    slot: PlanSlot
    model: TextModel
    identity: Mapping[str, Any]  # that of the imported plans' writer, where they cover every problem
    settings: Sampling | Decoding
    template: Template
    plan_seed: int
    task: str = ""
    imported: Mapping[str, Generation] = field(default_factory=dict)

    def request(self, problem: str) -> Request:
        ask = self.template.wrong_strategy if self.slot.kind == WRONG_STRATEGY else self.template.plan
        return Request(
            ask(problem, self.slot.format, self.slot.budget, self.task),
            self.settings,
            seed=derive_seed(self.plan_seed, self.slot.kind, problem_key(problem)),
            keep_tokens=self.slot.budget if self.model.diffusion else None,
        )

    async def plan(self, problem: str, calls: Calls) -> Plan:
        return await _plan_from_call(self, problem, calls)

    @property
    def prompt(self) -> dict[str, str]:
        """The template texts that it uses."""
        prefix = self.slot.kind.replace("-", "_")
        texts = {part: getattr(self.template, f"{prefix}_{part}") for part in ("system", "message")}
        return {**texts, "format": self.template.formats[self.slot.format], "task": self.task}

    def record(self) -> dict[str, Any]:
        """Its part of a run's condition."""
        own_decoding = {"decoding": self.settings.resolved()} if self.model.diffusion and self.name != "self" else {}
        return {
            "planner": self.name,
            "planner_model": {**self.identity, **own_decoding},
            "format": self.slot.format,
            "budget": self.slot.budget,
            "planner_temperature": self.settings.temperature,
            "plan_seed": self.plan_seed if self.settings.draws_random else None,
            "plan_prompt": self.prompt,
        }


@dataclass(frozen=True, slots=True)
class GivenPlans:
    """Plans that the user wrote or brought: ``--plan TEXT`` or ``file:PLANS.jsonl``."""

    name: str
    plans: Mapping[str, str]  # by problem key
    format: str | None = None
    budget: int | None = None
    author: str | None = None  # what its model is called, if not by its name

    async def plan(self, problem: str, calls: Calls) -> Plan:
        if (text := self.plans.get(problem_key(problem))) is None:
            raise RejectedRequest(f"{self.name} has no plan for this problem.")
        return Plan(_without_thinking(text, self.name, calls))

    def record(self) -> dict[str, Any]:
        identity = {"model": self.author or self.name, "fingerprint": digest(dict(self.plans))}
        return {"planner": self.name, "planner_model": identity, "format": self.format, "budget": self.budget}


@dataclass(frozen=True, slots=True)
class OwnPlanner:
    """The user's function. Its plans are stored like a model's, under a fingerprint of its code and its files."""

    model: FunctionModel
    imported: Mapping[str, Generation] = field(default_factory=dict)  # written by this very code, by problem key

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def slot(self) -> PlanSlot:
        return PlanSlot(self.name, OWN_FORMAT, 0)

    @property
    def identity(self) -> Mapping[str, Any]:
        return self.model.identity()

    def request(self, problem: str) -> Request:
        return self.model.request(problem)

    async def plan(self, problem: str, calls: Calls) -> Plan:
        return await _plan_from_call(self, problem, calls)

    def record(self) -> dict[str, Any]:
        return {"planner": self.name, "planner_model": {"model": self.name, "fingerprint": self.model.fingerprint}}


Author = ModelPlanner | OwnPlanner
"""A planner whose plans are calls."""
Planner = Author | GivenPlans


async def _plan_from_call(planner: Author, problem: str, calls: Calls) -> Plan:
    request = planner.request(problem)
    if imported := planner.imported.get(problem_key(problem)):
        generation = calls.find(generation_key(planner.identity, request)) or calls.adopt(imported)
    else:
        generation = await calls.generate(planner.model, request, planner.slot.kind)
    plan_of(generation, planner.name)  # raises if the call wrote no plan
    return Plan(_without_thinking(generation.text, planner.name, calls), generation)


def _without_thinking(text: str, planner: str, calls: Calls) -> str:
    plan = read_plan(text, planner)
    if plan != text.strip():
        calls.notice(f"The plans of {planner} hold its thinking. The executor is shown only the rest.")
    return plan
