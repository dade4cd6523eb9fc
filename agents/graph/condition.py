"""A condition is the planner, executor and settings under which a problem is solved."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from agents.data import Problem
from agents.graph.corruptions import Corruption
from agents.graph.placement import MESSAGE, WHOLE_PROMPT, check_placement, place_plan, takes_no_canvas
from agents.graph.planners import ModelPlanner, OwnPlanner, Planner
from agents.graph.templates import Template
from agents.graph.templates.framing import Framing
from agents.models.calls import RejectedRequest
from agents.models.canvas import StartingCanvas
from agents.models.local.model import DiffusionGemmaModel
from agents.models.protocol import Conversation, Prompt, Request, Sampling, Scoring, TextModel
from executor import Decoding
from store import InputError
from store.condition import PLAN_FIELDS
from store.keys import derive_seed
from store.settings import SETTINGS, names_in

_UNUSED = dict.fromkeys(name for name in (*names_in("decoding"), "max_tokens") if SETTINGS[name].always_stored)


def check_sees_plan(executor: TextModel, template: Template) -> None:
    if executor.hosted and template.prefills_plan:
        raise InputError(
            f"{executor.name} is behind a server, which takes no prefill, so it would never see the plan. "
            "Put {plan} in the template's plan_lines."
        )


@dataclass(frozen=True, slots=True)
class PlanSource:
    """Where the plans of a condition come from: its planner, and any corruption of them."""

    planner: Planner | None = None
    corruption: str | None = None
    writer: ModelPlanner | None = None  # of wrong-strategy plans
    donors: Mapping[str, Problem] = field(default_factory=dict)  # of mismatched plans, by problem key
    rewriting: Corruption | None = None  # what `corruption` names
    golds: Mapping[str, str] = field(default_factory=dict)  # by problem key; only for a corruption that needs them

    @property
    def asked(self) -> Planner | None:
        """The planner, unless the corruption has no use for its plans."""
        return self.planner if self.rewriting is None or self.rewriting.needs_plan else None

    @property
    def models(self) -> list[TextModel]:
        return [each.model for each in (self.asked, self.writer) if isinstance(each, ModelPlanner | OwnPlanner)]

    def record(self) -> dict[str, Any]:
        record = {**dict.fromkeys(PLAN_FIELDS), "planner": "none", "corruption": self.corruption}
        if self.planner:
            record |= self.planner.record()
        if self.rewriting and self.rewriting.code:
            record["corruption_model"] = self.rewriting.code.identity
        if self.writer:
            written = self.writer.record()
            # A file of plans leaves these unused, but the writer reads them.
            record |= {
                key: written[key]
                for key in ("format", "budget", "planner_temperature", "plan_seed")
                if record[key] is None
            }
            record["corruption_writer"] = written["planner"]
            record["corruption_model"] = written["planner_model"]
            record["corruption_prompt"] = written["plan_prompt"]
        return record


@dataclass(frozen=True, slots=True)
class LiveCondition:
    """A condition with its models looked up, ready to run."""

    planning: PlanSource
    executor_name: str
    executor: TextModel
    settings: Sampling | Decoding
    template: Template
    instruction: str
    seed: int
    framing: Framing = field(default_factory=Framing)
    placement: str = MESSAGE
    guide: str = WHOLE_PROMPT

    def __post_init__(self) -> None:
        check_placement(self.executor_name, self.settings, self.placement, self.guide)

    @property
    def models(self) -> list[TextModel]:
        return [*self.planning.models, self.executor]

    @property
    def draws_on_seed(self) -> bool:
        corruption = self.planning.rewriting
        return self.settings.draws_random or bool(corruption and corruption.draws_random)

    @property
    def guides_plan(self) -> bool:
        return self.guide != WHOLE_PROMPT and isinstance(self.settings, Decoding) and self.settings.cfg_scale > 0

    def request(
        self,
        problem: Problem,
        plan: str | None,
        conversation: Conversation | None = None,
        canvas: StartingCanvas | None = None,
    ) -> Request:
        """What the executor is asked."""
        if canvas and not isinstance(self.settings, Decoding):
            raise RejectedRequest(takes_no_canvas(self.executor_name, "this graph"))
        request = Request(
            self._prompt(problem, plan if self.placement == MESSAGE else None, conversation),
            self.settings,
            seed=derive_seed(self.seed, "completion", problem.key),
            canvas=place_plan(plan, self.placement, canvas),
        )
        if not self.guides_plan:
            return request
        if plan:
            return replace(request, guided="plan")
        assert isinstance(self.settings, Decoding)
        return replace(request, settings=replace(self.settings, cfg_scale=0.0))  # there is nothing to mask

    def score_request(
        self, problem: Problem, plan: str | None, conversation: Conversation | None, scoring: Scoring
    ) -> Request:
        """The call that scores a text as this problem's solution."""
        if not isinstance(self.settings, Decoding):
            raise RejectedRequest(f"{self.executor_name} cannot score a text. Use a local masked diffusion model.")
        if plan is not None and self.placement != MESSAGE:
            raise RejectedRequest('A text is scored with its plan in the message. Pass placement="message" to score.')
        return Request(self._prompt(problem, plan, conversation), self.settings, scoring=scoring)

    def _prompt(self, problem: Problem, plan: str | None, conversation: Conversation | None) -> Prompt:
        if plan is not None:
            check_sees_plan(self.executor, self.template)
        if conversation is None:
            prompt = self.template.solve(self.instruction, problem.text, plan)
        elif conversation.prefill and self.executor.hosted:
            raise RejectedRequest(f"{self.executor_name} is behind a server, which takes no prefill.")
        else:
            prompt = conversation.around(self.template.solve(self.instruction, conversation.message, plan))
        return self._as_given(self.framing.around(prompt, self.template, self.instruction))

    def _as_given(self, prompt: Prompt) -> Prompt:
        """The prompt with the prefill that the executor really gets, which is the one that keys must hold."""
        return self.executor.after_empty_thought(prompt) if isinstance(self.executor, DiffusionGemmaModel) else prompt

    def record(self) -> dict[str, Any]:
        """The condition as it is stored: defaults filled, unused fields None, and enough to repeat the run."""
        template = self.template
        identity = dict(self.executor.identity())
        return {
            **self.planning.record(),
            "executor": self.executor_name,
            "executor_model": identity,
            **({"quantize": identity["quantize"]} if "quantize" in identity else {}),
            **_UNUSED,
            **self.settings.resolved(),
            **({"placement": self.placement} if self.planning.planner and self.placement != MESSAGE else {}),
            **({"guide": self.guide} if self.guides_plan else {}),
            "template": template.name,
            "prompt": {
                "instruction": template.instruction or self.instruction,
                "layout": template.layout,
                "plan_lines": template.plan_lines,
                "prefill": self._as_given(Prompt((), prefill=template.prefill)).prefill,
            },
            **self.framing.record(template),
            "seed": self.seed if self.draws_on_seed else None,
        }
