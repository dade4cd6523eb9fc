"""Two ways to run less of a prompt, by reusing keys and values that the cache already holds.

`SharedPrefixes` is exact, and serves the block families. `Refresh` is approximate, and serves the bidirectional ones.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from executor.network.architecture import Architecture
from executor.network.packing import Indices, Pass, Stretches, upload, upload_indices
from executor.slots import BatchRow, Slots


class SharedPrefixes:
    """Computes the opening that prompts have in common, such as an instruction and its shots, only once.

    In a block family no token sees a later block, so prompts that start alike have the same keys and values there.
    """

    def __init__(self, slots: Slots, stride: int) -> None:
        self._slots, self._stride = slots, stride
        self._held: dict[int, Indices] = {}  # by slot, oldest first: the ids whose keys its cache holds

    def share(self, rows: list[BatchRow]) -> tuple[Tensor, Tensor] | None:
        """Raise each new row's `cached` past what it shares. Gives the cells to copy from and to, if there are any."""
        new_rows = [row for row in rows if row.forward_passes == 0]
        for row in new_rows:  # what the slot's last prompt left is already in place
            if (left := self._held.pop(row.slot, None)) is not None:
                row.cached = self._common_length(self._opening(row), left)
        sources, targets, capacity = [], [], self._slots.capacity
        for row in new_rows:
            opening = self._opening(row)
            # Each position comes from the oldest slot that has it, so no cell is both copied to and copied from.
            for slot, held in self._held.items():
                length = self._common_length(opening, held)
                if length > row.cached:
                    sources.append(slot * capacity + np.arange(row.cached, length))
                    targets.append(row.slot * capacity + np.arange(row.cached, length))
                    row.cached = length
            self._held[row.slot] = opening
        if not sources:
            return None
        source, target = upload_indices([np.concatenate(sources), np.concatenate(targets)], self._slots.device)
        return source, target

    def _opening(self, row: BatchRow) -> Indices:
        """The ids before the row's first block. The prompt's last is left out, since a pass may need its logits."""
        return np.array(row.job.prompt_ids[: min(row.origin, row.prompt_length - 1)], dtype=np.int64)

    def _common_length(self, ids: Indices, other: Indices) -> int:
        """How far two openings agree, in whole runs of tokens that see one another."""
        length = min(len(ids), len(other))
        differences = np.flatnonzero(ids[:length] != other[:length])
        if len(differences):
            length = int(differences[0])
        return length - length % self._stride


class Refresh:
    """Chooses the part of a prompt that a block's first pass runs again: that which the block before attended to most.

    The choice is made and used on the device. The host knows only how many positions it holds, so it never waits.
    """

    def __init__(self, share: float, architecture: Architecture) -> None:
        self._share, self._architecture = share, architecture
        self._received: dict[int, Tensor] = {}  # by slot: the attention that each position got

    def positions(self, row: BatchRow) -> Tensor:
        """The most attended positions of the row's prompt, in order. Ties go to the leftmost."""
        received = self._received[row.slot].narrow(0, 0, row.prompt_length)
        most_first = received.argsort(descending=True, stable=True)
        return most_first.narrow(0, 0, round(self._share * row.prompt_length)).sort().values

    def watching(self, batch: Pass, rows: list[BatchRow]) -> Pass:
        """The same pass, which also measures attention for the rows that start a block and have another to come.

        The measure is the attention from the block's open positions, summed over the heads and over every layer but
        the first, whose keys never go stale. It is computed beside the fused kernel, for those few queries alone.
        Under guidance it is taken with the prompt in view, and serves both lanes.
        """
        watched = [index for index, row in enumerate(rows) if row.block_is_new and row.block < row.blocks - 1]
        if not watched:
            return batch
        arch, spans, device = self._architecture, batch.read_tokens, batch.ids.device
        bounds = np.array(spans.query_bounds)
        queries = Stretches(bounds[watched], np.diff(bounds)[watched], device)
        keys = Stretches(np.array(spans.key_starts)[watched], np.array(spans.key_counts)[watched], device)
        is_query = upload(_is_real(queries.counts), device).unsqueeze(2)  # [S, Q, 1]
        is_padding = upload(~_is_real(keys.counts), device).view(len(watched), 1, 1, -1)  # [S, 1, 1, keys]
        received = torch.zeros(len(watched), int(keys.counts.max()), device=device)
        for index, own, reads, key_count in zip(watched, received.unbind(), queries.counts, keys.counts, strict=True):
            row = rows[index]
            self._received[row.slot] = own
            row.flops += 2 * (arch.layers - 1) * arch.heads * arch.head_width * int(reads * key_count)

        def watch(layer: int, q: Tensor, k: Tensor) -> None:
            if layer == 0:
                return
            if layer < arch.layers - 1:  # the last layer has no other queries
                q = q.index_select(0, batch.reads)
            q = queries.take(q.unsqueeze(0).transpose(1, 2)) * arch.head_width**-0.5  # [S, heads, Q, h]
            k = keys.take(k.unsqueeze(0).transpose(1, 2))  # [S, kv_heads, keys, h]
            # Heads that share keys become more queries of one head.
            scores = q.reshape(*k.shape[:2], -1, arch.head_width) @ k.transpose(2, 3)
            weights = scores.masked_fill_(is_padding, -torch.inf).softmax(-1, dtype=torch.float32)
            by_query = weights.view(*q.shape[:3], -1).sum(1)  # [S, Q, keys]
            received.add_((by_query * is_query).sum(1))

        return replace(batch, watch=watch)


def _is_real(counts: Indices) -> NDArray[np.bool_]:
    """[S, longest]: which items of stretches with these lengths are not padding."""
    return np.arange(counts.max()) < counts[:, None]
