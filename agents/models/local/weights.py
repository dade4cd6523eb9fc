"""A local model's files, how they load, and the cache of loaded models that no command is using."""

from __future__ import annotations

import dataclasses
import logging
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import executor
from agents.models.local.causal import CausalCheckpoint, TransformersCheckpoint
from agents.models.local.diffusion_gemma import GemmaCheckpoint
from agents.models.machine import Machine
from agents.models.naming import Target
from agents.models.protocol import UnavailableError
from executor.device import DTYPE_BYTES
from executor.network.architecture import MASKED_LM
from store import InputError

if TYPE_CHECKING:
    from executor import Checkpoint, Placement, Source

log = logging.getLogger(__name__)


@contextmanager
def input_errors(kind: type[InputError] = InputError) -> Iterator[None]:
    """Raise ``executor``'s input errors as the protocol's."""
    try:
        yield
    except executor.InputError as error:
        raise kind(str(error)) from error


class Weights:
    """One checkpoint, diffusion or autoregressive. Its small files are read at first need."""

    def __init__(self, target: Target, machine: Machine, quantize: str | None = None) -> None:
        self.target = target
        self.machine = machine
        self.quantize = quantize
        self._checkpoint: Checkpoint | TransformersCheckpoint | None = None
        self._lock = threading.Lock()
        self.stored_as: dict[str, Any] | None = None  # the identity that an earlier release stored its texts under

    @property
    def label(self) -> str:
        """The hub id, or the folder's own name: moving a folder must not make it another model."""
        return Path(self.target.model).name if self.target.in_folder else self.target.model.partition("@")[0]

    @property
    def checkpoint(self) -> Checkpoint | TransformersCheckpoint:
        with self._lock, input_errors(InputError if self.target.in_folder else UnavailableError):
            if self._checkpoint is None and self.target.kind == "diffusion":
                self._checkpoint = executor.inspect(self.target.model)
            elif self._checkpoint is None:
                kind = GemmaCheckpoint if self.target.kind == "diffusion-gemma" else CausalCheckpoint
                self._checkpoint = kind(self.target.model, self.machine.trust_remote_code)
            return self._checkpoint

    def identity(self) -> dict[str, Any]:
        checkpoint = self.checkpoint
        version = (
            checkpoint.sampler_version if isinstance(checkpoint, TransformersCheckpoint) else executor.SAMPLER_VERSION
        )
        held = {"quantize": self.quantize} if self.quantize else {}
        with input_errors():
            return {"model": self.label, **self.checkpoint.identity, "sampler_version": version, **held}

    def prefer_commit(self, used: Callable[[str], Sequence[str]]) -> None:
        """Where several commits of a hub model are one model, go by the first of those `used` for its repository."""
        source = self.checkpoint.source
        pinned = self.target.model.endswith(f"@{source.folder.name}")
        if pinned or not source.repo or getattr(self.checkpoint, "adapter", None):
            return
        commits = used(source.repo)
        if self.machine.trust_remote_code:  # its code may have changed where its weights have not
            commits = [each for each in commits if each in {other.folder.name for other in source.same_model()}]
            if not commits:
                return
        if (commit := source.agreed_commit(commits)) not in (None, source.folder.name):
            self.target, self._checkpoint = dataclasses.replace(self.target, model=f"{source.repo}@{commit}"), None

    @property
    def sources(self) -> list[Source]:
        """The model's files, and any adapter's."""
        sources = (self.checkpoint.source, getattr(self.checkpoint, "adapter", None))
        return list(dict.fromkeys(source for source in sources if source))

    def version(self, placement: Placement) -> Hashable:
        """Equal for two loads only if they would give the same model: the same files, loaded alike."""
        how = dataclasses.replace(self.machine, device="", dtype="", batch_size=None, deterministic=False)
        return self.target.kind, repr(self.checkpoint.identity), placement.dtype, self.quantize, how

    def pinned(self) -> Target:
        """A name for these very files, for a worker that looks them up later."""
        files = self.checkpoint.identity.get("adapter") or self.checkpoint.identity
        if "hub" not in files:
            return self.target
        return dataclasses.replace(self.target, model=f"{files['hub']}@{files['revision']}")

    def needed_bytes(self, dtype: str) -> int:
        """The weights' size in this precision. For a hub model that is not yet here, this asks the hub."""
        return self._count() * (1 if self.quantize else DTYPE_BYTES[dtype])

    def check_room(self, placement: Placement, free_bytes: int, copies: int = 1) -> None:
        """Raise ``UnavailableError``, with the ways out, unless this many copies fit."""
        needed, checkpoint = copies * self.needed_bytes(placement.dtype), self.checkpoint
        if needed > free_bytes:
            offer = not self.quantize and isinstance(checkpoint, executor.Checkpoint) and checkpoint.family != MASKED_LM
            in_int8 = copies * self._count() if offer else None
            raise UnavailableError(placement.no_room(self.label, needed, free_bytes, self.quantize, in_int8))

    def _count(self) -> int:
        config = self.checkpoint.config
        unstated = "bfloat16" if config.get("model_type") == "llada" else "float32"
        stored = DTYPE_BYTES.get(str(config.get("dtype") or config.get("torch_dtype")), DTYPE_BYTES[unstated])
        with input_errors(UnavailableError):
            return self.checkpoint.weight_bytes // stored

    def load(self, placement: Placement) -> Any:
        checkpoint = self.checkpoint
        if download_bytes := checkpoint.download_bytes:
            log.warning("Downloading %s (%.2f GB) into the Hugging Face cache.", self.label, download_bytes / 1e9)
        if isinstance(checkpoint, TransformersCheckpoint):
            return checkpoint.load(placement)
        return executor.load(checkpoint, placement.device, placement.dtype, self.machine.compile, self.quantize)


MOST_KEPT = 4
LARGE_BYTES = 1e9


@dataclass(frozen=True, slots=True)
class CachedModel:
    name: Hashable  # the folder or the hub id
    version: Hashable  # its files as they were, and all else that went into loading them
    model: Any
    held_bytes: int


class ModelCache:
    """Holds one version of each model, and at most two large ones: enough for a planner and an executor."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, CachedModel] = {}  # the longest unused first
        self._lock = threading.Lock()

    @property
    def held_bytes(self) -> int:
        with self._lock:
            return sum(kept.held_bytes for kept in self._kept.values())

    def put(self, kept: CachedModel) -> None:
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
