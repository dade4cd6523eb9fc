"""Time a step of `train executor` beside dllm's network under peft, and compare their peak memory, on Linux.

    python -m tools.train_step DLLM_CLONE CHECKPOINT ROWS PROMPT_TOKENS CANVAS_TOKENS [--checkpointing]

Both sides get the same LLaDA weights, rows, masks, adapter and optimiser, in float32 on the CPU, with no dropout.
dllm's side is spared its trainer's loss over the unmasked positions, and its padding: every row has one length.
"""

import argparse
import importlib
import multiprocessing
import re
import sys
import time
from pathlib import Path
from random import Random
from statistics import median
from types import ModuleType
from typing import Any

import peft
import torch
from safetensors.torch import load_file

import executor
from executor.loading.files import read_json
from executor.training import Example, collate, load_trainable, masked_row, weighted_loss

SIDES = ("thinkfirst", "dllm")
TIMED_STEPS = 7
MATRICES = r"model\.transformer\.blocks\.\d+\.(q_proj|k_proj|v_proj|attn_out|ff_proj|up_proj|ff_out)"


def dllm_network(options: argparse.Namespace) -> torch.nn.Module:
    """Its model file alone is imported, as the package needs another version of transformers."""
    package = sys.modules["dllm_models"] = ModuleType("dllm_models")
    package.__path__ = [str(options.dllm / "dllm" / "pipelines" / "llada" / "models")]
    code = importlib.import_module("dllm_models.modeling_llada")
    config = code.LLaDAConfig(**read_json(options.checkpoint / "config.json"))
    config.use_cache = False
    config.attention_dropout = config.residual_dropout = config.embedding_dropout = 0.0
    sizes = code.create_model_config_from_pretrained_config(config)
    sizes.init_device = "cpu"
    network: Any = code.LLaDAModelLM(config, code.LLaDAModel(sizes, init_params=False))
    for shard in options.checkpoint.glob("*.safetensors"):
        network.load_state_dict(load_file(shard), strict=False)
    if options.checkpointing:
        network.model.set_activation_checkpointing(code.ActivationCheckpointingStrategy.whole_layer)
    assert isinstance(network, torch.nn.Module)
    return network


class Side:
    """One of the two networks, with an adapter and its optimiser."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.name, self.options = name, options
        if name == "dllm":
            base = dllm_network(options)
        else:
            checkpoint = executor.inspect(options.checkpoint)
            base = load_trainable(checkpoint, executor.resolve_device("cpu"), options.checkpointing)
        torch.manual_seed(0)
        self.network = peft.get_peft_model(base, peft.LoraConfig(r=16, lora_alpha=32, target_modules=MATRICES)).train()
        self.optimiser = torch.optim.AdamW([each for each in self.network.parameters() if each.requires_grad], 1e-4)

    def step(self, seed: int) -> tuple[float, float]:
        """The processor's seconds for one step, and its loss."""
        random, options = Random(seed), self.options
        rows = []
        for _ in range(options.rows):
            prompt, answer = (random.choices(range(5, 300), k=count) for count in (options.prompt, options.canvas))
            rows.append(masked_row(Example(prompt, answer), 4, False, random))
        batch = collate(rows)
        started = time.process_time()
        if self.name == "dllm":
            logits = self.network(input_ids=batch["ids"].view(len(rows), -1)).logits.flatten(0, 1)[batch["reads"]]
        else:
            logits = self.network(batch["ids"], batch["lengths"].tolist(), batch["reads"])
        loss: Any = weighted_loss(logits, batch["targets"], batch["weights"])
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return time.process_time() - started, loss.item()


def peak_megabytes(name: str, options: argparse.Namespace) -> int:
    """The process's peak over two steps, with the loading left out."""
    side = Side(name, options)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    for seed in range(2):
        side.step(seed)
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, kind in (("dllm", Path), ("checkpoint", Path), ("rows", int), ("prompt", int), ("canvas", int)):
        parser.add_argument(name, type=kind)
    parser.add_argument("--checkpointing", action="store_true")
    options = parser.parse_args()
    peaks = {}
    for name in SIDES:
        with multiprocessing.get_context("fork").Pool(1) as pool:
            peaks[name] = pool.apply(peak_megabytes, (name, options))
    ours, theirs = (Side(name, options) for name in SIDES)
    print(f"First loss: {ours.step(0)[1]:.5f} against {theirs.step(0)[1]:.5f}")
    ratios = []
    for seed in range(1, 1 + TIMED_STEPS):
        seconds = {side.name: side.step(seed)[0] for side in ((ours, theirs) if seed % 2 else (theirs, ours))}
        ratios.append(seconds["dllm"] / seconds["thinkfirst"])
    print(f"dllm takes {median(ratios):.2f} times as long ({min(ratios):.2f} to {max(ratios):.2f})")
    print(f"Peak memory: {peaks['thinkfirst']} MB against {peaks['dllm']} MB")


if __name__ == "__main__":
    main()
