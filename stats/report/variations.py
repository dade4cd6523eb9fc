"""What the stored conditions vary, and against which baseline. No model's name plays any part in it."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, TypeVar

from stats.runs.pairing import Arm
from store.baselines import best_baselines, differences
from store.condition import of_the_plan
from store.keys import digest
from store.settings import SETTINGS, show

T = TypeVar("T")

COMPUTE = ("gen_length", "steps", "max_tokens")


@dataclass(frozen=True, slots=True)
class ArmFamily:
    """Arms that are read together, and the baseline that they share, if the store has one."""

    baseline: Arm | None
    arms: tuple[Arm, ...]

    @property
    def members(self) -> tuple[Arm, ...]:
        """The baseline, then the rest."""
        return (self.baseline, *self.arms) if self.baseline else self.arms

    @property
    def title(self) -> str:
        """The benchmark and the executor, with whatever settings the baseline does not leave at their defaults."""
        first = self.members[0]
        return " · ".join([place(first), *_phrases(self._shared)])

    def name(self, arm: Arm, axes: Collection[str] = ()) -> str:
        """What tells an arm from the title, with the fields of `axes` spelled out even at their defaults."""
        name = arm_name(arm, axes, self._shared)
        elsewhere = arm.run.executor != self.members[0].run.executor and arm.run.origin != "import"
        if arm.user_label and "executor" in arm.user_label.settings:
            return name
        return f"{name} on {arm.run.executor}" if elsewhere else name

    def fixed_settings(self, axis: str) -> list[str]:
        """In words, what a sweep along `axis` holds fixed besides the benchmark: its executor, settings and plans."""
        plans = arm_name(replace(self.arms[0], distinctions=()), shared={axis, *self._shared})
        return [
            *filter(None, [self.members[0].run.executor]),
            *_phrases(self._shared),
            *self.members[0].distinctions,
            plans,
        ]

    @property
    def _shared(self) -> dict[str, Any]:
        own = self.members[0].departures.items()
        alike = {key: value for key, value in own if all(arm.settings.get(key) == value for arm in self.members)}
        return {key: value for key, value in alike.items() if not of_the_plan(key)}


def place(arm: Arm) -> str:
    """Where an arm belongs: its benchmark and its executor."""
    return " · ".join(filter(None, [arm.run.benchmark, arm.run.executor]))


def arm_name(arm: Arm, axes: Collection[str] = (), shared: Collection[str] = ()) -> str:
    """The planner and what is off its defaults, in words. An import goes by its name, and a label replaces both."""
    shown = {key: arm.settings[key] for key in axes if arm.settings.get(key) is not None}
    shown |= {key: value for key, value in arm.departures.items() if key not in shared}
    if label := arm.user_label:
        unsaid = {key: value for key, value in shown.items() if key not in label.settings}
        return ", ".join([label.text, *_phrases(unsaid), *arm.distinctions])
    phrases = [*_phrases(shown), *arm.distinctions]
    if arm.run.origin == "import" or arm.run.planner is None:
        return f"{arm.run.name} ({', '.join(phrases)})" if phrases else arm.run.name
    return ", ".join([planner_name(arm), *phrases])


def planner_name(arm: Arm) -> str:
    """Return the planner's name, marked if its plans are an upper bound, or the label that stands for it."""
    if arm.user_label and "planner" in arm.user_label.settings:
        return arm.user_label.text
    if not arm.condition.planned:
        return "no plan"
    return f"{arm.run.planner} (upper bound)" if arm.condition.upper_bound else str(arm.run.planner)


def _told_apart(arms: Sequence[Arm]) -> list[Arm]:
    """Give arms that share a name the first field in which each two differ. A paper has no run ids to do that."""
    told = []
    for twins in grouped(arms, lambda arm: (place(arm), arm_name(arm))):
        fields: dict[str, None] = {}
        for one, other in combinations(twins, 2):
            found = differences(one, other)
            fields[found[0].field if found else "data"] = None
        told += [replace(arm, distinctions=tuple(_field_in_words(arm, field) for field in fields)) for arm in twins]
    return told


