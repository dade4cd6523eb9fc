"""An autoregressive checkpoint and its decoding loop, shaped like ``executor``'s so that one worker runs both."""

from __future__ import annotations

import inspect
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from agents.models.naming import GEMMA_TYPE
from agents.models.protocol import Sampling
from executor import Completion, InputError, Job, Placement, Source, is_out_of_memory, locate
from executor.errors import first_line
from executor.loading.checkpoint import base_of
from executor.loading.files import UNWRAPPING, fingerprint, read_headers, read_json
from executor.loading.source import ADAPTER_FILE
from executor.loading.vocabulary import has_tokenizer, load_tokenizer, quiet_transformers
from executor.network.families import OWN_TYPES, look_alike

if TYPE_CHECKING:
    import torch

SAMPLER_VERSION = 1  # raised whenever the same weights, prompt, settings and seed could give other tokens
_CAUSAL_ENDINGS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_CONTEXT_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length")
_END_OF_TURN = ("<|eot_id|>", "<|im_end|>", "<end_of_turn>")
_CACHE_NAMES = ("cache", "past_key_values")  # transformers renamed the argument
_MAX_BATCH = 64
_MERGED_BY_PEFT = ("fan_in_fan_out", "target_parameters")  # LoRA on GPT-2's matrices, and on stacked experts


class TransformersCheckpoint(ABC):
    """A model that ``transformers`` runs, known from its small files."""

    sampler_version: int
    takes_adapters = False

    def __init__(self, name: str, trust_remote_code: bool) -> None:
        self.name = name
        self.trust_remote_code = trust_remote_code
        given = locate(name)
        self.adapter: Source | None = given if given.is_adapter else None
        self.source: Source = base_of(given, also_merged=_MERGED_BY_PEFT) if self.adapter else given
        if self.adapter and (self.adapter is self.source or not self.takes_adapters):
            raise InputError(f"{name} is a PEFT adapter. Merge it with peft, save the model, and name that folder.")
        self.config = read_json(self.source.folder / "config.json")
        self._refuse_unsupported()
        sizes = {**self.config, **(self.config.get("text_config") or {})}
        self.context: int = next((sizes[key] for key in _CONTEXT_KEYS if type(sizes.get(key)) is int), sys.maxsize)
        self.identity = self.source.identity
        if self.code_files:
            self.identity = {**self.identity, "code": fingerprint(self.code_files)}
        if self.adapter:
            self.identity = {**self.identity, "adapter": self.adapter.identity}
        self.chat_template_kwargs = {"enable_thinking": False}  # thinking would be paid out of the plan's budget

    @property
    def code_files(self) -> list[Path]:
        """A folder's own code, if it may be run. A hub model's commit already covers its code."""
        return sorted(self.source.folder.glob("*.py")) if self.trust_remote_code and not self.source.repo else []

    @property
    def weight_bytes(self) -> int:
        return self.source.weight_bytes

    @property
    def download_bytes(self) -> int:
        return self.source.download_bytes

    def tokenizer(self) -> Any:
        return self._tokenizer

    @abstractmethod
    def load(self, placement: Placement) -> Any:
        """Download the weights if need be, and put them on the device."""

    @abstractmethod
    def _refuse_unsupported(self) -> None:
        """Raise ``InputError`` if the config is that of another kind of model."""

    def _network(self, loader_name: str, placement: Placement) -> Any:
        import torch
        import transformers

        folder = self.source.fetch_weights()
        options = {"dtype": getattr(torch, placement.dtype), "output_loading_info": True}
        stored = read_headers(folder / name for name in self.source.model_files)
        if any(name != tensor.name for name, tensor in stored.items()):
            options["key_mapping"] = UNWRAPPING
        try:
            with quiet_transformers():
                loader = getattr(transformers, loader_name)
                network, report = self._pretrained(loader, **options)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            raise InputError(f"transformers cannot load {self.name}: {first_line(error)}.") from error
        if report["missing_keys"]:  # transformers would fill them with random numbers
            raise InputError(f"{self.name} lacks the tensor {min(report['missing_keys'])}. Download or copy it again.")
        return network.to(placement.device).eval()

    @cached_property
    def _tokenizer(self) -> Any:
        if self.adapter and has_tokenizer(self.adapter.folder):
            return load_tokenizer(self.name, self.adapter.folder)
        if not self.trust_remote_code:
            return load_tokenizer(self.name, self.source.folder)
        from transformers import AutoTokenizer

        with quiet_transformers():
            return self._pretrained(AutoTokenizer)

    def _pretrained(self, loader: Any, **options: Any) -> Any:
        if self.trust_remote_code and self.source.repo:  # the code is not among the files that we fetch
            revision = self.source.folder.name
            return loader.from_pretrained(self.source.repo, revision=revision, trust_remote_code=True, **options)
        return loader.from_pretrained(self.source.folder, trust_remote_code=self.trust_remote_code, **options)


