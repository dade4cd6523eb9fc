"""The settings of the denoising loop, and the rules of each published sampler.

A bidirectional family, such as LLaDA or Dream, sees the whole canvas at every step. A block family, such as LLaDA2 or
SDAR, was trained to see nothing after the current block, and comes with a sampler of its own.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

from executor.errors import InputError

SAMPLER_VERSION = 1
"""Raised whenever the same checkpoint, prompt, settings and seed could give other tokens."""

ORDERS = ("low-confidence", "random", "maskgit-plus", "topk-margin", "entropy", "origin", "sequential")
SCHEDULES = ("llada", "dream")
CACHES = ("none", "prefix", "dual")
COMMITS = ("frechet",)
PAPER_STEPS = 128
SHORTCUTS = ("commit", "window", "focus", "refresh")  # approximate, off by default, and then left out of keys
FAST: Mapping[str, Any] = {"cache": "dual", "focus": 4, "refresh": 0.125}
"""What `--fast` stands for. In Python, it is `Decoding(**FAST)`."""

# Dream scores positions from the tempered, truncated distribution; LLaDA from the raw one.
TEMPERED_ORDERS = ("maskgit-plus", "topk-margin", "entropy")
RANDOM_ORDERS = ("random", "origin")
PROBABILITY_ORDERS = ("low-confidence", "maskgit-plus")


@dataclass(frozen=True, slots=True)
class Sampler:
    """What sets one published sampler apart. The defaults are those of the bidirectional families.

    Attributes:
        takes: Its own settings, each with its default. `steps_per_block` defaults to the block's length.
        aligned: Blocks are counted from the prompt's first token, so the first may hold the prompt's last ones.
        seeded: A block's first token is predicted left to right, by the position before it.
        tempered: Positions are ranked after temperature, top-k and top-p, in that order.
        strict: A position must be above the threshold, and not merely reach it.
        caps_steps: A block has no more steps than `gen_length`.
        edits: A pass may replace the written tokens of its block.
        resizes: It may also delete a token or split it in two, and it leaves a cycle by a random change.
    """

    takes: Mapping[str, Any] = field(default_factory=dict)
    aligned: bool = False
    seeded: bool = False
    tempered: bool = False
    strict: bool = False
    caps_steps: bool = False
    edits: bool = False
    resizes: bool = False


BIDIRECTIONAL = Sampler()
_FILLING = Sampler({"steps_per_block": None}, aligned=True, tempered=True, strict=True)

SAMPLERS: Mapping[str, Sampler] = {
    "llada2.0": replace(_FILLING, caps_steps=True),
    "llada2.1": Sampler(
        {"editing_threshold": 0.9, "max_post_steps": 16, "num_to_transfer": 1},
        aligned=True,
        tempered=True,
        strict=True,
        edits=True,
    ),
    "llada2.2": Sampler(
        {"steps_per_block": None, "editing_threshold": 0.0, "max_post_steps": 16},
        aligned=True,
        strict=True,
        edits=True,
        resizes=True,
    ),
    "sdar": _FILLING,
    "nemotron": Sampler(seeded=True),
}
OWN_SETTINGS = ("steps_per_block", "editing_threshold", "max_post_steps", "num_to_transfer")
MOST_PASSES = 1000  # of a block that can be resized, and so might never fill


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


class _NotStated(int):
    """Marks the default block length. A block family replaces it with its own, but keeps a 32 that was asked for."""


_PAPER_BLOCK = _NotStated(32)
_LEAST_IF_SET = {
    "steps": 1,
    "top_k": 1,
    "steps_per_block": 1,
    "max_post_steps": 0,
    "num_to_transfer": 1,
    "window": 0,
    "focus": 1,
}


@dataclass(frozen=True, slots=True)
class Decoding:
    """How a canvas of masks becomes text. The defaults are the paper's.

    Attributes:
        gen_length: Tokens on the canvas.
        steps: Denoising steps over all blocks. None means the paper's 128, or a block family's own schedule.
            Unused under a threshold or a commit rule, except in a block family.
        block_length: Blocks are filled from left to right. `gen_length` means no blocks. If it is not stated, a block
            family uses its own.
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
        sampler: A block family's, one of `SAMPLERS`. By default the checkpoint's own.
        steps_per_block: A block family's steps. By default one for each token, or each block's share of `steps`.
        editing_threshold: Replace a written token by one more probable than this. 0 always does, and 1 never.
        max_post_steps: The most passes that edit a block once it is full.
        num_to_transfer: The fewest open positions that a pass writes, in a sampler that has no schedule.
        commit: "frechet" writes as many positions as are likely to be right together. Approximate.
        window: Keep only this many masks beyond the block, and the canvas's last one. Approximate.
        focus: Under the dual cache, run only the tokens just written and this many open positions. Approximate.
        refresh: Under the dual cache, start each later block by running only this share of the prompt, the most
            attended, with the last block and the new one. Approximate.
    """

    gen_length: int = 256
    steps: int | None = None
    block_length: int = _PAPER_BLOCK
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
    sampler: str | None = None
    steps_per_block: int | None = None
    editing_threshold: float | None = None
    max_post_steps: int | None = None
    num_to_transfer: int | None = None
    commit: str | None = None
    window: int | None = None
    focus: int | None = None
    refresh: float | None = None
    states_block: bool = field(init=False, repr=False)  # a field, so that a stated 32 and the default are not equal

    def __post_init__(self) -> None:
        object.__setattr__(self, "states_block", not isinstance(self.block_length, _NotStated))
        if not isinstance(self.order, Order):
            object.__setattr__(self, "order", str(self.order).replace("_", "-"))
        self._check_each()
        self._check_together()
        if self.sampler is not None:
            self._check_sampler()

    def _check_each(self) -> None:
        for name in ("gen_length", "block_length"):
            self._check_whole_number(name, least=1)
        for name, least in _LEAST_IF_SET.items():
            if getattr(self, name) is not None:
                self._check_whole_number(name, least)
        for name in ("temperature", "cfg_scale"):
            self._check_number(name, lambda value: value >= 0, "a number of at least 0")
        for name in ("top_p", "threshold"):
            if getattr(self, name) is not None:
                self._check_number(name, lambda value: 0 < value <= 1, "a probability above 0 and at most 1")
        if self.editing_threshold is not None:
            self._check_number("editing_threshold", lambda value: 0 <= value <= 1, "a probability from 0 to 1")
        if self.refresh is not None:
            self._check_number("refresh", lambda value: 0 <= value <= 1, "a share from 0 to 1")
        if self.sampler is not None:
            self._check_choice("sampler", tuple(SAMPLERS))
        if self.commit is not None:
            self._check_choice("commit", COMMITS)
        if not isinstance(self.order, Order):
            self._check_choice("order", ORDERS)
        self._check_choice("schedule", SCHEDULES)
        self._check_choice("cache", CACHES)
        for name in ("ban_eos", "defer_end_tokens", "early_stop"):
            if not isinstance(getattr(self, name), bool):
                raise InputError(f"{name}={getattr(self, name)!r} must be true or false.")

    def _check_whole_number(self, name: str, least: int) -> None:
        value = getattr(self, name)
        if type(value) not in (int, _NotStated) or value < least:
            raise InputError(f"{name}={value!r} must be a whole number of at least {least}.")

    def _check_number(self, name: str, is_allowed: Callable[[float], bool], allowed: str) -> None:
        """Refuse a value that is not allowed, and hold any other as a float."""
        value = getattr(self, name)
        if not _is_number(value) or not is_allowed(value):
            raise InputError(f"{name}={value!r} must be {allowed}.")
        object.__setattr__(self, name, float(value) + 0.0)  # 0, 0.0 and -0.0 must share a cache key

    def _check_choice(self, name: str, choices: tuple[str, ...]) -> None:
        if getattr(self, name) not in choices:
            raise InputError(f"{name}={getattr(self, name)!r} is unknown: choose from {', '.join(choices)}.")

    def _check_together(self) -> None:
        if self.sampler is None and self.own_settings:
            pass  # they are a block family's, and are checked once the checkpoint has named its sampler
        elif self.gen_length % self.block_length and not self.rules.aligned:
            raise InputError(
                f"gen_length={self.gen_length} is not a multiple of block_length={self.block_length}: use a length of "
                f"{(self.blocks + 1) * self.block_length}, or a block length that divides {self.gen_length}."
            )
        elif self.sampler is None and self.steps is not None:
            self.check_steps()
        if self.threshold is not None and self.order not in PROBABILITY_ORDERS:
            raise InputError(
                f"threshold={self.threshold} is a probability, which order={self.order!r} does not give: "
                f"use {' or '.join(PROBABILITY_ORDERS)}, or no threshold."
            )
        if self.commit is not None and self.threshold is not None:
            raise InputError(
                f"commit={self.commit!r} and threshold={self.threshold} each decide how much a step writes: "
                "set one of them to none."
            )
        if self.commit is not None and self.order not in PROBABILITY_ORDERS:
            raise InputError(
                f"commit={self.commit!r} needs probabilities, which order={self.order!r} does not give: "
                f"use {' or '.join(PROBABILITY_ORDERS)}, or no commit rule."
            )
        for name, value in (("focus", self.focus), ("refresh", self.refresh)):
            if value is not None and self.cache != "dual" and self.sampler is None:
                raise InputError(f"{name}={value} skips positions that only the dual cache keeps: set cache='dual'.")
        if self.order == "origin" and self.schedule != "dream":
            raise InputError("order='origin' follows Dream's schedule: set schedule='dream', or use order='random'.")

    def check_steps(self) -> None:
        """Raise `InputError` unless the blocks of a bidirectional family can share the steps."""
        if not self.by_confidence and self.total_steps % self.blocks:
            raise InputError(
                f"steps={self.total_steps} cannot be shared evenly among {self.blocks} blocks "
                f"(gen_length={self.gen_length}, block_length={self.block_length}): use a multiple of {self.blocks}."
            )

    def _check_sampler(self) -> None:
        takes, edits = self.rules.takes, self.rules.edits
        its_own = f"its own settings are {', '.join(['threshold', *takes])}"
        refused = {name: its_own for name in self.own_settings if name not in takes}
        if self.steps is not None and "steps_per_block" not in takes:
            refused["steps"] = f"it has no schedule, and {its_own}"
        elif self.steps is not None and self.steps_per_block is not None:
            refused["steps"] = "steps_per_block is given too"
        elif self.steps is not None and self.steps * self.block_length % self.gen_length:
            refused["steps"] = "that is no whole number for each block, which steps_per_block can give"
        for name, applies, cause in (
            ("cache", self.cache != "none", "its own cache is exact, and always on"),
            ("cfg_scale", self.cfg_scale > 0, "it has no guidance"),
            ("schedule", self.schedule != "llada", "it has a schedule of its own"),
            ("window", self.window is not None, "it never looks beyond the block"),
            ("focus", self.focus is not None, "it runs whole blocks"),
            ("refresh", self.refresh is not None, "it never runs the prompt again"),
            ("commit", edits and self.commit is not None, "it fills and edits by thresholds"),
            ("order", edits and self.order != "low-confidence", "it edits by confidence"),
            ("defer_end_tokens", edits and self.defer_end_tokens, "it edits by confidence"),
        ):
            if applies:
                refused[name] = cause
        if self.is_fast:
            raise InputError(f"The {self.sampler} sampler cannot honour --fast (its own cache is exact): leave it out.")
        if refused:
            name, cause = next(iter(refused.items()))
            raise InputError(
                f"The {self.sampler} sampler cannot honour {name}={getattr(self, name)!r} ({cause}): leave it out."
            )

    @property
    def rules(self) -> Sampler:
        """The rules of the sampler in use."""
        return BIDIRECTIONAL if self.sampler is None else SAMPLERS[self.sampler]

    @property
    def is_fast(self) -> bool:
        """Whether these hold all the settings that `--fast` stands for."""
        return all(getattr(self, name) == value for name, value in FAST.items())

    @property
    def by_confidence(self) -> bool:
        """Whether the model's confidence decides how much a step writes."""
        return self.threshold is not None or self.commit is not None

    @property
    def total_steps(self) -> int:
        """A bidirectional family's steps over all blocks."""
        return PAPER_STEPS if self.steps is None else self.steps

    @property
    def own_settings(self) -> list[str]:
        """The names of the settings that are set here, and that only a block family's sampler takes."""
        return [name for name in OWN_SETTINGS if getattr(self, name) is not None]

    def own(self, name: str) -> Any:
        """The value of one of `OWN_SETTINGS`, or else the sampler's default. None if it takes no such setting."""
        if name == "steps_per_block" and name in self.rules.takes and self.steps_per_block is None:
            return self.block_length if self.steps is None else self.steps * self.block_length // self.gen_length
        return self.rules.takes.get(name) if getattr(self, name) is None else getattr(self, name)

    @property
    def block_steps(self) -> int | None:
        """The steps of a block's schedule. None where there is no schedule."""
        if self.sampler is None:
            return None if self.by_confidence else self.total_steps // self.blocks
        steps: int | None = self.own("steps_per_block")
        return min(steps, self.gen_length) if steps and self.rules.caps_steps else steps

    @property
    def blocks(self) -> int:
        """Whole blocks in `gen_length`."""
        return self.gen_length // self.block_length

    def grid(self, prompt_length: int) -> tuple[int, int]:
        """Where the first block starts for a prompt of this length, and how many blocks there are."""
        lead = prompt_length % self.block_length if self.rules.aligned else 0
        return prompt_length - lead, math.ceil((lead + self.gen_length) / self.block_length)

    @property
    def most_blocks(self) -> int:
        """The most blocks that any prompt has."""
        return self.grid(self.block_length - 1)[1]

    @property
    def fixes_steps(self) -> bool:
        """Whether every prompt has the same `steps`."""
        return self.sampler is None and not self.by_confidence

    @property
    def most_steps(self) -> int:
        """The most steps that any prompt can have."""
        if self.fixes_steps:
            return self.total_steps
        edits = self.own("max_post_steps") or 0
        return self.most_blocks * (MOST_PASSES if self.rules.resizes else self.block_length + edits)

    @property
    def keeps_cache(self) -> bool:
        """Whether keys and values are kept between steps."""
        return self.sampler is not None or self.cache != "none"

    @property
    def ranks_tempered(self) -> bool:
        """Whether positions are ranked after temperature and truncation."""
        changes = self.temperature > 0 or self.top_k is not None or self.top_p is not None
        return self.order in TEMPERED_ORDERS or (self.rules.tempered and changes)

    @property
    def draws_random(self) -> bool:
        """Whether the seed can change the tokens."""
        return self.temperature > 0 or self.order in RANDOM_ORDERS or self.rules.resizes

    def resolved(self) -> dict[str, Any]:
        """Every setting as a JSON value, with None for those that the others leave unused.

        Of the block families' settings and the shortcuts it holds only those in use, so no other key depends on them.
        """
        settings = {**asdict(self), "order": str(self.order), "steps": self.total_steps}
        settings["block_length"] = int(self.block_length)
        del settings["states_block"]
        for name in ("sampler", *OWN_SETTINGS, *SHORTCUTS):
            if settings[name] is None:
                del settings[name]
        if self.sampler is not None:
            settings.update({name: self.own(name) for name in self.rules.takes}, steps=None, schedule=None, cache=None)
        if self.by_confidence:
            settings.update(steps=None, schedule=None)
        if self.temperature == 0 and not self.ranks_tempered:
            settings.update(top_k=None, top_p=None)
        return settings


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)
