"""What training needs of a diffusion checkpoint: its network under autograd, and LLaDA's masked loss.

The loss is that of Nie et al. 2025 (LLaDA, section 2.3). Each row draws a rate p, masks each token of its answer with
that probability, and sums the cross-entropy of the masked tokens, divided by p and by the answer's length. The prompt
is never masked. A batch's loss is the mean over its rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from random import Random

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from executor.device import Placement
from executor.errors import InputError
from executor.loading.checkpoint import Checkpoint
from executor.loading.weights import load_backbone
from executor.network.differentiable import TRAINABLE_FAMILIES, DifferentiableNetwork
from executor.network.transformer import Network

_LEAST_RATE = 0.001  # keeps 1 / p finite


@dataclass(frozen=True, slots=True)
class Example:
    """A prompt, and the answer to learn. A diffusion model's answer fills the canvas, with end tokens last."""

    prompt_ids: Sequence[int]
    answer_ids: Sequence[int]
    pinned: frozenset[int] = frozenset()  # positions of the answer that are given, and so neither masked nor scored


@dataclass(frozen=True, slots=True)
class TrainingRow:
    """A sequence as the network sees it. The logits at each index of `reads` should predict that entry of `targets`."""

    ids: list[int]
    reads: list[int]
    targets: list[int]
    weight: float  # of each target's cross-entropy


def check_trainable(name: str, checkpoint: Checkpoint) -> None:
    """Raise `InputError` unless the checkpoint is of a family that was trained on this loss."""
    if checkpoint.family not in TRAINABLE_FAMILIES:
        raise InputError(
            f"{name} is of the {checkpoint.family} family, which cannot be trained here. The families that can are "
            f"{', '.join(TRAINABLE_FAMILIES)}."
        )


def load_trainable(checkpoint: Checkpoint, placement: Placement, checkpointing: bool = False) -> DifferentiableNetwork:
    """The checkpoint's network on the device, with its weights frozen."""
    check_trainable(checkpoint.name, checkpoint)
    network = load_backbone(checkpoint, placement, compile=False, quantize=None)
    assert isinstance(network, Network)
    return DifferentiableNetwork(network, checkpointing)


def masked_row(example: Example, mask_id: int, logit_shift: bool, random: Random) -> TrainingRow:
    """One draw of the masks. With `logit_shift`, as in Dream, a token is predicted at the position before it."""
    rate = _LEAST_RATE + (1 - _LEAST_RATE) * random.random()
    start = len(example.prompt_ids)
    maskable = [start + at for at in range(len(example.answer_ids)) if at not in example.pinned]
    masked = [at for at in maskable if random.random() < rate]
    ids = [*example.prompt_ids, *example.answer_ids]
    targets = [ids[at] for at in masked]
    for at in masked:
        ids[at] = mask_id
    return TrainingRow(ids, [at - int(logit_shift) for at in masked], targets, weight=1 / (rate * len(maskable)))


def collate(rows: Sequence[TrainingRow]) -> dict[str, Tensor]:
    """The rows end to end. `reads` then indexes all of `ids`, and `weights` make the loss a mean over the rows."""
    lengths = [len(row.ids) for row in rows]
    starts = accumulate(lengths[:-1], initial=0)
    reads = [start + at for start, row in zip(starts, rows, strict=True) for at in row.reads]
    return {
        "lengths": torch.tensor(lengths),
        "ids": torch.tensor([token for row in rows for token in row.ids]),
        "reads": torch.tensor(reads, dtype=torch.long),
        "targets": torch.tensor([token for row in rows for token in row.targets], dtype=torch.long),
        "weights": torch.tensor([row.weight / len(rows) for row in rows for _ in row.targets]),
    }


def weighted_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    """The loss of a collated batch, from the [R, vocabulary] logits at its reads."""
    return (cross_entropy(logits.float(), targets, reduction="none") * weights).sum()
