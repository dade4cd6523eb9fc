"""The rules of samplers that may take back what they wrote in a block: by replacing, deleting or splitting a token.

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
from executor.filling import Forward
from executor.loading.vocabulary import Vocabulary
from executor.network.packing import Indices, spread, upload, upload_indices
from executor.slots import OPEN, Row, Slots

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


class Block:
    """The part of a row's block that is not prompt, under the rule that fills open positions and replaces others."""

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

    def take(self, proposals: Proposals, row: Row) -> None:
        """Apply one pass, and decide whether it was the block's last."""
        before = self.ids.copy()
        self._write(proposals, row.rng)
        changed, is_open = self.ids != before, self.is_open
        self.steps[changed], self.steps[is_open] = row.step, OPEN
        self.unchanged = not changed.any()
        self._post_steps = self._post_steps + 1 if self._is_filled() else 0
        self.is_over = not is_open.any() and (self.unchanged or self._is_spent())

    def _write(self, proposals: Proposals, rng: np.random.Generator) -> None:
        chosen = self._filled(proposals, self._decoding.own("num_to_transfer")) | self._replaced(proposals)
        self.ids[chosen], self.confidences[chosen] = proposals.ids[chosen], proposals.confidences[chosen]

    def _is_filled(self) -> bool:
        return not self.is_open.any()

    def _is_spent(self) -> bool:
        return bool(self._post_steps > self._decoding.own("max_post_steps"))

    def _filled(self, proposals: Proposals, quota: int) -> Flags:
        """The open positions above the threshold, and at least the best `quota`. Ties go to the leftmost."""
        is_open = self.is_open
        chosen = is_open & (proposals.scores > self._chooser.sure_score)
        places = np.flatnonzero(is_open)
        chosen[places[np.argsort(-proposals.scores[places], kind="stable")[:quota]]] = True
        return chosen

    def _replaced(self, proposals: Proposals) -> Flags:
        sure = proposals.scores > self._chooser.editing_score
        return sure & ~self.is_open & np.not_equal(proposals.ids, self.ids)


class ResizingBlock(Block):
    """Also obeys two control tokens: one deletes its position, and one puts a new mask before it."""

    def __init__(self, size: int, decoding: Decoding, chooser: Chooser, vocabulary: Vocabulary) -> None:
        super().__init__(size, decoding, chooser, vocabulary)
        self._original = np.ones(size, dtype=bool)  # the positions that the block began with
        self._passes = 0
        self._history: set[bytes] = set()

    def _write(self, proposals: Proposals, rng: np.random.Generator) -> None:
        is_open, steps, most_post = self.is_open, self._decoding.block_steps, self._decoding.own("max_post_steps")
        assert steps is not None
        proposals = self._greedy_where_written(proposals)
        size, waiting = len(self.ids), is_open & self._original
        quota = size // steps + (self._passes < size % steps) + int((is_open & ~self._original).sum())
        chosen = self._filled(proposals, quota if self._passes < steps else size) | self._replaced(proposals)
        self._passes += 1
        is_final = self._post_steps >= most_post if most_post else waiting.any() and chosen[waiting].all()
        ids, confidences = proposals.ids.copy(), proposals.confidences.copy()
        if is_final := is_final or self._passes >= MOST_PASSES:
            chosen |= is_open
            for at in np.flatnonzero(chosen & np.isin(ids, self._vocabulary.control_ids)).tolist():
                ids[at], confidences[at] = _likeliest_but(proposals, at, *self._vocabulary.control_ids)
        ids, confidences = np.where(chosen, ids, self.ids), np.where(chosen, confidences, self.confidences)
        if not is_final and chosen.any():
            for _ in range(_ESCAPE_TRIES):
                if ids.tobytes() not in self._history or not len(changed := np.flatnonzero(ids != self.ids)):
                    break
                at = int(rng.choice(changed))
                ids[at], confidences[at] = _likeliest_but(proposals, at, ids[at])
        self._history.add(ids.tobytes())
        self._rebuild(ids, confidences)

    def _is_filled(self) -> bool:
        return not (self.is_open & self._original).any()

    def _is_spent(self) -> bool:
        return super()._is_spent() or self._passes >= MOST_PASSES

    def _greedy_where_written(self, proposals: Proposals) -> Proposals:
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

    def _rebuild(self, ids: Indices, confidences: Floats) -> None:
        """Carry out the control tokens, then cut the block to its size, or pad it with masks."""
        (delete, split), size = self._vocabulary.control_ids, len(ids)
        is_split = ids == split
        sources, ranks = spread(1 + is_split.astype(np.int64) - (ids == delete))
        is_new = is_split[sources] & (ranks == 0)

        def moved(values: NDArray[Any], new: object) -> NDArray[Any]:
            result = np.full(size, new, dtype=values.dtype)
            result[np.flatnonzero(~is_new[:size])] = values[sources[:size][~is_new[:size]]]
            return result

        self.confidences = moved(np.where(is_split, self.confidences, confidences), 0)
        self.ids = moved(np.where(is_split, self.ids, ids), self._vocabulary.mask_id)
        self._original = moved(self._original, False)


