"""Loaded models that no command is using, kept on their device so that the next call need not load them again."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

MOST_KEPT = 4
LARGE_BYTES = 1e9


@dataclass(frozen=True, slots=True)
class Kept:
    name: Hashable  # the folder or the hub id
    version: Hashable  # its files as they were, and all else that went into loading them
    model: Any
    held_bytes: int


class Shelf:
    """Holds one version of each model, and at most two large ones: enough for a planner and an executor."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, Kept] = {}  # the longest unused first
        self._lock = threading.Lock()

    @property
    def held_bytes(self) -> int:
        with self._lock:
            return sum(kept.held_bytes for kept in self._kept.values())

    def put(self, kept: Kept) -> None:
        with self._lock:
            self._kept.pop(kept.name, None)
            self._kept[kept.name] = kept

    def take(self, name: Hashable, version: Hashable) -> Any:
        """The model, or None if this version of it is not here. Any other version is dropped."""
        with self._lock:
            kept = self._kept.pop(name, None)
        return kept.model if kept and kept.version == version else None

    def trim(self, coming_bytes: int) -> None:
        """Drop the longest unused models, so that the limits hold when one of this size has joined them."""
        with self._lock:
            large = [name for name, kept in self._kept.items() if kept.held_bytes > LARGE_BYTES]
            for name in {*list(self._kept)[: 1 - MOST_KEPT], *(large[:-1] if coming_bytes > LARGE_BYTES else ())}:
                del self._kept[name]

    def drop_oldest(self) -> bool:
        """False if there was none."""
        with self._lock:
            return bool(self._kept) and self._kept.pop(next(iter(self._kept))) is not None

    def clear(self) -> bool:
        """False if it was empty."""
        with self._lock:
            had, self._kept = bool(self._kept), {}
        return had
