"""A loaded checkpoint, and what can be asked of it."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Sized
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, TypeVar

import torch

from executor.batch import Batch
from executor.canvas import Canvas, check_canvas, check_guided, check_token, given_positions, text_length
from executor.decoding import Decoding
from executor.device import Placement, resolve_device
from executor.errors import InputError
from executor.loading.checkpoint import Checkpoint, inspect
from executor.loading.vocabulary import Vocabulary
from executor.loading.weights import load_backbone
from executor.network.architecture import check_fits, check_scorable, settle
from executor.network.transformer import Backbone
from executor.probe import Spans, attention_shares, check_probed, check_spans
from executor.records import AttentionRecord, Completion, Job, Score, Step
from executor.scoring import score_texts
from executor.slots import BatchRow, CanvasState, rows_that_fit

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Value = TypeVar("Value")


class Model:
    """A network on a device. Use it from one thread at a time."""

    def __init__(
        self,
        name: str,
        network: Backbone,
        vocabulary: Vocabulary,
        placement: Placement,
        tokenizer: "PreTrainedTokenizerBase | None" = None,
    ) -> None:
        self.name, self.network, self.vocabulary, self.placement = name, network, vocabulary, placement
        self.tokenizer = tokenizer  # without one, a completion's text is its ids

    @property
    def layers(self) -> int:
        """How many layers the network has."""
        return self.network.architecture.layers

    def settle(self, decoding: Decoding | None = None) -> Decoding:
        """These settings with a block family's sampler filled in. Without settings, the model's own defaults."""
        architecture = self.network.architecture
        return settle(self.name, architecture, decoding or Decoding(**architecture.own_decoding))

    def check(
        self, prompt_ids: Sequence[int], decoding: Decoding, canvas: Canvas = (), guided: tuple[int, int] | None = None
    ) -> None:
        """Raise `InputError` unless a job with this prompt, canvas and guided span can be run with these settings."""
        self._check_prompt(prompt_ids)
        check_fits(self.name, self.network.architecture, len(prompt_ids), decoding)
        decoding = self.settle(decoding)
        check_canvas(self.name, canvas, self.vocabulary, decoding)
        check_guided(self.name, guided, len(prompt_ids), decoding)

    def fit_batch_size(self, prompt_length: int, decoding: Decoding) -> int:
        """How many prompts of up to this length to run together, given the memory that is free now."""
        return self._fit(self.placement.free_bytes, prompt_length, self.settle(decoding))

    def generate(
        self,
        prompts: Sequence[Sequence[int]],
        decoding: Decoding | None = None,
        *,
        canvases: Sequence[Canvas | None] | None = None,
        guided: Sequence[tuple[int, int] | None] | None = None,
        seeds: Sequence[int | None] | None = None,
        batch_size: int | None = None,
        on_step: Callable[[Step], None] | None = None,
    ) -> list[Completion]:
        """Complete prompts of any lengths, in their order.

        `canvases` gives each prompt the ids that its completion must hold, with None where the model writes. `guided`
        gives each a (start, stop) of its prompt, which is then all that `cfg_scale` masks. Without `seeds`, each
        prompt's seed is 0.
        """
        decoding = self.settle(decoding)
        canvases = _one_for_each(prompts, "canvases", canvases)
        guided = _one_for_each(prompts, "guided spans", guided)
        seeds = _one_for_each(prompts, "seeds", seeds)
        jobs = []
        for index, (ids, canvas, span, seed) in enumerate(zip(prompts, canvases, guided, seeds, strict=True)):
            job = Job(ids, seed, on_step, tag=index, canvas=() if canvas is None else canvas, guided=span)
            self.check(ids, decoding, job.canvas, span)
            jobs.append(job)
        jobs.sort(key=lambda job: len(job.prompt_ids))  # the longest is taken first, so buffers are sized once

        def take(free_rows: int) -> list[Job]:
            return [jobs.pop() for _ in range(min(free_rows, len(jobs)))]

        done = {}
        for job, completion in self.stream(take, decoding, batch_size=batch_size):
            if completion.error:
                raise InputError(completion.error)
            done[job.tag] = completion
        return [done[index] for index in range(len(prompts))]

    def stream(
        self,
        take: Callable[[int], Sequence[Job]],
        decoding: Decoding,
        *,
        batch_size: int | None = None,
        should_stop: Callable[[], bool] | None = None,
    ) -> Iterator[tuple[Job, Completion]]:
        """Denoise jobs as they come, and yield each as it finishes.

        Before any step with rows free, `take(free_rows)` is asked, without blocking, for up to that many jobs. The
        stream ends when it is empty and `take` gives nothing, or when `should_stop()`, which drops unfinished jobs.
        Without a `batch_size`, the batch is sized from free memory and the longest prompt so far. A job on which a
        user's order fails is yielded with an `error`. At a `batch_size` of 1 prompts share no work, so not even the
        rounding of one depends on another.
        """
        if batch_size is not None:
            _check_count("batch_size", batch_size)
        decoding = self.settle(decoding)
        batch = Batch(self.network, self.vocabulary, decoding, share_prefixes=batch_size != 1)
        waiting: deque[Job] = deque()  # taken, but too long to join the batch as it stands
        free_bytes = 0 if batch_size else self.placement.free_bytes
        longest = 0
        size = batch_size or self._fit(free_bytes, longest, decoding)
        while not (should_stop and should_stop()):
            free_rows = size - len(batch.rows) - len(waiting)
            if free_rows > 0:
                for job in take(free_rows):
                    self.check(job.prompt_ids, decoding, job.canvas, job.guided)
                    longest = max(longest, len(job.prompt_ids))
                    waiting.append(job)
                size = batch_size or self._fit(free_bytes, longest, decoding)
            if not batch.rows and not waiting:
                return
            for row, canvas in self._step(batch, waiting, size):
                if canvas.broken:
                    raise self._not_finite()
                if row.job.on_step and row.forward_passes > 0:
                    ids, surplus = canvas.ids[: decoding.gen_length], canvas.ids[decoding.gen_length :]
                    row.job.on_step(Step(row.step, ids, self.vocabulary.mask_id, row.job.tag, surplus, row.seen))
                if row.done:
                    yield row.job, self._completion(row, canvas, decoding)

    def score(
        self,
        prompts: Sequence[Sequence[int]],
        texts: Sequence[Sequence[int]],
        samples: int = 128,
        *,
        seeds: Sequence[int | None] | None = None,
        batch_size: int | None = None,
    ) -> list[Score]:
        """The likelihood of each text after its prompt, from at most `samples` passes each.

        A text of L tokens is scored exactly if 2**L - 1 <= samples. Otherwise its masks are drawn at random, and
        depend only on L, `samples` and its seed, which is 0 by default. So one text meets the same masks after any
        prompt. No end token is added to a text.
        """
        _check_count("samples", samples)
        if batch_size is not None:
            _check_count("batch_size", batch_size)
        _one_for_each(prompts, "texts", texts)
        whole_seeds = [seed or 0 for seed in _one_for_each(prompts, "seeds", seeds)]
        for prompt_ids, text_ids in zip(prompts, texts, strict=True):
            self._check_prompt(prompt_ids)
            self._check_text(text_ids, len(prompt_ids))
        if len(prompts) == 0:
            return []
        if batch_size is None:
            longest_text = max(map(len, texts))
            one_block = Decoding(gen_length=longest_text, steps=1, block_length=longest_text)
            batch_size = self.fit_batch_size(max(map(len, prompts)), one_block)
        try:
            return score_texts(self.network, self.vocabulary.mask_id, prompts, texts, samples, whole_seeds, batch_size)
        except FloatingPointError:
            raise self._not_finite() from None

    def attention(
        self,
        prompt_ids_list: Sequence[Sequence[int]],
        spans_list: Sequence[Spans],
        decoding: Decoding,
        steps: Sequence[int],
        layers: Sequence[int],
        seeds: Sequence[int | None] | None = None,
        *,
        batch_size: int | None = None,
    ) -> list[AttentionRecord]:
        """Complete each prompt, and measure the completion's attention to its spans, given as name: (start, stop).

        Steps and layers count from 0, and a step is probed on the canvas that it saw. Early stop is off, so that late
        steps are not measured on long answers only. Steps past a prompt's last are left out.
        """
        if len(spans_list) != len(prompt_ids_list):
            raise InputError(f"There are {len(spans_list)} sets of spans for {len(prompt_ids_list)} prompts.")
        decoding = self.settle(decoding)
        check_probed("step", steps, decoding.most_steps)
        check_probed("layer", layers, self.layers)
        for prompt_ids, spans in zip(prompt_ids_list, spans_list, strict=True):
            check_spans(spans, len(prompt_ids))
        histories: list[list[Step]] = [[] for _ in prompt_ids_list]
        completions = self.generate(
            prompt_ids_list,
            replace(decoding, early_stop=False),
            seeds=seeds,
            batch_size=batch_size,
            on_step=lambda step: histories[step.tag].append(step),
        )
        stride = self.network.architecture.stride(decoding.block_length)
        records = []
        for ids, spans, history, completion in zip(prompt_ids_list, spans_list, histories, completions, strict=True):
            shares = attention_shares(self.network, ids, spans, history, stride, steps, layers)
            records.append(AttentionRecord(completion, list(shares)))
        return records

    @torch.inference_mode()
    def _step(self, batch: Batch, waiting: deque[Job], size: int) -> list[tuple[BatchRow, CanvasState]]:
        """Admit what fits, and run one step. Returns the rows that finished or are watched, each with its canvas."""
        started = time.perf_counter()
        # When a long prompt has lowered the size, the rows in the slots past it must finish first.
        if waiting and len(batch.rows) < size and all(row.slot < size for row in batch.rows):
            count = min(len(waiting), size - len(batch.rows))
            batch.admit([waiting.popleft() for _ in range(count)], size)
        rows = batch.rows
        batch.step()
        batch.advance()
        reported = [row for row in rows if row.done or row.job.on_step]
        canvases = batch.read(reported)
        tokens = sum(row.last_pass_tokens for row in rows)  # 0 if every canvas came full
        seconds_per_token = (time.perf_counter() - started) / max(tokens, 1)
        for row in rows:
            row.seconds += seconds_per_token * row.last_pass_tokens
        return list(zip(reported, canvases, strict=True))

    def _check_prompt(self, prompt_ids: Sequence[int]) -> None:
        rows = self.network.architecture.vocab_rows
        if isinstance(prompt_ids, str | Integral) or not len(prompt_ids):
            raise InputError(f"A prompt must be a list of at least one token id, not {prompt_ids!r:.60}.")
        for token in prompt_ids:
            if not (isinstance(token, int | Integral) and 0 <= token < rows):
                raise InputError(
                    f"The prompt holds {token!r:.60}, but the token ids of {self.name} are 0 to {rows - 1}."
                )

    def _check_text(self, text_ids: Sequence[int], prompt_length: int) -> None:
        if isinstance(text_ids, str) or not isinstance(text_ids, Sized):
            raise InputError(f"A text must be a list of token ids, not {text_ids!r:.60}.")
        check_scorable(self.name, self.network.architecture, prompt_length, len(text_ids))
        for token in text_ids:
            check_token("text", token, self.name, self.vocabulary)

    def _not_finite(self) -> InputError:
        return InputError(
            f"{self.name} gave logits that are not finite in {self.placement.dtype}: its weights are "
            "damaged, or they overflow float16. Download it again, or use bfloat16 or float32."
        )

    def _decode(self, ids: list[int]) -> str:
        if self.tokenizer is None:
            return " ".join(map(str, ids))
        return str(self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def _fit(self, free_bytes: int, prompt_length: int, decoding: Decoding) -> int:
        return rows_that_fit(self.network.architecture, self.placement, free_bytes, prompt_length, decoding)

    def _completion(self, row: BatchRow, canvas: CanvasState, decoding: Decoding) -> Completion:
        ids, end_ids = canvas.ids[: decoding.gen_length], self.vocabulary.end_ids
        end = text_length(ids, row.earliest_end - row.prompt_length, end_ids)
        text = ids[:end]
        kept = end + 1 if decoding.early_stop and end is not None else len(ids)
        given = [at for at in given_positions(row.job.canvas) if at < kept]
        commit_steps, confidences = canvas.commit_steps[:kept], canvas.confidences[:kept]
        for at in given:
            commit_steps[at], confidences[at] = -1, 1.0
        written = [at for at in range(len(text)) if row.prompt_length + at not in row.given]
        early_ends = [at for at in written if text[at] in end_ids]
        return Completion(
            text=self._decode([token for token in text if token not in end_ids]),
            token_ids=ids[:kept],
            commit_steps=commit_steps,
            forward_passes=row.forward_passes,
            output_tokens=len(written) - len(early_ends),
            ended=end is not None,
            tokens_processed=row.tokens_processed,
            flops=row.flops,
            batch_size=row.batch_size,
            seconds=row.seconds,
            confidences=confidences,
            error=row.error,
            given=given,
            early_ends=early_ends,
            given_in_text=len(text) - len(written),
        )


def _check_count(name: str, value: int) -> None:
    if type(value) is not int or value < 1:
        raise InputError(f"{name}={value!r} must be a whole number of at least 1.")


def _one_for_each(prompts: Sized, what: str, values: Sequence[Value | None] | None) -> Sequence[Value | None]:
    """An argument that has a value for each prompt. If it was left out, each value is None."""
    if values is None:
        return [None] * len(prompts)
    if len(values) != len(prompts):
        raise InputError(f"There are {len(values)} {what} for {len(prompts)} prompts: give one for each.")
    return values


def load(
    checkpoint: str | os.PathLike[str] | Checkpoint,
    device: str = "auto",
    dtype: str = "auto",
    compile: bool = False,
    quantize: str | None = None,
) -> Model:
    """Load a checkpoint or a LoRA adapter by folder or hub id, or "mini". None of the checkpoint's own code is run.

    `quantize="int8"` rounds the matrices to a byte a weight as they load. It is approximate.
    """
    placement = resolve_device(device, dtype)
    found = checkpoint if isinstance(checkpoint, Checkpoint) else inspect(checkpoint)
    vocabulary = found.vocabulary  # a damaged tokenizer is refused before the download
    network = load_backbone(found, placement, compile, quantize)
    return Model(found.name, network, vocabulary, placement, found.tokenizer())
