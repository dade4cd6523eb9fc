"""One treatment against one baseline: the paired table, the lift, its intervals, its test and its verdict."""

import math
from dataclasses import astuple, dataclass
from typing import Literal, Self

import numpy as np
from scipy import special

from stats import wording
from stats.intervals import Ratio, Share, clustered_share, fix_break_interval, tango, wilson
from stats.method import DEFAULT, MCNEMAR_VARIANTS, Method
from stats.resampling import (
    FEW_CHANGES,
    CountedRows,
    Floats,
    Scores,
    aligned,
    percentile_interval,
    quotient,
    sign_flip_p,
)
from stats.wording import Interval
from store.errors import InputError, unknown

MAX_PROBLEMS = 10**9


@dataclass(frozen=True, slots=True)
class PairedTable:
    """The four counts of right and wrong, for a treatment and a baseline on the same problems."""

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
        cell = (2 * scores[:, 0] + scores[:, 1]).astype(int)  # 0 to 3, in the order of the next line
        both_wrong, broken, fixed, both_right = np.bincount(cell, minlength=4).tolist()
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
    if variant == "asymptotic":
        return float(special.chdtrc(1, gap**2 / changed))
    if variant == "corrected":
        return float(special.chdtrc(1, max(gap - 1, 0) ** 2 / changed))

    def at_most(k: int) -> float:  # of Binomial(changed, 1/2)
        return float(special.betainc(changed - k, k + 1, 0.5)) if k >= 0 else 0.0

    tail, beyond = at_most(fewer), at_most(fewer - 1)
    if variant == "exact":
        return 1.0 if gap <= 1 else 2 * tail
    return tail + beyond if gap else 1 - (tail - beyond) / 2


LiftVerdict = Literal["better", "worse", "equivalent", "inconclusive"]


@dataclass(frozen=True, slots=True)
class Flips:
    """The problems that were fixed and broken. Only right-or-wrong scores have these figures."""

    table: PairedTable
    rescue: Share  # fixed, of those the baseline got wrong
    retention: Share  # still right, of those the baseline got right
    fix_break_ci: Interval
    p_values: dict[str, float]  # by McNemar variant


@dataclass(frozen=True, slots=True)
class Equivalence:
    """Two one-sided tests against a margin that was fixed beforehand."""

    margin: float
    confidence: float  # 1 - 2 alpha
    ci: Interval
    equivalent: bool


@dataclass(frozen=True, slots=True)
class Lift:
    """Treatment minus baseline, on the same problems. All values are fractions."""

    n: int
    changed: int  # problems whose score differs
    treatment: Share
    baseline: Share
    difference: float
    ci: Interval  # the score interval, which is Tango's for right-or-wrong scores
    bootstrap_ci: Interval
    p: float
    test: str
    error_reduction: float | None  # the share of the baseline's errors removed; None for a perfect baseline
    error_reduction_ci: Interval | None  # None too where few problems changed, since it is a bootstrap's
    flips: Flips | None  # None for fractional scores
    equivalence: Equivalence | None  # None without a margin
    method: Method
    sequential_alpha: float | None = None  # the share of alpha that `eval --sequential` gave this pair

    @property
    def alpha(self) -> float:
        """The largest p that gives a verdict."""
        return min(self.method.alpha, self.sequential_alpha or 1.0)

    @property
    def verdict(self) -> LiftVerdict:
        """The verdict, which follows the p-value alone. An interval can exclude zero when the exact test does not."""
        return self.verdict_at(self.p)

    def verdict_at(self, p: float) -> LiftVerdict:
        """The verdict under another p-value, such as one adjusted for a family of tests."""
        if p <= self.alpha:
            return "better" if self.difference > 0 else "worse"
        return "equivalent" if self.equivalence and self.equivalence.equivalent else "inconclusive"

    @property
    def warnings(self) -> tuple[str, ...]:
        """What a reader must know before quoting these numbers."""
        found = []
        if self.flips and self.changed < FEW_CHANGES:
            found.append(
                f"Under {FEW_CHANGES} problems changed ({self.changed}), "
                "so the bootstrap interval is too narrow: read Tango's instead."
            )
        if self.sequential_alpha is not None and self.p > self.alpha:
            found.append(
                f"These runs were compared by eval --sequential, at alpha = {self.sequential_alpha:.3g}, and the "
                "verdict keeps to that test. The ordinary p-values would be a second chance, and do not hold."
            )
        elif self.p > self.alpha and not self.ci[0] <= 0 <= self.ci[1]:
            found.append(f"The interval excludes zero but the {self.test} test does not; the verdict follows the test.")
        return tuple(found)

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        return self.describe("the treatment", "the baseline")

    def describe(self, treatment: str, baseline: str) -> str:
        """The result in plain words, with the two sides named."""
        interval = f"{wording.level(self.method.confidence)} CI {wording.span(self.ci, wording.points)}"
        evidence = f"({interval}; {self.test} {wording.p_value(self.p)})"
        problems = wording.count(self.n, "problem")
        margin = f"±{100 * self.equivalence.margin:g} points" if self.equivalence else ""
        if self.verdict in ("better", "worse"):
            small = f", which is within {margin}" if self.equivalence and self.equivalence.equivalent else ""
            return (
                f"On {problems}, {treatment} is {self.verdict} than {baseline} "
                f"by {100 * abs(self.difference):.1f} points {evidence}{small}."
            )
        observed = f"{wording.points(self.difference)} points {evidence}"
        if self.verdict == "equivalent":
            return f"On {problems}, {treatment} and {baseline} are equivalent within {margin}: the lift is {observed}."
        unshown = f"equivalence within {margin}" if margin else "that there is none"
        return (
            f"Inconclusive: on {problems}, {treatment} against {baseline} is {observed}, "
            f"which shows neither an effect nor {unshown}."
        )


