"""The small reference checkpoints, and a network whose logits a test writes itself."""

import json
import random
from functools import cache
from pathlib import Path

import pytest
import torch

from executor import Model, load, resolve_device
from executor.loading.vocabulary import Vocabulary
from executor.network.architecture import Architecture

TINY = Path(__file__).resolve().parent.parent / "data" / "tiny"
FAMILIES = ("llada", "dream", "qwen3-mdlm")
# Real weights are named by commit, since a mirror can list a newer one than it holds.
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct@12fd25f77366fa6b3b4b768ec3050bf629380bac"
ROBERTA = "FacebookAI/roberta-base@e2da8e2f811d1448a5b465c236feacd80ffbac7b"
MASK, EOS, EOT, SPARE = 12, 13, 14, 15


@cache
def tiny_model(family):
    return load(TINY / family, device="cpu", dtype="float32")


@cache
def expected(family):
    return json.loads((TINY / family / "expected.json").read_text())


def random_prompts(*lengths, below=350):
    rng = random.Random(0)
    return [[rng.randrange(5, below) for _ in range(length)] for length in lengths]


def edit_json(path, **changes):
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


class Scripted:
    """Logits over 16 ids from `script(sequence_ids, position) -> {id: logit}`; the ids that it leaves out get 0."""

    architecture = Architecture("llada", 8, 1, 1, 1, 8, 8, vocab_rows=16, context=1024)
    device, dtype = torch.device("cpu"), torch.float32

    def __init__(self, script):
        self.script = script

    def logits(self, batch):
        bounds, ids = batch.every_token.query_bounds, batch.ids.tolist()
        logits = torch.zeros(len(batch.reads), 16)
        reads = zip(batch.sequences[batch.reads].tolist(), batch.positions[batch.reads].tolist(), strict=True)
        for index, (sequence, position) in enumerate(reads):
            for token, logit in self.script(ids[bounds[sequence] : bounds[sequence + 1]], position).items():
                logits[index, token] = logit
        return logits


def scripted_model(script):
    vocabulary = Vocabulary(size=SPARE, mask_id=MASK, eos_id=EOS, end_ids=(EOS, EOT))
    return Model("scripted", Scripted(script), vocabulary, resolve_device("cpu"))


def trained_adapter(model, folder, **options):
    """Wrap a transformers model in a peft LoRA whose every trainable tensor has moved, and save the adapter."""
    peft = pytest.importorskip("peft")
    torch.manual_seed(0)
    wrapped = peft.get_peft_model(model, peft.LoraConfig(r=4, lora_alpha=8, **options)).eval()
    for parameter in wrapped.parameters():
        if parameter.requires_grad:
            parameter.data.add_(0.05 * torch.randn_like(parameter))
    wrapped.save_pretrained(folder, save_embedding_layers="embed_tokens" in options["target_modules"])
    return wrapped
