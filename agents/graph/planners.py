"""Where a plan comes from. A planner is handed the problem's text alone, so it cannot see the gold."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from agents.calls.cached import Calls, RejectedRequest, generation_key
from agents.graph.function_model import FunctionModel
from agents.models.protocol import Request, Sampling, TextModel
from agents.plans.corruptions import WRONG_STRATEGY
from agents.plans.files import OWN_FORMAT
from agents.plans.templates import Template
from agents.plans.thinking import plan_in, plan_of
from store.keys import derive_seed, digest, problem_key
from store.plans import PlanSlot
from store.records import Generation

if TYPE_CHECKING:
    from executor import Decoding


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
        return await _written(self, problem, calls)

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
        return Plan(_read(text, self.name, calls))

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
        return await _written(self, problem, calls)

    def record(self) -> dict[str, Any]:
        return {"planner": self.name, "planner_model": {"model": self.name, "fingerprint": self.model.fingerprint}}


Author = ModelPlanner | OwnPlanner
"""A planner whose plans are calls."""
Planner = Author | GivenPlans


async def _written(planner: Author, problem: str, calls: Calls) -> Plan:
    request = planner.request(problem)
    if imported := planner.imported.get(problem_key(problem)):
        generation = calls.find(generation_key(planner.identity, request)) or calls.adopt(imported)
    else:
        generation = await calls.generate(planner.model, request, planner.slot.kind)
    plan_of(generation, planner.name)  # raises if the call wrote no plan
    return Plan(_read(generation.text, planner.name, calls), generation)


def _read(text: str, planner: str, calls: Calls) -> str:
    plan = plan_in(text, planner)
    if plan != text.strip():
        calls.notice(f"The plans of {planner} hold its thinking. The executor is shown only the rest.")
    return plan
