"""A treatment against its baseline, from the store, with all that a reader must know to trust the number."""

from dataclasses import dataclass, field, replace
from typing import Any

from stats import wording
from stats.lift import Lift, LiftVerdict
from stats.method import DEFAULT, Method
from stats.records import lift_record, plain_record, without_estimates, without_verdicts
from stats.runs.caveats import (
    UnreadableAnswers,
    confound_warnings,
    side_differences,
    side_notes,
    side_record,
    side_warnings,
    unreadable_answers,
)
from stats.runs.declared import Declared, Standing
from stats.runs.gaps import MissingBounds, missing_bounds
from stats.runs.joining import DatabasePath, Reader, Side, reading
from stats.runs.pairing import Arm, Candidates, ChosenArms, seed_label
from stats.runs.sequential import EarlyStop, tested_lift
from stats.wording import Interval
from store.condition import Difference
from store.display import Results, card
from store.settings import SEEDS


@dataclass(frozen=True, slots=True)
class Comparison:
    """One benchmark's treatment against its baseline."""

    benchmark: str
    treatment: Side
    baseline: Side
    lift: Lift  # on the problems that both sides scored, even where the comparison withholds it
    differences: tuple[Difference, ...]  # all of them, with the one under test
    confounds: tuple[Difference, ...]
    missing: MissingBounds
    early_stop: EarlyStop | None
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    unreadable: UnreadableAnswers | None  # None where the lift is withheld, or a side's scores were imported
    extremes: "tuple[Comparison, ...]" = ()  # with the missing scores all against the treatment, then all for it
    standing: Standing = field(default_factory=Standing)  # primary or exploratory

    @property
    def withheld(self) -> bool:
        """Whether a side lacks too many scores for a single accuracy, and so for a single lift."""
        return self.treatment.tally.withheld or self.baseline.tally.withheld

    @property
    def accuracies(self) -> tuple[float | None, float | None]:
        """The treatment's accuracy and the baseline's. One that is withheld is None."""
        if self.withheld:  # the problems that both scored are then no fair sample, even for a side that has them all
            return self.treatment.tally.accuracy, self.baseline.tally.accuracy
        return self.lift.treatment.value, self.lift.baseline.value

    @property
    def accuracy_texts(self) -> tuple[str, str]:
        """The two accuracies as text, with bounds in place of one that is withheld."""
        if self.withheld:
            return self.treatment.tally.text, self.baseline.tally.text
        return wording.percent(self.lift.treatment.value), wording.percent(self.lift.baseline.value)

    @property
    def bounds(self) -> Interval:
        """The least and the most that the lift can be, whatever the missing scores are."""
        lifts = [each.lift.difference for each in self.extremes or [self]]
        return min(lifts), max(lifts)

    @property
    def p(self) -> float:
        """The p-value that holds whatever the missing scores are."""
        low, high = self.bounds
        if self.extremes and low <= 0 <= high:
            return 1.0
        return max(each.scored_p for each in (self, *self.extremes))

    @property
    def scored_p(self) -> float:
        """The p-value of the problems that both sides scored: the anytime one after an early stop, else the test's."""
        if self.early_stop is None:
            return self.lift.p
        return 1.0 if self.early_stop.anytime_p is None else self.early_stop.anytime_p

    @property
    def cautions(self) -> list[str]:
        """The warnings to show with a table's row. A row has no bootstrap interval, so that warning is left out."""
        return [warning for warning in self.warnings if "bootstrap interval" not in warning]

    @property
    def verdict(self) -> LiftVerdict:
        """Better, worse or equivalent if that holds whatever the missing scores are, and else inconclusive."""
        stands = all(each.scored_verdict == self.scored_verdict for each in self.extremes)
        return self.scored_verdict if stands else "inconclusive"

    def verdict_at(self, p_holm: float) -> LiftVerdict:
        """The verdict once its p has been adjusted to `p_holm`."""
        if p_holm > self.lift.method.alpha:
            return "equivalent" if self.verdict == "equivalent" else "inconclusive"
        return self.verdict

    @property
    def standing_sentence(self) -> str:
        """Whether it is exploratory or primary, and if primary its verdict within its family."""
        sentence, p_holm = self.standing.sentence, self.standing.p_holm
        if p_holm is None:
            return sentence
        return (
            f"{sentence} After Holm's adjustment in its family: {self.verdict_at(p_holm)} ({wording.p_value(p_holm)})."
        )

    @property
    def scored_verdict(self) -> LiftVerdict:
        """The verdict on the problems that both sides scored."""
        if self.early_stop is None:
            return self.lift.verdict
        direction = self.early_stop.direction
        if direction == 0:
            return "inconclusive"
        return "better" if direction > 0 else "worse"

    @property
    def names(self) -> tuple[str, str]:
        """Short names that tell the treatment from the baseline."""
        ours, theirs = self.treatment.arm, self.baseline.arm
        first, second = ours.label(theirs), theirs.label(ours)
        if ours.run.executor != theirs.run.executor and "import" not in (ours.run.origin, theirs.run.origin):
            return f"{first} on {ours.run.executor}", f"{second} on {theirs.run.executor}"
        if first != second:
            return first, second
        return f"run {ours.run.id}", f"run {theirs.run.id}"

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        if not self.withheld and all(each.scored_verdict == self.verdict for each in (self, *self.extremes)):
            return self._scored_sentence
        treatment, baseline = self.names
        problems = wording.count(len(self.treatment.spans), "problem")
        bounds = f"{wording.span(self.bounds, wording.points)} points"
        stopped = ", stopped early" if self.early_stop else ""
        if self.verdict == "inconclusive":
            return (
                f"Inconclusive: on {problems}{stopped}, missing scores leave {treatment} against {baseline} anywhere "
                f"from {bounds}, and no verdict holds for all of that range."
            )
        found = "equivalent to" if self.verdict == "equivalent" else f"{self.verdict} than"
        evidence = "" if self.verdict == "equivalent" else f" (at worst {wording.p_value(self.p)})"
        return (
            f"On {problems}{stopped}, {treatment} is {found} {baseline} whatever the missing scores are{evidence}. "
            f"They leave the lift anywhere from {bounds}."
        )

    @property
    def _scored_sentence(self) -> str:
        treatment, baseline = self.names
        if self.early_stop is None:
            return self.lift.describe(treatment, baseline)
        stopped = f"stopped early, after {wording.count(self.lift.n, 'problem')}"
        evidence = f"anytime {wording.p_value(self.p)}, alpha = {self.early_stop.alpha:.3g}"
        if self.early_stop.anytime_p is None:
            return f"Inconclusive: {stopped}, and no test of fractional scores is valid after such a stop."
        if self.verdict == "inconclusive":
            return f"Inconclusive: {stopped}, with {treatment} against {baseline} undecided ({evidence})."
        return (
            f"{stopped.capitalize()}: {treatment} is {self.verdict} than {baseline} ({evidence}). "
            f"The lift of {wording.points(self.lift.difference)} points is likely to be inflated."
        )

    def __repr__(self) -> str:
        treatment, baseline = self.names
        figures = f"{wording.points(self.lift.difference)} points on {wording.count(self.lift.n, 'problem')}"
        if self.withheld:
            figures = f"{wording.span(self.bounds, wording.points)} points with scores missing"
        warned = f", {wording.count(len(self.warnings), 'warning')}" if self.warnings else ""
        found = f"{self.verdict}, {figures}, {wording.p_value(self.p)}{warned}"
        return f"<Comparison of {treatment!r} with {baseline!r} on {self.benchmark!r}: {found}>"

    def _repr_html_(self) -> str:
        sides = zip(self.names, self.accuracy_texts, strict=True)
        treatment, baseline = (f"{name}: {accuracy}" for name, accuracy in sides)
        flips = self.lift.flips and self.lift.flips.table
        facts = [
            ("Result", self.sentence),
            ("Standing", self.standing_sentence),
            ("Treatment", treatment),
            ("Baseline", baseline),
            ("Changed", f"{flips.fixed:,} fixed, {flips.broken:,} broken" if flips else None),
            *(("Warning", warning) for warning in self.warnings),
            *(("Note", note) for note in self.notes),
        ]
        return card(f"{' against '.join(self.names)} on {self.benchmark}", facts)

    def to_json(self) -> dict[str, Any]:
        """What ``stats --compare --json`` prints for this comparison."""
        figures = lift_record(self.lift)
        if any(each.scored_verdict != self.scored_verdict for each in self.extremes):
            figures = without_verdicts(figures, self.sentence)
        if (p_holm := self.standing.p_holm) is not None:
            figures |= {"p_holm": p_holm, "verdict_holm": self.verdict_at(p_holm)}
        return {
            "benchmark": self.benchmark,
            "treatment": side_record(self.treatment),
            "baseline": side_record(self.baseline),
            **(without_estimates(figures) if self.withheld else figures),
            "treatment_accuracy": self.accuracies[0],
            "baseline_accuracy": self.accuracies[1],
            "difference_bounds": list(self.bounds),
            "unreadable": plain_record(self.unreadable),
            "p": self.p,
            "test": "anytime-valid" if self.early_stop else self.lift.test,
            "stopped_early": self.early_stop is not None,
            "anytime_p": self.early_stop and self.early_stop.anytime_p,
            "missing": plain_record(self.missing),
            "differences": plain_record(self.differences),
            "confounds": plain_record(self.confounds),
            "verdict": self.verdict,
            "sentence": self.sentence,
            "primary": self.standing.primary,
            "standing": self.standing_sentence,
            "warnings": list(self.warnings),
            "notes": list(self.notes),
        }


