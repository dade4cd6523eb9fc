"""Power of the exact McNemar test, for planning a run. Never the "observed power" of one that is done."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special
from scipy.stats import binom

from stats import wording
from stats.intervals import critical_z
from stats.lift import MAX_PROBLEMS
from stats.method import DEFAULT, Method
from store import InputError

_EXACT_UP_TO = 20_000  # problems; past this the normal formula is within about 1% and is used as it stands


@dataclass(frozen=True, slots=True)
class PowerPlan:
    """What `n` problems can show when two runs disagree on this share of them."""

    n: int
    disagreement: float
    power: float
    alpha: float
    detectable_lift: float | None  # None where no lift reaches the power
    lift: float | None  # a lift of interest, chosen beforehand
    problems_needed: int | None  # for that lift
    margin: float | None
    problems_for_equivalence: int | None

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        smallest = "no lift" if self.detectable_lift is None else f"a lift of {100 * self.detectable_lift:.1f} points"
        parts = [
            f"Where runs disagree on {wording.percent(self.disagreement)} of problems, "
            f"{wording.count(self.n, 'problem')} can detect {smallest} with {wording.level(self.power)} power"
        ]
        if self.lift is not None:
            parts.append(f"a lift of {100 * abs(self.lift):g} points needs {self.problems_needed:,}")
        if self.margin is not None:
            parts.append(f"equivalence within ±{100 * self.margin:g} points needs {self.problems_for_equivalence:,}")
        return "; ".join(parts) + "."


def exact_power(n: int, disagreement: float, lift: float, alpha: float = 0.05) -> float:
    """The chance that the exact test rejects, summed over the number of problems that change."""
    _check(disagreement, lift)
    spread = 9 * math.sqrt(n * disagreement * (1 - disagreement)) + 9
    changed = np.arange(max(1, int(n * disagreement - spread)), min(n, int(n * disagreement + spread)) + 1)
    most = binom.ppf(alpha / 2, changed, 0.5)  # the largest minority that is still significant
    most = np.where(binom.cdf(most, changed, 0.5) > alpha / 2, most - 1, most)
    fix_share = min(1.0, (disagreement + abs(lift)) / (2 * disagreement))
    rejects = binom.cdf(most, changed, fix_share) + binom.sf(changed - most - 1, changed, fix_share)
    return float(binom.pmf(changed, n, disagreement) @ rejects)


def detectable_lift(n: int, disagreement: float, power: float = 0.8, alpha: float = 0.05) -> float | None:
    """The smallest lift found with this power, or None if even a lift with no breaks would not be."""
    if disagreement == 0 or exact_power(n, disagreement, disagreement, alpha) < power:
        return None
    return float(optimize.brentq(lambda lift: exact_power(n, disagreement, lift, alpha) - power, 0, disagreement))


def problems_needed(lift: float, disagreement: float, power: float = 0.8, alpha: float = 0.05) -> int:
    """The fewest problems that find `lift` with this power.

    >>> problems_needed(lift=153 / 1319, disagreement=307 / 1319)
    145
    """
    _check(disagreement, lift)
    if abs(lift) < 1e-6:
        raise InputError(f"No number of problems detects a lift of {100 * lift:g} points. Give a larger one.")
    root = critical_z(1 - alpha) * math.sqrt(disagreement) + special.ndtri(power) * math.sqrt(disagreement - lift**2)
    low = max(1, math.floor((root / lift) ** 2))  # the normal formula, which is slightly optimistic
    if low > _EXACT_UP_TO:
        return low + 1
    low, high = low // 2, 2 * low
    while exact_power(high, disagreement, lift, alpha) < power:
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        if exact_power(middle, disagreement, lift, alpha) < power:
            low = middle
        else:
            high = middle
    return high


def problems_for_equivalence(margin: float, disagreement: float, power: float = 0.8, alpha: float = 0.05) -> int:
    """The problems needed to show equivalence within the margin, when there is truly no effect."""
    by_variance = float(special.ndtri(1 - alpha) + special.ndtri((1 + power) / 2)) ** 2 * disagreement / margin**2
    with_no_change = float(special.ndtri(1 - alpha)) ** 2 * (1 - margin) / margin  # Tango's interval is never empty
    return math.ceil(max(by_variance, with_no_change))


def plan_power(
    n: int, disagreement: float, *, lift: float | None = None, power: float = 0.8, method: Method = DEFAULT
) -> PowerPlan:
    """The smallest detectable lift at `n`, and the problems that `lift` and the method's margin would need."""
    if not 0 < n <= MAX_PROBLEMS:
        raise InputError(f"Power needs from 1 to {MAX_PROBLEMS:,} problems, not {n:,}.")
    if not 0.5 <= power <= 0.999:
        raise InputError(f"power={power:g} must lie between 0.5 and 0.999, such as 0.8.")
    alpha, margin = method.alpha, method.margin
    return PowerPlan(
        n=n,
        disagreement=disagreement,
        power=power,
        alpha=alpha,
        detectable_lift=detectable_lift(n, disagreement, power, alpha),
        lift=lift,
        problems_needed=None if lift is None else problems_needed(lift, disagreement, power, alpha),
        margin=margin,
        problems_for_equivalence=problems_for_equivalence(margin, disagreement, power, alpha) if margin else None,
    )


def _check(disagreement: float, lift: float) -> None:
    if not 0 <= disagreement <= 1:
        raise InputError(f"A disagreement of {100 * disagreement:g}% of problems must lie between 0 and 100%.")
    if not disagreement or not abs(lift) <= disagreement:
        raise InputError(
            f"A lift of {100 * lift:g} points cannot occur between runs that disagree on "
            f"{wording.percent(disagreement)} of problems. Give a smaller lift."
        )
