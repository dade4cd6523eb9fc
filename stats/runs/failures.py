"""``stats --errors``: a stored run's failures by class, and how they moved between two runs."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import TypeVar

from stats.analyses.taxonomy import ErrorShift, Failure, Taxonomy, error_shift, pooled_taxonomy
from stats.method import DEFAULT, Method
from stats.runs.gaps import OutcomesByProblem
from stats.runs.joining import JoinedArms, Reader
from stats.runs.pairing import Candidates, ChosenArms, for_each, seed_label
from stats.runs.studies import Study, confounded, study_of
from store import queries
from store.findings import finer_reason
from store.records import Run

_Result = TypeVar("_Result", Taxonomy, ErrorShift)


def study_errors(reader: Reader, r: str, method: Method = DEFAULT) -> list[Study[Taxonomy]]:
    """The failures of `r` by error class."""
    candidates = Candidates(reader.runs, r)
    return for_each(candidates.benchmarks(), lambda name: errors_of(reader, candidates.choose(name), method))


def study_shift(reader: Reader, a: str, b: str, method: Method = DEFAULT) -> list[Study[ErrorShift]]:
    """How failures moved between classes from the baseline `b` to `a`."""
    candidates = Candidates(reader.runs, a, b)
    return for_each(candidates.benchmarks(), lambda name: shift_of(reader, candidates.choose(name), method))


def errors_of(reader: Reader, choice: ChosenArms, method: Method = DEFAULT) -> Study[Taxonomy]:
    """Count the failures of all an arm's seeds by class."""
    joined = reader.join(*choice.arms)
    by_seed = _by_seed(reader, joined, 0).values()
    problems = [key for seed in by_seed for key in seed]
    result = pooled_taxonomy([failure for seed in by_seed for failure in seed.values()], problems, method)
    return _with_notes(reader, study_of(joined, ("run",), result, [choice]), choice, joined)


def shift_of(reader: Reader, choice: ChosenArms, method: Method = DEFAULT) -> Study[ErrorShift]:
    """Count how failures moved between classes, from one pair's baseline to its treatment.

    If the sides have the same seeds, each seed faces its twin. Otherwise it faces every seed of the other side.
    """
    treatment, baseline = choice.arms
    joined = reader.join(treatment, baseline)
    ours, theirs = (_by_seed(reader, joined, side) for side in (0, 1))
    same_seeds = [*map(seed_label, treatment.runs)] == [*map(seed_label, baseline.runs)]
    pairs = zip(ours.values(), theirs.values(), strict=True) if same_seeds else product(ours.values(), theirs.values())
    rows = [(first[key], second[key], key) for first, second in pairs for key in first if key in second]
    result = error_shift([row[0] for row in rows], [row[1] for row in rows], method, [row[2] for row in rows])
    warnings = confounded(joined.sides[0], joined.sides[1], choice, "The change")
    return _with_notes(reader, study_of(joined, ("treatment", "baseline"), result, [choice], warnings), choice, joined)


def _by_seed(reader: Reader, joined: JoinedArms, side: int) -> dict[int, dict[str, Failure | None]]:
    runs = zip(joined.sides[side].arm.runs, joined.outcomes[side], strict=True)
    return {run.id: _failures(reader, run, solved, joined.keys) for run, solved in runs}


def _failures(reader: Reader, run: Run, solved: OutcomesByProblem, keys: Sequence[str]) -> dict[str, Failure | None]:
    """For each of these problems that the run scored, why it failed; None where it is right."""
    labels, rules = queries.labels(reader.connection, run.id), queries.failed_rules(reader.connection, run.id)
    found: dict[str, Failure | None] = {}
    for key in keys:
        outcome = solved.get(key)
        if outcome is None or outcome.score is None:
            continue
        if outcome.correct:
            found[key] = None
            continue
        label, rule = labels.get(outcome.trace_id or 0), rules.get(outcome.trace_id or 0)
        found[key] = Failure(label, outcome.reason, finer_reason(*rule, label) if rule else None)
    return found


def _with_notes(reader: Reader, study: Study[_Result], choice: ChosenArms, joined: JoinedArms) -> Study[_Result]:
    notes = list(study.notes)
    if any(len(arm.runs) > 1 for arm in choice.arms):
        notes.append("Every seed's solution counts, and the intervals take the problem as the unit.")
    result = study.result
    if result.classes[-1].count or (isinstance(result, ErrorShift) and result.against.classes[-1].count):
        notes.append(
            "While failures are unclassified, each class may be larger than its share and interval say. "
            "To classify them, use regrade --judge MODEL, or label ID CLASS."
        )
    if reader.grader != "default":
        right = 0
        for run, solved in zip(joined.sides[0].arm.runs, joined.outcomes[0], strict=True):
            wrong = {
                solved[key].trace_id for key, failure in _failures(reader, run, solved, joined.keys).items() if failure
            }
            unlabelled = wrong - queries.labels(reader.connection, run.id).keys()
            usual = queries.outcomes(reader.connection, run.id)
            right += sum(1 for outcome in usual if outcome.correct and outcome.trace_id in unlabelled)
        if right:
            notes.append(f"Unclassified but right under the default grader, which rules and judges follow: {right:,}.")
    if result.failures:
        notes.append("The paper's labels are manual, so shares from rules or a judge are not comparable with them.")
    return replace(study, notes=tuple(notes))
