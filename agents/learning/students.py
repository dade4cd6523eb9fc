"""The model that is trained, in either role: its examples, its network, and the defaults that it will bring.

An example's prompt comes from the same template and encoder as the prompt that the trained model will be given.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import fields
from random import Random
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from agents.data.instructions import instruction_for, task_for
from agents.graph.placement import MESSAGE
from agents.graph.templates import load_template, model_template
from agents.graph.templates.framing import Framing
from agents.models.catalog import Catalog
from agents.models.local.causal import CausalCheckpoint, reply_end_id
from agents.models.local.model import AutoregressiveModel, DiffusionModel, LocalModel
from agents.models.presets import bundled_names
from agents.models.trained import Role
from agents.plugins import is_code
from executor import Checkpoint, Decoding, Placement
from executor.training import Example, TrainingRow, check_trainable, load_trainable, masked_row
from store import InputError
from store.records import Run
from store.settings import DEFAULTS
from store.trace import Trace

_log = logging.getLogger(__name__)


class Sizes(NamedTuple):
    """What a network's need for memory follows from."""

    layers: int
    width: int
    mlp_width: int
    vocabulary: int


class Student(Protocol):
    """What the trainer needs of a role."""

    role: Role
    model: LocalModel
    preset: dict[str, Any]  # the defaults that its folder will bring
    sizes: Sizes

    def example(self, trace: Trace) -> Example | None:
        """What it learns from a right answer. None if the trace has nothing for it, or is too long."""

    def row(self, example: Example, random: Random) -> TrainingRow:
        """One showing of an example."""

    def load(self, placement: Placement, checkpointing: bool) -> tuple[torch.nn.Module, dict[str, Any]]:
        """Its network, and the arguments of peft's `LoraConfig` that say where the adapter goes."""

    def logits(self, network: torch.nn.Module, ids: Tensor, lengths: list[int], reads: Tensor) -> Tensor:
        """[R, vocabulary] for a collated batch."""


