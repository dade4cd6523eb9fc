"""A cascade, replayed from two finished runs: what if only the least confident problems had been given a plan?

The curve follows RouteLLM's (Ong et al. 2024): accuracy against the share escalated, beside random and perfect routing.
With several seeds, each bare solution is routed by its own confidence, and a problem is the mean of its seeds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from itertools import count
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from stats import wording
from stats.intervals import Ratio
from stats.lift import Lift, accuracy, score_lift
from stats.method import DEFAULT, Method
from stats.resampling import FEW_CHANGES, Floats, Scores, aligned, problem_numbers
from stats.wording import Interval
from store import InputError

FOLDS = 10
DEFAULT_SHARE = 0.5
CURVE_SHARES = tuple(tenths / 10 for tenths in range(11))


@dataclass(frozen=True, slots=True)
class RoutingPoint:
    """One way to route. Every problem pays for its first decode, and those that are planned pay for both."""

    target: float | None  # the share that the threshold aimed at; None for a threshold that was given
    planned: float  # problems; with several seeds, their mean number
    share: float
    accuracy: float
    accuracy_ci: Interval | None
    random: float  # the expected accuracy when as many problems are planned at random
    perfect: float  # when at most as many are planned, by a router that knows both outcomes
    over_random_ci: Interval  # of accuracy - random
    p: float  # of no difference from random
    lift_kept: float | None  # None unless planning every problem is better than planning none, and changes enough
    lift_kept_ci: Interval | None
    cost_usd: float | None  # over all problems; None if a price is unknown
    flops: float | None


@dataclass(frozen=True, slots=True)
class RoutingCurve:
    """The whole curve, and the one point on it that was asked about."""

    n: int
    lift: Lift  # of planning every problem
    curve: tuple[RoutingPoint, ...]  # cross-validated
    point: RoutingPoint  # cross-validated too, unless the threshold was given
    accept: float  # the threshold that was given, or that plans the share asked for when all problems are used
    p: float  # of `point` against random routing

    @property
    def verdict(self) -> Literal["better", "worse", "inconclusive"]:
        """Whether routing by confidence beats planning as many problems at random."""
        if self.p > self.lift.method.alpha:
            return "inconclusive"
        return "better" if self.point.accuracy > self.point.random else "worse"

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        point, ci = self.point, f"{wording.level(self.lift.method.confidence)} CI"
        none, every = wording.percent(self.lift.baseline.value), wording.percent(self.lift.treatment.value)
        result = (
            f"Planning the least confident {wording.percent(point.share)} of {wording.count(self.n, 'problem')} gives "
            f"{wording.percent(point.accuracy)}, against {none} with no plans and {every} with all"
        )
        if point.lift_kept is not None:
            kept = wording.span(point.lift_kept_ci, wording.percent)
            result += f", which keeps {wording.percent(point.lift_kept)} of the lift ({ci} {kept})"
        gap = (
            f"{wording.points(point.accuracy - point.random)} points; {ci} "
            f"{wording.span(point.over_random_ci, wording.points)}; {wording.p_value(self.p)}"
        )
        finding = "not shown to differ from" if self.verdict == "inconclusive" else f"{self.verdict} than"
        return f"{result}. That is {finding} planning as many at random ({gap})."


@dataclass(frozen=True, slots=True)
class SolutionCosts:
    """What each solution cost in one run. NaN is unknown."""

    cost_usd: Floats
    flops: Floats


@dataclass(frozen=True, slots=True)
class _Solutions:
    """One entry for each bare solution."""

    problem: NDArray[np.intp]
    planned: Floats  # the score that a plan gives its problem
    bare: Floats
    spent: tuple[SolutionCosts, SolutionCosts] | None

    def by_problem(self, values: Floats | NDArray[np.bool_]) -> Floats:
        """Each problem's mean over its solutions."""
        return np.bincount(self.problem, values) / np.bincount(self.problem)


