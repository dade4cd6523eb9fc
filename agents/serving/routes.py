"""The HTTP routes, on Starlette: where they listen, and whom they answer."""

import asyncio
import hmac
import ipaddress
import socket
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from agents.serving.answering import ChatHandler
from agents.serving.chat import Refusal, completion, events, read_chat
from store import InputError


def listen(host: str, port: int, key: str | None) -> socket.socket:
    """A listening socket. Without a key, it is on loopback."""
    if not key and not _is_loopback(host):
        raise InputError(
            f"--host {host} would let other machines spend your money and your GPU. Set THINKFIRST_API_KEY to a key "
            "that they must send, or leave out --host."
        )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise InputError(f"Cannot listen on {host}, port {port}: {error.strerror}. Give another.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def base_url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"


def admit(headers: Mapping[str, str], key: str | None) -> None:
    """Refuse a request without the key. Where there is none, refuse whatever a web page can have sent.

    A browser puts an Origin on every POST. A page whose own name was pointed at loopback has that name as its Host.
    """
    if key:
        scheme, _, sent = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(sent.strip().encode("latin-1"), key.encode()):
            raise Refusal(401, "invalid_api_key", "Send this server's key, as the header Authorization: Bearer KEY.")
        return
    with suppress(ValueError):
        if "origin" not in headers and _is_loopback(urlsplit(f"//{headers.get('host', '')}").hostname or ""):
            return
    raise Refusal(
        403, "key_needed", "A server with no key answers only programs that call it as localhost, and no web page."
    )


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


MAX_BODY_BYTES = 2**20
_LINGER_S = 1.0
_PASSING = ("queue_full", "server_stopping")  # the refusals that a client does well to retry


def application(handler: ChatHandler, key: str | None) -> Starlette:
    started = int(time.time())

    def card(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": started, "owned_by": "thinkfirst"}

    async def models(request: Request) -> Response:
        admit(request.headers, key)
        if "name" in request.path_params:
            return JSONResponse(card(handler.conditions.name_for(request.path_params["name"])))
        return JSONResponse({"object": "list", "data": [card(name) for name in handler.conditions.points]})

    async def chat_completions(request: Request) -> Response:
        admit(request.headers, key)
        chat = read_chat(await _json_body(request))
        answered = await handler.answer(chat)
        if not chat.stream:
            return JSONResponse(completion(*answered))
        chunks = events(*answered, with_usage=bool(chat.stream_options.include_usage))
        return Response(chunks, media_type="text/event-stream")

    routes = [
        Route("/v1/chat/completions", chat_completions, methods=["POST"]),
        Route("/v1/models", models),
        Route("/v1/models/{name:path}", models),
    ]
    return Starlette(routes=routes, exception_handlers={Refusal: _refuse, HTTPException: _refuse})


async def _json_body(request: Request) -> bytes:
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, "unsupported_media_type", "Send the header Content-Type: application/json.")
    too_large = Refusal(413, "request_too_large", f"The body is larger than {MAX_BODY_BYTES:,} bytes, the limit.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async for piece in request.stream():
            body += piece
            if len(body) > MAX_BODY_BYTES:
                raise too_large
    except ClientDisconnect:
        raise Refusal(400, "invalid_json", "The body broke off.") from None
    request.state.body_read = True
    return bytes(body)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        message = f"{error.detail}. The routes are POST /v1/chat/completions and GET /v1/models."
        error = Refusal(error.status_code, "unknown_url", message)
    assert isinstance(error, Refusal)
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    if error.status == 429:
        kind = "rate_limit_error" if error.code in _PASSING else error.code
    document = {"error": {"message": str(error), "type": kind, "param": error.param, "code": error.code}}
    # OpenAI's SDKs would try a 429 or a 5xx again. A failed call has been retried here already, and may be billed.
    headers = {"retry-after": "1"} if error.code in _PASSING else {"x-should-retry": "false"}
    shape = JSONResponse if hasattr(request.state, "body_read") else _EarlyResponse
    return shape(document, error.status, headers)


class _EarlyResponse(JSONResponse):
    """Goes out at once, and then drops the unread body. Closing on a client that is still sending would lose it."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(_LINGER_S):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})
