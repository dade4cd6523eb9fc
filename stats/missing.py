"""Problems that lack a score on one side. They are seldom missing at random: plans make prompts longer."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from stats import wording
from stats.wording import Interval


@dataclass(frozen=True, slots=True)
class MissingBounds:
    """The lift over all problems, were every missing score the worst case, then the best."""

    problems: int
    paired: int
    treatment_missing: int
    baseline_missing: int
    bounds: Interval

    @property
    def sign_is_open(self) -> bool:
        """Whether the missing scores could decide the direction of the lift."""
        return self.paired < self.problems and self.bounds[0] <= 0 <= self.bounds[1]

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        if self.paired == self.problems:
            return "Every problem has a score on both sides."
        return (
            f"Over all {self.problems:,} problems the lift lies from {wording.span(self.bounds, wording.points)} "
            f"points, whatever the missing scores are{', so they could change its sign' if self.sign_is_open else ''}."
        )


def missing_bounds(
    treatment: Mapping[str, float], baseline: Mapping[str, float], problems: Iterable[str] = ()
) -> MissingBounds:
    """Bounds from scores by problem. `problems` adds any that neither side scored."""
    n = len({*treatment, *baseline, *problems})
    known = math.fsum(treatment.values()) - math.fsum(baseline.values())
    no_treatment, no_baseline = n - len(treatment), n - len(baseline)
    bounds = ((known - no_baseline) / n, (known + no_treatment) / n) if n else (-1.0, 1.0)
    return MissingBounds(n, len(treatment.keys() & baseline.keys()), no_treatment, no_baseline, bounds)
