"""A prompt as token ids, in a checkpoint's chat template."""

from __future__ import annotations

import threading
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from agents.models.protocol import Prompt, Turn
from executor import Completion
from store import InputError

_MARKER = "\ue000"  # a private-use character that stands in for the message while we find where it goes
_FIXED_DATE = "26 Jul 2024"  # some templates write today's date, which would change the prompt every day


class _SpannedToken(NamedTuple):
    """A token, and the range of characters that it stands for."""

    id: int
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class EncodedPrompt:
    """A prompt in its chat template, as text and as token ids."""

    text: str
    ids: list[int]
    spans: dict[str, tuple[int, int]]  # token range of each named segment


class ChatEncoder:
    """Renders and encodes prompts. Special-token spellings inside any message or a plan stay plain text."""

    def __init__(self, tokenizer: Any, template_kwargs: Mapping[str, Any] | None = None) -> None:
        self._tokenizer = tokenizer
        self._template_kwargs = {"date_string": _FIXED_DATE, **(template_kwargs or {})}
        added = tokenizer.added_tokens_decoder
        self._special = {index for index, token in added.items() if token.special} | set(tokenizer.all_special_ids)
        self._special.discard(tokenizer.unk_token_id)
        self._lock = threading.Lock()  # `split_special_tokens` is a switch on the shared tokenizer
        self._message_start = lru_cache(maxsize=64)(self._find_message_start)
        self._pieces: dict[int, str] = {}
        self.encode = lru_cache(maxsize=512)(self._encode)  # a prompt is checked first and run soon after

    def _encode(self, prompt: Prompt) -> EncodedPrompt:
        prompt.check_encodable()
        text, start = self._render(prompt)
        ranges, cursor = {}, start
        for segment in prompt.segments:
            if segment.name:
                ranges[segment.name] = (cursor, cursor + len(segment.text))
            cursor += len(segment.text)
        message = prompt.text
        # The ranges of characters in which a special token's spelling is only text.
        plain = [(start + len(message) - len(message.lstrip()), start + len(message.rstrip()))]
        plain += [(0, start)] if prompt.plain else self._earlier_ranges(prompt, text)
        offset = len(text) - len(prompt.prefill)
        if prompt.prefill_plain_from is not None:
            plain.append((offset + prompt.prefill_plain_from, len(text)))
        if prompt.prefill_plan:
            ranges["plan"] = (offset + prompt.prefill_plan[0], offset + prompt.prefill_plan[1])
            plain.append(ranges["plan"])
        tokens = self._tokenize(text, plain)
        if prompt.plain or not self._tokenizer.chat_template:
            tokens = [_SpannedToken(index, 0, 0) for index in self._leading_ids] + tokens
        spans = {name: _token_span(tokens, *characters) for name, characters in ranges.items()}
        return EncodedPrompt(text, [token.id for token in tokens], spans)

    def encode_plain(self, text: str) -> list[int]:
        return [token.id for token in self._split(text, 0, plain=True)]

    def decode(self, token_ids: Sequence[int]) -> str:
        with self._lock:
            return str(self._tokenizer.decode(token_ids, skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def before_stop(self, completion: Completion, prompt: Prompt) -> Completion:
        """A completion without the run-on that starts at one of its prompt's stop strings."""
        text, ids = prompt.before_stop(completion.text), completion.token_ids
        if text == completion.text:
            return completion
        keep = bisect_left(range(len(ids)), len(text), key=lambda count: len(self.decode(ids[:count])))
        given = [position for position in completion.given if position < keep]
        early_ends = [position for position in completion.early_ends if position < keep]
        return replace(
            completion,
            text=text,
            token_ids=ids[:keep],
            commit_steps=completion.commit_steps[:keep],
            confidences=completion.confidences[:keep],
            output_tokens=keep - len(given) - len(early_ends),
            given=given,
            given_in_text=len(given),
            early_ends=early_ends,
            ended=True,
        )

    def piece(self, token_id: int) -> str:
        """One token's text as it reads inside a sentence, with its leading space. A special token has none."""
        if token_id not in self._pieces:
            anchor = self.encode_plain("a")
            self._pieces[token_id] = self.decode([*anchor, token_id]).removeprefix(self.decode(anchor))
        return self._pieces[token_id]

    @cached_property
    def ordinary_ids(self) -> list[int]:
        excluded = self._special | {self._tokenizer.unk_token_id}
        return [index for index in range(len(self._tokenizer)) if index not in excluded]

    @cached_property
    def _leading_ids(self) -> list[int]:
        """The start token that the tokenizer puts before plain text, if any."""
        with self._lock:
            first = self._tokenizer("a")["input_ids"][0]
        return [first] if first in self._special else []

    def _render(self, prompt: Prompt) -> tuple[str, int]:
        """The whole text, and where the message's first character is (or would be, had it not been trimmed)."""
        if prompt.plain:
            return prompt.plain_text + prompt.prefill, len(prompt.plain_text) - len(prompt.text)
        start, message = self._message_start(prompt.turns[:-1]), prompt.text
        text = self._wrap(prompt.turns) + prompt.prefill
        if text.startswith(message, start):
            return text, start
        if text.startswith(message.strip(), start):
            return text, start - (len(message) - len(message.lstrip()))
        raise InputError("This checkpoint's chat template rewrites the message, so the prompt cannot be kept as given.")

    def _find_message_start(self, before: tuple[Turn, ...]) -> int:
        if len(self._frame([*before, Turn("user", "")])) < len(before) + 2:
            raise InputError("This checkpoint's chat template leaves out some of the messages. Send just one.")
        return self._wrap([*before, Turn("user", _MARKER)]).rindex(_MARKER)

    def _frame(self, turns: Sequence[Turn]) -> list[str]:
        """What the template writes before, between and after these messages."""
        return self._wrap([Turn(role, _MARKER) for role, _ in turns]).split(_MARKER)

    def _earlier_ranges(self, prompt: Prompt, text: str) -> list[tuple[int, int]]:
        """Where the messages before the last one stand in the text, if any of them spells a special token."""
        before = prompt.turns[:-1]
        if not any(token.id in self._special for turn in before for token in self._split(turn.text, 0, plain=False)):
            return []
        frame = self._frame(prompt.turns)
        ranges, cursor = [], len(frame[0])
        for turn, following in zip(before, frame[1:], strict=False):
            forms = (turn.text, turn.text.lstrip(), turn.text.rstrip(), turn.text.strip())
            written = next((form for form in forms if text.startswith(form + following, cursor)), None)
            if written is None:
                raise InputError("This checkpoint's chat template rewrites a message that spells a special token.")
            ranges.append((cursor, cursor + len(written)))
            cursor += len(written) + len(following)
        return ranges

    def _wrap(self, turns: Sequence[Turn]) -> str:
        """The messages in the chat template. If it has no system turn, that text starts the next message."""
        from jinja2 import TemplateError

        if not self._tokenizer.chat_template:
            return "\n\n".join(turn.text for turn in turns) + "\n"
        if turns[0].role == "system" and not self._has_system_turn:
            system, first, *rest = turns
            turns = [Turn(first.role, f"{system.text}\n\n{first.text}"), *rest]
        try:
            return self._apply(turns)
        except TemplateError as error:
            raise InputError(f"This checkpoint's chat template refuses the messages: {error}") from None

    @cached_property
    def _has_system_turn(self) -> bool:
        from jinja2 import TemplateError

        try:
            return _MARKER in self._apply([Turn("system", _MARKER), Turn("user", "a")])
        except TemplateError:
            return False

    def _apply(self, turns: Sequence[Turn]) -> str:
        messages = [{"role": role, "content": text} for role, text in turns]
        return str(
            self._tokenizer.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=True, **self._template_kwargs
            )
        )

    def _tokenize(self, text: str, plain: Sequence[tuple[int, int]]) -> list[_SpannedToken]:
        """Within the ``plain`` ranges of characters, a special token's spelling is only text."""
        tokens = self._split(text, 0, plain=False)
        special = [token for token in tokens if token.id in self._special]
        real = [token for token in special if all(token.end <= start or token.start >= end for start, end in plain)]
        if len(real) == len(special):
            return tokens
        tokens, cursor = [], 0
        for token in real:
            tokens += [*self._split(text[cursor : token.start], cursor, plain=True), token]
            cursor = token.end
        return tokens + self._split(text[cursor:], cursor, plain=True)

    def _split(self, text: str, offset: int, *, plain: bool) -> list[_SpannedToken]:
        with self._lock:
            encoded = self._tokenizer(
                text, add_special_tokens=False, split_special_tokens=plain, return_offsets_mapping=True, verbose=False
            )
        pairs = zip(encoded["input_ids"], encoded["offset_mapping"], strict=True)
        return [_SpannedToken(index, offset + start, offset + end) for index, (start, end) in pairs]


def _token_span(tokens: Sequence[_SpannedToken], start: int, end: int) -> tuple[int, int]:
    """The tokens that overlap a range of characters."""
    first = next((position for position, token in enumerate(tokens) if token.end > start), len(tokens))
    if start == end:
        return first, first
    return first, next(
        (position for position in range(first, len(tokens)) if tokens[position].start >= end), len(tokens)
    )
