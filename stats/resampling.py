"""The paired bootstrap and the sign-flip test. The unit is the problem, also where there are several seeds.

Scores take few distinct values, so both work on the distinct rows and their counts. That draws from the same
distribution as resampling problem by problem, does not depend on the problems' order, and costs the same for a million
problems as for a hundred.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from stats import wording
from stats.wording import Interval
from store import InputError

Floats = NDArray[np.float64]
Scores = Sequence[float] | Floats  # one score from 0 to 1 for each problem

RESAMPLES = 9_999
FEW_CHANGES = 25  # with fewer changed problems, the percentile bootstrap covers less often than it claims
_CELLS = 2_000_000  # the most numbers held at once
_DIGITS = 9  # sums of fractions that agree to here are ties


def aligned(*runs: Scores) -> Floats:
    """Check several runs' scores on the same problems, and return them as one array [problem, run]."""
    lengths = [len(run) for run in runs]
    if len(set(lengths)) > 1:
        raise InputError(f"Paired scores need one entry for each problem in every run, but the lengths are {lengths}.")
    if not lengths[0]:
        raise InputError("There are no problems to compare.")
    scores = np.column_stack([np.asarray(run, dtype=np.float64) for run in runs])
    outside = scores[~((scores >= 0) & (scores <= 1))]
    if outside.size:
        raise InputError(f"A score of {outside[0]:g} is not between 0 and 1. Leave out problems that have no score.")
    return scores


@dataclass(frozen=True, slots=True)
class CountedRows:
    """Problems, as distinct rows of numbers and how many problems have each."""

    rows: Floats  # [distinct, columns]
    counts: NDArray[np.int64]  # [distinct]

    @classmethod
    def of(cls, values: Floats) -> Self:
        """Count the distinct rows, given one row for each problem."""
        ordered = values[np.lexsort(values.T)]  # np.unique would order the rows otherwise, and so change the draws
        differs_from_previous = (ordered[1:] != ordered[:-1]).any(axis=1)
        starts = np.flatnonzero(np.r_[True, differs_from_previous])
        return cls(ordered[starts], np.diff(np.r_[starts, len(ordered)]))

    @property
    def n(self) -> int:
        """The number of problems."""
        return int(self.counts.sum())

    def resampled_means(self, seed: int) -> Floats:
        """Each column's mean in every bootstrap resample of the problems: [columns, RESAMPLES]."""
        rng = np.random.default_rng(seed)
        draws = (rng.multinomial(self.n, self.counts / self.n, size) for size in _batches(len(self.counts)))
        return np.concatenate([counts @ self.rows for counts in draws]).T / self.n


def _batches(width: int) -> list[int]:
    """Split RESAMPLES into batches small enough to hold in memory."""
    size = max(1, _CELLS // width)
    return [min(size, RESAMPLES - start) for start in range(0, RESAMPLES, size)]


def quotient(numerator: Floats, denominator: Floats) -> Floats:
    """Division in which x/0 is infinite and 0/0 is NaN, without a warning."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return numerator.round(12) / denominator.round(12)


def percentile_interval(estimates: Floats, confidence: float) -> Interval:
    """The central share of bootstrap estimates, leaving out those that are 0/0."""
    tail = (1 - confidence) / 2
    low, high = np.nanquantile(estimates, [tail, 1 - tail], method="inverted_cdf")
    return round(float(low), 12), round(float(high), 12)


def sign_flip_p(differences: Scores, seed: int = 0) -> float:
    """The two-sided paired permutation test: under no effect, each problem's difference has either sign.

    It is exact whenever the null distribution fits in memory, as it does for averages over seeds and for Sudoku's
    cells; otherwise it draws RESAMPLES sign patterns. On right-or-wrong scores it equals the exact McNemar test.
    """
    values = np.asarray(differences, dtype=np.float64)
    sizes, counts = np.unique(np.abs(values[np.abs(values) > 1e-12]).round(14), return_counts=True)
    threshold = abs(values.sum()) - 10.0 ** (2 - _DIGITS)
    if threshold <= 0:
        return 1.0
    null = _exact_null(sizes, counts)
    if null is not None:
        sums, chances = null
        return min(1.0, float(chances[np.abs(sums) >= threshold].sum()))
    rng = np.random.default_rng(seed)
    drawn = [(2 * rng.binomial(counts, 0.5, (size, len(counts))) - counts) @ sizes for size in _batches(len(counts))]
    return (1 + int((np.abs(np.concatenate(drawn)) >= threshold).sum())) / (1 + RESAMPLES)


def _exact_null(sizes: Floats, counts: NDArray[np.intp]) -> tuple[Floats, Floats] | None:
    """Every signed sum of the differences and its chance, or None if there are too many to list."""
    sums, chances = np.zeros(1), np.ones(1)
    budget = _CELLS
    for size, count in zip(sizes, counts, strict=True):
        budget -= len(sums) * (count + 1)
        if budget < 0:
            return None
        plus = np.arange(count + 1)
        binomial = np.exp(-special.betaln(plus + 1, count - plus + 1) - math.log(count + 1) - count * math.log(2))
        every = np.add.outer(sums, size * (2 * plus - count)).ravel()
        _, first, group = np.unique(every.round(_DIGITS), return_index=True, return_inverse=True)
        sums, chances = every[first], np.bincount(group, np.outer(chances, binomial).ravel()).astype(np.float64)
    return sums, chances


@dataclass(frozen=True, slots=True)
class SeedSpread:
    """How much accuracy moves between seeds, on the problems that every seed scored."""

    n: int
    accuracies: dict[str, float]  # by seed
    sd: float  # ddof = 1
    identical: bool  # every seed gave the very same text

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        seeds = len(self.accuracies)
        if self.identical:
            return f"The {seeds} seeds gave identical outputs, so seed variance is zero by construction, not a finding."
        lowest, highest = min(self.accuracies.values()), max(self.accuracies.values())
        return (
            f"Over {seeds} seeds, on the {wording.count(self.n, 'problem')} that all of them scored, "
            f"accuracy runs from {wording.span((lowest, highest), wording.percent)} "
            f"(SD {100 * self.sd:.2f} points); the intervals hold for these seeds and leave that spread out."
        )


def average_over_seeds(runs: Iterable[Mapping[str, float]]) -> dict[str, float]:
    """Each problem's mean score over the seeds that scored it."""
    scores: defaultdict[str, list[float]] = defaultdict(list)
    for run in runs:
        for problem, score in run.items():
            scores[problem].append(score)
    return {problem: math.fsum(values) / len(values) for problem, values in scores.items()}


def problem_numbers(problems: Sequence[str] | None, solutions: int) -> NDArray[np.intp]:
    """Each solution's problem as a number from 0, in the order of their names. With no names, each has its own."""
    return np.arange(solutions) if problems is None else np.unique(problems, return_inverse=True)[1]


def seed_spread(runs: Mapping[str, Mapping[str, float]], *, identical: bool = False) -> SeedSpread | None:
    """Measure how accuracy varies between seeds. Returns None unless two or more seeds share a problem."""
    shared = set.intersection(*map(set, runs.values())) if len(runs) > 1 else set()
    if not shared:
        return None
    accuracies = {seed: math.fsum(run[problem] for problem in shared) / len(shared) for seed, run in runs.items()}
    return SeedSpread(len(shared), accuracies, statistics.stdev(accuracies.values()), identical)
