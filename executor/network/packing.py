"""Sequences of different lengths laid end to end, and which keys each token of a pass sees.

Every shape and index of a pass is worked out on the host, so nothing has to be read back from the device. A `Pass`
holds the tokens, and a `Ragged` says which keys they attend to. The rest pads them for the kernels that need it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Indices = NDArray[np.int64]


def upload(values: NDArray[Any], device: torch.device) -> Tensor:
    """Copy to the device without waiting for the work that is queued on it."""
    tensor = torch.from_numpy(values)
    if device.type == "cuda" and torch.cuda.is_available():
        tensor = tensor.pin_memory()
    # Only CUDA keeps the source alive until a copy that does not block is over.
    return tensor.to(device, non_blocking=device.type == "cuda")


def upload_indices(arrays: Sequence[Indices], device: torch.device) -> Sequence[Tensor]:
    """Several index vectors in one copy."""
    return upload(np.concatenate(arrays), device).split([len(array) for array in arrays])  # type: ignore[no-any-return,no-untyped-call]


def spread(counts: Indices) -> tuple[Indices, Indices]:
    """For items in consecutive groups of these sizes: each item's group, and its rank within the group."""
    groups = np.repeat(np.arange(len(counts)), counts)
    return groups, np.arange(len(groups)) - (np.cumsum(counts) - counts)[groups]


@dataclass(frozen=True, slots=True)
class Pass:
    """One forward pass over T tokens of S sequences, with logits wanted at R of them."""

    ids: Tensor  # [T]
    positions: Tensor  # [T], each within its own sequence
    sequences: Tensor  # [T], which sequence each token belongs to
    reads: Tensor  # [R], indices into the T tokens, in order of sequence
    every_token: "Ragged"
    read_tokens: "Ragged"
    cache: Sequence[Tensor] | None = None  # by layer: [cells, 2 * kv_heads, head_width], keys and then values
    cells: Tensor | None = None  # [T], where in the cache each token belongs
    copies: tuple[Tensor, Tensor] | None = None  # cells to copy from and to, once a layer's new keys are in the cache
    watch: Callable[[int, Tensor, Tensor], None] | None = None  # is shown each layer's index, queries and keys

    @classmethod
    def whole(cls, sequences: Sequence[Sequence[int]], device: torch.device) -> "Pass":
        """A pass that reads every position of every sequence."""
        lengths = np.array([len(ids) for ids in sequences])
        owners, positions = spread(lengths)
        flat = np.concatenate([np.asarray(ids, dtype=np.int64) for ids in sequences])
        ragged = Ragged.of(lengths, np.cumsum(lengths) - lengths, lengths, device)
        ids, at, owner, reads = upload_indices([flat, positions, owners, np.arange(len(flat))], device)
        return cls(ids, at, owner, reads, ragged, ragged)


def spans_of(
    starts: Indices, settled: Indices, stops: Indices, keys: Indices, stride: int
) -> tuple[Indices, Indices, Indices]:
    """Cut each sequence's tokens, from `starts` to `stops`, into spans that see the same keys.

    Tokens before `settled` go in runs of `stride`, each seeing up to its own end. The rest are one span, which sees
    all the sequence's `keys`. Gives each span's sequence, its number of tokens and its number of keys.
    """
    runs = (settled - starts) // stride
    owners, ranks = spread(runs + (stops > settled))
    is_run = ranks < runs[owners]
    counts = np.where(is_run, stride, (stops - settled)[owners])
    return owners, counts, np.where(is_run, starts[owners] + (ranks + 1) * stride, keys[owners])


def whole_pass(sequences: Sequence[Sequence[int]], settled: Sequence[int], stride: int, device: torch.device) -> Pass:
    """A pass with no cache that reads every position, each sequence's first `settled` going in runs of `stride`."""
    lengths = np.array([len(ids) for ids in sequences])
    owners, counts, seen = spans_of(np.zeros_like(lengths), np.array(settled), lengths, lengths, stride)
    ragged = Ragged.of(counts, (np.cumsum(lengths) - lengths)[owners], seen, device)
    return replace(Pass.whole(sequences, device), every_token=ragged, read_tokens=ragged)


class Stretch(NamedTuple):
    """One stretch of a packed tensor."""

    start: int
    length: int

    def take(self, by_head: Tensor) -> Tensor:
        """[1, heads, length, h], from [1, heads, cells, h]."""
        return by_head.narrow(2, *self)


@dataclass(frozen=True)
class Stretches:
    """S stretches of a packed tensor, each read as if it were as long as the longest."""

    starts: Indices
    counts: Indices
    device: torch.device

    def take(self, by_head: Tensor) -> Tensor:
        """[S, heads, longest, h]. Evenly spaced stretches, as a full cache has, are a view and not a copy."""
        packed = by_head.squeeze(0).transpose(0, 1)
        first, longest, gap = self._spacing
        size = (len(self.starts), longest, *packed.shape[1:])
        if gap and first + gap * (size[0] - 1) + longest <= len(packed):
            strides = (gap * packed.stride(0), *packed.stride())
            return packed.narrow(0, first, len(packed) - first).as_strided(size, strides).transpose(1, 2)
        return packed.index_select(0, self._cells).view(size).transpose(1, 2)

    def padded_cells(self) -> Indices:
        """[S, longest]: where each item lies. A stretch is padded with copies of its last item."""
        return self.starts[:, None] + np.minimum(np.arange(self.counts.max()), self.counts[:, None] - 1)

    @cached_property
    def _spacing(self) -> tuple[int, int, int]:
        """The first start, the longest count, and the gap between starts. The gap is 0 unless a view can serve."""
        longest = int(self.counts.max())
        gaps = set(np.diff(self.starts).tolist()) or {longest}
        evenly_spaced = len(gaps) == 1 and min(gaps) >= longest
        return int(self.starts[0]), longest, min(gaps) if evenly_spaced else 0

    @cached_property
    def _cells(self) -> Tensor:
        return upload(self.padded_cells().ravel(), self.device)