def compare(
    a: str | int,
    b: str | int,
    *,
    db: DatabasePath = None,
    grader: str = "default",
    confidence: float = 0.95,
    mcnemar: str = "exact",
    margin: float | None = None,
    partial: bool = False,
) -> list[Comparison]:
    """Compare `a` with the baseline `b`, as ``stats --compare`` does: one comparison for each benchmark.

    Each is a run's id or name, a planner's name, or ``key=value`` filters. `margin` is a fraction: 0.02 is two points.
    Where the best pairs differ only in their executor, each executor has a comparison.
    """
    method = Method(confidence, mcnemar, margin)
    with reading(db, grader, partial=partial, wanted=(str(a), str(b))) as reader:
        return Results(compare_selected(reader, str(a), str(b), method))


def compare_selected(reader: Reader, a: str, b: str, method: Method = DEFAULT) -> list[Comparison]:
    """Do what `compare` does, on a database that is already open."""
    comparisons = Candidates(reader.runs, a, b).each(lambda choice: compare_arms(reader, choice, method))
    declared = declared_in(reader, method)
    return [with_standing(comparison, declared) for comparison in comparisons]


def declared_in(reader: Reader, method: Method) -> Declared:
    """The comparisons that the stored runs declare."""

    def p_of(treatment: Arm, baseline: Arm) -> float:
        return compare_arms(reader, ChosenArms((treatment, baseline)), method).p

    return Declared(reader, method, p_of)