def _field_in_words(arm: Arm, field: str) -> str:
    value = arm.data_hash if field == "data" else show(arm.settings.get(field))
    if "prompt" in field:  # too long to quote
        value = digest(value)
    name = field.rpartition(".")[2].replace("_", " ")
    short_value = re.sub(r"(?<=[0-9a-f]{7})[0-9a-f]{9,}", "", value)  # a hash keeps seven characters
    return f"{name} {short_value}"


def _phrases(fields: dict[str, Any]) -> list[str]:
    return [SETTINGS[key].in_words(value) for key, value in fields.items()]


def defaults_first(arm: Arm) -> tuple[object, ...]:
    """A sort key: the arm nearest the defaults comes first, and then the earliest. Its result plays no part."""
    corrupted = bool(arm.condition.corruption)
    return corrupted, arm.run.planner == "self", len(arm.departures), arm.autoregressive, arm.run.id


def varied(arm: Arm, other: Arm) -> set[str]:
    """The fields in which two arms differ, apart from those that each has at its own models' default."""
    found = {difference.field for difference in differences(arm, other)}
    if found & {"format", "budget"} and not arm.condition.get("plan_prompt"):  # given plans, which differ by format
        found.discard("planner_model.fingerprint")
    if "budget" not in arm.departures and "budget" not in other.departures:
        found.discard("budget")
    return found


def under_test(arm: Arm) -> frozenset[str]:
    """The settings in which an arm is meant to differ from its baseline, apart from its plan and its graph."""
    return frozenset(("executor", *COMPUTE) if arm.condition.bare else ())


def baseline_of(arm: Arm, arms: Iterable[Arm]) -> Arm | None:
    """Choose an arm's baseline from `arms`.

    An arm with a plan or a graph gets the bare arm of its executor that matches it best. A bare arm gets the other
    bare arm that is nearest the defaults.
    """
    bare = [other for other in arms if other.condition.bare and other.benchmark == arm.benchmark]
    own = [other for other in bare if _same_executor(arm, other)]
    if not arm.condition.bare:
        tied = best_baselines(arm, own or [other for other in bare if other.run.executor is None])
        return min(tied, key=lambda other: (len(differences(arm, other)), defaults_first(other)), default=None)
    for candidates in (own, bare):
        same_data = [other for other in candidates if other.run.dataset_id == arm.run.dataset_id]
        for rivals in (same_data, candidates):
            if rivals and (plainest := min(rivals, key=defaults_first)).ids != arm.ids:
                return plainest
    return None


def _same_executor(arm: Arm, other: Arm) -> bool:
    """Whether two arms have the same executor, by its name or by its exact model."""
    model = arm.run.model_id("executor") or ""
    return other.run.executor in (arm.run.executor, model) or other.run.model_id("executor") == model


