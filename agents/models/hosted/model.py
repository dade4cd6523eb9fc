"""What every model behind HTTP shares: its identity, its connection, reading a reply, and the account of its cost."""

from __future__ import annotations

import asyncio
import dataclasses
import json
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from agents.models.hosted.diffusion_servers import server_rules
from agents.models.hosted.endpoints import Endpoint, address_of
from agents.models.hosted.failures import RateLimited, TransientError, from_status, quoted
from agents.models.hosted.retries import MAX_LOST_ATTEMPTS, Attempts, Result, Retrier
from agents.models.notices import Notices
from agents.models.presets import Service
from agents.models.protocol import (
    AbandonedCall,
    CallError,
    FatalCallError,
    Prompt,
    Reply,
    Request,
    Sampling,
    UnavailableError,
)
from store import InputError

if TYPE_CHECKING:
    import httpx2

CHECK_TIMEOUT_S = 5.0
_MAX_TOKEN_COUNT = 10**8  # no call has more; a larger count is a server's stand-in for "unknown"
_TEMPLATE_TOKENS = 64  # more than a provider's chat template adds to the text that we send
_TURN_TOKENS = 16  # the same, for each earlier turn
_TEXT_KEYS = ("system", "messages", "prompt")  # of a request's JSON
_SERVED_FACTS = ("n_params", "size", "n_vocab", "n_embd")  # llama.cpp's; they tell quantisations apart
# Where containers, trainers and converters put any weights: /model, /opt/ml/model, out/checkpoint-500, model.gguf.
_PLACEHOLDER = re.compile(
    r"\.*|models?|weights|repository|data|workspace|outputs?|merged|final|checkpoints?(-\d+)?"
    r"|(ggml-)?model([-.][a-z]+\d\w*)?\.gguf",
    re.IGNORECASE,
)

Client = TypeVar("Client")


@dataclass(frozen=True, slots=True)
class Answer:
    """A provider's reply, in terms common to both APIs."""

    text: str
    ending: Literal["end", "length", "refused"]
    thought: bool  # it came with thinking, apart from the text
    input_tokens: int | None
    output_tokens: int | None
    details: Mapping[str, Any]
    reported_usd: float | None = None


@dataclass(slots=True)
class _Connection(Generic[Client]):
    """What belongs to one event loop."""

    client: Client
    http: httpx2.AsyncClient
    retrier: Retrier
    loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop)


