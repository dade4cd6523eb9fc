"""Arms, and which of them a selector means. An arm is one condition on one dataset, with all its seeds."""

import logging
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from store import InputError
from store.baselines import differences, rank, unusual
from store.condition import Condition, identity_of
from store.declarations import arm_key
from store.keys import digest
from store.records import READ_WITH, Run
from store.selection import as_filter_value, filter_keys, filter_values, select_runs
from store.settings import SEEDS, show


@dataclass(frozen=True, slots=True)
class UserLabel:
    """The user's name for some arms in a report."""

    text: str
    settings: frozenset[str]  # those in which all its arms agree, and which it therefore stands for


@dataclass(frozen=True)
class Arm:
    """Runs that differ only in their seeds, the lowest seed first."""

    runs: tuple[Run, ...]
    distinctions: tuple[str, ...] = ()  # in a report, what tells it from arms of the same name, such as its dtype
    user_label: UserLabel | None = None

    @property
    def run(self) -> Run:
        """The first run, which stands for the condition."""
        return self.runs[0]

    @cached_property
    def ids(self) -> tuple[int, ...]:
        """The runs' ids."""
        return tuple(run.id for run in self.runs)

    @cached_property
    def key(self) -> str:
        """What identifies it in any database."""
        return arm_key(self.benchmark, self.data_hash, self.condition)

    @property
    def condition(self) -> Condition:
        """The condition of its first run."""
        return self.run.condition

    @property
    def benchmark(self) -> str:
        """The benchmark's name."""
        return self.run.benchmark

    @property
    def data_hash(self) -> str:
        """The version of its data."""
        return self.run.data_hash

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The benchmark, and the condition's fields in use."""
        return {"benchmark": self.benchmark, **self.condition.in_use}

    @cached_property
    def departures(self) -> dict[str, Any]:
        """The settings that are not at their defaults, seeds aside."""
        return {key: value for key, value in self.condition.departures.items() if key not in SEEDS}

    @property
    def name(self) -> str:
        """Its runs' name, less the parts that tell their seeds apart."""
        first, *others = (run.name.split("/") for run in self.runs)
        return "/".join(part for part in first if all(part in other for other in others)) or self.run.name

    @property
    def autoregressive(self) -> bool:
        """Whether the executor is an AR control."""
        return self.condition.autoregressive

    def label(self, beside: "Arm | None" = None) -> str:
        """A short name: the planner, with whatever is not at its default, less what the arm `beside` it shares."""
        if self.user_label:
            name, unsaid = self.user_label.text, {*SEEDS, *self.user_label.settings}
        elif self.run.origin == "import" or self.run.planner is None:
            return self.run.name
        else:
            name, unsaid = self.run.planner, set(SEEDS)
        shared = beside.condition.off_default.items() if beside else ()
        own = (each for each in self.condition.off_default.items() if each not in shared and each[0] not in unsaid)
        return ",".join([name, *(f"{key}={show(value)}" for key, value in own)])


def arms_of(runs: Iterable[Run]) -> list[Arm]:
    """Cluster runs by everything but their seeds. Imports also need one name, and seeds that tell them apart."""
    clusters: defaultdict[tuple[object, ...], list[Run]] = defaultdict(list)
    for run in runs:
        fields = identity_of(run.condition, seeds=False)
        import_name = run.name if run.origin == "import" else None
        clusters[run.dataset_id, digest(fields), import_name].append(run)
    arms = []
    for cluster in clusters.values():
        distinct = len({seed_label(run) for run in cluster}) == len(cluster)
        by_seed = sorted(cluster, key=lambda run: (len(seed_label(run)), seed_label(run)))  # 9 before 10
        if distinct:
            arms.append(Arm(tuple(by_seed)))
        else:
            arms += [Arm((run,)) for run in cluster]
    return arms


def seed_label(run: Run) -> str:
    """The seeds that a run drew on: "42", or "42/1" with a plan seed other than the default."""
    seed, plan_seed = run.condition.seed, run.condition.value("plan_seed")
    label = show(run.seeds[0] if seed is None and run.seeds else seed)
    return f"{label}/{plan_seed}" if plan_seed else label


_LISTED = 8  # candidates named in one message

_log = logging.getLogger(__name__)
ArmTuple = tuple[Arm, ...]  # an arm for each selector
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class NoComparison(InputError):
    """One benchmark gives no result. The other benchmarks may still give one."""


