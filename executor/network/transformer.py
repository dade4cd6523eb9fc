"""The transformer that every family shares, run on packed sequences."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import rms_norm, silu

from executor.network.architecture import Architecture, ExpertRouting
from executor.network.attention import attend
from executor.network.experts import Experts, mix
from executor.network.packing import Pass, upload, whole_pass
from executor.network.products import Weight, add_product, empty_matrix, product, rows_of

_CHUNK_TOKENS = 4096  # the MLP's activations are the widest, so it takes this many tokens at a time
_STATIC_TOKENS = (32, 64, 128, 192, 256, 384, 512, 640, 768, 1024, 1280, 1536, 2048)


class Backbone(Protocol):
    """What the denoising loop needs of a network."""

    architecture: Architecture
    device: torch.device
    dtype: torch.dtype

    def logits(self, batch: Pass) -> Tensor:
        """[R, vocab_rows], unshifted, for `batch.reads`. The caller may overwrite them."""

    def attention_maps(
        self,
        ids: Sequence[int],
        layers: Collection[int],
        visit: Callable[[int, Tensor], None],
        settled: int = 0,
        stride: int = 1,
    ) -> None:
        """Call `visit(layer, weights)` with the [heads, queries, keys] map of each of `layers` in turn.

        The first `settled` tokens go in runs of `stride`, each seeing up to its own end.
        """


class Layer(NamedTuple):
    """One layer's weights. Matrices are [out, in]."""

    attention_norm: Tensor
    qkv: Weight
    qkv_bias: Tensor | None
    qk_norm: Tensor | None  # [2, head_width]
    out: Weight
    mlp_norm: Tensor
    gate_up: Weight
    down: Weight
    experts: Experts | None  # with these, `gate_up` and `down` are the shared expert


