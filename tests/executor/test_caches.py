"""Caches, guidance and thresholds on every family, against a plain one-prompt implementation in float64."""

import pytest
import torch
from safetensors.torch import load_file

from executor import Decoding, attention
from tests.support.checkpoints import TINY, expected, tiny_model


def plain_forward(a, weights, ids, start, stop, kept):
    """Logits for ids[start:stop]. Keys and values elsewhere come from `kept`, which a whole pass fills."""

    def w(role, layer=None, part="weight"):
        return weights.get(a.tensor_name(role, layer, part))

    def norm(x, gain):
        return gain * x / (x.square().mean(-1, keepdim=True) + a.norm_eps).sqrt()

    def heads(x, role, layer):
        y = (x @ w(role, layer).T + (w(role, layer, "bias") if a.qkv_bias else 0)).view(len(x), -1, a.head_width)
        if role != "v":
            low, high = (norm(y, w(f"{role}_norm", layer)) if a.qk_norm else y).chunk(2, -1)
            turned = torch.complex(low, high) * torch.exp(1j * angles[:, None])
            y = torch.cat([turned.real, turned.imag], -1)
        return y.repeat_interleave(a.heads // y.shape[1], 1)

    angles = torch.arange(start, stop)[:, None] * a.rope_theta ** (
        -torch.arange(0, a.head_width, 2).double() / a.head_width
    )
    x = w("embedding")[ids[start:stop]]
    for layer in range(a.layers):
        q, k, v = (heads(norm(x, w("attention_norm", layer)), role, layer) for role in "qkv")
        if stop - start == len(ids):
            kept[layer] = k, v
        k, v = (torch.cat([old[:start], new, old[stop:]]) for old, new in zip(kept[layer], (k, v), strict=True))
        attention = (torch.einsum("qhw,khw->hqk", q, k) / a.head_width**0.5).softmax(-1)
        x = x + torch.einsum("hqk,khw->qhw", attention, v).flatten(1) @ w("out", layer).T
        n = norm(x, w("mlp_norm", layer))
        x = x + (torch.nn.functional.silu(n @ w("gate", layer).T) * (n @ w("up", layer).T)) @ w("down", layer).T
    return norm(x, w("final_norm")) @ w("head").T


def plain_generate(family, prompt, decoding):
    a, vocabulary = tiny_model(family).network.architecture, tiny_model(family).vocabulary
    weights = {k: v.double() for file in (TINY / family).glob("model*.safetensors") for k, v in load_file(file).items()}
    mask, width, shift = vocabulary.mask_id, decoding.block_length, int(a.logit_shift)
    ids = prompt + [mask] * decoding.gen_length
    for first in range(len(prompt), len(ids), width):
        start, stop, kept, kept_unprompted = 0, len(ids), {}, {}
        while still_open := [at for at in range(first, first + width) if ids[at] == mask]:
            logits = plain_forward(a, weights, ids, start, stop, kept)
            if decoding.cfg_scale:
                unprompted = [mask] * len(prompt) + ids[len(prompt) :]
                logits += decoding.cfg_scale * (
                    logits - plain_forward(a, weights, unprompted, start, stop, kept_unprompted)
                )
            p = logits[[at - shift - start for at in still_open]].softmax(-1)
            p[:, mask] = p[:, vocabulary.size :] = 0
            best = sorted(zip(*(part.tolist() for part in p.max(-1)), still_open, strict=True), reverse=True)
            for rank, (confidence, token, at) in enumerate(best):
                if (rank == 0 or confidence >= decoding.threshold) if decoding.threshold else rank < 2:
                    ids[at] = token
            start, stop = first - shift, first + width if decoding.cache == "dual" else len(ids)
    return ids[len(prompt) :]


@pytest.mark.parametrize("options", [{}, {"threshold": 0.6}, {"cfg_scale": 1.0}])
@pytest.mark.parametrize("cache", ["prefix", "dual"])
def test_batched_caches_equal_a_plain_implementation(family, cache, options):
    decoding = Decoding(16, 8, 8, cache=cache, early_stop=False, **options)
    prompts = [case["prompt_ids"] for case in expected(family)["samples"][2:5]]
    done = tiny_model(family).generate(prompts, decoding, batch_size=2)
    assert [completion.token_ids for completion in done] == [plain_generate(family, p, decoding) for p in prompts]


@pytest.mark.parametrize(
    ("cache", "tokens"), [("none", 8 * 26), ("prefix", 2 * 26 + 3 * 16 + 3 * 8), ("dual", 2 * 26 + 6 * 8)]
)
def test_reported_work_is_the_work_that_was_done(cache, tokens, monkeypatch):
    from torch.utils.flop_counter import FlopCounterMode

    monkeypatch.setattr(attention, "kernel_for", lambda q: attention.plain)  # padding is not work
    counted = {
        torch.ops.aten.addmm_: lambda total, x, weight, **_: 2 * x[0] * x[1] * weight[1],
    }
    with FlopCounterMode(display=False, custom_mapping=counted) as counter:
        done = tiny_model("qwen3-mdlm").generate(
            [[1] * 10, [2] * 50], Decoding(16, 8, 8, cache=cache, early_stop=False)
        )
    assert done[0].tokens_processed == tokens
    assert sum(completion.flops for completion in done) == counter.get_total_flops()
