"""Loopback stand-ins for Anthropic and for an OpenAI-compatible server, which enforce the documented rules.

    with AnthropicServer() as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "any")
        server.respond = lambda body: Fault.OVERLOADED if len(server.requests) == 1 else "Add them."

`respond` gets a request's JSON and returns text, an `Answer`, a `Fault` or an HTTP status. It runs on the request's own
thread, so it may sleep. To try the product by hand: `python -m tests.support.servers PORT`.
"""

import contextlib
import enum
import json
import re
import sys
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OLD_VERSION = "2023-06-01"
PLAN = "Work through the quantities in the order given. Key: track each change, and check the units."
# What Anthropic's models take: a temperature (under the old API version only), and which kinds of thinking.
ANTHROPIC_MODELS = {
    "claude-sonnet-5": (False, {"disabled", "adaptive"}),
    "claude-sonnet-5-5": (False, {"between_tools", "adaptive"}),
    "claude-sonnet-5-6": (False, {"adaptive"}),
}
ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Fault(enum.Enum):
    RATE_LIMIT = 429
    OVERLOADED = 529
    SERVER_ERROR = 500
    UNAVAILABLE = 503
    NO_CREDIT = 402
    NOT_FOUND = 404
    SPEND_LIMIT = "a 429 that no wait cures"
    HTML = "a web page, with status 200"
    HALF_BODY = "half of the promised bytes"
    BLANK_BODY = "no bytes, with status 200"
    ERROR_IN_200 = "an error object, with status 200"
    HANG = "nothing, until the server closes"
    DROP = "the connection closed without a word"
    EMPTY = "a reply with no text"
    REFUSAL = "a refusal"
    EXPIRED = "in a batch: never run"


@dataclass
class Answer:
    text: str = PLAN
    usage: tuple[int, int] | None = None  # input and output tokens; None takes the server's
    cut: bool = False
    refused: bool = False
    report_usage: bool = True
    fields: dict = field(default_factory=dict)  # replace those of the reply's JSON
    finish: str | None = None  # replaces the reason for its end


@dataclass
class Raw:
    """Any response at all."""

    status: int
    body: object  # bytes, or a JSON value
    headers: dict = field(default_factory=dict)


@dataclass
class Exchange:
    method: str
    path: str
    headers: dict  # names in lower case
    body: object


def error(status, message, **details):
    kind = ERROR_TYPES.get(status, "api_error")
    body = {"type": "error", "error": {"type": kind, "message": message, **({"details": details} if details else {})}}
    return Raw(status, body, {"retry-after-ms": "1"} if status >= 429 and not details else {})


class RateLimit:
    """An `intercept` that lets `per_s` generations a second through, after a burst, and says how long to wait."""

    def __init__(self, per_s, burst):
        self.per_s, self.burst, self.refused = per_s, burst, 0
        self._left, self._at, self._lock = burst, time.monotonic(), threading.Lock()

    def __call__(self, exchange):
        if exchange.method != "POST":
            return None
        with self._lock:
            now = time.monotonic()
            self._left, self._at = min(self.burst, self._left + (now - self._at) * self.per_s), now
            if self._left >= 1:
                self._left -= 1
                return None
            self.refused += 1
            return Raw(429, error(429, "Slow down").body, {"retry-after": f"{(1 - self._left) / self.per_s:.3f}"})


def message_text(body):
    """The system and user text of a request to either API."""
    return "\n\n".join(filter(None, [body.get("system"), *(message["content"] for message in body["messages"])]))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with contextlib.suppress(ConnectionError):  # a client that gave up or was killed
            super().handle()

    def do_GET(self):
        owner = self.server.owner
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        if len(sent) < int(self.headers.get("content-length", 0)):
            self.close_connection = True
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        exchange = Exchange(self.command, self.path.partition("?")[0], headers, json.loads(sent) if sent else None)
        response = owner.handle(exchange)
        if response is Fault.HANG:
            owner.closing.wait()
        if response in (Fault.HANG, Fault.DROP):
            self.close_connection = True
            return
        half = response is Fault.HALF_BODY
        if half:
            response = Raw(200, {"id": "cut-short", "padding": "x" * 100})
        content = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_response(response.status)
        for name, value in {"content-type": "application/json", **response.headers}.items():
            self.send_header(name, value)
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: len(content) // 2] if half else content)
        self.close_connection = self.close_connection or half

    do_POST = do_GET

    def log_message(self, *arguments):
        pass


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256


