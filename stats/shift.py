"""What a change of setting, such as a faster path, does to each arm and to the lift between them.

A change that hurts only the bare arm passes for a larger lift, so all three must hold still.
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from stats.lift import Lift, score_lift
from stats.method import DEFAULT, Method
from stats.resampling import Scores, aligned
from stats.wording import Interval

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
    """From the two arms' scores under the new setting and under the old.

    The interval is recovered from those of the arms' changes (Zou and Donner 2008). Unlike a bootstrap's, it keeps its
    width when few problems change, which is the usual case for a good approximation.
    """
    scores = aligned(planned, bare, was_planned, was_bare)
    changes = scores[:, :2] - scores[:, 2:]
    correlation = float(np.asarray(np.corrcoef(changes.T))[0, 1]) if changes.std(axis=0).all() else 0.0
    first, second = score_lift(planned, was_planned, method), score_lift(bare, was_bare, method)
    difference = first.difference - second.difference

    def reach(a: float, b: float) -> float:
        return math.sqrt(max(0.0, a * a + b * b - 2 * correlation * a * b))

    def recovered(one: Interval, other: Interval) -> Interval:
        return (
            difference - reach(first.difference - one[0], other[1] - second.difference),
            difference + reach(one[1] - first.difference, second.difference - other[0]),
        )

    return LiftShift(
        n=len(scores),
        lift=float((scores[:, 0] - scores[:, 1]).mean()),
        difference=difference,
        ci=recovered(first.ci, second.ci),
        equivalence_ci=recovered(first.equivalence.ci, second.equivalence.ci)
        if first.equivalence and second.equivalence
        else None,
    )


def standing(arms: list[Lift], shift: LiftShift | None, margin: float) -> Standing:
    """Equivalent if every change is shown to lie within the margin, and outside if any is shown to lie beyond it."""
    tests = [arm.equivalence for arm in arms if arm.equivalence]
    intervals = [test.ci for test in tests] + ([shift.equivalence_ci] if shift and shift.equivalence_ci else [])
    if any(low >= margin or high <= -margin for low, high in intervals):
        return "outside"
    inside = all(-margin < low and high < margin for low, high in intervals)
    return "equivalent" if inside and all(test.equivalent for test in tests) else "undecided"
