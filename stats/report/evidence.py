"""Every arm's accuracy and its comparison with its baseline, each worked out once, as one family of tests."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from stats import wording
from stats.intervals import Share
from stats.lift import accuracy
from stats.method import Method
from stats.report.labels import labelled
from stats.report.variations import Variations, baseline_of, under_test
from stats.runs.comparison import Comparison, compare_arms, declared_in, with_standing
from stats.runs.joining import Reader, Side
from stats.runs.pairing import Arm, ChosenArms, NoComparison, arms_of
from stats.runs.sweep import AdjustedComparison, adjust
from stats.tables import Cell, lift_cell, share_cell, withheld_cell
from store import InputError, queries
from store.records import RunSummary
from store.selection import select_any, without_solves
from store.spending import Spent, spent

_UNSCORED = "Some problems have no score. They are left out, not counted as wrong."
_WITHHELD = (
    "Too many scores are missing for a single figure. Its bounds count each of them as wrong, and then as right, and "
    "are not a confidence interval."
)


@dataclass(frozen=True, slots=True)
class ArmScore:
    """One arm's accuracy on all the problems that it scored."""

    side: Side
    accuracy: Share  # of those problems, even where it is withheld
    n: int

    @property
    def withheld(self) -> bool:
        """Whether too many scores are missing for a single accuracy."""
        return self.side.tally.withheld

    @property
    def cell(self) -> Cell:
        """The accuracy over its interval, or its bounds."""
        return withheld_cell(self.side.tally.bounds, wording.percent) if self.withheld else share_cell(self.accuracy)

    @property
    def text(self) -> str:
        """The accuracy or its bounds, for a sentence."""
        return self.side.tally.text if self.withheld else wording.percent(self.accuracy.value)


def comparison_cell(comparison: Comparison | None) -> Cell:
    """A comparison's lift over its interval, or its bounds."""
    if comparison is None:
        return Cell()
    return withheld_cell(comparison.bounds, wording.points) if comparison.withheld else lift_cell(comparison.lift)


def _side_caveats(side: Side) -> dict[str, str]:
    found = {}
    if side.arm.condition.upper_bound:
        found["upper bound"] = "An upper bound: the plans are written from each problem's true structure."
    if side.stopped_early:
        found["stopped early"] = (
            "Stopped early by a sequential test: the figures lean towards the result that stopped it, and their "
            "intervals do not hold. The test is the anytime-valid one."
        )
    if side.tally.withheld:
        found["bounds only"] = _WITHHELD
    elif side.missing:
        found["scores missing"] = _UNSCORED
    return found


def _sides(comparison: Comparison) -> tuple[tuple[int, ...], ...]:
    return comparison.treatment.arm.ids, comparison.baseline.arm.ids


class Scorer:
    """Accuracies and comparisons under one grader."""

    def __init__(self, reader: Reader, method: Method) -> None:
        self.reader, self.method = reader, method
        self.declared = declared_in(reader, method)
        self.refusals: dict[tuple[int, ...], str] = {}  # why an arm has no score, or no comparison
        self._scores: dict[tuple[int, ...], ArmScore | None] = {}
        self._comparisons: dict[tuple[tuple[int, ...], ...], Comparison | None] = {}

    def score(self, arm: Arm) -> ArmScore | None:
        """Return an arm's score, or None if this grader scored none of its problems."""
        if arm.ids not in self._scores:
            try:
                joined = self.reader.join(arm)
                self._scores[arm.ids] = ArmScore(
                    joined.sides[0], accuracy(joined.column(0), self.method), len(joined.keys)
                )
            except InputError as error:
                self._scores[arm.ids], self.refusals[arm.ids] = None, str(error)
        return self._scores[arm.ids]

    def compare(self, arm: Arm, baseline: Arm | None) -> Comparison | None:
        """Compare an arm with a baseline. Returns None if the two cannot be paired."""
        if baseline is None:
            return None
        pair = (arm.ids, baseline.ids)
        if pair not in self._comparisons:
            choice = ChosenArms((arm, baseline), under_test(arm))
            try:
                self._comparisons[pair] = with_standing(compare_arms(self.reader, choice, self.method), self.declared)
            except InputError as error:
                self._comparisons[pair], self.refusals[arm.ids] = None, str(error)
        return self._comparisons[pair]


