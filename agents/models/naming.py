"""The full forms of a model's name: with a prefix such as ``anthropic:`` or ``hf:``, a folder or a hub id."""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from agents.models.trained import read_record
from store import InputError
from store.errors import unknown
from store.location import user_path

PLANNER_WORDS = ("self", "none")
GEMMA_TYPE = "diffusion_gemma"  # its config's model_type
_PREFIXES = ("anthropic", "openai", "hf", "diffusion-gemma")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@[\w./-]+)?")
_PATH = re.compile(r"[./~\\]|[A-Za-z]:[\\/]")
_BEFORE_ADDRESS = re.compile(r"@(?=\w+://|localhost\b|\[|[\w.-]+:\d|\d+\.\d+\.\d+\.\d+)")  # ids may hold an @ too


@dataclass(frozen=True, slots=True)
class Target:
    """Which model a name stands for, what kind it is, and where it is."""

    kind: Literal["anthropic", "openai", "autoregressive", "diffusion", "diffusion-gemma"]
    model: str  # the provider's id, a hub id, or an absolute folder
    base_url: str | None = None

    @property
    def hosted(self) -> bool:
        return self.kind in ("anthropic", "openai")

    @property
    def in_folder(self) -> bool:
        return not self.hosted and Path(self.model).is_absolute()


def parse_target(name: str, base: Path) -> Target | None:
    """What a name in full form means, with folders taken from ``base``. None for a bare word that is no folder."""
    if not name.isprintable():
        raise InputError(f"The model's name {name!r} holds a control character. Remove it.")
    prefix, colon, rest = name.partition(":")
    if colon and prefix in _PREFIXES:
        return _prefixed_target(prefix, rest, base)
    folder = _folder(name, base)
    if folder and (record := read_record(folder)) and record.role == "planner":
        return Target("autoregressive", folder)
    if folder or _HUB_ID.fullmatch(name):
        return Target("diffusion-gemma" if _is_gemma(name, folder) else "diffusion", folder or name)
    if colon:
        raise unknown("kind of model", prefix, _PREFIXES)
    return None


def _prefixed_target(prefix: str, rest: str, base: Path) -> Target:
    hosted = prefix in ("anthropic", "openai")
    model, *address = _BEFORE_ADDRESS.split(rest, maxsplit=1) if hosted else [rest]
    if not model.strip():
        raise InputError(f"The model's id is missing after '{prefix}:'.")
    if hosted:
        url = checked_url(address[0]) if address else None
        return Target("anthropic" if prefix == "anthropic" else "openai", model, url)
    folder = _folder(model, base)
    gemma = prefix == "diffusion-gemma" or _is_gemma(model, folder)
    return Target("diffusion-gemma" if gemma else "autoregressive", folder or model)


def checked_url(url: str) -> str:
    """A server's base address. One that could hold a key is refused, since names and addresses are stored."""
    if "@" in url or "?" in url or "#" in url:
        raise InputError(
            "A server's address must not hold a user, password or query, as it is stored with each run. "
            "Put the key in an environment variable, and name that as key_variable in thinkfirst.toml."
        )
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not url.isprintable() or " " in url:
        raise InputError(f"{url!r} is not a server's address. Write it like http://localhost:8000/v1.")
    return url.rstrip("/")


def _is_gemma(name: str, folder: str | None) -> bool:
    """Whether it is a DiffusionGemma. A hub model is known by its id alone, as looking up a name asks no server."""
    if folder is None:
        return "diffusiongemma" in name.lower().replace("-", "")
    try:
        return bool(json.loads(Path(folder, "config.json").read_bytes())["model_type"] == GEMMA_TYPE)
    except (OSError, ValueError, LookupError, TypeError, RecursionError):  # its reader will name the fault
        return False


def _folder(name: str, base: Path) -> str | None:
    """The absolute folder, if the name is one or is written as a path."""
    path = base / user_path(name)
    if _PATH.match(name) or os.path.isdir(path):  # noqa: PTH112 - pathlib's raises on a long name
        return os.path.realpath(path)
    return None
