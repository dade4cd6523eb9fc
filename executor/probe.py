"""Where a completion's attention goes, by step and layer (section 5.6 of the paper).

A completion's commit steps give back the canvas that any step saw. The probe runs that canvas again, alone and with no
cache, so it cannot change the text and never meets padding.
"""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from executor.errors import InputError
from executor.network import Backbone
from executor.records import AttentionShares, Completion

COMPLETION = "completion"
Spans = Mapping[str, tuple[int, int]]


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
    mask_id: int,
    prompt_ids: Sequence[int],
    spans: Spans,
    completion: Completion,
    steps: Sequence[int],
    layers: Sequence[int],
) -> Iterator[AttentionShares]:
    """The shares at each of `steps` that the completion reached. It must hold its whole canvas."""
    total = len(prompt_ids) + len(completion.token_ids)
    spans = {**spans, COMPLETION: (len(prompt_ids), total)}
    tokens = {name: stop - start for name, (start, stop) in spans.items()}
    received: dict[int, Tensor] = {}  # by layer: [keys]

    def visit(layer: int, weights: Tensor) -> None:
        received[layer] = weights[:, len(prompt_ids) :].mean(dim=(0, 1)).cpu().double()

    for step in steps:
        if step > max(completion.commit_steps):
            continue
        written = zip(completion.token_ids, completion.commit_steps, strict=True)
        with torch.inference_mode():
            network.attention_maps([*prompt_ids, *(t if at < step else mask_id for t, at in written)], layers, visit)
        for layer in layers:
            shares = {name: float(received[layer][start:stop].sum()) for name, (start, stop) in spans.items()}
            yield AttentionShares(step, layer, shares, tokens, total)
