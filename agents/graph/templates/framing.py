"""How the executor's message is framed: the worked examples before it, and whether it goes in a chat template."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from agents.data.problems import Shot
from agents.graph.placement import MESSAGE
from agents.graph.templates import Template
from agents.models.hosted.model import HostedModel
from agents.models.local.model import DiffusionGemmaModel
from agents.models.protocol import Prompt, Segment, TextModel, Tokenizing, Turn, UnavailableError
from store import InputError
from store.errors import unknown
from store.records import Problem

if TYPE_CHECKING:
    from agents.graph.condition import LiveCondition

_FORMS = ("turns", "text")
_PROBLEMS_CHECKED = 20  # the longest in characters, among which is nearly always the longest in tokens
_NEW_PROBLEM = ("\n\nQuestion:", "\n\nProblem:", "\n\nQ:")  # how base models run on; OpenAI's API takes four stops
_LONGEST_STOP = 40  # characters


@dataclass(frozen=True, slots=True)
class Framing:
    """The shots and the form of a prompt. They are the same for every problem, with and without a plan."""

    shots: tuple[Shot, ...] = ()
    as_text: bool = False  # the shots stand in the message, and are no turns of their own
    plain: bool = False  # there is no chat template

    def around(self, prompt: Prompt, template: Template, instruction: str) -> Prompt:
        """The prompt after its shots. Each shot is asked as a problem with no plan is."""
        pairs = [(template.solve(instruction, shot.problem, None).text, template.reply(shot)) for shot in self.shots]
        if self.as_text and pairs:
            text = "".join(f"{message}{reply}\n\n" for message, reply in pairs)
            prompt = replace(prompt, segments=(Segment("", text), *prompt.segments))
        elif pairs:
            turns: list[Turn] = []
            for message, reply in pairs:
                turns += [Turn("user", message), Turn("assistant", reply.strip())]
            prompt = replace(prompt, earlier=(*turns, *prompt.earlier))
        return replace(prompt, plain=True, stop=_stops(template, instruction)) if self.plain else prompt

    def record(self, template: Template) -> dict[str, Any]:
        """Its part of a stored condition. The shots are stored whole, so that an export can be repeated."""
        record: dict[str, Any] = {"shots": len(self.shots), "shots_as": "turns", "no_chat_template": self.plain}
        if self.shots:
            record["shots_as"] = "text" if self.as_text else "turns"
            record["shot_prompt"] = {"reply": template.shot_reply, "examples": [each._asdict() for each in self.shots]}
        return record


def _stops(template: Template, instruction: str) -> tuple[str, ...]:
    """The texts that show a model to have begun another problem. One is the start of the template's own message."""
    before_problem = template.solve(instruction, "\0", None).text.partition("\0")[0]
    opening = before_problem.strip().partition("\n")[0][:_LONGEST_STOP].rstrip()
    return (f"\n{opening}", *_NEW_PROBLEM) if opening else _NEW_PROBLEM


def check_framing(executor: TextModel, shots_as: str | None, no_chat_template: bool | None) -> None:
    """Refuse a form of prompt that the executor cannot take."""
    if shots_as not in (None, *_FORMS):
        raise unknown("form of shots", shots_as, _FORMS)
    if not no_chat_template:
        return
    if shots_as == "turns":
        raise InputError("Plain text has no turns. With --no-chat-template, leave out --shots-as.")
    if isinstance(executor, DiffusionGemmaModel) or (isinstance(executor, HostedModel) and executor.api != "openai"):
        raise InputError(f"{executor.name} takes only chats. Leave out --no-chat-template.")


def check_shots_fit(condition: LiveCondition, problems: Iterable[Problem]) -> None:
    """Refuse shots that leave no room for the longest problem, a plan of the whole budget, and the reply."""
    executor = condition.executor
    check = executor.check_fits if isinstance(executor, HostedModel) else executor.check_request
    longest = sorted(problems, key=lambda problem: len(problem.text))[-_PROBLEMS_CHECKED:]
    try:
        plan = _longest_plan(condition)
        for problem in reversed(longest):
            check(condition.request(problem, plan))
    except UnavailableError:
        return  # it is reported where the models are checked
    except InputError as error:
        raise InputError(f"--shots {len(condition.framing.shots)} is too many. {error}") from None


def _longest_plan(condition: LiveCondition) -> str | None:
    if condition.planning.planner is None or condition.placement != MESSAGE:
        return None
    budget = condition.planning.record()["budget"] or 0
    filler = "a " * budget
    if isinstance(condition.executor, Tokenizing):
        return condition.executor.decode(condition.executor.encode(filler)[:budget])
    return filler
