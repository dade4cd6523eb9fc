"""Sequences of different lengths laid end to end, so that no work is spent on padding.

Every shape and index of a pass is worked out on the host, so nothing has to be read back from the device.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from executor.products import is_emulated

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
class Ragged:
    """Which keys each sequence's queries attend to."""

    query_bounds: list[int]  # [S + 1]
    key_starts: list[int]  # [S], rising
    key_counts: list[int]  # [S]
    on_device: Tensor  # [3, S + 1] int32: the same three, as the fused kernel reads them

    @classmethod
    def of(cls, query_counts: Indices, key_starts: Indices, key_counts: Indices, device: torch.device) -> "Ragged":
        """Describe S sequences whose queries lie end to end."""
        table = np.zeros((3, len(query_counts) + 1), dtype=np.int32)
        table[0, 1:] = np.cumsum(query_counts)
        table[1] = [*key_starts, key_starts[-1] + key_counts[-1]]
        table[2, :-1] = key_counts
        return cls(table[0].tolist(), key_starts.tolist(), key_counts.tolist(), upload(table, device))


@dataclass(frozen=True, slots=True)
class Pass:
    """One forward pass over T tokens of S sequences, with logits wanted at R of them."""

    ids: Tensor  # [T]
    positions: Tensor  # [T], each within its own sequence
    sequences: Tensor  # [T], which sequence each token belongs to
    reads: Tensor  # [R], indices into the T tokens, in order of sequence
    every_token: Ragged
    read_tokens: Ragged
    cache: Sequence[Tensor] | None = None  # by layer: [cells, 2 * kv_heads, head_width], keys and then values
    cells: Tensor | None = None  # [T], where in the cache each token belongs

    @classmethod
    def whole(cls, sequences: Sequence[Sequence[int]], device: torch.device) -> "Pass":
        """A pass that reads every position of every sequence."""
        lengths = np.array([len(ids) for ids in sequences])
        owners, positions = spread(lengths)
        flat = np.concatenate([np.asarray(ids, dtype=np.int64) for ids in sequences])
        ragged = Ragged.of(lengths, np.cumsum(lengths) - lengths, lengths, device)
        ids, at, owner, reads = upload_indices([flat, positions, owners, np.arange(len(flat))], device)
        return cls(ids, at, owner, reads, ragged, ragged)


def attend(q: Tensor, k: Tensor, v: Tensor, ragged: Ragged) -> Tensor:
    """Bidirectional attention within each sequence. q is [T, H, h]; k and v are [cells, K, h]; gives [T, H * h]."""
    grouped = q.shape[1] != k.shape[1]
    spans = list(pairwise(ragged.query_bounds))
    if _fusable(q):
        from torch.nn.attention.varlen import varlen_attn

        bounds, starts, counts = ragged.on_device.unbind()
        most_queries, most_keys = max(stop - start for start, stop in spans), max(ragged.key_counts)
        fused = varlen_attn(
            q,
            k,
            v,
            bounds,
            starts,
            most_queries,
            most_keys,
            enable_gqa=grouped,
            seqused_k=counts.narrow(0, 0, len(spans)),
        )
        assert isinstance(fused, Tensor)
        return fused.flatten(1)
    # Elsewhere PyTorch has no variable-length kernel. One fused call a sequence does less work than a padded batch.
    q, k, v = (tensor.transpose(0, 1).unsqueeze(0) for tensor in (q, k, v))
    dtype = torch.float32 if is_emulated(q) else q.dtype
    parts = []
    for (start, stop), first, count in zip(spans, ragged.key_starts, ragged.key_counts, strict=True):
        own = (q.narrow(2, start, stop - start), k.narrow(2, first, count), v.narrow(2, first, count))
        attended = scaled_dot_product_attention(
            own[0].to(dtype), own[1].to(dtype), own[2].to(dtype), enable_gqa=grouped
        )
        parts.append(attended.transpose(1, 2).to(q.dtype))
    return (parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)).reshape(spans[-1][1], -1)


def _fusable(q: Tensor) -> bool:
    return q.is_cuda and q.dtype != torch.float32 and q.shape[2] in range(8, 257, 8) and has_fused_kernel(q.device)


@cache
def has_fused_kernel(device: torch.device) -> bool:
    """Whether this card and this build of PyTorch have FlashAttention."""
    return torch.backends.cuda.is_flash_attention_available() and torch.cuda.get_device_capability(device) >= (8, 0)
