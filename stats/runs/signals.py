"""Calibration, agreement, routing and sampling on stored runs.

Each uses a signal that needs no gold answer: a solution's confidence, or the answer that it gave. None calls a model.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from stats import wording
from stats.analyses.calibration import Agreement, Calibration, agreement, calibration
from stats.analyses.routing import FOLDS, RoutingCurve, SolutionCosts, routing
from stats.analyses.sampling import Draw, Sampled, sampled
from stats.answers import EqualAnswers, answer_groups
from stats.method import DEFAULT, Method
from stats.resampling import FEW_CHANGES
from stats.runs.joining import JoinedArms, Reader
from stats.runs.pairing import Arm, Candidates, ChosenArms, NoComparison, for_each, seed_label
from stats.runs.studies import Result, Study, confounded, study_of
from store.queries import Signals, graders, signals
from store.records import Run
from store.settings import SINGLE


class _Solution(NamedTuple):
    """One seed's scored solution to one problem."""

    run: Run
    correct: bool
    score: float
    signals: Signals


_ByProblem = dict[str, list[_Solution]]


def study_calibration(reader: Reader, r: str, method: Method = DEFAULT) -> list[Study[Calibration]]:
    """Whether the confidence of `r` tells its right answers from its wrong ones."""

    def one(choice: ChosenArms) -> Study[Calibration]:
        joined = reader.join(*choice.arms)
        solutions = _solutions(reader, joined, 0)
        problems = [key for key, seeds in solutions.items() for _ in seeds]
        every = [each for seeds in solutions.values() for each in seeds]
        result = calibration(_confidences(every), [each.correct for each in every], method, problems)
        notes = [*_seed_notes(choice), "Confidence ranks solutions. It is not the probability that one is right."]
        return _with_notes(study_of(joined, ("run",), result, [choice]), notes)

    candidates = Candidates(reader.runs, r)
    return for_each(candidates.benchmarks(), lambda name: one(candidates.choose(name)))


def study_agreement(
    reader: Reader, r: str, other: str, equal: EqualAnswers, method: Method = DEFAULT
) -> list[Study[Agreement]]:
    """Whether `r` is right more often where `other` gives the same answer."""

    def one(choice: ChosenArms) -> Study[Agreement]:
        joined = reader.join(*choice.arms)
        ours, theirs = (_solutions(reader, joined, side) for side in (0, 1))
        for solutions in (ours, theirs):
            _require_answers(solutions)
        kind = _grader_kind(reader, joined)
        pairs = []  # every seed of one against every seed of the other
        for key, own in ours.items():
            groups = _answer_groups([*own, *theirs[key]], kind, equal)
            for (solution, first), second in product(zip(own, groups[: len(own)], strict=True), groups[len(own) :]):
                pairs.append((first, second, solution.correct, key))
        answers, others, correct, problems = zip(*pairs, strict=True)
        result = agreement(answers, others, correct, method, problems)
        return _with_notes(study_of(joined, ("first", "second"), result, [choice]), _seed_notes(choice))

    candidates = Candidates(reader.runs, r, other)
    return for_each(candidates.benchmarks(), lambda name: one(candidates.choose(name)))


def study_routing(
    reader: Reader, a: str, b: str, method: Method = DEFAULT, share: float | None = None, accept: float | None = None
) -> list[Study[RoutingCurve]]:
    """What if only the problems on which `b` is least confident were given the solutions of `a`?"""
    candidates = Candidates(reader.runs, a, b)
    return for_each(
        candidates.benchmarks(), lambda name: routing_of(reader, candidates.choose(name), method, share, accept)
    )


def routing_of(
    reader: Reader,
    choice: ChosenArms,
    method: Method = DEFAULT,
    share: float | None = None,
    accept: float | None = None,
) -> Study[RoutingCurve]:
    """The cascade from one pair's baseline to its treatment."""
    joined, notes = reader.join(*choice.arms), _seed_notes(choice)
    planned, unplanned = (_solutions(reader, joined, side) for side in (0, 1))
    problems = [key for key, seeds in unplanned.items() for _ in seeds]
    bare = [each for seeds in unplanned.values() for each in seeds]
    confidences = _confidences(bare)
    if len(joined.keys) < 2:
        raise NoComparison("The runs share one problem, and a threshold must be chosen on others. Run more problems.")
    # A plan gives a problem the mean score and the mean cost of its planned seeds.
    treated, untreated = [joined.scores[0][key] for key in problems], [each.score for each in bare]
    spent = _spent([planned[key] for key in problems]), _spent([[each] for each in bare])
    result = routing(
        treated, untreated, confidences, method, share=share, accept=accept, spent=spent, problems=problems
    )
    notes.append(
        f"In the table, each problem's threshold was chosen on other problems ({FOLDS} folds). "
        "Every problem pays for its first solution, and the intervals take the routing as given."
    )
    if result.lift.verdict == "better" and result.point.lift_kept is None:
        notes.append(f"The share of the lift kept is withheld, because under {FEW_CHANGES} problems changed.")
    warnings = [*confounded(joined.sides[0], joined.sides[1], choice)]
    first, second = (arm.run for arm in reversed(choice.arms))
    usual = first.condition.bare and second.condition.planned and second.condition.graph == SINGLE
    if not usual:
        warnings.append(
            f"This is no cascade from no plan to one plan: here 'no plans' is {first.name}, and 'planned' is "
            f"{second.name}. A call that both runs use is counted twice."
        )
    if accept is not None:
        notes.append(f"The threshold {accept:.15g} is yours. Its accuracy holds if you chose it on other problems.")
    elif usual:
        notes.append(f"To plan this share of new problems, use: --graph cascade --accept {result.accept:.15g}")
    else:
        notes.append(f"The threshold that routes this share of new problems is {result.accept:.15g}.")
    return _with_notes(study_of(joined, ("treatment", "baseline"), result, [choice], warnings), notes)


