"""The paired 2x2 table of right-or-wrong outcomes, and McNemar's tests on it."""

import math
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from scipy import special

from stats.method import MCNEMAR_VARIANTS
from stats.resampling import Scores, aligned
from store.errors import InputError, unknown

MAX_PROBLEMS = 10**9


@dataclass(frozen=True, slots=True)
class PairedTable:
    """A treatment against a baseline on the same problems."""

    both_right: int
    fixed: int  # wrong in the baseline, right in the treatment
    broken: int  # right in the baseline, wrong in the treatment
    both_wrong: int

    def __post_init__(self) -> None:
        cells = astuple(self)
        if not all(isinstance(cell, int | np.integer) and cell >= 0 for cell in cells):
            raise InputError(f"The cells of a paired table are whole numbers of problems, 0 or more, not {cells}.")
        if not 0 < self.n <= MAX_PROBLEMS:
            raise InputError(f"A paired table needs from 1 to {MAX_PROBLEMS:,} problems, and {cells} has {self.n:,}.")

    @classmethod
    def of(cls, treatment: Scores, baseline: Scores) -> Self:
        """Count right-or-wrong scores. Fractions are refused, never rounded."""
        scores = aligned(treatment, baseline)
        fractions = scores[scores % 1 != 0]
        if fractions.size:
            raise InputError(
                f"McNemar's test needs right or wrong, not a score of {fractions[0]:g}. Use score_lift for fractions."
            )
        both_wrong, broken, fixed, both_right = np.bincount((scores @ [2, 1]).astype(int), minlength=4).tolist()
        return cls(both_right, fixed, broken, both_wrong)

    @property
    def n(self) -> int:
        """The number of problems."""
        return self.both_right + self.fixed + self.broken + self.both_wrong

    @property
    def fix_break_ratio(self) -> float | None:
        """Fixes for each break: infinite with no breaks, undefined with neither."""
        if self.broken:
            return self.fixed / self.broken
        return math.inf if self.fixed else None


def mcnemar(fixed: int, broken: int, variant: str = "exact") -> float:
    """McNemar's two-sided p. Every variant gives 1 when no problem changed.

    >>> round(mcnemar(12, 2), 4)
    0.0129
    """
    if variant not in MCNEMAR_VARIANTS:
        raise unknown("McNemar variant", variant, MCNEMAR_VARIANTS)
    changed, fewer, gap = fixed + broken, min(fixed, broken), abs(fixed - broken)
    if changed == 0:
        return 1.0
    if variant in ("asymptotic", "corrected"):
        return float(special.chdtrc(1, max(gap - (variant == "corrected"), 0) ** 2 / changed))

    def at_most(k: int) -> float:  # of Binomial(changed, 1/2)
        return float(special.betainc(changed - k, k + 1, 0.5)) if k >= 0 else 0.0

    tail, beyond = at_most(fewer), at_most(fewer - 1)
    if variant == "exact":
        return 1.0 if gap <= 1 else 2 * tail
    return tail + beyond if gap else 1 - (tail - beyond) / 2
