"""The choices that every analysis shares, and the adjustment of a family of tests."""

from collections.abc import Sequence
from dataclasses import dataclass

from store.errors import InputError, unknown

MCNEMAR_VARIANTS = {
    "exact": "exact McNemar",
    "mid-p": "mid-p McNemar",
    "asymptotic": "asymptotic McNemar",
    "corrected": "continuity-corrected McNemar",
}


@dataclass(frozen=True, slots=True)
class Method:
    """How to test and how wide to draw intervals. Every test is two-sided, at alpha = 1 - confidence."""

    confidence: float = 0.95
    mcnemar: str = "exact"  # the variant whose p gives the verdict
    margin: float | None = None  # of equivalence, as a fraction: 0.02 is two points
    seed: int = 0  # of the resampling

    def __post_init__(self) -> None:
        if not 0.5 < self.confidence < 1:
            raise InputError(f"confidence={self.confidence:g} must lie between 0.5 and 1, such as 0.95.")
        if self.mcnemar not in MCNEMAR_VARIANTS:
            raise unknown("McNemar variant", self.mcnemar, MCNEMAR_VARIANTS)
        if self.margin is not None and not 0 < self.margin < 1:
            raise InputError(f"An equivalence margin of {100 * self.margin:g} points must lie between 0 and 100.")

    @property
    def alpha(self) -> float:
        """The false-positive rate allowed."""
        return round(1 - self.confidence, 15)


DEFAULT = Method()


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given. Valid whatever the dependence between the tests.

    >>> holm([0.01, 0.04])
    [0.02, 0.04]
    """
    from statsmodels.stats.multitest import multipletests  # brings pandas, which one comparison never needs

    return [float(p) for p in multipletests(p_values, method="holm")[1]] if len(p_values) else []
