"""What a run remembers of the sequential tests that it was part of.

A rule holds ``alpha``, ``n`` (the problems that the run has been through), ``of`` (those that it set out to solve) and
``comparisons``, a list of {run, baseline, decided, n, fixed, broken, anytime_p}. It outlasts an early stop, because a
pair that has had the sequential test must not get the ordinary one as a second chance.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

StopRule = Mapping[str, Any]


class ExportedRule(NamedTuple):
    """The rule of a run in an export, whose comparisons name runs by their numbers in that file."""

    number: int  # the run's own
    rule: StopRule


def is_short(rule: StopRule) -> bool:
    """Whether the run stopped before its last problem. A rule without the counts is taken to mean that it did."""
    done, whole = rule.get("n"), rule.get("of")
    if isinstance(done, int) and isinstance(whole, int):
        return done < whole
    return True


def tested_pairs(rule: StopRule) -> list[tuple[int | None, int | None]]:
    """The ids of each treatment and its baseline. None is a run that is no longer in the store."""
    return [(each.get("run"), each.get("baseline")) for each in rule.get("comparisons", ())]


def updated(old: StopRule | None, new: StopRule | None, traced: int) -> dict[str, Any] | None:
    """The rule of a run that has now been through `traced` problems. `new` is that of a test which has just run."""
    rules = [rule for rule in (old, new) if rule]
    if not rules:
        return None
    merged = {**rules[-1], "n": traced}
    if sizes := [rule["of"] for rule in rules if isinstance(rule.get("of"), int)]:
        merged["of"] = max(sizes)
    by_pair = {}  # the newer comparison of a pair replaces the older
    for rule in rules:
        for comparison in rule.get("comparisons", ()):
            by_pair[comparison.get("run"), comparison.get("baseline")] = comparison
    if by_pair:
        merged["comparisons"] = list(by_pair.values())
    return merged if by_pair or is_short(merged) else None


def renumbered(stop_rule: StopRule | None, numbers: Mapping[int, int]) -> dict[str, Any] | None:
    """A stop rule whose comparisons name runs by other numbers, and by None a run that has no number."""
    if stop_rule is None:
        return None
    comparisons = [dict(each) for each in stop_rule.get("comparisons", ())]
    for comparison in comparisons:
        for side in ("run", "baseline"):
            if isinstance(comparison.get(side), int):
                comparison[side] = numbers.get(comparison[side])
    return {**stop_rule, "comparisons": comparisons} if comparisons else dict(stop_rule)
