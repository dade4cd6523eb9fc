"""Which keys each token of a pass sees, for every attention pattern."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from executor.packing import Indices, Pass, Ragged, spread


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
    owners, counts, seen = spans_of(0 * lengths, np.array(settled), lengths, lengths, stride)
    ragged = Ragged.of(counts, (np.cumsum(lengths) - lengths)[owners], seen, device)
    return replace(Pass.whole(sequences, device), every_token=ragged, read_tokens=ragged)