class Evidence:
    """The arms of one report, with their scores and their tests. Every section is built from this.

    With `selectors`, it holds only the runs that they name, and their baselines. `labels` are as ``RUN=TEXT``.
    """

    def __init__(
        self, reader: Reader, method: Method, selectors: Sequence[str] = (), labels: Sequence[str] = ()
    ) -> None:
        if not (reader.runs if selectors else without_solves(reader.runs)):
            raise InputError("The database has no runs to report on. Make some with eval or import.")
        self.reader, self.method, self.connection = reader, method, reader.connection
        self.scorer = Scorer(reader, method)
        self._scorers = {reader.grader: self.scorer}
        chosen = {run.id: run for run in select_any(reader.runs, selectors)}
        every = arms_of(without_solves(reader.runs))
        asked = arms_of(chosen.values()) if selectors else every
        arms = [arm for arm in asked if self.scorer.score(arm)]
        self.unscored = [arm for arm in asked if not self.scorer.score(arm)]
        self.left_out = [self.scorer.refusals[arm.ids] for arm in self.unscored]
        reported = {run_id for arm in asked for run_id in arm.ids}
        self.solves_left_out = 0 if selectors else sum(run.ad_hoc and run.id not in reported for run in reader.runs)
        if not arms:
            raise NoComparison(f"Nothing to report. {self.left_out[0]}")
        if selectors:
            bare = [arm for arm in every if arm.condition.bare and chosen.keys().isdisjoint(arm.ids)]
            for arm in [arm for arm in arms if not arm.condition.bare]:
                baseline = baseline_of(arm, [*arms, *bare])
                if baseline and all(baseline is not other for other in arms) and self.scorer.score(baseline):
                    arms.append(baseline)
        asked_ids = {arm.ids for arm in arms}
        pairs = [(arm, base) for arm, base in self.scorer.declared.pairs if arm.ids in asked_ids]
        arms += {base.ids: base for _, base in pairs if base.ids not in asked_ids}.values()
        self.variations = Variations(labelled(arms, reader.runs, labels))
        compared = [self.scorer.compare(arm, self.variations.baseline(arm)) for arm in self.variations.arms]
        self._adjust(compared, pairs)
        self.left_out += [
            f"Run {arm.run.id} is not compared with its baseline. {self.scorer.refusals[arm.ids]}"
            for arm in arms
            if arm.ids in self.scorer.refusals
        ]
        self._totals: dict[int, RunSummary] = {}
        self._spent: dict[tuple[int, ...], Spent] = {}

    def _adjust(self, with_baselines: Sequence[Comparison | None], declared: Sequence[tuple[Arm, Arm]]) -> None:
        """Adjust each arm's comparison with its baseline, and the declared ones, which may be against other arms."""
        own = {arm.ids: arm for arm in self.variations.arms}
        usual = {_sides(each): each for each in with_baselines if each}
        compared = (self.scorer.compare(own[arm.ids], own[base.ids]) for arm, base in declared)
        named = {_sides(each): each for each in compared if each}
        self.adjusted = adjust(list((usual | named).values()))
        self.tests = {row.comparison.treatment.arm.ids: row for row in self.adjusted if _sides(row.comparison) in usual}
        self.declared = [row for row in self.adjusted if _sides(row.comparison) in named]

    def under(self, grader: str) -> Scorer:
        """Return a scorer of the same runs under another grader."""
        if grader not in self._scorers:
            self._scorers[grader] = Scorer(Reader(self.connection, grader), self.method)
        return self._scorers[grader]

    def score(self, arm: Arm) -> ArmScore:
        """Return the score of an arm of this report, which always has one."""
        score = self.scorer.score(arm)
        assert score is not None
        return score

    def test(self, arm: Arm) -> AdjustedComparison | None:
        """The arm against its baseline, with Holm's adjustment over the report or its declared family."""
        return self.tests.get(arm.ids)

    def caveats(self, arm: Arm, *, lift: bool = True) -> dict[str, str]:
        """Why an arm's figures cannot be taken at face value: a word or two for a figure, a sentence for a table.

        Without `lift`, only those of its own accuracy.
        """
        side, test = self.score(arm).side, self.test(arm) if lift else None
        found = _side_caveats(side)
        if test and test.comparison.early_stop and not side.stopped_early:
            found["baseline stopped early"] = (
                "Its baseline was stopped early by a sequential test, which biases the lift."
            )
        if test and (confounds := test.comparison.confounds):
            fields = ", ".join(each.field.replace("_", " ").replace(".", " ") for each in confounds)
            found["confounded"] = f"Confounded: it also differs from its baseline in {fields}."
        if test and test.comparison.withheld:
            if not side.tally.withheld:
                found["lift withheld"] = _WITHHELD
        elif test and test.comparison.missing.paired < test.comparison.missing.problems:
            found["scores missing"] = _UNSCORED
        return found

    def flags(self, *arms: Arm) -> tuple[str, ...]:
        """The footnotes of a figure that rests on these arms."""
        return tuple(dict.fromkeys(text for arm in arms for text in self.caveats(arm).values()))

    def qualified(self, name: str, *arms: Arm, lift: bool = True) -> str:
        """Return a name for a figure, followed by the arms' caveats in brackets."""
        words = dict.fromkeys(word for arm in arms for word in self.caveats(arm, lift=lift) if word not in name)
        return f"{name} ({', '.join(words)})" if words else name

    def percent(self, arm: Arm) -> tuple[float, float, float]:
        """For a figure: the accuracy, and its interval's limits.

        A withheld accuracy is NaN, which draws no mark, and has its bounds for limits.
        """
        score = self.score(arm)
        if score.withheld and (bounds := score.side.tally.bounds):
            return math.nan, 100 * bounds[0], 100 * bounds[1]
        share = score.accuracy
        assert share.value is not None and share.ci is not None
        return 100 * share.value, 100 * share.ci[0], 100 * share.ci[1]

    @property
    def intervals(self) -> str:
        """For a caption: what the bars and bands are."""
        return f"{wording.level(self.method.confidence)} intervals over problems, {self.reader.grader} grader"

    def totals(self, arm: Arm) -> RunSummary:
        """Return the totals, such as cost and time, of the arm's lowest seed."""
        if arm.run.id not in self._totals:
            self._totals[arm.run.id] = queries.summarize(self.connection, arm.run, self.reader.grader)
        return self._totals[arm.run.id]

    def spent(self, arm: Arm) -> Spent:
        """What one of the arm's problems cost, on average over all its seeds."""
        if arm.ids not in self._spent:
            self._spent[arm.ids] = spent(self.connection, arm.ids)
        return self._spent[arm.ids]
