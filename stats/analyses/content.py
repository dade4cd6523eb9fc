"""What in a plan carries its lift: extra tokens, their vocabulary, their meaning, or a leaked answer.

Leaking goes with difficulty, so none of this is causal: a rerun with the answer redacted from the plan is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from stats import wording
from stats.intervals import Ratio, Share
from stats.lift import Lift, accuracy, score_lift
from stats.method import DEFAULT, Method
from stats.resampling import Scores, aligned
from stats.wording import Interval
from store.errors import InputError, unknown

PARTS = ("tokens", "vocabulary", "semantics")


@dataclass(frozen=True, slots=True)
class ContentPart:
    """One step from no plan towards the real plan."""

    name: str
    lift: Lift  # of this step alone
    share: float | None  # of the whole lift, never clipped; None where the whole may be zero
    share_ci: Interval | None


@dataclass(frozen=True, slots=True)
class ContentShares:
    """The whole lift, split into random - none, shuffled - random and real - shuffled."""

    total: Lift
    parts: tuple[ContentPart, ...]

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        whole = f"{wording.points(self.total.difference)} points"
        if self.parts[0].share is None:
            return f"Inconclusive: the plan's whole lift ({whole}) may be zero, so it cannot be split into shares."
        if any(part.share is not None and part.share < 0 for part in self.parts):
            tokens, vocabulary, semantics = (wording.points(part.lift.difference) for part in self.parts)
            return (
                f"The plan's {whole} has parts that pull against each other, so read points and not shares: "
                f"{tokens} with any extra tokens, {vocabulary} with the plan's vocabulary and {semantics} with its "
                "meaning."
            )
        tokens, vocabulary, semantics = (wording.percent(part.share) for part in self.parts)
        return (
            f"Of the plan's {whole}, {tokens} comes with any extra tokens, {vocabulary} with the plan's vocabulary "
            f"and {semantics} with its meaning."
        )


def content_shares(
    baseline: Scores, random_tokens: Scores, shuffled: Scores, real: Scores, method: Method = DEFAULT
) -> ContentShares:
    """Split a plan's lift into its parts, given four runs' scores on the same problems in the same order."""
    runs = (baseline, random_tokens, shuffled, real)
    scores = aligned(*runs).T
    total = score_lift(real, baseline, method)
    withheld = total.ci[0] <= 0 <= total.ci[1]
    parts = []
    for step, name in enumerate(PARTS):
        lift = score_lift(runs[step + 1], runs[step], method)
        if withheld:
            parts.append(ContentPart(name, lift, None, None))
            continue
        # The step's gain and the whole gain, for every way that one problem can be right or wrong in the four runs.
        extremes = [(each[step + 1] - each[step], each[-1] - each[0]) for each in product((0, 1), repeat=len(runs))]
        share = Ratio.of(scores[step + 1] - scores[step], scores[-1] - scores[0], extremes)
        parts.append(ContentPart(name, lift, lift.difference / total.difference, share.interval(method.confidence)))
    return ContentShares(total, tuple(parts))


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
    """Compute accuracy and lift by kind of leak. `kinds` has a key of LEAK_GROUPS for each problem."""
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
