"""Rotary positions: how fast each pair of a head's entries turns."""

import math

import torch
from torch import Tensor

from executor.architecture import Architecture


def frequencies(a: Architecture) -> Tensor:
    """[rotated width / 2], always in float32: in half precision, far positions would share an angle."""
    width = a.rotated_width or a.head_width
    plain: Tensor = 1.0 / a.rope_theta ** (torch.arange(0, width, 2, dtype=torch.float32) / width)
    if (yarn := a.yarn) is None:
        return plain

    def pair_that_turns(times: float) -> float:
        return width * math.log(yarn.length / (2 * math.pi * times)) / (2 * math.log(a.rope_theta))

    # YaRN (Peng et al. 2023) slows the slow pairs by its factor, spares the fast ones, and blends those between.
    low = max(math.floor(pair_that_turns(yarn.beta_fast)), 0)
    high = min(math.ceil(pair_that_turns(yarn.beta_slow)), width - 1)
    slowed = ((torch.arange(width // 2) - low) / (high - low or 1e-3)).clamp(0, 1)
    return plain * (1 - slowed) + plain / yarn.factor * slowed


def query_scales(a: Architecture, positions: Tensor, furthest: int) -> Tensor | None:
    """[T, 1, 1], for networks that sharpen attention beyond their first length. None where all are 1."""
    if a.yarn is None or not a.yarn.query_scale or furthest < a.yarn.length:
        return None
    return (1 + a.yarn.query_scale * (positions // a.yarn.length).float().log1p()).view(-1, 1, 1)
