"""What a server's error or finish reason means: try again, fail this call, or stop the run."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Literal

from agents.models.finish_reasons import read_finish_reason
from agents.models.hosted.endpoints import Endpoint
from agents.models.protocol import CallError, FatalCallError, RefusedSetting
from store import InputError

_NO_MONEY = re.compile(
    r"billing_error|spend_limit_reached|insufficient_quota|credit balance|specified (workspace )?(API )?usage limits"
    r"|budget limit exceeded|key limit exceeded",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(r"context[ _](length|size|window)|prompt is too long|too many tokens", re.IGNORECASE)
_BUDGET_IN_FLIGHT = re.compile(r"in[ _-]flight", re.IGNORECASE)  # OpenRouter's 402 while other calls are unsettled
_NO_WORKSPACE = re.compile("anthropic-workspace-id", re.IGNORECASE)
_MODERATED = re.compile(r"moderation|flagged|content[ _](policy|filter)", re.IGNORECASE)
_OTHER_LIMIT_NAME = re.compile(
    r"max_completion_tokens|(unsupported|unknown|unrecognized|unexpected|extra_forbidden).{0,40}max_tokens"
    r"|max_tokens.{0,40}(not (supported|allowed|permitted)|deprecated|unexpected)",
    re.IGNORECASE,
)
_LIMIT_TOO_HIGH = re.compile(r"too (large|high)|at most|less than|exceed", re.IGNORECASE)
_BROKEN_OFF = re.compile(r"abort|cancel|error|fail|insufficient|interrupt|pause|time_?out", re.IGNORECASE)
_IF_DIFFUSION = 'If it serves a diffusion model, say so in its preset in thinkfirst.toml, as in diffusion = "vllm".'
_SETTING_ADVICE = {
    "temperature": "Set takes_temperature = false for it in thinkfirst.toml, or choose a temperature that it takes.",
    "thinking": "Change its thinking setting in thinkfirst.toml.",
    "seed": _IF_DIFFUSION,
}
_MAX_QUOTE = 200


class TransientError(Exception):
    """An attempt failed in a way that the next one may not."""

    def __init__(self, message: str, *, lost: bool = False, wait_s: float | None = None, status: int = 0) -> None:
        super().__init__(message)
        self.status = status  # of the server's answer, if there was one
        self.lost = lost  # the model may have run, and been billed, though no answer reached us
        self.wait_s = wait_s  # what the server asked for


class RateLimited(TransientError):
    """The server asks for fewer calls. Nothing is wrong with this one."""


class WrongLimitName(FatalCallError):
    """The server takes the token limit under another name."""


def from_status(
    name: str, endpoint: Endpoint, status: int, body: str, headers: Mapping[str, str], prompt: str
) -> TransientError | CallError | InputError:
    """The error for an HTTP status, or for the code of an error reported inside a 200.

    A server may quote the prompt, so words that the prompt holds say nothing about the cause.
    """
    body, prompt = endpoint.scrub(body), prompt.lower()

    def says(pattern: re.Pattern[str]) -> bool:
        return any(match[0].lower() not in prompt for match in pattern.finditer(body))

    answer = f"{endpoint.host} answered {status}{quoted(body)}"
    wait_s = _asked_wait(headers)
    if status == 402 and _BUDGET_IN_FLIGHT.search(body) and "weight_exceeds_budget" not in body:
        return RateLimited(answer, wait_s=wait_s)
    if status == 402 or (status in (400, 403, 429) and says(_NO_MONEY)):
        return FatalCallError(
            f"{name} is out of credit or at its spending limit: {answer}. Add credit or raise the limit, then "
            "repeat the command."
        )
    if status == 400 and says(_NO_WORKSPACE):
        return FatalCallError(
            f"{name} needs the id of a workspace that its key may use: {answer}. Set ANTHROPIC_WORKSPACE_ID, or "
            "workspace in its preset in thinkfirst.toml."
        )
    if status == 403 and _MODERATED.search(body):
        return CallError(f"{name} refused this prompt: {answer}.")
    if status in (401, 403):
        advice = (
            f"Check {endpoint.key_variable} and what it may use."
            if endpoint.key_variable
            else "No key was sent: give this model a preset with a key_variable in thinkfirst.toml."
        )
        return FatalCallError(f"{name} was refused access: {answer}. {advice}")
    if status in (404, 405, 410, 501) or 300 <= status < 400:
        return FatalCallError(
            f"{name} is retired, misspelt or not served at {endpoint.url}: {answer}. Choose another model, or "
            "correct its model or base_url in thinkfirst.toml."
        )
    if status == 429:
        return RateLimited(answer, wait_s=wait_s)
    if status in (408, 409) or status >= 500:
        return TransientError(answer, lost=status in (504, 524), wait_s=wait_s, status=status)
    if status == 413 or says(_TOO_LONG):
        return InputError(f"The prompt is too long for {name}: {answer}. Shorten it, or ask for fewer tokens.")
    if says(_OTHER_LIMIT_NAME) and not _LIMIT_TOO_HIGH.search(body):
        return WrongLimitName(
            f"{name} refused the token limit: {answer}. Set token_limit_name for it in thinkfirst.toml."
        )
    for setting, advice in _SETTING_ADVICE.items():
        # A name that is followed by its value is part of the request, which some servers repeat whole.
        if says(re.compile(rf"""param": ?"{setting}"|(?<![a-z-]){setting}(?![a-z-]|\\?["']: ?[\d{{])""")):
            advice = _IF_DIFFUSION if "diffusion model" in body else advice
            return RefusedSetting(f"{name} refused the {setting} setting: {answer}. {advice}", name, setting)
    return CallError(f"{name} refused the request: {answer}.")


def ending_of(endpoint: Endpoint, reason: object) -> Literal["end", "length", "refused"]:
    """What a finish reason means. A text that the server broke off is worth another attempt, so that raises."""
    if _BROKEN_OFF.search(str(reason)):
        raise TransientError(f"{endpoint.host} broke off its reply{quoted(str(reason))}", lost=True)
    return meaning_of(reason)


def meaning_of(reason: object) -> Literal["end", "length", "refused"]:
    if not reason:  # some servers never give one
        return "end"
    return read_finish_reason(reason) or "refused"


def quoted(body: str) -> str:
    """The server's own explanation in brackets, as one short line of printable text."""
    printable = "".join(letter if letter.isprintable() else " " for letter in _explanation(body))
    line = " ".join(printable.split())
    return f" ({line[:_MAX_QUOTE]})" if line else ""


def _explanation(body: str) -> str:
    try:
        found = json.loads(body)
    except (ValueError, RecursionError):
        return "an HTML page" if body.lstrip().startswith("<") else body
    for key in ("error", "error", "message", "detail"):  # a batch nests its errors twice
        if isinstance(found, dict) and key in found:
            found = found[key]
    return str(found)


def _asked_wait(headers: Mapping[str, str]) -> float | None:
    """The seconds that the server asks us to wait, if it says."""
    for header, seconds in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d+(\.\d+)?", headers.get(header, "")):
            return float(headers[header]) * seconds
    return None