class PlannerStudent:
    """An autoregressive model that learns to write the run's plans."""

    role: Role = "planner"

    def __init__(self, catalog: Catalog, name: str, run: Run, traces: list[Trace]) -> None:
        if not any(trace.plan for trace in traces):
            raise InputError(f"{run.name} has no plans to learn from. Make the teacher run with a --planner.")
        if run.condition.corruption:
            raise InputError(f"The plans of {run.name} were corrupted. Make the teacher run without --corrupt.")
        if run.condition.get("placement") == "markers":
            raise InputError(f"The executor of {run.name} never saw its plans. Make the run with another --placement.")
        if catalog.preset(name).target.kind != "autoregressive":
            raise InputError(f"{name} cannot be trained as a planner. Give --model an hf: model, or mini-ar.")
        model = catalog.model(name)
        assert isinstance(model, AutoregressiveModel) and isinstance(model.weights.checkpoint, CausalCheckpoint)
        self.model: LocalModel = model
        self._checkpoint = model.weights.checkpoint
        _refuse_adapter(name, self._checkpoint)
        self.sizes = Sizes(*self._checkpoint.sizes())
        self._end_id = reply_end_id(name, self._checkpoint.tokenizer())
        self._task = task_for(run.grader or "")

        defaults = catalog.defaults(name)
        prompts = dict(defaults.prompts)
        self._template = model_template(defaults)
        self._format = run.condition.get("format") or DEFAULTS["format"]
        if self._format not in self._template.formats:  # it came with the run's experiment, or with a file of plans
            wording = (run.condition.get("plan_prompt") or {}).get("format")
            formats = {self._format: wording or self._template.formats[DEFAULTS["format"]]}
            prompts["formats"] = {**self._template.formats, **formats}
            self._template = self._template.overridden(prompts, defaults.template)
        # Plans that no model wrote have no budget. Theirs must leave room for the longest and its end token.
        longest = max(len(model.encode(trace.plan or "")) for trace in traces)
        self._budget = run.condition.get("budget") or max(defaults.budget or DEFAULTS["budget"], longest + 1)
        self.preset: dict[str, Any] = {
            "template": defaults.template,
            "prompts": prompts,
            "format": self._format,
            "budget": self._budget,
        }
        if defaults.max_tokens:
            self.preset["max_tokens"] = defaults.max_tokens

    def example(self, trace: Trace) -> Example | None:
        if not trace.plan or not trace.problem.text:
            return None
        if trace.plan_shown not in (None, trace.plan):  # a graph corrupted it, so the verdict and leak are another's
            return None
        prompt = self.model.prompt_ids(self._template.plan(trace.problem.text, self._format, self._budget, self._task))
        answer = self.model.encode(trace.plan)
        if not trace.plan_truncated:  # where a plan was cut off is no place to end one
            answer.append(self._end_id)
        fits = len(prompt) + len(answer) <= self._checkpoint.context
        return Example(prompt, answer) if fits else None

    def row(self, example: Example, random: Random) -> TrainingRow:
        ids = [*example.prompt_ids, *example.answer_ids[:-1]]
        reads = list(range(len(example.prompt_ids) - 1, len(ids)))
        return TrainingRow(ids, reads, list(example.answer_ids), weight=1 / len(reads))

    def load(self, placement: Placement, checkpointing: bool) -> tuple[torch.nn.Module, dict[str, Any]]:
        from transformers.pytorch_utils import Conv1D

        network = self._checkpoint.load_network(placement)
        if checkpointing and network.supports_gradient_checkpointing:
            renamed = getattr(network, "activation_checkpointing_enable", None)  # in later versions of transformers
            (renamed or network.gradient_checkpointing_enable)({"use_reentrant": False})
        transposed = any(isinstance(module, Conv1D) for module in network.modules())  # as GPT-2's matrices are
        return network, {"target_modules": "all-linear", "task_type": "CAUSAL_LM", "fan_in_fan_out": transposed}

    def logits(self, network: torch.nn.Module, ids: Tensor, lengths: list[int], reads: Tensor) -> Tensor:
        padded = pad_sequence(list(torch.split(ids, lengths)), batch_first=True, padding_value=-1)
        real = padded >= 0
        logits: Tensor = network(input_ids=padded.clamp(min=0), attention_mask=real.long(), use_cache=False).logits
        rows, columns = real.nonzero()[reads].unbind(1)
        return logits[rows, columns]


