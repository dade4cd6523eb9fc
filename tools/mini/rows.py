"""A training sequence with everything that is supervised on it, and a batch of them as tensors."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

Pointer = Literal["previous", "who", "operand", "source", "reads", "follows"]
"""An attention head that is taught where to look."""

PROBES = ("who", "source", "operation", "operand", "items", "step", "slot")
PROBE_CLASSES = 101  # an operand has the most: 0 to 100
UNLABELLED = -100


@dataclass(slots=True)
class TrainingRow:
    """Tokens in branches: branch 0 is seen by all, and the other branches do not see each other."""

    ids: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    branches: list[int] = field(default_factory=list)
    targets: list[tuple[int, int, float, str]] = field(default_factory=list)  # index, token id, weight, task
    pointers: list[tuple[Pointer, int, int]] = field(default_factory=list)  # head, query index, key index
    probes: list[tuple[int, ...]] = field(default_factory=list)  # index, then a class for each of PROBES

    def extend(self, ids: Sequence[int], position: int = 0, branch: int = 0) -> int:
        """Append tokens that count on from `position`, and return the index of the first."""
        start = len(self.ids)
        self.ids += ids
        self.positions += range(position, position + len(ids))
        self.branches += [branch] * len(ids)
        return start

    def probe(self, index: int, **classes: int) -> None:
        """Ask that the hidden state at `index` show these classes."""
        self.probes.append((index, *(classes.get(name, UNLABELLED) for name in PROBES)))


@dataclass(frozen=True, slots=True)
class TrainingBatch:
    """Rows padded to one length. Indices count through the flattened [rows * length] tokens."""

    ids: Tensor  # [rows, length]
    positions: Tensor  # [rows, length]
    bias: Tensor  # [rows, length, length]: 0 where a query may attend, else very negative
    target_index: Tensor
    target_ids: Tensor
    target_weights: Tensor
    tasks: list[tuple[int, str]]  # the row and task of each target
    pointers: dict[Pointer, Tensor]  # [n, 2]: flat query index, key index within the row
    probes: Tensor  # [n, 1 + len(PROBES)]


def collate(rows: Sequence[TrainingRow], *, causal: bool) -> TrainingBatch:
    """Pad rows into a batch. Padding is a branch of its own, which no real token sees."""
    length = max(len(row.ids) for row in rows)

    def padded(lists: list[list[int]], fill: int) -> Tensor:
        return torch.tensor([values + [fill] * (length - len(values)) for values in lists])

    branches = padded([row.branches for row in rows], -1)
    visible = (branches[:, None, :] == 0) | (branches[:, None, :] == branches[:, :, None])
    pointers = defaultdict(list)
    for number, row in enumerate(rows):
        for head, query, key in row.pointers:
            pointers[head].append((number * length + query, key))
    targets = [(number, *target) for number, row in enumerate(rows) for target in row.targets]
    probes = [(number * length + index, *classes) for number, row in enumerate(rows) for index, *classes in row.probes]
    return TrainingBatch(
        ids=padded([row.ids for row in rows], 0),
        positions=padded([row.positions for row in rows], 0),
        bias=torch.where(visible.tril() if causal else visible, 0.0, -1e9),
        target_index=torch.tensor([number * length + index for number, index, *_ in targets]),
        target_ids=torch.tensor([target[2] for target in targets]),
        target_weights=torch.tensor([target[3] for target in targets]),
        tasks=[(target[0], target[4]) for target in targets],
        pointers={head: torch.tensor(pairs) for head, pairs in pointers.items()},
        probes=torch.tensor(probes, dtype=torch.long).view(-1, 1 + len(PROBES)),
    )
