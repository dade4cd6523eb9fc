"""A block family's network as its published samplers run it: each sequence alone, whole, and with no cache.

It stands in for the network under the same loop, so it serves every sampler: as the yardstick of the benchmark, and as
the reference of the checks.
"""

from itertools import pairwise

import torch
from torch import Tensor

from executor.layout import whole_pass
from executor.network import Backbone
from executor.packing import Pass


class Uncached:
    """A `Backbone` that remembers the tokens that the loop has shown it, and none of their keys."""

    def __init__(self, network: Backbone, block_length: int) -> None:
        self.architecture, self.device, self.dtype = network.architecture, network.device, network.dtype
        self.attention_maps = network.attention_maps
        self.flops = 0
        self._network, self._stride = network, network.architecture.stride(block_length)
        self._tokens: dict[int, int] = {}  # by cell

    def logits(self, batch: Pass) -> Tensor:
        """[R, vocab_rows] for `batch.reads`, cut from the logits of every position."""
        assert batch.cells is not None
        self._tokens.update(zip(batch.cells.tolist(), batch.ids.tolist(), strict=True))
        spans, reads = batch.every_token, batch.read_tokens
        last_span = {
            home: stop - start
            for home, (start, stop) in zip(spans.key_starts, pairwise(spans.query_bounds), strict=True)
        }
        positions, parts = batch.positions[batch.reads], []
        for home, length, bounds in zip(reads.key_starts, reads.key_counts, pairwise(reads.query_bounds), strict=True):
            ids = [self._tokens[cell] for cell in range(home, home + length)]
            whole = whole_pass([ids], [length - last_span[home]], self._stride, self.device)
            parts.append(self._network.logits(whole)[positions[slice(*bounds)]])
            self.flops += self.architecture.flops(length, length, length)
        return torch.cat(parts)
