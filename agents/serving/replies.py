"""A completion, cut as the request asks, in the shapes of OpenAI's replies."""

import json
import time
import uuid
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from agents.models.protocol import TextModel, Tokenizing
from agents.serving.chat import Chat, Refusal
from store.records import Generation


@dataclass(frozen=True, slots=True)
class Choice:
    """What the client gets of a completion. Unknown counts are None."""

    text: str
    finish_reason: str
    prompt_tokens: int | None
    completion_tokens: int | None

    @property
    def usage(self) -> dict[str, int] | None:
        if self.prompt_tokens is None or self.completion_tokens is None:
            return None
        counts = {"prompt_tokens": self.prompt_tokens, "completion_tokens": self.completion_tokens}
        return {**counts, "total_tokens": sum(counts.values())}


def choice_of(call: Generation, chat: Chat, models: Iterable[TextModel]) -> Choice:
    """The completion as if it had been written from the left, until ``max_tokens`` or the end of a ``stop`` string."""
    text, tokens, cut_off = call.text, call.output_tokens, call.stop_reason == "length"
    writer = next((model for model in models if model.identity() == call.model), None)
    token_ids = call.details.get("token_ids")
    decode = writer.decode if token_ids and isinstance(writer, Tokenizing) else None

    def first(count: int) -> str:
        assert decode and token_ids
        return decode(token_ids[:count]).rstrip("\ufffd")  # a token can end inside a character

    if chat.most_tokens and tokens and tokens > chat.most_tokens:
        if decode is None:
            message = f"The reply has {tokens} tokens, and this model's cannot be cut. Allow that many."
            raise Refusal(400, "unsupported_value", message, "max_tokens")
        text, tokens, cut_off = first(chat.most_tokens), chat.most_tokens, True
    if found := [(at + len(stop), at) for stop in chat.stop if (at := text.find(stop)) >= 0]:
        end, start = min(found)
        if decode and tokens:
            tokens = bisect_left(range(tokens), end, key=lambda count: len(first(count)))
        text, cut_off = text[:start], False
    return Choice(text, "length" if cut_off else "stop", call.input_tokens, tokens)


def completion(model: str, choice: Choice, stored: Mapping[str, Any]) -> dict[str, Any]:
    message = {"role": "assistant", "content": choice.text, "refusal": None}
    only = _choice(choice.finish_reason, message=message)
    return {**_heading("chat.completion", model), "choices": [only], "usage": choice.usage, "thinkfirst": stored}


def events(model: str, choice: Choice, stored: Mapping[str, Any], *, with_usage: bool) -> str:
    """The reply as server-sent events. No text is final until the graph has ended, so they all go at once."""
    chunks: list[dict[str, Any]] = [
        {"choices": [_choice(None, delta={"role": "assistant", "content": ""})]},
        {"choices": [_choice(None, delta={"content": choice.text})]},
        {"choices": [_choice(choice.finish_reason, delta={})], "thinkfirst": stored},
    ]
    if with_usage:
        chunks = [*({**chunk, "usage": None} for chunk in chunks), {"choices": [], "usage": choice.usage}]
    heading = _heading("chat.completion.chunk", model)
    return "".join(f"data: {line}\n\n" for line in (*(json.dumps(heading | chunk) for chunk in chunks), "[DONE]"))


def _heading(kind: str, model: str) -> dict[str, Any]:
    return {"id": f"chatcmpl-{uuid.uuid4().hex}", "object": kind, "created": int(time.time()), "model": model}


def _choice(finish_reason: str | None, **said: Mapping[str, Any]) -> dict[str, Any]:
    return {"index": 0, **said, "logprobs": None, "finish_reason": finish_reason}
