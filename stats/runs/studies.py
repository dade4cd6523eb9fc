"""`Study`, the result of any analysis of stored runs, and the studies of a lift's parts.

Each analysis has two functions. ``study_NAME`` takes the user's selectors and gives a study for each benchmark.
``NAME_of`` takes arms that are already chosen, which is how the report calls it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Generic, TypeVar

from stats import wording
from stats.analyses.breakdown import Breakdown, breakdown, group_rows
from stats.analyses.content import LEAK_GROUPS, ContentShares, Leakage, content_shares, leakage
from stats.analyses.contrast import LiftContrast, contrast_lifts
from stats.analyses.taxonomy import ErrorShift, Taxonomy
from stats.lift import score_lift
from stats.method import DEFAULT, Method
from stats.records import plain_record, without_estimates, without_verdicts
from stats.runs.caveats import confound_warnings, side_differences, side_notes, side_record, side_warnings
from stats.runs.joining import JoinedArms, Reader, Side
from stats.runs.pairing import Arm, Candidates, ChosenArms, NoComparison, arms_of, for_each
from store import InputError, queries
from store.baselines import differences

DIFFICULTY_FIELDS = ("difficulty", "level", "steps")  # `difficulty` means the first of these that the data has
Result = TypeVar("Result", covariant=True)
_AnyResult = TypeVar("_AnyResult")


@dataclass(frozen=True)
class Study(Generic[Result]):
    """A result on one benchmark, with the runs behind it."""

    benchmark: str
    sides: dict[str, Side]  # by role
    result: Result
    warnings: tuple[str, ...]
    notes: tuple[str, ...]
    overturned: bool = False  # whether a few missing scores, too few to withhold an accuracy, could change its verdict

    @property
    def incomplete(self) -> bool:
        """Whether a side lacks too many scores for any estimate. Counts of failures stand, as they estimate none."""
        if isinstance(self.result, Taxonomy | ErrorShift):
            return False
        return any(side.tally.withheld for side in self.sides.values())

    @property
    def withheld(self) -> str | None:
        """The sentence to show in place of the result's own, if its tests do not hold."""
        if self.incomplete:
            return "Inconclusive: too many scores are missing for this analysis, and they may not be a random sample."
        if self.overturned:
            return "Inconclusive: the missing scores could change the verdict. Repeat the eval to score them."
        if len(self.sides) == 1 or not any(side.stopped_early for side in self.sides.values()):
            return None
        return (
            "Inconclusive: a run was stopped early for its result, and this analysis has no test that holds after "
            "such a stop. Repeat its eval without --sequential to complete it."
        )

    def to_json(self) -> dict[str, Any]:
        """The result's own fields, beside those of the study."""
        result = plain_record(self.result)
        if self.incomplete:
            result = without_estimates(result)
        if self.withheld:
            result = without_verdicts(result, self.withheld)
        return {
            "benchmark": self.benchmark,
            "sides": {role: side_record(side) for role, side in self.sides.items()},
            **result,
            "warnings": list(self.warnings),
            "notes": list(self.notes),
        }


def study_of(
    joined: JoinedArms,
    roles: Sequence[str],
    result: _AnyResult,
    choices: Sequence[ChosenArms],
    warnings: Sequence[str] = (),
) -> Study[_AnyResult]:
    """Wrap a result in a `Study`, with the warnings and notes of its sides. `roles` names the sides, in order."""
    names = [role if len(role) == 1 else f"the {role}" for role in roles]
    return Study(
        benchmark=joined.sides[0].arm.run.benchmark,
        sides=dict(zip(roles, joined.sides, strict=True)),
        result=result,
        warnings=(*warnings, *side_warnings(joined, names)),
        notes=(*dict.fromkeys(choice.note for choice in choices if choice.note), *side_notes(joined, names)),
    )


def confounded(treatment: Side, baseline: Side, choice: ChosenArms, what: str = "The lift") -> list[str]:
    """Return a warning if the two sides differ in more than what is under test."""
    return confound_warnings(side_differences(treatment, baseline, choice.named)[1], what)


def study_lifts(reader: Reader, a: str, b: str, c: str, d: str, method: Method = DEFAULT) -> list[Study[LiftContrast]]:
    """The lift of `a` over `b` against that of `c` over `d`."""
    first, second = Candidates(reader.runs, a, b), Candidates(reader.runs, c, d)
    shared = [name for name in first.benchmarks() if name in second.benchmarks()]
    if not shared:
        raise InputError(f"The pair {a!r}, {b!r} and the pair {c!r}, {d!r} share no benchmark. Run them on one.")
    return for_each(shared, lambda name: lifts_of(reader, first.choose(name), second.choose(name), method))


