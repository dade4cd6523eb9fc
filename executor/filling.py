"""The rule of most samplers: a step writes the best of a block's open positions, and they stay.

The host knows how many positions of a block are open, and only the device knows which. So a step never waits for it.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from executor.choice import Chooser, best_of, own_scores
from executor.decoding import Decoding, Order
from executor.network.packing import Indices, spread, upload_indices
from executor.slots import OPEN, PROMPT, Row, Slots

_DREAM_LAST_TIME = 1e-3


def block_quotas(decoding: Decoding, rng: np.random.Generator) -> list[int]:
    """The count for each step of one block under a fixed schedule. They add up to the block's length."""
    length, steps = decoding.block_length, decoding.block_steps
    assert steps is not None
    if decoding.schedule == "llada":
        return [length // steps + (step < length % steps) for step in range(steps)]
    # Dream rounds down in float32, and the counts depend on that rounding.
    times = torch.linspace(1, _DREAM_LAST_TIME, steps + 1, dtype=torch.float32).numpy()
    quotas = []
    for share in (1 - times[1:] / times[:-1])[:-1]:
        # "origin" writes each open position with this probability, which is a binomial count in random order.
        quotas.append(int(rng.binomial(length, share) if decoding.order == "origin" else np.float32(length) * share))
        length -= quotas[-1]
    return [*quotas, length]


Forward = Callable[[Indices, Tensor, Tensor], Tensor]
"""Runs the rows, and gives logits [R, V]. It takes each row's count of the R, and each one's row and position."""


class Filling:
    """Writes by a fixed schedule, by confidence, or both."""

    def __init__(self, decoding: Decoding, chooser: Chooser, slots: Slots, shift: int) -> None:
        self._decoding, self._chooser, self._slots, self._shift = decoding, chooser, slots, shift

    def enter(self, row: Row) -> None:
        """Start a row on its block."""
        first_position = row.origin + row.block * self._decoding.block_length
        row.focus, row.open_positions = None, list(range(first_position, first_position + row.open_in_block))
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
            [(r.slot, r.origin, r.block * width, self._candidates(r), r.step, r.quota) for r in rows],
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
        chosen = best_of(scores, owner, rank, quota, width, self._decoding.commit)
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
        if decoding.early_stop or decoding.by_confidence or decoding.focus:
            for row, (written, final, *is_open) in zip(rows, self._progress(rows), strict=True):
                row.open_in_block = (row.block + 1) * decoding.block_length - written
                row.done = decoding.early_stop and bool(final)
                if decoding.focus:
                    self._refocus(row, is_open)
        else:
            for row in rows:
                row.open_in_block -= row.quota
        for row in rows:
            row.block_is_over = not row.open_in_block

    def _candidates(self, row: Row) -> int:
        """How many open positions the row's next step chooses among, from the left."""
        if row.seeding:
            return 1
        if row.focus is None:
            return row.open_in_block
        return min(row.open_in_block, self._focused(row.quota))

    def _focused(self, quota: int) -> int:
        return max(self._decoding.focus or 0, quota)

    def _refocus(self, row: Row, is_open: list[int]) -> None:
        """The next pass runs the tokens just written, whose keys are stale, and what predicts the candidates."""
        fresh = [at for at in row.open_positions if not is_open[at - row.origin]]
        row.open_positions = [at for at in row.open_positions if is_open[at - row.origin]]
        candidates = row.open_positions[: self._focused(row.quotas[-1][1] if row.quotas else 1)]
        row.focus = np.array(sorted({*fresh, *(at - self._shift for at in candidates)}), dtype=np.int64)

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
        """For each row: how many positions are not open, and whether an end token has nothing open before it.

        Under `focus`, whether each position is open follows.
        """
        slots, ids = self._slots.blocks_of(rows)
        commits = self._slots.commits.index_select(0, slots)
        is_open = commits == OPEN
        final = (self._chooser.is_end(ids) & (commits != PROMPT) & (is_open.cumsum(1) == 0)).any(1)
        columns = [(~is_open).sum(1), final, *[is_open] * bool(self._decoding.focus)]
        return torch.column_stack([column.long() for column in columns]).tolist()
