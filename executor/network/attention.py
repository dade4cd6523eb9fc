"""Attention over packed sequences: three kernels with one meaning, and the check that picks one on a card.

PyTorch's public entry points pick a kernel by version and card. On an H100 some pick cuDNN, which builds and keeps a
graph for each new token count. So FlashAttention is called by name, and cuDNN is ruled out everywhere else.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from executor.errors import first_line, is_out_of_memory
from executor.network.packing import Padded, Ragged
from executor.network.products import is_emulated

Kernel = Callable[[Tensor, Tensor, Tensor, Ragged, float], Tensor]  # gives [T, H, h]

_TOLERANCE = {torch.float32: 5e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}  # a wrong key moves an output by about 1
_MOST_SPANS = 65_535  # CUDA's limit for one launch. A causal prompt has a span for each token.
_log = logging.getLogger(__name__)
_failed: set[tuple[Kernel, torch.device]] = set()
_only_plain = ContextVar("only_plain", default=False)


def attend(q: Tensor, k: Tensor, v: Tensor, ragged: Ragged, scale: float | None = None) -> Tensor:
    """Each span's queries attend to its keys. q is [T, H, h]; k and v are [cells, K, h]; gives [T, H * h]."""
    return kernel_for(q)(q, k, v, ragged, q.shape[2] ** -0.5 if scale is None else scale).flatten(1)


def kernel_for(q: Tensor) -> Kernel:
    """The fastest kernel that takes these queries, and has not failed its check on their device."""
    if _only_plain.get():
        return plain
    if _fits_flash(q) and (flash, q.device) not in _failed:
        return flash
    return plain if (batched, q.device) in _failed else batched


@contextmanager
def plain_attention() -> Iterator[None]:
    """Use the plain kernel in this thread, whatever the device has."""
    before = _only_plain.set(True)
    try:
        yield
    finally:
        _only_plain.reset(before)


def check_kernels(heads: int, kv_heads: int, head_width: int, device: torch.device, dtype: torch.dtype) -> str:
    """Compare the fastest kernel with the plain one on this device, and step down until they agree. Gives its name."""
    noise = torch.Generator().manual_seed(0)
    q, kv = (
        torch.randn(*shape, head_width, generator=noise).to(device, dtype)
        for shape in ((167, heads), (400, 2 * kv_heads))
    )
    # A whole sequence, two cached ones with unused cells after them, and two blocks that share keys.
    queries, starts, keys = np.array([[130, 24, 5, 4, 4], [0, 160, 240, 320, 320], [130, 70, 33, 4, 8]])
    ragged = Ragged.of(queries, starts, keys, q.device)
    arguments = (q, kv.narrow(1, 0, kv_heads), kv.narrow(1, kv_heads, kv_heads), ragged, head_width**-0.5)
    wanted = plain(*arguments).float()
    while (kernel := kernel_for(q)) is not plain:
        try:
            gap = (kernel(*arguments).float() - wanted).abs().max().item()
            if gap <= _TOLERANCE[dtype]:
                break
            cause = f"differs from the plain one by {gap:.2g}"
        except Exception as error:  # the operator is private, so another PyTorch may refuse the call in any way
            if is_out_of_memory(error):
                raise
            cause = f"fails ({first_line(error)})"
        _failed.add((kernel, q.device))
        _log.warning(
            f"The {kernel.__name__} attention kernel {cause} on {device} with PyTorch {torch.__version__}, "
            "so a plainer one is used, which is slower."
        )
    return kernel.__name__


