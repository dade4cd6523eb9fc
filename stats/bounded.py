"""The score test and its interval, for scores that are bounded and need not be symmetric or right-or-wrong.

A bootstrap or a t-test sees only the values that occurred, so both fail where a rare, large value is absent from the
sample. The score test takes its variance from the likeliest distribution under the hypothesis (empirical likelihood,
Owen 1988), which may put weight on the most extreme value that a problem could have. On right-or-wrong scores it gives
Wilson's interval for an accuracy and Tango's for a lift.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import optimize, special

from stats.intervals import Share, critical_z
from stats.resampling import CountedRows, Floats
from stats.wording import Interval

_IMPOSSIBLE = 1e12  # the statistic of a value that the bounds rule out
_UNBOUNDED = 1e4  # an interval that reaches this far from its estimate has no limit


@dataclass(frozen=True, slots=True)
class Ratio:
    """One sum over problems divided by another. A mean is the case in which each denominator is 1.

    >>> [round(limit, 3) for limit in Ratio.mean(np.ones(10), 0, 1).interval(0.95)]  # Wilson's, for 10 of 10
    [0.722, 1.0]
    """

    problems: CountedRows  # of (numerator, denominator)
    extremes: Floats  # [any, 2]: the corners of the region in which a problem's (numerator, denominator) must lie

    @classmethod
    def of(cls, numerators: Floats, denominators: Floats, extremes: Sequence[tuple[float, float]]) -> Self:
        """From one numerator and one denominator for each problem."""
        return cls(CountedRows.of(np.column_stack([numerators, denominators])), np.array(extremes, dtype=np.float64))

    @classmethod
    def mean(cls, totals: Floats, lowest: float, highest: float, weights: Floats | None = None) -> Self:
        """The mean of values from `lowest` to `highest`. With `weights`, each total is of that many values."""
        weights = np.ones(len(totals)) if weights is None else weights
        most = float(weights.max())
        return cls.of(totals, weights, [(lowest * most, most), (highest * most, most)])

    @property
    def estimate(self) -> float:
        """The ratio in the sample."""
        numerator, denominator = self.problems.counts @ self.problems.rows
        return float(numerator / denominator)

    def p(self, value: float = 0.0) -> float:
        """The two-sided p of the hypothesis that the true ratio is `value`."""
        return float(special.chdtrc(1, self._statistic(value)))

    def interval(self, confidence: float) -> Interval:
        """The values that the test does not reject. A limit is infinite where the denominator may be zero."""
        critical, estimate = critical_z(confidence) ** 2, self.estimate

        def excess(value: float) -> float:
            return self._statistic(value) - critical

        def limit(step: float) -> float:
            while excess(estimate + step) < 0:
                step *= 2
                if abs(step) > _UNBOUNDED:
                    return math.copysign(math.inf, step)
            return round(float(optimize.brentq(excess, estimate, estimate + step, xtol=1e-12, maxiter=500)), 10) + 0.0

        return limit(-0.05), limit(0.05)

    def _statistic(self, value: float) -> float:
        """The squared z of the residuals, whose mean is zero if the ratio is `value`."""
        counts = self.problems.counts
        residuals, bounds = self.problems.rows @ [1, -value], self.extremes @ [1, -value]
        total = float(counts @ residuals)
        if abs(total) < 1e-9:
            return 0.0
        if total < 0:
            residuals, bounds, total = -residuals, -bounds, -total
        if bounds.min() >= 0:
            return _IMPOSSIBLE

        # The likeliest distribution with a mean of zero divides each problem's weight by 1 + tilt * residual, and
        # gives any weight that is left to the lowest bound. Its variance makes z squared equal to tilt * total.
        def tilted_total(tilt: float) -> float:
            return float(counts @ (residuals / (1 + tilt * residuals)))

        steepest = (1 - 1e-12) / -float(min(bounds.min(), residuals.min()))
        if tilted_total(steepest) >= 0:
            return min(steepest * total, _IMPOSSIBLE)
        return float(optimize.brentq(tilted_total, 0, steepest, maxiter=500)) * total


def clustered_share(totals: Floats, sizes: Floats, confidence: float) -> Share:
    """A share of solutions, from how many each problem has and how many of those count. Problems are the unit."""
    present = sizes > 0
    if not present.any():
        return Share(0, 0, None)
    interval = Ratio.mean(totals[present], 0, 1, sizes[present]).interval(confidence)
    return Share(float(totals.sum()), float(sizes.sum()), interval)
