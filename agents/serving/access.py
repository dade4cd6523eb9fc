"""Where the server listens, and whom it answers."""

import hmac
import ipaddress
import socket
from collections.abc import Mapping
from contextlib import suppress
from urllib.parse import urlsplit

from agents.serving.chat import Refusal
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
