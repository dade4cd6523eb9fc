"""Any server that speaks OpenAI's chat completions: OpenRouter, vLLM, Ollama, llama.cpp, OpenAI itself."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from agents.models.hosted import Answer, HostedModel, token_count
from agents.models.protocol import CallError, Request, Sampling, UnavailableError

if TYPE_CHECKING:
    import httpx2
    from openai import AsyncOpenAI

_LLAMA_CPP_UNTRUNCATED = {"top_k": 0, "top_p": 1.0, "min_p": 0.0}  # it would otherwise sample from the top 40 only


class OpenAIModel(HostedModel["AsyncOpenAI"]):
    api = "openai"
    models_path = "/models"

    def _client(self, key: str, http: httpx2.AsyncClient) -> AsyncOpenAI:
        import openai

        return openai.AsyncOpenAI(
            api_key=key,
            base_url=self.endpoint.url,
            http_client=http,
            timeout=http.timeout,
            max_retries=0,
            default_headers=self._own_headers(key, openai.Omit()),
        )

    def _body(self, request: Request, sampling: Sampling) -> dict[str, Any]:
        prompt = request.prompt
        system = [{"role": "system", "content": prompt.system}] if prompt.system else []
        # OpenAI's newer models take only the new name, while Together and Ollama know only the old one.
        limit = "max_completion_tokens" if self.endpoint.host == "api.openai.com" else "max_tokens"
        body: dict[str, Any] = {
            "model": self.model_id,
            "messages": [*system, {"role": "user", "content": prompt.text}],
            limit: sampling.max_tokens,
        }
        if sampling.temperature is not None:
            body["temperature"] = sampling.temperature
        if self.endpoint.local and sampling.draws_random:
            body["seed"] = request.seed % 2**31
            try:
                body |= _LLAMA_CPP_UNTRUNCATED if self._served.get("owned_by") == "llamacpp" else {}
            except UnavailableError as error:
                raise CallError(str(error)) from None
        return body | dict(self.service.extra_body)

    async def _send(self, client: AsyncOpenAI, body: Mapping[str, Any]) -> httpx2.Response:
        rest = {key: value for key, value in body.items() if key not in ("model", "messages")}
        raw = await client.chat.completions.with_raw_response.create(
            model=body["model"], messages=body["messages"], extra_body=rest
        )
        return raw.http_response

    def _answer(self, document: Any) -> Answer:
        choice, usage = document["choices"][0], document.get("usage") or {}
        finish = choice.get("finish_reason")
        if finish == "error" or choice.get("error"):
            raise self._error_inside(choice.get("error") or "generation failed")
        content = choice["message"].get("content") or ""
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        details = {"served_model": document.get("model"), "provider": document.get("provider"), "finish": finish}
        cost = usage.get("cost") if self.endpoint.host == "openrouter.ai" else None
        return Answer(
            text=content,
            cut=finish == "length",
            refused=finish == "content_filter" or bool(choice["message"].get("refusal")),
            input_tokens=token_count(usage.get("prompt_tokens")),
            output_tokens=token_count(usage.get("completion_tokens")),
            details={key: value for key, value in details.items() if isinstance(value, str)},
            reported_usd=float(cost) if isinstance(cost, int | float) and 0 <= cost < math.inf else None,
        )
