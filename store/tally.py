"""The one rule for missing scores, which every command, page and frame follows.

A score is missing where a problem ended in an error, has not run yet, or was left ungraded though it can be graded.
Such problems are seldom a random sample: a planner fails on the long ones, and a grader raises on junk. So each missing
score is taken to be anything from 0 to 1. An accuracy is withheld where that leaves it open by more than a point. A
verdict stands only where it is the same at both extremes, which ``stats.runs.comparison`` tests.
"""

from dataclasses import dataclass

MOST_OPEN = 0.01  # the widest bounds within which a single accuracy is still given


@dataclass(frozen=True, slots=True)
class Tally:
    """The scores that a run has, and how many it lacks. Where a problem has k seeds, each counts as 1/k."""

    mean: float | None  # of the scores that it has
    scored: float
    missing: float

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The accuracy if every missing score were 0, and if every one were 1. None where there is nothing to score."""
        problems = self.scored + self.missing
        if not problems:
            return None
        lowest = (self.mean or 0.0) * self.scored
        return round(lowest / problems, 14), round((lowest + self.missing) / problems, 14)

    @property
    def withheld(self) -> bool:
        """Whether too many scores are missing for a single accuracy."""
        return self.missing > 0 and round(self.missing / (self.scored + self.missing), 12) > MOST_OPEN

    @property
    def accuracy(self) -> float | None:
        """The mean score. None where it is withheld, or where nothing is scored."""
        return None if self.withheld else self.mean

    @property
    def text(self) -> str:
        """As "85.4%", or as "75.0–100.0%" where the accuracy is withheld, or as "-" where nothing is scored."""
        if self.mean is None or self.bounds is None:
            return "-"
        low, high = self.bounds
        return f"{100 * low:.1f}–{high:.1%}" if self.withheld else f"{self.mean:.1%}"
