"""One lift against another on the same problems: under two executors, or under two settings.

That one lift is significant and the other is not shows nothing; their difference has to be tested.

A setting that hurts only the bare arm looks like a larger lift. So it counts as harmless only if the bare arm, the
planned arm and the lift all stay within the margin.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stats import wording
from stats.intervals import Ratio
from stats.lift import Lift, paired_p, score_lift
from stats.method import DEFAULT, Method
from stats.resampling import CountedRows, Scores, aligned, percentile_interval, quotient
from stats.wording import Interval


@dataclass(frozen=True, slots=True)
class LiftContrast:
    """The first lift minus the second, and the first over the second."""

    first: Lift
    second: Lift
    changed: int  # problems on which the two lifts differ
    difference: float
    ci: Interval  # the score interval
    p: float
    ratio: float | None
    ratio_ci: Interval | None  # Fieller's, by the score test; None is unbounded
    error_reduction_difference: float | None  # the same contrast on a scale that allows for unequal baselines
    error_reduction_difference_ci: Interval | None  # a bootstrap's, so None unless both lifts have one

    @property
    def verdict(self) -> Literal["larger", "smaller", "inconclusive"]:
        """Whether the first lift is larger or smaller than the second."""
        if self.p > self.first.method.alpha:
            return "inconclusive"
        return "larger" if self.difference > 0 else "smaller"

    @property
    def warnings(self) -> tuple[str, ...]:
        """What a reader must know before quoting these numbers."""
        if self.error_reduction_difference is not None and self.error_reduction_difference * self.difference < 0:
            return ("The order of the lifts depends on the scale: relative error reduction reverses it.",)
        return ()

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
    first_gains, second_gains = scores[:, 0] - scores[:, 1], scores[:, 2] - scores[:, 3]
    gap, ratio_ci = Ratio.mean(first_gains - second_gains, -2, 2), None
    if not second.ci[0] <= 0 <= second.ci[1]:
        limits = Ratio.of(first_gains, second_gains, [(-1, -1), (-1, 1), (1, -1), (1, 1)]).interval(method.confidence)
        ratio_ci = limits if all(map(math.isfinite, limits)) else None
    reduction, reduction_ci = None, None
    if first.error_reduction is not None and second.error_reduction is not None:
        reduction = first.error_reduction - second.error_reduction
    if first.error_reduction_ci and second.error_reduction_ci:
        mean_a, mean_b, mean_c, mean_d = CountedRows.of(scores).resampled_means(method.seed)
        with np.errstate(invalid="ignore"):
            resampled = quotient(mean_a - mean_b, 1 - mean_b) - quotient(mean_c - mean_d, 1 - mean_d)
        reduction_ci = percentile_interval(resampled, method.confidence)
    return LiftContrast(
        first=first,
        second=second,
        changed=int(np.count_nonzero((first_gains - second_gains).round(12))),
        difference=first.difference - second.difference,
        ci=gap.interval(method.confidence),
        p=paired_p(gap, first_gains - second_gains, method),
        ratio=first.difference / second.difference if second.difference else None,
        ratio_ci=ratio_ci,
        error_reduction_difference=reduction,
        error_reduction_difference_ci=reduction_ci,
    )


Standing = Literal["equivalent", "outside", "undecided"]


@dataclass(frozen=True, slots=True)
class LiftShift:
    """The lift under the new setting minus that under the old, on the same problems. All values are fractions."""

    n: int
    lift: float  # under the new setting
    difference: float
    ci: Interval
    equivalence_ci: Interval | None  # at 1 - 2 alpha; None without a margin


def lift_shift(
    planned: Scores, bare: Scores, was_planned: Scores, was_bare: Scores, method: Method = DEFAULT
) -> LiftShift:
    """Measure how a new setting moves the lift, given both arms' scores under it and under the old one.

    The interval is recovered from those of the arms' changes (Zou and Donner 2008). Unlike a bootstrap's, it keeps its
    width when few problems change, which is the usual case for a good approximation.
    """
    scores = aligned(planned, bare, was_planned, was_bare)
    changes = scores[:, :2] - scores[:, 2:]
    correlation = float(np.asarray(np.corrcoef(changes.T))[0, 1]) if changes.std(axis=0).all() else 0.0
    first, second = score_lift(planned, was_planned, method), score_lift(bare, was_bare, method)
    difference = first.difference - second.difference

    def combined_distance(a: float, b: float) -> float:
        return math.sqrt(max(0.0, a * a + b * b - 2 * correlation * a * b))

    def recovered(one: Interval, other: Interval) -> Interval:
        return (
            difference - combined_distance(first.difference - one[0], other[1] - second.difference),
            difference + combined_distance(one[1] - first.difference, second.difference - other[0]),
        )

    equivalence_ci = None
    if first.equivalence and second.equivalence:
        equivalence_ci = recovered(first.equivalence.ci, second.equivalence.ci)
    return LiftShift(
        n=len(scores),
        lift=float((scores[:, 0] - scores[:, 1]).mean()),
        difference=difference,
        ci=recovered(first.ci, second.ci),
        equivalence_ci=equivalence_ci,
    )


def standing(arms: list[Lift], shift: LiftShift | None, margin: float) -> Standing:
    """Equivalent if every change is shown to lie within the margin, and outside if any is shown to lie beyond it."""
    tests = [arm.equivalence for arm in arms if arm.equivalence]
    intervals = [test.ci for test in tests]
    if shift and shift.equivalence_ci:
        intervals.append(shift.equivalence_ci)
    if any(low >= margin or high <= -margin for low, high in intervals):
        return "outside"
    inside = all(-margin < low and high < margin for low, high in intervals)
    return "equivalent" if inside and all(test.equivalent for test in tests) else "undecided"
