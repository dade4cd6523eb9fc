"""``--sequential``: run each comparison only until the anytime-valid test decides it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from agents.experiments.runner import Runner
from agents.experiments.trials import Trial
from stats.sequential import SequentialTest
from store import InputError
from store.condition import PLAN_FIELDS

WINDOW = 16  # problems between looks; fixed, so that where a run stops does not depend on the batch size


@dataclass(frozen=True, slots=True)
class Contest:
    treatment: Trial
    baseline: Trial
    test: SequentialTest

    @property
    def sentence(self) -> str:
        return f"{self.treatment.run.name} against {self.baseline.run.name}. {self.test.sentence}"


def contests(trials: Sequence[Trial], alpha: float) -> list[Contest]:
    """Of two runs on a benchmark, the first against the second or the bare one; of more, each against its bare arm."""
    SequentialTest(alpha)  # refuses an alpha that is no probability
    pairs: list[tuple[Trial, Trial]] = []
    for dataset in {id(trial.dataset): trial.dataset for trial in trials}.values():
        arms = [trial for trial in trials if trial.dataset is dataset]
        if len(arms) == 2:
            first, second = arms
            pairs.append((second, first) if _bare(first) and not _bare(second) else (first, second))
            continue
        pairs += [
            (arm, base) for arm in arms for base in arms if _bare(base) and not _bare(arm) and _same_executor(arm, base)
        ]
    paired = {trial for pair in pairs for trial in pair}
    if alone := [trial for trial in trials if trial not in paired]:
        missing = "a planner" if _bare(alone[0]) else "the planner none"
        raise InputError(f"--sequential has nothing to compare {alone[0].run.name} with. Add {missing}.")
    return [Contest(treatment, baseline, SequentialTest(alpha / len(pairs))) for treatment, baseline in pairs]


def _bare(trial: Trial) -> bool:
    return trial.condition.planning.planner is None


def _same_executor(arm: Trial, base: Trial) -> bool:
    own, bare = arm.run.condition, base.run.condition
    return all(
        own.get(key) == bare[key] for key in bare if key not in PLAN_FIELDS and (key != "seed" or bare[key] is not None)
    )


async def run_contests(runner: Runner, all_contests: Sequence[Contest]) -> None:
    """Solve a window of problems in every undecided arm, feed the pairs in the sample's order, and look again."""
    for _, together in groupby(
        all_contests, key=lambda each: (each.baseline.condition.executor, id(each.baseline.dataset))
    ):
        group = list(together)
        problems = group[0].baseline.problems
        for start in range(0, len(problems), WINDOW):
            undecided = [contest for contest in group if not contest.test.decided]
            if not undecided:
                break
            arms = dict.fromkeys(arm for contest in undecided for arm in (contest.treatment, contest.baseline))
            await runner.solve([(arm, range(start, start + WINDOW)) for arm in arms])
            for contest in undecided:
                treatment, baseline = (
                    runner.started[contest.treatment].results,
                    runner.started[contest.baseline].results,
                )
                keys = [problem.key for problem in problems[start : start + WINDOW]]
                contest.test.extend(
                    (treatment[key], baseline[key]) for key in keys if key in treatment and key in baseline
                )
            for arm in arms:  # after every window, so that an interrupted run is labelled too
                runner.set_stop_rule(arm, _stop_rule(runner, arm, group))


def _stop_rule(runner: Runner, arm: Trial, group: Sequence[Contest]) -> dict[str, Any] | None:
    """None for a run that has all its problems, whether from this command or an earlier one."""
    traced = runner.traced(arm)  # not those selected: an interrupted eval has selected them all
    own = [contest for contest in group if arm in (contest.treatment, contest.baseline)]
    if traced >= len(arm.problems):
        return None
    comparisons = [
        {
            "run": runner.started[contest.treatment].job.run_id,
            "baseline": runner.started[contest.baseline].job.run_id,
            **{name: getattr(contest.test, name) for name in ("decided", "n", "fixed", "broken", "anytime_p")},
        }
        for contest in own
    ]
    return {
        "rule": "sequential",
        "alpha": own[0].test.alpha,
        "n": traced,
        "of": len(arm.problems),
        "comparisons": comparisons,
    }