@dataclass(frozen=True, slots=True)
class ChosenArms:
    """The arm that each selector stands for in one benchmark."""

    arms: tuple[Arm, ...]
    named: frozenset[str] = frozenset()  # the fields that the selectors' filters name
    note: str | None = None  # how it was chosen, where there were several candidates


class Candidates:
    """The arms that the user's selectors could mean: one selector for a run, or two for a treatment and a baseline."""

    def __init__(self, runs: Sequence[Run], *selectors: str) -> None:
        self._runs, self._selectors = runs, selectors
        self.arms = [arms_of(select_runs(runs, selector)) for selector in selectors]
        self.named = frozenset(key for selector in selectors for key in filter_keys(selector))
        if len(selectors) == 2 and [arm.ids for arm in self.arms[0]] == [arm.ids for arm in self.arms[1]]:
            raise InputError(f"{selectors[0]!r} and {selectors[1]!r} select the same runs. Give two that differ.")

    def benchmarks(self) -> list[str]:
        """Return the benchmarks that every selector has runs on.

        A sole pair of arms counts even if its sides give their data different names.
        """
        sides = [list(dict.fromkeys(arm.run.benchmark for arm in arms)) for arms in self.arms]
        shared = [name for name in sides[0] if all(name in side for side in sides)]
        if all(len(arms) == 1 for arms in self.arms):
            return sides[0]
        if not shared:
            held = "; ".join(f"{s!r} has {', '.join(side)}" for s, side in zip(self._selectors, sides, strict=True))
            raise InputError(f"The runs share no benchmark: {held}. Run both on one benchmark.")
        return shared

    def choose(self, benchmark: str, treatment: Arm | None = None) -> ChosenArms:
        """Choose the arms for one benchmark. `treatment`, if given, fixes that side.

        Of several candidates it takes the one whose sides match best, and then the one at the defaults.
        """
        return self._pick(benchmark, self._options(benchmark, treatment))

    def each(self, work: Callable[[ChosenArms], _Result]) -> list[_Result]:
        """Call `work` on the arms chosen for each benchmark, or for each executor where several executors tie."""
        whole, split = [], []
        for benchmark in self.benchmarks():
            if groups := self._by_executor(benchmark):
                split += [partial(self._pick, benchmark, options) for options in groups]
            else:
                whole.append(partial(self.choose, benchmark))
        return for_each([*whole, *split], lambda choose: work(choose()))

    def _by_executor(self, benchmark: str) -> list[list[ArmTuple]]:
        """Group the options by executor, if the best ones are a tie between executors. Otherwise return no groups."""
        try:
            options = self._options(benchmark)
        except NoComparison:
            return []
        groups: dict[str | None, list[ArmTuple]] = {}
        for option in options:
            if option[0].run.executor == option[-1].run.executor:
                groups.setdefault(option[0].run.executor, []).append(option)
        if len(groups) < 2:
            return []
        matching, usual = rank(options, self.named)
        tied = [{arm.run.executor for arm in option} for option in usual or matching]
        one_executor_each = all(len(executors) == 1 for executors in tied)
        all_different = len(set().union(*tied)) == len(tied)
        if len(tied) > 1 and one_executor_each and all_different:
            return list(groups.values())
        return []

    def _options(self, benchmark: str, treatment: Arm | None = None) -> list[ArmTuple]:
        sole = all(len(arms) == 1 for arms in self.arms)
        first, *others = ([arm for arm in arms if sole or arm.run.benchmark == benchmark] for arms in self.arms)
        options: list[ArmTuple] = [(arm,) for arm in ([treatment] if treatment else first)]
        if others:
            options = [(a, b) for (a,) in options for b in others[0] if set(a.ids).isdisjoint(b.ids)]
        if not options:
            raise NoComparison(f"{' and '.join(map(repr, self._selectors))} select the same run on {benchmark}.")
        return options

    def _pick(self, benchmark: str, options: Sequence[ArmTuple]) -> ChosenArms:
        if len(options) == 1:
            return ChosenArms(options[0], self.named)

        matching, usual = rank(options, self.named)
        if len(usual) != 1:
            raise NoComparison(self._ambiguity_message(benchmark, usual or matching, options))
        (chosen,) = usual
        which = "at the defaults" if len(matching) > 1 or not unusual(chosen) else "whose sides match best"
        note = f"Of {len(options)} candidate {'pairs' if len(chosen) > 1 else 'runs'}, took the one {which}"
        return ChosenArms(chosen, self.named, f"{note} ({_differing_settings(chosen, options)}).")

    def _ambiguity_message(self, benchmark: str, options: Sequence[ArmTuple], every: Sequence[ArmTuple]) -> str:
        settled = []
        for arms in options[:_LISTED]:
            selectors = [self._selector_for(side, arm) for side, arm in enumerate(arms)]
            if rank([option for option in every if option[0] is arms[0]], self.named)[1] == [arms]:
                selectors[1:] = self._selectors[1:]  # the treatment settles its baseline
            settled.append(shlex.join(selectors))
        more = f" (and {len(options) - _LISTED} more)" if len(options) > _LISTED else ""
        what = "pairs of runs" if len(self._selectors) > 1 else "runs"
        return (
            f"{len(options)} {what} fit {shlex.join(self._selectors)} on {benchmark}, and the defaults do not single "
            f"one out.{_stale_runs_hint(options)} Give one of: {' | '.join(settled)}{more}"
        )

    def _selector_for(self, side: int, arm: Arm) -> str:
        """The user's selector with as few more filters as single the arm out; else the id of its first run."""
        wanted = filter_values(arm.run)
        rivals = [filter_values(other.run) for other in self.arms[side] if other.ids != arm.ids]
        readable = ("benchmark", "planner", "executor", "format", "budget", "corruption", "gen_length", "steps")
        keys = [key for key in dict.fromkeys([*readable, *wanted]) if key not in ("id", *SEEDS)]
        for key in reversed(list(keys)):  # drop every filter that the others make needless
            rest = [other for other in keys if other != key]
            if all(any(rival.get(other) != wanted[other] for other in rest) for rival in rivals):
                keys = rest
        selector = ",".join([self._selectors[side], *(f"{key}={as_filter_value(wanted[key])}" for key in keys)])
        try:
            exact = tuple(run.id for run in select_runs(self._runs, selector)) == arm.ids
        except InputError:  # a name or a value holds a comma
            exact = False
        return selector if exact else str(arm.run.id)


