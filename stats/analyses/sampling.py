"""What more samples buy: pass@k and majority@k from several solutions to each problem."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from stats import wording
from stats.lift import Lift, accuracy, score_lift
from stats.method import DEFAULT, Method
from stats.resampling import Floats
from stats.wording import Interval

SUBSETS = 256  # majority@k averages over every subset of k samples, or over this many drawn ones
EVERY_K_UP_TO = 8  # with more samples, k doubles


@dataclass(frozen=True, slots=True)
class Draw:
    """One solution to one problem."""

    answer: Hashable  # None is no answer, and has no vote
    correct: bool
    confidence: float | None = None


@dataclass(frozen=True, slots=True)
class AtK:
    """The expected accuracies with k samples of each problem."""

    k: int
    pass_at_k: float  # any of them is right; choosing it needs the gold
    pass_at_k_ci: Interval | None
    majority_at_k: float  # the commonest answer is right
    majority_at_k_ci: Interval | None


@dataclass(frozen=True, slots=True)
class Sampled:
    """pass@k and majority@k, from one sample up to all of them."""

    n: int
    samples: int
    by_k: tuple[AtK, ...]
    vote: Lift  # of the vote among all samples, over a single one

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        first, last = self.by_k[0], self.by_k[-1]
        return (
            f"One sample is right on {wording.percent(first.pass_at_k)} of problems, and at least one of {last.k} on "
            f"{wording.percent(last.pass_at_k)}. {self.vote.describe(f'a vote of {last.k}', 'one sample')}"
        )


def sampled(problems: Sequence[Sequence[Draw]], method: Method = DEFAULT) -> Sampled:
    """Compute pass@k and majority@k, given the same number of draws for each problem.

    pass@k is the unbiased estimate of Chen et al. (2021). A vote is won as the ``vote`` graph's is: by the commonest
    answer, and then by the most confident solution. Solutions that still tie share the problem's score.
    """
    samples = len(problems[0])
    correct = np.array([[draw.correct for draw in draws] for draws in problems], dtype=np.float64)
    confidences = np.array([[draw.confidence or 0.0 for draw in draws] for draws in problems])
    same = np.array(  # [problem, draw, draw]: whether two draws have the same answer
        [[[a.answer is not None and a.answer == b.answer for b in draws] for a in draws] for draws in problems]
    )
    rng = np.random.default_rng(method.seed)

    def majority(k: int) -> Floats:
        if math.comb(samples, k) <= SUBSETS:
            subsets = [list(subset) for subset in combinations(range(samples), k)]
        else:
            subsets = [rng.choice(samples, k, replace=False).tolist() for _ in range(SUBSETS)]
        total = np.zeros(len(problems))
        for subset in subsets:
            votes = same[:, subset][:, :, subset].sum(axis=2)  # [problem, draw]
            standing = 2 * votes + confidences[:, subset]  # a confidence is at most 1, so it only breaks ties
            winners = standing == standing.max(axis=1, keepdims=True)
            total += np.where(winners, correct[:, subset], 0).sum(axis=1) / winners.sum(axis=1)
        return (total / len(subsets)).round(12)

    wrong = (samples - correct.sum(axis=1)).astype(int).tolist()
    rows = []
    for k in range(1, samples + 1):
        if samples <= EVERY_K_UP_TO or k == samples or k.bit_count() == 1:
            passed = accuracy([1 - math.comb(each, k) / math.comb(samples, k) for each in wrong], method)
            voted = accuracy(majority(k), method)
            rows.append(AtK(k, passed.total / passed.n, passed.ci, voted.total / voted.n, voted.ci))
    return Sampled(len(problems), samples, tuple(rows), score_lift(majority(samples), correct.mean(axis=1), method))
