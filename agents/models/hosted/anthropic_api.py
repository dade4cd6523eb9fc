"""Anthropic's Messages API, one call at a time or as a Message Batch."""

from __future__ import annotations

import dataclasses
import json
import logging
import os
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from agents.models.hosted.failures import TransientError, ending_of, quoted
from agents.models.hosted.model import CHECK_TIMEOUT_S, Answer, HostedModel, token_count
from agents.models.hosted.retries import Attempts, Result
from agents.models.presets import WORKSPACE_ID
from agents.models.protocol import (
    BatchGoneError,
    CallError,
    Prompt,
    Reply,
    Request,
    Sampling,
    UnavailableError,
    wait_for_batch,
)
from store import InputError

if TYPE_CHECKING:
    import httpx2
    from anthropic import AsyncAnthropic

log = logging.getLogger(__name__)

TEMPERATURE_API_VERSION = "2023-06-01"  # later versions answer 400 to a temperature, on every model
_BATCH_DISCOUNT = 0.5
_MAX_BATCH_BYTES = 250_000_000
_CUSTOM_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_NOT_TAKEN = (0, 529)  # after any other passing fault, such as a gateway's 502, the batch may exist
_CLOCK_SKEW = timedelta(hours=1)  # that may lie between this machine and the provider
_OWN_ARGUMENTS = ("model", "max_tokens", "messages")


