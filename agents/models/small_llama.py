"""The bundled planner's network, run without ``transformers``, whose import takes far longer than its plans do.

It does the arithmetic of ``LlamaForCausalLM`` in the same order, and offers what ``CausalModel`` asks of that class.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention, silu

from executor import Placement
from executor.files import read_json

_EMBEDDING = "model.embed_tokens"


class Cache(dict[int, tuple[Tensor, Tensor]]):
    """Each layer's keys and values, [rows, heads, length, head_width]."""

    def reorder_cache(self, rows: Tensor) -> None:
        self.update({layer: (keys[rows], values[rows]) for layer, (keys, values) in self.items()})


class Output(dict[str, Cache]):
    logits: Tensor


class SmallLlama(torch.nn.Module):
    """A Llama with no biases, grouped heads, tied head or scaled positions."""

    def __init__(self, folder: Path, config: Mapping[str, Any], placement: Placement) -> None:
        super().__init__()
        device, self.dtype = placement.device, getattr(torch, placement.dtype)
        sizes: SimpleNamespace = SimpleNamespace(**config, get_text_config=lambda: sizes)
        self.config = sizes
        self.generation_config = SimpleNamespace(**read_json(folder / "generation_config.json"))
        stored = load_file(folder / "model.safetensors")
        self._weights = {name.removesuffix(".weight"): tensor.to(device, self.dtype) for name, tensor in stored.items()}
        self.embedding = torch.nn.Embedding(sizes.vocab_size, sizes.hidden_size, _weight=self._weights.pop(_EMBEDDING))
        width = sizes.hidden_size // sizes.num_attention_heads
        self._frequencies = (1.0 / sizes.rope_theta ** (torch.arange(0, width, 2).float() / width)).to(device)

    def parameters(self, recurse: bool = True) -> Iterator[Any]:
        return iter(self._weights.values())

    def get_output_embeddings(self) -> Any:
        return SimpleNamespace(weight=self._weights["lm_head"])

    def forward(self, input_ids: Tensor, attention_mask: Tensor, position_ids: Tensor, cache: Cache | None) -> Output:
        """The last position's logits, [rows, 1, vocabulary]. The mask covers the cached positions too."""
        cache, (new, seen) = cache or Cache(), (input_ids.shape[1], attention_mask.shape[1])
        order = torch.arange(seen, device=input_ids.device)
        distance = order[-new:, None] - order
        # Padding sees itself, since a row of attention with nothing in it would be NaN.
        visible = ((distance >= 0) & attention_mask.bool()[:, None, None]) | (distance == 0)
        angles = (position_ids[:, None, :, None] * self._frequencies).repeat(1, 1, 1, 2)
        cos, sin = angles.cos().to(self.dtype), angles.sin().to(self.dtype)

        def rotated(heads: Tensor) -> Tensor:
            low, high = heads.chunk(2, dim=-1)
            turned: Tensor = heads * cos + torch.cat([-high, low], dim=-1) * sin
            return turned

        x = self.embedding(input_ids)
        for index in range(self.config.num_hidden_layers):
            layer = f"model.layers.{index}"
            normed = self._norm(x, f"{layer}.input_layernorm")
            q, k, v = (self._heads(self._times(normed, f"{layer}.self_attn.{role}_proj")) for role in "qkv")
            q, k = rotated(q), rotated(k)
            if index in cache:
                k, v = torch.cat([cache[index][0], k], dim=2), torch.cat([cache[index][1], v], dim=2)
            cache[index] = k, v
            attended = scaled_dot_product_attention(q, k, v, visible).transpose(1, 2).flatten(2)
            x = x + self._times(attended, f"{layer}.self_attn.o_proj")
            normed = self._norm(x, f"{layer}.post_attention_layernorm")
            gate, up = (self._times(normed, f"{layer}.mlp.{role}_proj") for role in ("gate", "up"))
            x = x + self._times(silu(gate) * up, f"{layer}.mlp.down_proj")
        output = Output(cache=cache)
        output.logits = self._times(self._norm(x, "model.norm")[:, -1:], "lm_head")
        return output

    def _times(self, x: Tensor, name: str) -> Tensor:
        return linear(x, self._weights[name])

    def _heads(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:2], self.config.num_attention_heads, -1).transpose(1, 2)

    def _norm(self, x: Tensor, name: str) -> Tensor:
        wide = x.float()
        scale = torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.config.rms_norm_eps)
        return self._weights[name] * (wide * scale).to(self.dtype)
