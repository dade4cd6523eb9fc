"""A layer's routed experts: which of them each token goes to, and their products, grouped by expert."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear, silu

from executor.errors import is_out_of_memory
from executor.network.architecture import ExpertRouting
from executor.network.packing import spread, upload_indices
from executor.network.products import Weight, is_emulated, product, widened

Multiply = Callable[[Tensor, Weight], Tensor]  # rows in order of expert, each through its own matrix of a stack

_LEAST_TIER = 16  # rows; a card multiplies fewer no faster


class Experts(NamedTuple):
    """One layer's router, in float32, and its experts' matrices, stacked."""

    router: Tensor  # [E, d]
    bias: Tensor  # [E]
    gate_up: Weight  # [E, 2 * w, d]
    down: Weight  # [E, d, w]


ChoiceHook = Callable[[Experts, Tensor], Tensor]  # sees a layer's choice of experts [T, k], and gives the one to use
_choice_hook: ContextVar[ChoiceHook | None] = ContextVar("choice_hook", default=None)


@contextmanager
def intercepting_choices(hook: ChoiceHook) -> Iterator[None]:
    """Pass this thread's choices of experts through a function. The checks use it to make two passes choose alike."""
    before = _choice_hook.set(hook)
    try:
        yield
    finally:
        _choice_hook.reset(before)


def route(x: Tensor, experts: Experts, routing: ExpertRouting) -> tuple[Tensor, Tensor]:
    """Each token's experts [T, k], and their weights. Routing by runs needs the tokens in whole runs."""
    scores = linear(x.float(), experts.router).sigmoid_()
    ranked = scores + experts.bias  # the bias chooses, and does not weigh
    if routing.capacity:  # each run of positions keeps the experts that any of them likes best
        ranked = ranked.view(-1, routing.run, routing.experts)
        allowed = _best(ranked.amax(1), routing.capacity).unsqueeze(1)
    else:  # each token keeps its best groups of experts
        ranked = ranked.view(len(x), routing.groups, -1)
        allowed = _best(ranked.topk(2).values.sum(2), routing.groups_kept).unsqueeze(2)
    chosen = torch.where(allowed, ranked, -math.inf).view(len(x), -1).topk(routing.per_token).indices
    if hook := _choice_hook.get():
        chosen = hook(experts, chosen)
    weights = scores.gather(1, chosen)
    if routing.per_token > 1:
        weights = weights / (weights.sum(1, keepdim=True) + 1e-20)
    return chosen, weights * routing.scale


def mix(x: Tensor, experts: Experts, routing: ExpertRouting) -> Tensor:
    """[T, d]: the weighted sum of each token's experts."""
    chosen, weights = route(x, experts, routing)
    owners, order = chosen.flatten().sort(stable=True)
    ends = torch.searchsorted(owners, torch.arange(routing.experts, device=x.device), right=True, out_int32=True)
    multiply = _kernel_for(x, experts)(owners, ends)
    gate, up = multiply(x.index_select(0, order // routing.per_token), experts.gate_up).chunk(2, dim=-1)
    outputs = multiply(silu(gate).mul_(up), experts.down)
    # Back in order of token, since adding by index would sum in another order on each run of a GPU.
    outputs = torch.empty_like(outputs).index_copy_(0, order, outputs).view(*chosen.shape, -1)
    return outputs.float().mul_(weights.unsqueeze(2)).sum(1).to(x.dtype)


def grouped(owners: Tensor, ends: Tensor) -> Multiply:
    """One grouped product, with no padding and no wait for the device."""
    return lambda x, stack: torch._grouped_mm(x, widened(stack, x.dtype).transpose(1, 2), offs=ends)


def padded(owners: Tensor, ends: Tensor) -> Multiply:
    """A batched product for each tier of experts that are about as busy. Learning their counts waits for the device.

    Masks tend to choose the same experts, so padding all to the busiest could multiply the rows by E / k.
    """
    counts = np.diff(ends.cpu().numpy().astype(np.int64), prepend=0)
    starts, usual = np.cumsum(counts) - counts, max(_LEAST_TIER, 2 * len(owners) // len(counts))
    tiers = np.ceil(np.log2(np.maximum(counts / usual, 1)) / 2)  # each up to four times as busy as the one below
    places, taken = np.empty(len(owners), dtype=np.int64), 0
    batches: list[tuple[Tensor | slice, Tensor]] = []
    for tier in np.unique(tiers[counts > 0]):
        own = np.where(tiers == tier, counts, 0)
        whole = 2 * np.count_nonzero(own) > len(own)  # then the idle experts cost less than a copy of the others
        members = np.arange(len(own)) if whole else np.flatnonzero(own)
        cells = np.minimum(starts[members, None] + np.arange(own.max()), len(owners) - 1)  # padded with any rows
        member, rank = spread(own[members])
        places[cells[member, rank]] = taken + member * cells.shape[1] + rank
        taken += cells.size
        which, rows = upload_indices([members, cells.ravel()], owners.device)
        batches.append((slice(None) if whole else which, rows.view(cells.shape)))
    (place,) = upload_indices([places], owners.device)

    def multiply(x: Tensor, stack: Weight) -> Tensor:
        products = [x[rows].bmm(widened(stack[which], x.dtype).transpose(1, 2)) for which, rows in batches]
        return torch.cat([each.flatten(0, 1) for each in products]).index_select(0, place)

    return multiply


def one_by_one(owners: Tensor, ends: Tensor) -> Multiply:
    """A product for each expert that has tokens. Only for the CPU, where a call is cheap and padding is not."""
    used, counts = (values.tolist() for values in owners.unique_consecutive(return_counts=True))  # type: ignore[no-untyped-call]
    return lambda x, stack: torch.cat(
        [product(part, stack[e]) for e, part in zip(used, torch.split(x, counts), strict=True)]
    )


def _kernel_for(x: Tensor, experts: Experts) -> Callable[[Tensor, Tensor], Multiply]:
    aligned = all(size % 8 == 0 for size in experts.down.shape[1:])
    # A grouped product would widen every int8 expert, and the others widen only those in use.
    if aligned and isinstance(experts.down, Tensor) and not is_emulated(x) and has_grouped(x.device, x.dtype):
        return grouped
    return one_by_one if x.is_cpu else padded


@cache
def has_grouped(device: torch.device, dtype: torch.dtype) -> bool:
    """Whether PyTorch has a grouped product here, and it gives the right result, an idle expert included."""
    if device.type != "cpu":
        # On other cards, later ones too, and in other precisions, PyTorch falls back on a launch for each expert.
        is_nvidia = device.type == "cuda" and torch.version.hip is None
        if not is_nvidia or dtype != torch.bfloat16 or torch.cuda.get_device_capability(device)[0] not in (9, 10):
            return False
    noise = torch.Generator().manual_seed(0)
    x, stack = (torch.randn(shape, generator=noise).to(device, dtype) / 4 for shape in ((7, 32), (3, 16, 32)))
    owners, ends = torch.tensor([0, 0, 2, 2, 2, 2, 2]).to(device), torch.tensor([2, 2, 7]).int().to(device)
    try:
        return torch.allclose(grouped(owners, ends)(x, stack), padded(owners, ends)(x, stack), atol=0.03)
    except (RuntimeError, AttributeError) as error:
        if is_out_of_memory(error):
            raise
        return False


def _best(scores: Tensor, count: int) -> Tensor:
    """Whether each score is among the `count` best of its row."""
    return torch.zeros_like(scores, dtype=torch.bool).scatter_(1, scores.topk(count).indices, True)
