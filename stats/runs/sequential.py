"""Runs that ``eval --sequential`` compared and that have all their problems. Their pair keeps that test.

The ordinary test on top of it would be a second chance at significance, and the two together would exceed alpha.
"""

from dataclasses import replace

from stats.lift import Lift
from stats.runs.gaps import Solved
from stats.runs.joining import Joined
from stats.sequential import SequentialTest
from store.stop_rules import tested_pairs


def under_sequential_rule(joined: Joined, lift: Lift, *, partial: bool) -> Lift:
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


def _paired_scores(treatment: Solved, baseline: Solved, partial: bool) -> list[tuple[float, float]]:
    """In the treatment's shuffled order, which the test followed."""
    both = [(outcome, baseline[key]) for key, outcome in treatment.items() if key in baseline]
    scores = [(ours.partial, theirs.partial) if partial else (ours.score, theirs.score) for ours, theirs in both]
    return [(ours, theirs) for ours, theirs in scores if ours is not None and theirs is not None]


def _anytime_p(scores: list[tuple[float, float]]) -> float:
    test = SequentialTest()
    test.extend((ours == 1, theirs == 1) for ours, theirs in scores)
    return test.anytime_p
