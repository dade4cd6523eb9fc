"""Matrix products, with the faster way for each kind of weight and processor.

Two kinds of weights are widened a slice at a time, just before their product: int8 weights, and half-precision weights
on a processor that has no such arithmetic. There PyTorch emulates bfloat16 several times slower than it runs float32.
Its products accumulate in float32 anyway, so the precision is the same.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.functional import linear, pad

_ROUNDED_AT_ONCE = 1 << 22
_CPU_ROUNDED_AT_ONCE = 1 << 17  # stays in the processor's cache
_SLICE_ELEMENTS = 1 << 26
_CPU_SLICE_ELEMENTS = 1 << 22  # stays in the processor's cache
_LARGE_ELEMENTS = 1 << 20
_FEWEST_TOKENS = 4  # for which oneDNN is the faster
_MOST_SWAPPED_TOKENS = 128
_LANES = 16  # the float32 values in an AVX-512 register


@dataclass(frozen=True, eq=False)
class Int8:
    """A matrix [..., out, in] in int8, with a scale for each row. It can be sliced along any dimension but the last."""

    values: Tensor  # [..., out, in] int8
    scales: Tensor  # [..., out, 1], in the network's dtype

    @property
    def shape(self) -> torch.Size:
        return self.values.shape

    @property
    def nbytes(self) -> int:
        return self.values.nbytes + self.scales.nbytes

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: int | slice | Tensor) -> "Int8":
        return Int8(self.values[index], self.scales[index])

    def __iter__(self) -> Iterator["Int8"]:
        return (self[index] for index in range(len(self)))

    def narrow(self, dim: int, start: int, length: int) -> "Int8":
        assert dim % self.values.dim() < self.values.dim() - 1, "a row shares one scale"
        return Int8(self.values.narrow(dim, start, length), self.scales.narrow(dim, start, length))

    def split(self, sizes: Sequence[int], dim: int = 0) -> list["Int8"]:
        return [self.narrow(dim, stop - size, size) for size, stop in zip(sizes, accumulate(sizes), strict=True)]

    def chunk(self, chunks: int, dim: int = 0) -> list["Int8"]:
        return self.split([self.shape[dim] // chunks] * chunks, dim)

    def copy_(self, weight: Tensor) -> None:
        """Round `weight` into this view, so that each row's largest value becomes 127 or -127."""
        step = max(1, (_CPU_ROUNDED_AT_ONCE if self.values.is_cpu else _ROUNDED_AT_ONCE) // weight[0].numel())
        for first in range(0, len(weight), step):
            part, rows = self[first : first + step], weight[first : first + step].to(self.values.device).float()
            scales = part.scales.copy_(rows.abs().amax(-1, keepdim=True) / 127)  # a NaN stays, and shows in the logits
            part.values.copy_((rows / scales.masked_fill(scales == 0, 1)).round_().clamp_(-127, 127))


Weight = Tensor | Int8


def empty_matrix(shape: Sequence[int], device: torch.device, dtype: torch.dtype, quantize: str | None) -> Weight:
    """Room for a matrix, or a stack of them, to be filled by `copy_` and used through `executor.network.products`."""
    if quantize is None:
        return torch.empty(shape, device=device, dtype=dtype)
    scales = torch.empty((*shape[:-1], 1), device=device, dtype=dtype)
    return Int8(torch.empty(shape, device=device, dtype=torch.int8), scales)


def widened(weight: Weight, dtype: torch.dtype) -> Tensor:
    """The weight as an ordinary tensor."""
    if isinstance(weight, Tensor):
        return weight.to(dtype)
    if weight.values.is_cpu:  # where a product of two types is not vectorised
        return weight.values.to(dtype).mul_(weight.scales.to(dtype))
    return weight.values * weight.scales.to(dtype)


def is_emulated(x: Tensor) -> bool:
    """Whether products of this tensor are faster in float32."""
    return x.device.type == "cpu" and x.dtype in EMULATED


def product(x: Tensor, weight: Weight, bias: Tensor | None = None) -> Tensor:
    """x [T, in] through weight [out, in]."""
    if isinstance(weight, Tensor) and not is_emulated(x):
        if _suits_onednn(x, weight):
            return _onednn_product(x, weight, bias)
        return linear(x, weight, bias)
    wide = x.float() if is_emulated(x) else x
    step = max(1, (_CPU_SLICE_ELEMENTS if x.is_cpu else _SLICE_ELEMENTS) // weight.shape[1])

    def through(first: int, rows: int) -> Tensor:
        own_bias = None if bias is None else bias.narrow(0, first, rows).to(wide.dtype)
        return linear(wide, widened(weight.narrow(0, first, rows), wide.dtype), own_bias)

    count = weight.shape[0]
    if count <= step:
        return through(0, count).to(x.dtype)
    out = x.new_empty(len(x), count)
    for first in range(0, count, step):
        rows = min(step, count - first)
        out.narrow(1, first, rows).copy_(through(first, rows))
    return out


def add_product(total: Tensor, x: Tensor, weight: Weight) -> Tensor:
    """Add `product(x, weight)` to `total` in place."""
    if isinstance(weight, Tensor) and not is_emulated(x) and not _suits_onednn(x, weight):
        return total.addmm_(x, weight.t())
    return total.add_(product(x, weight))


def rows_of(weight: Weight, ids: Tensor) -> Tensor:
    """[T, in]: an embedding's rows for these token ids."""
    if isinstance(weight, Tensor):
        return weight.index_select(0, ids)
    return weight.values.index_select(0, ids) * weight.scales.index_select(0, ids)


def _emulated_on_cpu() -> tuple[torch.dtype, ...]:
    if not torch.backends.mkldnn.is_available():  # type: ignore[no-untyped-call]
        return (torch.bfloat16, torch.float16)
    native = {
        torch.bfloat16: torch.ops.mkldnn._is_mkldnn_bf16_supported(),
        torch.float16: torch.ops.mkldnn._is_mkldnn_fp16_supported(),
    }
    return tuple(dtype for dtype, supported in native.items() if not supported)


EMULATED = _emulated_on_cpu()
_HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"  # type: ignore[no-untyped-call]


def _suits_onednn(x: Tensor, weight: Tensor) -> bool:
    """Whether this is float32 tokens through a large matrix.

    For a few tokens, oneDNN is faster than the BLAS that PyTorch calls. For many, the two are level on Intel's
    processors, and oneDNN is the faster on AMD's.
    """
    return (
        _HAS_ONEDNN
        and x.is_cpu
        and x.dtype == torch.float32
        and weight.numel() >= _LARGE_ELEMENTS
        and len(x) >= _FEWEST_TOKENS
        and not torch.compiler.is_compiling()
    )


def _onednn_product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """oneDNN repacks its second operand, and reads its first as it lies. So for a few tokens the sides are swapped."""
    if len(x) > _MOST_SWAPPED_TOKENS:
        straight: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
        return straight
    tokens = pad(x, (0, 0, 0, -len(x) % _LANES))
    swapped: Tensor = torch.ops.mkldnn._linear_pointwise(weight, tokens, None, "none", [], "")
    out = swapped.t()[: len(x)].contiguous()
    return out if bias is None else out.add_(bias)
