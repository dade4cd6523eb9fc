"""Scores that joined arms lack, and what they could be. ``store.tally`` has the rule that this serves."""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from stats import wording
from stats.runs.pairing import Arm
from stats.wording import Interval
from store.records import Outcome, Run
from store.tally import Tally


@dataclass(frozen=True, slots=True)
class MissingBounds:
    """The lowest and highest lift over all problems, whatever the missing scores are."""

    problems: int
    paired: int
    treatment_missing: int
    baseline_missing: int
    bounds: Interval

    @property
    def sign_is_open(self) -> bool:
        """Whether the missing scores could decide the direction of the lift."""
        return self.paired < self.problems and self.bounds[0] <= 0 <= self.bounds[1]

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        if self.paired == self.problems:
            return "Every problem has a score on both sides."
        return (
            f"Over all {self.problems:,} problems the lift lies from {wording.span(self.bounds, wording.points)} "
            f"points, whatever the missing scores are{', so they could change its sign' if self.sign_is_open else ''}."
        )


def missing_bounds(
    treatment: Mapping[str, float], baseline: Mapping[str, float], problems: Iterable[str] = ()
) -> MissingBounds:
    """Bound the lift, given each side's scores by problem. `problems` adds any that neither side scored."""
    n = len({*treatment, *baseline, *problems})
    known = math.fsum(treatment.values()) - math.fsum(baseline.values())
    no_treatment, no_baseline = n - len(treatment), n - len(baseline)
    bounds = ((known - no_baseline) / n, (known + no_treatment) / n) if n else (-1.0, 1.0)
    return MissingBounds(n, len(treatment.keys() & baseline.keys()), no_treatment, no_baseline, bounds)


OutcomesByProblem = Mapping[str, Outcome]  # one run's outcomes, by what they join on, in the run's order
ScoresByProblem = Mapping[str, float]  # one run's, by the same keys


class ScoreRange(NamedTuple):
    """The lowest and highest that one arm's score on one problem can be, averaged over its seeds."""

    low: float
    high: float


def score_spans(
    arms: Sequence[Arm], outcomes: Sequence[Sequence[OutcomesByProblem]], scores: Sequence[Sequence[ScoresByProblem]]
) -> list[dict[str, ScoreRange]]:
    """For each arm, in its own order, the span of each problem that all the arms should have scored.

    Three kinds of problem are not among them, because no result decided their absence: one that an arm did not select,
    one beyond an early stop, and one that cannot be graded, such as for want of a gold.
    """
    spans = [_spans(*each) for each in zip(arms, outcomes, scores, strict=True)]
    graded = {key for runs in scores for run in runs for key in run}
    ungradable = set()
    for arm, runs in zip(arms, outcomes, strict=True):
        for run, solved in zip(arm.runs, runs, strict=True):
            for key, outcome in solved.items():
                if key not in graded and _cannot_be_graded(run, outcome):
                    ungradable.add(key)
    expected = set(spans[0]).intersection(*spans[1:]) - ungradable
    return [{key: span for key, span in own.items() if key in expected} for own in spans]


def with_absent_rows(
    solved: OutcomesByProblem, others: Sequence[OutcomesByProblem], orders: Sequence[Sequence[str]]
) -> OutcomesByProblem:
    """An imported run's outcomes, and one with no score for each problem that only other runs have.

    Another tool may have dropped the rows that failed. A file that ends early in the data's order only had a limit.
    """
    padded = dict(solved)
    for other, order in zip(others, orders, strict=True):
        if solved.keys() == set(order[: len(solved)]):
            continue
        for key, outcome in other.items():
            if key not in solved:
                padded[key] = outcome._replace(status=None, score=None, partial=None)
    return padded


def tally_of(spans: Iterable[ScoreRange]) -> Tally:
    """One arm's tally over some problems."""
    spans = list(spans)
    missing = math.fsum(span.high - span.low for span in spans)
    scored = len(spans) - missing
    return Tally(math.fsum(span.low for span in spans) / scored if scored else None, scored, missing)


def filled_in(solved: OutcomesByProblem, expected: Container[str], score: float) -> OutcomesByProblem:
    """Return a run's outcomes on the `expected` problems, with `score` given to each that has none."""
    return {
        key: outcome._replace(score=score, partial=score) if outcome.score is None else outcome
        for key, outcome in solved.items()
        if key in expected
    }


def _cannot_be_graded(run: Run, outcome: Outcome) -> bool:
    """Whether a problem lacks a score because it has no gold, or its verdict has no score of the kind asked for."""
    if outcome.status == "ungraded":
        return not outcome.gold and not run.scores_given
    return outcome.status == "ok"


def _spans(arm: Arm, outcomes: Sequence[OutcomesByProblem], scores: Sequence[ScoresByProblem]) -> dict[str, ScoreRange]:
    by_seed: defaultdict[str, list[float | None]] = defaultdict(list)
    for run, solved, scored in zip(arm.runs, outcomes, scores, strict=True):
        for key, outcome in solved.items():
            if outcome.status or not run.stopped_early:
                by_seed[key].append(scored.get(key))
    spans = {}
    for key, seeds in by_seed.items():
        known = math.fsum(score for score in seeds if score is not None)
        spans[key] = ScoreRange(known / len(seeds), (known + seeds.count(None)) / len(seeds))
    return spans