def _stale_runs_hint(options: Sequence[ArmTuple]) -> str:
    """Name the runs that the same command made again, after its data, a model or code changed."""
    ours = {arm.ids: arm for option in options for arm in option if arm.run.origin != "import"}
    arms = [ours[ids] for ids in sorted(ours)]
    asked = [_asked_for(arm) for arm in arms]
    older: list[int] = []
    for position, arm in enumerate(arms):
        if asked[position] in asked[position + 1 :]:
            older += arm.ids
    if not older:
        return ""
    ids = " ".join(map(str, older))
    return f" If the earlier runs with the same settings are stale, `delete {ids}` removes them and keeps their calls."


def _asked_for(arm: Arm) -> tuple[object, ...]:
    """All that the user chose for an arm, seeds aside. Arms that differ in any of it were made to stand together."""
    settings = {**arm.condition.values_by_setting, **dict.fromkeys(SEEDS)}
    prompts = {key: text for key, text in arm.condition.in_use.items() if "prompt" in key}
    data = arm.benchmark, arm.run.data_source, arm.run.grader, arm.run.provenance.get(READ_WITH)
    return settings, prompts, arm.name, data


def for_each(items: Iterable[_Item], work: Callable[[_Item], _Result]) -> list[_Result]:
    """Call `work` on each item, and skip with a notice those that raise `NoComparison`. If all do, raise the first."""
    results, failures = [], []
    for item in items:
        try:
            results.append(work(item))
        except NoComparison as failure:
            failures.append(failure)
    if failures and not results:
        raise failures[0]
    for left_out in failures:
        _log.warning("Left out: %s", left_out)
    return results


def _differing_settings(chosen: ArmTuple, options: Sequence[ArmTuple]) -> str:
    """The chosen arms' values of the fields in which the candidates differ."""
    terms: dict[str, None] = {}
    for side, arm in enumerate(chosen):
        rivals = {id(option[side]): option[side] for option in options}.values()
        varying = {found.field for rival in rivals for found in differences(arm, rival)}
        shown = [key for key in arm.settings if key in varying and "." not in key and "prompt" not in key]
        terms |= dict.fromkeys(f"{key}={show(arm.settings[key])}" for key in shown)
    return ", ".join(terms) or " and ".join(f"run {arm.run.id}" for arm in chosen)
