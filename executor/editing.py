"""The step of LLaDA2.1 and 2.2, which may change what they wrote in a block: replace, delete or split a token.

Whether such a block is over depends on its tokens. So each row's block is kept on the host, where a step's proposals
come in one read for the whole batch, and goes back to the device in one write.
"""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import NDArray

from executor.choice import Chooser
from executor.decoding import MOST_PASSES, Decoding
from executor.forward import Forward
from executor.loading.vocabulary import Vocabulary
from executor.network.packing import Indices, spread, upload, upload_indices
from executor.slots import OPEN, BatchRow, Slots

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]

_ESCAPE_TRIES = 5
_RUNNERS_UP = 3  # enough to find a token that is neither of the two control tokens


class Proposals(NamedTuple):
    """What one pass says of each position of a block."""

    ids: Indices
    scores: Floats  # the log-odds of `confidences`, or of what temperature and truncation made of them
    confidences: Floats
    likeliest: Indices  # [positions, _RUNNERS_UP], only for a block that can be resized
    chances: Floats  # theirs


class EditedBlock:
    """A block of LLaDA2.1, less its given tokens. A pass fills open positions and replaces written ones."""

    def __init__(self, size: int, decoding: Decoding, chooser: Chooser, vocabulary: Vocabulary) -> None:
        self._decoding, self._chooser, self._vocabulary = decoding, chooser, vocabulary
        self.ids = np.full(size, vocabulary.mask_id, dtype=np.int64)
        self.steps = np.full(size, OPEN, dtype=np.int64)  # the last to change each position
        self.confidences = np.zeros(size, dtype=np.float32)
        self.unchanged = self.is_over = False
        self._post_steps = 0  # passes since the block was filled

    @property
    def is_open(self) -> Flags:
        """Which positions hold the mask."""
        return np.equal(self.ids, self._vocabulary.mask_id)

    def apply(self, proposals: Proposals, row: BatchRow) -> None:
        """Write one pass's proposals, and decide whether it was the block's last."""
        before = self.ids.copy()
        self._write(proposals, row.rng)
        changed, is_open = self.ids != before, self.is_open
        self.steps[changed], self.steps[is_open] = row.step, OPEN
        self.unchanged = not changed.any()
        self._post_steps = self._post_steps + 1 if self._is_filled() else 0
        self.is_over = not is_open.any() and (self.unchanged or self._is_out_of_passes())

    def _write(self, proposals: Proposals, rng: np.random.Generator) -> None:
        chosen = self._to_fill(proposals, self._decoding.own("num_to_transfer")) | self._to_replace(proposals)
        self.ids[chosen], self.confidences[chosen] = proposals.ids[chosen], proposals.confidences[chosen]

    def _is_filled(self) -> bool:
        return not self.is_open.any()

    def _is_out_of_passes(self) -> bool:
        return bool(self._post_steps > self._decoding.own("max_post_steps"))

    def _to_fill(self, proposals: Proposals, quota: int) -> Flags:
        """The open positions above the threshold, and at least the best `quota`. Ties go to the leftmost."""
        is_open = self.is_open
        chosen = is_open & (proposals.scores > self._chooser.sure_score)
        places = np.flatnonzero(is_open)
        chosen[places[np.argsort(-proposals.scores[places], kind="stable")[:quota]]] = True
        return chosen

    def _to_replace(self, proposals: Proposals) -> Flags:
        sure = proposals.scores > self._chooser.editing_score
        return sure & ~self.is_open & np.not_equal(proposals.ids, self.ids)