class CausalCheckpoint(TransformersCheckpoint):
    """A decoder-only language model."""

    sampler_version = SAMPLER_VERSION
    takes_adapters = True

    def load(self, placement: Placement) -> CausalModel:
        return CausalModel(self.load_network(placement), self.tokenizer(), placement)

    def load_network(self, placement: Placement) -> Any:
        """The model as transformers has it, with any adapter merged in."""
        if self.adapter and not find_spec("peft"):
            raise InputError(f'{self.name} is an adapter: run pip install peft, or in a clone pip install ".[train]"')
        network = self._network("AutoModelForCausalLM", placement)
        return _merged(network, self.adapter) if self.adapter else network

    def sizes(self) -> tuple[int, int, int, int]:
        """Its layers, its width, the width of its MLP, and its vocabulary."""
        from transformers import AutoConfig

        with quiet_transformers():
            config = self._pretrained(AutoConfig).get_text_config()
        mlp_width = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
        return config.num_hidden_layers, config.hidden_size, mlp_width, config.vocab_size

    def _refuse_unsupported(self) -> None:
        model_type, classes = str(self.config.get("model_type")), self.config.get("architectures") or ["ForCausalLM"]
        if model_type == GEMMA_TYPE:
            raise InputError(f"{self.name} is not autoregressive. Name it diffusion-gemma:{self.name}.")
        if known := look_alike(self.config, [str(self.source.folder)]):
            raise InputError(f"{self.name} is not autoregressive. It is {known}.")
        if model_type in OWN_TYPES or any(str(name).endswith("ForMaskedLM") for name in classes):
            raise InputError(f"{self.name} is not autoregressive. Name it without hf: to run it by diffusion.")
        if self.config.get("is_encoder_decoder") or not any(str(name).endswith(_CAUSAL_ENDINGS) for name in classes):
            raise InputError(f"{self.name} is a {classes[0]}. Name a decoder-only language model after hf:.")
        if "auto_map" in self.config and not self.trust_remote_code:
            from transformers import CONFIG_MAPPING

            if model_type not in CONFIG_MAPPING:
                raise InputError(f"{self.name} needs its own code to run. If you trust it, pass --trust-remote-code.")


def _merged(network: Any, adapter: Source) -> Any:
    """The network with a LoRA adapter added to its weights. Every tensor must find its place."""
    import peft
    from safetensors.torch import load_file

    folder = adapter.fetch_weights()
    try:
        config = peft.LoraConfig.from_pretrained(str(folder))
        config.base_model_name_or_path = None  # or peft warns that the base has another name here
        adapted = peft.get_peft_model(network, config)
        report = peft.set_peft_model_state_dict(adapted, load_file(folder / ADAPTER_FILE))
    except Exception as error:
        if is_out_of_memory(error):
            raise
        raise InputError(f"The adapter {adapter.name} does not fit its base: {first_line(error)}") from error
    if misfits := [*report.unexpected_keys, *(name for name in report.missing_keys if ".lora_" in name)]:
        raise InputError(f"The adapter {adapter.name} does not fit its base: only one of them has {misfits[0]}.")
    return adapted.merge_and_unload().eval()


