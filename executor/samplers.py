"""The samplers of the block families, as data. The loop reads these fields, and never a sampler's name."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any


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
