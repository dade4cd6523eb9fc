"""Where a completion's attention goes, by step and layer (section 5.6 of the paper).

The probe runs the canvas that a step saw again, alone and with no cache, so it cannot change the text and never meets
padding.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from executor.errors import InputError
from executor.network.transformer import Backbone
from executor.records import AttentionShares, Step

COMPLETION = "completion"
Spans = Mapping[str, tuple[int, int]]


def check_probed(what: str, numbers: Sequence[int], count: int) -> None:
    """Raise `InputError` for a step or a layer that is not among the `count` that there are."""
    wrong = [number for number in numbers if not 0 <= number < count]
    if wrong:
        raise InputError(f"There is no {what} {wrong[0]} to probe: choose from 0 to {count - 1}.")


def check_spans(spans: Spans, prompt_length: int) -> None:
    """Raise `InputError` for a span that is not a stretch of the prompt."""
    for name, (start, stop) in spans.items():
        if name == COMPLETION:
            raise InputError(f"The span name {COMPLETION!r} is taken by the canvas: call the prompt's span otherwise.")
        if not 0 <= start <= stop <= prompt_length:
            raise InputError(
                f"The span {name!r}, ({start}, {stop}), must lie within its prompt of {prompt_length} tokens."
            )


def attention_shares(
    network: Backbone,
    prompt_ids: Sequence[int],
    spans: Spans,
    history: Sequence[Step],
    stride: int,
    steps: Sequence[int],
    layers: Sequence[int],
) -> Iterator[AttentionShares]:
    """The shares at each of `steps` that the completion reached, from its state after every step that was run."""
    for step in steps:
        index = bisect_left(history, step, key=lambda each: each.step)
        if index == len(history):
            continue
        settled, total = history[index].seen
        ids = list(prompt_ids)
        if index > 0:  # the step saw what the one before it left
            ids += [*history[index - 1].canvas_ids, *history[index - 1].surplus_ids]
        ids = ids[:total] + [history[0].mask_id] * (total - len(ids))
        # The queries are the positions that the step could write. One that predicts left to right has only its last.
        first_query = min(max(settled, len(prompt_ids)), total - 1)
        received = _received(network, ids, settled, stride, first_query, layers)
        regions = {**spans, COMPLETION: (len(prompt_ids), total)}
        tokens = {name: stop - start for name, (start, stop) in regions.items()}
        for layer in layers:
            shares = {name: float(received[layer][start:stop].sum()) for name, (start, stop) in regions.items()}
            yield AttentionShares(step, layer, shares, tokens, total)


@torch.inference_mode()
def _received(
    network: Backbone, ids: list[int], settled: int, stride: int, first_query: int, layers: Sequence[int]
) -> dict[int, Tensor]:
    """By layer: the mean attention that each key receives from the queries from `first_query` on."""
    received = {}

    def visit(layer: int, weights: Tensor) -> None:
        received[layer] = weights[:, first_query:].mean(dim=(0, 1)).cpu().double()

    network.attention_maps(ids, layers, visit, settled, stride)
    return received