def flash(q: Tensor, k: Tensor, v: Tensor, ragged: Ragged, scale: float) -> Tensor:
    """FlashAttention for all spans at once, with no padding.

    `varlen_attn` wraps this operator, but is missing from PyTorch 2.8 and has changed its arguments since.
    """
    bounds, starts, counts = ragged.on_device.unbind()
    # Only an upper bound. At 1, grouped queries would take a separate path through the kernel.
    most_queries = max(2, *(stop - start for start, stop in pairwise(ragged.query_bounds)))
    parts: list[Tensor] = []
    for first in range(0, len(ragged.key_counts), _MOST_SPANS):
        key_counts = ragged.key_counts[first : first + _MOST_SPANS]
        start, stop = ragged.query_bounds[first], ragged.query_bounds[first + len(key_counts)]
        own_bounds, own_starts = (each.narrow(0, first, len(key_counts) + 1) for each in (bounds, starts))
        attended, *_ = torch.ops.aten._flash_attention_forward(
            q.narrow(0, start, stop - start),
            k,
            v,
            own_bounds - start if start else own_bounds,
            own_starts,
            most_queries,
            max(key_counts),
            dropout_p=0.0,
            is_causal=False,
            return_debug_mask=False,
            scale=scale,
            seqused_k=counts.narrow(0, first, len(key_counts)),
        )
        parts.append(attended)
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def batched(q: Tensor, k: Tensor, v: Tensor, ragged: Ragged, scale: float) -> Tensor:
    """PyTorch's fused attention: one padded call for all cached sequences, and one call for each whole sequence."""
    sharing, widen = q.shape[1] // k.shape[1], is_emulated(q)
    q, k, v = (tensor.unsqueeze(0).transpose(1, 2) for tensor in (q, k, v))
    with without_cudnn(q.device):
        parts = [_attend_padded(q, k, v, group, scale, sharing, widen) for group in ragged.padded]
    attended = (parts[0] if len(parts) == 1 else torch.cat(parts)).to(q.dtype)
    return attended if ragged.unpadding is None else attended.index_select(0, ragged.unpadding)


def plain(q: Tensor, k: Tensor, v: Tensor, ragged: Ragged, scale: float) -> Tensor:
    """The definition, a span at a time and in float32."""
    parts = []
    for (start, stop), *cells in zip(pairwise(ragged.query_bounds), ragged.key_starts, ragged.key_counts, strict=True):
        keys, values = (t.narrow(0, *cells).float().repeat_interleave(q.shape[1] // k.shape[1], dim=1) for t in (k, v))
        weights = torch.einsum("qhw,khw->hqk", q[start:stop].float() * scale, keys).softmax(-1)
        parts.append(torch.einsum("hqk,khw->qhw", weights, values))
    return torch.cat(parts).to(q.dtype)


def without_cudnn(device: torch.device) -> AbstractContextManager[object]:
    """Keeps `scaled_dot_product_attention` to the kernels that take any length at no cost."""
    if device.type != "cuda":
        return nullcontext()
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def _attend_padded(q: Tensor, k: Tensor, v: Tensor, group: Padded, scale: float, sharing: int, widen: bool) -> Tensor:
    """[S * Q, H, h], padding included, from [1, heads, cells, h]. It runs for each sequence, so every call counts."""
    queries, keys, values, mask = group.queries.take(q), group.keys.take(k), group.keys.take(v), group.mask
    if widen:
        queries, keys, values = queries.float(), keys.float(), values.float()
    if sharing == 1:
        return scaled_dot_product_attention(queries, keys, values, mask, scale=scale).transpose(1, 2).flatten(0, 1)
    # Heads that share keys become more queries of one head: not every kernel takes grouped heads.
    stacked = queries.reshape(*keys.shape[:2], -1, keys.shape[3])
    mask = mask if mask is None or mask.shape[2] == 1 else mask.repeat(1, 1, sharing, 1)
    attended = scaled_dot_product_attention(stacked, keys, values, mask, scale=scale)
    return attended.reshape(queries.shape).transpose(1, 2).flatten(0, 1)


def _fits_flash(q: Tensor) -> bool:
    return q.is_cuda and q.dtype != torch.float32 and q.shape[2] in range(8, 257, 8) and has_flash(q.device)


@cache
def has_flash(device: torch.device) -> bool:
    """Whether this card and this build of PyTorch have FlashAttention."""
    return torch.backends.cuda.is_flash_attention_available() and torch.cuda.get_device_capability(device) >= (8, 0)