class Variations:
    """A report's arms, and the families that they form: by baseline, by planner, by budget and so on."""

    def __init__(self, arms: Sequence[Arm]) -> None:
        benchmarks = list(dict.fromkeys(arm.run.benchmark for arm in arms))
        executors = list(dict.fromkeys(arm.run.executor for arm in sorted(arms, key=lambda arm: arm.autoregressive)))

        def order(arm: Arm) -> tuple[object, ...]:
            return benchmarks.index(arm.run.benchmark), executors.index(arm.run.executor), defaults_first(arm)

        self.arms = sorted(_told_apart(arms), key=order)
        self._baselines = {arm.ids: baseline_of(arm, self.arms) for arm in self.arms}
        self._planned = [arm for arm in self.arms if arm.condition.planned]

    def baseline(self, arm: Arm) -> Arm | None:
        """What the arm is compared with."""
        return self._baselines[arm.ids]

    def main_pairs(self) -> list[ArmFamily]:
        """For each benchmark and executor, the plan nearest the defaults against no plan, or else one arm alone."""
        families = []
        for arms in grouped(self.arms, lambda arm: (arm.run.benchmark, arm.run.executor)):
            lead = next((arm for arm in arms if arm.condition.planned), None)
            families.append(ArmFamily(self.baseline(lead), (lead,)) if lead else ArmFamily(arms[0], ()))
        return families

    def highlights(self) -> list[ArmFamily]:
        """The pairs that get a headline and a close look.

        For each benchmark, these are its main pairs with plans, on diffusion executors if it has any. A benchmark
        with no plans gives its first other pair, or else its first arm.
        """
        families = []
        for main_pairs in grouped(self.main_pairs(), lambda family: family.members[0].run.benchmark):
            with_plans = [family for family in main_pairs if family.arms]
            benchmark = main_pairs[0].members[0].run.benchmark
            pairs = [family for family in self.by_baseline(self.arms) if family.arms[0].run.benchmark == benchmark]
            diffusion = [family for family in with_plans if not family.arms[0].autoregressive]
            compared = [family for family in pairs if family.baseline]
            if with_plans:
                families += diffusion or with_plans
            elif compared:
                families.append(ArmFamily(compared[0].baseline, compared[0].arms[:1]))
            else:
                families.append(main_pairs[0])
        return families

    def by_baseline(self, arms: Iterable[Arm]) -> list[ArmFamily]:
        """Group these arms into a family for each baseline."""
        groups = grouped(arms, lambda arm: base.ids if (base := self.baseline(arm)) else place(arm))
        return [ArmFamily(self.baseline(group[0]), tuple(group)) for group in groups]

    def sweeps_of(self, axis: str) -> list[ArmFamily]:
        """The sweeps of one field of the plan: arms with one baseline that differ in that field alone."""
        candidates = [arm for arm in self._planned if axis in arm.settings]
        candidates = [arm for arm in candidates if axis == "corruption" or not arm.settings["corruption"]]
        allowed = {axis, "planner_model"} if axis == "planner" else {axis}

        def beside(arm: Arm, other: Arm) -> bool:
            one_cell = axis == "format" and arm.settings[axis] == other.settings[axis]  # of Table 2's matrix
            return varied(arm, other) <= allowed and not one_cell

        families = []
        for whole in self.by_baseline(candidates):
            clusters: list[list[Arm]] = []
            for arm in whole.arms:
                home = next((each for each in clusters if all(beside(arm, one) for one in each)), None)
                if home is None:
                    clusters.append([arm])
                else:
                    home.append(arm)
            for cluster in clusters:
                values = {arm.settings[axis] for arm in cluster}
                if len(values) > 1 or (axis == "corruption" and values != {None}):
                    families.append(ArmFamily(whole.baseline, tuple(cluster)))
        return families

    def same_plans(self) -> list[list[Arm]]:
        """Arms of several executors on the very same plans, each with a baseline. A diffusion executor comes first."""
        usable = [arm for arm in self._planned if self.baseline(arm) and arm.run.planner != "self"]
        shared = ("planner", "format", "budget", "planner_temperature", "corruption")
        found = []
        for arms in grouped(usable, lambda arm: (arm.run.benchmark, *map(arm.settings.get, shared))):
            plainest = [group[0] for group in grouped(arms, lambda arm: arm.run.executor)]
            if len(plainest) > 1:
                found.append(plainest)
        return found

    def compute(self) -> list[ArmFamily]:
        """Arms without plans that differ from their baseline in length or steps alone, then its plainest plan."""
        controls = []
        for arm in self.arms:
            if arm.condition.bare and (base := self.baseline(arm)):
                changed = varied(arm, base)
                if changed and changed <= set(COMPUTE):
                    controls.append(arm)
        families = []
        for family in self.by_baseline(controls):
            plans = [arm for arm in self._planned if self.baseline(arm) is family.baseline]
            arms = sorted(family.arms, key=lambda arm: [arm.settings.get(key) or 0 for key in reversed(COMPUTE)])
            families.append(ArmFamily(family.baseline, (*arms, *plans[:1])))
        return families

    def seeded(self) -> list[ArmFamily]:
        """Arms that stand for several seeds, with their baselines."""
        arms = [arm for arm in self.arms if len(arm.runs) > 1 or len(arm.run.seeds) > 1]
        families = self.by_baseline(arm for arm in arms if arm.condition.planned)
        shown = {arm.ids for family in families for arm in family.members}
        return families + [ArmFamily(arm, ()) for arm in arms if arm.ids not in shown]


def grouped(items: Iterable[T], key: Callable[[T], object]) -> list[list[T]]:
    """Items with equal keys together, in the order of first appearance."""
    groups: defaultdict[object, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())
