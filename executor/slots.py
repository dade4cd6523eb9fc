"""The state of the prompts being denoised: a row on the host for each, and its slot on the device."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from executor.decoding import Decoding
from executor.network.packing import Indices, upload, upload_indices
from executor.network.transformer import Backbone
from executor.records import Job

OPEN, PROMPT = -1, -2  # in place of a commit step: not written yet, and never to be written


@dataclass(eq=False)
class Row:
    """What the host knows of one prompt in the batch. Positions count from its first token."""

    job: Job
    slot: int
    rng: np.random.Generator
    origin: int  # where its first block starts: at the prompt's end, or on the grid before it
    blocks: int
    block: int = -1
    open_in_block: int = 0
    open_positions: list[int] = field(default_factory=list)  # which they are, known only under `focus`
    block_is_new: bool = True  # it has had no pass yet
    seeding: bool = False  # its next pass ends before the block, and predicts the block's first token
    cached: int = 0  # its next pass need not run the positions before this one
    focus: Indices | None = None  # the only positions that its next pass runs, in order
    quotas: list[tuple[int, int]] = field(default_factory=list)  # the block's remaining (step, count), last first
    step: int = -1  # the latest one run
    quota: int = 0  # the least that it wrote
    seen: tuple[int, int] = (0, 0)  # the latest pass's `settled` and keys, as in `spans_of`
    block_is_over: bool = False
    done: bool = False
    forward_passes: int = 0
    tokens_processed: int = 0
    last_pass_tokens: int = 0
    flops: int = 0
    batch_size: int = 1
    seconds: float = 0.0
    error: str | None = None

    @property
    def lead(self) -> int:
        """The prompt's tokens in its first block."""
        return len(self.job.prompt_ids) - self.origin


class Canvas(NamedTuple):
    """A row's positions after its prompt, to the end of its last block."""

    ids: list[int]
    commit_steps: list[int]
    confidences: list[float]
    broken: bool  # whether the network gave it logits that were not finite


class Slots:
    """The buffers on the device. `commits` and `confidences` hold whole blocks, from each row's origin on."""

    def __init__(self, network: Backbone, decoding: Decoding, mask_id: int) -> None:
        a, self.device, self._mask_id = network.architecture, network.device, mask_id
        self._width, self.span = decoding.block_length, decoding.most_blocks * decoding.block_length
        self.lanes = 2 if decoding.cfg_scale > 0 else 1  # guidance runs a second copy, with the prompt masked

        def empty(*shape: int, dtype: torch.dtype = torch.long) -> Tensor:
            return torch.empty(shape, dtype=dtype, device=self.device)

        self.tokens = empty(self.lanes, 0, 0)  # [lanes, slots, capacity]
        self.commits, self.confidences = empty(0, self.span), empty(0, self.span, dtype=torch.float32)
        # [slots]: positions whose logits were not finite. MPS cannot add by index in int64.
        self.broken = empty(0, dtype=torch.int32)
        shape = (self.lanes, 0, 0, 2 * a.kv_heads, a.head_width)
        self.cache = [empty(*shape, dtype=network.dtype) for _ in range(a.layers if decoding.keeps_cache else 0)]

    @property
    def capacity(self) -> int:
        """The positions in a slot."""
        return self.tokens.shape[2]

    def fill(self, rows: list[Row], slots: int, most_slots: int) -> None:
        """Put new rows' prompts in their slots, of `slots` in use. Buffers are allocated only if too small."""
        self._reserve(slots, max(row.origin for row in rows) + self.span, most_slots)
        tokens = np.full((self.lanes, len(rows), self.capacity), self._mask_id, dtype=np.int64)
        commits = np.full((len(rows), self.span), OPEN, dtype=np.int64)
        for index, row in enumerate(rows):
            tokens[0, index, : len(row.job.prompt_ids)] = row.job.prompt_ids
            commits[index, : row.lead] = PROMPT
        where = upload(np.array([row.slot for row in rows], dtype=np.int64), self.device)
        self.tokens.index_copy_(1, where, upload(tokens, self.device))
        self.commits.index_copy_(0, where, upload(commits, self.device))
        self.broken.index_fill_(0, where, 0)

    def write(self, cells: Tensor, places: Tensor, ids: Tensor, steps: Tensor, confidences: Tensor) -> None:
        """Set positions, each given as its cell among a lane's tokens and its place among the commits."""
        self.tokens.flatten(1).index_copy_(1, cells, ids.expand(self.lanes, -1))
        self.commits.view(-1).index_copy_(0, places, steps)
        self.confidences.view(-1).index_copy_(0, places, confidences)

    def blocks_of(self, rows: list[Row]) -> tuple[Tensor, Tensor]:
        """The rows' slots [N], and their tokens from the origin on [N, span]."""
        slots, origins = np.array([(row.slot, row.origin) for row in rows], dtype=np.int64).T
        cells = (slots * self.capacity + origins)[:, None] + np.arange(self.span)
        slot, cell = upload_indices([slots, cells.ravel()], self.device)
        return slot, self.tokens.view(-1).index_select(0, cell).view(len(rows), -1)

    def read(self, rows: list[Row]) -> list[Canvas]:
        """The rows' canvases, in one read from the device."""
        slots, ids = self.blocks_of(rows)
        millionths = (self.confidences.index_select(0, slots) * 1e6).round().long()
        broken = self.broken.index_select(0, slots).long().unsqueeze(1).expand_as(ids)
        table = torch.stack([ids, self.commits.index_select(0, slots), millionths, broken], dim=1).tolist()
        canvases = []
        for row, lines in zip(rows, table, strict=True):
            tokens, steps, sureness, faults = (line[row.lead : row.blocks * self._width] for line in lines)
            canvases.append(Canvas(tokens, steps, [value / 1e6 for value in sureness], faults[0] > 0))
        return canvases

    def _reserve(self, slots: int, length: int, most_slots: int) -> None:
        _, had_slots, had_capacity = self.tokens.shape
        if slots <= had_slots and length <= had_capacity:
            return
        slots = max(slots, min(2 * had_slots if slots > had_slots else had_slots, most_slots))
        capacity = max(had_capacity, capacity_for(length))
        self.tokens = _resized(self.tokens, self.lanes, slots, capacity)
        self.commits, self.confidences = _resized(self.commits, slots), _resized(self.confidences, slots)
        self.broken = _resized(self.broken, slots)
        for index in range(len(self.cache)):  # a layer at a time, so that the cache is never held twice
            self.cache[index] = _resized(self.cache[index], self.lanes, slots, capacity)


def capacity_for(length: int) -> int:
    """A slot's size for a sequence. Rounding up spares a reallocation for each slightly longer prompt."""
    return -(-length // 32) * 32


def _resized(tensor: Tensor, *leading: int) -> Tensor:
    """A tensor with other leading sizes, and the same contents where the two overlap."""
    # Zeroed: kernels read the cells that they mask, and a NaN there survives its weight of 0.
    resized = target = tensor.new_zeros(*leading, *tensor.shape[len(leading) :])
    for dim, size in enumerate(leading):
        shared = min(size, tensor.shape[dim])
        tensor, target = tensor.narrow(dim, 0, shared), target.narrow(dim, 0, shared)
    target.copy_(tensor)
    return resized
