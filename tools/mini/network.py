"""The network in its training form: the Llama stack, with shared stems in the embeddings and losses for the hints."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from tools.mini import vocabulary
from tools.mini.rows import PROBE_CLASSES, PROBES, UNLABELLED, Pointer, TrainingBatch

WIDTH, HEADS, HIDDEN = 128, 4, 256
HEAD_WIDTH = WIDTH // HEADS
ROPE_THETA, NORM_EPS = 100_000.0, 1e-5

_NUMBER_PERIODS = (220, 100, 50, 30, 20, 14, 10, 7, 5, 4, 3, 2.4)
_LOOKUP_LAYER = -2  # the probes read its input
_POINTER_HEADS: dict[Pointer, tuple[int, int]] = {
    "previous": (0, 0),
    "who": (1, 0),
    "operand": (1, 1),
    "source": (1, 2),
    "reads": (_LOOKUP_LAYER, 0),
    "follows": (_LOOKUP_LAYER, 1),
}


def _norm(x: Tensor) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + NORM_EPS)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, dim=-1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], dim=-1)


class TrainingLayer(nn.Module):
    """One pre-norm layer, whose norms have no gain. A new one passes its input through unchanged."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Parameter(torch.randn(3, WIDTH, WIDTH) * 0.5 / math.sqrt(WIDTH))
        self.out = nn.Parameter(torch.zeros(1, WIDTH, WIDTH))
        self.gate_up = nn.Parameter(torch.randn(2, HIDDEN, WIDTH) / math.sqrt(WIDTH))
        self.down = nn.Parameter(torch.zeros(1, WIDTH, HIDDEN))

    def forward(self, x: Tensor, cos: Tensor, sin: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The new hidden states [rows, length, WIDTH], and the queries and keys [rows, HEADS, length, HEAD_WIDTH]."""
        qkv = functional.linear(_norm(x), self.qkv.flatten(0, 1)).view(*x.shape[:2], 3, HEADS, HEAD_WIDTH)
        q, k, v = qkv.permute(2, 0, 3, 1, 4).unbind()
        q, k = _rotate(q, cos, sin), _rotate(k, cos, sin)
        mixed = functional.scaled_dot_product_attention(q, k, v, attn_mask=bias[:, None])
        x = x + functional.linear(mixed.transpose(1, 2).flatten(2), self.out[0])
        gate, up = functional.linear(_norm(x), self.gate_up.flatten(0, 1)).chunk(2, dim=-1)
        return x + functional.linear(functional.silu(gate) * up, self.down[0]), q, k


class Embedding(nn.Module):
    """A row for each token: its stem's vector plus its pattern's, so " Ben" and " to Ben" are learnt together."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__()
        known = {tokenizer.encode(text)[0]: parts for text, parts in vocabulary.stems().items()}
        parts = [known.get(index, (f"<{index}>", "")) for index in range(len(tokenizer))]
        stems, patterns = (list(dict.fromkeys(column)) for column in zip(*parts, strict=True))
        self.stem_of = torch.tensor([stems.index(stem) for stem, _ in parts])
        self.pattern_of = torch.tensor([patterns.index(pattern) for _, pattern in parts])
        vectors = torch.randn(len(stems), WIDTH) * 0.8
        # Numbers start as points on circles, on which a gated layer can add by multiplying.
        angles = torch.arange(len(vocabulary.NUMBERS))[:, None] * 2 * math.pi / torch.tensor(_NUMBER_PERIODS)
        circles = torch.cat([angles.cos(), angles.sin()], dim=1)
        basis = torch.linalg.qr(torch.randn(WIDTH, circles.shape[1])).Q.T
        vectors[[stems.index(number) for number in vocabulary.NUMBERS]] = _norm(circles @ basis) * 0.8
        self.stems = nn.Parameter(vectors)
        self.patterns = nn.Parameter(torch.randn(len(patterns), WIDTH) * 0.5)

    def forward(self) -> Tensor:
        """[vocabulary, WIDTH]"""
        return self.stems[self.stem_of] + self.patterns[self.pattern_of]


class TrainingNetwork(nn.Module):
    """Causal or not, as the batch's attention bias decides."""

    def __init__(self, tokenizer: Any, layers: int) -> None:
        super().__init__()
        self.embedding, self.head = Embedding(tokenizer), Embedding(tokenizer)
        self.head.load_state_dict(self.embedding.state_dict())
        self.layers = nn.ModuleList(TrainingLayer() for _ in range(layers))
        self.gain = nn.Parameter(torch.full((WIDTH,), 1.5))
        self.probe = nn.Parameter(torch.zeros(len(PROBES) * PROBE_CLASSES, WIDTH))

    def head_weight(self) -> Tensor:
        """The output matrix, [vocabulary, WIDTH]."""
        return self.head.forward() / math.sqrt(WIDTH)

    def forward(self, batch: TrainingBatch) -> tuple[Tensor, dict[str, Tensor]]:
        """Logits at the targets, and the mean loss of each kind of hint in the batch."""
        frequencies = ROPE_THETA ** (-torch.arange(0, HEAD_WIDTH, 2) / HEAD_WIDTH)
        angles = batch.positions[:, None, :, None] * frequencies
        cos, sin = angles.cos(), angles.sin()
        x = functional.embedding(batch.ids, self.embedding())
        inputs, queries, keys = [], [], []
        for layer in self.layers:
            inputs.append(x)
            x, q, k = layer(x, cos, sin, batch.bias)
            queries.append(q)
            keys.append(k)

        hints: dict[str, Tensor] = {}
        for name, pairs in batch.pointers.items():
            depth, head = _POINTER_HEADS[name]
            scores = (queries[depth][:, head] @ keys[depth][:, head].mT).flatten(0, 1).index_select(0, pairs[:, 0])
            scores = scores / math.sqrt(HEAD_WIDTH) + batch.bias.flatten(0, 1)[pairs[:, 0]]
            hints[name] = functional.cross_entropy(scores, pairs[:, 1])
        if len(batch.probes):
            states = _norm(inputs[_LOOKUP_LAYER].flatten(0, 1).index_select(0, batch.probes[:, 0]))
            guesses = functional.linear(states, self.probe / math.sqrt(WIDTH)).view(-1, PROBE_CLASSES)
            hints["probes"] = functional.cross_entropy(guesses, batch.probes[:, 1:].flatten(), ignore_index=UNLABELLED)
        final = _norm(x.flatten(0, 1).index_select(0, batch.target_index)) * self.gain
        return functional.linear(final, self.head_weight()), hints
