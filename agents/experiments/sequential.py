"""``--sequential``: run each comparison only until the anytime-valid test decides it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from agents.experiments.pending import PendingRun
from agents.experiments.run import Runner
from stats.sequential import SequentialTest
from store import InputError
from store.baselines import best_baselines, by_seed, confounds, differences
from store.condition import Condition

WINDOW = 16  # problems between looks; fixed, so that where a run stops does not depend on the batch size


@dataclass(frozen=True, slots=True)
class LiveComparison:
    """A comparison that is tested as its runs go."""

    treatment: PendingRun
    baseline: PendingRun
    test: SequentialTest

    @property
    def sentence(self) -> str:
        return f"{self.treatment.run.name} against {self.baseline.run.name}. {self.test.sentence}"


@dataclass(frozen=True, slots=True)
class _Candidate:
    pending_run: PendingRun
    condition: Condition
    benchmark: str = ""  # candidates share their data
    data_hash: str = ""


def comparisons_of(pending_runs: Sequence[PendingRun], alpha: float) -> list[LiveComparison]:
    """Of two runs on a benchmark, the first against the second or the bare one; of more, each against its bare arm."""
    SequentialTest(alpha)  # refuses an alpha that is no probability
    pairs: list[tuple[PendingRun, PendingRun]] = []
    for dataset in {id(pending_run.dataset): pending_run.dataset for pending_run in pending_runs}.values():
        arms = [
            _Candidate(pending_run, pending_run.run.condition)
            for pending_run in pending_runs
            if pending_run.dataset is dataset
        ]
        if len(arms) == 2:
            first, second = sorted(arms, key=lambda arm: arm.condition.bare)
            pairs.append((first.pending_run, second.pending_run))
            continue
        bare = [arm for arm in arms if arm.condition.bare]
        for arm in (arm for arm in arms if not arm.condition.bare):
            if (base := by_seed(arm, best_baselines(arm, bare))) and not confounds(differences(arm, base)):
                pairs.append((arm.pending_run, base.pending_run))
    paired = {pending_run for pair in pairs for pending_run in pair}
    if alone := [pending_run for pending_run in pending_runs if pending_run not in paired]:
        missing = "a planner" if alone[0].run.condition.bare else "the planner none"
        raise InputError(f"--sequential has nothing to compare {alone[0].run.name} with. Add {missing}.")
    return [LiveComparison(treatment, baseline, SequentialTest(alpha / len(pairs))) for treatment, baseline in pairs]


async def run_sequentially(runner: Runner, comparisons: Sequence[LiveComparison]) -> None:
    """Solve a window of problems in every undecided arm, feed the pairs in the sample's order, and look again."""
    for _, together in groupby(
        comparisons, key=lambda each: (each.baseline.condition.executor, id(each.baseline.dataset))
    ):
        group = list(together)
        problems = group[0].baseline.problems
        reached: dict[PendingRun, int] = {}
        for start in range(0, len(problems), WINDOW):
            undecided = [each for each in group if not each.test.decided]
            if not undecided:
                break
            arms = dict.fromkeys(arm for each in undecided for arm in (each.treatment, each.baseline))
            await runner.solve([(arm, range(start, start + WINDOW)) for arm in arms])
            reached |= dict.fromkeys(arms, start + WINDOW)
            for each in undecided:
                treatment = runner.started[each.treatment].results
                baseline = runner.started[each.baseline].results
                keys = [problem.key for problem in problems[start : start + WINDOW]]
                each.test.extend(
                    (treatment[key], baseline[key]) for key in keys if key in treatment and key in baseline
                )
            for arm in arms:  # after every window, so that an interrupted run is labelled too
                runner.set_stop_rule(arm, _stop_rule(runner, arm, group))
        # Retried errors can decide a test sooner than last time, and so leave others beyond its last window.
        await runner.solve(
            [
                (arm, range(at, at + 1))
                for arm, end in reached.items()
                for at in range(end, len(problems))
                if problems[at].key in runner.started[arm].retries
            ]
        )


def _stop_rule(runner: Runner, arm: PendingRun, group: Sequence[LiveComparison]) -> dict[str, Any]:
    """What the run remembers of its tests, also when it reaches its last problem."""
    traced = runner.traced(arm)  # not those selected: an interrupted eval has selected them all
    own = [each for each in group if arm in (each.treatment, each.baseline)]
    comparisons = [
        {
            "run": runner.started[each.treatment].run_id,
            "baseline": runner.started[each.baseline].run_id,
            **{name: getattr(each.test, name) for name in ("decided", "n", "fixed", "broken", "anytime_p")},
        }
        for each in own
    ]
    return {
        "rule": "sequential",
        "alpha": own[0].test.alpha,
        "n": traced,
        "of": len(arm.problems),
        "comparisons": comparisons,
    }