class AnthropicModel(HostedModel["AsyncAnthropic"]):
    """A model behind Anthropic's API. It also takes batches: see `protocol.Batching`."""

    api = "anthropic"
    models_path = "/v1/models"
    max_batch_requests = 100_000
    _checked = False

    def check(self) -> None:
        """Also asks whether the key is taken and the model still served, which is free."""
        super().check()
        if not self.endpoint.local and not self._checked:
            self._check_lifecycle()
            self._checked = True

    def max_batch_cost(self, request: Request) -> float | None:
        once = self._max_attempt_cost(request)
        return None if once is None else once * _BATCH_DISCOUNT

    async def submit_batch(self, requests: Mapping[str, Request]) -> str:
        import anthropic

        for custom_id, request in requests.items():
            self.check_request(request)
            if not _CUSTOM_ID.fullmatch(custom_id):
                raise InputError(f"{custom_id!r} cannot label a batch request: use 1 to 64 letters, digits, - or _.")
        entries: list[Any] = [
            {"custom_id": custom_id, "params": self._body(request, self._sampling_of(request))}
            for custom_id, request in requests.items()
        ]
        if not 0 < len(entries) <= self.max_batch_requests or len(json.dumps(entries)) > _MAX_BATCH_BYTES:
            raise InputError(
                f"A batch takes 1 to {self.max_batch_requests:,} requests and 250 MB, and this one has "
                f"{len(entries):,} requests. Send it in parts."
            )
        headers = _version_headers(any("temperature" in entry["params"] for entry in entries))

        async def attempt(client: AsyncAnthropic) -> str:
            try:
                raw = await client.messages.batches.with_raw_response.create(requests=entries, extra_headers=headers)
            except anthropic.APIStatusError as error:
                refusal = self._refusal(error.response)
                if isinstance(refusal, TransientError) and refusal.status not in _NOT_TAKEN:
                    refusal.lost = True
                raise refusal from None
            return self._text_field(raw.http_response, "id")

        attempts = Attempts(max_lost=1)  # a batch whose answer was lost may exist, and a second would be billed too
        try:
            return await self._call(attempt, attempts)
        except CallError as error:
            if not attempts.lost:
                raise
            at_most = sum(self.max_batch_cost(request) or 0.0 for request in requests.values())
            raise CallError(f"{error} The batch may have been made.", None, at_most) from None

    async def find_batch(self, ids: Collection[str], size: int, sent: datetime) -> str | None:
        """A batch shows its requests only once it has ended, so each one of the right size is waited for."""
        import anthropic

        async def attempt(client: AsyncAnthropic) -> list[str]:
            found: list[str] = []
            try:
                async for batch in client.messages.batches.list(limit=100):  # the newest first
                    if batch.created_at < sent - _CLOCK_SKEW:
                        break
                    if sum(batch.request_counts.to_dict().values()) == size:  # type: ignore[arg-type]
                        found.append(batch.id)
            except (anthropic.NotFoundError, ValueError, TypeError, AttributeError):
                raise CallError(f"{self.endpoint.host} gives no list of its batches.") from None
            return found

        for batch_id in await self._call(attempt, Attempts(max_lost=self.service.retries + 1)):
            log.warning("Batch %s may be the one that was sent. Waiting for it, which can take a day.", batch_id)
            await wait_for_batch(self, batch_id)
            if not (await self._results(batch_id)).keys().isdisjoint(ids):
                return batch_id
        return None

    async def batch_ended(self, batch_id: str) -> bool:
        async def attempt(client: AsyncAnthropic) -> str:
            raw = await client.messages.batches.with_raw_response.retrieve(batch_id)
            return self._text_field(raw.http_response, "processing_status")

        return await self._read_batch(batch_id, attempt) == "ended"

    async def batch_results(self, batch_id: str, requests: Mapping[str, Request]) -> dict[str, Reply | CallError]:
        results = await self._results(batch_id)
        return {key: self._outcome(batch_id, request, results.get(key)) for key, request in requests.items()}

    async def _results(self, batch_id: str) -> dict[str, Any]:
        import httpx2

        async def attempt(client: AsyncAnthropic) -> dict[str, Any]:
            # The SDK's `results` would carry the key to whichever host the batch's `results_url` names.
            path = f"/v1/messages/batches/{quote(batch_id, safe='')}/results"
            response = await client.get(path, cast_to=httpx2.Response)
            try:
                lines = [json.loads(line) for line in response.content.splitlines() if line.strip()]
                return {line["custom_id"]: line["result"] for line in lines}
            except (ValueError, LookupError, TypeError):
                raise TransientError(f"{self.endpoint.host} sent damaged batch results") from None

        return await self._read_batch(batch_id, attempt)

    def _client(self, key: str, http: httpx2.AsyncClient) -> AsyncAnthropic:
        import anthropic

        return anthropic.AsyncAnthropic(http_client=http, timeout=http.timeout, **self._client_options(key))

    def _client_options(self, key: str) -> dict[str, Any]:
        import anthropic

        headers = self._own_headers(key, anthropic.Omit())
        workspace = self.service.workspace
        if not workspace and self.endpoint.is_sdk_default:
            workspace = os.environ.get("ANTHROPIC_WORKSPACE_ID", "").strip()
        if workspace:
            if not WORKSPACE_ID.fullmatch(workspace):
                raise UnavailableError(
                    "ANTHROPIC_WORKSPACE_ID is not a workspace's id, such as wrkspc_01AB. Set it again."
                )
            headers["anthropic-workspace-id"] = workspace
        return {
            "api_key": key,
            "base_url": self.endpoint.url,
            "max_retries": 0,
            "open_telemetry": False,
            "default_headers": headers,
        }

    def _body(self, request: Request, sampling: Sampling) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": self.model_id,
            "max_tokens": sampling.max_tokens,
            "messages": [{"role": role, "content": text} for role, text in request.prompt.turns if role != "system"],
        }
        if request.prompt.system:
            body["system"] = request.prompt.system
        if sampling.temperature is not None:
            body["temperature"] = sampling.temperature
        if self.service.thinking:
            body["thinking"] = {"type": self.service.thinking}
        return body | self.extra_body

    async def _send(self, client: AsyncAnthropic, body: Mapping[str, Any]) -> httpx2.Response:
        raw = await client.messages.with_raw_response.create(
            model=body["model"],
            max_tokens=body["max_tokens"],
            messages=body["messages"],
            extra_body={key: value for key, value in body.items() if key not in _OWN_ARGUMENTS},
            extra_headers=_version_headers("temperature" in body),
        )
        return raw.http_response

    def _answer(self, document: Any, prompt: Prompt) -> Answer:
        usage, stop = document.get("usage"), document.get("stop_reason")
        ending = ending_of(self.endpoint, stop)
        input_tokens = token_count(usage, "input_tokens")
        if input_tokens is not None:  # which leaves out what a server found in its prompt cache
            input_tokens += token_count(usage, "cache_read_input_tokens") or 0
            input_tokens += token_count(usage, "cache_creation_input_tokens") or 0
        details = {"served_model": document.get("model"), "finish": stop}
        return Answer(
            text="".join(block["text"] for block in document["content"] if block["type"] == "text"),
            ending=ending,
            thought=any(block["type"] in ("thinking", "redacted_thinking") for block in document["content"]),
            input_tokens=input_tokens,
            output_tokens=token_count(usage, "output_tokens"),
            details={key: value for key, value in details.items() if isinstance(value, str)},
        )

    def _check_lifecycle(self) -> None:
        """Raise ``UnavailableError`` for a refused key or a retired model, and warn of one that will be retired."""
        import anthropic
        import httpx2

        options = self._client_options(self.endpoint.key(self.name))
        try:
            with httpx2.Client(**self._transport_options) as http:
                client = anthropic.Anthropic(http_client=http, timeout=CHECK_TIMEOUT_S, **options)
                info = client.models.retrieve(self.model_id)
        except anthropic.APIStatusError as error:
            # A gateway may lack this route, so only a 404 that names the model counts.
            gone = error.status_code == 404 and quoted(error.response.text) == f" (model: {self.model_id})"
            if gone or error.status_code == 401 or "anthropic-workspace-id" in error.response.text:
                raise UnavailableError(str(self._refusal(error.response))) from None
            return
        except anthropic.APIConnectionError as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise UnavailableError(
                    f"Cannot connect to {self.endpoint.url} for {self.name}. Check the network, or use a local model."
                ) from None
            return
        except ValueError:  # not JSON; as with any passing fault, the calls themselves will tell
            return
        lifecycle = getattr(info, "lifecycle", None)
        if lifecycle == "retired":
            raise UnavailableError(
                f"{self.name} ({self.model_id}) is retired. Choose another model, or correct its model in "
                "thinkfirst.toml."
            )
        if lifecycle == "deprecated":
            when = f" on {str(info.retires_at)[:10]}" if info.retires_at else ""
            log.warning("%s (%s) will be retired%s. Stored plans stay usable.", self.name, self.model_id, when)

    async def _read_batch(self, batch_id: str, attempt: Callable[[AsyncAnthropic], Awaitable[Result]]) -> Result:
        import anthropic

        async def found(client: AsyncAnthropic) -> Result:
            try:
                return await attempt(client)
            except anthropic.NotFoundError:
                raise BatchGoneError(
                    f"{self.endpoint.host} does not know batch {batch_id}. It keeps a batch for 29 days, for keys "
                    "of the workspace that made it."
                ) from None

        return await self._call(found, Attempts(max_lost=self.service.retries + 1))  # reading is free

    def _text_field(self, response: httpx2.Response, name: str) -> str:
        document = self._json(response)
        value = document.get(name) if isinstance(document, dict) else None
        if not isinstance(value, str):
            raise TransientError(f"{self.endpoint.host} sent JSON that is not a batch", lost=True)
        return value

    def _outcome(self, batch_id: str, request: Request, result: Any) -> Reply | CallError:
        kind = result.get("type") if isinstance(result, dict) else "missing"
        if kind != "succeeded":  # none of these is billed
            said = json.dumps(result.get("error")) if kind == "errored" else ""
            return CallError(f"The request in batch {batch_id} is {kind}{quoted(self.endpoint.scrub(said))}.")
        try:
            answer = self._read(result.get("message"), request.prompt)
            answer = dataclasses.replace(answer, details={**answer.details, "batch_id": batch_id})
            return self._reply(request, answer, Attempts(made=1), _BATCH_DISCOUNT)
        except TransientError as error:
            return CallError(f"In batch {batch_id}, {error}.", None, self.max_batch_cost(request) or 0.0)
        except CallError as error:
            return error


def _version_headers(with_temperature: bool) -> dict[str, str]:
    return {"anthropic-version": TEMPERATURE_API_VERSION} if with_temperature else {}