def routing(
    planned: Scores,
    bare: Scores,
    confidences: Scores,
    method: Method = DEFAULT,
    *,
    share: float | None = None,
    accept: float | None = None,
    spent: tuple[SolutionCosts, SolutionCosts] | None = None,
    problems: Sequence[str] | None = None,
) -> RoutingCurve:
    """Replay a cascade that keeps the bare solution wherever its confidence reaches a threshold.

    The threshold for each problem is chosen on the problems of the other folds, unless `accept` gives it. `spent` is
    that of the planned run and of the bare one. Each entry is one bare solution, and `problems` names its problem.
    """
    if share is not None and accept is not None:
        raise InputError("Give the share to plan or the confidence to accept, not both: each settles the other.")
    for name, value in (("share", share), ("accept", accept)):
        if value is not None and not 0 <= value <= 1:
            raise InputError(f"{name}={value:g} must lie between 0 and 1, such as 0.5.")
    treated, untreated, signal = aligned(planned, bare, confidences).T
    problem = problem_numbers(problems, len(signal))
    if problem.max() == 0:
        raise InputError("Routing needs at least two problems, so that a threshold can be chosen on other ones.")
    solutions = _Solutions(problem, treated, untreated, spent)
    lift = score_lift(solutions.by_problem(treated), solutions.by_problem(untreated), method)

    def at_share(target: float) -> RoutingPoint:
        return _point(solutions, _cross_validated(signal, problem, target, method.seed), target, lift)

    if accept is None:
        share = DEFAULT_SHARE if share is None else share
        point, accept = at_share(share), threshold_for(signal, share)
    else:
        point = _point(solutions, signal < accept, None, lift)
    return RoutingCurve(lift.n, lift, tuple(map(at_share, CURVE_SHARES)), point, accept, point.p)


def threshold_for(confidences: Floats, share: float) -> float:
    """The threshold under which at most this share of the confidences lie.

    It is the shortest decimal in the middle half of the gap between two neighbours, so that it can be typed, and so
    that rounding in another batch does not carry a problem across it.
    """
    ordered, below = np.sort(confidences), int(share * len(confidences) + 1e-9)
    if below >= len(ordered):
        return 1.0
    high = float(ordered[below])
    low = float(ordered[ordered < high].max(initial=-1.0))
    if low < 0:
        return 0.0
    middle = (Decimal(low) + Decimal(high)) / 2
    nearest = (round(middle, digits) for digits in count(1))
    return float(next(each for each in nearest if abs(each - middle) <= (Decimal(high) - Decimal(low)) / 4))


def _cross_validated(signal: Floats, problem: NDArray[np.intp], share: float, seed: int) -> NDArray[np.bool_]:
    """Which solutions give way to a plan, each by a threshold that was chosen without its problem's fold."""
    if share == 1:
        return np.ones(len(signal), dtype=bool)
    folds = (np.random.default_rng(seed).permutation(problem.max() + 1) % FOLDS)[problem]
    thresholds = np.array([threshold_for(signal[folds != fold], share) for fold in range(folds.max() + 1)])
    routed: NDArray[np.bool_] = signal < thresholds[folds]
    return routed


def _point(solutions: _Solutions, routed: NDArray[np.bool_], target: float | None, lift: Lift) -> RoutingPoint:
    """Measure one way to route. `routed` says which solutions give way to a plan."""
    method, by_problem, gains = lift.method, solutions.by_problem, solutions.planned - solutions.bare
    planned = float(by_problem(routed).sum())
    share, bare = planned / lift.n, float(by_problem(solutions.bare).mean())
    reached = accuracy(by_problem(np.where(routed, solutions.planned, solutions.bare)), method)
    # The gain over random routing is the covariance of being routed with gaining from it.
    extremes = [(taken - share) * (gain - lift.difference) for taken in (0, 1) for gain in (-1, 1)]
    over_random = Ratio.mean(by_problem((routed - share) * (gains - lift.difference)), min(extremes), max(extremes))
    kept = None
    if lift.verdict == "better" and lift.changed >= FEW_CHANGES:
        kept = Ratio.of(by_problem(np.where(routed, gains, 0)), by_problem(gains), [(-1, -1), (0, -1), (0, 1), (1, 1)])

    def interval(ratio: Ratio) -> Interval:
        certain = routed.all() or not routed.any()
        return (ratio.estimate, ratio.estimate) if certain else ratio.interval(method.confidence)

    def total(measure: str) -> float | None:
        if solutions.spent is None:
            return None
        with_plan, without = (getattr(spent, measure) for spent in solutions.spent)
        value = float(by_problem(np.where(routed, with_plan, 0) + without).sum())
        return None if np.isnan(value) else value

    return RoutingPoint(
        target=target,
        planned=int(planned) if planned.is_integer() else planned,
        share=share,
        accuracy=reached.total / reached.n,
        accuracy_ci=reached.ci,
        random=bare + share * lift.difference,
        perfect=bare + _best_gain(gains, solutions.problem, planned) / lift.n,
        over_random_ci=interval(over_random),
        p=over_random.p(),
        lift_kept=kept.estimate if kept else None,
        lift_kept_ci=interval(kept) if kept else None,
        cost_usd=total("cost_usd"),
        flops=total("flops"),
    )


def _best_gain(gains: Floats, problem: NDArray[np.intp], planned: float) -> float:
    """The most that planning this many problems could gain. A solution is its share of its problem."""
    best_first = np.argsort(-gains)
    weights = (1 / np.bincount(problem))[problem][best_first]
    taken = np.clip(planned - (weights.cumsum() - weights), 0, weights)
    return float(taken @ gains[best_first].clip(min=0))
