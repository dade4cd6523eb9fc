"""How many positions each step of a block writes."""

import numpy as np
import torch

from executor.decoding import Decoding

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
