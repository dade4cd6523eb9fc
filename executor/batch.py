"""The prompts being denoised together, and one step of the algorithm on all of them.

Each row keeps its own block and step, so rows start, advance and finish independently.
"""

from dataclasses import dataclass, field
from itertools import count

import numpy as np
import torch
from torch import Tensor

from executor.choice import Chooser, best_of, own_scores
from executor.decoding import Decoding, Order
from executor.network import Backbone
from executor.packing import Indices, Pass, Ragged, spread, upload, upload_indices
from executor.records import Job
from executor.schedule import block_quotas
from executor.vocabulary import Vocabulary

OPEN = -1  # the commit step of a position that is not written yet


@dataclass(eq=False)
class Row:
    """What the host knows of one prompt in the batch."""

    job: Job
    slot: int
    rng: np.random.Generator
    block: int = -1
    open_in_block: int = 0
    block_is_cached: bool = False
    quotas: list[tuple[int, int]] = field(default_factory=list)  # the block's remaining (step, count), last first
    step: int = -1  # the latest one run
    quota: int = 0  # the least that it wrote
    done: bool = False
    forward_passes: int = 0
    tokens_processed: int = 0
    last_pass_tokens: int = 0
    flops: int = 0
    batch_size: int = 1
    seconds: float = 0.0
    error: str | None = None


