"""The network as a `torch.nn.Module` that gradients can flow through, for training.

The fast pass in transformer.py writes in place, which autograd cannot follow. This one reads the same weights, and a
test holds the two to the same logits. Each matrix is a `Linear` under its name in the published files, so that peft can
wrap it, and so that an adapter also fits the checkpoint's own code.
"""

import re
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, linear, rms_norm, scaled_dot_product_attention, silu
from torch.utils.checkpoint import checkpoint

from executor.network.attention import without_cudnn
from executor.network.families import FAMILIES
from executor.network.transformer import Network, frequencies

TRAINABLE_FAMILIES = ("llada", "dream", "qwen3-mdlm")
_MATRICES = ("q", "k", "v", "out", "gate", "up", "down")


class DifferentiableNetwork(nn.Module):
    """A network's weights, shared with it and frozen.

    With `checkpointing`, a layer's activations are computed again in the backward pass instead of being kept.
    """

    def __init__(self, network: Network, checkpointing: bool = False) -> None:
        super().__init__()
        self.architecture, self.checkpointing = network.architecture, checkpointing
        assert self.architecture.family in TRAINABLE_FAMILIES
        self._frequencies = frequencies(self.architecture).to(network.device)
        for name, weight in network.tensors().items():
            assert isinstance(weight, Tensor), "quantised weights cannot be trained"
            self._add(name, weight)

    @property
    def layer_matrices(self) -> str:
        """A pattern for the names of every layer's matrices. It leaves out the head, which LLaDA also calls ff_out."""
        names = FAMILIES[self.architecture.family].names
        return rf"{re.escape(names['layers'])}\.\d+\.({'|'.join(re.escape(names[role]) for role in _MATRICES)})"

    def forward(self, ids: Tensor, lengths: Sequence[int], reads: Tensor) -> Tensor:
        """[R, vocab_rows], unshifted, at the indices `reads` of `ids`: sequences of `lengths`, end to end."""
        arch = self.architecture
        x = embedding(ids, self._weight("embedding"))  # [T, d]
        positions = torch.cat([torch.arange(length, device=ids.device) for length in lengths])
        angles = positions.view(-1, 1, 1) * self._frequencies  # [T, 1, h / 2]
        dtype = torch.promote_types(x.dtype, torch.float32) if arch.rope_in_float32 else x.dtype
        cos, sin = angles.cos().to(dtype), angles.sin().to(dtype)
        for layer in range(arch.layers):
            kept = reads if layer == arch.layers - 1 else None  # nothing uses the last layer's other outputs
            if self.checkpointing and torch.is_grad_enabled():
                x = checkpoint(self._layer, layer, x, cos, sin, lengths, kept, use_reentrant=False)
            else:
                x = self._layer(layer, x, cos, sin, lengths, kept)
        return linear(self._norm(x, "final_norm"), self._weight("embedding" if arch.tied_head else "head"))

    def _layer(
        self, layer: int, x: Tensor, cos: Tensor, sin: Tensor, lengths: Sequence[int], kept: Tensor | None
    ) -> Tensor:
        arch = self.architecture
        normed = self._norm(x, "attention_norm", layer)
        q, k, v = (self._module(role, layer)(normed).view(len(x), -1, arch.head_width) for role in "qkv")
        if arch.qk_norm:
            q, k = self._norm(q, "q_norm", layer), self._norm(k, "k_norm", layer)
        attended = _attend(_rotate(q, cos, sin), _rotate(k, cos, sin), v, lengths)
        if kept is not None:
            x, attended = x[kept], attended[kept]
        x = x + self._module("out", layer)(attended)
        normed = self._norm(x, "mlp_norm", layer)
        gated = silu(self._module("gate", layer)(normed)) * self._module("up", layer)(normed)
        output: Tensor = x + self._module("down", layer)(gated)
        return output

    def _norm(self, x: Tensor, role: str, layer: int | None = None) -> Tensor:
        return rms_norm(x, x.shape[-1:], eps=self.architecture.norm_eps).to(x.dtype) * self._weight(role, layer)

    def _module(self, role: str, layer: int) -> nn.Module:
        """Looked up at each use, since peft puts modules of its own in their places."""
        return self.get_submodule(self.architecture.tensor_name(role, layer).removesuffix(".weight"))

    def _weight(self, role: str, layer: int | None = None) -> Tensor:
        return self.get_parameter(self.architecture.tensor_name(role, layer))

    def _add(self, name: str, weight: Tensor) -> None:
        """Register a tensor such as `model.layers.0.mlp.up_proj.weight`, with the modules on the way to it."""
        *path, part = name.split(".")
        is_matrix = weight.ndim == 2 and re.fullmatch(self.layer_matrices, ".".join(path))
        module: nn.Module = self
        for depth, child in enumerate(path, 1):
            if not hasattr(module, child):
                if is_matrix and depth == len(path):
                    module.add_module(child, nn.Linear(weight.shape[1], weight.shape[0], bias=False, device="meta"))
                else:
                    module.add_module(child, nn.Module())
            module = module.get_submodule(child)
        module.register_parameter(part, nn.Parameter(weight, requires_grad=False))


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = heads.chunk(2, dim=-1)  # the halves pair up, not neighbours
    return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1).to(heads.dtype)


def _attend(q: Tensor, k: Tensor, v: Tensor, lengths: Sequence[int]) -> Tensor:
    """Attention within each sequence, so with no padding. q is [T, H, h]; k and v are [T, K, h]; gives [T, H * h]."""
    if (sharing := q.shape[1] // k.shape[1]) > 1:
        k, v = k.repeat_interleave(sharing, dim=1), v.repeat_interleave(sharing, dim=1)
    attended = []
    with without_cudnn(q.device):
        for sequence in zip(*(torch.split(each, list(lengths)) for each in (q, k, v)), strict=True):
            queries, keys, values = (each.transpose(0, 1).unsqueeze(0) for each in sequence)  # [1, H, length, h]
            attended.append(scaled_dot_product_attention(queries, keys, values).squeeze(0).transpose(0, 1))
    return torch.cat(attended).flatten(1)
