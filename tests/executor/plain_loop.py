"""A denoising loop for one prompt in float64, which shares no code with the executor's."""

from itertools import pairwise

import torch
from safetensors.torch import load_file

from tests.support.checkpoints import TINY, tiny_model


def plain_forward(a, weights, ids, run, kept, maps=None):
    """Logits at the positions `run`. Keys and values elsewhere are those that earlier passes left in `kept`.

    Each layer's attention, as [heads, run, positions in the order of `kept`], is added to the list `maps`.
    """

    def w(role, layer=None, part="weight"):
        return weights.get(a.tensor_name(role, layer, part))

    def norm(x, gain):
        return gain * x / (x.square().mean(-1, keepdim=True) + a.norm_eps).sqrt()

    def heads(x, role, layer):
        y = (x @ w(role, layer).T + (w(role, layer, "bias") if a.qkv_bias else 0)).view(len(x), -1, a.head_width)
        if role != "v":
            low, high = (norm(y, w(f"{role}_norm", layer)) if a.qk_norm else y).chunk(2, -1)
            turned = torch.complex(low, high) * torch.exp(1j * angles[:, None])
            y = torch.cat([turned.real, turned.imag], -1)
        return y.repeat_interleave(a.heads // y.shape[1], 1)

    angles = torch.tensor(run)[:, None] * a.rope_theta ** (-torch.arange(0, a.head_width, 2).double() / a.head_width)
    x = w("embedding")[[ids[at] for at in run]]
    for layer in range(a.layers):
        q, k, v = (heads(norm(x, w("attention_norm", layer)), role, layer) for role in "qkv")
        kept.setdefault(layer, {}).update(zip(run, torch.stack([k, v], 1), strict=True))
        k, v = torch.stack(list(kept[layer].values())).unbind(1)
        attention = (torch.einsum("qhw,khw->hqk", q, k) / a.head_width**0.5).softmax(-1)
        if maps is not None:
            maps.append(attention)
        x = x + torch.einsum("hqk,khw->qhw", attention, v).flatten(1) @ w("out", layer).T
        n = norm(x, w("mlp_norm", layer))
        x = x + (torch.nn.functional.silu(n @ w("gate", layer).T) * (n @ w("up", layer).T)) @ w("down", layer).T
    return norm(x, w("final_norm")) @ w("head").T


def weights_of(family):
    return {k: v.double() for file in (TINY / family).glob("model*.safetensors") for k, v in load_file(file).items()}


def written_at_once(confidences, decoding, quota):
    """How many of these, the largest first, a step writes."""
    if decoding.commit:
        counts = range(1, len(confidences) + 1)
        bounds = {n: max(0, sum(confidences[:n]) - (n - 1)) - (1 - confidences[n - 1]) for n in counts}
        return max([1, *(n for n in counts if bounds[n] > 0.25)])
    return max(1, sum(c >= decoding.threshold for c in confidences)) if decoding.threshold else quota


def quotas_of(count, decoding):
    """How many of a block's `count` open positions each step writes."""
    if decoding.commit or decoding.threshold:
        return [1] * count
    steps = decoding.steps // decoding.blocks
    if decoding.schedule == "llada":
        return [len(range(step, count, steps)) for step in range(min(steps, count))]
    times, quotas = torch.linspace(1, 1e-3, steps + 1), []
    for now, then in pairwise(times[:-1]):
        quotas.append(int((count - sum(quotas)) * (1 - then / now)))
    return [quota for quota in [*quotas, count - sum(quotas)] if quota]


def rank_by(order, allowed):
    """Each position's score, from the probabilities of the tokens that may be written."""
    q = allowed / allowed.sum(-1, keepdim=True)
    top = q.topk(2).values
    return {
        "low-confidence": allowed.amax(-1),
        "maskgit-plus": top[:, 0],
        "topk-margin": top[:, 0] - top[:, 1],
        "entropy": (q * (q + 1e-10).log()).sum(-1),
        "sequential": -torch.arange(len(q)),
    }[order]


def plain_generate(family, prompt, decoding, canvas=(), guided=None):
    a, vocabulary, weights = tiny_model(family).network.architecture, tiny_model(family).vocabulary, weights_of(family)
    mask, width, shift = vocabulary.mask_id, decoding.block_length, int(a.logit_shift)
    ids = prompt + [mask if token is None else token for token in canvas] + [mask] * (decoding.gen_length - len(canvas))
    given = [at for at, token in enumerate(ids) if token != mask]
    hidden = given if guided is None else range(*guided)
    last_first = most_attended = None
    for first in range(len(prompt), len(ids), width):
        beyond = len(ids) if decoding.window is None else max(first + width + decoding.window, given[-1] + 1)
        run = present = [at for at in range(len(ids)) if at < beyond or at == len(ids) - 1]
        candidates = [at for at in range(first, first + width) if ids[at] == mask]
        quotas = quotas_of(len(candidates), decoding)
        if decoding.refresh is None or last_first is None:
            kept, kept_unprompted = {}, {}
        else:
            stop = first + width if decoding.window is None else len(ids)
            on_canvas = [at for at in present if last_first <= at < stop]
            run = sorted(most_attended[: round(decoding.refresh * len(prompt))]) + on_canvas
        while candidates:
            maps = []
            logits = plain_forward(a, weights, ids, run, kept, maps)
            if last_first != first:
                from_open = torch.stack(maps[1:])[:, :, [run.index(at - shift) for at in candidates]]
                last_first = first
                most_attended = from_open.sum((0, 1, 2))[: len(prompt)].argsort(descending=True).tolist()
            if decoding.cfg_scale:
                unprompted = [mask if at in hidden else token for at, token in enumerate(ids)]
                logits += decoding.cfg_scale * (logits - plain_forward(a, weights, unprompted, run, kept_unprompted))
            p = logits[[run.index(at - shift) for at in candidates]].softmax(-1)
            p[:, mask] = p[:, vocabulary.size :] = 0
            best = sorted(zip(rank_by(decoding.order, p).tolist(), p.argmax(-1).tolist(), candidates, strict=True))[
                ::-1
            ]
            best = best[: written_at_once([score for score, *_ in best], decoding, quotas.pop(0))]
            for _, token, at in best:
                ids[at] = token
            candidates = [at for at in range(first, first + width) if ids[at] == mask]
            if decoding.focus:
                candidates = candidates[: max([decoding.focus, *quotas[:1]])]
                run = sorted({at for *_, at in best} | {at - shift for at in candidates})
            elif decoding.cache != "none":
                stop = first + width if decoding.cache == "dual" else len(ids)
                run = [at for at in present if first - shift <= at < stop]
    return ids[len(prompt) :]
