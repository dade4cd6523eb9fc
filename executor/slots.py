"""The state of the prompts being denoised, and how much memory it takes.

Each prompt has a `BatchRow` on the host and a slot in the buffers on the device. There are three ways to point at a
token. Its position counts from its prompt's first token. Its cell is its index in the flattened `Slots.tokens`. Its
place counts from the start of its row's first block.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from executor.canvas import earliest_end, text_length
from executor.decoding import Decoding
from executor.device import DTYPE_BYTES, Placement
from executor.network.architecture import MASKED_LM, Architecture
from executor.network.packing import Indices, upload, upload_indices
from executor.network.transformer import Backbone
from executor.records import Job

# What stands in place of a commit step, which is the step that wrote a position.
OPEN = -1  # not written yet
GIVEN = -2  # by the prompt or the starting canvas, and never to be written

_USABLE_MEMORY = 0.8  # of what is free; the rest is for the allocator's gaps and the kernels' workspace
_MOST_ROWS = {"cuda": 64, "mps": 16, "cpu": 16}  # a larger batch only puts more work at risk when a run is killed


@dataclass(eq=False)
class BatchRow:
    """What the host knows of one prompt in the batch."""

    job: Job
    slot: int
    rng: np.random.Generator
    prompt_length: int
    block_length: int
    origin: int  # where its first block starts: at the prompt's end, or in a block family possibly before it
    blocks: int

    # What its starting canvas gave.
    given: dict[int, int]  # the ids, by position
    earliest_end: int  # an end token before this position does not end the text
    given_end: int | None  # the position of a given end token that does

    # How far it has come.
    block: int = -1
    step: int = -1  # the latest one run
    schedule: list[tuple[int, int]] = field(default_factory=list)  # the block's remaining steps, each with its quota
    quota: int = 0  # the fewest positions that the latest step had to write
    open_in_block: int = 0
    given_after_block: int = 0
    open_positions: list[int] = field(default_factory=list)  # at the block's start; kept current only under `focus`
    block_is_over: bool = False
    done: bool = False
    error: str | None = None  # why a user's order failed on it

    # What its next pass runs.
    block_is_new: bool = True  # the block has had no pass yet
    seeding: bool = False  # the pass ends before the block, and predicts the block's first token
    cached: int = 0  # the positions before this one need not be run
    focus: Indices | None = None  # the only positions to run, in order
    refreshed: Tensor | None = None  # on the device: the prompt's positions to run although they are cached, in order

    # The work that it has taken.
    seen: tuple[int, int] = (0, 0)  # where the bidirectional part of its latest pass began and ended
    forward_passes: int = 0
    tokens_processed: int = 0
    last_pass_tokens: int = 0
    flops: int = 0
    batch_size: int = 1
    seconds: float = 0.0

    @classmethod
    def for_job(cls, job: Job, slot: int, decoding: Decoding, end_ids: Collection[int]) -> Self:
        """A row that has not started its first block."""
        prompt_length = len(job.prompt_ids)
        origin, blocks = decoding.grid(prompt_length)
        earliest = earliest_end(job.canvas, end_ids)
        given_end = text_length(job.canvas, earliest, end_ids)
        return cls(
            job=job,
            slot=slot,
            rng=np.random.default_rng((job.seed or 0) % 2**64),
            prompt_length=prompt_length,
            block_length=decoding.block_length,
            origin=origin,
            blocks=blocks,
            given={at: token for at, token in enumerate(job.canvas, prompt_length) if token is not None},
            earliest_end=prompt_length + earliest,
            given_end=None if given_end is None else prompt_length + given_end,
        )

    @property
    def lead(self) -> int:
        """How many of the prompt's tokens lie in its first block."""
        return self.prompt_length - self.origin

    @property
    def block_start(self) -> int:
        """The first position of its current block."""
        return self.origin + self.block * self.block_length

    @property
    def block_stop(self) -> int:
        """One past the last position of its current block."""
        return self.block_start + self.block_length

    @property
    def given_stop(self) -> int:
        """One past the last position that its prompt or its starting canvas gave."""
        return next(reversed(self.given)) + 1 if self.given else self.prompt_length


class CanvasState(NamedTuple):
    """A row's positions after its prompt, to the end of its last block."""

    ids: list[int]
    commit_steps: list[int]
    confidences: list[float]
    broken: bool  # whether the network gave it logits that were not finite