def lifts_of(reader: Reader, first: ChosenArms, second: ChosenArms, method: Method = DEFAULT) -> Study[LiftContrast]:
    """One pair's lift against another's, on the problems that all four arms scored."""
    if [arm.ids for arm in first.arms] == [arm.ids for arm in second.arms]:
        raise NoComparison(
            f"Both lifts are of runs {first.arms[0].run.id} and {first.arms[1].run.id}. "
            "Tell them apart with a filter, such as executor=NAME."
        )
    joined = reader.join(*first.arms, *second.arms)
    a, b, c, d = joined.sides
    result = contrast_lifts(joined.column(0), joined.column(1), joined.column(2), joined.column(3), method)
    warnings = [*confounded(a, b, first, "The first lift"), *confounded(c, d, second, "The second lift")]
    study = study_of(joined, ("A", "B", "C", "D"), result, [first, second], [*warnings, *result.warnings])
    if result.verdict != "inconclusive":
        for filled in joined.extremes((1, -1, -1, 1)):
            again = contrast_lifts(filled.column(0), filled.column(1), filled.column(2), filled.column(3), method)
            if again.verdict != result.verdict:
                study = replace(study, overturned=True)
    apart = "; ".join(map(str, differences(a.arm, c.arm)))
    return replace(study, notes=(*study.notes, f"A and C differ in {apart}.")) if apart else study


def study_content(reader: Reader, a: str, b: str, method: Method = DEFAULT) -> list[Study[ContentShares]]:
    """Split the lift of `a` over `b`, using the runs of `a`'s condition with random and with shuffled tokens."""
    candidates = Candidates(reader.runs, a, b)
    shuffled = {run.benchmark for run in reader.runs if run.condition.corruption == "shuffled"}
    benchmarks = [name for name in candidates.benchmarks() if name in shuffled] or candidates.benchmarks()
    return for_each(benchmarks, lambda name: content_of(reader, candidates.choose(name), method))


def content_of(reader: Reader, choice: ChosenArms, method: Method = DEFAULT) -> Study[ContentShares]:
    """The content decomposition of one pair's lift."""
    real, baseline = choice.arms
    joined = reader.join(
        real, _corrupted(reader, real, "shuffled"), _corrupted(reader, real, "random-tokens"), baseline
    )
    result = content_shares(joined.column(3), joined.column(2), joined.column(1), joined.column(0), method)
    warnings = [warning for side in joined.sides[1:] for warning in confounded(joined.sides[0], side, choice)]
    roles = ("real plan", "shuffled plan", "random tokens", "baseline")
    return study_of(joined, roles, result, [choice], list(dict.fromkeys(warnings)))


def _corrupted(reader: Reader, real: Arm, corruption: str) -> Arm:
    """Find the arm that differs from `real` only in having this corruption."""
    run = real.run
    same_data = (other for other in reader.runs if other.dataset_id == run.dataset_id)
    for arm in arms_of(other for other in same_data if other.condition.corruption == corruption):
        if [difference.field for difference in differences(arm, real)] == ["corruption"]:
            return arm
    raise NoComparison(
        f"Run {run.id} ({run.name}) has no twin with the corruption {corruption}. "
        "Repeat its eval with --corrupt shuffled,random-tokens."
    )


def study_leakage(reader: Reader, r: str, b: str | None = None, method: Method = DEFAULT) -> list[Study[Leakage]]:
    """Leakage in the plans of `r`, against the baseline `b`: by default the matching run with no plan, if any."""
    alone = Candidates(reader.runs, r)

    def one(benchmark: str) -> Study[Leakage]:
        choice = alone.choose(benchmark)
        bare = any(run.planner == "none" and run.benchmark == benchmark for run in reader.runs)
        if b is None and (not bare or choice.arms[0].run.planner == "none"):
            return leakage_of(reader, choice, method)
        try:
            paired = Candidates(reader.runs, r, b or "planner=none").choose(benchmark, choice.arms[0])
            return leakage_of(reader, replace(paired, note=choice.note or paired.note), method)
        except NoComparison as failure:
            if b is not None:
                raise
            study = leakage_of(reader, choice, method)
            return replace(study, notes=(f"Shown without a baseline, which --baseline names. {failure}", *study.notes))

    return for_each(alone.benchmarks() if b is None else Candidates(reader.runs, r, b).benchmarks(), one)


