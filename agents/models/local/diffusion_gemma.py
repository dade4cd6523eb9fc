"""DiffusionGemma, through ``transformers``. It refines a canvas of random tokens, so our masked loop cannot run it."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from agents.models.local.causal import TransformersCheckpoint, end_ids
from agents.models.naming import GEMMA_TYPE
from agents.models.protocol import Prompt, Sampling
from executor import Completion, InputError, Job, Placement

SAMPLER_VERSION = 1  # raised whenever the same weights, prompt, settings and seed could give other tokens
_LOADER = "DiffusionGemmaForBlockDiffusion"
_THINKING_TAGS = ("<|channel>", "<channel|>")  # special tokens, without which its thinking would read as its answer
_EMPTY_THOUGHT = "<|channel>thought\n<channel|>"  # with thinking off, it writes this before every answer
_OPENING_EMPTY_THOUGHT = re.compile(r"\A\s*<\|channel>thought\s*<channel\|>")


@dataclass(frozen=True, slots=True)
class Renoising(Sampling):
    """DiffusionGemma's settings. Its temperature falls by a schedule of its own, so it always draws."""

    temperature: float | None = None
    steps_per_block: int | None = None  # the most for each canvas; None is the checkpoint's own

    def resolved(self) -> dict[str, Any]:
        steps = {"steps_per_block": self.steps_per_block} if self.steps_per_block else {}
        return Sampling.resolved(self) | steps


class GemmaCheckpoint(TransformersCheckpoint):
    """A DiffusionGemma checkpoint, known from its small files."""

    sampler_version = SAMPLER_VERSION

    def load(self, placement: Placement) -> GemmaModel:
        return GemmaModel(self._network(_LOADER, placement), self.tokenizer(), placement)

    def after_empty_thought(self, prompt: Prompt) -> Prompt:
        """The prompt with its prefill where the model's own answer would start: after an empty thought channel."""
        if not prompt.prefill or prompt.prefill.startswith(_THINKING_TAGS[0]) or not self._writes_empty_thought:
            return prompt
        plan = prompt.prefill_plan
        shift = len(_EMPTY_THOUGHT)
        moved = (plan[0] + shift, plan[1] + shift) if plan else None
        plain_from = None if prompt.prefill_plain_from is None else prompt.prefill_plain_from + shift
        return replace(
            prompt, prefill=_EMPTY_THOUGHT + prompt.prefill, prefill_plan=moved, prefill_plain_from=plain_from
        )

    @cached_property
    def _writes_empty_thought(self) -> bool:
        """False if it has no such channel, or if its chat template puts the empty one in the prompt."""
        tokenizer = self.tokenizer()
        if not tokenizer.chat_template or _THINKING_TAGS[0] not in tokenizer.get_added_vocab():
            return False
        text = tokenizer.apply_chat_template(
            [{"role": "user", "content": "a"}], tokenize=False, add_generation_prompt=True, **self.chat_template_kwargs
        )
        return not text.rstrip().endswith(_THINKING_TAGS[1])

    def _refuse_unsupported(self) -> None:
        import transformers

        if (model_type := self.config.get("model_type")) != GEMMA_TYPE:
            raise InputError(f"{self.name} is not a DiffusionGemma checkpoint: its model_type is {model_type}.")
        if _LOADER not in dir(transformers):
            raise InputError(
                f"{self.name} is a DiffusionGemma, which transformers {transformers.__version__} does not have. "
                "Run: pip install --upgrade transformers"
            )


class _Stopped(Exception):
    """Ends ``generate`` between two steps."""


class _StepCounter:
    """A streamer that counts the denoising passes."""

    def __init__(self, should_stop: Callable[[], bool]) -> None:
        self.passes = 0
        self._should_stop = should_stop

    def put_draft(self, value: Any) -> None:
        self.passes += 1
        if self._should_stop():
            raise _Stopped

    def put(self, value: Any) -> None:
        """Finished canvases are read from the result."""

    def end(self) -> None:
        """Nothing is held."""


class GemmaModel:
    """One prompt at a time: the library draws from the global generator, so rows would change each other's text."""

    def __init__(self, network: Any, tokenizer: Any, placement: Placement) -> None:
        self._network, self._tokenizer, self._placement = network, tokenizer, placement
        self._end_ids = end_ids(network, tokenizer)
        added = tokenizer.added_tokens_decoder.items()
        self._hidden_ids = {index for index, token in added if token.special and str(token) not in _THINKING_TAGS}

    def stream(
        self,
        take: Callable[[int], Sequence[Job]],
        sampling: Renoising,
        *,
        batch_size: int | None,
        should_stop: Callable[[], bool],
    ) -> Iterator[tuple[Job, Completion]]:
        """Complete one job after another, until ``take`` gives none."""
        while not should_stop() and (jobs := take(1)):
            try:
                completion = self._complete(jobs[0], sampling, _StepCounter(should_stop))
            except _Stopped:
                return
            yield jobs[0], completion

    def _complete(self, job: Job, sampling: Renoising, steps: _StepCounter) -> Completion:
        import torch

        from executor.network.attention import without_cudnn

        started = time.perf_counter()
        device, length = self._placement.device, len(job.prompt_ids)
        prompt = torch.tensor([list(job.prompt_ids)], device=device)
        options = {"max_denoising_steps": sampling.steps_per_block} if sampling.steps_per_block else {}
        cards = [device] if self._placement.kind == "cuda" else []
        with torch.random.fork_rng(cards), torch.inference_mode(), without_cudnn(prompt.device):
            torch.manual_seed(job.seed or 0)
            result = self._network.generate(
                input_ids=prompt,
                attention_mask=torch.ones_like(prompt),
                max_new_tokens=sampling.max_tokens,
                max_length=length + sampling.max_tokens,  # or the checkpoint's own would win at 256 new tokens
                eos_token_id=sorted(self._end_ids),
                return_dict_in_generate=True,
                streamer=steps,
                **options,
            )
        canvases = result.sequences[0, length:].tolist()  # whole ones, whatever was asked for
        ids = canvases[: sampling.max_tokens]
        canvas_length = self._network.config.canvas_length
        written = next((position for position, token in enumerate(ids) if token in self._end_ids), len(ids))
        shown = [token for token in ids[:written] if token not in self._hidden_ids]
        return Completion(
            text=_OPENING_EMPTY_THOUGHT.sub("", self._tokenizer.decode(shown, clean_up_tokenization_spaces=False)),
            token_ids=ids[: written + 1],
            commit_steps=[],  # a token can change until its canvas ends
            forward_passes=steps.passes,
            output_tokens=written,
            ended=written < len(ids),
            tokens_processed=length + len(canvases) - canvas_length + steps.passes * canvas_length,
            flops=0,  # not counted; the reply says so
            batch_size=1,
            seconds=time.perf_counter() - started,
        )
