"""The lift within groups of problems, such as levels of difficulty."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stats import wording
from stats.intervals import critical_z
from stats.lift import Lift, LiftVerdict, score_lift
from stats.method import DEFAULT, Method, holm
from stats.resampling import Scores, aligned
from store import InputError

NO_VALUE = "(no value)"
MAX_GROUPS = 100
_BIN_ABOVE = 10  # distinct numbers; more are cut at their quartiles
_MIN_TESTED = 20  # problems that a group needs to enter the test of whether lifts differ


@dataclass(frozen=True, slots=True)
class GroupLift:
    """The problems that share a value."""

    name: str
    lift: Lift  # its interval is not adjusted
    p_holm: float

    @property
    def verdict(self) -> LiftVerdict:
        """After Holm's adjustment over the groups."""
        return self.lift.verdict_at(self.p_holm)


@dataclass(frozen=True, slots=True)
class Breakdown:
    """Each group's lift, and whether the lifts differ at all."""

    field: str
    groups: tuple[GroupLift, ...]
    groups_tested: int
    p_differ: float | None  # Welch's ANOVA on per-problem differences; None without two groups large enough

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        if self.p_differ is None:
            return (
                f"Inconclusive: to test whether the lift depends on {self.field} takes two groups of "
                f"{_MIN_TESTED} problems or more."
            )
        evidence = f"(Welch's ANOVA over {self.groups_tested} groups, {wording.p_value(self.p_differ)})"
        if self.p_differ <= self.groups[0].lift.method.alpha:
            return f"The lift depends on {self.field} {evidence}."
        return f"Inconclusive: the lift is not shown to depend on {self.field} {evidence}."


def breakdown(
    treatment: Scores, baseline: Scores, values: Sequence[object], field: str, method: Method = DEFAULT
) -> Breakdown:
    """Group problems by their value of `field` (None where they lack one).

    Never group by the baseline's own outcome: regression to the mean then fakes a lift on the "hard" problems.
    """
    scores = aligned(treatment, baseline)
    if len(values) != len(scores):
        raise InputError(f"There are {len(scores):,} problems but {len(values):,} values of {field!r}.")
    members = group_rows(values)
    if len(members) > MAX_GROUPS:
        raise InputError(f"{field!r} has {len(members):,} different values. Choose a field with at most {MAX_GROUPS}.")
    lifts = [score_lift(scores[rows, 0], scores[rows, 1], method) for rows in members.values()]
    tested = [lift for lift in lifts if lift.n >= _MIN_TESTED]
    groups = tuple(map(GroupLift, members, lifts, holm([lift.p for lift in lifts])))
    return Breakdown(field, groups, len(tested), _welch_p(tested) if len(tested) > 1 else None)


def _welch_p(lifts: list[Lift]) -> float:
    """Each group's variance is read from its score interval, which allows for changes too rare to be in the sample."""
    from statsmodels.stats.oneway import anova_generic

    sizes = np.array([lift.n for lift in lifts], dtype=np.float64)
    means = np.array([lift.difference for lift in lifts])
    errors = np.array([(lift.ci[1] - lift.ci[0]) / 2 / critical_z(lift.method.confidence) for lift in lifts])
    variances = sizes * errors**2
    return float(anova_generic(means, variances, sizes, use_var="unequal").pvalue)


def group_rows(values: Sequence[object]) -> dict[str, list[int]]:
    """Positions by group name: numbers in order, then text in order, then the problems with no value."""
    numbers = [number for number in map(_number, values) if number is not None]
    binned = len(set(numbers)) > _BIN_ABOVE and len(numbers) == sum(value is not None for value in values)
    cuts = np.quantile(numbers, [0.25, 0.5, 0.75], method="lower") if binned else None
    members: defaultdict[tuple[int, float, str], list[int]] = defaultdict(list)
    for position, value in enumerate(values):
        number = _number(value)
        if value is None:
            members[2, 0, NO_VALUE].append(position)
        elif number is None:
            members[1, 0, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)].append(position)
        else:
            members[0, number if cuts is None else float(np.searchsorted(cuts, number)), ""].append(position)
    named: dict[str, list[int]] = {}
    for (kind, _, text), rows in sorted(members.items()):
        if kind == 0:
            held = [number for row in rows if (number := _number(values[row])) is not None]
            text = f"{min(held):.12g}" + (f" to {max(held):.12g}" if max(held) > min(held) else "")
        named.setdefault(text, []).extend(rows)
    return named


def _number(value: object) -> float | None:
    """The value as a number, also where a CSV file made it text."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if np.isfinite(number) else None
