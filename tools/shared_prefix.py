"""Time a block family with and without the opening that its prompts share, in turns, on one thread.

    python -m tools.shared_prefix

The 16 prompts share 800 tokens, about five GSM8K shots, and have 60 of their own. The canvas has 64. The weights are
random, with SDAR-8B's proportions at width 1,024, and 4 layers. The times are processor times, in float32.
"""

from unittest.mock import patch

import torch

from executor import resolve_device
from executor.checks.benchmark import Workload, random_model
from executor.network.architecture import Architecture
from executor.reuse import SharedPrefixes
from tools.peers import take_turns

SDAR = Architecture("sdar", 1024, 4, 8, 2, 128, mlp_width=3072, vocab_rows=4224, context=4096, qk_norm=True)
SHARED = 800


def main() -> None:
    torch.set_num_threads(1)
    model = random_model(resolve_device("cpu", "float32"), SDAR)
    workload = Workload(16, SHARED + 60, SHARED + 60, gen_length=64, steps=None, block_length=4, sampler="sdar")
    drawn = workload.prompt_ids(model.vocabulary)
    prompts = [drawn[0][:SHARED] + prompt[SHARED:] for prompt in drawn]
    tokens = {}

    def generate(name: str) -> None:
        tokens[name] = [each.token_ids for each in model.generate(prompts, workload.decoding(), batch_size=16)]

    def generate_apart() -> None:
        with patch.object(SharedPrefixes, "share", return_value=None):
            generate("apart")

    take_turns({"shared": lambda: generate("shared"), "apart": generate_apart}, rounds=3)
    same = sum(one == other for one, other in zip(tokens["shared"], tokens["apart"], strict=True))
    print(f"{same} of {len(prompts)} prompts have the same tokens")


if __name__ == "__main__":
    main()
