"""An arm is one condition on one dataset, with all its seeds. This module says how two arms differ."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from store.keys import digest
from store.records import Run
from store.settings import DEFAULT_TEMPLATE

SEED_FIELDS = ("seed", "plan_seed")

# Parts of the executor's identity that are settings of the machine, under the names that filters use for them.
_MACHINE = ("dtype", "device")
_PLAN_DECODING = ("planner_model.decoding", "corruption_model.decoding")  # of a diffusion model that writes plans
# Fields that change because another does. They are no further difference between two arms.
_FOLLOWS: Mapping[str, tuple[str, ...]] = {
    "planner": ("planner_model",),
    "planner_model": ("planner_model",),
    "executor": ("executor_model",),
    "executor_model": ("executor_model",),
    "format": ("plan_prompt", "corruption_prompt"),
    "budget": _PLAN_DECODING,
    "planner_temperature": _PLAN_DECODING,
    "corruption": ("corruption_writer", "corruption_model", "corruption_prompt"),
    "corruption_writer": ("corruption_model",),
    "corruption_model": ("corruption_model",),
    "template": ("prompt", "plan_prompt", "corruption_prompt"),
}


@dataclass(frozen=True, slots=True)
class Difference:
    """A field that two arms both use, and set differently."""

    field: str
    treatment: Any
    baseline: Any

    def __str__(self) -> str:
        if "prompt" in self.field:  # whole templates are too long to quote
            return f"the wording of {self.field}"
        return f"{self.field} ({show(self.treatment)} against {show(self.baseline)})"


@dataclass(frozen=True)
class Arm:
    """Runs that differ only in their seeds."""

    runs: tuple[Run, ...]

    @property
    def run(self) -> Run:
        """The first run, which stands for the condition."""
        return self.runs[0]

    @cached_property
    def ids(self) -> tuple[int, ...]:
        """The runs' ids."""
        return tuple(run.id for run in self.runs)

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The fields in use, flat (``executor_model.revision``). What an import does not record is absent."""
        condition = self.run.condition
        flat: dict[str, Any] = {"benchmark": self.run.benchmark}
        for key, value in condition.items():
            if not isinstance(value, dict):
                flat[key] = value
            elif key == "planner_model" and self.run.planner == "self":
                continue  # it is the executor
            else:
                flat |= {_part_name(key, part): item for part, item in value.items()}
        used = {key: value for key, value in flat.items() if value is not None and key not in SEED_FIELDS}
        # For these, None is a setting (no corruption, no threshold, no cut-off) rather than "unused".
        if self.run.planner not in (None, "none"):
            used.setdefault("corruption", None)
        if "block_length" in used:
            optional = ("threshold", "top_k", "top_p") if used.get("temperature") else ("threshold",)
            used |= {key: condition[key] for key in optional if key in condition}
        return used

    @cached_property
    def departures(self) -> dict[str, Any]:
        """The fields that are not at their defaults, seeds aside."""
        found = {key: value for key, value in self.run.departures.items() if key not in SEED_FIELDS}
        if self.settings.get("template", DEFAULT_TEMPLATE) != self.run.defaults.get("template", DEFAULT_TEMPLATE):
            found["template"] = self.settings.get("template")
        return found

    @property
    def name(self) -> str:
        """Its runs' name, less the parts that tell their seeds apart."""
        first, *others = (run.name.split("/") for run in self.runs)
        return "/".join(part for part in first if all(part in other for other in others)) or self.run.name

    @property
    def autoregressive(self) -> bool:
        """Whether the executor is an AR control."""
        return "max_tokens" in self.settings and "block_length" not in self.settings

    def label(self, beside: "Arm | None" = None) -> str:
        """A short name: the planner, with whatever is not at its default, less what the arm `beside` it shares."""
        if self.run.origin == "import" or self.run.planner is None:
            return self.run.name
        shared = beside.departures if beside else {}
        own = (f"{key}={show(value)}" for key, value in self.departures.items() if shared.get(key) != value)
        return ",".join([self.run.planner, *own])


def show(value: object) -> str:
    """A field's value as a filter spells it."""
    return "none" if value is None else str(value)


def _part_name(key: str, part: str) -> str:
    if part == "model":
        return key
    return part if key == "executor_model" and part in _MACHINE else f"{key}.{part}"


def arms_of(runs: Iterable[Run]) -> list[Arm]:
    """Cluster runs by everything but their seeds. Imports also need one name, and seeds that tell them apart."""
    clusters: defaultdict[tuple[object, ...], list[Run]] = defaultdict(list)
    for run in runs:
        fields = {key: value for key, value in run.condition.items() if value is not None and key not in SEED_FIELDS}
        clusters[run.dataset_id, digest(fields), run.origin == "import" and run.name].append(run)
    arms = []
    for cluster in clusters.values():
        distinct = len({seed_label(run) for run in cluster}) == len(cluster)
        arms += [Arm(tuple(cluster))] if distinct else [Arm((run,)) for run in cluster]
    return arms


def seed_label(run: Run) -> str:
    """The seeds that a run drew on: "42", or "42/1" with a plan seed other than the default."""
    seed, plan_seed = run.condition.get("seed"), run.condition.get("plan_seed")
    label = show(run.seeds[0] if seed is None and run.seeds else seed)
    return f"{label}/{plan_seed}" if plan_seed else label


def differences(treatment: Arm, baseline: Arm) -> list[Difference]:
    """How two arms differ in the fields that both use, leaving out what merely follows from another difference."""
    ours, theirs = treatment.settings, baseline.settings
    if "import" not in (treatment.run.origin, baseline.run.origin):
        ours, theirs = _with_absent_parts(ours, theirs), _with_absent_parts(theirs, ours)
    differing = [key for key, value in ours.items() if theirs.get(key, value) != value]
    if "executor_model" in ours and ours["executor_model"] == theirs.get("executor_model"):
        differing = [key for key in differing if key != "executor"]  # two names for one model
    return [Difference(key, ours[key], theirs[key]) for key in differing if not _follows(key, differing)]


def _with_absent_parts(own: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """A model's identity leaves out what is off (an adapter, thinking), so a part that one side lacks differs."""
    parts = (key for key in other if "_model." in key and key.partition(".")[0] in own)
    return {**own, **{key: None for key in parts if key not in own}}


def _follows(key: str, differing: Collection[str]) -> bool:
    root = key.partition(".")[0]
    if key in ("planner_model", "executor_model", "corruption_model"):
        differing = [other for other in differing if other != key]
    return any(not {root, key}.isdisjoint(_FOLLOWS.get(other, ())) for other in differing)


def confounds(found: Collection[Difference], named: Collection[str] = ()) -> list[Difference]:
    """The differences other than the one under test.

    Under test is the planner; failing that the corruption; failing that the fields that the user's filters name; or
    else the only field of the condition that differs. The machine and the template are under test only when named.
    """
    fields = [difference.field for difference in found]
    named = {*named, "executor"} if "executor_model" in named else named
    chosen = [field for field in fields if "." not in field and field not in (*_MACHINE, "benchmark", "template")]
    chosen += [field for field in fields if field == "planner_model.fingerprint"]  # two versions of a file of plans
    if "executor" in named:
        named = {*named, *(field for field in fields if field.startswith("executor_model."))}
    tested: Collection[str] = (
        [field for field in ("planner", "corruption") if field in fields][:1]
        or [field for field in fields if field in named]
        or (chosen if len(chosen) == 1 else [])
    )
    return [difference for difference in found if difference.field not in tested]
