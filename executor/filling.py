"""The step of most samplers: write the best of a block's open positions, and never change them again.

The host knows how many positions of a block are open, and only the device knows which. So a step never waits for it.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from executor.choice import Chooser, best_of, scores_by_user
from executor.decoding import Decoding, Order
from executor.forward import Forward
from executor.network.packing import Indices, spread, upload_indices
from executor.slots import OPEN, BatchRow, Slots

_DREAM_LAST_TIME = 1e-3


class OpenPositions(NamedTuple):
    """The R positions that a step chooses among, row by row and from the left. Each tensor is [R] but `quotas`."""

    counts: Indices  # on the host: how many each row has
    quotas: Tensor  # [rows]: the fewest that each row must write
    owner: Tensor  # the index of its row
    rank: Tensor  # its index among its row's
    slot: Tensor  # its row's slot
    step: Tensor  # its row's step
    position: Tensor  # counted from the prompt's first token
    place: Tensor  # counted from the first block's start


class Filling:
    """Writes by a fixed schedule, by confidence, or by both."""

    def __init__(self, decoding: Decoding, forward: Forward, chooser: Chooser, slots: Slots) -> None:
        self._decoding, self._forward, self._chooser, self._slots = decoding, forward, chooser, slots

    def start_block(self, row: BatchRow) -> None:
        """Work out how many positions each step of the row's block must write."""
        row.focus = None
        if self._decoding.block_steps is None:
            return
        # The steps share the positions that the canvas left open. The block families' published schedules count the
        # prompt's tokens in a first block among them.
        given = sum(at in row.given for at in range(row.block_start, row.block_stop))
        quotas = block_quotas(self._decoding, row.block_length - given, row.rng)
        # A step that would write nothing is not run. It keeps its number where `steps` counts over all blocks.
        first_step = row.block * len(quotas) if self._decoding.sampler is None else row.step + 1
        row.schedule = [(step, quota) for step, quota in enumerate(quotas, first_step) if quota > 0]

    def step(self, rows: list[BatchRow]) -> None:
        """Predict a token at every open position of each row's block, and keep the best of them."""
        decoding, chooser = self._decoding, self._chooser
        for row in rows:
            row.step, quota = row.schedule.pop(0) if row.schedule else (row.step + 1, 1)
            row.quota = min(quota, row.open_in_block)
        where = self._open_positions(rows)

        logits = self._forward.logits(rows, where.counts, where.owner, where.position)
        noise = chooser.noise([row.rng for row in rows], where.counts)
        candidates, scores, confidences = chooser.choose(logits, noise, self._user_scores(rows, where.counts, logits))

        chosen = best_of(scores, where.owner, where.rank, where.quotas, decoding.block_length, decoding.commit)
        if decoding.threshold is not None:
            chosen |= chooser.is_sure(scores)

        # A position that stays open gets a confidence too, which the step that writes it replaces.
        self._slots.write(
            cells=where.slot * self._slots.capacity + where.position,
            places=where.slot * self._slots.span + where.place,
            ids=torch.where(chosen, candidates, chooser.mask_id),
            steps=torch.where(chosen, where.step, OPEN),
            confidences=confidences,
        )

    def note_progress(self, rows: list[BatchRow]) -> None:
        """Find the rows that have finished their block, or their text."""
        decoding = self._decoding
        if decoding.early_stop or decoding.by_confidence or decoding.focus:
            self._read_progress(rows)
        else:  # a step wrote exactly its quota, so the device need not be asked
            for row in rows:
                row.open_in_block -= row.quota
        for row in rows:
            row.block_is_over = row.open_in_block == 0

    def _open_positions(self, rows: list[BatchRow]) -> OpenPositions:
        slots, width = self._slots, self._decoding.block_length
        table = [(row.slot, row.origin, row.block, self._candidate_count(row), row.step, row.quota) for row in rows]
        row_slots, origins, blocks, counts, steps, quotas = np.array(table, dtype=np.int64).T
        owners, ranks = spread(counts)
        block_numbers = row_slots * (slots.span // width) + blocks  # among the blocks of all slots
        per_position = [values[owners] for values in (steps, row_slots, origins, blocks * width)]
        block_number, quota, owner, rank, step, slot, origin, block_start = upload_indices(
            [block_numbers, quotas, owners, ranks, *per_position], slots.device
        )
        # A stable sort puts each block's open positions first, from left to right.
        is_written = slots.commits.view(-1, width).index_select(0, block_number) != OPEN
        open_first = is_written.int().argsort(dim=1, stable=True)
        place = block_start + open_first.flatten().index_select(0, owner * width + rank)
        return OpenPositions(counts, quota, owner, rank, slot, step, origin + place, place)

    def _candidate_count(self, row: BatchRow) -> int:
        """How many open positions the row's next step chooses among, from the left."""
        if row.seeding:
            return 1
        if row.focus is None:
            return row.open_in_block
        return min(row.open_in_block, self._focus_size(row.quota))

    def _user_scores(self, rows: list[BatchRow], counts: Indices, logits: Tensor) -> Tensor | None:
        """The scores of a user's own order, if any. It sees one row at a time, so a failure stops only that row."""
        order = self._decoding.order
        if not isinstance(order, Order):
            return None
        parts = []
        for row, row_logits in zip(rows, torch.split(logits, counts.tolist()), strict=True):
            scores, row.error = scores_by_user(order, row_logits)
            parts.append(scores)
        return torch.cat(parts)

    def _read_progress(self, rows: list[BatchRow]) -> None:
        """Update each row's `open_in_block`, `done` and `focus`, with one small read from the device for all."""
        decoding = self._decoding
        slot, ids = self._slots.blocks_of(rows)
        is_open = self._slots.commits.index_select(0, slot) == OPEN
        nothing_open_before = is_open.cumsum(1) == 0
        places = torch.arange(self._slots.span, device=self._slots.device)
        can_end_text = places >= self._slots.earliest_ends.index_select(0, slot).unsqueeze(1)
        has_ended = (self._chooser.is_end(ids) & can_end_text & nothing_open_before).any(1)
        columns = [(~is_open).sum(1), has_ended.long()]
        if decoding.focus:
            columns.append(is_open.long())
        for row, (written, ended, *still_open) in zip(rows, torch.column_stack(columns).tolist(), strict=True):
            row.open_in_block = (row.block + 1) * decoding.block_length - (written - row.given_after_block)
            row.done = decoding.early_stop and bool(ended)
            if decoding.focus:
                self._refocus(row, still_open)

    def _refocus(self, row: BatchRow, is_open: list[int]) -> None:
        """Narrow the next pass to the tokens just written, whose keys are stale, and those that give its logits."""
        just_written = [at for at in row.open_positions if not is_open[at - row.origin]]
        row.open_positions = [at for at in row.open_positions if is_open[at - row.origin]]
        next_quota = row.schedule[0][1] if row.schedule else 1
        candidates = row.open_positions[: self._focus_size(next_quota)]
        predictors = [at - self._forward.logit_shift for at in candidates]
        row.focus = np.array(sorted({*just_written, *predictors}), dtype=np.int64)

    def _focus_size(self, quota: int) -> int:
        return max(self._decoding.focus or 0, quota)


def block_quotas(decoding: Decoding, length: int, rng: np.random.Generator) -> list[int]:
    """How many positions each step of one block writes under a fixed schedule. They add up to `length`."""
    steps = decoding.block_steps
    assert steps is not None
    if decoding.schedule == "llada":
        each, extra = divmod(length, steps)
        return [each + 1 if step < extra else each for step in range(steps)]
    # Dream rounds down in float32, and the counts depend on that rounding.
    times = torch.linspace(1, _DREAM_LAST_TIME, steps + 1, dtype=torch.float32).numpy()
    shares = 1 - times[1:] / times[:-1]
    quotas = []
    for share in shares[:-1]:
        # "origin" writes each open position with this probability, which is a binomial count in random order.
        quota = int(rng.binomial(length, share) if decoding.order == "origin" else np.float32(length) * share)
        quotas.append(quota)
        length -= quota
    return [*quotas, length]
