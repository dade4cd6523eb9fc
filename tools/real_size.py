"""Write a random checkpoint of LLaDA-8B's true shapes and shards, load it, denoise, and report the peak memory.

    python -m tools.real_size [--device cpu] [--folder DIR]

It needs 16 GB of disk and about 17 GB of memory. The checkpoint is deleted afterwards. The exit status is 1 if the peak
is above 1.15 times the weights. Linux and macOS only.
"""

import argparse
import json
import multiprocessing
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

import torch
from safetensors.torch import save_file

from executor import Decoding, inspect, load
from executor.architecture import Config, parse_architecture
from executor.network import Network
from executor.source import INDEX

TEMPLATE = Path(__file__).resolve().parent.parent / "tests" / "data" / "tiny" / "llada"
SIZES = {
    "d_model": 4096,
    "n_layers": 32,
    "n_heads": 32,
    "n_kv_heads": 32,
    "mlp_hidden_size": 12288,
    "vocab_size": 126464,
    "embedding_size": 126464,
}
PUBLISHED_BYTES, SHARDS, LIMIT = 16_031_162_368, 6, 1.15


def write_checkpoint(folder: Path) -> None:
    """The small test checkpoint's config and tokenizer, at full size, with layers spread over the shards."""
    config = {**json.loads((TEMPLATE / "config.json").read_text()), **SIZES}
    (folder / "config.json").write_text(json.dumps(config))
    for file in TEMPLATE.glob("tokenizer*.json"):
        shutil.copy(file, folder)
    views = Network(parse_architecture(Config("real size", config)), torch.device("meta"), torch.bfloat16).tensors()
    assert sum(view.nbytes for view in views.values()) == PUBLISHED_BYTES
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
    (folder / INDEX).write_text(json.dumps({"metadata": {"total_size": PUBLISHED_BYTES}, "weight_map": weight_map}))


def measure(folder: Path, device: str, prompt_length: int, steps: int) -> float:
    """Inspect, load and denoise, printing each time. Gives the peak memory as a multiple of the weights."""
    started = time.perf_counter()
    checkpoint = inspect(folder)
    inspected = time.perf_counter()
    model = load(checkpoint, device, "bfloat16")
    loaded = time.perf_counter()
    (completion,) = model.generate([list(range(prompt_length))], Decoding(32, steps, 32, early_stop=False))
    assert model.vocabulary.mask_id not in completion.token_ids
    print(f"{model.placement.card}, {torch.get_num_threads()} threads, {checkpoint.weight_bytes:,} bytes of weights")
    print(f"inspect {inspected - started:.1f} s, load {loaded - inspected:.1f} s")
    print(f"{steps} steps on {prompt_length} + 32 tokens: {completion.seconds:.1f} s")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"peak resident memory {peak:,} bytes")
    if model.placement.kind == "cuda":
        peak = torch.cuda.max_memory_allocated()
        print(f"peak GPU memory {peak:,} bytes")
    return peak / PUBLISHED_BYTES


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--folder", type=Path, help="where the checkpoint is written; must be on a disk")
    parser.add_argument("--prompt-length", type=int, default=8)
    parser.add_argument("--steps", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        # Written by another process, so that the peak is that of loading and denoising alone.
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(write_checkpoint, (Path(folder),))
        ratio = measure(Path(folder), arguments.device, arguments.prompt_length, arguments.steps)
    print(f"peak / weights = {ratio:.3f} (limit {LIMIT})")
    return int(ratio > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