def study_samples(reader: Reader, r: str, equal: EqualAnswers, method: Method = DEFAULT) -> list[Study[Sampled]]:
    """pass@k and majority@k over the seeds of `r`."""

    def one(choice: ChosenArms) -> Study[Sampled]:
        (arm,) = choice.arms
        if len(arm.runs) < 2:
            raise NoComparison(
                f"Run {arm.run.id} ({arm.run.name}) has one seed, and so one result for each problem. "
                "Repeat its eval with several seeds and a temperature, such as --seed 1,2,3,4 --temperature 0.7."
            )
        seeds = reader.join(*(Arm((run,)) for run in sorted(arm.runs, key=seed_label)))
        by_seed = [_solutions(reader, seeds, side) for side in range(len(arm.runs))]
        for solutions in by_seed:
            _require_answers(solutions)
        kind = _grader_kind(reader, seeds)
        draws = [_draws([solutions[key][0] for solutions in by_seed], kind, equal) for key in seeds.keys]
        whole = reader.join(arm)
        lacking = len(whole.keys) - len(seeds.keys)
        warnings = [f"{wording.count(lacking, 'problem')} left out: not every seed has a score."] if lacking else []
        study = study_of(whole, ("run",), sampled(draws, method), [choice], warnings)
        return _with_notes(
            study, ["pass@k is a ceiling: picking the right one of k needs the gold, and a vote does not."]
        )

    candidates = Candidates(reader.runs, r)
    return for_each(candidates.benchmarks(), lambda name: one(candidates.choose(name)))


def _seed_notes(choice: ChosenArms) -> list[str]:
    if all(len(arm.runs) == 1 for arm in choice.arms):
        return []
    return ["Every seed's solution counts, and the intervals and tests take the problem as the unit."]


def _with_notes(study: Study[Result], notes: Sequence[str]) -> Study[Result]:
    return replace(study, notes=(*study.notes, *notes))


def _solutions(reader: Reader, joined: JoinedArms, side: int) -> _ByProblem:
    """One side's scored solutions to the problems that all sides scored, in the order of their seeds."""
    solutions: _ByProblem = {key: [] for key in joined.keys}
    runs = zip(joined.sides[side].arm.runs, joined.outcomes[side], strict=True)
    for run, solved in sorted(runs, key=lambda each: seed_label(each[0])):
        found = signals(reader.connection, run.id, reader.grader)
        for key, outcome in solved.items():
            score = outcome.partial if reader.partial else outcome.score
            if key in solutions and score is not None:
                solutions[key].append(_Solution(run, bool(outcome.correct), score, found[outcome.trace_id or 0]))
    return solutions


def _grader_kind(reader: Reader, joined: JoinedArms) -> str:
    """The kind of grader that judged every run, or "" if there were several."""
    runs = [run for side in joined.sides for run in side.arm.runs]
    kinds = {kind for run in runs for kind, _ in graders(reader.connection, run.id, reader.grader)}
    return kinds.pop() if len(kinds) == 1 else ""


def _answer_groups(solutions: Sequence[_Solution], kind: str, equal: EqualAnswers) -> list[Hashable]:
    answers, correct = [each.signals.answer for each in solutions], [each.correct for each in solutions]
    return answer_groups(answers, correct, kind, equal)


def _draws(solutions: Sequence[_Solution], kind: str, equal: EqualAnswers) -> list[Draw]:
    grouped = zip(_answer_groups(solutions, kind, equal), solutions, strict=True)
    return [Draw(group, each.correct, each.signals.confidence) for group, each in grouped]


def _require_answers(solutions: _ByProblem) -> None:
    every = [each for seeds in solutions.values() for each in seeds]
    if not any(each.signals.answer for each in every):
        run = every[0].run
        raise NoComparison(f"Run {run.id} ({run.name}) has no answer on record, so there is nothing that could agree.")


def _confidences(solutions: Sequence[_Solution]) -> list[float]:
    known = [each.signals.confidence for each in solutions if each.signals.confidence is not None]
    if len(known) == len(solutions):
        return known
    without = [each.run for each in solutions if each.signals.confidence is None]
    run = without[0]
    if run.origin == "import" or run.condition.get("block_length") is None:
        way_out = "Only a diffusion model that thinkfirst runs itself has one. Try --calibration with --agree-with."
    else:
        way_out = "The first release stored none. Repeat its eval with a new --db."
    lacking = wording.count(sum(each.id == run.id for each in without), "problem")
    raise NoComparison(f"Run {run.id} ({run.name}) has no confidence for {lacking}. {way_out}")


def _spent(groups: Sequence[Sequence[_Solution]]) -> SolutionCosts:
    """The mean cost of each group of solutions."""
    costs = [[(each.signals.cost_usd, each.signals.flops) for each in group] for group in groups]
    cost_usd, flops = np.array([np.array(group, dtype=float).mean(axis=0) for group in costs]).T
    return SolutionCosts(cost_usd, flops)
