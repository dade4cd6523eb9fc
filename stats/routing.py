"""A cascade, replayed from two finished runs: what if only the least confident problems had been given a plan?

The curve follows RouteLLM's (Ong et al. 2024): accuracy against the share escalated, beside random and perfect routing.
"""

from dataclasses import dataclass
from decimal import Decimal
from itertools import count
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from stats import wording
from stats.intervals import Share
from stats.lift import Lift, accuracy, score_lift
from stats.method import DEFAULT, Method
from stats.resampling import RESAMPLES, CountedRows, Floats, Scores, aligned, percentile_interval, quotient
from stats.wording import Interval
from store import InputError

FOLDS = 10
DEFAULT_SHARE = 0.5
CURVE_SHARES = tuple(tenths / 10 for tenths in range(11))


@dataclass(frozen=True, slots=True)
class RoutingPoint:
    """One way to route. Every problem pays for its first decode, and those that are planned pay for both."""

    target: float | None  # the share that the threshold aimed at; None for a threshold that was given
    planned: int
    share: float
    accuracy: float
    accuracy_ci: Interval | None
    random: float  # the expected accuracy when as many problems are planned at random
    perfect: float  # when at most as many are planned, by a router that knows both outcomes
    over_random_ci: Interval  # of accuracy - random
    lift_kept: float | None  # None unless planning every problem is significantly better than planning none
    lift_kept_ci: Interval | None
    cost_usd: float | None  # over all problems; None if a price is unknown
    flops: float | None


@dataclass(frozen=True, slots=True)
class Routing:
    """The whole curve, and the one point on it that was asked about."""

    n: int
    lift: Lift  # of planning every problem
    curve: tuple[RoutingPoint, ...]  # cross-validated
    point: RoutingPoint  # cross-validated too, unless the threshold was given
    accept: float  # the threshold that was given, or that plans the share asked for when all problems are used
    p: float  # of `point` against random routing

    @property
    def verdict(self) -> Literal["better", "worse", "inconclusive"]:
        """Against planning as many problems at random."""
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
            f"{wording.span(point.over_random_ci, wording.points)}; permutation {wording.p_value(self.p)}"
        )
        finding = "not shown to differ from" if self.verdict == "inconclusive" else f"{self.verdict} than"
        return f"{result}. That is {finding} planning as many at random ({gap})."


@dataclass(frozen=True, slots=True)
class Spent:
    """What each problem cost in one run. NaN is unknown."""

    cost_usd: Floats
    flops: Floats


def routing(
    planned: Scores,
    bare: Scores,
    confidences: Scores,
    method: Method = DEFAULT,
    *,
    share: float | None = None,
    accept: float | None = None,
    spent: tuple[Spent, Spent] | None = None,
) -> Routing:
    """Replay a cascade that keeps the bare solution wherever its confidence reaches a threshold.

    The threshold for each problem is chosen on the problems of the other folds, unless `accept` gives it. `spent` is
    that of the planned run and of the bare one.
    """
    if share is not None and accept is not None:
        raise InputError("Give the share to plan or the confidence to accept, not both: each settles the other.")
    for name, value in (("share", share), ("accept", accept)):
        if value is not None and not 0 <= value <= 1:
            raise InputError(f"{name}={value:g} must lie between 0 and 1, such as 0.5.")
    scores = aligned(planned, bare, confidences)
    signal = scores[:, 2]
    if len(signal) < 2:
        raise InputError("Routing needs at least two problems, so that a threshold can be chosen on other ones.")
    lift = score_lift(planned, bare, method)

    def point(routed: NDArray[np.bool_], target: float | None) -> RoutingPoint:
        return _point(scores[:, 0], scores[:, 1], routed, target, lift, spent)

    if accept is None:
        share = DEFAULT_SHARE if share is None else share
        routed, accept = _cross_validated(signal, share, method.seed), threshold_for(signal, share)
    else:
        routed = signal < accept
    curve = tuple(point(_cross_validated(signal, each, method.seed), each) for each in CURVE_SHARES)
    p = _against_random(scores[:, 0] - scores[:, 1], routed, method.seed)
    return Routing(len(signal), lift, curve, point(routed, share), accept, p)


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


def _cross_validated(signal: Floats, share: float, seed: int) -> NDArray[np.bool_]:
    """Which problems are planned, each by a threshold that was chosen without its fold."""
    if share == 1:
        return np.ones(len(signal), dtype=bool)
    folds = np.random.default_rng(seed).permutation(len(signal)) % FOLDS
    thresholds = np.array([threshold_for(signal[folds != fold], share) for fold in range(min(FOLDS, len(signal)))])
    routed: NDArray[np.bool_] = signal < thresholds[folds]
    return routed


def _point(
    planned: Floats,
    bare: Floats,
    routed: NDArray[np.bool_],
    target: float | None,
    lift: Lift,
    spent: tuple[Spent, Spent] | None,
) -> RoutingPoint:
    method, gains, chosen = lift.method, planned - bare, int(routed.sum())
    share, helps = chosen / len(gains), lift.verdict == "better"
    reached: Share = accuracy(np.where(routed, planned, bare), method)
    taken, gain, kept = CountedRows.of(np.column_stack([routed, gains, routed * gains])).resampled_means(method.seed)

    def total(measure: str) -> float | None:
        if spent is None:
            return None
        value = float(getattr(spent[0], measure)[routed].sum() + getattr(spent[1], measure).sum())
        return None if np.isnan(value) else value

    return RoutingPoint(
        target=target,
        planned=chosen,
        share=share,
        accuracy=reached.total / reached.n,
        accuracy_ci=reached.ci,
        random=float(bare.mean() + share * gains.mean()),
        perfect=float(bare.mean() + np.sort(gains)[::-1][:chosen].clip(min=0).sum() / len(gains)),
        over_random_ci=percentile_interval(kept - taken * gain, method.confidence),
        lift_kept=float(gains[routed].sum() / gains.sum()) if helps else None,
        lift_kept_ci=percentile_interval(quotient(kept, gain), method.confidence) if helps else None,
        cost_usd=total("cost_usd"),
        flops=total("flops"),
    )


def _against_random(gains: Floats, routed: NDArray[np.bool_], seed: int) -> float:
    """The two-sided permutation test: would as many problems, drawn at random, gain this much or this little?"""
    values, counts = np.unique(gains, return_counts=True)
    drawn = np.random.default_rng(seed).multivariate_hypergeometric(counts, int(routed.sum()), RESAMPLES) @ values
    observed = gains[routed].sum()
    tail = min((drawn >= observed - 1e-9).sum(), (drawn <= observed + 1e-9).sum())
    return min(1.0, 2 * (1 + int(tail)) / (1 + RESAMPLES))