class HostedModel(ABC, Generic[Client]):
    """A text model behind an SDK. The SDKs' own retries are off, as they have no deadline and miss bad 200s."""

    diffusion = False
    hosted = True
    api: str
    models_path: str

    def __init__(self, name: str, model_id: str, service: Service, endpoint: Endpoint) -> None:
        self.name = name
        self.model_id = model_id
        self.service = service
        self.endpoint = endpoint
        self.rules = server_rules(service.diffusion, model_id, service.launch)
        self.extra_body = {**self.rules.body, **service.extra_body}
        self.concurrency = service.concurrency or (4 if endpoint.local else 8)
        self.timeout_s = service.timeout_s or (600.0 if endpoint.local else 90.0)
        self.deadline_s = service.deadline_s or 4 * self.timeout_s
        self.keeps_old_identity = False  # the database holds its calls under an identity with no address
        self._connection: _Connection[Client] | None = None
        self._notices = Notices()

    @abstractmethod
    def _client(self, key: str, http: httpx2.AsyncClient) -> Client:
        """The SDK's client."""

    @abstractmethod
    def _body(self, request: Request, sampling: Sampling) -> dict[str, Any]:
        """The request's JSON."""

    @abstractmethod
    async def _send(self, client: Client, body: Mapping[str, Any]) -> httpx2.Response:
        """Send the request once."""

    @abstractmethod
    def _answer(self, document: Any, prompt: Prompt) -> Answer:
        """Read a reply's JSON. One of another shape may raise ``LookupError``, ``TypeError`` or ``AttributeError``."""

    def identity(self) -> Mapping[str, Any]:
        identity: dict[str, Any] = {"model": self.model_id, "api": self.api, "host": self.endpoint.host}
        if self.service.thinking:
            identity["thinking"] = self.service.thinking
        if self.extra_body:
            identity["extra_body"] = dict(self.extra_body)
        if self.service.diffusion:
            identity["diffusion"] = True
        if self.service.launch:
            identity["launch"] = dict(self.service.launch)
        if self.endpoint.local and self._served:
            meta = self._served.get("meta")
            facts = {key: meta[key] for key in _SERVED_FACTS if key in meta} if isinstance(meta, dict) else {}
            if self._served.get("root"):  # vLLM's name for the weights behind an alias
                facts["root"] = self._served["root"]
            identity |= {"model": self._served["id"], "requested": self.model_id, "served": facts}
        if not (self.endpoint.provider or self._weights_known or self.keeps_old_identity):
            identity["address"] = address_of(self.endpoint.url)
        return identity

    @property
    def _weights_known(self) -> bool:
        """Whether the preset or the server names the weights. A size does not: tuning leaves it as it was."""
        if "weights" in self.service.launch:
            return True
        served = self._served if self.endpoint.local else {}
        name, root = served.get("id", ""), served.get("root")
        if _PLACEHOLDER.fullmatch(PurePosixPath(str(root or name)).name):
            return False
        if root:  # servers other than vLLM repeat the alias here
            return bool(root != name or served.get("owned_by") == "vllm")
        return bool(served.get("meta") and name.endswith(".gguf"))  # llama.cpp's file, where it has no alias

    def sampling(self, max_tokens: int, temperature: float) -> Sampling:
        sent = self._temperature(temperature)
        if sent is None:
            self._notices.warn(f"{self.name} takes no temperature, so {temperature:g} is not sent and its own applies.")
        elif sent != temperature:
            self._notices.warn(
                f"The server of {self.name} always decodes greedily, so it is sent 0, not {temperature:g}."
            )
        return Sampling(max_tokens, sent)

    def price(self, input_tokens: int, output_tokens: int) -> float | None:
        if self.service.input_price is None or self.service.output_price is None:
            return 0.0 if self.endpoint.local else None
        return (input_tokens * self.service.input_price + output_tokens * self.service.output_price) / 1e6

    def max_cost(self, request: Request) -> float | None:
        once = self._max_attempt_cost(request)
        billed = min(MAX_LOST_ATTEMPTS, self.service.retries + 1) if request.retry_lost else 1
        return None if once is None else once * billed

    def check(self) -> None:
        self.endpoint.key(self.name)
        self.identity()  # a local server is asked for it

    def check_request(self, request: Request) -> None:
        self._sampling_of(request)
        request.prompt.check_encodable()

    def check_fits(self, request: Request) -> None:
        """Refuse a request that must overflow the context that a local server states. A word is at least a token."""
        context = token_count(self._served, "max_model_len") if self.endpoint.local else None
        words, new = len(request.prompt.plain_text.split()), self._sampling_of(request).max_tokens
        if context and words + new > context:
            raise InputError(
                f"The prompt's {words} words and {new} new tokens do not fit the context of {self.name}, which is "
                f"{context} tokens."
            )

    async def generate(self, request: Request) -> Reply:
        self.check_request(request)
        attempts = Attempts(MAX_LOST_ATTEMPTS if request.retry_lost else 1)

        async def attempt(client: Client) -> Answer:
            response = await self._send(client, self._body(request, self._sampling_of(request)))
            return self._read(self._json(response), request.prompt)

        try:
            answer = await self._call(attempt, attempts)
        except CallError as error:
            if self._may_be_billed(attempts):
                error.cost_usd = None
                error.unconfirmed_usd = self._most_for(attempts.lost, request)
            raise
        except asyncio.CancelledError:
            if self._may_be_billed(attempts):
                raise AbandonedCall(self._most_for(attempts.lost, request)) from None
            raise
        return self._reply(request, answer, attempts)

    async def aclose(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None and connection.loop is asyncio.get_running_loop():
            await connection.http.aclose()

    async def _call(self, attempt: Callable[[Client], Awaitable[Result]], attempts: Attempts) -> Result:
        """Make attempts until one succeeds or the call is given up."""
        connection = self._connect()

        async def within(left_s: float) -> Result:
            return await self._attempt(attempt, connection.client, attempts, min(self.timeout_s, left_s))

        return await connection.retrier.run(within, attempts)

    async def _attempt(
        self, attempt: Callable[[Client], Awaitable[Result]], client: Client, attempts: Attempts, timeout_s: float
    ) -> Result:
        """Make one attempt, and turn the SDK's exceptions into ours."""
        import httpx2

        attempts.made += 1
        started = time.monotonic()
        try:
            async with asyncio.timeout(timeout_s):  # on the whole exchange, so that a trickling body ends too
                result = await attempt(client)
        except asyncio.CancelledError:
            attempts.lost += 1
            raise
        except TimeoutError:
            raise TransientError(f"{self.endpoint.host} gave no answer in {timeout_s:.3g} s", lost=True) from None
        except Exception as error:
            # Each SDK has its own exception classes; both carry the response, or the transport's error as cause.
            response, cause = getattr(error, "response", None), error.__cause__ or error
            if isinstance(response, httpx2.Response):
                raise self._refusal(response) from None
            if isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise TransientError(f"cannot connect to {self.endpoint.url}") from None
            if isinstance(cause, httpx2.RequestError):
                raise TransientError(f"the connection to {self.endpoint.host} broke", lost=True) from None
            raise
        attempts.latency_s = time.monotonic() - started
        return result

    def _connect(self) -> _Connection[Client]:
        import httpx2

        if self._connection is None or self._connection.loop is not asyncio.get_running_loop():
            try:
                key = self.endpoint.key(self.name)
            except UnavailableError as error:
                raise FatalCallError(str(error)) from None
            http = httpx2.AsyncClient(
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=self.concurrency),
                timeout=httpx2.Timeout(None, connect=10.0),
                **self._transport_options,
            )
            retrier = Retrier(self.name, self.service, self.concurrency, self.deadline_s, self._notices.warn)
            self._connection = _Connection(self._client(key, http), http, retrier)
        return self._connection

    @property
    def _transport_options(self) -> dict[str, Any]:
        """No redirect is followed, and loopback goes through no proxy, so a call reaches only the host named."""
        return {"follow_redirects": False, "trust_env": self.endpoint.host != "localhost"}

    def _own_headers(self, key: str, omit: object) -> dict[str, Any]:
        """Default headers that cancel those which the SDK takes from the environment, if meant for another host."""
        if self.endpoint.is_sdk_default:
            return {}
        lines = os.environ.get(f"{self.api.upper()}_CUSTOM_HEADERS", "").split("\n")
        names = [line.partition(":")[0].strip() for line in lines if ":" in line]
        names += ["Authorization", "OpenAI-Organization", "OpenAI-Project"]
        return {name: f"Bearer {key}" if name.lower() == "authorization" else omit for name in names}

    def _refusal(self, response: httpx2.Response) -> Exception:
        """The error to raise for a response with an error status."""
        sent = json.loads(response.request.content or "{}")
        texts = [sent.get("system", ""), *(message["content"] for message in sent.get("messages", ()))]
        prompt = sent.get("prompt") or "\n".join(texts)
        return from_status(self.name, self.endpoint, response.status_code, response.text, response.headers, prompt)

    def _json(self, response: httpx2.Response) -> Any:
        try:
            return json.loads(response.content)
        except (ValueError, RecursionError):
            raise TransientError(f"{self.endpoint.host} sent something other than JSON", lost=True) from None

    def _read(self, document: Any, prompt: Prompt) -> Answer:
        try:
            if document.get("error"):
                raise self._error_inside(document["error"], prompt)
            return self._answer(document, prompt)
        except (LookupError, TypeError, AttributeError):
            raise TransientError(f"{self.endpoint.host} sent JSON that is not a reply", lost=True) from None

    def _error_inside(self, error: Any, prompt: Prompt) -> Exception:
        """The meaning of an error reported with status 200, as OpenRouter does once generation has begun."""
        code = error.get("code") if isinstance(error, dict) else None
        status = code if isinstance(code, int) and code >= 400 else 502
        failure = from_status(self.name, self.endpoint, status, json.dumps(error), {}, prompt.transcript)
        if isinstance(failure, TransientError) and not isinstance(failure, RateLimited):
            failure.lost = True
        return failure

    def _reply(self, request: Request, answer: Answer, attempts: Attempts, discount: float = 1.0) -> Reply:
        """The reply with its cost. A refused answer, or one that is empty for no known reason, is a ``CallError``."""
        cost_usd = self._cost_of(answer)
        if cost_usd is None:  # then the attempt that was answered is unconfirmed too
            unconfirmed_usd = discount * self._most_for(attempts.lost + 1, request)
        else:
            cost_usd *= discount
            unconfirmed_usd = discount * self._most_for(attempts.lost, request)
        sampling = self._sampling_of(request)
        refused = answer.ending == "refused"
        prompt, text = request.prompt, request.prompt.before_stop(answer.text)
        empty = not text.strip() and not prompt.plain  # a base model may stop at once, and is then wrong
        cut = answer.ending == "length" or (answer.output_tokens or 0) >= sampling.max_tokens  # gateways say "stop"
        if refused or (empty and not cut and not answer.thought):
            reason = quoted(f"finish reason: {answer.details.get('finish')}")
            what = f"declined to answer, or did not finish{reason}." if refused else "returned no text."
            if self._may_be_billed(attempts):
                cost_usd, unconfirmed_usd = None, unconfirmed_usd + (cost_usd or 0.0)
            raise CallError(f"{self.name} {what}", cost_usd, unconfirmed_usd)
        sent = {key: value for key, value in self._body(request, sampling).items() if key not in _TEXT_KEYS}
        details = {"sent": sent, "host": self.endpoint.host, "attempts": attempts.made, **answer.details}
        if not self.endpoint.provider:
            details["address"] = self.endpoint.url
        if empty:
            details["only_thinking"] = True
        if self._may_be_billed(attempts):
            details["lost_attempts"] = attempts.lost
        return Reply(
            text=text.encode(errors="replace").decode(),  # JSON can carry half a surrogate pair; SQLite cannot
            stop_reason="length" if cut and text == answer.text else "end",
            prompt=prompt.plain_text + prompt.prefill if prompt.plain else prompt.transcript,
            latency_s=attempts.latency_s,
            input_tokens=answer.input_tokens,
            output_tokens=answer.output_tokens,
            cost_usd=cost_usd,
            details=details,
            unconfirmed_usd=unconfirmed_usd,
        )

    def _cost_of(self, answer: Answer) -> float | None:
        if answer.reported_usd is not None:
            return answer.reported_usd
        if answer.input_tokens is not None and answer.output_tokens is not None:
            return self.price(answer.input_tokens, answer.output_tokens)
        return 0.0 if self._is_free else None

    @property
    def _is_free(self) -> bool:
        return self.price(1, 1) == 0

    def _most_for(self, attempts: int, request: Request) -> float:
        """The most that so many attempts can have cost; 0 where the price is unknown."""
        return attempts * (self._max_attempt_cost(request) or 0.0)

    def _may_be_billed(self, attempts: Attempts) -> bool:
        """Whether an attempt that gave no answer may have cost something."""
        return attempts.lost > 0 and not self._is_free

    def _max_attempt_cost(self, request: Request) -> float | None:
        """The most that one attempt can cost. No tokenizer makes more than one token of a byte."""
        text_bytes = sum(len(turn.text.encode(errors="replace")) for turn in request.prompt.turns)
        if request.prompt.plain:  # only then is the prefill sent
            text_bytes += len(request.prompt.prefill.encode(errors="replace"))
        template_tokens = _TEMPLATE_TOKENS + _TURN_TOKENS * len(request.prompt.earlier)
        return self.price(text_bytes + template_tokens, self._sampling_of(request).max_tokens)

    def _sampling_of(self, request: Request) -> Sampling:
        if not isinstance(request.settings, Sampling):
            raise InputError(f"{self.name} is behind a server, so it takes no decoding settings of a diffusion model.")
        return dataclasses.replace(request.settings, temperature=self._temperature(request.settings.temperature))

    def _temperature(self, asked: float | None) -> float | None:
        if not self.service.takes_temperature or self.rules.sampling == "own":
            return None
        return 0.0 if self.rules.sampling == "greedy" else asked

    @cached_property
    def _served(self) -> Mapping[str, Any]:
        """A local server's entry for our model, or for its only one (llama.cpp takes any name). May be empty."""
        import httpx2

        headers = {"Authorization": f"Bearer {self.endpoint.key(self.name)}"}
        try:
            with httpx2.Client(timeout=CHECK_TIMEOUT_S, **self._transport_options) as http:
                response = http.get(self.endpoint.url + self.models_path, headers=headers)
        except httpx2.RequestError:
            raise UnavailableError(
                f"No server answers for {self.name} at {self.endpoint.url}. Start it, or correct the address."
            ) from None
        if response.status_code == 401:
            raise UnavailableError(str(self._refusal(response)))
        if response.status_code in (502, 503, 504):  # still loading; with another status, it just lists no models
            raise UnavailableError(f"The server of {self.name} is not ready: {self._refusal(response)}. Try again.")
        try:
            entries = {entry["id"]: entry for entry in self._json(response)["data"] if isinstance(entry["id"], str)}
        except (TransientError, LookupError, TypeError):  # a server that lists no models
            return {}
        only = next(iter(entries.values())) if len(entries) == 1 else {}
        served: Mapping[str, Any] = entries.get(self.model_id, only)
        return served


def token_count(usage: object, name: str) -> int | None:
    """A count from a usage report, if both are what they should be."""
    value = usage.get(name) if isinstance(usage, dict) else None
    return value if type(value) is int and 0 <= value <= _MAX_TOKEN_COUNT else None
