"""What a reader must be told beside a result: confounds, missing scores, early stops and unreadable answers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from stats import wording
from stats.records import plain_record, without_estimates
from stats.runs.gaps import OutcomesByProblem
from stats.runs.joining import JoinedArms, Side
from store.baselines import confounds, differences
from store.condition import Difference


def side_differences(
    treatment: Side, baseline: Side, named: Collection[str] = ()
) -> tuple[list[Difference], list[Difference]]:
    """All that differs between two sides, and the part of it that is a confound. Cards and graders always are."""
    found = differences(treatment.arm, baseline.arm)
    measured = []
    if treatment.cards and baseline.cards and treatment.cards != baseline.cards:
        measured.append(Difference("card", ", ".join(treatment.cards), ", ".join(baseline.cards)))
    if treatment.grader != baseline.grader:
        measured.append(Difference("grader", treatment.grader, baseline.grader))
    return found + measured, confounds(found, named) + measured


def confound_warnings(confounding: Collection[Difference], what: str = "The lift") -> list[str]:
    """One warning that names every confound, or none."""
    if not confounding:
        return []
    return [f"{what} is confounded: the sides differ in {'; '.join(map(str, confounding))}."]


def side_warnings(joined: JoinedArms, names: Collection[str]) -> list[str]:
    """What is missing from each side, and whether one was stopped early."""
    warnings = []
    for side, name in zip(joined.sides, names, strict=True):
        if side.missing:
            causes = ", ".join(f"{number:,} {cause}" for cause, number in side.missing.items())
            problems = wording.count(sum(side.missing.values()), "problem")
            effect = "left out, not scored as wrong"
            if side.tally.withheld:
                effect = "too many for a single accuracy"
                if side.arm.run.origin == "eval" and side.missing.keys() & {"errored", "not run"}:
                    effect += ". Repeat its eval to score them"
            warnings.append(f"{problems} missing from {name} ({causes}): {effect}.")
        if side.unscored_seeds:
            effect = "each problem is averaged over the seeds that have one"
            if side.tally.withheld:
                effect = "its accuracy is withheld"
            warnings.append(f"The seeds of {name} lack {wording.count(side.unscored_seeds, 'score')}; {effect}.")
    if any(side.stopped_early for side in joined.sides):
        warnings.append(
            "Stopped early by a sequential test: the figures lean towards the result that stopped it, "
            "and fixed-n p-values and intervals do not hold."
        )
    return warnings


def side_notes(joined: JoinedArms, names: Collection[str]) -> list[str]:
    """How the sides were joined and their seeds treated."""
    notes = []
    if any(side.arm.condition.upper_bound for side in joined.sides):
        notes.append("Reference plans are an upper bound: they are written from each problem's true structure.")
    if joined.by_id and len(joined.sides) > 1:
        notes.append("Problems are paired by id, because a run has no problem text.")
    for runs, name in zip(joined.outcomes, names, strict=True):
        beyond = {key for solved in runs for key in solved} - joined.problems
        if beyond and not any(side.stopped_early for side in joined.sides):
            notes.append(f"Not compared: {wording.count(len(beyond), 'problem')} of {name}, beyond a shorter run.")
    sharing: dict[str, list[str]] = {}
    for side, name in zip(joined.sides, names, strict=True):
        if side.seeds and (side.seeds.identical or not side.tally.withheld):
            sharing.setdefault(side.seeds.sentence, []).append(name.removeprefix("the "))
    for sentence, sides in sharing.items():
        who = " and ".join(sides)
        notes.append(f"{who[0].upper()}{who[1:]}: {sentence}" if len(joined.sides) > 1 else sentence)
    if len(joined.sides) > 1 and any(side.arm.run.origin == "import" for side in joined.sides):
        notes.append("An imported run records only some of its settings; those it lacks may differ too.")
    return notes


def side_record(side: Side) -> dict[str, Any]:
    """A side as JSON."""
    run, seeds = side.arm.run, plain_record(side.seeds)
    if seeds and side.tally.withheld:
        seeds = without_estimates(seeds) | {"sentence": "Too many scores are missing for each seed's accuracy."}
    return {
        "runs": list(side.arm.ids),
        "name": run.name,
        "label": side.arm.label(),
        "planner": run.planner,
        "planner_model": run.model_id("planner"),
        "executor": run.executor,
        "executor_model": run.model_id("executor"),
        "grader": side.grader,
        "cards": list(side.cards),
        "ended_early_rate": side.ended_early,
        "out_of_canvas_rate": side.out_of_canvas,
        "missing": side.missing,
        "accuracy_bounds": plain_record(side.tally.bounds),
        "seeds": seeds,
        "stopped_early": side.stopped_early,
    }


@dataclass(frozen=True, slots=True)
class UnreadableAnswers:
    """How much of a lift comes from problems with no readable answer.

    A plan may only teach a model to mark its answer. The two parts sum to the lift, and all values are
    fractions of the problems compared.
    """

    treatment: float  # its share with no readable answer
    baseline: float
    from_unreadable: float  # the part from problems on which either side has none
    from_readable: float  # the part from problems on which both have one

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        return (
            f"No answer could be read on {wording.percent(self.treatment)} of the treatment's problems and "
            f"{wording.percent(self.baseline)} of the baseline's. Those problems give "
            f"{wording.points(self.from_unreadable)} points of the lift, and those that both sides answered give "
            f"{wording.points(self.from_readable)}."
        )


def unreadable_answers(joined: JoinedArms, *, partial: bool = False) -> UnreadableAnswers | None:
    """Split the lift of the first side over the second. Each seed of one side is set against each of the other's.

    None where a side's scores were imported, since they do not say whether an answer was read.
    """
    if any(side.scores_given for side in joined.sides):
        return None
    treatment_read = baseline_read = whole = readable = 0.0
    for key in joined.keys:
        (ours, our_score), (theirs, their_score) = (_readable(runs, key, partial) for runs in joined.outcomes)
        treatment_read += ours
        baseline_read += theirs
        whole += joined.scores[0][key] - joined.scores[1][key]
        readable += our_score * theirs - their_score * ours
    n = len(joined.keys)
    shares = (n - treatment_read, n - baseline_read, whole - readable, readable)
    return UnreadableAnswers(*(round(total / n, 12) for total in shares))


def _readable(runs: Sequence[OutcomesByProblem], key: str, partial: bool) -> tuple[float, float]:
    """The share of a problem's scored seeds that have a readable answer, and what they add to its mean score."""
    outcomes = [solved[key] for solved in runs if key in solved]
    scored = [(each, score) for each in outcomes if (score := each.partial if partial else each.score) is not None]
    read = [score for each, score in scored if not each.unreadable]
    return len(read) / len(scored), sum(read) / len(scored)
