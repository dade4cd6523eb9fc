"""Every attention kernel means the same, and one that does not is found out at load."""

from itertools import pairwise

import numpy as np
import pytest
import torch

from executor import Decoding, resolve_device
from executor.network import attention, packing
from executor.network.packing import Ragged
from tests.support.checkpoints import random_prompts, tiny_model

CPU = torch.device("cpu")
LAYOUTS = {  # each span's queries, first key and keys
    "whole": [[130, 7], [0, 130], [130, 7]],
    "cached": [[8, 8, 8], [0, 96, 192], [50, 96, 9]],
    "cached, with a free slot": [[8, 1, 20], [0, 64, 192], [50, 60, 21]],
    "cached beside whole": [[8, 40, 3], [0, 96, 192], [50, 40, 90]],
    "the last keys end the tensor": [[2, 2], [0, 290], [200, 10]],
    "one query each": [[1, 1], [0, 100], [60, 30]],
    "block-causal": [[4, 4, 2, 4, 4], [0, 0, 0, 96, 96], [4, 8, 10, 24, 28]],
    "sliding window": [[1, 1, 1, 1], [10, 10, 11, 12], [1, 2, 2, 2]],
}


@pytest.fixture(autouse=True)
def _no_kernel_has_failed(monkeypatch):
    monkeypatch.setattr(attention, "_failed", set())


def flash_on_cpu(q, k, v, bounds, starts, most_queries, most_keys, *, scale, seqused_k, **_):
    """The operator's meaning, written out."""
    assert bounds.dtype == starts.dtype == seqused_k.dtype == torch.int32
    assert len(bounds) == len(starts) == len(seqused_k) + 1
    assert bounds.diff().max() <= most_queries
    assert seqused_k.max() == most_keys
    parts = []
    for (start, stop), first, count in zip(pairwise(bounds), starts, seqused_k, strict=False):
        own = (t.transpose(0, 1) for t in (q[start:stop], k[first : first + count], v[first : first + count]))
        parts.append(torch.nn.functional.scaled_dot_product_attention(*own, scale=scale, enable_gqa=True))
    return (torch.cat(parts, dim=1).transpose(0, 1),)


def use_flash(monkeypatch, operator):
    monkeypatch.setattr(attention, "_fits_flash", lambda q: True)
    monkeypatch.setattr(torch.ops.aten, "_flash_attention_forward", operator)


def gap_from_plain(kernel, layout, kv_heads, device=CPU, dtype=torch.float32):
    torch.manual_seed(0)
    q, kv = torch.randn(sum(layout[0]), 4, 128).to(dtype), torch.randn(300, 2 * kv_heads, 128).to(dtype)
    wanted = attention.plain(q.float(), *kv.float().chunk(2, dim=1), Ragged.of(*np.array(layout), CPU), 0.1)
    found = kernel(q.to(device), *kv.to(device).chunk(2, dim=1), Ragged.of(*np.array(layout), device), 0.1)
    return (found.cpu().float() - wanted).abs().max()


@pytest.mark.parametrize("kv_heads", [4, 2])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_kernel_gives_plain_attention(layout, kv_heads, monkeypatch):
    use_flash(monkeypatch, flash_on_cpu)
    assert gap_from_plain(attention.batched, LAYOUTS[layout], kv_heads) < 1e-5
    monkeypatch.setattr(packing, "_worth_batching", lambda *_: True)  # as on an accelerator
    assert gap_from_plain(attention.batched, LAYOUTS[layout], kv_heads) < 1e-5
    assert gap_from_plain(attention.flash, LAYOUTS[layout], kv_heads) < 1e-5


@pytest.mark.parametrize("layout", LAYOUTS)
def test_more_spans_than_one_launch_takes_are_split(layout, monkeypatch):
    def limited(*arguments, seqused_k, **named):
        assert len(seqused_k) <= 2
        return flash_on_cpu(*arguments, seqused_k=seqused_k, **named)

    use_flash(monkeypatch, limited)
    monkeypatch.setattr(attention, "_MOST_SPANS", 2)
    assert gap_from_plain(attention.flash, LAYOUTS[layout], 2) < 1e-5


