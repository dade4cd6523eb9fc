"""What a diffusion checkpoint is and whether it can run, learnt from its small files alone."""

import os
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from executor.canvas import Canvas, check_canvas, check_guided
from executor.decoding import Decoding
from executor.errors import InputError
from executor.loading.files import read_json
from executor.loading.source import ADAPTER_CONFIG, Source, locate
from executor.loading.vocabulary import Vocabulary, has_tokenizer, load_tokenizer, read_vocabulary
from executor.network.architecture import (
    Architecture,
    ConfigReader,
    check_fits,
    parse_architecture,
    settle,
)
from executor.network.families import FAMILIES, MODEL_TYPES, block_length_in, look_alike

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_MINI = Path(__file__).resolve().parents[2] / "agents" / "models" / "bundled" / "mini"
# LoRA variants whose effect is not a change to existing weights that the adapter's file holds in full.
_UNMERGEABLE = (
    "alora_invocation_tokens",
    "arrow_config",
    "fan_in_fan_out",
    "layer_replication",
    "lora_bias",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_qalora",
)
_BASE_ALTERING_INITS = ("pissa", "olora", "corda", "loftq", "lora_ga")


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint that can be run. Its weights are neither loaded nor downloaded."""

    name: str
    identity: dict[str, Any]
    source: Source
    adapter: Source | None
    architecture: Architecture
    config: dict[str, Any]

    @property
    def family(self) -> str:
        """One of "llada", "dream", "qwen3-mdlm", "llada2", "llada2.2", "sdar", "nemotron" and "masked-lm"."""
        return self.architecture.family

    @property
    def context(self) -> int:
        """The most tokens of a prompt and its completion together."""
        return self.architecture.context

    @property
    def weight_bytes(self) -> int:
        """The size of the weights as stored."""
        return sum(source.weight_bytes for source in self._sources)

    @property
    def download_bytes(self) -> int:
        """What loading would download."""
        return sum(source.download_bytes for source in self._sources)

    @property
    def chat_template_kwargs(self) -> dict[str, Any]:
        """The arguments that the checkpoint's authors render their chat template with."""
        return dict(FAMILIES[self.family].template_kwargs)

    def tokenizer(self) -> "PreTrainedTokenizerBase":
        """The checkpoint's tokenizer, loaded once and without the checkpoint's own code."""
        return self._tokenizer

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """The mask and end token ids."""
        # An adapter may bring a larger embedding, which shows only in its weights.
        rows = max(self.architecture.vocab_rows, len(self.tokenizer()) if self.adapter else 0)
        return read_vocabulary(self.name, self.config, self.tokenizer(), rows)

    def check_rows(self, rows: int) -> None:
        """Raise `InputError` unless an embedding of this many rows holds every token."""
        read_vocabulary(self.name, self.config, self.tokenizer(), rows)

    def settle(self, decoding: Decoding) -> Decoding:
        """The settings with a block family's sampler filled in. Raises `InputError` for any that it cannot honour."""
        return settle(self.name, self.architecture, decoding)

    def check(
        self, prompt_length: int, decoding: Decoding, canvas: Canvas = (), guided: tuple[int, int] | None = None
    ) -> None:
        """Raise `InputError` unless a prompt of this length can be completed with these settings, from this canvas."""
        check_fits(self.name, self.architecture, prompt_length, decoding)
        check_guided(self.name, guided, prompt_length, self.settle(decoding))
        if len(canvas) > 0:  # only then is the tokenizer needed
            check_canvas(self.name, canvas, self.vocabulary, self.settle(decoding))

    @property
    def _sources(self) -> list[Source]:
        return [self.source, self.adapter] if self.adapter and self.adapter is not self.source else [self.source]

    @cached_property
    def _tokenizer(self) -> "PreTrainedTokenizerBase":
        return load_tokenizer(self._tokenizer_source.name, self._tokenizer_source.folder)

    @property
    def _tokenizer_source(self) -> Source:
        return self.adapter if self.adapter and has_tokenizer(self.adapter.folder) else self.source