class Slots:
    """The buffers on the device. They start empty, and grow when a row needs more room."""

    def __init__(self, network: Backbone, decoding: Decoding, mask_id: int) -> None:
        self.device, self._mask_id = network.device, mask_id
        self.span = decoding.most_blocks * decoding.block_length  # the places in a slot
        self.lanes = lanes_of(decoding)

        def empty(*shape: int, dtype: torch.dtype = torch.long) -> Tensor:
            return torch.empty(shape, dtype=dtype, device=self.device)

        self.tokens = empty(self.lanes, 0, 0)  # [lanes, slots, capacity]
        self.commits = empty(0, self.span)  # [slots, span]: each place's commit step
        self.confidences = empty(0, self.span, dtype=torch.float32)  # [slots, span]
        self.earliest_ends = empty(0)  # [slots]: the first place at which an end token ends the text
        # [slots]: how many positions had logits that were not finite. MPS cannot add by index in int64.
        self.broken = empty(0, dtype=torch.int32)
        self.cache: list[Tensor] = []  # by layer: [lanes, slots, capacity, 2 * kv_heads, head_width]
        if decoding.keeps_cache:
            architecture = network.architecture
            shape = (self.lanes, 0, 0, 2 * architecture.kv_heads, architecture.head_width)
            self.cache = [empty(*shape, dtype=network.dtype) for _ in range(architecture.layers)]

    @property
    def capacity(self) -> int:
        """The positions in a slot."""
        return self.tokens.shape[2]

    def first_cells(self, slots: Indices) -> Indices:
        """The cell at which each of these slots starts, lane by lane."""
        slots_in_lane = self.tokens.shape[1]
        return np.concatenate([(lane * slots_in_lane + slots) * self.capacity for lane in range(self.lanes)])

    def fill(self, rows: list[BatchRow], slots_in_use: int, most_slots: int) -> None:
        """Put new rows' prompts and starting canvases in their slots, with masks at every open position."""
        self._make_room(slots_in_use, max(row.origin for row in rows) + self.span, most_slots)
        tokens = np.full((self.lanes, len(rows), self.capacity), self._mask_id, dtype=np.int64)
        commits = np.full((len(rows), self.span), OPEN, dtype=np.int64)
        for index, row in enumerate(rows):
            tokens[0, index, : row.prompt_length] = row.job.prompt_ids
            commits[index, : row.lead] = GIVEN
            for position, token in row.given.items():
                tokens[0, index, position] = token
                commits[index, position - row.origin] = GIVEN
            # Guidance's lane is all masks, unless the job names the only span to mask.
            if self.lanes > 1 and row.job.guided is not None:
                start, stop = row.job.guided
                tokens[1, index] = tokens[0, index]
                tokens[1, index, start:stop] = self._mask_id
        slots, earliest_ends = np.array([(row.slot, row.earliest_end - row.origin) for row in rows], dtype=np.int64).T
        slot, earliest = upload_indices([slots, earliest_ends], self.device)
        self.earliest_ends.index_copy_(0, slot, earliest)
        self.tokens.index_copy_(1, slot, upload(tokens, self.device))
        self.commits.index_copy_(0, slot, upload(commits, self.device))
        self.broken.index_fill_(0, slot, 0)

    def write(self, cells: Tensor, places: Tensor, ids: Tensor, steps: Tensor, confidences: Tensor) -> None:
        """Set tokens in every lane. Each is given by its cell in the first lane, and by `slot * span + place`."""
        self.tokens.flatten(1).index_copy_(1, cells, ids.expand(self.lanes, -1))
        self.commits.view(-1).index_copy_(0, places, steps)
        self.confidences.view(-1).index_copy_(0, places, confidences)

    def blocks_of(self, rows: list[BatchRow]) -> tuple[Tensor, Tensor]:
        """The rows' slots [N], and their tokens from the first block on [N, span]."""
        slots, origins = np.array([(row.slot, row.origin) for row in rows], dtype=np.int64).T
        cells = (slots * self.capacity + origins)[:, None] + np.arange(self.span)
        slot, cell = upload_indices([slots, cells.ravel()], self.device)
        return slot, self.tokens.view(-1).index_select(0, cell).view(len(rows), -1)

    def read(self, rows: list[BatchRow]) -> list[CanvasState]:
        """The rows' canvases. All their parts go into one table of whole numbers, so that the device is read once."""
        slot, ids = self.blocks_of(rows)
        commits = self.commits.index_select(0, slot)
        millionths = (self.confidences.index_select(0, slot) * 1e6).round().long()
        broken = self.broken.index_select(0, slot).long().unsqueeze(1).expand_as(ids)
        table = torch.stack([ids, commits, millionths, broken], dim=1).tolist()
        canvases = []
        for row, (row_ids, row_commits, row_millionths, row_broken) in zip(rows, table, strict=True):
            canvas = slice(row.lead, row.blocks * row.block_length)
            confidences = [value / 1e6 for value in row_millionths[canvas]]
            canvases.append(CanvasState(row_ids[canvas], row_commits[canvas], confidences, row_broken[0] > 0))
        return canvases

    def _make_room(self, slots: int, length: int, most_slots: int) -> None:
        _, had_slots, had_capacity = self.tokens.shape
        if slots <= had_slots and length <= had_capacity:
            return
        doubled_if_short = 2 * had_slots if slots > had_slots else had_slots
        slots = max(slots, min(doubled_if_short, most_slots))
        capacity = max(had_capacity, _capacity_for(length))
        self.tokens = _resized(self.tokens, self.lanes, slots, capacity)
        self.commits = _resized(self.commits, slots)
        self.confidences = _resized(self.confidences, slots)
        self.earliest_ends = _resized(self.earliest_ends, slots)
        self.broken = _resized(self.broken, slots)
        for index in range(len(self.cache)):  # a layer at a time, so that the cache is never held twice
            self.cache[index] = _resized(self.cache[index], self.lanes, slots, capacity)


