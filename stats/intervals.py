"""Confidence intervals and the score test, which need no resampling.

They use scipy.special rather than scipy.stats, whose import alone would be a third of a comparison's time.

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

from stats.resampling import CountedRows, Floats
from stats.wording import Interval

_INSIDE = 1e-9  # Tango's statistic is 0/0 at the estimate when no pair differs, and at -1 and 1


@dataclass(frozen=True, slots=True)
class Share:
    """`total` out of `n`, with its interval. Both are None for 0 out of 0."""

    total: float  # a count, or a sum of fractional scores
    n: float
    ci: Interval | None

    @property
    def value(self) -> float | None:
        """The share as a fraction."""
        return self.total / self.n if self.n else None


def critical_z(confidence: float) -> float:
    """The two-sided normal quantile: 1.96 at 0.95."""
    return -float(special.ndtri((1 - confidence) / 2))


def wilson(count: int, n: int, confidence: float = 0.95, design_effect: float = 1) -> Share:
    """A proportion with Wilson's score interval. Clustered cases multiply its variance by `design_effect`."""
    if n == 0:
        return Share(0, 0, None)
    z = critical_z(confidence) * math.sqrt(design_effect)
    centre = (count + z**2 / 2) / (n + z**2)
    half = z * math.sqrt(count * (n - count) / n + z**2 / 4) / (n + z**2)
    low = centre - half if count > 0 else 0.0
    high = centre + half if count < n else 1.0
    return Share(count, n, (low, high))


def tango(fixed: int, broken: int, n: int, confidence: float = 0.95) -> Interval:
    """Tango's (1998) score interval for the paired difference (fixed - broken) / n."""
    z = critical_z(confidence)

    def excess(delta: float) -> float:
        linear = (2 * n - fixed + broken) * delta - (fixed + broken)
        # The most likely share of broken problems, were the difference `delta`.
        q = (math.sqrt(max(linear**2 + 8 * n * broken * delta * (1 - delta), 0)) - linear) / (4 * n)
        return abs(fixed - broken - n * delta) - z * math.sqrt(max(n * (2 * q + delta * (1 - delta)), 0))

    def limit(edge: float) -> float:
        near, far = (fixed - broken) / n + edge * _INSIDE, edge * (1 - _INSIDE)
        if (far - near) * edge <= 0 or excess(far) <= 0:
            return edge
        return near if excess(near) >= 0 else float(optimize.brentq(excess, near, far, xtol=1e-13))

    return limit(-1.0), limit(1.0)


def fix_break_interval(fixed: int, broken: int, confidence: float = 0.95) -> Interval:
    """The exact interval for fixed / broken: Clopper-Pearson limits on the share of fixes, turned into odds."""
    tail = (1 - confidence) / 2
    fewest_fixes = float(special.betaincinv(fixed, broken + 1, tail)) if fixed else 0.0
    fewest_breaks = float(special.betaincinv(broken, fixed + 1, tail)) if broken else 0.0
    low = fewest_fixes / (1 - fewest_fixes)
    high = (1 - fewest_breaks) / fewest_breaks if broken else math.inf
    return low, high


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
        """Make a ratio from one numerator and one denominator for each problem."""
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
            root = float(optimize.brentq(excess, estimate, estimate + step, xtol=1e-12, maxiter=500))
            return round(root, 10) + 0.0  # adding zero turns -0.0 into 0.0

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
    """Return the share of solutions that count, with an interval that takes the problem as the unit.

    `sizes` is each problem's number of solutions, and `totals` is how many of those count.
    """
    present = sizes > 0
    if not present.any():
        return Share(0, 0, None)
    interval = Ratio.mean(totals[present], 0, 1, sizes[present]).interval(confidence)
    return Share(float(totals.sum()), float(sizes.sum()), interval)
