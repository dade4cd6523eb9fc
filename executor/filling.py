"""The rule of most samplers: a step writes the best of a block's open positions, and what is written stays.

The host knows how many positions of a block are open, and only the device knows which. So a step never waits for it.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from executor.choice import Chooser, best_of, own_scores
from executor.decoding import Decoding, Order
from executor.packing import Indices, spread, upload_indices
from executor.schedule import block_quotas
from executor.slots import OPEN, PROMPT, Row, Slots

Forward = Callable[[Indices, Tensor, Tensor], Tensor]
"""Runs the rows, and gives logits [R, V]. It takes each row's count of the R, and each one's row and position."""


class Filling:
    """Writes by a fixed schedule, a threshold, or both."""

    def __init__(self, decoding: Decoding, chooser: Chooser, slots: Slots) -> None:
        self._decoding, self._chooser, self._slots = decoding, chooser, slots

    def enter(self, row: Row) -> None:
        """Start a row on its block."""
        if self._decoding.block_steps is not None:
            quotas = block_quotas(self._decoding, row.rng)
            # A step that would write nothing is not run. It keeps its number where `steps` counts over all blocks.
            first = row.block * len(quotas) if self._decoding.sampler is None else row.step + 1
            row.quotas = [(step, n) for step, n in enumerate(quotas, first) if n][::-1]

    def step(self, rows: list[Row], forward: Forward) -> None:
        """Run the network once, and write the best of each row's open positions."""
        state, width = self._slots, self._decoding.block_length
        for row in rows:
            row.step, planned = row.quotas.pop() if row.quotas else (row.step + 1, 1)
            row.quota = min(planned, row.open_in_block)
        slots, origins, blocks, opens, steps, quotas = np.array(
            [(r.slot, r.origin, r.block * width, 1 if r.seeding else r.open_in_block, r.step, r.quota) for r in rows],
            dtype=np.int64,
        ).T
        owners, ranks = spread(opens)  # one entry for each of the R open positions
        block_numbers = (slots * state.span + blocks) // width
        block_number, owner, rank, quota, step, slot, origin, block = upload_indices(
            [block_numbers, owners, ranks, quotas, *(values[owners] for values in (steps, slots, origins, blocks))],
            state.device,
        )
        written = (state.commits.view(-1, width).index_select(0, block_number) != OPEN).int()
        place = block + written.argsort(dim=1, stable=True).flatten().index_select(0, owner * width + rank)
        position = origin + place

        logits = forward(opens, owner, position)
        noise = self._chooser.noise([row.rng for row in rows], opens)
        candidates, scores, confidences = self._chooser.choose(logits, noise, self._own_scores(rows, opens, logits))
        chosen = best_of(scores, owner, rank, quota, width)
        if self._decoding.threshold is not None:
            chosen |= self._chooser.is_sure(scores)
        ids, step = torch.where(chosen, candidates, self._chooser.mask_id), torch.where(chosen, step, OPEN)
        # A position is not set again once chosen, so its last confidence is that of its commit.
        state.write(slot * state.capacity + position, slot * state.span + place, ids, step, confidences)

    def advance(self, rows: list[Row]) -> None:
        """Learn which rows have finished their block, or their text.

        A fixed schedule without early stop needs nothing from the device. Otherwise one small read serves all rows.
        """
        decoding = self._decoding
        if decoding.early_stop or decoding.threshold is not None:
            for row, (written, final) in zip(rows, self._progress(rows), strict=True):
                row.open_in_block = (row.block + 1) * decoding.block_length - written
                row.done = decoding.early_stop and bool(final)
        else:
            for row in rows:
                row.open_in_block -= row.quota
        for row in rows:
            row.block_is_over = not row.open_in_block

    def _own_scores(self, rows: list[Row], opens: Indices, logits: Tensor) -> Tensor | None:
        """A user's order sees one row at a time, so that its failure is that row's alone."""
        if not isinstance(order := self._decoding.order, Order):
            return None
        parts = []
        for row, own in zip(rows, torch.split(logits, opens.tolist()), strict=True):
            scores, row.error = own_scores(order, own)
            parts.append(scores)
        return torch.cat(parts)

    def _progress(self, rows: list[Row]) -> list[list[int]]:
        """For each row: how many positions are not open, and whether an end token has nothing open before it."""
        slots, ids = self._slots.blocks_of(rows)
        commits = self._slots.commits.index_select(0, slots)
        is_open = commits == OPEN
        final = (self._chooser.is_end(ids) & (commits != PROMPT) & (is_open.cumsum(1) == 0)).any(1)
        return torch.stack([(~is_open).sum(1), final.long()], dim=1).tolist()
