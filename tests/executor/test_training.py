"""The differentiable pass against the fast one, and the masked loss and its gradient against plain float64."""

from dataclasses import replace
from random import Random

import pytest
import torch

import executor
from executor.network.packing import whole_pass
from executor.training import Example, collate, load_trainable, masked_row, weighted_loss
from tests.support.checkpoints import FAMILIES, TINY, random_prompts, tiny_model

CPU = executor.resolve_device("cpu", "float32")


def trainable(family, checkpointing=False, placement=CPU):
    return load_trainable(executor.inspect(TINY / family), placement, checkpointing)


def loss_of(network, rows):
    batch = collate(rows)
    logits = network(batch["ids"], batch["lengths"].tolist(), batch["reads"])
    return weighted_loss(logits, batch["targets"], batch["weights"])


def plain_logits(arch, weights, ids):
    """One sequence through the textbook transformer, in float64."""

    def weight(role, layer=None):
        return weights[arch.tensor_name(role, layer)]

    def norm(x, role, layer=None):
        return x / (x.square().mean(-1, keepdim=True) + arch.norm_eps).sqrt() * weight(role, layer)

    def heads(x, role, layer):
        bias = weights.get(arch.tensor_name(role, layer, "bias"), 0)
        split = (x @ weight(role, layer).T + bias).view(len(ids), -1, arch.head_width)
        if role != "v":
            split = norm(split, f"{role}_norm", layer) if arch.qk_norm else split
            turned = torch.complex(*split.chunk(2, -1)) * turns
            split = torch.cat([turned.real, turned.imag], -1)
        return split.repeat_interleave(arch.heads // split.shape[1], 1)

    speeds = arch.rope_theta ** -(torch.arange(0, arch.head_width, 2).double() / arch.head_width)
    turns = torch.exp(1j * torch.arange(len(ids)).view(-1, 1, 1) * speeds)
    x = weight("embedding")[ids]
    for layer in range(arch.layers):
        q, k, v = (heads(norm(x, "attention_norm", layer), role, layer) for role in "qkv")
        shares = (torch.einsum("qhw,khw->hqk", q, k) / arch.head_width**0.5).softmax(-1)
        x = x + torch.einsum("hqk,khw->qhw", shares, v).flatten(1) @ weight("out", layer).T
        normed = norm(x, "mlp_norm", layer)
        gate = normed @ weight("gate", layer).T
        x = x + (gate * gate.sigmoid() * (normed @ weight("up", layer).T)) @ weight("down", layer).T
    return norm(x, "final_norm") @ weight("embedding" if arch.tied_head else "head").T


@pytest.mark.parametrize("family", FAMILIES)
def test_the_differentiable_pass_gives_the_fast_passes_logits(family):
    sequences = random_prompts(9, 23, 4)
    batch = whole_pass(sequences, [0, 0, 0], 1, torch.device("cpu"))
    fast = tiny_model(family).network.logits(batch)
    torch.testing.assert_close(trainable(family)(batch.ids, [9, 23, 4], batch.reads), fast, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_loss_and_its_gradient_match_plain_float64(family, checkpointing):
    network, mask_id = trainable(family, checkpointing).requires_grad_(), tiny_model(family).vocabulary.mask_id
    arch = network.architecture
    examples = [Example(ids[:-8], ids[-8:]) for ids in random_prompts(13, 20, 9)]
    rows = [masked_row(example, mask_id, arch.logit_shift, Random(seed)) for seed, example in enumerate(examples, 5)]
    loss = loss_of(network, rows)
    loss.backward()

    weights = {name: each.detach().double().requires_grad_() for name, each in network.named_parameters()}
    wanted = 0
    for seed, (example, row) in enumerate(zip(examples, rows, strict=True), 5):
        rate = 0.999 * Random(seed).random() + 0.001
        log_probabilities = plain_logits(arch, weights, row.ids).log_softmax(-1)
        for at, token in enumerate(example.answer_ids, len(example.prompt_ids)):
            if row.ids[at] == mask_id:
                wanted -= log_probabilities[at - 1 if family == "dream" else at, token] / rate / 8 / len(rows)
    wanted.backward()

    assert loss.item() == pytest.approx(wanted.item(), rel=1e-5)
    for name, parameter in network.named_parameters():
        gap = (parameter.grad - weights[name].grad).norm() / weights[name].grad.norm()
        assert gap < 3e-5, name


def test_only_open_answer_tokens_are_masked_and_each_counts_once_on_average():
    example, random = Example([1, 2, 3], [4, 5, 6, 7, 8], pinned=frozenset({1})), Random(0)
    rows = [masked_row(example, 99, False, random) for _ in range(20_000)]
    assert {at for row in rows for at, token in enumerate(row.ids) if token == 99} == {3, 5, 6, 7}
    assert sum(row.weight * len(row.targets) for row in rows) / len(rows) == pytest.approx(1, abs=0.04)


def test_a_batch_with_no_mask_has_a_zero_loss_that_every_weight_takes_part_in():
    network = trainable("llada").requires_grad_()
    row = replace(masked_row(Example([5, 6], [7, 8]), 9, False, Random(0)), reads=[], targets=[])
    loss = loss_of(network, [row])
    loss.backward()
    assert loss == 0
    assert all(parameter.grad is not None for parameter in network.parameters())  # or other processes would wait


@pytest.mark.parametrize("family", ["sdar", "llada2", "nemotron"])
def test_a_block_family_is_refused_by_name(family):
    with pytest.raises(executor.InputError, match=f"of the {family} family, which cannot be trained"):
        trainable(family)