def table_lift(table: PairedTable, method: Method = DEFAULT) -> Lift:
    """Compute the lift, its intervals and its test from a paired table.

    >>> lift = table_lift(PairedTable(both_right=920, fixed=230, broken=77, both_wrong=92))
    >>> round(lift.difference, 3), round(lift.error_reduction, 3), lift.verdict
    (0.116, 0.475, 'better')
    """
    both_right, fixed, broken, both_wrong = astuple(table)
    n, confidence = table.n, method.confidence
    cells = CountedRows(np.array([[1.0, 1.0], [1.0, 0.0], [0.0, 1.0], [0.0, 0.0]]), np.array(astuple(table)))
    treatment, baseline = cells.resampled_means(method.seed)
    p_values = {variant: mcnemar(fixed, broken, variant) for variant in MCNEMAR_VARIANTS}
    errors, changed = fixed + both_wrong, fixed + broken
    return Lift(
        n=n,
        changed=changed,
        treatment=wilson(both_right + fixed, n, confidence),
        baseline=wilson(both_right + broken, n, confidence),
        difference=(fixed - broken) / n,
        ci=tango(fixed, broken, n, confidence),
        bootstrap_ci=percentile_interval(treatment - baseline, confidence),
        p=p_values[method.mcnemar],
        test=MCNEMAR_VARIANTS[method.mcnemar],
        error_reduction=(fixed - broken) / errors if errors else None,
        error_reduction_ci=_error_reduction_ci(treatment, baseline, changed, confidence) if errors else None,
        flips=Flips(
            table=table,
            rescue=wilson(fixed, errors, confidence),
            retention=wilson(both_right, both_right + broken, confidence),
            fix_break_ci=fix_break_interval(fixed, broken, confidence),
            p_values=p_values,
        ),
        equivalence=_equivalence(tango(fixed, broken, n, 1 - 2 * method.alpha), method),
        method=method,
    )


def score_lift(treatment: Scores, baseline: Scores, method: Method = DEFAULT, weights: Scores | None = None) -> Lift:
    """The lift from one score for each problem in each arm, in the same order.

    Right-or-wrong scores go to `table_lift`. Fractions (Sudoku's cells, averages over seeds) get the score
    interval and `paired_p`. `weights` are each problem's cells, where those differ: the score is then the sum of right
    cells over the sum of cells, and problems are still the unit.
    """
    scores = aligned(treatment, baseline)
    sizes = np.ones(len(scores)) if weights is None else np.asarray(weights, dtype=np.float64)
    if sizes.shape != (len(scores),) or not (np.isfinite(sizes) & (sizes > 0)).all():
        raise InputError(f"Weights must be {len(scores):,} positive numbers, one for each problem.")
    right_or_wrong = not (scores % 1).any()
    if right_or_wrong and (sizes == sizes[0]).all():
        return table_lift(PairedTable.of(treatment, baseline), method)

    earned = scores * sizes[:, None]
    means = CountedRows.of(np.column_stack([earned, sizes])).resampled_means(method.seed)
    treated, base = means[:2] / means[2]
    (treated_total, base_total), whole = earned.sum(axis=0).tolist(), float(sizes.sum())
    differences = (earned[:, 0] - earned[:, 1]).round(14)
    changed, confidence = int(np.count_nonzero(differences)), method.confidence
    gain = Ratio.mean(differences, -1, 1, sizes)
    imperfect = bool((scores[:, 1] < 1).any())
    return Lift(
        n=len(scores),
        changed=changed,
        treatment=clustered_share(earned[:, 0], sizes, confidence),
        baseline=clustered_share(earned[:, 1], sizes, confidence),
        difference=round((treated_total - base_total) / whole, 14),
        ci=gain.interval(confidence),
        bootstrap_ci=percentile_interval(treated - base, confidence),
        p=paired_p(gain, differences, method),
        test="score and sign-flip",
        error_reduction=(treated_total - base_total) / (whole - base_total) if imperfect else None,
        error_reduction_ci=_error_reduction_ci(treated, base, changed, confidence) if imperfect else None,
        flips=None,
        equivalence=_equivalence(gain.interval(1 - 2 * method.alpha), method),
        method=method,
    )


def paired_p(mean: Ratio, differences: Floats, method: Method) -> float:
    """The p of "no difference on average": the larger of the score test's and the sign-flip test's.

    The sign-flip test is exact on few problems, but assumes that the differences are symmetric. They are not where the
    mean of eight seeds faces one run, which gives many small losses and a few large gains. The score test allows that.
    """
    return max(mean.p(), sign_flip_p(differences, method.seed))


def accuracy(scores: Scores, method: Method = DEFAULT) -> Share:
    """One arm's mean score: with Wilson's interval if right-or-wrong, else the score interval."""
    if not len(scores):
        return Share(0, 0, None)
    column = aligned(scores)
    if not (column % 1).any():
        return wilson(int(column.sum()), len(column), method.confidence)
    return Share(float(column.sum()), len(column), Ratio.mean(column[:, 0], 0, 1).interval(method.confidence))


def _error_reduction_ci(treatment: Floats, baseline: Floats, changed: int, confidence: float) -> Interval | None:
    if changed < FEW_CHANGES:
        return None
    return percentile_interval(quotient(treatment - baseline, 1 - baseline), confidence)


def _equivalence(interval: Interval, method: Method) -> Equivalence | None:
    if method.margin is None:
        return None
    inside = -method.margin < interval[0] and interval[1] < method.margin
    return Equivalence(method.margin, 1 - 2 * method.alpha, interval, inside)
