"""Filling a network from safetensors files, one tensor at a time, with any LoRA adapter merged in on the way."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from executor.device import Placement, check_quantize
from executor.errors import InputError
from executor.loading.adapter import Adapter, with_rows
from executor.loading.checkpoint import Checkpoint
from executor.loading.files import read_headers, read_tensor
from executor.network.architecture import MASKED_LM, Architecture
from executor.network.attention import check_kernels
from executor.network.transformer import Backbone, Network


def load_backbone(checkpoint: Checkpoint, placement: Placement, compile: bool, quantize: str | None) -> Backbone:
    """The checkpoint's network on the device, ready to run."""
    if checkpoint.family == MASKED_LM:
        if compile or quantize:
            option = "compile" if compile else "quantize"
            raise InputError(f"{option} is not available for {checkpoint.name}, a stock masked LM: leave it off.")
        from executor.loading.masked_lm import MaskedLM

        return MaskedLM(checkpoint, torch.device(placement.device), getattr(torch, placement.dtype))
    prepare_device(checkpoint.name, checkpoint.architecture, placement, compile, quantize)
    network = _read_network(checkpoint, torch.device(placement.device), getattr(torch, placement.dtype), quantize)
    if compile:
        network.compile()
    return network


def prepare_device(name: str, arch: Architecture, placement: Placement, compile: bool, quantize: str | None) -> None:
    """Refuse before the download what the system would kill halfway through loading, and try the card's kernels."""
    check_quantize(quantize)
    if compile:
        placement.check_compile()
    needed, free = held_bytes(arch, placement.dtype, quantize), placement.free_bytes
    if needed > free:
        in_int8 = None if quantize else held_bytes(arch, placement.dtype, "int8")
        raise InputError(placement.no_room(name, needed, free, quantize, in_int8))
    if placement.kind != "cpu":
        check_kernels(
            arch.heads, arch.kv_heads, arch.head_width, torch.device(placement.device), getattr(torch, placement.dtype)
        )


def held_bytes(architecture: Architecture, dtype: str, quantize: str | None) -> int:
    """The memory that a network's weights take."""
    views = Network(architecture, torch.device("meta"), getattr(torch, dtype), quantize).tensors()
    return sum(view.nbytes for view in views.values())


def _read_network(checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype, quantize: str | None) -> Network:
    """Read the weights. The host holds one stored tensor at a time, and an adapter is merged before any rounding."""
    folder = checkpoint.source.fetch_weights()
    stored = read_headers(folder / file for file in checkpoint.source.model_files)
    architecture = checkpoint.architecture
    check_tensors(checkpoint.name, architecture, {name: tensor.shape for name, tensor in stored.items()})
    adapter = Adapter(checkpoint.adapter) if checkpoint.adapter else None
    embedding, head = architecture.tensor_name("embedding"), architecture.tensor_name("head")
    if architecture.tied_head and adapter and (adapter.changes(embedding) or adapter.changes(head)):
        architecture = replace(architecture, tied_head=False)  # the adapter changes each of the two on its own
        stored[head] = stored[embedding]
    if adapter and (rows := adapter.vocab_rows(embedding, head)):
        architecture = replace(architecture, vocab_rows=rows)
    checkpoint.check_rows(architecture.vocab_rows)
    network = Network(architecture, device, dtype, quantize)
    views = network.tensors()
    if adapter:
        adapter.check(views)
    # Largest first: the stored copy of the embedding is gone before most of the network's memory is touched.
    for name in sorted(views, key=lambda name: -views[name].nbytes):
        weight = read_tensor(stored[name])
        if name in (embedding, head):
            weight = with_rows(weight, architecture.vocab_rows)
        views[name].copy_(adapter.merge(name, weight) if adapter and adapter.changes(name) else weight)
        del weight
    return network


def check_tensors(name: str, architecture: Architecture, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Raise `InputError` if a tensor is missing, left over or of another shape than the config says."""
    expected = Network(architecture, torch.device("meta"), torch.float32).tensors()
    way_out = "its weights and config.json do not belong together, so download or save it again"
    if missing := sorted(expected.keys() - shapes.keys()):
        raise InputError(f"{name} lacks {len(missing)} tensors, such as {missing[0]}: {way_out}.")
    # A tied head may be stored as a second copy of the embedding.
    if extra := sorted(shapes.keys() - expected.keys() - {architecture.tensor_name("head")}):
        raise InputError(
            f"{name} has {len(extra)} tensors with no place in its network, such as {extra[0]}: {way_out}."
        )
    for tensor, view in expected.items():
        if shapes[tensor] != view.shape:
            raise InputError(f"{name} stores {tensor} as {list(shapes[tensor])}, not {list(view.shape)}: {way_out}.")
