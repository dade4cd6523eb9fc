"""An arm is one condition on one dataset, with all its seeds."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from store.condition import Condition, identity_of
from store.keys import digest
from store.records import Run
from store.settings import SEEDS, show


@dataclass(frozen=True)
class Arm:
    """Runs that differ only in their seeds, the lowest seed first."""

    runs: tuple[Run, ...]
    apart: tuple[str, ...] = ()  # in a report, what tells it from arms that have the same name, such as its dtype

    @property
    def run(self) -> Run:
        """The first run, which stands for the condition."""
        return self.runs[0]

    @cached_property
    def ids(self) -> tuple[int, ...]:
        """The runs' ids."""
        return tuple(run.id for run in self.runs)

    @property
    def condition(self) -> Condition:
        """That of its first run."""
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
        if self.run.origin == "import" or self.run.planner is None:
            return self.run.name
        shared = beside.condition.off_default.items() if beside else ()
        own = (each for each in self.condition.off_default.items() if each not in shared and each[0] not in SEEDS)
        return ",".join([self.run.planner, *(f"{key}={show(value)}" for key, value in own)])


def arms_of(runs: Iterable[Run]) -> list[Arm]:
    """Cluster runs by everything but their seeds. Imports also need one name, and seeds that tell them apart."""
    clusters: defaultdict[tuple[object, ...], list[Run]] = defaultdict(list)
    for run in runs:
        fields = identity_of(run.condition, seeds=False)
        clusters[run.dataset_id, digest(fields), run.origin == "import" and run.name].append(run)
    arms = []
    for cluster in clusters.values():
        distinct = len({seed_label(run) for run in cluster}) == len(cluster)
        by_seed = sorted(cluster, key=lambda run: (len(seed_label(run)), seed_label(run)))  # 9 before 10
        arms += [Arm(tuple(by_seed))] if distinct else [Arm((run,)) for run in cluster]
    return arms


def seed_label(run: Run) -> str:
    """The seeds that a run drew on: "42", or "42/1" with a plan seed other than the default."""
    seed, plan_seed = run.condition.seed, run.condition.value("plan_seed")
    label = show(run.seeds[0] if seed is None and run.seeds else seed)
    return f"{label}/{plan_seed}" if plan_seed else label
