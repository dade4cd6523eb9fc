"""Several seeds of one condition. The unit stays the problem: seed x problem rows are never pooled."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stats import wording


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
    """The spread of each seed's scores by problem; None without two seeds that share a problem."""
    shared = set.intersection(*map(set, runs.values())) if len(runs) > 1 else set()
    if not shared:
        return None
    accuracies = {seed: math.fsum(run[problem] for problem in shared) / len(shared) for seed, run in runs.items()}
    return SeedSpread(len(shared), accuracies, statistics.stdev(accuracies.values()), identical)
