"""A local model's files: what identifies them, how much memory they need, and how they load."""

from __future__ import annotations

import dataclasses
import logging
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import executor
from agents.models.local.causal import CausalCheckpoint, TransformersCheckpoint
from agents.models.local.diffusion_gemma import GemmaCheckpoint
from agents.models.machine import Machine
from agents.models.naming import Target
from agents.models.protocol import UnavailableError
from agents.models.trained import read_record
from executor.device import DTYPE_BYTES
from executor.network.architecture import MASKED_LM
from store import InputError

if TYPE_CHECKING:
    from executor import Checkpoint, Placement, Source

log = logging.getLogger(__name__)


@contextmanager
def input_errors(kind: type[InputError] = InputError) -> Iterator[None]:
    """Turn an ``executor.InputError`` into a ``store.InputError``, which is the kind that commands report."""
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
            if self._checkpoint is None:
                self._checkpoint = self._read_checkpoint()
            return self._checkpoint

    def _read_checkpoint(self) -> Checkpoint | TransformersCheckpoint:
        if self.target.kind == "diffusion":
            return executor.inspect(self.target.model)
        if self.target.kind == "diffusion-gemma":
            return GemmaCheckpoint(self.target.model, self.machine.trust_remote_code)
        return CausalCheckpoint(self.target.model, self.machine.trust_remote_code)

    @cached_property
    def trained_problems(self) -> frozenset[str]:
        """The keys of the problems that ``train`` taught it, if that command wrote its folder."""
        record = read_record(self.target.model) if self.target.in_folder else None
        return frozenset(record.problems if record else ())

    def identity(self) -> dict[str, Any]:
        """What it is about these files, and about our sampler, that can change a text."""
        checkpoint = self.checkpoint
        version = executor.SAMPLER_VERSION
        if isinstance(checkpoint, TransformersCheckpoint):
            version = checkpoint.sampler_version
        with input_errors():
            identity = {"model": self.label, **checkpoint.identity, "sampler_version": version}
        if self.quantize:
            identity["quantize"] = self.quantize
        return identity

    def prefer_commit(self, used: Callable[[str], Sequence[str]]) -> None:
        """Where several commits of a hub model are one model, take the first of those `used` for its repository."""
        source = self.checkpoint.source
        pinned = self.target.model.endswith(f"@{source.folder.name}")
        if pinned or not source.repo or getattr(self.checkpoint, "adapter", None):
            return
        commits = used(source.repo)
        if self.machine.trust_remote_code:  # its code may have changed where its weights have not
            commits = [commit for commit in commits if any(commit == same.folder.name for same in source.same_model())]
            if not commits:
                return
        commit = source.agreed_commit(commits)
        if commit is not None and commit != source.folder.name:
            self.target = dataclasses.replace(self.target, model=f"{source.repo}@{commit}")
            self._checkpoint = None

    @property
    def sources(self) -> list[Source]:
        """The model's files, and any adapter's."""
        sources = (self.checkpoint.source, getattr(self.checkpoint, "adapter", None))
        return list(dict.fromkeys(source for source in sources if source))

    def version(self, placement: Placement) -> Hashable:
        """Equal for two loads only if they would give the same model: the same files, loaded alike."""
        load_options = dataclasses.replace(self.machine, device="", dtype="", batch_size=None, deterministic=False)
        return self.target.kind, repr(self.checkpoint.identity), placement.dtype, self.quantize, load_options

    def pinned(self) -> Target:
        """A name for these very files, for a worker that looks them up later."""
        files = self.checkpoint.identity.get("adapter") or self.checkpoint.identity
        if "hub" not in files:
            return self.target
        return dataclasses.replace(self.target, model=f"{files['hub']}@{files['revision']}")

    def needed_bytes(self, dtype: str) -> int:
        """The weights' size in this precision. For a hub model that is not yet here, this asks the hub."""
        return self._parameter_count() * (1 if self.quantize else DTYPE_BYTES[dtype])

    def check_room(self, placement: Placement, free_bytes: int, copies: int = 1) -> None:
        """Raise ``UnavailableError``, with the ways out, unless this many copies fit."""
        needed, checkpoint = copies * self.needed_bytes(placement.dtype), self.checkpoint
        if needed > free_bytes:
            can_quantize = isinstance(checkpoint, executor.Checkpoint) and checkpoint.family != MASKED_LM
            in_int8 = copies * self._parameter_count() if can_quantize and not self.quantize else None
            raise UnavailableError(placement.no_room(self.label, needed, free_bytes, self.quantize, in_int8))

    def _parameter_count(self) -> int:
        config = self.checkpoint.config
        usual_dtype = "bfloat16" if config.get("model_type") == "llada" else "float32"
        stated_dtype = str(config.get("dtype") or config.get("torch_dtype"))
        bytes_each = DTYPE_BYTES.get(stated_dtype, DTYPE_BYTES[usual_dtype])
        with input_errors(UnavailableError):
            return self.checkpoint.weight_bytes // bytes_each

    def load(self, placement: Placement) -> Any:
        """Download the weights if need be, and put them on the device."""
        checkpoint = self.checkpoint
        if download_bytes := checkpoint.download_bytes:
            log.warning("Downloading %s (%.2f GB) into the Hugging Face cache.", self.label, download_bytes / 1e9)
        if isinstance(checkpoint, TransformersCheckpoint):
            return checkpoint.load(placement)
        return executor.load(checkpoint, placement.device, placement.dtype, self.machine.compile, self.quantize)
