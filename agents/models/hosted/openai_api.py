"""Any server that speaks OpenAI's chat completions: OpenRouter, vLLM, Ollama, llama.cpp, OpenAI itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from agents.models.hosted.failures import WrongLimitName, ending_of
from agents.models.hosted.model import Answer, HostedModel, token_count
from agents.models.protocol import CallError, Prompt, Request, Sampling, UnavailableError

if TYPE_CHECKING:
    import httpx2
    from openai import AsyncOpenAI

_LLAMA_CPP_UNTRUNCATED = {"top_k": 0, "top_p": 1.0, "min_p": 0.0}  # it would otherwise sample from the top 40 only
_MAX_REPORTED_USD = 1e4


class OpenAIModel(HostedModel["AsyncOpenAI"]):
    api = "openai"
    models_path = "/models"
    _takes_new_limit_name = False  # once it has refused the old one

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
        # OpenAI's newer models take only the new name, while Together and Ollama know only the old one.
        new_name = self._takes_new_limit_name or self.endpoint.host == "api.openai.com"
        limit = self.service.token_limit_name or ("max_completion_tokens" if new_name else "max_tokens")
        prompt = request.prompt
        body: dict[str, Any] = {"model": self.model_id}
        if prompt.plain:  # for the older route, /completions
            body |= {"prompt": prompt.plain_text + prompt.prefill, "stop": list(prompt.stop)}
            limit = "max_tokens"
        else:
            body["messages"] = [{"role": role, "content": text} for role, text in prompt.turns]
        body[limit] = sampling.max_tokens
        if sampling.temperature is not None:
            body["temperature"] = sampling.temperature
        if self.endpoint.local and sampling.draws_random and self.rules.sampling == "as asked":
            body["seed"] = request.seed % 2**31
            try:
                if self._served.get("owned_by") == "llamacpp":
                    body |= _LLAMA_CPP_UNTRUNCATED
            except UnavailableError as error:
                raise CallError(str(error)) from None
        return body | self.extra_body

    async def _send(self, client: AsyncOpenAI, body: Mapping[str, Any]) -> httpx2.Response:
        import httpx2
        import openai

        if "prompt" in body:
            return await client.post("/completions", body=body, cast_to=httpx2.Response)
        rest = {key: value for key, value in body.items() if key not in ("model", "messages")}
        try:
            raw = await client.chat.completions.with_raw_response.create(
                model=body["model"], messages=body["messages"], extra_body=rest
            )
        except openai.APIStatusError as error:
            may_rename = "max_tokens" in body and not self.service.token_limit_name
            if not (may_rename and isinstance(self._refusal(error.response), WrongLimitName)):
                raise
            self._takes_new_limit_name = True
            renamed = {"max_completion_tokens" if key == "max_tokens" else key: value for key, value in body.items()}
            return await self._send(client, renamed)
        return raw.http_response

    def _answer(self, document: Any, prompt: Prompt) -> Answer:
        choice, usage = document["choices"][0], document.get("usage")
        finish = choice.get("finish_reason")
        if choice.get("error"):
            raise self._error_inside(choice["error"], prompt)
        ending = ending_of(self.endpoint, finish)
        message = {"content": choice["text"]} if prompt.plain else choice["message"]
        content = message.get("content") or ""
        if not isinstance(content, str):
            content = "".join(part["text"] for part in content if part["type"] == "text")
        details = {"served_model": document.get("model"), "provider": document.get("provider"), "finish": finish}
        cost = usage.get("cost") if self.endpoint.host == "openrouter.ai" and isinstance(usage, dict) else None
        return Answer(
            text=content,
            ending="refused" if message.get("refusal") else ending,
            thought=bool(message.get("reasoning_content") or message.get("reasoning")),
            input_tokens=token_count(usage, "prompt_tokens"),
            output_tokens=token_count(usage, "completion_tokens"),
            details={key: value for key, value in details.items() if isinstance(value, str)},
            reported_usd=float(cost) if isinstance(cost, int | float) and 0 <= cost < _MAX_REPORTED_USD else None,
        )
