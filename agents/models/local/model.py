"""Text models on local weights. Prompts are encoded here, and token ids go to the device's worker."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import TYPE_CHECKING, Any

from agents.models.canvas import Positions, canvas_details, ids_of
from agents.models.local.chat import ChatEncoder, EncodedPrompt
from agents.models.local.diffusion_gemma import GemmaCheckpoint, Renoising
from agents.models.local.engine import Engine
from agents.models.local.weights import Weights, input_errors
from agents.models.protocol import Attended, CallError, Prompt, Reply, Request, Sampling, Scoring
from executor import Checkpoint, Completion, Decoding, Job, Step
from executor.canvas import check_canvas
from executor.network.architecture import MASKED_LM, check_fits, check_scorable
from store import InputError
from store.canvas import GivenPiece, Piece

if TYPE_CHECKING:
    from executor import AttentionRecord, Model, Score
    from executor.checks.verify import Check

_BATCH_SIZE_GUESS = 16


class LocalModel:
    """What diffusion and autoregressive checkpoints have in common."""

    hosted = False

    def __init__(self, name: str, weights: Weights, engine: Engine) -> None:
        self.name = name
        self.weights = weights
        self._engine = engine

    @property
    def batch_size(self) -> int:
        """Requests in one batch on one device: the size in force, or a guess before the model has run."""
        return self._engine.batch_size(self.weights) or self.weights.machine.fixed_batch_size or _BATCH_SIZE_GUESS

    @property
    def concurrency(self) -> int:
        """A batch running and a batch waiting on each device."""
        return 2 * self.batch_size * self._engine.devices

    def identity(self) -> Mapping[str, Any]:
        placement = self._engine.placement
        identity = {
            **(self.weights.stored_as or self.weights.identity()),
            "dtype": placement.dtype,
            "device": placement.kind,
        }
        if self.weights.machine.deterministic and placement.dtype != "float32":
            identity["deterministic"] = True  # or it would be served texts that depended on their batch
        return identity

    def sampling(self, max_tokens: int, temperature: float) -> Sampling:
        return Sampling(max_tokens, temperature)

    def price(self, input_tokens: int, output_tokens: int) -> float:
        return 0.0

    def max_cost(self, request: Request) -> float:
        return 0.0

    def check(self) -> None:
        self._engine.check(self.weights)
        self._encoder  # noqa: B018 - a damaged tokenizer shows itself when it loads

    async def load(self) -> None:
        """Load the weights now, rather than at the first call."""
        await self._engine.call(self.weights, lambda _: None)

    async def check_files(self) -> Check:
        """Whether the weights, once loaded, came from files with their published hashes."""
        from executor.checks.verify import check_files

        return await self._engine.call(self.weights, lambda _: check_files(self.weights.sources))

    async def aclose(self) -> None:
        await self._engine.release(self.weights)

    def encode(self, text: str) -> list[int]:
        return self._encoder.encode_plain(text)

    def decode(self, token_ids: Sequence[int]) -> str:
        return self._encoder.decode(token_ids)

    def ordinary_ids(self) -> Sequence[int]:
        return self._encoder.ordinary_ids

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        """The tokens that the model is given for a prompt."""
        return self._encoded(prompt).ids

    def render(self, prompt: Prompt) -> tuple[str, int]:
        encoded = self._encoded(prompt)
        return encoded.text, len(encoded.ids)

    @cached_property
    def _encoder(self) -> ChatEncoder:
        checkpoint = self.weights.checkpoint
        with input_errors():
            return ChatEncoder(checkpoint.tokenizer(), checkpoint.chat_template_kwargs)

    def _encoded(self, prompt: Prompt) -> EncodedPrompt:
        return self._encoder.encode(prompt)

    def _reply(self, prompt: EncodedPrompt, completion: Completion, card: str, **details: Any) -> Reply:
        return Reply(
            text=completion.text,
            stop_reason="end" if completion.ended else "length",
            prompt=prompt.text,
            latency_s=completion.seconds,
            input_tokens=len(prompt.ids),
            output_tokens=completion.output_tokens,
            cost_usd=0.0,
            spans=dict(prompt.spans),
            details={
                "forward_passes": completion.forward_passes,
                "tokens_processed": completion.tokens_processed,
                "flops": completion.flops,
                "batch_size": completion.batch_size,
                "card": card,
                **details,
            },
        )


class AutoregressiveModel(LocalModel):
    """A model that writes one token after another."""

    diffusion = False

    def check_request(self, request: Request) -> None:
        if not isinstance(request.settings, Sampling):
            raise InputError(f"{self.name} is autoregressive, so it takes no decoding settings of a diffusion model.")
        length, context = len(self._encoded(request.prompt).ids), self.weights.checkpoint.context
        max_tokens, temperature = request.settings.max_tokens, request.settings.temperature
        if max_tokens < 1 or not (temperature is None or temperature >= 0):
            raise InputError(f"{self.name} needs at least 1 token and a temperature of 0 or more: {request.settings}.")
        if length + max_tokens > context:
            raise InputError(
                f"The prompt's {length} tokens and {max_tokens} new ones do not fit the context of {self.name}, which "
                f"is {context} tokens: shorten the prompt or ask for fewer."
            )

    async def generate(self, request: Request) -> Reply:
        self.check_request(request)
        prompt = self._encoded(request.prompt)
        completion, card = await self._engine.complete(self.weights, request.settings, Job(prompt.ids, request.seed))
        return self._reply(prompt, self._encoder.before_stop(completion, request.prompt), card)


class DiffusionGemmaModel(AutoregressiveModel):
    """DiffusionGemma. Like an autoregressive model, it takes a token limit and no decoding settings."""

    def identity(self) -> Mapping[str, Any]:
        identity = {**super().identity(), "diffusion": True}
        return {key: value for key, value in identity.items() if key != "deterministic"}  # it never runs in a batch

    def sampling(self, max_tokens: int, temperature: float) -> Sampling:
        return Renoising(max_tokens)

    def check_request(self, request: Request) -> None:
        if not isinstance(request.settings, Renoising) or request.settings.temperature is not None:
            raise InputError(f"{self.name} samples by a schedule of its own, so it would ignore {request.settings}.")
        super().check_request(request)

    async def generate(self, request: Request) -> Reply:
        reply = await super().generate(request)
        return dataclasses.replace(reply, details={**reply.details, "flops": None})

    def after_empty_thought(self, prompt: Prompt) -> Prompt:
        checkpoint = self.weights.checkpoint
        assert isinstance(checkpoint, GemmaCheckpoint)
        with input_errors():
            return checkpoint.after_empty_thought(prompt)

    def _encoded(self, prompt: Prompt) -> EncodedPrompt:
        return super()._encoded(self.after_empty_thought(prompt))


class DiffusionModel(LocalModel):
    """A masked diffusion model, which runs in the executor's denoising loop."""

    diffusion = True

    @property
    def layers(self) -> int:
        return self._checkpoint.architecture.layers

    @property
    def can_cache(self) -> bool:
        """Whether it takes the approximate caches. A block family has an exact one."""
        return self._checkpoint.architecture.family != MASKED_LM and not self.own_decoding

    @property
    def own_decoding(self) -> Mapping[str, Any]:
        """A block family's sampler and block length."""
        return self._checkpoint.architecture.own_decoding

    def check(self) -> None:
        super().check()
        with input_errors():
            self._checkpoint.vocabulary  # noqa: B018 - reading it finds a missing mask token

    def check_request(self, request: Request) -> None:
        if request.scoring:
            self._ids_to_score(self._encoded(request.prompt), request.scoring)
        else:
            self._starting_positions(request, self._prompt_and_decoding(request)[1])

    async def generate(self, request: Request) -> Reply:
        if request.scoring:
            return await self._score(self._encoded(request.prompt), request.scoring)
        prompt, decoding = self._prompt_and_decoding(request)
        positions = self._starting_positions(request, decoding)
        on_step = partial(self._report_step, request.on_step, positions) if request.on_step else None
        guided = prompt.spans[request.guided] if request.guided else None
        job = Job(prompt.ids, request.seed, on_step, canvas=ids_of(positions), guided=guided)
        completion, card = await self._engine.complete(self.weights, decoding, job)
        reply = self._diffusion_reply(request, prompt, completion, card)
        if not any(positions):
            return reply
        completion = self._encoder.before_stop(completion, request.prompt)
        own_tokens, details = canvas_details(positions, completion, self._checkpoint.vocabulary.end_ids, self.decode)
        return dataclasses.replace(reply, output_tokens=own_tokens, details={**reply.details, **details})

    async def attention(
        self, requests: Sequence[Request], steps: Sequence[int], layers: Sequence[int]
    ) -> list[Attended]:
        prepared = [self._prompt_and_decoding(request) for request in requests]
        attended = []
        for decoding, group in groupby(range(len(requests)), key=lambda index: prepared[index][1]):
            indices, size = list(group), self.batch_size
            for first in range(0, len(indices), size):  # a batch at a time, so that a stop need not wait for them all
                batch = indices[first : first + size]
                prompts = [prepared[index][0] for index in batch]
                seeds = [requests[index].seed for index in batch]
                batch_size = self.weights.machine.fixed_batch_size
                probe = partial(_probe, prompts, seeds, decoding, list(steps), list(layers), batch_size)
                records, card = await self._engine.call(self.weights, probe)
                for index, prompt, record in zip(batch, prompts, records, strict=True):
                    reply = self._diffusion_reply(requests[index], prompt, record.completion, card)
                    attended.append(Attended(reply, record.shares))
        return attended

    async def check_tokens(self, prompts: Sequence[Prompt], decoding: Decoding) -> tuple[list[Check], Sequence[str]]:
        """The executor's checks of its fast path on these prompts, and the caches that this model can use."""
        from executor.checks import verify

        ids = [self._encoded(prompt).ids for prompt in prompts]
        return await self._engine.call(
            self.weights, lambda model: (verify.check_tokens(model, ids, decoding), verify.caches_of(model))
        )

    @property
    def _checkpoint(self) -> Checkpoint:
        checkpoint = self.weights.checkpoint
        assert isinstance(checkpoint, Checkpoint)
        return checkpoint

    def _prompt_and_decoding(self, request: Request) -> tuple[EncodedPrompt, Decoding]:
        """Raise ``InputError`` for a request that this model cannot run."""
        if not isinstance(request.settings, Decoding):
            raise InputError(f"{self.name} is a diffusion model, so it needs decoding settings, not a token limit.")
        prompt = self._encoded(request.prompt)
        with input_errors():  # the message gives the model's name, as clients of `serve` must not see its folder
            check_fits(self.name, self._checkpoint.architecture, len(prompt.ids), request.settings)
        return prompt, request.settings

    def _starting_positions(self, request: Request, decoding: Decoding) -> Positions:
        """Raise ``InputError`` for a canvas that this model cannot start from, which would end its whole batch."""
        if request.canvas is None:
            return []
        positions = request.canvas.lay_out(self, decoding.gen_length)
        with input_errors():
            check_canvas(self.name, ids_of(positions), self._checkpoint.vocabulary, self._checkpoint.settle(decoding))
        if any(token and token.piece not in (None, self._encoder.piece(token.id)) for token in positions):
            raise InputError(f"The canvas keeps tokens of a model whose tokenizer is not that of {self.name}.")
        return positions

    def _ids_to_score(self, prompt: EncodedPrompt, scoring: Scoring) -> list[int]:
        """Raise ``InputError`` for a text that this model cannot score."""
        ids = self.encode(scoring.text)
        with input_errors():
            check_scorable(self.name, self._checkpoint.architecture, len(prompt.ids), len(ids))
        return ids

    async def _score(self, prompt: EncodedPrompt, scoring: Scoring) -> Reply:
        ids = self._ids_to_score(prompt, scoring)
        work = partial(_timed_score, prompt.ids, ids, scoring.samples, self.weights.machine.fixed_batch_size)
        score, seconds, card = await self._engine.call(self.weights, work)
        return Reply(
            text=scoring.text,
            stop_reason="end",
            prompt=prompt.text,
            latency_s=seconds,
            input_tokens=len(prompt.ids) + len(ids),
            output_tokens=0,
            cost_usd=0.0,
            spans=dict(prompt.spans),
            details={**dataclasses.asdict(score), "card": card},
        )

    def _report_step(self, on_step: Callable[[Sequence[Piece]], None], positions: Positions, step: Step) -> None:
        pieces: list[Piece] = [None if each == step.mask_id else self._encoder.piece(each) for each in step.canvas_ids]
        for at, token in enumerate(positions):
            if token:
                pieces[at] = GivenPiece(self._encoder.piece(token.id), token.origin)
        on_step(pieces)

    def _diffusion_reply(self, request: Request, prompt: EncodedPrompt, completion: Completion, card: str) -> Reply:
        if completion.error:
            raise CallError(completion.error)
        completion = self._encoder.before_stop(completion, request.prompt)
        keep = request.keep_tokens
        if keep is not None and completion.output_tokens > keep:
            completion = dataclasses.replace(
                completion,
                text=self._encoder.decode(completion.token_ids[:keep]),
                token_ids=completion.token_ids[:keep],
                commit_steps=completion.commit_steps[:keep],
                confidences=completion.confidences[:keep],
                output_tokens=keep,
                ended=False,
            )
        return self._reply(
            prompt,
            completion,
            card,
            token_ids=completion.token_ids,
            pieces=[self._encoder.piece(token) for token in completion.token_ids],
            commit_steps=completion.commit_steps,
            confidences=completion.confidences,
            confidence=completion.confidence,
        )


def _timed_score(
    prompt_ids: Sequence[int], text_ids: Sequence[int], samples: int, batch_size: int | None, model: Model
) -> tuple[Score, float, str]:
    started = time.perf_counter()
    [score] = model.score([prompt_ids], [text_ids], samples, batch_size=batch_size)
    return score, time.perf_counter() - started, model.placement.card


def _probe(
    prompts: Sequence[EncodedPrompt],
    seeds: Sequence[int],
    decoding: Decoding,
    steps: Sequence[int],
    layers: Sequence[int],
    batch_size: int | None,
    model: Model,
) -> tuple[list[AttentionRecord], str]:
    ids, spans = [prompt.ids for prompt in prompts], [prompt.spans for prompt in prompts]
    return model.attention(ids, spans, decoding, steps, layers, seeds, batch_size=batch_size), model.placement.card