class ExecutorStudent:
    """A diffusion model that learns the run's solutions: without their plans, or with `keep_plan` after them."""

    role: Role = "executor"

    def __init__(self, catalog: Catalog, name: str, run: Run, keep_plan: bool) -> None:
        if keep_plan and not run.condition.planned:
            raise InputError(f"{run.name} has no plans, so --keep-plan has none to keep. Leave it out.")
        if catalog.preset(name).target.kind != "diffusion":
            raise InputError(
                f"{name} cannot be trained as an executor. Give --model a LLaDA, Dream or Qwen3-MDLM checkpoint."
            )
        model = catalog.model(name)
        assert isinstance(model, DiffusionModel) and isinstance(model.weights.checkpoint, Checkpoint)
        self.model: LocalModel = model
        self._checkpoint = model.weights.checkpoint
        check_trainable(name, self._checkpoint)
        _refuse_adapter(name, self._checkpoint)
        arch = self._checkpoint.architecture
        self.sizes = Sizes(arch.layers, arch.width, arch.mlp_width, arch.vocab_rows)
        self._keep_plan = keep_plan
        if name == run.executor and not self._is_writer(run.condition.model("executor")):
            _log.warning("%s has other weights now than it had in %s. Those of now are trained.", name, run.name)
        self._placement = (run.condition.get("placement") or MESSAGE) if keep_plan else MESSAGE
        if self._placement != MESSAGE and not self._is_writer(run.condition.model("executor")):
            raise InputError(
                f"{run.name} pinned its plans among the tokens of {run.executor}, so --keep-plan can train only that "
                "model. Leave out --model, or make the teacher run with this one."
            )
        self._framing = Framing(plain=bool(run.condition.get("no_chat_template")))  # with none of the run's shots

        defaults = catalog.defaults(name)
        usual = load_template(defaults.template)
        self._instruction = instruction_for(run.grader or "numeric")
        texts = dict(run.condition["prompt"])
        if texts["instruction"] == self._instruction:  # another benchmark will then bring its own
            texts["instruction"] = ""
        prompts = {**defaults.prompts, **texts}
        self._template = usual.overridden(prompts, defaults.template)
        decoding = _decoding_of(run) or dict(defaults.decoding)
        self._canvas_length = Decoding(**decoding).gen_length
        # A folder may name only a bundled planner.
        planners = [each for each in (run.planner, defaults.planner) if each in ("self", *bundled_names())]
        brought = {
            "template": defaults.template,
            "prompts": {key: text for key, text in prompts.items() if text != getattr(usual, key)},
            "no_chat_template": self._framing.plain,
            "decoding": decoding,
            "planner": next(iter(planners), None) if keep_plan else "none",
            "placement": self._placement,
            "budget": defaults.budget,
        }
        self.preset: dict[str, Any] = {key: value for key, value in brought.items() if value}

    def example(self, trace: Trace) -> Example | None:
        solution = trace.generation
        if solution is None or not trace.problem.text:
            return None
        plan = trace.plan_shown if self._keep_plan and self._placement == MESSAGE else None
        asked = self._template.solve(self._instruction, trace.problem.text, plan)
        prompt = self.model.prompt_ids(self._framing.around(asked, self._template, self._instruction))
        pinned = frozenset(solution.details.get("pinned_plan", ()))
        if pinned and self._placement == MESSAGE:  # the plan stood on the canvas, and will not now
            answer, pinned = self._encoded(solution.details["graded_text"]), frozenset()
        elif self._is_writer(solution.model) and solution.details.get("token_ids"):
            answer = list(solution.details["token_ids"])
        elif pinned:  # among the tokens of another model in the run's graph
            return None
        else:
            answer = self._encoded(solution.text)
        if len(answer) > self._canvas_length or len(prompt) + self._canvas_length > self._checkpoint.context:
            return None
        # The end tokens that fill the canvas count as answer, which is how the model learns where to stop.
        answer += [self._checkpoint.vocabulary.eos_id] * (self._canvas_length - len(answer))
        return Example(prompt, answer, pinned)

    def _is_writer(self, identity: Mapping[str, Any]) -> bool:
        """Whether a stored model's tokens are this one's: it has these files, with or without an adapter."""
        return all(identity.get(key) == value for key, value in self._checkpoint.identity.items())

    def _encoded(self, text: str) -> list[int]:
        """A solution's tokens, with an end token unless they fill the canvas."""
        ids = self.model.encode(text)
        if len(ids) == self._canvas_length:
            return ids
        return [*ids, reply_end_id(self.model.name, self._checkpoint.tokenizer())]

    def row(self, example: Example, random: Random) -> TrainingRow:
        checkpoint = self._checkpoint
        return masked_row(example, checkpoint.vocabulary.mask_id, checkpoint.architecture.logit_shift, random)

    def load(self, placement: Placement, checkpointing: bool) -> tuple[torch.nn.Module, dict[str, Any]]:
        network = load_trainable(self._checkpoint, placement, checkpointing)
        return network, {"target_modules": network.layer_matrices}

    def logits(self, network: torch.nn.Module, ids: Tensor, lengths: list[int], reads: Tensor) -> Tensor:
        logits: Tensor = network(ids, lengths, reads)
        return logits


def _refuse_adapter(name: str, checkpoint: Checkpoint | CausalCheckpoint) -> None:
    if checkpoint.adapter:
        raise InputError(f"{name} is itself an adapter. Give --model its base, {checkpoint.source.name}.")


def _decoding_of(run: Run) -> dict[str, Any]:
    """The run's decoding, as a preset's table. Empty if it was not that of a bidirectional model."""
    if not run.condition.get("block_length") or run.condition.get("sampler"):
        return {}
    values = {each.name: run.condition.get(each.name) for each in fields(Decoding)}
    if run.condition.get("guide"):  # it scaled the plan's guidance, and alone it would scale the whole prompt's
        del values["cfg_scale"]
    return {name: value for name, value in values.items() if value is not None and not is_code(value)}
