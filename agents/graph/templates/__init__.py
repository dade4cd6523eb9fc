"""Prompt templates. They are data: the TOML files beside this module, or a user's own."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from agents.data.problems import Shot
from agents.models.presets import Defaults
from agents.models.protocol import Prompt, Segment
from store import InputError
from store.errors import unknown
from store.keys import digest
from store.settings import DEFAULT_TEMPLATE

_FOLDER = Path(__file__).parent
_WORDS_PER_TOKEN = 0.55  # plans are dense in numbers and symbols, which take more tokens than prose
_REQUIRED = (("layout", "{problem}"), ("plan_message", "{problem}"), ("wrong_strategy_message", "{problem}"))
_PLAN_IN_MESSAGE = (("layout", "{plan_lines}"), ("plan_lines", "{plan}"))
_PLAN_IN_PREFILL = (("prefill", "{plan}"),)


@dataclass(frozen=True, slots=True)
class Template:
    """The texts of every prompt. ``paper.toml`` explains each key."""

    name: str
    instruction: str
    layout: str
    plan_lines: str
    prefill: str
    shot_reply: str
    plan_system: str
    plan_message: str
    wrong_strategy_system: str
    wrong_strategy_message: str
    formats: Mapping[str, str]

    @property
    def prefills_plan(self) -> bool:
        """Whether the plan starts the executor's reply, instead of standing in its message."""
        return "{plan}" in self.prefill

    def solve(self, instruction: str, problem: str, plan: str | None) -> Prompt:
        """The executor's prompt. Without a plan it lacks the plan and its lines, and nothing else."""
        layout = self.layout.replace("{plan_lines}", "" if plan is None else self.plan_lines)
        named = {"instruction": self.instruction or instruction, "problem": problem}
        if not named["instruction"]:
            layout = re.sub(r"\{instruction\}\s*", "", layout)
        segments = _segments(layout, named if plan is None else {**named, "plan": plan})
        before, placed, after = self.prefill.partition("{plan}")
        if plan is None or not placed:
            return Prompt(segments, prefill=before + after)
        return Prompt(segments, prefill=before + plan + after, prefill_plan=(len(before), len(before) + len(plan)))

    def reply(self, shot: Shot) -> str:
        """The reply of a worked example. If only {solution} is asked for and there is none, the answer stands in."""
        solution = shot.solution or ("" if "{answer}" in self.shot_reply else shot.answer)
        return Prompt(_segments(self.shot_reply, {"solution": solution, "answer": shot.answer})).text

    def plan(self, problem: str, format: str, budget: int, task: str = "") -> Prompt:
        return self._ask(self.plan_system, self.plan_message, problem, format, budget, task)

    def wrong_strategy(self, problem: str, format: str, budget: int, task: str = "") -> Prompt:
        return self._ask(self.wrong_strategy_system, self.wrong_strategy_message, problem, format, budget, task)

    def overridden(self, changes: Mapping[str, Any], name: str) -> Template:
        """This template with some keys replaced, and formats added or replaced."""
        keys = [each.name for each in fields(self) if each.name != "name"]
        for key, value in changes.items():
            if key not in keys:
                raise unknown(f"key in template {name}", key, keys)
            texts = value.values() if key == "formats" and isinstance(value, Mapping) else [value]
            if (key == "formats") != isinstance(value, Mapping) or not all(isinstance(text, str) for text in texts):
                raise InputError(
                    f"Template {name}: {key} must be {'a table of texts' if key == 'formats' else 'text'}."
                )
        new = replace(self, **{**changes, "name": name, "formats": {**self.formats, **changes.get("formats", {})}})
        if new.prefills_plan and "{plan}" in new.plan_lines and "plan_lines" not in changes:
            new = replace(new, plan_lines="")
        for key, placeholder in (*_REQUIRED, *(_PLAN_IN_PREFILL if new.prefills_plan else _PLAN_IN_MESSAGE)):
            if getattr(new, key).count(placeholder) != 1:
                raise InputError(f"Template {name}: {key} must hold {placeholder} exactly once.")
        if new.prefills_plan and "{plan}" in new.plan_lines:
            raise InputError(
                f"Template {name}: the plan goes in one place. Take {{plan}} out of plan_lines or prefill."
            )
        return new

    def _ask(self, system: str, message: str, problem: str, format: str, budget: int, task: str) -> Prompt:
        if format not in self.formats:
            raise unknown("plan format", format, self.formats)
        sizes = {"budget": str(budget), "words": str(max(1, int(budget * _WORDS_PER_TOKEN)))}
        common = {**sizes, "format": Prompt(_segments(self.formats[format], sizes)).text}
        named = {**common, "task": f"{task}\n\n" if task else "", "problem": problem}
        return Prompt(_segments(message, named), system=Prompt(_segments(system, {**common, "brace": "{"})).text)


def escaped(system: str) -> str:
    """The ``plan_system`` that gives the planner exactly this text, even if the text spells a placeholder."""
    return re.sub(r"\{(?=(format|budget|words|brace)\})", "{brace}", system)


@dataclass(frozen=True, slots=True)
class GivenTemplate:
    """A template that is passed as a dict. Unless that has a ``name``, it is named after a hash of its texts."""

    name: str
    digest: str
    changes: Mapping[str, Any] = field(compare=False)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> GivenTemplate:
        changes = {key: value for key, value in given.items() if key != "name"}
        load_template().overridden(changes, str(given.get("name", "dict")))  # which refuses what is not text
        hashed = digest(changes)
        return cls(str(given.get("name") or f"dict-{hashed[:8]}"), hashed, changes)

    def __str__(self) -> str:
        return self.name


def _segments(text: str, values: Mapping[str, str]) -> tuple[Segment, ...]:
    """Fill placeholders in one pass, so that a placeholder spelled inside a value stays text."""
    parts = re.split(r"\{(" + "|".join(values) + r")\}", text)
    return tuple(
        Segment(part, values[part]) if position % 2 else Segment("", part)
        for position, part in enumerate(parts)
        if position % 2 or part
    )


def bundled_templates() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def model_template(defaults: Defaults) -> Template:
    """The template that a model has unless the user gives another."""
    return load_template(defaults.template).overridden(defaults.prompts, defaults.template)


@cache
def load_template(name: str = DEFAULT_TEMPLATE) -> Template:
    """A bundled template. Keys that it leaves out are the default's."""
    if name not in bundled_templates():
        raise unknown("template", name, bundled_templates())
    keys = tomllib.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))
    return Template(name=name, **keys) if name == DEFAULT_TEMPLATE else load_template().overridden(keys, name)
