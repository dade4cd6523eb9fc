"""What goes into the denoising loop, and what comes out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any


@dataclass(frozen=True, slots=True)
class Step:
    """One prompt's canvas just after a step."""

    step: int  # counted from 0
    canvas_ids: list[int]  # `gen_length` ids, without the prompt; `mask_id` where still open
    mask_id: int
    tag: Any = None  # the job's tag; from `Model.generate`, the prompt's index
    surplus_ids: Sequence[int] = ()  # the last block's positions past `gen_length`, which are decoded and dropped
    seen: tuple[int, int] = (0, 0)  # where the step's bidirectional part began and ended, the prompt counted in


@dataclass(frozen=True, slots=True, eq=False)
class Job:
    """One prompt to complete."""

    prompt_ids: Sequence[int]
    seed: int | None = 0  # used only where the decoding draws random numbers; None is 0
    on_step: Callable[[Step], None] | None = None
    tag: Any = None  # the caller's own, handed back untouched


@dataclass(frozen=True, slots=True)
class Completion:
    """One prompt's result, and the work that it took."""

    text: str  # up to the first end token, without special tokens
    token_ids: list[int]  # up to and including the first end token; the whole canvas if there is none or no early stop
    commit_steps: list[int]  # for each of `token_ids`, the step that wrote it
    forward_passes: int  # a guided pair counts once; steps that would write nothing are not run
    output_tokens: int  # before the first end token
    ended: bool  # False if the text ran out of canvas
    tokens_processed: int  # positions that went through the network, over all passes
    flops: int  # of the matrix products, attention included
    batch_size: int  # the most rows that shared a pass with it, itself included
    seconds: float  # its share of the batch's time, by tokens processed
    confidences: list[float] = field(default_factory=list)  # for each of `token_ids`, its probability when written
    error: str | None = None  # why a user's order failed on this prompt; the rest is then no result

    @property
    def confidence(self) -> float | None:
        """The mean of `confidences` over the text: 0 for an empty text, and None where they were not recorded.

        It ranks solutions, and is no probability of being right.
        """
        return fmean(self.confidences[: self.output_tokens] or [0]) if self.confidences else None


@dataclass(frozen=True, slots=True)
class AttentionShares:
    """Where the completion looks at one step and layer, averaged over heads and completion positions.

    In a block family the positions are those of the current block, and the completion is as much as the step saw.
    """

    step: int
    layer: int
    shares: Mapping[str, float]  # by span name, and "completion"
    tokens: Mapping[str, int]  # the same names
    total_tokens: int  # prompt and completion

    def excess(self, name: str) -> float | None:
        """The span's share over what uniform attention would give it; None for an empty span."""
        return self.shares[name] * self.total_tokens / self.tokens[name] if self.tokens[name] else None


@dataclass(frozen=True, slots=True)
class AttentionRecord:
    """One prompt's completion, and its attention at each probed step and layer."""

    completion: Completion
    shares: list[AttentionShares]
