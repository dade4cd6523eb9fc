"""Filling a network from safetensors files, one tensor at a time, with any LoRA adapter merged in on the way."""

from collections.abc import Mapping
from dataclasses import replace

import torch

from executor.adapter import Adapter, with_rows
from executor.architecture import Architecture
from executor.checkpoint import Checkpoint
from executor.errors import InputError
from executor.files import read_headers, read_tensor
from executor.network import Network


def load_network(checkpoint: Checkpoint, device: torch.device, dtype: torch.dtype) -> Network:
    """The checkpoint's network on the device. The host holds one stored tensor at a time."""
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
    network = Network(architecture, device, dtype)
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
