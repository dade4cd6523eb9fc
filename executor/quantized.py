"""Matrices held as 8-bit integers with a scale for each row. Only the storage is narrow: the arithmetic is not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor

_SLICE_ELEMENTS = 1 << 22
_CPU_SLICE_ELEMENTS = 1 << 17  # stays in the processor's cache


@dataclass(frozen=True, eq=False)
class Int8:
    """Stands in for a tensor [..., out, in]. Like one, it gives views of itself, along any dimension but the last."""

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
        step = max(1, (_CPU_SLICE_ELEMENTS if self.values.is_cpu else _SLICE_ELEMENTS) // weight[0].numel())
        for first in range(0, len(weight), step):
            part, rows = self[first : first + step], weight[first : first + step].to(self.values.device).float()
            scales = part.scales.copy_(rows.abs().amax(-1, keepdim=True) / 127)  # a NaN stays, and shows in the logits
            part.values.copy_((rows / scales.masked_fill(scales == 0, 1)).round_().clamp_(-127, 127))


Weight = Tensor | Int8


def empty_matrix(shape: Sequence[int], device: torch.device, dtype: torch.dtype, quantize: str | None) -> Weight:
    """Room for a matrix, or a stack of them, to be filled by `copy_` and used through `executor.products`."""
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
