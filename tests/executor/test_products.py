"""A product is the same whichever kernel its size selects."""

import pytest
import torch

from executor.network.products import add_product, product


@pytest.mark.parametrize("tokens", [1, 24, 130])
def test_a_product_through_part_of_a_large_matrix_equals_the_float64_one(tokens):
    noise = torch.Generator().manual_seed(0)
    x, weight, bias, total = (
        torch.randn(shape, generator=noise) for shape in ((tokens, 2048), (1100, 1024), (1100,), (tokens, 1030))
    )
    x, weight, bias = x[:, 1024:], weight[70:], bias[70:]  # views, as the network passes
    wanted = x.double() @ weight.double().T
    with torch.inference_mode():
        assert (product(x, weight, bias) - (wanted + bias)).abs().max() < 1e-3
        assert (add_product(total.clone(), x, weight) - (wanted + total)).abs().max() < 1e-3
