"""The failures of stored runs by class: of one run, or beside those of a baseline."""

from dataclasses import replace
from typing import TypeVar

from stats.method import DEFAULT, Method
from stats.runs.arms import Arm
from stats.runs.joining import Joined, Reader
from stats.runs.pairing import Candidates, Choice, for_each
from stats.runs.studies import Study, confounded, study_of
from stats.taxonomy import ErrorShift, Failure, Taxonomy, error_shift, taxonomy
from store import queries
from store.baselines import by_seed
from store.findings import finer_reason

_Result = TypeVar("_Result", Taxonomy, ErrorShift)


def study_errors(reader: Reader, r: str, method: Method = DEFAULT) -> list[Study[Taxonomy]]:
    """The failures of `r` by error class."""
    candidates = Candidates(reader.runs, r)
    return for_each(candidates.benchmarks(), lambda name: errors_of(reader, candidates.choose(name), method))


def study_shift(reader: Reader, a: str, b: str, method: Method = DEFAULT) -> list[Study[ErrorShift]]:
    """How failures moved between classes from the baseline `b` to `a`."""
    candidates = Candidates(reader.runs, a, b)
    return for_each(candidates.benchmarks(), lambda name: shift_of(reader, candidates.choose(name), method))


def errors_of(reader: Reader, choice: Choice, method: Method = DEFAULT) -> Study[Taxonomy]:
    """The failures of an arm's first seed. Pooling seeds would count one failure several times."""
    (arm,) = choice.arms
    joined = reader.join(Arm((arm.run,)))
    result = taxonomy(filter(None, _failures(reader, joined, 0)), len(joined.keys), method)
    return _with_notes(reader, study_of(joined, ("run",), result, [choice]), choice, joined)


def shift_of(reader: Reader, choice: Choice, method: Method = DEFAULT) -> Study[ErrorShift]:
    """The treatment's first seed against the baseline's run with that seed, or else its first."""
    treatment, baseline = choice.arms
    joined = reader.join(Arm((treatment.run,)), Arm((by_seed(treatment.run, baseline.runs) or baseline.run,)))
    result = error_shift(_failures(reader, joined, 0), _failures(reader, joined, 1), method)
    warnings = confounded(joined.sides[0], joined.sides[1], choice, "The change")
    return _with_notes(reader, study_of(joined, ("treatment", "baseline"), result, [choice], warnings), choice, joined)


def _failures(reader: Reader, joined: Joined, side: int) -> list[Failure | None]:
    """For each joined problem, why this side failed it; None where it is right."""
    run_id = joined.sides[side].arm.run.id
    labels, rules = queries.labels(reader.connection, run_id), queries.failed_rules(reader.connection, run_id)
    found: list[Failure | None] = []
    for outcome in (joined.outcomes[side][0][key] for key in joined.keys):
        label, rule = labels.get(outcome.trace_id or 0), rules.get(outcome.trace_id or 0)
        found.append(None if outcome.correct else Failure(label, outcome.reason, rule and finer_reason(*rule, label)))
    return found


def _with_notes(reader: Reader, study: Study[_Result], choice: Choice, joined: Joined) -> Study[_Result]:
    notes = list(study.notes)
    for arm, side in zip(choice.arms, joined.sides, strict=True):
        if len(arm.runs) > 1:
            which = "the first" if side.arm.run is arm.run else "one"
            notes.append(f"These are the failures of run {side.arm.run.id}, {which} of {len(arm.runs)} seeds.")
    result = study.result
    if result.classes[-1].count or (isinstance(result, ErrorShift) and result.against.classes[-1].count):
        notes.append(
            "While failures are unclassified, each class may be larger than its share and interval say. "
            "To classify them, use regrade --judge MODEL, or label ID CLASS."
        )
    if reader.grader != "default":
        run_id = joined.sides[0].arm.run.id
        wrong = {joined.outcomes[0][0][key].trace_id for key in joined.keys if not joined.outcomes[0][0][key].correct}
        unlabelled = wrong - queries.labels(reader.connection, run_id).keys()
        usual = queries.outcomes(reader.connection, run_id)
        if right := sum(1 for outcome in usual if outcome.correct and outcome.trace_id in unlabelled):
            notes.append(f"Unclassified but right under the default grader, which rules and judges follow: {right:,}.")
    if result.failures:
        notes.append("The paper's labels are manual, so shares from rules or a judge are not comparable with them.")
    return replace(study, notes=tuple(notes))
