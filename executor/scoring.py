"""The likelihood of a text after a prompt, as the lower bound that masked diffusion is trained on (Nie et al. 2025).

Mask k of the text's L tokens, and take the mean log-probability of the masked ones. The bound is the sum, over k from
1 to L, of that mean's expectation over all masks of k tokens. LLaDA estimates it from random masks. So do we, with two
changes that lower the error and add no bias:

- A k with few masks has all of them run, so a short text is exact. The rest are spread over the other k,
  more densely where k is small, since a mean over few tokens is the noisiest.
- Most of the noise is in which tokens a mask happens to hit, as some are always hard and others always easy. The
  earlier masks tell which those are, so that part is subtracted (a control variate).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from executor.errors import InputError
from executor.network.packing import Indices, Pass, Ragged, upload_indices
from executor.network.transformer import Backbone
from executor.records import Score

Floats = NDArray[np.float64]

# The weight of the latest mask in what is known of the tokens. Masks come by size, so the latest are the most alike.
_LEARNING_RATE = 0.25
# The first share t of the random masks covers the first share t**_TILT of the sizes. 1 would spread them evenly.
_TILT = 1.4


class Stratum(NamedTuple):
    """Masks of about one size, whose mean stands for a part of the sum over k."""

    size: int  # the least k that it could hold. No draw changes it, so sorting by it adds no bias.
    weight: float  # how many values of k it stands for
    masks: list[Indices]  # each lists the positions that it hides, from the left
    is_complete: bool  # these are all the masks that there are


def score_texts(
    network: Backbone,
    mask_id: int,
    prompts: Sequence[Sequence[int]],
    texts: Sequence[Sequence[int]],
    samples: int,
    seeds: Sequence[int],
    batch_size: int,
) -> list[Score]:
    """Score each text after its prompt. Raises `FloatingPointError` if the network's logits are not finite."""
    strata_by_text = [
        choose_masks(len(text), samples, np.random.default_rng(seed % 2**64))
        for text, seed in zip(texts, seeds, strict=True)
    ]
    masked_texts = (
        MaskedText(prompt, text, mask)
        for prompt, text, strata in zip(prompts, texts, strata_by_text, strict=True)
        for mask in _masks_of(strata)
    )
    results = _log_probabilities(network, mask_id, masked_texts, batch_size)
    scores = []
    for prompt, text, strata in zip(prompts, texts, strata_by_text, strict=True):
        masks, length = _masks_of(strata), len(prompt) + len(text)
        log_likelihood, standard_error = estimate(len(text), strata, list(islice(results, len(masks))))
        flops = sum(network.architecture.flops(length, length, len(mask)) for mask in masks)
        scores.append(Score(log_likelihood, standard_error, len(masks), len(masks) * length, flops))
    return scores


def choose_masks(length: int, samples: int, rng: np.random.Generator) -> list[Stratum]:
    """At most `samples` masks for a text of this length, the largest first."""
    is_exact = 2**length - 1 <= samples
    if not is_exact and samples < 2:
        raise InputError(f"samples={samples} gives no standard error for a text of {length} tokens: use at least 2.")
    strata = []
    sizes, budget = set(range(1, length + 1)), samples
    # Run every mask of a size that needs no more than its even share of the budget, and the one mask that hides all.
    for size in sorted(sizes, key=lambda size: math.comb(length, size)):
        count = math.comb(length, size)
        is_affordable = (size == length or count * len(sizes) <= budget) and budget - count >= 2
        if not is_exact and not is_affordable:
            break
        masks = [np.array(mask, dtype=np.int64) for mask in combinations(range(length), size)]
        strata.append(Stratum(size, 1.0, masks, is_complete=True))
        sizes.remove(size)
        budget -= count
    if sizes:
        strata += _random_strata(length, np.array(sorted(sizes)), budget, rng)
    return sorted(strata, key=lambda stratum: stratum.size, reverse=True)