class ResizingBlock(EditedBlock):
    """A block of LLaDA2.2. It obeys two control tokens: one deletes its position, and one puts a mask before it."""

    def __init__(self, size: int, decoding: Decoding, chooser: Chooser, vocabulary: Vocabulary) -> None:
        super().__init__(size, decoding, chooser, vocabulary)
        self._is_original = np.ones(size, dtype=bool)  # the positions that the block began with
        self._passes = 0
        self._history: set[bytes] = set()

    def _write(self, proposals: Proposals, rng: np.random.Generator) -> None:
        proposals = self._greedy_where_written(proposals)
        chosen = self._to_fill(proposals, self._quota()) | self._to_replace(proposals)
        self._passes += 1
        is_last = self._is_last_pass(chosen)
        if is_last:
            chosen |= self.is_open
        ids = np.where(chosen, proposals.ids, self.ids)
        confidences = np.where(chosen, proposals.confidences, self.confidences)
        control_ids = self._vocabulary.control_ids
        if is_last:  # no pass is left to fill the masks that a control token would bring
            for at in np.flatnonzero(chosen & np.isin(ids, control_ids)).tolist():
                ids[at], confidences[at] = _likeliest_but(proposals, at, *control_ids)
        else:
            self._leave_cycle(ids, confidences, proposals, rng)
        self._history.add(ids.tobytes())
        self._obey_control_tokens(ids, confidences)

    def _quota(self) -> int:
        """The fewest positions that the next pass fills: its share of the block, and every mask that was added."""
        size, steps = len(self.ids), self._decoding.block_steps
        assert steps is not None
        if self._passes >= steps:
            return size
        each, extra = divmod(size, steps)
        share = each + 1 if self._passes < extra else each
        return share + int((self.is_open & ~self._is_original).sum())

    def _is_last_pass(self, chosen: Flags) -> bool:
        if self._passes >= MOST_PASSES:
            return True
        if most_post_steps := self._decoding.own("max_post_steps"):
            return bool(self._post_steps >= most_post_steps)
        unfilled = self.is_open & self._is_original
        return bool(unfilled.any() and chosen[unfilled].all())

    def _leave_cycle(self, ids: Indices, confidences: Floats, proposals: Proposals, rng: np.random.Generator) -> None:
        """If an earlier pass gave the same `ids`, put a runner-up at one of the changed positions, chosen at random."""
        for _ in range(_ESCAPE_TRIES):
            changed = np.flatnonzero(ids != self.ids)
            if ids.tobytes() not in self._history or len(changed) == 0:
                return
            at = int(rng.choice(changed))
            ids[at], confidences[at] = _likeliest_but(proposals, at, ids[at])

    def _is_filled(self) -> bool:
        return not (self.is_open & self._is_original).any()

    def _is_out_of_passes(self) -> bool:
        return super()._is_out_of_passes() or self._passes >= MOST_PASSES

    def _greedy_where_written(self, proposals: Proposals) -> Proposals:
        """Only an open position takes a random draw. A written one is offered the likeliest token."""
        is_open = self.is_open
        if np.array_equal(proposals.ids, proposals.likeliest[:, 0]):
            return proposals
        chance = proposals.chances[:, 0]
        with np.errstate(divide="ignore"):
            score = np.log(chance) - np.log1p(-np.minimum(chance, 1))
        return proposals._replace(
            ids=np.where(is_open, proposals.ids, proposals.likeliest[:, 0]),
            scores=np.where(is_open, proposals.scores, score),
            confidences=np.where(is_open, proposals.confidences, chance),
        )

    def _obey_control_tokens(self, ids: Indices, confidences: Floats) -> None:
        """Carry out the control tokens, then cut the block to its size, or pad it with masks."""
        delete_id, split_id = self._vocabulary.control_ids
        size, is_split = len(ids), ids == split_id
        copies = np.ones(size, dtype=np.int64)
        copies[is_split] = 2
        copies[ids == delete_id] = 0
        sources, ranks = spread(copies)  # where each position of the new block comes from
        is_new = is_split[sources] & (ranks == 0)

        def moved(values: NDArray[Any], new: object) -> NDArray[Any]:
            result = np.full(size, new, dtype=values.dtype)
            result[np.flatnonzero(~is_new[:size])] = values[sources[:size][~is_new[:size]]]
            return result

        self.confidences = moved(np.where(is_split, self.confidences, confidences), 0)
        self.ids = moved(np.where(is_split, self.ids, ids), self._vocabulary.mask_id)
        self._is_original = moved(self._is_original, False)