def lanes_of(decoding: Decoding) -> int:
    """How many copies of each row are run. Guidance runs a second, in which the prompt is masked."""
    return 2 if decoding.cfg_scale > 0 else 1


def rows_that_fit(
    architecture: Architecture, placement: Placement, free_bytes: int, prompt_length: int, decoding: Decoding
) -> int:
    """The batch size for prompts of up to this length. Never below 1."""
    routing = architecture.routing
    if routing and placement.kind != "cpu":  # a layer's experts may be copied, or widened, for their product
        free_bytes -= routing.experts * 2 * routing.width * architecture.width * DTYPE_BYTES[placement.dtype]
    fitting = int(free_bytes * _USABLE_MEMORY) // row_bytes(architecture, placement.dtype, prompt_length, decoding)
    return max(1, min(fitting, _MOST_ROWS[placement.kind]))


def row_bytes(architecture: Architecture, dtype: str, prompt_length: int, decoding: Decoding) -> int:
    """An upper estimate of the memory that one row adds: its cache, its activations and its logits."""
    size, width = DTYPE_BYTES[dtype], architecture.width
    length = _capacity_for(prompt_length + decoding.most_blocks * decoding.block_length)
    keys_and_values = 2 * architecture.kv_heads * architecture.head_width
    cache = architecture.layers * length * keys_and_values * size if decoding.keeps_cache else 0
    projected = architecture.heads * architecture.head_width + keys_and_values
    # Two layers' projections overlap, and the rotation works in float32.
    activations = length * (size * (4 * width + 3 * projected + 3 * architecture.mlp_width) + 4 * projected)
    if routing := architecture.routing:  # a copy of each token for each of its experts, and their float32 outputs
        activations += length * routing.per_token * (3 * size * (width + routing.width) + 4 * width)
    attention_scores = architecture.heads * length * length * 4 if architecture.family == MASKED_LM else 0
    if decoding.refresh is not None:  # a block's scores, and their softmax
        attention_scores += architecture.heads * decoding.block_length * length * (size + 4)
    if decoding.top_p is not None:
        copies_of_logits = 8
    elif decoding.temperature > 0:
        copies_of_logits = 5
    else:
        copies_of_logits = 3
    logits = decoding.block_length * architecture.vocab_rows * 4 * copies_of_logits
    return lanes_of(decoding) * (cache + activations + attention_scores + logits)


def _capacity_for(length: int) -> int:
    """A slot's size for a sequence. Rounding up spares a reallocation for each slightly longer prompt."""
    return math.ceil(length / 32) * 32


def _resized(tensor: Tensor, *leading: int) -> Tensor:
    """A tensor with other leading sizes, and the same contents where the two overlap."""
    # Zeroed: kernels read the cells that they mask, and a NaN there survives its weight of 0.
    resized = target = tensor.new_zeros(*leading, *tensor.shape[len(leading) :])
    for dim, size in enumerate(leading):
        shared = min(size, tensor.shape[dim])
        tensor, target = tensor.narrow(dim, 0, shared), target.narrow(dim, 0, shared)
    target.copy_(tensor)
    return resized