def inspect(name_or_folder: str | os.PathLike[str]) -> Checkpoint:
    """Read a checkpoint's or a LoRA adapter's small files, and refuse what could not be run correctly.

    The name is a folder, a hub id, or "mini" for the bundled model.
    """
    is_mini = name_or_folder == "mini" and not Path("mini", "config.json").is_file()
    given = Source("mini", _MINI) if is_mini else locate(name_or_folder)
    adapter = given if given.is_adapter else None
    source = base_of(given) if adapter else given
    values = read_json(source.folder / "config.json")
    config = ConfigReader(source.name, values)
    # Some checkpoints say what they are only in their names.
    names = [str(each.folder) for each in (adapter, source) if each] + [source.name, str(values.get("_name_or_path"))]
    _refuse_unsupported(config, source, names)
    architecture = parse_architecture(config)
    if architecture.family == "sdar" and "block_size" not in config.values:
        architecture = replace(architecture, block_length=block_length_in(names) or architecture.block_length)
    return Checkpoint(
        name=given.name,
        identity={**source.identity, "adapter": adapter.identity} if adapter else source.identity,
        source=source,
        adapter=adapter,
        architecture=architecture,
        config=values,
    )


def _refuse_unsupported(config: ConfigReader, source: Source, names: list[str]) -> None:
    model_type = str(config.values.get("model_type"))
    if known := look_alike(config.values, names):
        raise InputError(f"{source.name} cannot be run here. It is {known}.")
    if model_type not in MODEL_TYPES:
        raise InputError(
            f"{source.name} has model_type {model_type!r}, which is not a supported diffusion checkpoint "
            f"({', '.join(MODEL_TYPES)}). Name an autoregressive model as hf:{source.name}."
        )
    if config.values.get("quantization_config") or config.values.get("quantization"):
        raise InputError(f"{source.name} is quantised, which is not supported: use the original weights.")


def base_of(adapter: Source, also_merged: Collection[str] = ()) -> Source:
    """The whole model that a LoRA adapter changes. `also_merged` names variants that the caller can merge."""
    settings = read_json(adapter.folder / ADAPTER_CONFIG)
    unsupported = [key for key in _UNMERGEABLE if settings.get(key) and key not in also_merged]
    if settings.get("peft_type") != "LORA":
        unsupported.append("peft_type")
    if str(settings.get("init_lora_weights")).lower().startswith(_BASE_ALTERING_INITS):
        unsupported.append("init_lora_weights")
    if unsupported:
        raise InputError(
            f"The adapter {adapter.name} has {unsupported[0]}={settings.get(unsupported[0])!r}, and only plain LoRA, "
            "rsLoRA and DoRA are merged here: merge it with peft, save the model and name that folder."
        )
    if adapter.model_files:
        return adapter
    base = settings.get("base_model_name_or_path")
    way_out = f"set base_model_name_or_path in {adapter.folder / ADAPTER_CONFIG}"
    if not isinstance(base, str) or not base:
        raise InputError(f"The adapter {adapter.name} names no base model: {way_out}.")
    beside = adapter.folder / base
    if (beside / "config.json").is_file():
        base = str(beside)
    elif Path(base).parent.parts[-3:] == _MINI.parent.parts[-3:]:  # a bundled model, of another installation
        base = str(_MINI.parent / Path(base).name)
    elif settings.get("revision") and "@" not in base and not Path(base).is_dir():
        base = f"{base}@{settings['revision']}"
    try:
        source = locate(base)
    except InputError as error:
        raise InputError(f"The base of the adapter {adapter.name} cannot be used ({way_out}): {error}") from error
    if source.is_adapter:
        raise InputError(f"The base of the adapter {adapter.name} is itself an adapter: {way_out} to a whole model.")
    return source