def _likeliest_but(proposals: Proposals, at: int, *others: int) -> tuple[int, float]:
    """The likeliest token at a position that is none of `others`, and its probability."""
    pairs = zip(proposals.likeliest[at].tolist(), proposals.chances[at].tolist(), strict=True)
    return next(pair for pair in pairs if pair[0] not in others)


class Editing:
    """Runs each row's whole block at every step, and lets its `EditedBlock` decide what to write."""

    def __init__(
        self, decoding: Decoding, forward: Forward, chooser: Chooser, slots: Slots, vocabulary: Vocabulary
    ) -> None:
        self._decoding, self._forward, self._chooser = decoding, forward, chooser
        self._slots, self._vocabulary = slots, vocabulary
        self._blocks: WeakKeyDictionary[BatchRow, EditedBlock] = WeakKeyDictionary()

    def start_block(self, row: BatchRow) -> None:
        """Make the host's copy of the row's block."""
        kind = ResizingBlock if self._decoding.rules.resizes else EditedBlock
        self._blocks[row] = kind(row.open_in_block, self._decoding, self._chooser, self._vocabulary)

    def step(self, rows: list[BatchRow]) -> None:
        """Run the network once, and fill and edit each row's block."""
        for row, proposals in zip(rows, self._propose(rows), strict=True):
            row.step += 1
            editable = np.array(row.open_positions) - row.block_start
            self._blocks[row].apply(Proposals._make(part[editable] for part in proposals), row)
        self._write_to_slots(rows)

    def note_progress(self, rows: list[BatchRow]) -> None:
        """Mark the rows that have finished their block. An edit can take back an end token until then."""
        for row in rows:
            block = self._blocks[row]
            row.block_is_over = block.is_over
            if block.is_over:
                can_end_text = np.array(row.open_positions) >= row.earliest_end
                has_ended = np.isin(block.ids[can_end_text], self._vocabulary.end_ids).any()
                row.done = self._decoding.early_stop and bool(has_ended)
                if block.unchanged:  # its last pass saw its final tokens, so the cache has it already
                    row.cached += row.block_length

    def _propose(self, rows: list[BatchRow]) -> list[Proposals]:
        """Each row's proposals for its whole block, in one read from the device."""
        # The given tokens of a block are read too, since experts may be routed by whole runs of positions.
        counts = np.full(len(rows), self._decoding.block_length, dtype=np.int64)
        owners, ranks = spread(counts)
        block_starts = np.array([row.block_start for row in rows], dtype=np.int64)
        owner, position = upload_indices([owners, block_starts[owners] + ranks], self._slots.device)
        logits = self._forward.logits(rows, counts, owner, position)

        runners_up = _RUNNERS_UP if self._decoding.rules.resizes else 0
        likeliest = self._chooser.likeliest(logits, runners_up) if runners_up else ()
        chosen = self._chooser.choose(logits, self._chooser.noise([row.rng for row in rows], counts))
        # float32 holds any token id exactly.
        table = torch.column_stack([part.float() for part in (*chosen, *likeliest)]).cpu().numpy()
        return [
            Proposals(
                ids=part[:, 0].astype(np.int64),
                scores=part[:, 1],
                confidences=part[:, 2],
                likeliest=part[:, 3 : 3 + runners_up].astype(np.int64),
                chances=part[:, 3 + runners_up :],
            )
            for part in np.split(table, len(rows))
        ]

    def _write_to_slots(self, rows: list[BatchRow]) -> None:
        slots = self._slots
        blocks = [self._blocks[row] for row in rows]
        cells = np.concatenate([row.slot * slots.capacity + np.array(row.open_positions) for row in rows])
        places = np.concatenate([row.slot * slots.span - row.origin + np.array(row.open_positions) for row in rows])
        ids = np.concatenate([block.ids for block in blocks])
        steps = np.concatenate([block.steps for block in blocks])
        confidences = np.concatenate([block.confidences for block in blocks])
        cell, place, new_ids, new_steps = upload_indices([cells, places, ids, steps], slots.device)
        slots.write(cell, place, new_ids, new_steps, upload(confidences, slots.device))
