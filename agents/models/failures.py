"""What a server's failure means: try again, give up this call, or stop the run."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any

from agents.models.endpoints import Endpoint
from agents.models.protocol import CallError, FatalCallError
from store import InputError

_NO_MONEY = re.compile(
    r"billing_error|spend_limit_reached|insufficient_quota|credit balance|specified (workspace )?(API )?usage limits",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(r"context[ _](length|size|window)|prompt is too long|too many tokens", re.IGNORECASE)
_SETTING_ADVICE = {
    "temperature": "Set takes_temperature = false for it in thinkfirst.toml, or choose a temperature that it takes.",
    "thinking": "Change its thinking setting in thinkfirst.toml.",
}
_MAX_QUOTE = 200


class TransientError(Exception):
    """An attempt failed in a way that the next one may not."""

    def __init__(self, message: str, *, lost: bool = False, wait_s: float | None = None) -> None:
        super().__init__(message)
        self.lost = lost  # the model may have run, and been billed, though no answer reached us
        self.wait_s = wait_s  # what the server asked for


def from_status(
    name: str, endpoint: Endpoint, status: int, body: str, headers: Mapping[str, str]
) -> TransientError | CallError | InputError:
    """The error for an HTTP status, or for the code of an error reported inside a 200."""
    body = endpoint.scrub(body)
    answer = f"{endpoint.host} answered {status}{quoted(body)}"
    if status == 402 or (status in (400, 429) and _NO_MONEY.search(body)):
        return FatalCallError(
            f"{name} is out of credit or at its spending limit: {answer}. Add credit or raise the limit, then "
            "repeat the command."
        )
    if status in (401, 403):
        advice = (
            f"Check {endpoint.key_variable} and what it may use."
            if endpoint.key_variable
            else "No key was sent: give this model a preset with a key_variable in thinkfirst.toml."
        )
        return FatalCallError(f"{name} was refused access: {answer}. {advice}")
    if status in (404, 405, 410) or 300 <= status < 400:
        return FatalCallError(
            f"{name} is retired, misspelt or not served at {endpoint.url}: {answer}. Choose another model, or "
            "correct its model or base_url in thinkfirst.toml."
        )
    if status in (408, 409, 429) or status >= 500:
        return TransientError(answer, lost=status == 504, wait_s=_asked_wait(headers))
    if status == 413 or _TOO_LONG.search(body):
        return InputError(f"The prompt is too long for {name}: {answer}. Shorten it, or ask for fewer tokens.")
    for setting, advice in _SETTING_ADVICE.items():
        if setting in body:
            return FatalCallError(f"{name} refused the {setting} setting: {answer}. {advice}")
    return CallError(f"{name} refused the request: {answer}.")


def quoted(body: str) -> str:
    """The server's own explanation in brackets, as one short line of printable text."""
    said: Any = "an HTML page" if body.lstrip().startswith("<") else body
    try:
        said = json.loads(body)
    except (ValueError, RecursionError):
        pass
    else:
        for key in ("error", "error", "message", "detail"):  # a batch nests its errors twice
            if isinstance(said, dict) and key in said:
                said = said[key]
    line = " ".join("".join(letter if letter.isprintable() else " " for letter in str(said)).split())
    return f" ({line[:_MAX_QUOTE]})" if line else ""


def _asked_wait(headers: Mapping[str, str]) -> float | None:
    for header, seconds in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(header, "")):
            return float(headers[header]) * seconds
    return None
