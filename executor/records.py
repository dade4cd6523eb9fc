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
    canvas: Sequence[int | None] = ()  # the completion's given ids, with None where open; the rest of it is open
    guided: tuple[int, int] | None = (
        None  # the prompt's (start, stop) that guidance masks; None masks all that is given
    )


@dataclass(frozen=True, slots=True)
class Completion:
    """One prompt's result, and the work that it took.

    The text ends at the first end token that has no given text after it. An end token before that is left out of the
    text, and is listed in `early_ends`.
    """

    text: str  # given tokens included, and without special tokens
    token_ids: list[int]  # the text's and its end token; the whole canvas if there is none or no early stop
    commit_steps: list[int]  # for each of `token_ids`, the step that wrote it; -1 if it was given
    forward_passes: int  # a guided pair counts once; steps that would write nothing are not run
    output_tokens: int  # the tokens of the text that the model wrote
    ended: bool  # False if the text ran out of canvas
    tokens_processed: int  # positions that went through the network, over all passes
    flops: int  # of the matrix products, attention included
    batch_size: int  # the most rows that shared a pass with it, itself included
    seconds: float  # its share of the batch's time, by tokens processed
    # For each of `token_ids`, its probability when it was written; 1 if it was given.
    confidences: list[float] = field(default_factory=list)
    error: str | None = None  # why a user's order failed on this prompt; the rest is then no result
    given: list[int] = field(default_factory=list)  # the positions in `token_ids` that the starting canvas gave
    early_ends: list[int] = field(default_factory=list)  # the positions in the text where the model wrote an end token
    given_in_text: int = 0  # how many of `given` lie in the text; the others are end tokens after it

    @property
    def text_length(self) -> int:
        """How many of `token_ids` belong to the text. Without a starting canvas it equals `output_tokens`."""
        return self.output_tokens + self.given_in_text + len(self.early_ends)

    @property
    def confidence(self) -> float | None:
        """The mean confidence of the `output_tokens`: 0 if there are none, and None if it was not recorded.

        It ranks solutions, and is no probability of being right.
        """
        if not self.confidences:
            return None
        left_out = {*self.given, *self.early_ends}
        written = [value for at, value in enumerate(self.confidences[: self.text_length]) if at not in left_out]
        return fmean(written) if written else 0.0


@dataclass(frozen=True, slots=True)
class Score:
    """How likely a text is after its prompt, and the work that it took to find out."""

    log_likelihood: float  # a lower bound, in nats, summed over the text's tokens
    standard_error: float  # of the estimate of that bound; 0 where every mask was run
    forward_passes: int  # one for each mask
    tokens_processed: int
    flops: int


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
