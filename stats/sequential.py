"""An anytime-valid paired test, for stopping a comparison as soon as it is decided.

Under no effect each discordant pair is a fair coin. The beta-binomial mixture likelihood ratio (Robbins 1970) is then
a martingale, so by Ville's inequality it passes 1/alpha with probability at most alpha, however often one looks.
"""

import math
from collections.abc import Iterable

from store import InputError

PRIOR = 4  # Beta(4, 4) on the share of discordant pairs that are fixes; fixed before any data is seen


def _log_beta(a: int, b: int) -> float:
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


def log_evidence(fixed: int, broken: int) -> float:
    """The log of the likelihood ratio E against "no effect" after these discordant pairs."""
    return (fixed + broken) * math.log(2) + _log_beta(PRIOR + fixed, PRIOR + broken) - _log_beta(PRIOR, PRIOR)


class SequentialTest:
    """Feed it pairs in an order fixed beforehand (never the order of completion), and stop when it is `decided`.

    For K conditions against one baseline, give each test `alpha / K`. A decision is final: pairs that arrive after it
    are counted, and change neither `direction` nor `decided_at`.

    >>> test = SequentialTest(alpha=0.05)
    >>> test.extend([(True, False)] * 11)
    True
    >>> test.direction, test.decided_at, round(test.anytime_p, 4)
    (1, 11, 0.0427)
    """

    def __init__(self, alpha: float = 0.05) -> None:
        if not 0 < alpha < 1:
            raise InputError(f"alpha={alpha} must lie between 0 and 1, such as 0.05.")
        self.alpha = alpha
        self.both_right = self.fixed = self.broken = self.both_wrong = 0
        self.decided_at: int | None = None  # pairs seen when the evidence first reached 1/alpha
        self.direction = 0  # +1: the treatment is better, -1: worse, 0: not decided
        self._log_peak = 0.0

    def update(self, treatment_right: bool, baseline_right: bool) -> bool:
        """Count one problem, and return whether the test is decided."""
        if treatment_right not in (0, 1) or baseline_right not in (0, 1):
            raise InputError(
                f"The sequential test needs right or wrong, not the scores {treatment_right!r} and {baseline_right!r}."
            )
        if treatment_right and baseline_right:
            self.both_right += 1
        elif treatment_right:
            self.fixed += 1
        elif baseline_right:
            self.broken += 1
        else:
            self.both_wrong += 1
        self._log_peak = max(self._log_peak, log_evidence(self.fixed, self.broken))
        if not self.decided and self._log_peak >= -math.log(self.alpha):
            self.decided_at = self.n
            self.direction = 1 if self.fixed > self.broken else -1
        return self.decided

    def extend(self, pairs: Iterable[tuple[bool, bool]]) -> bool:
        """Count every (treatment_right, baseline_right) pair in order, and return whether the test is decided."""
        for treatment_right, baseline_right in pairs:
            self.update(treatment_right, baseline_right)
        return self.decided

    @property
    def n(self) -> int:
        """Pairs seen."""
        return self.both_right + self.fixed + self.broken + self.both_wrong

    @property
    def decided(self) -> bool:
        """Whether the evidence has ever reached 1/alpha."""
        return self.decided_at is not None

    @property
    def anytime_p(self) -> float:
        """One over the largest evidence so far: a p-value that holds wherever one stopped."""
        return math.exp(-self._log_peak)

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        evidence = f"anytime p = {self.anytime_p:.2g}, alpha = {self.alpha:.3g}"
        if not self.decided:
            return f"Inconclusive: the sequential test is not decided after {self.n:,} problems ({evidence})."
        word = "better" if self.direction > 0 else "worse"
        return f"The treatment is {word}: the sequential test decided after {self.decided_at:,} problems ({evidence})."
