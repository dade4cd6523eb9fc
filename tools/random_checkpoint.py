"""A checkpoint of random weights in LLaDA's format, with LLaDA-8B's shapes or its proportions."""

import json
import shutil
from pathlib import Path

import torch
from safetensors.torch import save_file

from executor.loading.source import INDEX
from executor.network.architecture import ConfigReader, parse_architecture
from executor.network.transformer import Network

TEMPLATE = Path(__file__).resolve().parent.parent / "tests" / "data" / "tiny" / "llada"
LAYERS, SHARDS = 32, 6
BY_WIDTH = {
    "d_model": 4096,
    "n_heads": 32,
    "n_kv_heads": 32,
    "mlp_hidden_size": 12288,
    "vocab_size": 126464,
    "embedding_size": 126464,
}


def write_checkpoint(folder: Path, narrower: int = 1) -> None:
    """The small test checkpoint's config and tokenizer, at the full width divided by `narrower`, in shards."""
    sizes = {key: size // narrower for key, size in BY_WIDTH.items()}
    config = {**json.loads((TEMPLATE / "config.json").read_text()), **sizes, "n_layers": LAYERS}
    (folder / "config.json").write_text(json.dumps(config))
    for file in TEMPLATE.glob("tokenizer*.json"):
        shutil.copy(file, folder)
    views = Network(parse_architecture(ConfigReader("random", config)), torch.device("meta"), torch.bfloat16).tensors()
    shards: list[list[str]] = [[] for _ in range(SHARDS)]
    for name in sorted(views, key=lambda name: -views[name].nbytes):
        min(shards, key=lambda names: sum(views[name].nbytes for name in names)).append(name)
    # Drawing 8 billion numbers would take minutes, so each matrix repeats one random stretch from its own offset.
    pool = (torch.randn(10_000_019, generator=torch.Generator().manual_seed(0)) * 0.01).bfloat16()

    def values(shape: torch.Size, offset: int) -> torch.Tensor:
        if len(shape) == 1:
            return torch.ones(shape, dtype=torch.bfloat16)
        return pool.roll(offset).repeat(shape.numel() // len(pool) + 1)[: shape.numel()].view(shape)

    weight_map: dict[str, str] = {}
    for number, names in enumerate(shards, 1):
        shard = f"model-{number:05}-of-{SHARDS:05}.safetensors"
        save_file(
            {name: values(views[name].shape, at) for at, name in enumerate(names, len(weight_map))}, folder / shard
        )
        weight_map |= dict.fromkeys(names, shard)
    (folder / INDEX).write_text(
        json.dumps({"metadata": {"total_size": sum(view.nbytes for view in views.values())}, "weight_map": weight_map})
    )