def _likeliest_but(proposals: Proposals, at: int, *others: int) -> tuple[int, float]:
    pairs = zip(proposals.likeliest[at].tolist(), proposals.chances[at].tolist(), strict=True)
    return next(pair for pair in pairs if pair[0] not in others)


class Editing:
    """Runs each row's whole block at every step, and lets its `Block` decide what to write."""

    def __init__(self, decoding: Decoding, chooser: Chooser, slots: Slots, vocabulary: Vocabulary) -> None:
        self._decoding, self._chooser, self._slots, self._vocabulary = decoding, chooser, slots, vocabulary
        self._blocks: WeakKeyDictionary[Row, Block] = WeakKeyDictionary()

    def enter(self, row: Row) -> None:
        """Start a row on its block."""
        kind = ResizingBlock if self._decoding.rules.resizes else Block
        self._blocks[row] = kind(row.open_in_block, self._decoding, self._chooser, self._vocabulary)

    def step(self, rows: list[Row], forward: Forward) -> None:
        """Run the network once, and fill and edit each row's block."""
        state, width = self._slots, self._decoding.block_length
        blocks = [self._blocks[row] for row in rows]
        slots, origins, firsts, sizes = np.array(
            [(r.slot, r.origin, r.block * width, len(block.ids)) for r, block in zip(rows, blocks, strict=True)]
        ).T
        # The prompt's part of a block is read too, since experts may be routed by whole runs of positions.
        counts = np.full_like(slots, width)
        owners, ranks = spread(counts)
        places = firsts[owners] + ranks
        owner, position = upload_indices([owners, origins[owners] + places], state.device)
        for row, block, size, proposals in zip(
            rows, blocks, sizes, self._proposals(rows, counts, forward(counts, owner, position)), strict=True
        ):
            row.step += 1
            block.take(Proposals._make(part[-size:] for part in proposals), row)

        own = ranks >= width - sizes[owners]
        cells, places = (slots * state.capacity + origins)[owners] + places, slots[owners] * state.span + places
        ids, steps = (np.concatenate([getattr(block, name) for block in blocks]) for name in ("ids", "steps"))
        cell, place, new_ids, new_steps = upload_indices([cells[own], places[own], ids, steps], state.device)
        confidences = upload(np.concatenate([block.confidences for block in blocks]), state.device)
        state.write(cell, place, new_ids, new_steps, confidences)

    def advance(self, rows: list[Row]) -> None:
        """Mark the rows that have finished their block. An edit can take back an end token until then."""
        for row in rows:
            block = self._blocks[row]
            row.block_is_over = block.is_over
            if block.is_over:
                row.done = self._decoding.early_stop and bool(np.isin(block.ids, self._vocabulary.end_ids).any())
                if block.unchanged:  # its last pass saw its final tokens, so the cache has it already
                    row.cached += self._decoding.block_length

    def _proposals(self, rows: list[Row], counts: Indices, logits: torch.Tensor) -> list[Proposals]:
        runners_up = _RUNNERS_UP if self._decoding.rules.resizes else 0
        likeliest = self._chooser.likeliest(logits, runners_up) if runners_up else ()
        chosen = self._chooser.choose(logits, self._chooser.noise([row.rng for row in rows], counts))
        # float32 holds any token id exactly.
        table = torch.column_stack([part.float() for part in (*chosen, *likeliest)]).cpu().numpy()
        return [
            Proposals(
                own[:, 0].astype(np.int64),
                own[:, 1],
                own[:, 2],
                own[:, 3 : 3 + runners_up].astype(np.int64),
                own[:, 3 + runners_up :],
            )
            for own in np.split(table, len(rows))
        ]
