"""How the executor's message is framed: the worked examples before it, and whether it goes in a chat template."""

from dataclasses import dataclass, replace
from typing import Any

from agents.data.problems import Shot
from agents.graph.templates import Template
from agents.models.protocol import Prompt, Segment, Turn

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
