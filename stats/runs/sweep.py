"""Every condition that a selector covers, each against its baseline, as one family of tests."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from stats import wording
from stats.lift import LiftVerdict
from stats.method import DEFAULT, Method, holm
from stats.runs.comparison import Comparison, compare_arms, declared_in, with_standing
from stats.runs.joining import Reader
from stats.runs.pairing import Candidates, ChosenArms, NoComparison, for_each
from store import InputError


@dataclass(frozen=True, slots=True)
class AdjustedComparison:
    """A comparison with its p-value adjusted for the others that are read with it. Its intervals are not adjusted."""

    comparison: Comparison
    p_holm: float

    @property
    def verdict(self) -> LiftVerdict:
        """The verdict after Holm's adjustment."""
        return self.comparison.verdict_at(self.p_holm)


@dataclass(frozen=True, slots=True)
class Leader:
    """The largest lift over one baseline. It was selected for being largest, so it is biased upwards."""

    comparison: Comparison
    rivals: int
    not_beaten: tuple[str, ...]  # the rivals that a paired test does not put it ahead of

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        best = self.comparison
        lead = (
            f"On {best.benchmark}, {best.names[0]} has the largest lift over run {best.baseline.arm.run.id} "
            f"({wording.points(best.lift.difference)}, selected, so biased upwards)"
        )
        if not self.not_beaten:
            return f"{lead}, and beats each of its rivals in a paired test."
        return f"{lead}, but paired tests do not put it ahead of {len(self.not_beaten)} of {self.rivals} others."


@dataclass(frozen=True, slots=True)
class Sweep:
    """A named family of comparisons, with Holm's adjustment."""

    family: str
    rows: tuple[AdjustedComparison, ...]
    leaders: tuple[Leader, ...]

    @property
    def sentence(self) -> str:
        """The result in plain words."""
        verdicts = [row.verdict for row in self.rows]
        kinds = ("better", "worse", "equivalent", "inconclusive")
        counts = [f"{verdicts.count(kind)} {kind}" for kind in kinds if kind in verdicts]
        return (
            f"After Holm's adjustment {adjustment_note(self.rows)} ({self.family}): "
            f"{', '.join(counts)}. The intervals are not adjusted."
        )

    def to_json(self) -> dict[str, Any]:
        """What ``stats --sweep --json`` prints."""
        return {
            "family": self.family,
            "size": len(self.rows),
            "comparisons": [
                {**row.comparison.to_json(), "p_holm": row.p_holm, "verdict_holm": row.verdict} for row in self.rows
            ],
            "leaders": [
                {
                    "runs": list(leader.comparison.treatment.arm.ids),
                    "rivals": leader.rivals,
                    "not_beaten": list(leader.not_beaten),
                    "sentence": leader.sentence,
                }
                for leader in self.leaders
            ],
            "sentence": self.sentence,
        }


def adjust(comparisons: Sequence[Comparison]) -> tuple[AdjustedComparison, ...]:
    """Holm's adjustment over the exploratory comparisons. A primary one is adjusted in its declared family alone."""
    exploratory = iter(holm([each.p for each in comparisons if not each.standing.primary]))
    return tuple(
        AdjustedComparison(each, next(exploratory) if each.standing.p_holm is None else each.standing.p_holm)
        for each in comparisons
    )


def adjustment_note(rows: Sequence[AdjustedComparison]) -> str:
    """Say which comparisons were adjusted together, to follow the words "Holm's adjustment"."""
    primary = sum(row.comparison.standing.primary for row in rows)
    parts = []
    if primary:
        parts.append(f"within the declared family for {wording.count(primary, 'primary comparison')}")
    if len(rows) > primary:
        parts.append(f"over {wording.count(len(rows) - primary, 'exploratory comparison')}")
    return ", and ".join(parts)


def sweep(reader: Reader, a: str, b: str, method: Method = DEFAULT) -> Sweep:
    """Compare every condition that `a` selects with the run of `b` that matches it."""
    candidates = Candidates(reader.runs, a, b)
    benchmarks = candidates.benchmarks()
    baselines = {run_id for arm in candidates.arms[1] for run_id in arm.ids}
    arms = [arm for name in benchmarks for arm in candidates.arms[0] if arm.run.benchmark == name]
    arms = [arm for arm in arms if baselines.isdisjoint(arm.ids)]
    if not arms:
        raise InputError(f"Every run that {a!r} selects is also a baseline under {b!r}. Narrow the baseline.")
    comparisons = for_each(arms, lambda arm: compare_arms(reader, candidates.choose(arm.run.benchmark, arm), method))
    by_baseline: defaultdict[tuple[int, ...], list[Comparison]] = defaultdict(list)
    declared = declared_in(reader, method)
    for comparison in comparisons:
        by_baseline[comparison.baseline.arm.ids].append(with_standing(comparison, declared))
    ordered, leaders = [], []
    for group in by_baseline.values():
        ordered += group
        if leader := find_leader(reader, group, method):
            leaders.append(leader)
    return Sweep(f"{a} against {b}", adjust(ordered), tuple(leaders))


def find_leader(reader: Reader, group: Sequence[Comparison], method: Method) -> Leader | None:
    """Find the largest lift in a group, and test it against the rest.

    Returns None for a lone comparison, and where a lift is withheld, since that one could be the largest.
    """
    if len(group) < 2 or any(comparison.withheld for comparison in group):
        return None
    best, *rivals = sorted(group, key=lambda comparison: -comparison.lift.difference)

    def beaten(rival: Comparison) -> bool:
        try:
            return (
                compare_arms(reader, ChosenArms((best.treatment.arm, rival.treatment.arm)), method).verdict == "better"
            )
        except NoComparison:  # they share no problem
            return False

    return Leader(best, len(rivals), tuple(rival.names[0] for rival in rivals if not beaten(rival)))
