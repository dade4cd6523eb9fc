"""OpenAI's chat format: reading and checking a request, and writing its reply."""

import json
import time
import uuid
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, field_validator

from agents.data.problems import MAX_PROBLEM_LENGTH
from agents.models.canvas import first_tokens
from agents.models.protocol import Conversation, TextModel, Tokenizing, Turn
from store.keys import digest
from store.records import Generation

# Parameters that we lack, with the values at which they ask for nothing.
_IDLE: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "tools": ([],),
    "functions": ([],),
    "tool_choice": ("none", "auto"),
    "function_call": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    # Those of vLLM, llama.cpp and transformers, which harnesses pass on.
    "top_k": (-1, 0),
    "min_p": (0,),
    "typical_p": (1,),
    "repetition_penalty": (1,),
    "repeat_penalty": (1,),
    "length_penalty": (1,),
    "best_of": (1,),
    "num_beams": (1,),
    "use_beam_search": (False,),
    "min_tokens": (0,),
    "ignore_eos": (False,),
    "stop_token_ids": ([],),
    "include_stop_str_in_output": (False,),
    "skip_special_tokens": (True,),
    "echo": (False,),
    "chat_template_kwargs": ({},),
}
_OF_SAMPLING = ("top_k", "min_p", "do_sample")  # at temperature 0, any value gives the likeliest token
_WITHOUT_EFFECT = {  # on the text, at any value
    *("user", "safety_identifier", "metadata", "service_tier", "parallel_tool_calls"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}
_SPEAKERS = ("user", "assistant")
_OBJECT = TypeAdapter(dict[str, Any])


class Refusal(Exception):
    """Why a request gets no completion: an HTTP status, and the fields of OpenAI's error object."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param


class _Strict(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)


class _Part(_Strict):
    type: Literal["text"]
    text: str


class _Message(_Strict):
    role: Literal["system", "developer", "user", "assistant"]
    tool_calls: Annotated[list[Any], Field(max_length=0)] | None = None
    content: list[_Part]

    @field_validator("content", mode="before")
    @classmethod
    def _as_parts(cls, content: object) -> object:
        return [{"type": "text", "text": content}] if isinstance(content, str) else content

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content)


class _StreamOptions(_Strict):
    include_usage: bool | None = None


class Chat(_Strict):
    """The parameters that are honoured. One that is None is left to the served condition."""

    messages: Annotated[list[_Message], Field(min_length=1)]
    model: str | None = None
    store: bool = True
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    stop: Annotated[list[str], Field(max_length=64)] = []
    max_tokens: Annotated[int, Field(ge=1)] | None = None
    max_completion_tokens: Annotated[int, Field(ge=1)] | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    seed: int | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: object) -> object:
        return [each for each in (stop if isinstance(stop, list) else [stop]) if each != ""]

    @property
    def most_tokens(self) -> int | None:
        return min(filter(None, (self.max_tokens, self.max_completion_tokens)), default=None)

    @property
    def conversation(self) -> Conversation:
        """The messages as the executor gets them. All system messages make one, which comes first."""
        system = "\n\n".join(each.text for each in self.messages if each.role not in _SPEAKERS and each.text.strip())
        turns = [
            Turn("user" if each.role == "user" else "assistant", each.text)
            for each in self.messages
            if each.role in _SPEAKERS
        ]
        prefill = turns.pop().text if turns and turns[-1].role == "assistant" else ""
        message = turns.pop().text if turns and turns[-1].role == "user" else ""
        return Conversation(message, system, tuple(turns), prefill)

    @property
    def problem(self) -> str:
        """The conversation as the one text that a graph and its planner take. It leaves out any prefill."""
        chat = self.conversation
        turns = [*chat.earlier, Turn("user", chat.message)]
        said = [f"{role.title()}: {text}" if chat.earlier else text for role, text in turns]
        return "\n\n".join([chat.system, *said] if chat.system else said)

    @property
    def key(self) -> str:
        """A hash of the exact messages, since requests that differ only in roles or spaces get different replies."""
        chat = self.conversation
        rest = [chat.system, chat.earlier, chat.prefill]
        return digest([chat.message, *rest] if any(rest) else chat.message)


def read_chat(body: bytes) -> Chat:
    try:
        given = {name: value for name, value in _OBJECT.validate_json(body).items() if value is not None}
    except ValidationError as error:
        raise Refusal(400, "invalid_json", f"The body must be a JSON object. {error.errors()[0]['msg']}.") from None
    try:
        chat = Chat.model_validate(given)
    except ValidationError as error:
        raise _invalid(error) from None
    for name, value in given.items():
        if name not in Chat.model_fields and not _changes_nothing(name, value, chat):
            message = f"thinkfirst cannot honour {name:.80}={value!r:.80}. Leave it out."
            raise Refusal(400, "unsupported_parameter", message, name)
    if not chat.conversation.message.strip():
        message = "The messages must end with one from the user that has text, or with that and the start of a reply."
        raise Refusal(400, "invalid_value", message, "messages")
    if (length := len(chat.problem) + len(chat.conversation.prefill)) > MAX_PROBLEM_LENGTH:
        message = f"The messages have {length:,} characters, and the limit is {MAX_PROBLEM_LENGTH:,}."
        raise Refusal(413, "request_too_large", message, "messages")
    return chat


def _changes_nothing(name: str, value: object, chat: Chat) -> bool:
    """Whether a parameter that we lack asks for what happens anyway."""
    continues = chat.messages[-1].role == "assistant"
    if name == "continue_final_message":
        return value is continues
    if name == "add_generation_prompt":
        return value is not continues
    if name == "do_sample" and chat.temperature:
        return value is True
    greedy = chat.temperature == 0
    return name in _WITHOUT_EFFECT or value in _IDLE.get(name, ()) or (greedy and name in _OF_SAMPLING)


def _invalid(error: ValidationError) -> Refusal:
    fault = error.errors()[0]
    param = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in fault["loc"]).lstrip(".")
    cause = fault["msg"]
    if fault["loc"][-1] in ("type", "tool_calls", "content"):
        cause = "A message must hold text alone: a string, or a list of text parts"
    elif fault["type"] == "model_type":
        cause = "Input should be an object"
    return Refusal(400, "invalid_value", f"{param}: {cause}.", param)


@dataclass(frozen=True, slots=True)
class ChatChoice:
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


def choice_of(call: Generation, chat: Chat, models: Iterable[TextModel]) -> ChatChoice:
    """The completion as if it had been written from the left, until ``max_tokens`` or the end of a ``stop`` string."""
    text = call.graded_text  # a client must not take a pinned plan for the answer
    tokens = call.output_tokens
    cut_off = call.stop_reason == "length"
    writer = next((model for model in models if model.identity() == call.model), None)
    token_ids = call.details.get("token_ids")
    decode = writer.decode if token_ids and isinstance(writer, Tokenizing) else None

    def first(count: int) -> str:
        assert decode
        return first_tokens(call.details, count, decode).rstrip("\ufffd")  # a token can end inside a character

    if chat.most_tokens and tokens and tokens > chat.most_tokens:
        if decode is None:
            message = f"The reply has {tokens} tokens, and this model's cannot be cut. Allow that many."
            raise Refusal(400, "unsupported_value", message, "max_tokens")
        text = first(chat.most_tokens)
        tokens = chat.most_tokens
        cut_off = True
    if found := [(at + len(stop), at) for stop in chat.stop if (at := text.find(stop)) >= 0]:
        end, start = min(found)
        if decode and tokens:
            tokens = bisect_left(range(tokens), end, key=lambda count: len(first(count)))
        text = text[:start]
        cut_off = False
    return ChatChoice(text, "length" if cut_off else "stop", call.input_tokens, tokens)


def completion(model: str, choice: ChatChoice, stored: Mapping[str, Any]) -> dict[str, Any]:
    message = {"role": "assistant", "content": choice.text, "refusal": None}
    only = _choice(choice.finish_reason, message=message)
    return {**_heading("chat.completion", model), "choices": [only], "usage": choice.usage, "thinkfirst": stored}


def events(model: str, choice: ChatChoice, stored: Mapping[str, Any], *, with_usage: bool) -> str:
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
