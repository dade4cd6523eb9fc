"""One lift against another on the same problems: diffusion against AR, or a fine-tune against its base.

That one lift is significant and the other is not shows nothing; their difference has to be tested.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from stats import wording
from stats.intervals import fieller
from stats.lift import Lift, score_lift
from stats.method import DEFAULT, Method
from stats.resampling import FEW_CHANGES, CountedRows, Scores, aligned, percentile_interval, quotient, sign_flip_p
from stats.wording import Interval


@dataclass(frozen=True, slots=True)
class LiftContrast:
    """The first lift minus the second, and the first over the second."""

    first: Lift
    second: Lift
    changed: int  # problems on which the two lifts differ
    difference: float
    ci: Interval  # bootstrap, all four runs resampled together
    p: float  # sign-flip test
    ratio: float | None
    ratio_ci: Interval | None  # Fieller's; None is unbounded
    error_reduction_difference: float | None  # the same contrast on a scale that allows for unequal baselines
    error_reduction_difference_ci: Interval | None

    @property
    def verdict(self) -> Literal["larger", "smaller", "inconclusive"]:
        """Of the first lift against the second."""
        if self.p > self.first.method.alpha:
            return "inconclusive"
        return "larger" if self.difference > 0 else "smaller"

    @property
    def warnings(self) -> tuple[str, ...]:
        """What a reader must know before quoting these numbers."""
        found = []
        if self.changed < FEW_CHANGES:
            found.append(
                f"The lifts differ on only {wording.count(self.changed, 'problem')} (under {FEW_CHANGES}), "
                "so the intervals are too narrow."
            )
        if self.error_reduction_difference is not None and self.error_reduction_difference * self.difference < 0:
            found.append("The order of the lifts depends on the scale: relative error reduction reverses it.")
        return tuple(found)

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        lifts = f"({wording.points(self.first.difference)} against {wording.points(self.second.difference)} points)"
        level = wording.level(self.first.method.confidence)
        gap = (
            f"{wording.points(self.difference)} "
            f"({level} CI {wording.span(self.ci, wording.points)}; {wording.p_value(self.p)})"
        )
        times = (
            "their ratio is unbounded, because the second lift may be zero"
            if self.ratio_ci is None
            else f"their ratio is {wording.ratio(self.ratio)} ({wording.span(self.ratio_ci, wording.ratio)})"
        )
        if self.verdict == "inconclusive":
            return f"Inconclusive: the lifts {lifts} are not shown to differ; the gap is {gap}, and {times}."
        return f"The first lift is {self.verdict} than the second {lifts}: the gap is {gap}, and {times}."


def contrast_lifts(a: Scores, b: Scores, c: Scores, d: Scores, method: Method = DEFAULT) -> LiftContrast:
    """(a - b) against (c - d), from four runs' scores on the same problems in the same order."""
    scores = aligned(a, b, c, d)
    first, second = score_lift(a, b, method), score_lift(c, d, method)
    x, y = scores[:, 0] - scores[:, 1], scores[:, 2] - scores[:, 3]
    mean_a, mean_b, mean_c, mean_d = CountedRows.of(scores).resampled_means(method.seed)
    ratio_ci = None
    if len(scores) > 1:
        (var_x, covariance), (_, var_y) = (np.cov(x, y) / len(scores)).tolist()
        ratio_ci = fieller(first.difference, second.difference, var_x, var_y, covariance, method.confidence)
    reduction, reduction_ci = None, None
    if first.error_reduction is not None and second.error_reduction is not None:
        reduction = first.error_reduction - second.error_reduction
        with np.errstate(invalid="ignore"):
            resampled = quotient(mean_a - mean_b, 1 - mean_b) - quotient(mean_c - mean_d, 1 - mean_d)
        reduction_ci = percentile_interval(resampled, method.confidence)
    return LiftContrast(
        first=first,
        second=second,
        changed=int(np.count_nonzero((x - y).round(12))),
        difference=first.difference - second.difference,
        ci=percentile_interval(mean_a - mean_b - mean_c + mean_d, method.confidence),
        p=sign_flip_p(x - y, method.seed),
        ratio=first.difference / second.difference if second.difference else None,
        ratio_ci=ratio_ci,
        error_reduction_difference=reduction,
        error_reduction_difference_ci=reduction_ci,
    )