class Server:
    """Serves both APIs on one port. Its subclasses differ only in `url`."""

    suffix = ""

    def __init__(self, respond=None, *, key=None, usage=(200, 100), port=0):
        self.respond = respond or (lambda body: PLAN)
        self.key = key  # the only key taken; None takes any
        self.usage = usage  # output tokens are capped at the request's max_tokens
        self.requests = []  # the JSON of each generation that reached `respond`, batched ones too
        self.exchanges = []  # every HTTP request
        self.peak_in_flight = 0
        self.lifecycles = {"claude-sonnet-4-5-20250929": "retired"}  # any other model is active
        self.served = [{"id": "mock", "object": "model"}]  # what /v1/models lists
        self.limit_name = "max_tokens"  # the only name of the token limit that the chat route takes
        self.batches = {}  # id -> result lines
        self.batches_end = True  # False keeps every batch in progress
        self.intercept = lambda exchange: None  # may return a Fault, a Raw or a status for any route
        self.closing = threading.Event()
        self._in_flight = 0
        self._lock = threading.Lock()
        self._port = port

    def __enter__(self):
        self._http = _Listener(("127.0.0.1", self._port), _Handler)
        self._http.owner = self
        self.origin = f"http://127.0.0.1:{self._http.server_port}"
        self.url = self.origin + self.suffix
        self._thread = threading.Thread(target=self._http.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()
        self._thread.join()

    def handle(self, exchange):
        self.exchanges.append(exchange)
        token = exchange.headers.get("authorization", "").removeprefix("Bearer ")
        if not token or self.key not in (None, token):
            return error(401, f"Incorrect API key provided: {token}")  # as some real servers do, it repeats the key
        if (intercepted := self.intercept(exchange)) is not None:
            return self._fault(intercepted, {})
        version, body = exchange.headers.get("anthropic-version"), exchange.body
        match exchange.method, exchange.path.strip("/").split("/"):
            case "POST", ["v1", "chat", "completions"]:
                return self._openai_objection(body) or self._generate(body, self._completion)
            case "POST", ["v1", "completions"]:
                return self._generate(body, self._text_completion)
            case "POST", ["v1", "messages"]:
                return self._anthropic_objection(body, version) or self._generate(body, self._message)
            case "GET", ["v1", "models"]:
                return Raw(200, {"object": "list", "data": self.served})
            case "GET", ["v1", "models", model]:
                return self._model(model)
            case "POST", ["v1", "messages", "batches"]:
                return self._create_batch(body["requests"], version)
            case "GET", ["v1", "messages", "batches"]:
                return Raw(200, {"data": [self._batch(batch_id).body for batch_id in reversed(self.batches)]})
            case "GET", ["v1", "messages", "batches", batch_id] if batch_id in self.batches:
                return self._batch(batch_id)
            case "GET", ["v1", "messages", "batches", batch_id, "results"] if batch_id in self.batches:
                if not self.batches_end:
                    return error(400, "The batch is still in progress.")
                lines = "".join(json.dumps(line) + "\n" for line in reversed(self.batches[batch_id]))
                return Raw(200, lines.encode(), {"content-type": "application/binary"})
        return error(404, "Not found")

    def _anthropic_objection(self, body, version):
        takes_temperature, thinking = ANTHROPIC_MODELS.get(body.get("model"), (True, {"disabled", "enabled"}))
        if not version or not body.get("max_tokens") or not body.get("messages"):
            return error(400, "anthropic-version, max_tokens and messages are required")
        if self.lifecycles.get(body["model"]) in ("retired", "unknown"):
            return error(404, f"model: {body['model']}")
        for name in body.keys() & {"temperature", "top_p", "top_k"}:
            if version != OLD_VERSION or not takes_temperature:
                return error(400, f"{name} is not supported")
        if "thinking" in body and body["thinking"]["type"] not in thinking:
            return error(400, f"thinking.type {body['thinking']['type']} is not supported for this model")
        if any(message["role"] == "system" for message in body["messages"]) or body["messages"][-1]["role"] != "user":
            return error(400, "The conversation must end with a user message, and has no system role")
        return None

    def _openai_objection(self, body):
        if not body.get("model") or not body.get("messages"):
            return error(400, "model and messages are required")
        for name in body.keys() & {"max_tokens", "max_completion_tokens"} - {self.limit_name}:
            return error(400, f"Unsupported parameter: '{name}'. Use '{self.limit_name}' instead.")
        return None

    def _ask(self, body):
        with self._lock:
            self.requests.append(body)
            self._in_flight += 1
            self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
        try:
            outcome = self.respond(body)
        finally:
            with self._lock:
                self._in_flight -= 1
        if outcome is Fault.EMPTY:  # short of the limit, or it would have spent its tokens thinking
            return Answer("", usage=(self.usage[0], 0))
        if outcome is Fault.REFUSAL:
            return Answer("", refused=True)
        return Answer(outcome) if isinstance(outcome, str) else outcome

    def _generate(self, body, render):
        outcome = self._ask(body)
        return (
            Raw(200, render(body, outcome) | outcome.fields)
            if isinstance(outcome, Answer)
            else self._fault(outcome, body)
        )

    def _fault(self, fault, body):
        status = fault.value if isinstance(fault, Fault) else fault
        if isinstance(status, int):
            return error(status, f"model: {body.get('model')}" if status == 404 else f"Failed with {status}")
        match fault:
            case Fault.SPEND_LIMIT:
                return error(429, "Monthly limit reached", error_code="enforced_spend_limit_reached")
            case Fault.HTML:
                return Raw(200, b"<html><body>Please sign in</body></html>", {"content-type": "text/html"})
            case Fault.BLANK_BODY:
                return Raw(200, b"")
            case Fault.ERROR_IN_200:
                return Raw(200, {"error": {"code": 502, "message": "Provider returned error"}})
        return fault

    def _usage(self, body, answer, names):
        input_tokens, output_tokens = answer.usage or self.usage
        counts = input_tokens, min(output_tokens, body.get("max_tokens", output_tokens))
        return dict(zip(names, counts, strict=True)) if answer.report_usage else None

    def _message(self, body, answer):
        return {
            "id": "msg_mock",
            "type": "message",
            "role": "assistant",
            "model": body["model"],
            "content": [{"type": "text", "text": answer.text}] if answer.text else [],
            "stop_reason": answer.finish
            or ("refusal" if answer.refused else "max_tokens" if answer.cut else "end_turn"),
            "usage": self._usage(body, answer, ["input_tokens", "output_tokens"]),
        }

    def _completion(self, body, answer):
        finish = "content_filter" if answer.refused else "length" if answer.cut else "stop"
        message = {"role": "assistant", "content": answer.text or None}
        return {
            "id": "chatcmpl-mock",
            "object": "chat.completion",
            "model": body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": answer.finish or finish}],
            "usage": self._usage(body, answer, ["prompt_tokens", "completion_tokens"]),
        }

    def _text_completion(self, body, answer):
        reply = self._completion(body, answer)
        reply["choices"][0]["text"] = reply["choices"][0].pop("message")["content"] or ""
        return reply | {"object": "text_completion"}

    def _model(self, model):
        lifecycle = self.lifecycles.get(model, "active")
        if lifecycle == "unknown":
            return error(404, f"model: {model}")
        retires_at = None if lifecycle == "active" else "2027-02-17T00:00:00Z"
        return Raw(200, {"id": model, "type": "model", "lifecycle": lifecycle, "retires_at": retires_at})

    def _create_batch(self, entries, version):
        ids = [entry["custom_id"] for entry in entries]
        if not ids or len(set(ids)) < len(ids) or not all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in ids):
            return error(400, "Each custom_id must be unique, and 1 to 64 letters, digits, - or _")
        lines = [
            {"custom_id": entry["custom_id"], "result": self._result(entry["params"], version)} for entry in entries
        ]
        with self._lock:
            batch_id = f"msgbatch_{len(self.batches):04d}"
            self.batches[batch_id] = lines
        return self._batch(batch_id, status="in_progress")

    def _result(self, body, version):
        outcome = self._anthropic_objection(body, version) or self._ask(body)
        if isinstance(outcome, Answer):
            return {"type": "succeeded", "message": self._message(body, outcome)}
        if outcome is Fault.EXPIRED:
            return {"type": "expired"}
        return {"type": "errored", "error": (outcome if isinstance(outcome, Raw) else error(500, "Failed")).body}

    def _batch(self, batch_id, status=None):
        status = status or ("ended" if self.batches_end else "in_progress")
        results_url = f"{self.origin}/v1/messages/batches/{batch_id}/results" if status == "ended" else None
        counts = {"succeeded" if status == "ended" else "processing": len(self.batches[batch_id])}
        batch = {"id": batch_id, "type": "message_batch", "processing_status": status, "request_counts": counts}
        return Raw(200, batch | {"results_url": results_url, "created_at": datetime.now(UTC).isoformat()})


