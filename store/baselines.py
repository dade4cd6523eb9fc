"""Which run another is set against. Every command ranks its candidates here, and adds only its policy for ties."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Protocol, TypeVar

from store.condition import MACHINE, Condition, Difference, identity_of
from store.settings import DEFAULT_EXECUTOR, OFF, SEEDS, SINGLE, names_in


class Comparable(Protocol):
    """A run, stored or about to start, or an arm of them."""

    @property
    def condition(self) -> Condition: ...
    @property
    def benchmark(self) -> str: ...
    @property
    def data_hash(self) -> str: ...


C = TypeVar("C", bound=Comparable)


def differences(treatment: Comparable, baseline: Comparable) -> list[Difference]:
    """How two runs differ in their benchmark and their condition, seeds aside."""
    elsewhere = treatment.benchmark != baseline.benchmark
    benchmark = [Difference("benchmark", treatment.benchmark, baseline.benchmark)] * elsewhere
    return benchmark + treatment.condition.differences(baseline.condition)


def confounds(found: Collection[Difference], named: Collection[str] = ()) -> list[Difference]:
    """The differences other than the one under test.

    Under test is the planner; failing that the corruption; failing that the fields that the user's filters name; or
    else the only field of the condition that differs. The machine and the template are under test only when named.
    Against the single graph, another graph is under test where nothing else is, and with a planner against none.
    """
    fields = {difference.field: difference.baseline for difference in found}
    named = {*named, "executor"} if "executor_model" in named else named
    chosen = [field for field in fields if "." not in field and field not in (*MACHINE, "benchmark", "template")]
    chosen += [field for field in fields if field == "planner_model.fingerprint"]  # two versions of a file of plans
    if "executor" in named:
        named = {*named, *(field for field in fields if field.startswith("executor_model."))}
    foremost: list[str] = [field for field in ("planner", "corruption") if field in fields]
    tested = foremost[:1] or [field for field in fields if field in named] or (chosen if len(chosen) == 1 else [])
    if fields.get("graph") == SINGLE and (not tested or fields.get("planner") == OFF):
        tested.append("graph")
    return [difference for difference in found if difference.field not in tested]


def rank(
    options: Sequence[tuple[C, ...]], named: Collection[str] = ()
) -> tuple[list[tuple[C, ...]], list[tuple[C, ...]]]:
    """Of (treatment, baseline) pairs or of lone runs, those whose sides match, and of them those at the defaults.

    ``named`` are the fields that the user's filters name. The second list is empty where no option is plainest.
    """

    def mismatches(option: tuple[C, ...]) -> set[Hashable]:
        return {found.field for found in confounds(differences(*option), named)} if len(option) > 1 else set()

    def executors(option: tuple[C, ...]) -> set[str | None]:
        return {side.condition.executor for side in option}

    options = _prefer(options, lambda option: len(option) == 1 or option[1].condition.graph == SINGLE)
    exact = [option for option in _alike(options) if not mismatches(option)]
    matching = exact or _least(options, mismatches) or options
    matching = _prefer(matching, lambda option: len({(side.benchmark, side.data_hash) for side in option}) == 1)
    if "executor" not in named or all(each[0].condition.planner != each[-1].condition.planner for each in matching):
        # The executor is not under test, so of two names for one model a side takes the other side's.
        matching = _prefer(matching, lambda option: len(executors(option)) == 1)
    return matching, _prefer(_least(matching, unusual), lambda option: executors(option) == {DEFAULT_EXECUTOR})


def best_baselines(treatment: Comparable, candidates: Sequence[C], named: Collection[str] = ()) -> list[C]:
    """The candidates that tie as a treatment's baseline, in their order."""
    if not candidates:
        return []
    pairs: list[tuple[Comparable, ...]] = [(treatment, candidate) for candidate in candidates]
    matching, usual = rank(pairs, named)
    best = {id(pair[1]) for pair in usual or matching}
    return [candidate for candidate in candidates if id(candidate) in best]


def by_seed(treatment: Comparable, tied: Sequence[C]) -> C | None:
    """Of one condition's seeds, the treatment's own, or else the first. None if they are not that."""

    def seeds(run: Comparable) -> tuple[int | None, ...]:
        return tuple(map(run.condition.get, SEEDS))

    def apart(run: C) -> int:
        return sum(None not in pair and pair[0] != pair[1] for pair in zip(seeds(run), seeds(treatment), strict=True))

    conditions = [(run.data_hash, identity_of(run.condition, seeds=False)) for run in tied]
    if any(each != conditions[0] for each in conditions) or len(set(map(seeds, tied))) < len(tied):
        return None
    return min(tied, key=apart, default=None)


def unusual(sides: Sequence[Comparable]) -> set[Hashable]:
    """All that any side has off its defaults, seeds aside."""
    found: set[Hashable] = {
        (key, str(value)) for side in sides for key, value in side.condition.departures.items() if key not in SEEDS
    }
    return found | {"autoregressive" for side in sides if side.condition.autoregressive}


def _prefer(options: Sequence[tuple[C, ...]], wanted: Callable[[tuple[C, ...]], bool]) -> list[tuple[C, ...]]:
    return [option for option in options if wanted(option)] or list(options)


def _least(options: Sequence[tuple[C, ...]], faults: Callable[[tuple[C, ...]], set[Hashable]]) -> list[tuple[C, ...]]:
    """The options with no fault but those that all of them have."""
    found = [faults(option) for option in options]
    unavoidable = set.intersection(*found)
    return [option for option, own in zip(options, found, strict=True) if own == unavoidable]


def _alike(options: Sequence[tuple[C, ...]]) -> list[tuple[C, ...]]:
    """Of pairs that all compare two planners, those that agree on the other fields that every side uses; else none.

    No other pair can match, so this spares a large grid the comparison of every arm with every other.
    """
    first, last = ({id(option[side]): option[side].condition for option in options} for side in (0, -1))
    if {each.planner for each in first.values()} & {each.planner for each in last.values()}:
        return []
    sides = first | last
    common = set.intersection(*(set(each.in_use) for each in sides.values()))
    fields = sorted(key for key in common - {"executor", *names_in("graph")} if not key.startswith("plan"))
    values = {key: repr([each.in_use[field] for field in fields]) for key, each in sides.items()}
    return [pair for pair in options if values[id(pair[0])] == values[id(pair[1])]] if "planner" in common else []
