"""The settings of the denoising loop."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Self

from executor.errors import InputError

SAMPLER_VERSION = 1
"""Raised whenever the same checkpoint, prompt, settings and seed could give other tokens."""

ORDERS = ("low-confidence", "random", "maskgit-plus", "topk-margin", "entropy", "origin")
SCHEDULES = ("llada", "dream")
CACHES = ("none", "prefix", "dual")

# Dream scores positions from the tempered, truncated distribution; LLaDA from the raw one.
TEMPERED_ORDERS = ("maskgit-plus", "topk-margin", "entropy")
RANDOM_ORDERS = ("random", "origin")
PROBABILITY_ORDERS = ("low-confidence", "maskgit-plus")


class Order(str):
    """A user's own order: a name, which stands for it in keys and comparisons, and the function that it names.

    `score` takes one prompt's float32 logits [open positions, vocabulary], from left to right, and gives scores
    [open positions]. The highest are written first.
    """

    score: Callable[[Any], Any]

    def __new__(cls, name: str, score: Callable[[Any], Any]) -> Self:
        """Two orders of one name are taken to be the same, so give each function its own."""
        if name in ORDERS or not callable(score):
            raise InputError(f"The order {name!r} needs a function, and a name that no built-in order has.")
        order = super().__new__(cls, name)
        order.score = score
        return order

    def __reduce__(self) -> tuple[Any, ...]:
        return Order, (str(self), self.score)


@dataclass(frozen=True, slots=True)
class Decoding:
    """How a canvas of masks becomes text. The defaults are the paper's.

    Attributes:
        gen_length: Tokens on the canvas.
        steps: Denoising steps over all blocks. Unused under a threshold.
        block_length: Blocks are filled from left to right. `gen_length` means no blocks.
        temperature: 0 takes the likeliest token.
        cfg_scale: Classifier-free guidance against a masked prompt. Above 0 it doubles the work.
        order: Which open positions are written first, one of `ORDERS` (`_` counts as `-`) or an `Order`.
        schedule: How many positions each step writes, one of `SCHEDULES`.
        top_k: Keep only this many of the likeliest tokens.
        top_p: Keep only the likeliest tokens, up to the one that takes their total above this.
        ban_eos: Never write the end-of-text token.
        defer_end_tokens: Within a block, write end tokens after all others.
        cache: Reuse keys and values within a block, one of `CACHES`. Approximate.
        threshold: Write every position at least this probable, and always the best one. Approximate.
        early_stop: Stop once the text is final up to an end token. The text is the same either way.
    """

    gen_length: int = 256
    steps: int = 128
    block_length: int = 32
    temperature: float = 0.0
    cfg_scale: float = 0.0
    order: str = "low-confidence"
    schedule: str = "llada"
    top_k: int | None = None
    top_p: float | None = None
    ban_eos: bool = False
    defer_end_tokens: bool = False
    cache: str = "none"
    threshold: float | None = None
    early_stop: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.order, Order):
            object.__setattr__(self, "order", str(self.order).replace("_", "-"))
        self._check_each()
        self._check_together()

    def _check_each(self) -> None:
        for name in ("gen_length", "steps", "block_length", "top_k"):
            value = getattr(self, name)
            if not (name == "top_k" and value is None) and (type(value) is not int or value < 1):
                raise InputError(f"{name}={value!r} must be a whole number of at least 1.")
        for name in ("temperature", "cfg_scale"):
            value = getattr(self, name)
            if not _is_number(value) or value < 0:
                raise InputError(f"{name}={value!r} must be a number of at least 0.")
            object.__setattr__(self, name, float(value) + 0.0)  # 0, 0.0 and -0.0 must share a cache key
        for name in ("top_p", "threshold"):
            value = getattr(self, name)
            if value is not None:
                if not _is_number(value) or not 0 < value <= 1:
                    raise InputError(f"{name}={value!r} must be a probability above 0 and at most 1.")
                object.__setattr__(self, name, float(value))
        for name, choices in (("order", ORDERS), ("schedule", SCHEDULES), ("cache", CACHES)):
            if getattr(self, name) not in choices and not (name == "order" and isinstance(self.order, Order)):
                raise InputError(f"{name}={getattr(self, name)!r} is unknown: choose from {', '.join(choices)}.")
        for name in ("ban_eos", "defer_end_tokens", "early_stop"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name}={getattr(self, name)!r} must be true or false.")

    def _check_together(self) -> None:
        if self.gen_length % self.block_length:
            raise InputError(
                f"gen_length={self.gen_length} is not a multiple of block_length={self.block_length}: use a length of "
                f"{(self.blocks + 1) * self.block_length}, or a block length that divides {self.gen_length}."
            )
        if self.threshold is None and self.steps % self.blocks:
            raise InputError(
                f"steps={self.steps} cannot be shared evenly among {self.blocks} blocks (gen_length={self.gen_length}, "
                f"block_length={self.block_length}): use a multiple of {self.blocks}."
            )
        if self.threshold is not None and self.order not in PROBABILITY_ORDERS:
            raise InputError(
                f"threshold={self.threshold} is a probability, which order={self.order!r} does not give: "
                f"use {' or '.join(PROBABILITY_ORDERS)}, or no threshold."
            )
        if self.order == "origin" and self.schedule != "dream":
            raise InputError("order='origin' follows Dream's schedule: set schedule='dream', or use order='random'.")

    @property
    def blocks(self) -> int:
        """Blocks on the canvas."""
        return self.gen_length // self.block_length

    @property
    def draws_random(self) -> bool:
        """Whether the seed can change the tokens."""
        return self.temperature > 0 or self.order in RANDOM_ORDERS

    def resolved(self) -> dict[str, Any]:
        """Every setting as a JSON value, with None for those that the others leave unused."""
        settings = {**asdict(self), "order": str(self.order)}
        if self.threshold is not None:
            settings.update(steps=None, schedule=None)
        if self.temperature == 0 and self.order not in TEMPERED_ORDERS:
            settings.update(top_k=None, top_p=None)
        return settings


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
