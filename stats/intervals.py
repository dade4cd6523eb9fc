"""Confidence intervals that need no resampling.

They use scipy.special rather than scipy.stats, whose import alone would be a third of a comparison's time.
"""

import math
from dataclasses import dataclass

from scipy import optimize, special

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
    return Share(count, n, (centre - half if count else 0.0, centre + half if count < n else 1.0))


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
    return fewest_fixes / (1 - fewest_fixes), (1 - fewest_breaks) / fewest_breaks if broken else math.inf
