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
    """The lift on the problems that share one value of the field."""

    name: str
    lift: Lift  # its interval is not adjusted
    p_holm: float

    @property
    def verdict(self) -> LiftVerdict:
        """The verdict after Holm's adjustment over the groups."""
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
    """Return the positions in each group, by its name: numbers in order, then text in order, then no value."""
    numbers: dict[int, float] = {}  # by position
    by_text: defaultdict[str, list[int]] = defaultdict(list)
    without_value = []
    for position, value in enumerate(values):
        if value is None:
            without_value.append(position)
        elif (number := _number(value)) is not None:
            numbers[position] = number
        else:
            by_text[value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)].append(position)

    quartiles = None
    if len(set(numbers.values())) > _BIN_ABOVE and not by_text:
        quartiles = np.quantile(list(numbers.values()), [0.25, 0.5, 0.75], method="lower")
    by_number: defaultdict[float, list[int]] = defaultdict(list)
    for position, number in numbers.items():
        by_number[number if quartiles is None else float(np.searchsorted(quartiles, number))].append(position)

    groups: defaultdict[str, list[int]] = defaultdict(list)
    for _, rows in sorted(by_number.items()):
        lowest, highest = min(numbers[row] for row in rows), max(numbers[row] for row in rows)
        groups[f"{lowest:.12g} to {highest:.12g}" if highest > lowest else f"{lowest:.12g}"] += rows
    for text, rows in sorted(by_text.items()):
        groups[text] += rows
    if without_value:
        groups[NO_VALUE] += without_value
    return dict(groups)


def _number(value: object) -> float | None:
    """The value as a number, also where a CSV file made it text."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if np.isfinite(number) else None
