"""Where a hosted model's calls go, and which key may go with them."""

from __future__ import annotations

import ipaddress
import os
from dataclasses import dataclass
from urllib.parse import urlsplit

from agents.models.naming import checked_url
from agents.models.presets import Preset, Presets
from agents.models.protocol import UnavailableError

_PROVIDER_URLS = {"anthropic": "https://api.anthropic.com", "openai": "https://api.openai.com/v1"}
# Services that speak OpenAI's API, so that `openai:MODEL@URL` finds their keys without a preset.
_KEYS_BY_URL = {
    "https://openrouter.ai": "OPENROUTER_API_KEY",
    "https://api.together.ai": "TOGETHER_API_KEY",
    "https://api.together.xyz": "TOGETHER_API_KEY",
    "https://api.inceptionlabs.ai": "INCEPTION_API_KEY",
}
_NO_KEY = "no-key"  # the SDKs insist on a key, and would otherwise take one from the environment


@dataclass(frozen=True, slots=True)
class Endpoint:
    """A server's address, and what follows from it."""

    url: str
    key_variable: str | None  # the only variable whose value may be sent there
    local: bool  # the user's own server: free unless priced, and asked which model it serves
    is_sdk_default: bool  # so the SDK's environment variables (key, extra headers, organisation) are meant for it
    provider: bool  # a known provider or a gateway to Claude, where a model's name says which weights it is

    @property
    def host(self) -> str:
        """The host's name; every loopback address is ``localhost``."""
        name = urlsplit(self.url).hostname or ""
        return "localhost" if _is_loopback(name) else name

    @property
    def has_key(self) -> bool:
        return bool(self._key_in_environment())

    def key(self, name: str) -> str:
        """The key to send for the model of this name."""
        value = self._key_in_environment()
        if not (value.isascii() and value.isprintable()):
            raise UnavailableError(f"{self.key_variable} holds characters that no key has. Set it again.")
        if not value and self.key_variable and not self.local:
            raise UnavailableError(
                f"{name} needs a key, and {self.key_variable} is not set. Set it, or choose a model that needs none: "
                "--planner self has the executor write its own plan, and the bundled mini and mini-ar run offline."
            )
        return value or _NO_KEY

    def scrub(self, text: str) -> str:
        """The text without the key, which some servers repeat in their errors."""
        value = self._key_in_environment()
        return text.replace(value, f"[{self.key_variable}]") if len(value) > 3 else text

    def _key_in_environment(self) -> str:
        return os.environ.get(self.key_variable, "").strip() if self.key_variable else ""


def endpoint_of(preset: Preset, presets: Presets) -> Endpoint:
    """The address is the preset's, else the SDK's variable's, else the provider's."""
    target, service = preset.target, preset.service
    prefix = target.kind.upper()
    url_in_environment = os.environ.get(f"{prefix}_BASE_URL", "").strip()
    url = target.base_url or (checked_url(url_in_environment) if url_in_environment else _PROVIDER_URLS[target.kind])
    is_sdk_default = _origin(url) == _origin(url_in_environment or _PROVIDER_URLS[target.kind])
    key_variables = {_origin(address): variable for address, variable in _KEYS_BY_URL.items()}
    key_variable = service.key_variable or (f"{prefix}_API_KEY" if is_sdk_default else key_variables.get(_origin(url)))
    local = service.local
    if local is None:
        # ANTHROPIC_BASE_URL names a gateway to Anthropic, while OPENAI_BASE_URL is how people reach their own vLLM.
        gateway = presets.is_provider_model(target) or (target.kind == "anthropic" and target.base_url is None)
        local = not gateway and _is_private(urlsplit(url).hostname or "")
    known = _origin(url) in {*key_variables, *map(_origin, _PROVIDER_URLS.values())}
    claude = target.kind == "anthropic" and target.model.startswith("claude")  # nobody else has its weights
    return Endpoint(url, key_variable, local, is_sdk_default, provider=(known or claude) and not local)


def address_of(url: str) -> str:
    """What tells one server from another, however its URL is spelled.

    >>> address_of("http://127.0.0.1:8000/v1/")
    'localhost:8000/v1'
    """
    parts = urlsplit(url)
    host = "localhost" if _is_loopback(parts.hostname or "") else parts.hostname
    return f"{host}:{parts.port or (443 if parts.scheme == 'https' else 80)}{parts.path.rstrip('/')}"


def _origin(url: str) -> tuple[str, str | None, int] | None:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return None


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None


def _is_loopback(host: str) -> bool:
    address = _ip_address(host)
    if address is None:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _is_private(host: str) -> bool:
    """On this machine or its own network, going by the name alone."""
    address = _ip_address(host)
    if address is None:
        return "." not in host or host.endswith((".local", ".internal"))
    return address.is_private