@pytest.mark.parametrize(
    ("name", "cache"), [("llada", "dual"), ("llada", "prefix"), ("dream", "dual"), ("sdar", None), ("nemotron", None)]
)
def test_without_flash_an_accelerators_cached_step_is_one_call_a_layer_whatever_the_rows(name, cache, monkeypatch):
    model, rows, fused, worth = tiny_model(name), [], attention.scaled_dot_product_attention, packing._worth_batching
    prompts = random_prompts(4, 40, 12, 24, 8)
    decoding = Decoding(8, 8, 4, cache=cache) if cache else Decoding(8, block_length=4, threshold=1.0)
    wanted = [done.token_ids for done in model.generate(prompts, decoding)]
    monkeypatch.setattr(packing, "_worth_batching", lambda _, *spans: worth(torch.device("cuda"), *spans))
    monkeypatch.setattr(
        attention,
        "scaled_dot_product_attention",
        lambda q, *rest, **named: rows.append(len(q)) or fused(q, *rest, **named),
    )
    steps = []
    found = model.generate(prompts, decoding, on_step=lambda _: steps.append(len(rows)))
    first, second = sorted(set(steps))[:2]
    assert rows[first:second] == [5] * model.layers
    assert [done.token_ids for done in found] == wanted


def test_memory_that_held_nan_does_not_reach_attention_through_unused_cells():
    model, prompts, decoding = tiny_model("llada"), random_prompts(3, 40), Decoding(8, 4, 4, cache="dual")
    wanted = [done.token_ids for done in model.generate(prompts, decoding)]
    torch.use_deterministic_algorithms(True)  # fills new memory with NaN
    try:
        assert [done.token_ids for done in model.generate(prompts, decoding)] == wanted
    finally:
        torch.use_deterministic_algorithms(False)


def _ignores_lengths(*arguments, seqused_k, **named):
    return flash_on_cpu(*arguments[:6], 130, seqused_k=torch.full_like(seqused_k, 130), **named)


@pytest.mark.parametrize(
    ("operator", "cause"),
    [
        (_ignores_lengths, "differs from the plain one"),
        (lambda q, *_, **__: (q * torch.nan,), "differs from the plain one by nan"),
        (lambda q, k, v: None, "fails"),
        (lambda *_, **__: (), "fails"),
    ],
)
def test_a_kernel_that_is_wrong_on_this_device_is_dropped_with_a_notice(operator, cause, monkeypatch, caplog):
    model, prompts, decoding = tiny_model("dream"), random_prompts(3, 40), Decoding(8, 4, 4, cache="prefix")
    wanted = [done.token_ids for done in model.generate(prompts, decoding)]
    use_flash(monkeypatch, operator)
    assert attention.check_kernels(4, 2, 16, CPU, torch.float32) == "batched"
    assert f"The flash attention kernel {cause}" in caplog.text
    monkeypatch.setattr(attention, "scaled_dot_product_attention", lambda q, *_, **__: q)
    assert attention.check_kernels(4, 2, 16, CPU, torch.float32) == "plain"
    assert [done.token_ids for done in model.generate(prompts, decoding)] == wanted


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_rounding_alone_drops_no_kernel(dtype, monkeypatch, caplog):
    assert attention.check_kernels(8, 8, 128, CPU, dtype) == "batched"
    use_flash(monkeypatch, flash_on_cpu)
    assert attention.check_kernels(8, 8, 128, CPU, dtype) == "flash"
    assert not caplog.text


@pytest.mark.parametrize("kv_heads", [4, 2])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_device_gives_plain_attention_and_never_through_cudnn(layout, kv_heads, device):
    device = torch.device(resolve_device(device, "float16").device)
    kernels = [attention.batched]
    if device.type == "cuda" and attention.has_flash(device):
        kernels.append(attention.flash)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        for kernel in kernels:
            assert gap_from_plain(kernel, LAYOUTS[layout], kv_heads, device, torch.float16) < 1e-2
    assert not [event.name for event in profile.events() if "cudnn" in event.name]
    assert attention.check_kernels(4, kv_heads, 128, device, torch.float16) == kernels[-1].__name__
