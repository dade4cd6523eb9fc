"""The canvas that a call starts from: what it is made of, where its tokens go, and what is stored about it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby
from statistics import fmean
from typing import TYPE_CHECKING, Any

from store import InputError
from store.canvas import TokenOrigin

if TYPE_CHECKING:
    from agents.models.protocol import Tokenizing
    from executor import Completion


@dataclass(frozen=True, slots=True)
class Masks:
    """So many open positions of a canvas, for the executor to fill."""

    count: int

    def __post_init__(self) -> None:
        if not isinstance(self.count, int) or isinstance(self.count, bool) or self.count < 0:
            raise InputError(f"Masks takes a whole number, 0 or more, not {self.count!r:.60}.")


@dataclass(frozen=True, slots=True)
class GivenToken:
    """A token that a canvas starts with. The last three fields are set if it comes from an earlier solution."""

    id: int
    origin: TokenOrigin = "pinned"
    confidence: float = 1.0
    piece: str | None = None  # its text, by which an id of another tokenizer is noticed
    source: str = field(default="", repr=False)  # the call and position that gave it its confidence


Positions = list[GivenToken | None]
"""A canvas token by token, with None where it is open. The positions past its end are open too."""


@dataclass(frozen=True, slots=True)
class StartingCanvas:
    """A canvas before it is tokenized."""

    parts: tuple[str | GivenToken | Masks, ...] = ()  # in order, from the first position
    plan_texts: tuple[str, ...] = ()  # the stretches of its texts that come from a plan
    steps: tuple[str, ...] = ()  # of a plan, to be pinned at even spaces after the parts

    def key(self) -> dict[str, Any]:
        """What a call's key holds of it. A kept token goes by its source, as a confidence's last digits can vary."""
        described = asdict(self)
        for part in described["parts"]:
            if isinstance(part, dict):
                part.pop("confidence", None)
        return described

    def lay_out(self, tokenizer: Tokenizing, gen_length: int) -> Positions:
        """Its tokens, position by position. Raises ``InputError`` if they do not fit."""
        positions: Positions = []
        length = 0
        for part in self.parts:
            if isinstance(part, Masks):
                length += part.count
                positions += [None] * min(part.count, gen_length)
            else:
                tokens = [part] if isinstance(part, GivenToken) else self._pins(part, tokenizer)
                length += len(tokens)
                positions += tokens
        if length > gen_length:
            raise InputError(
                f"The canvas has {length} positions, and --gen-length is {gen_length}. "
                "Shorten the canvas, or raise --gen-length."
            )
        return positions + self._spread_steps(tokenizer, gen_length - length)

    def _pins(self, text: str, tokenizer: Tokenizing) -> list[GivenToken]:
        """A text's tokens. Those that overlap a stretch of a plan are marked as the plan's."""
        ids = tokenizer.encode(text)
        in_plan: set[int] = set()  # characters of the text, as the tokenizer spells it
        spelled = tokenizer.decode(ids)
        for stretch in (each for each in self.plan_texts if each in text):
            stretch = tokenizer.decode(tokenizer.encode(stretch)).strip()
            starts = [at for at in range(len(spelled)) if spelled.startswith(stretch, at)]
            if not starts:  # it is spelled otherwise inside this text, so all of the text counts
                return [GivenToken(token, "plan") for token in ids]
            in_plan.update(at for start in starts for at in range(start, start + len(stretch)))
        if not in_plan:
            return [GivenToken(token) for token in ids]
        pins = []
        for count, token in enumerate(ids):
            start = len(tokenizer.decode(ids[:count]).rstrip("\ufffd"))  # a token can end inside a character
            stop = len(tokenizer.decode(ids[: count + 1]))
            pins.append(GivenToken(token, "pinned" if in_plan.isdisjoint(range(start, stop)) else "plan"))
        return pins

    def _spread_steps(self, tokenizer: Tokenizing, room: int) -> Positions:
        """The steps over so many positions, each on a new line and followed by an equal share of the open ones."""
        steps = [tokenizer.encode(f"\n{step}") for step in self.steps]
        pinned = sum(map(len, steps))
        if room - pinned < len(steps):
            raise InputError(
                f"The plan does not fit the canvas: its {len(steps)} step(s) take {pinned} tokens, each needs an open "
                f"position after it, and there is room for {room}. Raise --gen-length, or lower --budget."
            )
        positions: Positions = []
        for at, step in enumerate(steps):
            share, extra = divmod(room - pinned, len(steps))
            positions += [GivenToken(token, "plan") for token in step]
            positions += [None] * (share + 1 if at < extra else share)
        return positions


def ids_of(positions: Positions) -> list[int | None]:
    """A canvas as the executor takes it."""
    return [None if token is None else token.id for token in positions]


def _without_plan(token_ids: Sequence[int], plan: Collection[int], decode: Callable[[Sequence[int]], str]) -> str:
    """The text of some tokens, with a line break in place of each pinned step, so that its neighbours stay apart."""
    stretches = groupby(range(len(token_ids)), key=lambda at: at in plan)
    return "\n".join(decode([token_ids[at] for at in stretch]) for in_plan, stretch in stretches if not in_plan)


def first_tokens(details: Mapping[str, Any], count: int, decode: Callable[[Sequence[int]], str]) -> str:
    """A stored completion's graded text, as far as its first `count` output tokens. Pins do not count."""
    uncounted = {*details.get("pinned", ()), *details.get("early_ends", ())}
    counted = [at for at in range(len(details["token_ids"])) if at not in uncounted][:count]
    token_ids = details["token_ids"][: counted[-1] + 1] if counted else []
    return _without_plan(token_ids, set(details.get("pinned_plan", ())), decode)


def canvas_details(
    positions: Positions, completion: Completion, end_ids: Collection[int], decode: Callable[[Sequence[int]], str]
) -> tuple[int, dict[str, Any]]:
    """The count of the model's own tokens, and the details to store, for a completion that started from a canvas.

    The executor treats all given tokens alike. Here a kept one counts as the model's again, with its confidence.
    """
    given = {at: token for at, token in enumerate(positions[: len(completion.token_ids)]) if token}
    text_ids = completion.token_ids[: completion.text_length]
    confidences = [given[at].confidence if at in given else each for at, each in enumerate(completion.confidences)]
    pinned = [at for at, token in given.items() if token.origin != "kept"]
    plan = [at for at, token in given.items() if token.origin == "plan"]
    early_ends = [at for at, token in enumerate(text_ids) if token in end_ids]
    own = sorted(set(range(len(text_ids))).difference(pinned, early_ends))
    details = {
        "confidences": confidences,
        "confidence": fmean(confidences[at] for at in own) if own else 0.0,
        "text_length": len(text_ids),
        "early_ends": early_ends,
        "pinned": pinned,
        "pinned_plan": plan,
        "kept": [at for at, token in given.items() if token.origin == "kept"],
    }
    if plan:
        details["graded_text"] = _without_plan(text_ids, set(plan), decode)
    return len(own), details
