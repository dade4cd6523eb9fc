"""Stock masked LMs (BERT, RoBERTa, ModernBERT), run by transformers under our denoising loop."""

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForMaskedLM

from executor.errors import InputError, first_line, is_out_of_memory
from executor.loading.adapter import Adapter
from executor.loading.checkpoint import Checkpoint
from executor.loading.files import UNWRAPPING, read_headers
from executor.loading.vocabulary import quiet_transformers
from executor.network.attention import without_cudnn
from executor.network.packing import Pass


class MaskedLM:
    """A `Backbone` around a transformers model. It pads its batches, and has no cache."""

    def __init__(self, checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> None:
        self.architecture = checkpoint.architecture
        self.device, self.dtype = device, dtype
        self._model = _load(checkpoint, dtype)
        if checkpoint.adapter:
            _merge(self._model, Adapter(checkpoint.adapter))
            self.architecture = replace(self.architecture, vocab_rows=len(self._model.get_input_embeddings().weight))
            checkpoint.check_rows(self.architecture.vocab_rows)
        self._model.to(device).eval().requires_grad_(False)

    def logits(self, batch: Pass) -> Tensor:
        """[R, vocab_rows] for `batch.reads`."""
        shape = (len(batch.every_token.key_counts), max(batch.every_token.key_counts))
        cells = batch.sequences * shape[1] + batch.positions  # padded on the right, so positions do not move
        ids = batch.ids.new_zeros(shape[0] * shape[1]).index_copy_(0, cells, batch.ids).view(shape)
        present = torch.arange(shape[1], device=self.device) < batch.every_token.on_device[2, :-1, None]

        def keep_reads(_module: object, _inputs: object, output: Any) -> None:
            # The head works on each position alone, so it need only see those that are read.
            output.last_hidden_state = output.last_hidden_state.flatten(0, 1)[cells[batch.reads]].unsqueeze(0)

        with self._model.base_model.register_forward_hook(keep_reads), without_cudnn(self.device):
            logits: Tensor = self._model(input_ids=ids, attention_mask=present.long()).logits
        return logits[0]

    def attention_maps(
        self,
        ids: Sequence[int],
        layers: Collection[int],
        visit: Callable[[int, Tensor], None],
        settled: int = 0,
        stride: int = 1,
    ) -> None:
        """Call `visit(layer, weights)` with the [heads, queries, keys] map of each of `layers` in turn."""

        def report(layer: int, _module: object, _inputs: object, output: tuple[Tensor, Tensor]) -> None:
            visit(layer, output[1][0].float())

        kinds = ("SelfAttention", "ModernBertAttention")
        modules = [module for module in self._model.modules() if type(module).__name__.endswith(kinds)]
        with ExitStack() as undo:
            undo.callback(self._model.set_attn_implementation, self._model.config._attn_implementation)
            self._model.set_attn_implementation("eager")  # the fused kernels give no weights
            for layer in layers:
                undo.enter_context(modules[layer].register_forward_hook(partial(report, layer)))
            self._model.base_model(input_ids=torch.tensor([list(ids)], device=self.device))


def _load(checkpoint: Checkpoint, dtype: torch.dtype) -> Any:
    source = checkpoint.source
    folder = source.fetch_weights()
    read_headers(folder / file for file in source.model_files)
    if source.is_adapter:  # transformers would apply it a second time
        raise InputError(f"{source.name} holds both a masked LM and an adapter: move the adapter to its own folder.")
    try:
        with quiet_transformers():
            model, report = AutoModelForMaskedLM.from_pretrained(
                folder,
                dtype=dtype,
                trust_remote_code=False,
                use_safetensors=True,
                key_mapping=UNWRAPPING,
                output_loading_info=True,
            )
    except Exception as error:  # transformers and safetensors share no base class for a bad checkpoint
        if is_out_of_memory(error):
            raise
        raise InputError(f"{source.name} cannot be loaded ({first_line(error)}): download or save it again.") from error
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"{source.name} lacks {len(missing)} tensors, such as {missing[0]}, which would be left random: "
            "use a checkpoint that has its masked-LM head."
        )
    return model


def _merge(model: Any, adapter: Adapter) -> None:
    tables = (model.get_input_embeddings(), model.get_output_embeddings())
    if rows := adapter.vocab_rows(*(f"{name}.weight" for name, module in model.named_modules() if module in tables)):
        with quiet_transformers(), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # new rows are drawn close around the mean of the others
            model.resize_token_embeddings(rows)
    weights = dict(model.named_parameters(remove_duplicate=False))
    adapter.check(weights)
    for name, weight in weights.items():
        if adapter.changes(name):  # a new parameter, so that a weight tied to this one stays as it was
            owner, _, attribute = name.rpartition(".")
            merged = adapter.merge(name, weight.detach()).to(weight.dtype)
            setattr(model.get_submodule(owner), attribute, torch.nn.Parameter(merged))
