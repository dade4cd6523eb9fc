"""Write a random checkpoint of LLaDA-8B's true shapes and shards, load it, denoise, and report the peak memory.

    python -m tools.real_size [--device cpu] [--quantize int8] [--folder DIR | --checkpoint DIR]

It needs 16 GB of disk and about 17 GB of memory, or 9 GB in int8. The exit status is 1 if the peak is above 1.15 times
the weights as they are held. Linux and macOS only.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from pathlib import Path

import torch

from executor import Decoding, inspect, load
from executor.device import QUANTIZATIONS
from executor.loading.weights import held_bytes
from tools.random_checkpoint import write_checkpoint

PUBLISHED_BYTES, LIMIT = 16_031_162_368, 1.15


def measure(folder: Path, device: str, quantize: str | None, prompt_length: int, steps: int) -> float:
    """Inspect, load and denoise, printing each time. Gives the peak memory as a multiple of the weights."""
    started = time.perf_counter()
    checkpoint = inspect(folder)
    assert 0 <= checkpoint.weight_bytes - PUBLISHED_BYTES < 1e5  # the files' headers
    inspected = time.perf_counter()
    model = load(checkpoint, device, "bfloat16", quantize=quantize)
    held = held_bytes(checkpoint.architecture, "bfloat16", quantize)
    loaded = time.perf_counter()
    (completion,) = model.generate([list(range(prompt_length))], Decoding(32, steps, 32, early_stop=False))
    assert model.vocabulary.mask_id not in completion.token_ids
    print(f"{model.placement.card}, {torch.get_num_threads()} threads, {held:,} bytes of weights")
    print(f"inspect {inspected - started:.1f} s, load {loaded - inspected:.1f} s")
    print(f"{steps} steps on {prompt_length} + 32 tokens: {completion.seconds:.1f} s")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"peak resident memory {peak:,} bytes")
    if model.placement.kind == "cuda":
        peak = torch.cuda.max_memory_allocated()
        print(f"peak GPU memory {peak:,} bytes")
    return peak / held


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--quantize", choices=QUANTIZATIONS)
    parser.add_argument("--folder", type=Path, help="where the checkpoint is written, and deleted; must be on a disk")
    parser.add_argument("--checkpoint", type=Path, help="a checkpoint of this size that exists already")
    parser.add_argument("--prompt-length", type=int, default=8)
    parser.add_argument("--steps", type=int, default=2)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        if not arguments.checkpoint:
            # Written by another process, so that the peak is that of loading and denoising alone.
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pool.apply(write_checkpoint, (Path(folder),))
        checkpoint = arguments.checkpoint or Path(folder)
        ratio = measure(checkpoint, arguments.device, arguments.quantize, arguments.prompt_length, arguments.steps)
    print(f"peak / weights = {ratio:.3f} (limit {LIMIT})")
    return 1 if ratio > LIMIT else 0


if __name__ == "__main__":
    sys.exit(main())
