"""A device's memory: the models that stay loaded between commands, and how memory is given back."""

import contextlib
import gc
import sys
import threading
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

MAX_CACHED_MODELS = 4
LARGE_BYTES = 1e9


@dataclass(frozen=True, slots=True)
class CachedModel:
    name: Hashable  # the folder or the hub id
    version: Hashable  # its files as they were, and all else that went into loading them
    model: Any
    held_bytes: int


class ModelCache:
    """Loaded models that no command is using, so that a notebook's next call need not load them again.

    It holds one version of each model, and at most two large models: enough for a planner and an executor.
    """

    def __init__(self) -> None:
        self._models: dict[Hashable, CachedModel] = {}  # by name, the longest unused first
        self._lock = threading.Lock()

    @property
    def held_bytes(self) -> int:
        with self._lock:
            return sum(cached.held_bytes for cached in self._models.values())

    def put(self, cached: CachedModel) -> None:
        with self._lock:
            self._models.pop(cached.name, None)
            self._models[cached.name] = cached

    def take(self, name: Hashable, version: Hashable) -> Any:
        """Remove the model and return it, or None if this version of it is not here. Any other version is dropped."""
        with self._lock:
            cached = self._models.pop(name, None)
        return cached.model if cached and cached.version == version else None

    def trim(self, coming_bytes: int) -> None:
        """Drop the longest unused models, so that the limits hold when one of this size has joined them."""
        with self._lock:
            names = list(self._models)
            dropped = set(names[: -(MAX_CACHED_MODELS - 1)])
            if coming_bytes > LARGE_BYTES:
                large = [name for name in names if self._models[name].held_bytes > LARGE_BYTES]
                dropped.update(large[:-1])
            for name in dropped:
                del self._models[name]

    def drop_oldest(self) -> bool:
        """Drop the longest unused model. Return whether there was one."""
        with self._lock:
            if not self._models:
                return False
            del self._models[next(iter(self._models))]
            return True

    def clear(self) -> bool:
        """Drop every model. Return whether there was any."""
        with self._lock:
            had_any = bool(self._models)
            self._models.clear()
            return had_any


def free_memory() -> None:
    """Give the memory of dropped models and tensors back to the device."""
    gc.collect()
    with contextlib.suppress(RuntimeError):  # a broken device, which the next use of it reports
        _empty_torch_caches()


def device_works(device: str) -> bool:
    """Whether the device still takes commands after an error."""
    torch = sys.modules.get("torch")
    try:
        if torch and device.startswith("cuda") and torch.cuda.is_initialized():
            torch.cuda.synchronize(device)
        _empty_torch_caches()
    except RuntimeError:
        return False
    return True


def _empty_torch_caches() -> None:
    torch = sys.modules.get("torch")
    if torch is not None:
        torch.cuda.empty_cache()
        if torch.backends.mps.is_available():
            torch.mps.empty_cache()
