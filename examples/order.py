"""An unmasking order: the most confident positions first, with a bonus for those further left.

thinkfirst eval --benchmark mini-math --executor mini --limit 20 --order examples/order.py:confident_and_early
"""

import torch


def confident_and_early(logits: torch.Tensor) -> torch.Tensor:
    """From [open positions, vocabulary], left to right, to a score for each position."""
    confidence = logits.softmax(-1).amax(-1)
    return confidence - 0.01 * torch.arange(len(logits), device=logits.device)
