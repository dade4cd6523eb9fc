"""Calibration, routing and sampling on stored runs. Each reads what a solution shows of itself, and makes no call."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from stats import wording
from stats.calibration import Agreement, Calibration, agreement, calibration
from stats.method import DEFAULT, Method
from stats.routing import FOLDS, Routing, Spent, routing
from stats.runs.arms import Arm
from stats.runs.joining import Joined, Reader
from stats.runs.pairing import Candidates, Choice, Unsettled, for_each
from stats.runs.studies import Result, Study, confounded, study_of
from stats.runs.values import value_of
from stats.sampling import Draw, Sampled, sampled
from store.outcomes import Signals, signals
from store.records import Run
from store.settings import SINGLE


def study_calibration(reader: Reader, r: str, method: Method = DEFAULT) -> list[Study[Calibration]]:
    """Whether the confidence of `r` tells its right answers from its wrong ones."""

    def one(choice: Choice) -> Study[Calibration]:
        joined, notes = _first_seeds(reader, choice)
        keys = joined.keys
        confidences = _confidences(choice.arms[0].run, _signals(reader, joined, 0, keys))
        result = calibration(confidences, _correct(joined, 0, keys), method)
        notes.append("Confidence ranks solutions. It is not the probability that one is right.")
        return _noted(study_of(joined, ("run",), result, [choice], result.warnings), notes)

    candidates = Candidates(reader.runs, r)
    return for_each(candidates.benchmarks(), lambda name: one(candidates.choose(name)))


def study_agreement(reader: Reader, r: str, other: str, method: Method = DEFAULT) -> list[Study[Agreement]]:
    """Whether `r` is right more often where `other` gives the same answer."""

    def one(choice: Choice) -> Study[Agreement]:
        joined, notes = _first_seeds(reader, choice)
        keys = joined.keys
        answers = ([_answer(each) for each in _signals(reader, joined, side, keys)] for side in (0, 1))
        ours, theirs = answers
        for arm, given in zip(choice.arms, (ours, theirs), strict=True):
            _require_answers(arm.run, given)
        result = agreement(ours, theirs, _correct(joined, 0, keys), method)
        return _noted(study_of(joined, ("first", "second"), result, [choice], result.warnings), notes)

    candidates = Candidates(reader.runs, r, other)
    return for_each(candidates.benchmarks(), lambda name: one(candidates.choose(name)))


def study_routing(
    reader: Reader, a: str, b: str, method: Method = DEFAULT, share: float | None = None, accept: float | None = None
) -> list[Study[Routing]]:
    """What if only the problems on which `b` is least confident were given the solutions of `a`?"""
    candidates = Candidates(reader.runs, a, b)
    return for_each(
        candidates.benchmarks(), lambda name: routing_of(reader, candidates.choose(name), method, share, accept)
    )


def routing_of(
    reader: Reader, choice: Choice, method: Method = DEFAULT, share: float | None = None, accept: float | None = None
) -> Study[Routing]:
    """The cascade from one pair's baseline to its treatment."""
    joined, notes = _first_seeds(reader, choice)
    keys = sorted(joined.keys)  # so that the folds do not depend on the order of a run
    planned, bare = (_signals(reader, joined, side, keys) for side in (0, 1))
    confidences = _confidences(choice.arms[1].run, bare)
    if len(keys) < 2:
        raise Unsettled("The runs share one problem, and a threshold must be chosen on others. Run more problems.")
    treated, untreated = ([scores[key] for key in keys] for scores in joined.scores)
    spent = _spent(planned), _spent(bare)
    result = routing(treated, untreated, confidences, method, share=share, accept=accept, spent=spent)
    notes.append(
        f"In the table, each problem's threshold was chosen on other problems ({FOLDS} folds). "
        "Every problem pays for its first solution, and the intervals take the routing as given."
    )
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
    return _noted(study_of(joined, ("treatment", "baseline"), result, [choice], warnings), notes)


def study_samples(reader: Reader, r: str, method: Method = DEFAULT) -> list[Study[Sampled]]:
    """pass@k and majority@k over the seeds of `r`."""

    def one(choice: Choice) -> Study[Sampled]:
        (arm,) = choice.arms
        if len(arm.runs) < 2:
            raise Unsettled(
                f"Run {arm.run.id} ({arm.run.name}) has one seed, and so one result for each problem. "
                "Repeat its eval with several seeds and a temperature, such as --seed 1,2,3,4 --temperature 0.7."
            )
        seeds = reader.join(*(Arm((run,)) for run in arm.runs))
        columns = []
        for side, run in enumerate(arm.runs):
            found = zip(_signals(reader, seeds, side, seeds.keys), _correct(seeds, side, seeds.keys), strict=True)
            columns.append([Draw(_answer(each), right, each.confidence) for each, right in found])
            _require_answers(run, [draw.answer for draw in columns[-1]])
        whole = reader.join(arm)
        lacking = len(whole.keys) - len(seeds.keys)
        warnings = [f"{wording.count(lacking, 'problem')} left out: not every seed has a score."] if lacking else []
        study = study_of(whole, ("run",), sampled(list(zip(*columns, strict=True)), method), [choice], warnings)
        return _noted(study, ["pass@k is a ceiling: picking the right one of k needs the gold, and a vote does not."])

    candidates = Candidates(reader.runs, r)
    return for_each(candidates.benchmarks(), lambda name: one(candidates.choose(name)))


def _first_seeds(reader: Reader, choice: Choice) -> tuple[Joined, list[str]]:
    """One run of each arm, since a confidence or an answer belongs to one solution and has no mean over seeds."""
    several = [arm for arm in choice.arms if len(arm.runs) > 1]
    notes = [f"This uses run {arm.run.id}, the first of {len(arm.runs)} seeds." for arm in several]
    return reader.join(*(Arm((arm.run,)) for arm in choice.arms)), notes


def _noted(study: Study[Result], notes: Sequence[str]) -> Study[Result]:
    return replace(study, notes=(*study.notes, *notes))


def _signals(reader: Reader, joined: Joined, side: int, keys: Sequence[str]) -> list[Signals]:
    found = signals(reader.connection, joined.sides[side].arm.run.id, reader.grader)
    return [found[joined.outcomes[side][0][key].trace_id or 0] for key in keys]


def _correct(joined: Joined, side: int, keys: Sequence[str]) -> list[bool]:
    return [bool(joined.outcomes[side][0][key].correct) for key in keys]


def _answer(found: Signals) -> Hashable:
    return value_of(found.answer) if found.answer else None


def _require_answers(run: Run, answers: Sequence[Hashable]) -> None:
    if all(answer is None for answer in answers):
        raise Unsettled(f"Run {run.id} ({run.name}) has no answer on record, so there is nothing that could agree.")


def _confidences(run: Run, found: Sequence[Signals]) -> list[float]:
    known = [each.confidence for each in found if each.confidence is not None]
    if len(known) == len(found):
        return known
    if run.origin == "import" or run.condition.get("block_length") is None:
        way_out = "Only a diffusion model that thinkfirst runs itself has one. Try --calibration with --agree-with."
    else:
        way_out = "Repeat its eval with --need-confidence, which decodes those again and buys no plan."
    lacking = wording.count(len(found) - len(known), "problem")
    raise Unsettled(f"Run {run.id} ({run.name}) has no confidence for {lacking}. {way_out}")


def _spent(found: Sequence[Signals]) -> Spent:
    return Spent(*(np.array([getattr(each, name) for each in found], dtype=float) for name in ("cost_usd", "flops")))