def with_standing(comparison: Comparison, declared: Declared) -> Comparison:
    """Mark a comparison as primary or exploratory."""
    return replace(comparison, standing=declared.standing(comparison.treatment.arm, comparison.baseline.arm))


def compare_arms(reader: Reader, choice: ChosenArms, method: Method = DEFAULT) -> Comparison:
    """Compare a treatment arm with a baseline arm: ``ChosenArms((treatment, baseline))``."""
    joined = reader.join(*choice.arms)
    treatment, baseline = joined.sides
    lift, stop = tested_lift(joined, method, reader.partial)
    found, confounding = side_differences(treatment, baseline, choice.named)
    reached = [{key: score for key, score in scores.items() if key in joined.problems} for scores in joined.scores]
    missing = missing_bounds(reached[0], reached[1], joined.problems)
    warnings = [*confound_warnings(confounding), *side_warnings(joined, ("the treatment", "the baseline"))]
    withheld = treatment.tally.withheld or baseline.tally.withheld
    if missing.paired < missing.problems and not withheld:
        warnings.append(missing.sentence)
    if not stop and not withheld:
        warnings += lift.warnings
    notes = [choice.note] if choice.note else []
    notes += side_notes(joined, ("the treatment", "the baseline"))
    if not found:
        seeds = [", ".join(map(seed_label, side.arm.runs)) for side in joined.sides]
        drawn = any(side.arm.condition.value(key) for side in joined.sides for key in SEEDS)
        apart = f" but their seeds ({seeds[0]} against {seeds[1]})" if drawn and seeds[0] != seeds[1] else ""
        notes.append(f"The sides record no difference{apart}.")
    unreadable = None if withheld else unreadable_answers(joined, partial=reader.partial)
    if unreadable and (unreadable.treatment or unreadable.baseline):
        notes.append(unreadable.sentence)
    comparison = Comparison(
        benchmark=treatment.arm.run.benchmark,
        treatment=treatment,
        baseline=baseline,
        lift=lift,
        differences=tuple(found),
        confounds=tuple(confounding),
        missing=missing,
        early_stop=stop,
        warnings=tuple(warnings),
        notes=tuple(notes),
        unreadable=unreadable,
    )
    extremes = []
    for filled in joined.extremes((1, -1)):
        extreme_lift, extreme_stop = tested_lift(filled, method, reader.partial)
        extremes.append(replace(comparison, lift=extreme_lift, early_stop=extreme_stop))
    return replace(comparison, extremes=tuple(extremes))