class Network:
    """Weights, allocated once and filled through `tensors`, and the forward pass over them."""

    def __init__(
        self, architecture: Architecture, device: torch.device, dtype: torch.dtype, quantize: str | None = None
    ) -> None:
        def matrix(*shape: int) -> Weight:
            return empty_matrix(shape, device, dtype, quantize)

        def empty(*shape: int, dtype: torch.dtype = dtype) -> Tensor:
            return torch.empty(shape, device=device, dtype=dtype)

        def experts(routing: ExpertRouting) -> Experts:
            router, bias = (
                empty(routing.experts, arch.width, dtype=torch.float32),
                empty(routing.experts, dtype=torch.float32),
            )
            return Experts(
                router,
                bias,
                matrix(routing.experts, 2 * routing.width, arch.width),
                matrix(routing.experts, arch.width, routing.width),
            )

        arch = self.architecture = architecture
        self.device, self.dtype = device, dtype
        qkv_rows = (arch.heads + 2 * arch.kv_heads) * arch.head_width
        self.embedding = matrix(arch.vocab_rows, arch.width)
        self.head = self.embedding if arch.tied_head else matrix(arch.vocab_rows, arch.width)
        self.final_norm = empty(arch.width)
        self.layers = [
            Layer(
                attention_norm=empty(arch.width),
                qkv=matrix(qkv_rows, arch.width),
                qkv_bias=empty(qkv_rows) if arch.qkv_bias else None,
                qk_norm=empty(2, arch.head_width) if arch.qk_norm else None,
                out=matrix(arch.width, arch.heads * arch.head_width),
                mlp_norm=empty(arch.width),
                gate_up=matrix(2 * (routing.shared_width if routing else arch.mlp_width), arch.width),
                down=matrix(arch.width, routing.shared_width if routing else arch.mlp_width),
                experts=experts(routing) if routing else None,
            )
            for routing in map(arch.routing_in, range(arch.layers))
        ]
        self._frequencies = frequencies(arch).to(device)
        self._before_attention: Callable[..., Tensor] = _before_attention
        self._after_attention: Callable[..., Tensor] = _after_attention

    def tensors(self) -> dict[str, Weight]:
        """A writable view of every weight, under its name in the published files."""
        arch, name = self.architecture, self.architecture.tensor_name
        views = {name("embedding"): self.embedding, name("final_norm"): self.final_norm}
        if not arch.tied_head:
            views[name("head")] = self.head
        qkv_rows = [count * arch.head_width for count in (arch.heads, arch.kv_heads, arch.kv_heads)]
        for index, layer in enumerate(self.layers):
            roles = {role: getattr(layer, role) for role in ("attention_norm", "out", "mlp_norm")}
            if arch.stores("qkv"):
                roles["qkv"] = layer.qkv
            else:
                roles.update(zip("qkv", layer.qkv.split(qkv_rows), strict=True))
            roles.update(_mlp_views("" if layer.experts is None else "shared_", layer.gate_up, layer.down))
            if layer.experts is not None:
                roles["router"] = layer.experts.router
                views[name("router", index, "expert_bias")] = layer.experts.bias
                for expert, pair in enumerate(zip(layer.experts.gate_up, layer.experts.down, strict=True)):
                    own = _mlp_views("expert_", *pair)
                    views.update({name(role, index).format(expert): view for role, view in own.items()})
            if layer.qk_norm is not None:
                roles.update(zip(("q_norm", "k_norm"), layer.qk_norm.unbind(), strict=True))
            views.update({name(role, index): view for role, view in roles.items()})
            if layer.qkv_bias is not None:
                biases = zip("qkv", torch.split(layer.qkv_bias, qkv_rows), strict=True)
                views.update({name(role, index, "bias"): view for role, view in biases})
        return views

    def compile(self, backend: Any = "inductor") -> None:
        """Compile the two halves of a layer, on either side of attention. All layers share the graphs."""
        self._before_attention = _with_static_shapes(_before_attention, backend)
        self._after_attention = _with_static_shapes(_after_attention, backend)

    def logits(self, batch: Pass) -> Tensor:
        """[R, vocab_rows], unshifted, for `batch.reads`."""
        arch = self.architecture
        x = rows_of(self.embedding, batch.ids)  # [T, d]
        cos, sin = self._rotation(batch.positions)
        ragged = batch.every_token
        scales = query_scales(arch, batch.positions, max(ragged.key_counts) - 1)
        chunk = _CHUNK_TOKENS - _CHUNK_TOKENS % (arch.routing.run if arch.routing else 1)
        for index, layer in enumerate(self.layers):
            if index < arch.layers - 1:
                qkv = self._before_attention(
                    x, cos, sin, layer=layer, arch=arch, first=0, count=arch.heads + 2 * arch.kv_heads
                )
                q, kv = torch.split(qkv, [arch.heads, 2 * arch.kv_heads], dim=1)
            else:
                # Nothing reads the last layer's output at the other tokens, so they give keys and values only.
                kv = self._before_attention(
                    x, cos, sin, layer=layer, arch=arch, first=arch.heads, count=2 * arch.kv_heads
                )
                x, cos, sin = (tensor.index_select(0, batch.reads) for tensor in (x, cos, sin))
                q = self._before_attention(x, cos, sin, layer=layer, arch=arch, first=0, count=arch.heads)
                ragged = batch.read_tokens
                scales = None if scales is None else scales.index_select(0, batch.reads)
            if scales is not None:
                q = q * scales.to(q.dtype)
            if batch.cache is not None and batch.cells is not None:
                kv = batch.cache[index].index_copy_(0, batch.cells, kv)
            if batch.copies is not None:
                sources, targets = batch.copies
                kv.index_copy_(0, targets, kv.index_select(0, sources))
            k, v = kv.chunk(2, dim=1)
            if batch.watch is not None:
                batch.watch(index, q, k)
            attended = attend(q, k, v, ragged)
            after_attention = (
                self._after_attention if layer.experts is None else _after_attention
            )  # the experts' shapes depend on the tokens
            for x_part, attended_part in zip(torch.split(x, chunk), torch.split(attended, chunk), strict=True):
                x_part.copy_(after_attention(x_part, attended_part, layer=layer, arch=arch))
        return product(_norm(x, self.final_norm, arch), self.head)

    def attention_maps(
        self,
        ids: Sequence[int],
        layers: Collection[int],
        visit: Callable[[int, Tensor], None],
        settled: int = 0,
        stride: int = 1,
    ) -> None:
        """Call `visit(layer, weights)` with the [heads, queries, keys] map of each of `layers` in turn."""
        arch, batch = self.architecture, whole_pass([ids], [settled], stride, self.device)
        ragged = batch.every_token
        key_counts = upload(np.repeat(ragged.key_counts, np.diff(ragged.query_bounds)), self.device)
        unseen = batch.positions >= key_counts.unsqueeze(1)

        def watch(layer: int, q: Tensor, k: Tensor) -> None:
            if layer in layers:
                keys = k.float().repeat_interleave(arch.heads // arch.kv_heads, dim=1)
                scores = torch.einsum("qhw,khw->hqk", q.float() * arch.head_width**-0.5, keys)
                visit(layer, scores.masked_fill_(unseen, -torch.inf).softmax(-1))

        self.logits(replace(batch, watch=watch))

    def _rotation(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        angles = positions.view(-1, 1, 1) * self._frequencies  # [T, 1, h / 2]
        dtype = torch.float32 if self.architecture.rope_in_float32 else self.dtype
        return angles.cos().to(dtype), angles.sin().to(dtype)


def frequencies(arch: Architecture) -> Tensor:
    """[rotated width / 2], always in float32: in half precision, far positions would share an angle."""
    width = arch.rotated_width or arch.head_width
    plain: Tensor = 1.0 / arch.rope_theta ** (torch.arange(0, width, 2, dtype=torch.float32) / width)
    if (yarn := arch.yarn) is None:
        return plain

    def pair_that_turns(times: float) -> float:
        return width * math.log(yarn.length / (2 * math.pi * times)) / (2 * math.log(arch.rope_theta))

    # YaRN (Peng et al. 2023) slows the slow pairs by its factor, spares the fast ones, and blends those between.
    low = max(math.floor(pair_that_turns(yarn.beta_fast)), 0)
    high = min(math.ceil(pair_that_turns(yarn.beta_slow)), width - 1)
    slowed = ((torch.arange(width // 2) - low) / (high - low or 1e-3)).clamp(0, 1)
    return plain * (1 - slowed) + plain / yarn.factor * slowed


def query_scales(arch: Architecture, positions: Tensor, furthest: int) -> Tensor | None:
    """[T, 1, 1], for networks that sharpen attention beyond their first length. None where all are 1."""
    if arch.yarn is None or not arch.yarn.query_scale or furthest < arch.yarn.length:
        return None
    return (1 + arch.yarn.query_scale * (positions // arch.yarn.length).float().log1p()).view(-1, 1, 1)


def _mlp_views(prefix: str, gate_up: Weight, down: Weight) -> dict[str, Weight]:
    gate, up = gate_up.chunk(2)
    return {f"{prefix}down": down, f"{prefix}gate": gate, f"{prefix}up": up}


def _norm(x: Tensor, gain: Tensor, arch: Architecture) -> Tensor:
    # Normalised in float32 and cast back before the gain, as in the published code.
    return rms_norm(x, x.shape[-1:], eps=arch.norm_eps).mul_(gain)


def _before_attention(
    x: Tensor, cos: Tensor, sin: Tensor, *, layer: Layer, arch: Architecture, first: int, count: int
) -> Tensor:
    """[T, count, h]: `count` of the query, key and value heads from `first` on, with queries and keys rotated."""
    rows = (0, first * arch.head_width, count * arch.head_width)
    bias = None if layer.qkv_bias is None else layer.qkv_bias.narrow(*rows)
    heads = product(_norm(x, layer.attention_norm, arch), layer.qkv.narrow(*rows), bias).view(
        -1, count, arch.head_width
    )
    rotated = heads.narrow(1, 0, min(count, arch.heads + arch.kv_heads - first))
    if layer.qk_norm is not None:
        q_gain, k_gain = layer.qk_norm.unbind()
        gains = torch.cat([q_gain.expand(arch.heads, -1), k_gain.expand(arch.kv_heads, -1)])
        rotated.copy_(_norm(rotated, gains.narrow(0, first, rotated.shape[1]), arch))
    if arch.rotated_width is not None:
        rotated = rotated.narrow(2, 0, arch.rotated_width)
    low, high = rotated.chunk(2, dim=-1)  # the halves pair up, not neighbours
    new_low = (low * cos).addcmul_(high, sin, value=-1)
    high.copy_((high * cos).addcmul_(low, sin))
    low.copy_(new_low)
    return heads


def _after_attention(x: Tensor, attended: Tensor, *, layer: Layer, arch: Architecture) -> Tensor:
    """The rest of a layer once attention is done, added to `x` in place."""
    add_product(x, attended, layer.out)
    normed = _norm(x, layer.mlp_norm, arch)
    if layer.experts is not None and arch.routing is not None:
        x.add_(mix(normed, layer.experts, arch.routing))
    gate, up = product(normed, layer.gate_up).chunk(2, dim=-1)
    return add_product(x, silu(gate).mul_(up), layer.down)


def _with_static_shapes(function: Callable[..., Tensor], backend: Any) -> Callable[..., Tensor]:
    """Compile a function of each token alone for a few fixed token counts, and pad its inputs up to one of them."""
    compiled = torch.compile(function, dynamic=False, fullgraph=True, backend=backend)

    def run(*per_token: Tensor, **weights: Any) -> Tensor:
        results = []
        for part in zip(*(torch.split(tensor, _STATIC_TOKENS[-1]) for tensor in per_token), strict=True):
            count = len(part[0])
            size = next(size for size in _STATIC_TOKENS if size >= count)
            padded = [torch.cat([tensor, tensor.new_zeros(size - count, *tensor.shape[1:])]) for tensor in part]
            with torch._dynamo.config.patch(recompile_limit=256):
                results.append(compiled(*padded, **weights).narrow(0, 0, count))
        return results[0] if len(results) == 1 else torch.cat(results)

    return run