def leakage_of(reader: Reader, choice: ChosenArms, method: Method = DEFAULT) -> Study[Leakage]:
    """Leakage in one arm's plans; against a baseline if the choice has a second arm."""
    joined = reader.join(*choice.arms)
    kinds: dict[str, str] = {}
    for key in joined.keys:  # with several plans for a problem, the one that gives most away counts
        found = [leak for solved in joined.outcomes[0] if key in solved and (leak := solved[key].leak)]
        if found:
            kinds[key] = max(found, key=list(LEAK_GROUPS).index)
    if not kinds:
        run = choice.arms[0].run
        raise NoComparison(
            f"Run {run.id} ({run.name}) has no plan checked for leaks: that needs plans and numeric golds."
        )
    treatment, *baseline = ([scores[key] for key in kinds] for scores in joined.scores)
    result = leakage(list(kinds.values()), treatment, baseline[0] if baseline else None, method)
    warnings = confounded(joined.sides[0], joined.sides[1], choice) if baseline else []
    if unchecked := len(joined.keys) - len(kinds):
        warnings.append(f"{wording.count(unchecked, 'problem')} left out: their plans could not be checked for a leak.")
    study = study_of(joined, ("treatment", "baseline")[: len(choice.arms)], result, [choice], warnings)
    caveat = "Leaking goes with difficulty, so this is not causal: --corrupt redact-answer is the causal test."
    overturned = False
    clean = result.groups[0].lift
    if clean and clean.verdict != "inconclusive":
        for filled in joined.extremes((1, -1)):  # at worst, every problem that lacks a score has a plan with no leak
            unscored = set(filled.keys).difference(joined.keys)
            keys = [key for key in filled.keys if key in unscored or kinds.get(key) == "none"]
            treated, untreated = ([scores[key] for key in keys] for scores in filled.scores)
            if score_lift(treated, untreated, method).verdict != clean.verdict:
                overturned = True
    return replace(study, notes=(*study.notes, caveat), overturned=overturned)


def study_breakdown(reader: Reader, a: str, b: str, field: str, method: Method = DEFAULT) -> list[Study[Breakdown]]:
    """The lift of `a` over `b` within each value of a problem field. `length` is the problem's, in words."""
    candidates = Candidates(reader.runs, a, b)
    return for_each(candidates.benchmarks(), lambda name: breakdown_of(reader, candidates.choose(name), field, method))


def breakdown_of(reader: Reader, choice: ChosenArms, field: str, method: Method = DEFAULT) -> Study[Breakdown]:
    """One pair's lift by a field, which either side's data may hold."""
    joined = reader.join(*choice.arms)
    fields: dict[str, dict[str, Any]] = {key: {} for key in joined.sides[0].spans}
    for dataset_id in dict.fromkeys(arm.run.dataset_id for arm in reversed(choice.arms)):
        for problem in queries.dataset_problems(reader.connection, dataset_id):
            key = problem.id if joined.by_id else problem.key
            if key not in fields:
                continue
            if problem.text:
                fields[key]["length"] = len(problem.text.split())
            fields[key].update(problem.fields)
    known = sorted({name for held in fields.values() for name in held})
    wanted = DIFFICULTY_FIELDS if field == "difficulty" else (field,)
    name = next((each for each in wanted if each in known), None)
    if name is None:
        papers = " The paper's own split by difficulty is rescue and retention, which --compare shows."
        raise NoComparison(
            f"The problems of {choice.arms[0].run.benchmark} have no field {field!r}. "
            f"They have: {', '.join(known) or 'no fields'}.{papers if field == 'difficulty' else ''}"
        )
    values = {key: held.get(name) for key, held in fields.items()}
    result = breakdown(joined.column(0), joined.column(1), [values[key] for key in joined.keys], name, method)
    warnings = confounded(joined.sides[0], joined.sides[1], choice)
    study = study_of(joined, ("treatment", "baseline"), result, [choice], warnings)
    return replace(study, overturned=_could_be_level(joined, values, result, method))


def _could_be_level(joined: JoinedArms, values: Mapping[str, Any], result: Breakdown, method: Method) -> bool:
    """Whether groups whose lifts are shown to differ no longer are, once the missing scores pull them together."""
    extremes = joined.extremes((1, -1))
    if not extremes or result.p_differ is None or result.p_differ > method.alpha:
        return False
    lowest, highest = extremes
    keys, scored = lowest.keys, set(joined.keys)
    gain = {key: joined.scores[0][key] - joined.scores[1][key] for key in joined.keys}
    overall = fmean(gain.values())
    columns: tuple[list[float], list[float]] = ([], [])
    ordered = []
    for rows in group_rows([values[key] for key in keys]).values():
        members = [keys[row] for row in rows]
        gains = [gain[key] for key in members if key in scored]
        filled = lowest if gains and fmean(gains) > overall else highest
        ordered += members
        for column, scores in zip(columns, filled.scores, strict=True):
            column += [scores[key] for key in members]
    p = breakdown(*columns, [values[key] for key in ordered], result.field, method).p_differ
    return p is None or p > method.alpha
