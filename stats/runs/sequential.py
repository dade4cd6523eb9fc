"""Which test decides a comparison of stored runs, given that ``eval --sequential`` may have compared them already.

A pair that was stopped early has only the sequential test. A pair that ran to its end keeps that test too: the ordinary
test on top of it would be a second chance at significance, and the two together would exceed alpha.
"""

from dataclasses import dataclass, replace

from stats.lift import Lift, score_lift
from stats.method import Method
from stats.runs.gaps import OutcomesByProblem
from stats.runs.joining import JoinedArms
from stats.sequential import SequentialTest
from store.stop_rules import tested_pairs


@dataclass(frozen=True, slots=True)
class EarlyStop:
    """The test that stays valid when a run was stopped for its result."""

    alpha: float  # this comparison's share, fixed before the run
    anytime_p: float | None  # None for fractional scores, which the test does not cover
    direction: int


def tested_lift(joined: JoinedArms, method: Method, partial: bool) -> tuple[Lift, EarlyStop | None]:
    """Return the lift of the first side over the second, and the test that replaces its own after an early stop."""
    lift = score_lift(joined.column(0), joined.column(1), method)
    if any(side.stopped_early for side in joined.sides):
        return lift, _early_stop(joined, lift)
    return under_sequential_rule(joined, lift, partial=partial), None


def _early_stop(joined: JoinedArms, lift: Lift) -> EarlyStop:
    """Replay the test on the stored scores, so that it follows a regrade and covers any pair of stopped runs."""
    rules = [run.stop_rule for side in joined.sides for run in side.arm.runs if run.stop_rule and run.stopped_early]
    alpha = min(rule.get("alpha", lift.method.alpha) for rule in rules)
    if lift.flips is None:
        return EarlyStop(alpha, None, 0)
    order = joined.scores[0 if joined.sides[0].stopped_early else 1]  # the shuffled order that the stop followed
    treatment, baseline = joined.scores
    test = SequentialTest(alpha)
    test.extend((treatment[key] == 1, baseline[key] == 1) for key in order if key in treatment and key in baseline)
    return EarlyStop(alpha, test.anytime_p, test.direction)


def under_sequential_rule(joined: JoinedArms, lift: Lift, *, partial: bool) -> Lift:
    """The lift with the sequential test's p and alpha, if that test compared these two sides.

    The test is replayed on the stored scores, so that it follows a regrade. Each pair of seeds had a test and a share
    of alpha of its own. A verdict also needs the ordinary test, in case later problems have undone an early decision.
    """
    treated, untreated = (
        {run.id: solved for run, solved in zip(side.arm.runs, outcomes, strict=True)}
        for side, outcomes in zip(joined.sides, joined.outcomes, strict=True)
    )
    rules = [run.stop_rule for side in joined.sides for run in side.arm.runs if run.stop_rule]
    alphas: dict[tuple[int, int], float] = {}
    for rule in rules:
        for run, baseline in tested_pairs(rule):
            for first, second in ((run, baseline), (baseline, run)):
                if first in treated and second in untreated:
                    alpha: float = rule.get("alpha", lift.method.alpha)
                    alphas[first, second] = min(alpha, alphas.get((first, second), alpha))
    pairs = [_paired_scores(treated[first], untreated[second], partial) for first, second in alphas]
    if not pairs or any(score not in (0, 1) for scores in pairs for pair in scores for score in pair):
        return lift  # partial credit is another measure, which the sequential test never saw
    anytime_p = min(_anytime_p(scores) for scores in pairs)
    return replace(lift, p=max(anytime_p, lift.p), test="anytime-valid", sequential_alpha=min(alphas.values()))


def _paired_scores(
    treatment: OutcomesByProblem, baseline: OutcomesByProblem, partial: bool
) -> list[tuple[float, float]]:
    """In the treatment's shuffled order, which the test followed."""
    both = [(outcome, baseline[key]) for key, outcome in treatment.items() if key in baseline]
    scores = [(ours.partial, theirs.partial) if partial else (ours.score, theirs.score) for ours, theirs in both]
    return [(ours, theirs) for ours, theirs in scores if ours is not None and theirs is not None]


def _anytime_p(scores: list[tuple[float, float]]) -> float:
    test = SequentialTest()
    test.extend((ours == 1, theirs == 1) for ours, theirs in scores)
    return test.anytime_p