@dataclass(frozen=True, slots=True)
class Padded:
    """Sequences that share one call of a kernel which wants them all of one length."""

    queries: Stretch | Stretches
    keys: Stretch | Stretches
    mask: Tensor | None  # [S, 1, queries or 1, keys], true where a query may look


@dataclass(frozen=True)
class Ragged:
    """Which keys each span of queries attends to.

    A span is usually a sequence. Neighbouring spans may share keys, as the blocks of a block-causal sequence do.
    """

    query_bounds: list[int]  # [S + 1]
    key_starts: list[int]  # [S]
    key_counts: list[int]  # [S]
    on_device: Tensor  # [3, S + 1] int32: the same three, as the fused kernel reads them

    @classmethod
    def of(cls, query_counts: Indices, key_starts: Indices, key_counts: Indices, device: torch.device) -> "Ragged":
        """Describe S spans whose queries lie end to end. Each has at least one query and one key."""
        table = np.zeros((3, len(query_counts) + 1), dtype=np.int32)
        table[0, 1:] = np.cumsum(query_counts)
        table[1] = [*key_starts, key_starts[-1] + key_counts[-1]]
        table[2, :-1] = key_counts
        return cls(table[0].tolist(), key_starts.tolist(), key_counts.tolist(), upload(table, device))

    @property
    def padded(self) -> list[Padded]:
        """The spans as few padded batches. A sequence that runs whole is a batch alone, as padding it costs most."""
        return self._layout[0]

    @property
    def unpadding(self) -> Tensor | None:
        """[T]: where each query lies among those of all the padded batches. None if nothing moved."""
        return self._layout[1]

    @cached_property
    def _layout(self) -> tuple[list[Padded], Tensor | None]:
        device, bounds = self.on_device.device, np.array(self.query_bounds)
        low = np.array(self.key_starts)  # each span's keys go from `low` to `high`
        high = low + self.key_counts
        # Neighbouring spans that share keys are one sequence. Find each sequence's first span, queries and keys.
        shares_no_key = (low[1:] >= high[:-1]) | (high[1:] <= low[:-1])
        firsts = np.flatnonzero([True, *shares_no_key])
        query_starts, query_counts = bounds[firsts], np.add.reduceat(np.diff(bounds), firsts)
        key_starts = np.minimum.reduceat(low, firsts)
        key_counts = np.maximum.reduceat(high, firsts) - key_starts
        alone = query_counts >= key_counts  # whether a sequence gets a call of its own
        if not _worth_batching(device, query_counts[~alone], key_starts[~alone], key_counts[~alone]):
            alone[:] = True
        if alone.all() and len(firsts) == len(low):  # the usual pass, which needs no mask
            spans = zip(pairwise(self.query_bounds), self.key_starts, self.key_counts, strict=True)
            unpadded = [
                Padded(Stretch(start, stop - start), Stretch(key_start, key_count), None)
                for (start, stop), key_start, key_count in spans
            ]
            return unpadded, None
        key_ranges = np.repeat([low, high], np.diff(bounds), axis=1)  # [2, T]
        batches = []
        places = np.empty(bounds[-1], dtype=np.int64)  # of each query, among the padded ones
        taken = 0
        groups = list(np.flatnonzero(alone)[:, None])
        if not alone.all():
            groups.append(np.flatnonzero(~alone))
        for members in groups:
            queries = Stretches(query_starts[members], query_counts[members], device)
            keys = Stretches(key_starts[members], key_counts[members], device)
            cells = queries.padded_cells()
            batches.append(Padded(queries, keys, _mask(key_ranges[:, cells] - keys.starts[:, None], device)))
            owners, ranks = spread(queries.counts)
            places[queries.starts[owners] + ranks] = taken + owners * cells.shape[1] + ranks
            taken += cells.size
        return batches, None if np.array_equal(places, np.arange(taken)) else upload(places, device)


def _worth_batching(device: torch.device, query_counts: Indices, key_starts: Indices, key_counts: Indices) -> bool:
    """Whether to pad these into one call. On a CPU, calls are cheap, and copying or padding would double the time."""
    gaps = np.diff(key_starts)
    return device.type != "cpu" or (len(set(query_counts)) == len(set(gaps)) == 1 and gaps[0] >= key_counts.max())


def _mask(key_ranges: Indices, device: torch.device) -> Tensor | None:
    """From [2, S, Q], where each query's keys start and stop. None if every query sees every key."""
    if not key_ranges[0].any() and key_ranges[1].min() == key_ranges[1].max():
        return None
    if (key_ranges == key_ranges[:, :, :1]).all():
        key_ranges = key_ranges[:, :, :1]
    low, high = upload(np.ascontiguousarray(key_ranges[:, :, None, :, None]), device).unbind()
    keys = torch.arange(int(key_ranges.max()), device=device)
    return (keys >= low) & (keys < high)