class Batch:
    """Slots on the device for tokens, commit steps and the cache, and the rows that occupy them."""

    def __init__(self, network: Backbone, vocabulary: Vocabulary, decoding: Decoding) -> None:
        self.rows: list[Row] = []  # by slot
        self._network, self._decoding, self._mask_id = network, decoding, vocabulary.mask_id
        self._device = device = network.device
        a = network.architecture
        self._chooser = Chooser(decoding, vocabulary, a.vocab_rows, device)
        self._lanes = 2 if decoding.cfg_scale > 0 else 1  # guidance runs a second copy, with the prompt masked
        self._tokens = torch.empty((self._lanes, 0, 0), dtype=torch.long, device=device)  # [lanes, slots, capacity]
        self._commits = torch.empty((0, decoding.gen_length), dtype=torch.long, device=device)
        self._confidences = torch.empty((0, decoding.gen_length), dtype=torch.float32, device=device)
        self._broken = torch.empty(0, dtype=torch.long, device=device)  # [slots]: positions whose logits were NaN
        shape = (self._lanes, 0, 0, 2 * a.kv_heads, a.head_width)
        layers = 0 if decoding.cache == "none" else a.layers
        self._cache = [torch.empty(shape, dtype=network.dtype, device=device) for _ in range(layers)]

    def admit(self, jobs: list[Job], most_slots: int) -> None:
        """Give each job the lowest free slot. Buffers are allocated here, and only if they are too small."""
        taken = {row.slot for row in self.rows}
        slots = (slot for slot in count() if slot not in taken)
        new = [Row(job, next(slots), np.random.default_rng((job.seed or 0) % 2**64)) for job in jobs]
        self.rows = sorted([*self.rows, *new], key=lambda row: row.slot)
        longest = max(len(job.prompt_ids) for job in jobs) + self._decoding.gen_length
        self._reserve(self.rows[-1].slot + 1, longest, most_slots)
        tokens = np.full((self._lanes, len(new), self._tokens.shape[2]), self._mask_id, dtype=np.int64)
        for index, row in enumerate(new):
            tokens[0, index, : len(row.job.prompt_ids)] = row.job.prompt_ids
            self._start_next_block(row)
        where = upload(np.array([row.slot for row in new], dtype=np.int64), self._device)
        self._tokens.index_copy_(1, where, upload(tokens, self._device))
        self._commits.index_fill_(0, where, OPEN)
        self._broken.index_fill_(0, where, 0)

    def step(self) -> None:
        """Run the network once, and write the best of each row's open positions. Never waits for the device."""
        decoding, rows, width = self._decoding, self.rows, self._decoding.block_length
        slots, prompts, blocks, opens = np.array(
            [(row.slot, len(row.job.prompt_ids), row.block * width, row.open_in_block) for row in rows], dtype=np.int64
        ).T
        steps, quotas = np.array([self._next_quota(row) for row in rows], dtype=np.int64).T
        owners, ranks = spread(opens)  # one entry for each of the R open positions

        # The host knows how many positions of a block are open, and only the device knows which.
        block_numbers = slots * decoding.blocks + blocks // width
        block_number, owner, rank, quota, step, slot, prompt, block = upload_indices(
            [block_numbers, owners, ranks, quotas, *(values[owners] for values in (steps, slots, prompts, blocks))],
            self._device,
        )
        written = (self._commits.view(-1, width).index_select(0, block_number) != OPEN).int()
        on_canvas = block + written.argsort(dim=1, stable=True).flatten().index_select(0, owner * width + rank)
        position = prompt + on_canvas

        logits = self._logits(slots, prompts, blocks, opens, owner, position)
        broken = ~logits.amax(1).isfinite()
        candidates, scores, confidences = self._chooser.choose(logits, self._noise(), self._own_scores(logits))
        chosen = best_of(scores, owner, rank, quota, width)
        if self._chooser.sure_score is not None:
            chosen |= scores >= self._chooser.sure_score

        new_ids = torch.where(chosen, candidates, self._mask_id).expand(self._lanes, -1)
        self._tokens.flatten(1).index_copy_(1, slot * self._tokens.shape[2] + position, new_ids)
        cell = slot * decoding.gen_length + on_canvas
        self._commits.view(-1).index_copy_(0, cell, torch.where(chosen, step, OPEN))
        self._confidences.view(-1).index_copy_(0, cell, confidences)  # a position's last is that of its commit
        self._broken.index_add_(0, slot, broken.long())

    def advance(self) -> None:
        """Move rows on to their next block, and release those that are finished.

        A fixed schedule without early stop needs nothing from the device. Otherwise one small read serves all rows.
        """
        decoding = self._decoding
        if decoding.early_stop or decoding.threshold is not None:
            for row, (written, final) in zip(self.rows, self._progress(), strict=True):
                row.open_in_block = (row.block + 1) * decoding.block_length - written
                row.done = decoding.early_stop and bool(final)
        else:
            for row in self.rows:
                row.open_in_block -= row.quota
        for row in self.rows:
            row.done = row.done or row.error is not None
            if not row.open_in_block:
                self._start_next_block(row)
        self.rows = [row for row in self.rows if not row.done]

    def read(self, rows: list[Row]) -> list[tuple[list[int], list[int], list[float], bool]]:
        """For each row: its canvas, commit steps and confidences, and whether any of its logits were not finite."""
        slots, canvas = self._canvases(rows)
        # As whole numbers, the confidences travel in the same read.
        millionths = (self._confidences.index_select(0, slots) * 1e6).round().long()
        parts = [canvas, self._commits.index_select(0, slots), millionths, self._broken.index_select(0, slots)[:, None]]
        n = self._decoding.gen_length
        return [
            (line[:n], line[n : 2 * n], [value / 1e6 for value in line[2 * n : -1]], line[-1] > 0)
            for line in torch.cat(parts, dim=1).tolist()
        ]

    def _logits(
        self, slots: Indices, prompts: Indices, blocks: Indices, opens: Indices, owner: Tensor, position: Tensor
    ) -> Tensor:
        """Guided float32 logits [R, V] for the open positions, from as few tokens as the cache allows."""
        decoding, a, lanes = self._decoding, self._network.architecture, self._lanes
        shift = int(a.logit_shift)  # the block's first token is then predicted from the position before it
        lengths = prompts + decoding.gen_length
        cached = np.array([row.block_is_cached for row in self.rows])
        starts = np.where(cached, prompts + blocks - shift, 0)
        stops = np.where(cached & (decoding.cache == "dual"), prompts + blocks + decoding.block_length, lengths)
        for row, tokens, keys, reads in zip(
            self.rows, *np.array([stops - starts, lengths, opens]).tolist(), strict=True
        ):
            row.last_pass_tokens = lanes * tokens
            row.tokens_processed += row.last_pass_tokens
            row.flops += lanes * a.flops(tokens, keys, reads)
            row.forward_passes += 1
            row.batch_size = max(row.batch_size, len(self.rows))
            row.block_is_cached = bool(self._cache)

        # One sequence for each row and lane, all the rows of a lane together.
        _, slot_count, capacity = self._tokens.shape
        homes = np.concatenate([(lane * slot_count + slots) * capacity for lane in range(lanes)])
        counts, starts, lengths, opens = (np.tile(values, lanes) for values in (stops - starts, starts, lengths, opens))
        offsets = np.cumsum(counts) - counts
        sequences, ranks = spread(counts)
        positions = starts[sequences] + ranks
        cells, at, sequence, origin = upload_indices(
            [homes[sequences] + positions, positions, sequences, offsets - starts - shift], self._device
        )
        key_starts = homes if self._cache else offsets
        logits = self._network.logits(
            Pass(
                ids=self._tokens.view(-1).index_select(0, cells),
                positions=at,
                sequences=sequence,
                reads=(origin.view(lanes, -1).index_select(1, owner) + position).flatten(),
                every_token=Ragged.of(counts, key_starts, lengths, self._device),
                read_tokens=Ragged.of(opens, key_starts, lengths, self._device),
                cache=[layer.flatten(0, 2) for layer in self._cache] or None,
                cells=cells,
            )
        ).float()
        if lanes == 1:
            return logits
        prompted, unprompted = logits.chunk(2)
        return prompted.sub_(unprompted).mul_(1 + decoding.cfg_scale).add_(unprompted)

    def _noise(self) -> Tensor | None:
        """Each row draws from its own generator, so its neighbours and the device change nothing."""
        if not self._chooser.draws:
            return None
        draws = [row.rng.standard_exponential((row.open_in_block, self._chooser.draws)) for row in self.rows]
        return upload(np.concatenate(draws, dtype=np.float32), self._device)

    def _own_scores(self, logits: Tensor) -> Tensor | None:
        """A user's order sees one row at a time, so that its failure is that row's alone."""
        if not isinstance(order := self._decoding.order, Order):
            return None
        parts = []
        for row, own in zip(self.rows, torch.split(logits, [row.open_in_block for row in self.rows]), strict=True):
            scores, row.error = own_scores(order, own)
            parts.append(scores)
        return torch.cat(parts)

    def _next_quota(self, row: Row) -> tuple[int, int]:
        row.step, row.quota = row.quotas.pop() if self._decoding.threshold is None else (row.step + 1, 1)
        return row.step, row.quota

    def _start_next_block(self, row: Row) -> None:
        decoding = self._decoding
        row.block += 1
        row.done = row.done or row.block == decoding.blocks
        row.open_in_block, row.block_is_cached = decoding.block_length, False
        if decoding.threshold is None and not row.done:
            quotas = block_quotas(decoding, row.rng)
            # A step that would write nothing is not run, but keeps its number.
            row.quotas = [(step, n) for step, n in enumerate(quotas, row.block * len(quotas)) if n][::-1]

    def _canvases(self, rows: list[Row]) -> tuple[Tensor, Tensor]:
        """The rows' slots [N] and completions [N, gen_length]."""
        slots, prompts = np.array([(row.slot, len(row.job.prompt_ids)) for row in rows], dtype=np.int64).T
        cells = (slots * self._tokens.shape[2] + prompts)[:, None] + np.arange(self._decoding.gen_length)
        slot, cell = upload_indices([slots, cells.ravel()], self._device)
        return slot, self._tokens.view(-1).index_select(0, cell).view(len(rows), -1)

    def _progress(self) -> list[list[int]]:
        """For each row: how many positions are written, and whether an end token has nothing open before it."""
        slots, canvas = self._canvases(self.rows)
        is_open = self._commits.index_select(0, slots) == OPEN
        final = (self._chooser.is_end(canvas) & (is_open.cumsum(1) == 0)).any(1)
        return torch.stack([(~is_open).sum(1), final.long()], dim=1).tolist()

    def _reserve(self, slots: int, length: int, most_slots: int) -> None:
        _, had_slots, had_capacity = self._tokens.shape
        if slots <= had_slots and length <= had_capacity:
            return
        slots = max(slots, min(2 * had_slots if slots > had_slots else had_slots, most_slots))
        capacity = max(had_capacity, capacity_for(length))
        self._tokens = _resized(self._tokens, self._lanes, slots, capacity)
        self._commits, self._broken = _resized(self._commits, slots), _resized(self._broken, slots)
        self._confidences = _resized(self._confidences, slots)
        for index in range(len(self._cache)):  # a layer at a time, so that the cache is never held twice
            self._cache[index] = _resized(self._cache[index], self._lanes, slots, capacity)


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