class AnthropicServer(Server):
    """`url` is for ANTHROPIC_BASE_URL, or for the base_url of an anthropic: preset."""


class OpenAIServer(Server):
    """`url` is for `openai:mock@URL`, or for the base_url of an openai: preset."""

    suffix = "/v1"


class VllmDiffusionServer(OpenAIServer):
    """vLLM with DiffusionGemma."""

    def _openai_objection(self, body):
        refused = body.keys() & {"seed", "min_p", "min_tokens", "logit_bias", "bad_words", "allowed_token_ids"}
        for name in sorted(refused | ({"temperature"} if body.get("temperature", 1) != 1 else set())):
            return error(400, f"{name} is not supported for diffusion models")
        return super()._openai_objection(body)


class InceptionServer(OpenAIServer):
    """Mercury, which spends a short reply's tokens on reasoning unless it is told not to."""

    def _openai_objection(self, body):
        if body.get("reasoning_effort", "medium") not in ("instant", "low", "medium", "high"):
            return error(400, "reasoning_effort must be instant, low, medium or high")
        return super()._openai_objection(body)

    def _ask(self, body):
        outcome = super()._ask(body)
        return (
            outcome if body.get("reasoning_effort") == "instant" or body["max_tokens"] > 100 else Answer("", cut=True)
        )


if __name__ == "__main__":
    with Server(port=int(sys.argv[1]) if sys.argv[1:] else 0) as running, contextlib.suppress(KeyboardInterrupt):
        sys.stdout.write(
            f"export ANTHROPIC_BASE_URL={running.url} ANTHROPIC_API_KEY=mock  # then --planner sonnet\n"
            f"# or --planner openai:mock@{running.url}/v1\n"
        )
        sys.stdout.flush()
        running.closing.wait()
