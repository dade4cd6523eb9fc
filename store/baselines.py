"""Choosing the baseline that a run is compared with. Every command ranks candidates here, then breaks ties itself."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Protocol, TypeVar

from store.condition import MACHINE, Condition, Difference, identity_of
from store.settings import DEFAULT_EXECUTOR, OFF, SEEDS, SINGLE, names_in


class Comparable(Protocol):
    """What ranking needs of a stored run, a pending run or a group of runs."""

    @property
    def condition(self) -> Condition: ...
    @property
    def benchmark(self) -> str: ...
    @property
    def data_hash(self) -> str: ...


C = TypeVar("C", bound=Comparable)


def differences(treatment: Comparable, baseline: Comparable) -> list[Difference]:
    """How two runs differ in their benchmark and their condition, seeds aside."""
    found = treatment.condition.differences(baseline.condition)
    if treatment.benchmark != baseline.benchmark:
        found.insert(0, Difference("benchmark", treatment.benchmark, baseline.benchmark))
    return found


def confounds(found: Collection[Difference], named: Collection[str] = ()) -> list[Difference]:
    """The differences other than those under test. `named` holds the fields that the user's filters name."""
    baseline_values = {difference.field: difference.baseline for difference in found}
    tested = _fields_under_test(baseline_values, named)
    # Against the single graph, another graph is under test where nothing else is, or along with a planner against none.
    if baseline_values.get("graph") == SINGLE and (not tested or baseline_values.get("planner") == OFF):
        tested.append("graph")
    return [difference for difference in found if difference.field not in tested]


def _fields_under_test(differing: Collection[str], named: Collection[str]) -> list[str]:
    """The planner if it differs, else the corruption, else the named fields, else the only choice that differs."""
    for field in ("planner", "corruption"):
        if field in differing:
            return [field]
    named = set(named)
    if "executor" in named or "executor_model" in named:
        named.add("executor")
        named.update(field for field in differing if field.startswith("executor_model."))
    if tested := [field for field in differing if field in named]:
        return tested
    if list(differing) == ["plan_prompt.system"]:  # what `optimize` rewrites
        return list(differing)
    choices = [field for field in differing if _is_a_choice(field)]
    return choices if len(choices) == 1 else []


def _is_a_choice(field: str) -> bool:
    """Whether a field can be under test without being named. The machine and the template cannot."""
    if field == "planner_model.fingerprint":  # two versions of a file of plans
        return True
    return "." not in field and field not in (*MACHINE, "benchmark", "template")


def rank(
    options: Sequence[tuple[C, ...]], named: Collection[str] = ()
) -> tuple[list[tuple[C, ...]], list[tuple[C, ...]]]:
    """Narrow down some options, which are (treatment, baseline) pairs or single runs.

    Returns two lists. The first has the options whose sides match best. The second has those among them that are
    closest to the defaults, and is empty if none is closest. `named` holds the fields that the user's filters name.
    """

    def mismatches(option: tuple[C, ...]) -> set[Hashable]:
        if len(option) == 1:
            return set()
        return {found.field for found in confounds(differences(*option), named)}

    def executors(option: tuple[C, ...]) -> set[str | None]:
        return {side.condition.executor for side in option}

    def on_the_same_data(option: tuple[C, ...]) -> bool:
        return len({(side.benchmark, side.data_hash) for side in option}) == 1

    options = _prefer(options, lambda option: len(option) == 1 or option[1].condition.graph == SINGLE)
    exact = [option for option in _alike(options) if not mismatches(option)]
    matching = exact or _least(options, mismatches) or options
    matching = _prefer(matching, on_the_same_data)
    planners_differ = all(option[0].condition.planner != option[-1].condition.planner for option in matching)
    if "executor" not in named or planners_differ:
        # The executor is not under test, so prefer sides that call it by the same name.
        matching = _prefer(matching, lambda option: len(executors(option)) == 1)
    plainest = _prefer(_least(matching, unusual), lambda option: executors(option) == {DEFAULT_EXECUTOR})
    return matching, plainest


def best_baselines(treatment: Comparable, candidates: Sequence[C], named: Collection[str] = ()) -> list[C]:
    """The candidates that tie as a treatment's baseline, in their order."""
    if not candidates:
        return []
    pairs: list[tuple[Comparable, ...]] = [(treatment, candidate) for candidate in candidates]
    matching, usual = rank(pairs, named)
    best = {id(pair[1]) for pair in usual or matching}
    return [candidate for candidate in candidates if id(candidate) in best]


def by_seed(treatment: Comparable, tied: Sequence[C]) -> C | None:
    """Break a tie between seeds of one condition: take the treatment's own seed, or else the first.

    Returns None if the tied runs differ in more than their seeds, or if two have the same seeds.
    """

    def seeds(run: Comparable) -> tuple[int | None, ...]:
        return tuple(run.condition.get(name) for name in SEEDS)

    def differing_seeds(run: C) -> int:
        pairs = zip(seeds(run), seeds(treatment), strict=True)
        return sum(ours is not None and theirs is not None and ours != theirs for ours, theirs in pairs)

    conditions = [(run.data_hash, identity_of(run.condition, seeds=False)) for run in tied]
    if any(each != conditions[0] for each in conditions):
        return None
    if len({seeds(run) for run in tied}) < len(tied):
        return None
    return min(tied, key=differing_seeds, default=None)


def unusual(sides: Sequence[Comparable]) -> set[Hashable]:
    """The settings that any of the runs has off their defaults, seeds aside, and whether any is an AR control."""
    found: set[Hashable] = set()
    for side in sides:
        found.update((key, str(value)) for key, value in side.condition.departures.items() if key not in SEEDS)
        if side.condition.autoregressive:
            found.add("autoregressive")
    return found


def _prefer(options: Sequence[tuple[C, ...]], wanted: Callable[[tuple[C, ...]], bool]) -> list[tuple[C, ...]]:
    """The options that are wanted, or all of them if none is."""
    return [option for option in options if wanted(option)] or list(options)


def _least(options: Sequence[tuple[C, ...]], faults: Callable[[tuple[C, ...]], set[Hashable]]) -> list[tuple[C, ...]]:
    """The options with no fault but those that all of them have."""
    found = [faults(option) for option in options]
    unavoidable = set.intersection(*found)
    return [option for option, own in zip(options, found, strict=True) if own == unavoidable]


def _alike(options: Sequence[tuple[C, ...]]) -> list[tuple[C, ...]]:
    """A shortcut for large grids: the only pairs that could match exactly, found without comparing every pair in full.

    It applies where every pair compares two planners, and returns nothing otherwise. A pair is kept if its sides agree
    on the fields that all runs use, aside from the plan, the graph and the executor's name.
    """
    treatments = {id(option[0]): option[0].condition for option in options}
    baselines = {id(option[-1]): option[-1].condition for option in options}
    if {each.planner for each in treatments.values()} & {each.planner for each in baselines.values()}:
        return []
    conditions = treatments | baselines
    common = set.intersection(*(set(each.in_use) for each in conditions.values()))
    if "planner" not in common:
        return []
    fields = sorted(key for key in common - {"executor", *names_in("graph")} if not key.startswith("plan"))
    values = {side: repr([condition.in_use[field] for field in fields]) for side, condition in conditions.items()}
    return [pair for pair in options if values[id(pair[0])] == values[id(pair[1])]]