def reply_end_id(name: str, tokenizer: Any) -> int:
    """The token that a reply should end with: the chat template's end of a turn, or else the end of text."""
    added = {str(token): index for index, token in tokenizer.added_tokens_decoder.items()}
    in_template = [added[token] for token in _END_OF_TURN if token in added and token in str(tokenizer.chat_template)]
    end_id: int | None = in_template[0] if in_template else tokenizer.eos_token_id
    if end_id is None:
        raise InputError(f"{name} has no end token, so it could not learn to stop. Set eos_token in its tokenizer.")
    return end_id


def end_ids(network: Any, tokenizer: Any) -> set[int]:
    """The tokens that end a reply."""
    stated = network.generation_config.eos_token_id
    added = {str(token): index for index, token in tokenizer.added_tokens_decoder.items()}
    found = {tokenizer.eos_token_id, *(stated if isinstance(stated, list) else [stated])}
    return (found | {added[token] for token in _END_OF_TURN if token in added}) - {None}


@dataclass(slots=True)
class _Sequence:
    """One job in a batch, and the tokens written for it so far."""

    job: Job
    generator: torch.Generator
    token_ids: list[int]
    seconds: float = 0.0


class CausalModel:
    """Plain temperature sampling. The checkpoint's own top-k, top-p and penalties are never applied."""

    def __init__(self, network: Any, tokenizer: Any, placement: Placement) -> None:
        import torch

        self._network, self._tokenizer, self._placement = network, tokenizer, placement
        self._arguments = inspect.signature(network.forward).parameters
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._arguments), "")
        self._end_ids = end_ids(network, tokenizer)
        self._vocabulary_size = len(tokenizer)
        # The sizes from which a completion's FLOPs and a batch's memory are worked out.
        config, head = network.config.get_text_config(), network.get_output_embeddings().weight
        embeddings = [module.weight for module in network.modules() if isinstance(module, torch.nn.Embedding)]
        not_body = {id(weight) for weight in [head, *embeddings]}
        matrices = [weight for weight in network.parameters() if weight.ndim > 1]
        self._body_weights = sum(weight.numel() for weight in matrices if id(weight) not in not_body)
        self._head_weights: int = head.numel()
        heads = getattr(config, "num_attention_heads", 0)
        self._width: int = config.hidden_size
        self._layers: int = config.num_hidden_layers
        self._attention_width: int = 0  # for a model without attention
        if heads:
            self._attention_width = heads * (getattr(config, "head_dim", None) or self._width // heads)

    def _fit_batch_size(self, prompt_length: int, sampling: Sampling) -> int:
        """Rows whose keys, values and first-pass activations fit in half of the free memory."""
        numbers = (prompt_length + sampling.max_tokens) * (2 * self._layers + 16) * self._width
        row_bytes = numbers * self._network.dtype.itemsize + 16 * self._vocabulary_size
        return int(max(1, min(_MAX_BATCH, self._placement.free_bytes // 2 // row_bytes)))

    def stream(
        self,
        take: Callable[[int], Sequence[Job]],
        sampling: Sampling,
        *,
        batch_size: int | None,
        should_stop: Callable[[], bool],
    ) -> Iterator[tuple[Job, Completion]]:
        """Complete one batch after another, until ``take`` gives no job. A row leaves its batch when it ends."""
        while not should_stop() and (jobs := take(batch_size or _MAX_BATCH)):
            size = batch_size or self._fit_batch_size(max(len(job.prompt_ids) for job in jobs), sampling)
            for first in range(0, len(jobs), size):
                yield from self._run(jobs[first : first + size], sampling, should_stop)

    def _run(
        self, jobs: Sequence[Job], sampling: Sampling, should_stop: Callable[[], bool]
    ) -> Iterator[tuple[Job, Completion]]:
        import torch

        from executor.network.attention import without_cudnn

        device = self._placement.device
        draws_on = device if self._placement.kind == "cuda" else "cpu"
        rows = [_Sequence(job, torch.Generator(draws_on).manual_seed(job.seed or 0), []) for job in jobs]
        longest = max(len(job.prompt_ids) for job in jobs)
        padded = torch.tensor([[-1] * (longest - len(job.prompt_ids)) + list(job.prompt_ids) for job in jobs])
        ids = padded.clamp(min=0).to(device)  # [rows, length], padded on the left
        mask = (padded >= 0).long().to(device)
        cache = None
        while rows and not should_stop():
            started = time.perf_counter()
            with torch.inference_mode(), without_cudnn(ids.device):
                logits, cache = self._forward(ids, mask, cache)
                chosen = self._choose(logits, rows, sampling.temperature)
            unfinished = []
            tokens = chosen.tolist()
            share_s = (time.perf_counter() - started) / len(rows)
            for index, (row, token) in enumerate(zip(rows, tokens, strict=True)):
                row.token_ids.append(token)
                row.seconds += share_s
                if token in self._end_ids or len(row.token_ids) == sampling.max_tokens:
                    yield row.job, self._completion(row, len(jobs))
                else:
                    unfinished.append(index)
            ids = torch.cat([ids, chosen[:, None]], 1)
            mask = torch.nn.functional.pad(mask, (0, 1), value=1)
            if 0 < len(unfinished) < len(rows):
                staying = torch.tensor(unfinished, device=device)
                ids, mask = ids[staying], mask[staying]
                if cache is not None:
                    cache.reorder_cache(staying)
            rows = [rows[index] for index in unfinished]

    def _forward(self, ids: torch.Tensor, mask: torch.Tensor, cache: Any) -> tuple[torch.Tensor, Any]:
        """The next token's logits, [rows, vocabulary]. A model that returns no cache is given the whole text."""
        new = slice(None) if cache is None else slice(-1, None)
        optional = {"position_ids": (mask.cumsum(1) - 1).clamp(min=0)[:, new], "logits_to_keep": 1}
        optional |= {self._cache_name: cache, "use_cache": bool(self._cache_name)}
        taken = {name: value for name, value in optional.items() if name in self._arguments}
        output = self._network(input_ids=ids[:, new], attention_mask=mask, **taken)
        return output.logits[:, -1, : self._vocabulary_size].float(), output.get(self._cache_name)

    def _choose(self, logits: torch.Tensor, rows: Sequence[_Sequence], temperature: float | None) -> torch.Tensor:
        """Gumbel-max sampling, with each row's noise from its own generator so that its neighbours do not matter."""
        import torch

        if temperature == 0:
            return logits.argmax(-1)
        size = logits.shape[1]
        generators = [row.generator for row in rows]
        draws = [torch.rand(size, generator=each, device=each.device, dtype=torch.float64) for each in generators]
        noise = -(-torch.stack(draws).log()).log()
        return (logits + (temperature or 1.0) * noise.float().to(logits.device)).argmax(-1)

    def _completion(self, row: _Sequence, batch_size: int) -> Completion:
        passes, ended = len(row.token_ids), row.token_ids[-1] in self._end_ids
        written = row.token_ids[:-1] if ended else row.token_ids
        processed = len(row.job.prompt_ids) + passes - 1
        attention = 2 * self._layers * self._attention_width * processed * (processed + 1)  # each token sees its past
        return Completion(
            text=self._tokenizer.decode(written, skip_special_tokens=True, clean_up_tokenization_spaces=False),
            token_ids=row.token_ids,
            commit_steps=list(range(passes)),
            forward_passes=passes,
            output_tokens=len(written),
            ended=ended,
            tokens_processed=processed,
            flops=2 * self._body_weights * processed + 2 * self._head_weights * passes + attention,
            batch_size=batch_size,
            seconds=row.seconds,
        )
