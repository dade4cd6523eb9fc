"""Matrix products, with a detour for processors that have no half-precision arithmetic.

There PyTorch emulates bfloat16 several times slower than it runs float32. Its products accumulate in float32 anyway,
so widening a slice of the weights at a time gives the same precision at full speed, and keeps them at half the memory.
"""

import torch
from torch import Tensor
from torch.nn.functional import linear

_SLICE_ELEMENTS = 1 << 22


def _emulated_on_cpu() -> tuple[torch.dtype, ...]:
    if not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return (torch.bfloat16, torch.float16)
    native = {
        torch.bfloat16: torch.ops.mkldnn._is_mkldnn_bf16_supported(),
        torch.float16: torch.ops.mkldnn._is_mkldnn_fp16_supported(),
    }
    return tuple(dtype for dtype, supported in native.items() if not supported)


EMULATED = _emulated_on_cpu()


def is_emulated(x: Tensor) -> bool:
    """Whether products of this tensor are faster in float32."""
    return x.device.type == "cpu" and x.dtype in EMULATED


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """x [T, in] through weight [out, in]."""
    if not is_emulated(x):
        return linear(x, weight, bias)
    wide, out = x.float(), x.new_empty(len(x), len(weight))
    step = max(1, _SLICE_ELEMENTS // weight.shape[1])
    for first in range(0, len(weight), step):
        rows = slice(first, first + step)
        out[:, rows] = linear(wide, weight[rows].float(), None if bias is None else bias[rows].float())
    return out


def add_product(total: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """Add `product(x, weight)` to `total` in place."""
    return total.add_(product(x, weight)) if is_emulated(x) else total.addmm_(x, weight.t())