def _random_strata(length: int, sizes: Indices, count: int, rng: np.random.Generator) -> list[Stratum]:
    """`count` random masks, in pairs, since it takes two to show a spread.

    Lay `sizes` along a line, each one unit wide. A pair stands for a stretch of that line, and each of its masks takes
    the size at a random point of its own half.
    """
    strata = []
    for pair in np.array_split(np.arange(count), count // 2):
        start, stop = (len(sizes) * (int(edge) / count) ** _TILT for edge in (pair[0], pair[-1] + 1))
        points = start + (stop - start) * (np.arange(len(pair)) + rng.random(len(pair))) / len(pair)
        masks = [np.sort(rng.choice(length, sizes[int(point)], replace=False)) for point in points]
        strata.append(Stratum(int(sizes[int(start)]), stop - start, masks, is_complete=False))
    return strata


def estimate(length: int, strata: Sequence[Stratum], log_probabilities: Sequence[Floats]) -> tuple[float, float]:
    """The bound and its standard error, from the log-probabilities of each mask's tokens, in the strata's order."""
    difficulty = TokenDifficulty(length)
    results = iter(log_probabilities)
    total = variance = 0.0
    for stratum in strata:
        means = []
        for mask in stratum.masks:
            observed = next(results)
            luck = 0.0 if stratum.is_complete else difficulty.luck_of(mask)
            means.append(observed.mean() - luck)
            difficulty.learn(mask, observed)
        total += stratum.weight * float(np.mean(means))
        if not stratum.is_complete:
            variance += stratum.weight**2 * float(np.var(means, ddof=1)) / len(means)
    return total, math.sqrt(variance)


class TokenDifficulty:
    """Each token's usual log-probability in the masks so far, and how well that has predicted the latest ones."""

    def __init__(self, length: int) -> None:
        self._usual = np.zeros(length)
        self._times_seen = np.zeros(length)
        self._covariance = self._variance = 0.0  # of the usual values with the observed ones, and of the usual values

    def luck_of(self, mask: Indices) -> float:
        """How much easier this mask's tokens are than the average token. Over random masks, its mean is exactly 0."""
        if self._variance == 0:
            return 0.0
        slope = min(max(self._covariance / self._variance, 0.0), 1.0)
        return slope * float(self._usual[mask].mean() - self._usual.mean())

    def learn(self, mask: Indices, observed: Floats) -> None:
        """Take in the log-probabilities of one mask's tokens."""
        predicted = self._usual[mask] - self._usual[mask].mean()
        self._covariance += _LEARNING_RATE * (float(predicted @ observed) - self._covariance)
        self._variance += _LEARNING_RATE * (float(predicted @ predicted) - self._variance)
        self._times_seen[mask] += 1
        rate = np.maximum(1 / self._times_seen[mask], _LEARNING_RATE)
        self._usual[mask] += rate * (observed - self._usual[mask])


class MaskedText(NamedTuple):
    """One sequence to run: a prompt, and a text with some of its positions hidden."""

    prompt: Sequence[int]
    text: Sequence[int]
    mask: Indices


def _masks_of(strata: Sequence[Stratum]) -> list[Indices]:
    return [mask for stratum in strata for mask in stratum.masks]


def _log_probabilities(
    network: Backbone, mask_id: int, masked_texts: Iterator[MaskedText], batch_size: int
) -> Iterator[Floats]:
    """For each sequence in turn, the log-probabilities of its hidden tokens."""
    while batch := list(islice(masked_texts, batch_size)):
        values = _run(network, mask_id, batch).cpu().numpy().astype(np.float64)
        if not np.isfinite(values).all():
            raise FloatingPointError
        stops = np.cumsum([len(each.mask) for each in batch])
        yield from np.split(values, stops[:-1])


@torch.inference_mode()
def _run(network: Backbone, mask_id: int, batch: Sequence[MaskedText]) -> Tensor:
    """One pass, with no padding. The last layer and the head run only at the hidden positions."""
    sequences, reads, targets, start = [], [], [], 0
    for prompt, text, mask in batch:
        ids = np.array([*prompt, *text], dtype=np.int64)
        hidden = len(prompt) + mask
        targets.append(ids[hidden])
        ids[hidden] = mask_id
        sequences.append(ids.tolist())
        reads.append(start + hidden - int(network.architecture.logit_shift))
        start += len(ids)
    whole = Pass.whole(sequences, network.device)
    keys = whole.every_token
    read_counts = np.array([len(each) for each in reads])
    read_tokens = Ragged.of(read_counts, np.array(keys.key_starts), np.array(keys.key_counts), network.device)
    read, target = upload_indices([np.concatenate(reads), np.concatenate(targets)], network.device)
    logits = network.logits(replace(whole, reads=read, read_tokens=read_tokens)).float()
    return logits.gather(1, target.unsqueeze(1)).squeeze(1) - logits.logsumexp(1)
