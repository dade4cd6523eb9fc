"""The prompts being denoised together, and one step of the algorithm on all of them.

Each row keeps its own block and step, so rows start, advance and finish independently. The network's attention pattern
decides which tokens a step runs, and the sampler's rule decides what it writes.
"""

from itertools import count
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from executor.choice import Chooser
from executor.decoding import Decoding
from executor.editing import Editing
from executor.filling import Filling, Forward
from executor.loading.vocabulary import Vocabulary
from executor.network.packing import Indices, Pass, Ragged, spans_of, spread, upload_indices
from executor.network.transformer import Backbone
from executor.records import Job
from executor.slots import Canvas, Row, Slots


class Rule(Protocol):
    """What a step writes, and when a block is over."""

    def enter(self, row: Row) -> None:
        """Start a row on its block."""

    def step(self, rows: list[Row], forward: Forward) -> None:
        """Call `forward` once, and write to the slots."""

    def advance(self, rows: list[Row]) -> None:
        """Set each row's `block_is_over`, and `done` where it may stop early."""


class Batch:
    """The rows, their slots on the device, and the rule that fills them."""

    def __init__(self, network: Backbone, vocabulary: Vocabulary, decoding: Decoding) -> None:
        self.rows: list[Row] = []  # by slot
        self._network, self._decoding = network, decoding
        self._slots = slots = Slots(network, decoding, vocabulary.mask_id)
        chooser = Chooser(decoding, vocabulary, network.architecture.vocab_rows, network.device)
        self._rule: Rule = (
            Editing(decoding, chooser, slots, vocabulary)
            if decoding.rules.edits
            else Filling(decoding, chooser, slots, int(network.architecture.logit_shift))
        )

    def admit(self, jobs: list[Job], most_slots: int) -> None:
        """Give each job the lowest free slot."""
        taken = {row.slot for row in self.rows}
        slots = (slot for slot in count() if slot not in taken)
        new = [
            Row(
                job,
                next(slots),
                np.random.default_rng((job.seed or 0) % 2**64),
                *self._decoding.grid(len(job.prompt_ids)),
            )
            for job in jobs
        ]
        self.rows = sorted([*self.rows, *new], key=lambda row: row.slot)
        self._slots.fill(new, self.rows[-1].slot + 1, most_slots)
        for row in new:
            self._start_next_block(row)

    def step(self) -> None:
        """Run the network once, and write to every row."""
        self._rule.step(self.rows, self._forward)

    def advance(self) -> None:
        """Move rows on to their next block, and release those that are finished."""
        self._rule.advance(self.rows)
        for row in self.rows:
            row.done, row.seeding = row.done or row.error is not None, False
            if row.block_is_over:
                self._start_next_block(row)
        self.rows = [row for row in self.rows if not row.done]

    def read(self, rows: list[Row]) -> list[Canvas]:
        """The rows' canvases as they stand."""
        return self._slots.read(rows)

    def _start_next_block(self, row: Row) -> None:
        row.block += 1
        row.done = row.done or row.block == row.blocks
        if not row.done:
            row.open_in_block = self._decoding.block_length - (0 if row.block else row.lead)
            row.block_is_new, row.seeding = True, self._decoding.rules.seeded
            if self._network.architecture.pattern == "full":  # an approximate cache lasts for one block
                row.cached = 0
            self._rule.enter(row)

    def _extents(self) -> Indices:
        """[5, rows]: the `starts`, `settled`, `stops` and `keys` of `spans_of`, and how far back each row's logits lie.

        Each row also learns what it need not run again.
        """
        decoding, a, width = self._decoding, self._network.architecture, self._decoding.block_length
        extents = []
        for row in self.rows:
            start, block = row.cached, row.origin + row.block * width
            if a.pattern == "full":
                shift, keys = int(a.logit_shift), row.origin + row.blocks * width
                if decoding.window is not None:  # one more mask stands for the canvas's last
                    keys = min(keys, block + width + decoding.window + 1)
                stop = block + width if decoding.cache == "dual" and not row.block_is_new else keys
                stop = stop if row.focus is None else start + len(row.focus)
                extents.append((start, start, stop, keys, shift))
                row.cached = block - shift if decoding.keeps_cache else 0
            else:
                # Nothing before the block sees it, so this cache is exact. The block before, now final, runs once more.
                stop = block if row.seeding else block + width
                extents.append((start, block, stop, stop, int(row.seeding)))
                row.cached = block
            row.block_is_new = False
        return np.array(extents, dtype=np.int64).T

    def _forward(self, reads: Indices, owner: Tensor, position: Tensor) -> Tensor:
        """Guided float32 logits [R, V] for these positions, from as few tokens as the cache allows."""
        state, lanes, device = self._slots, self._slots.lanes, self._network.device
        stride = self._network.architecture.stride(self._decoding.block_length)

        # One sequence for each row and lane, all the rows of a lane together.
        slots = np.array([row.slot for row in self.rows], dtype=np.int64)
        homes = np.concatenate([(lane * state.tokens.shape[1] + slots) * state.capacity for lane in range(lanes)])
        starts, settled, stops, keys, shifts, reads = np.tile(np.vstack([self._extents(), reads]), lanes)
        counts = stops - starts
        offsets = np.cumsum(counts) - counts
        sequences, ranks = spread(counts)
        positions = starts[sequences] + ranks
        for row, offset in zip(self.rows * lanes, offsets, strict=True):
            if row.focus is not None:
                positions[offset : offset + len(row.focus)] = row.focus
        places = homes[sequences] + positions
        if self._decoding.window is not None:  # the last mask keeps its own position, which tells the canvas's length
            ends = np.tile([row.origin + self._decoding.gen_length for row in self.rows], lanes)
            positions = np.where(positions == keys[sequences] - 1, ends[sequences] - 1, positions)
        spans, queries, seen = spans_of(starts, settled, stops, keys, stride)
        self._count(settled, counts, keys, reads, np.bincount(spans, queries * seen).astype(np.int64))
        cells, at, sequence, home, slot = upload_indices([places, positions, sequences, homes - shifts, slots], device)
        key_starts = homes if state.cache else offsets
        logits = self._network.logits(
            Pass(
                ids=state.tokens.view(-1).index_select(0, cells),
                positions=at,
                sequences=sequence,
                reads=torch.searchsorted(cells, (home.view(lanes, -1).index_select(1, owner) + position).flatten()),
                every_token=Ragged.of(queries, key_starts[spans], seen, device),
                read_tokens=Ragged.of(reads, key_starts, keys, device),
                cache=[layer.flatten(0, 2) for layer in state.cache] or None,
                cells=cells,
            )
        ).float()
        if lanes > 1:
            prompted, unprompted = logits.chunk(2)
            logits = prompted.sub_(unprompted).mul_(1 + self._decoding.cfg_scale).add_(unprompted)
        state.broken.index_add_(0, slot.index_select(0, owner), (~logits.amax(1).isfinite()).int())
        return logits

    def _count(self, *columns: Indices) -> None:
        """Charge each row for its part of a pass."""
        lanes, a = self._slots.lanes, self._network.architecture
        for row, (settled, tokens, keys, reads, pairs) in zip(self.rows, np.array(columns).T.tolist(), strict=False):
            row.seen = (settled, keys) if a.pattern != "full" else (0, row.origin + self._decoding.gen_length)
            row.last_pass_tokens = lanes * tokens
            row.tokens_processed += row.last_pass_tokens
            row.flops += lanes * a.flops(tokens, keys, reads, pairs)
            row.forward_passes += 1
            row.batch_size = max(row.batch_size, len(self.rows))
