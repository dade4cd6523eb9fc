"""Weights held as int8."""

import pytest
import torch

from executor import Decoding, InputError, Placement, load
from executor.checks.benchmark import LLADA_8B
from executor.loading.weights import held_bytes
from executor.network import products
from executor.network.packing import Pass
from executor.network.products import empty_matrix, widened
from tests.support.checkpoints import TINY, random_prompts, tiny_model

CPU = torch.device("cpu")
DECODING = Decoding(8, 4, 4, cache="dual", early_stop=False)


def logits_of(model):
    return model.network.logits(Pass.whole(random_prompts(30, 7), model.network.device)).float().cpu()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_each_row_of_a_stack_is_rounded_on_its_own_scale(dtype, monkeypatch):
    monkeypatch.setattr(products, "_CPU_ROUNDED_AT_ONCE", 100)
    monkeypatch.setattr(products, "_CPU_SLICE_ELEMENTS", 100)
    torch.manual_seed(0)
    weights = torch.randn(3, 10, 40) * torch.tensor([0, 0.01, *[1] * 7, 100]).unsqueeze(1)
    stack, x, bias = empty_matrix(weights.shape, CPU, dtype, "int8"), torch.randn(5, 40).to(dtype), torch.ones(10)
    for expert, weight in zip(stack, weights, strict=True):
        for half, part in zip(expert.chunk(2), weight.chunk(2), strict=True):
            half.copy_(part)
    held = widened(stack, torch.float32)
    assert ((held - weights).abs() <= weights.abs().amax(-1, keepdim=True) / 250).all()
    found, wanted = products.product(x, stack[1], bias.to(dtype)), x.float() @ held[1].T + bias
    assert (found - wanted).norm() < 0.01 * wanted.norm()


def test_a_damaged_weight_is_not_rounded_into_a_number():
    matrix = empty_matrix((1, 2), CPU, torch.float32, "int8")
    matrix.copy_(torch.tensor([[1, torch.nan]]))
    assert widened(matrix, torch.float32).isnan().all()


def test_an_int8_model_is_the_plain_model_with_rounded_weights(family):
    model, plain = load(TINY / family, "cpu", quantize="int8"), load(TINY / family, "cpu")
    exact = logits_of(plain)
    assert 0 < (logits_of(model) - exact).norm() < 0.1 * exact.norm()
    for name, view in plain.network.tensors().items():
        view.copy_(widened(model.network.tensors()[name], torch.float32))
    torch.testing.assert_close(logits_of(model), logits_of(plain), atol=1e-3, rtol=0)
    found, wanted = (each.generate(random_prompts(3, 40), DECODING) for each in (model, plain))
    assert [done.token_ids for done in found] == [done.token_ids for done in wanted]


def test_an_int8_model_compiles():
    model = load(TINY / "dream", "cpu", quantize="int8")
    wanted = logits_of(model)
    model.network.compile("eager")
    torch.testing.assert_close(logits_of(model), wanted, atol=1e-3, rtol=0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_llada_8b_takes_about_a_byte_a_weight(dtype):
    assert held_bytes(LLADA_8B, "bfloat16", None) == 16_031_162_368
    assert held_bytes(LLADA_8B, dtype, "int8") < 8.03e9


def test_weights_that_do_not_fit_are_offered_int8_which_then_fits(monkeypatch):
    half = held_bytes(tiny_model("llada").network.architecture, "bfloat16", None)
    monkeypatch.setattr(Placement, "free_bytes", half - 1)
    with pytest.raises(InputError, match="use --quantize int8, which needs"):
        load(TINY / "llada", "cpu", "bfloat16")
    assert load(TINY / "llada", "cpu", "bfloat16", quantize="int8").generate([[1]], DECODING)
    with pytest.raises(InputError, match="'int4' is unknown"):
        load(TINY / "llada", "cpu", quantize="int4")


@pytest.mark.parametrize("compile", [False, True])
def test_each_device_gives_nearly_the_same_int8_logits_in_float16(family, compile, device):
    wanted = logits_of(load(TINY / family, "cpu", quantize="int8"))
    found = logits_of(load(TINY / family, device, "float16", compile, "int8"))
    assert (found - wanted).norm() < 0.1 * wanted.norm()
