"""One pass of the network over a batch: which tokens it must run, given what the cache holds, and its guided logits."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from executor.decoding import Decoding
from executor.network.packing import Indices, Pass, Ragged, spans_of, spread, upload_indices
from executor.network.transformer import Backbone
from executor.reuse import Refresh, SharedPrefixes
from executor.slots import BatchRow, Slots


class Extent(NamedTuple):
    """A row's part in one pass. Positions count from its prompt's first token."""

    start: int  # the first position that is run
    settled: int  # the positions before this one are final, and see nothing of the current block
    stop: int  # one past the last position that is run
    keys: int  # how many positions are attended to, whether they are run or cached
    shift: int  # 1 if a position's logits come from the position before it, and otherwise 0


class Forward:
    """Runs the network on the rows' slots, and counts each row's work."""

    def __init__(self, network: Backbone, decoding: Decoding, slots: Slots, share_prefixes: bool) -> None:
        self._network, self._decoding, self._slots = network, decoding, slots
        self._is_bidirectional = network.architecture.pattern == "full"
        self.logit_shift = int(network.architecture.logit_shift)
        self._stride = network.architecture.stride(decoding.block_length)
        self._prefixes = SharedPrefixes(slots, self._stride) if share_prefixes and not self._is_bidirectional else None
        self._refresh = None if decoding.refresh is None else Refresh(decoding.refresh, network.architecture)

    def start_block(self, row: BatchRow) -> None:
        """Make the row's next pass the first of a block."""
        row.block_is_new = True
        if self._refresh and row.forward_passes > 0:
            row.refreshed = self._refresh.positions(row)
            row.cached += self.logit_shift  # the start of the block that it has just finished
        elif self._is_bidirectional:  # its cache is approximate, and is kept for one block only
            row.cached = 0

    def logits(self, rows: list[BatchRow], read_counts: Indices, owner: Tensor, position: Tensor) -> Tensor:
        """Float32 logits [R, V] at R positions.

        `read_counts` says how many of the R belong to each row. `owner` [R] is each one's index in `rows`, and
        `position` [R] is its position in that row.
        """
        slots = self._slots
        copies = self._prefixes.share(rows) if self._prefixes else None
        batch, slot = self._lay_out(rows, read_counts, owner, position)
        if self._refresh:
            batch = self._refresh.watching(batch, rows)
        logits = self._network.logits(replace(batch, copies=copies)).float()
        if slots.lanes > 1:
            # Classifier-free guidance: unprompted + (1 + scale) * (prompted - unprompted).
            prompted, unprompted = logits.chunk(2)
            logits = prompted.sub_(unprompted).mul_(1 + self._decoding.cfg_scale).add_(unprompted)
        slots.broken.index_add_(0, slot.index_select(0, owner), (~logits.amax(1).isfinite()).int())
        for row in rows:
            self._note_what_is_cached(row)
        return logits

    def _extent(self, row: BatchRow) -> Extent:
        decoding, block_stop = self._decoding, row.block_stop
        if not self._is_bidirectional:
            # Nothing before the block sees it, so this cache is exact. The block before, now final, runs once more.
            stop = row.block_start if row.seeding else block_stop
            return Extent(row.cached, row.block_start, stop, keys=stop, shift=int(row.seeding))
        keys = row.prompt_length + decoding.gen_length
        if decoding.window is not None:
            # The window never drops a given token. One more mask after it stands for the canvas's last.
            keys = min(keys, max(block_stop + decoding.window, row.given_stop) + 1)
        if row.focus is not None:
            stop = row.cached + len(row.focus)  # only the count matters: `_lay_out` puts the positions in
        elif decoding.cache == "dual" and not row.block_is_new:
            stop = block_stop
        elif row.refreshed is not None and decoding.window is None:
            stop = block_stop  # later masks keep their old keys, but a window brings in masks that have none
        else:
            stop = keys
        start = row.cached if row.refreshed is None else row.cached - len(row.refreshed)  # again only a count
        return Extent(start, start, stop, keys, self.logit_shift)

    def _note_what_is_cached(self, row: BatchRow) -> None:
        row.block_is_new, row.refreshed = False, None
        if not self._is_bidirectional:
            row.cached = row.block_start
        elif self._decoding.keeps_cache:
            row.cached = row.block_start - self.logit_shift

    def _lay_out(
        self, rows: list[BatchRow], read_counts: Indices, owner: Tensor, position: Tensor
    ) -> tuple[Pass, Tensor]:
        """The pass, and each row's slot on the device. There is a sequence for each row and lane, lane by lane."""
        slots, lanes, device = self._slots, self._slots.lanes, self._network.device
        row_slots = np.array([row.slot for row in rows], dtype=np.int64)
        first_cells = slots.first_cells(row_slots)
        extents = np.array([self._extent(row) for row in rows] * lanes, dtype=np.int64)
        starts, settled, stops, keys, shifts = extents.T
        read_counts = np.tile(read_counts, lanes)

        # The tokens to run, end to end.
        token_counts = stops - starts
        offsets = np.cumsum(token_counts) - token_counts
        sequences, ranks = spread(token_counts)
        positions = starts[sequences] + ranks
        for row, offset in zip(rows * lanes, offsets, strict=True):
            if row.focus is not None:
                positions[offset : offset + len(row.focus)] = row.focus
        cells = first_cells[sequences] + positions
        if self._decoding.window is not None:  # the last mask takes the canvas's last position, which tells its length
            ends = np.tile([row.prompt_length + self._decoding.gen_length for row in rows], lanes)
            positions = np.where(positions == keys[sequences] - 1, ends[sequences] - 1, positions)

        # The keys that they attend to: in the cache if there is one, and otherwise among the tokens themselves.
        span_sequences, span_queries, span_keys = spans_of(starts, settled, stops, keys, self._stride)
        key_starts = first_cells if slots.cache else offsets
        pairs = np.bincount(span_sequences, span_queries * span_keys).astype(np.int64)
        self._count_work(rows, np.column_stack([settled, token_counts, keys, read_counts, pairs]))

        cell, at, sequence, read_origin, slot = upload_indices(
            [cells, positions, sequences, first_cells - shifts, row_slots], device
        )
        for row, offset, first_cell in zip(rows * lanes, offsets.tolist(), first_cells.tolist(), strict=True):
            if row.refreshed is not None:  # only the device knows these
                at.narrow(0, offset, len(row.refreshed)).copy_(row.refreshed)
                cell.narrow(0, offset, len(row.refreshed)).copy_(row.refreshed + first_cell)
        read_cells = read_origin.view(lanes, -1).index_select(1, owner) + position
        batch = Pass(
            ids=slots.tokens.view(-1).index_select(0, cell),
            positions=at,
            sequences=sequence,
            reads=torch.searchsorted(cell, read_cells.flatten()),
            every_token=Ragged.of(span_queries, key_starts[span_sequences], span_keys, device),
            read_tokens=Ragged.of(read_counts, key_starts, keys, device),
            cache=[layer.flatten(0, 2) for layer in slots.cache] or None,
            cells=cell,
        )
        return batch, slot

    def _count_work(self, rows: list[BatchRow], sizes: Indices) -> None:
        """Charge each row for its part of a pass. `sizes` has a line for each sequence, and all lanes are alike."""
        lanes = self._slots.lanes
        for row, (settled, tokens, keys, reads, pairs) in zip(rows, sizes[: len(rows)].tolist(), strict=True):
            if self._is_bidirectional:
                row.seen = (0, row.prompt_length + self._decoding.gen_length)
            else:
                row.seen = (settled, keys)
            row.last_pass_tokens = lanes * tokens
            row.tokens_processed += row.last_pass_tokens
            row.flops += lanes * self._network.architecture.flops(tokens, keys, reads, pairs)
            row.forward_passes += 1
            row.batch_size = max(row.batch_size, len(rows))
