"""How much of a lift comes with plans that state the answer (the paper's Table 5).

Leaking goes with difficulty, so none of this is causal: a rerun with the answer redacted from the plan is.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stats import wording
from stats.intervals import Share
from stats.lift import Lift, accuracy, score_lift
from stats.method import DEFAULT, Method
from stats.resampling import Scores, aligned
from store.errors import InputError, unknown

NO_LEAK, FALSE_POSITIVE, TRUE_LEAK = "none", "false-positive", "true"
LEAK_GROUPS = {NO_LEAK: "no leak", FALSE_POSITIVE: "false positive", TRUE_LEAK: "true leak"}


@dataclass(frozen=True, slots=True)
class LeakGroup:
    """The problems whose plans are of one kind."""

    kind: str
    n: int
    accuracy: Share
    lift: Lift | None  # against the baseline on these same problems; None without a baseline or a problem
    contribution: float | None  # to the whole lift; the groups' contributions sum to it


@dataclass(frozen=True, slots=True)
class Leakage:
    """Accuracy, and the lift where there is a baseline, by what the plan gives away."""

    n: int
    groups: tuple[LeakGroup, LeakGroup, LeakGroup]  # no leak, false positive, true leak
    total: Lift | None
    paper_contribution: float | None  # the paper's unpaired form: share of true leaks x their excess accuracy

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        clean, _, leaked = self.groups
        if not leaked.n:
            return f"None of {wording.count(self.n, 'plan')} leaks the answer."
        found = f"{leaked.n:,} of {wording.count(self.n, 'plan')} leak the answer"
        if not clean.n:
            return f"Inconclusive: {found}, and no plan is free of it to compare with."
        if self.total is None or clean.lift is None:
            return f"{found}, which goes with {wording.points(self.paper_contribution)} points of accuracy."
        outcome = {"better": "plans still help", "worse": "plans hurt"}.get(clean.lift.verdict, "it is inconclusive")
        return (
            f"{found}, and those problems give {wording.points(leaked.contribution)} of the "
            f"{wording.points(self.total.difference)} points. Where nothing leaks, {outcome}: "
            f"{wording.points(clean.lift.difference)} points ({wording.p_value(clean.lift.p)})."
        )


def leakage(
    kinds: Sequence[str], treatment: Scores, baseline: Scores | None = None, method: Method = DEFAULT
) -> Leakage:
    """From each problem's kind of leak (a key of LEAK_GROUPS) and its scores, in the same order."""
    scores = aligned(treatment) if baseline is None else aligned(treatment, baseline)
    if len(kinds) != len(scores):
        raise InputError(f"There are {len(scores):,} problems but {len(kinds):,} kinds of leak.")
    if strange := sorted(set(kinds) - LEAK_GROUPS.keys()):
        raise unknown("kind of leak", strange[0], LEAK_GROUPS)
    n = len(scores)

    def group(kind: str) -> LeakGroup:
        rows = scores[np.asarray(kinds) == kind]
        lift = score_lift(rows[:, 0], rows[:, 1], method) if baseline is not None and len(rows) else None
        contribution = None if baseline is None else float((rows[:, 0] - rows[:, 1]).sum()) / n
        return LeakGroup(kind, len(rows), accuracy(rows[:, 0], method), lift, contribution)

    clean, coincident, leaked = map(group, LEAK_GROUPS)
    unpaired = None
    if clean.accuracy.value is not None:
        unpaired = (leaked.accuracy.total - leaked.n * clean.accuracy.value) / n
    total = None if baseline is None else score_lift(treatment, baseline, method)
    return Leakage(n, (clean, coincident, leaked), total, unpaired)
