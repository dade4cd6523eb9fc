"""A condition: the settings, models and prompts that decide a run's text.

It is stored as one flat JSON record. `Condition` reads that record through the table in `store.settings`, so a new
setting needs no code here. A record without the new field is read as having the setting's default.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, Literal, NoReturn

from store.settings import DEFAULTS, OFF, SEEDS, SETTINGS, SINGLE, base_name, names_in, show

Role = Literal["planner", "executor", "corruption"]

# A field that ends in `_model` holds a model's identity, whose `model` is the exact id. A field that ends in `prompt`
# holds template texts. `planner` is "none" without a plan, and `seed` is None where nothing is random.
PLAN_FIELDS = (
    *("planner", "planner_model", "format", "budget", "planner_temperature", "plan_seed", "plan_prompt"),
    *("corruption", "corruption_writer", "corruption_model", "corruption_prompt"),
)
UPPER_BOUND = "the generator's own plans (an upper bound)"  # the model id of the planner `reference`
MACHINE = ("dtype", "device")  # parts of the executor's identity, under the names that filters use for them
_MODELS = ("planner", "executor", "corruption_writer")  # they have no default to depart from
# These name a text that the record also holds, so they are no part of its identity.
_LABELS = ("instruction", "shots_from", "plan_template")


class Absent(Enum):
    """Why a setting has no value."""

    OFF = "off"  # it matters, and is turned off: no threshold, no corruption
    UNUSED = "unused"  # it does not matter: a budget without a planner, steps under a threshold
    UNKNOWN = "unknown"  # another tool made the run, and did not record it


@dataclass(frozen=True, slots=True)
class Difference:
    """A field that two conditions both use, and set differently."""

    field: str
    treatment: Any
    baseline: Any

    def __str__(self) -> str:
        if "prompt" in self.field:  # whole templates are too long to quote
            return f"the wording of {self.field}"
        return f"{self.field} ({show(self.treatment)} against {show(self.baseline)})"


class Condition(dict[str, Any]):
    """Every choice that can change a run's text. As a dict, it is exactly the stored record, and cannot be changed.

    Args:
        record: The stored fields.
        defaults: Its presets' defaults, where they are not the table's.
        imported: Another tool made the run, so what the record lacks is unknown.
    """

    def __init__(
        self,
        record: Mapping[str, Any] | Iterable[tuple[str, Any]] = (),
        defaults: Mapping[str, Any] | None = None,
        imported: bool = False,
    ) -> None:
        super().__init__(record)
        self._defaults, self._imported = {**DEFAULTS, **(defaults or {})}, imported

    def _frozen(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("A condition cannot be changed. Make a copy with dict(condition).")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _frozen

    def __reduce__(self) -> tuple[Any, ...]:
        return Condition, (dict(self), self._defaults, self._imported)

    @property
    def planner(self) -> str | None:
        return self.get("planner")

    @property
    def executor(self) -> str | None:
        return self.get("executor")

    @property
    def corruption(self) -> str | None:
        return self.get("corruption")

    @property
    def graph(self) -> str:
        return self.get("graph") or SINGLE

    @property
    def template(self) -> str | None:
        """The template's name as the user gave it, whichever prompts it changes."""
        return self.get("plan_template") or self.get("template")

    @property
    def seed(self) -> int | None:
        """The seed, or None if nothing in the run is random."""
        return self.get("seed")

    @property
    def planned(self) -> bool:
        """Whether the run is known to have a planner."""
        return self.planner not in (None, OFF)

    @property
    def upper_bound(self) -> bool:
        """Whether its plans come from a problem's true structure, which no real planner is given."""
        return self.model("planner").get("model") == UPPER_BOUND

    @property
    def bare(self) -> bool:
        """Whether the run decodes once, with no plan. Planners and graphs are measured against such a run."""
        return not self.planned and self.graph == SINGLE

    @property
    def autoregressive(self) -> bool:
        """Whether the executor is an AR control."""
        served_diffusion = self.model("executor").get("diffusion")
        return self.get("max_tokens") is not None and self.get("block_length") is None and not served_diffusion

    def model(self, role: Role) -> Mapping[str, Any]:
        """The identity of the model in a role. It is empty if the role has no model."""
        return self.get(f"{role}_model") or {}

    def default(self, name: str) -> Any:
        """A setting's default for this run, which its models' presets may have changed."""
        return self._defaults.get(name)

    def state(self, name: str) -> Any:
        """A setting's value, or the `Absent` that says why it has none."""
        row = SETTINGS[name]
        if self.get(name) is not None:
            return self[name]
        if self._imported and name not in self:
            if row.group == "plan" and self.planner == OFF:
                return Absent.UNUSED
            return Absent.UNKNOWN
        if not row.used_by(self):
            return Absent.UNUSED
        left_out_as_default = not row.always_stored and name not in self
        if left_out_as_default and row.default is not None:
            return row.default
        return Absent.OFF if row.can_be_off else Absent.UNUSED

    def value(self, name: str) -> Any:
        """A setting's value, or None if it is off, unused or unknown."""
        return None if isinstance(found := self.state(name), Absent) else found

    @cached_property
    def values_by_setting(self) -> Mapping[str, Any]:
        """The `value` of every setting of the table."""
        return {name: self.value(name) for name in SETTINGS}

    @cached_property
    def in_use(self) -> Mapping[str, Any]:
        """Every field that matters to the run, except seeds. A setting that is off has the value None.

        Nested fields are flattened, as in ``executor_model.revision``.
        """
        flat: dict[str, Any] = {}
        for key in dict.fromkeys([*self, *SETTINGS]):
            value = self.state(key) if key in SETTINGS else self[key]
            if key == "corruption" and self.planned and value is Absent.UNKNOWN:
                value = Absent.OFF  # whoever imports corrupted plans says so
            if key == "planner_model" and self.planner == "self" and isinstance(value, dict):
                continue  # it repeats the executor's identity
            if value is Absent.OFF:
                flat[key] = None
            elif isinstance(value, dict):
                for part, item in value.items():
                    if item is not None:
                        flat[_part_name(key, part)] = item
            elif value is not None and not isinstance(value, Absent) and key not in SEEDS:
                flat[key] = value
        return flat

    @cached_property
    def off_default(self) -> Mapping[str, Any]:
        """The settings in use that are not at their defaults. An imported run's template is not counted."""
        ignored = (*_MODELS, "template") if self._imported else _MODELS
        found = {}
        for name in SETTINGS:
            if name in ignored or self.state(name) in (Absent.UNUSED, Absent.UNKNOWN):
                continue
            if self.value(name) != self.default(name):
                found[name] = self.value(name)
        return found

    @cached_property
    def departures(self) -> Mapping[str, Any]:
        """What the user chose: `off_default`, without steps that merely follow the length."""
        found = dict(self.off_default)
        for steps, length in (("steps", "gen_length"), ("steps_per_block", "block_length")):
            if _in_proportion(self, self._defaults, steps, length):
                found.pop(steps, None)
        return found

    @property
    def name_parts(self) -> list[str]:
        """The parts of a run's default name, after its benchmark: its models, then its `departures`."""
        late = ("template", "plan_template", "instruction", "seed")
        names = sorted(self.departures, key=lambda name: name in late)
        parts = [SETTINGS[name].in_name(self.departures[name]) for name in names]
        if (writer := self.get("corruption_writer")) not in (None, self.planner):
            parts.append(SETTINGS["corruption_writer"].in_name(writer))
        return [base_name(self.executor), base_name(self.planner), *parts]

    def differences(self, baseline: "Condition") -> list[Difference]:
        """The fields that both conditions use and set differently, except those that follow from another difference."""
        ours, theirs = self.in_use, baseline.in_use
        if not (self._imported or baseline._imported):
            ours, theirs = _with_absent_parts(ours, theirs), _with_absent_parts(theirs, ours)
        differing = [key for key, value in ours.items() if key in theirs and theirs[key] != value]
        if "executor_model" in ours and ours["executor_model"] == theirs.get("executor_model"):
            differing = [key for key in differing if key != "executor"]  # two names for one model
        if _in_proportion(ours, theirs, "steps_per_block", "block_length"):  # as many steps in all
            differing = [key for key in differing if key != "steps_per_block"]
        return [Difference(key, ours[key], theirs[key]) for key in differing if not _follows(key, differing)]


def record_of(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The record to store. A setting at its default is left out, unless it is `always_stored`."""
    return {
        key: value
        for key, value in fields.items()
        if key not in SETTINGS or SETTINGS[key].always_stored or value != SETTINGS[key].default
    }


def identity_of(record: Mapping[str, Any], *, seeds: bool = True) -> dict[str, Any]:
    """The fields that are hashed into a run's key. Those that are None are left out, so old keys stay valid."""
    ignored = _LABELS if seeds else (*_LABELS, *SEEDS)
    return {key: value for key, value in record.items() if value is not None and key not in ignored}


def of_the_plan(field: str) -> bool:
    """Whether a field, such as ``budget`` or ``planner_model.revision``, says how the plans are made."""
    return field.partition(".")[0] in (*PLAN_FIELDS, *names_in("plan"))


def _part_name(key: str, part: str) -> str:
    """The flat name of one part of a nested field, such as ``planner_model.revision``."""
    if part == "model":
        return key
    return part if key == "executor_model" and part in MACHINE else f"{key}.{part}"


def _with_absent_parts(own: Mapping[str, Any], other: Mapping[str, Any]) -> dict[str, Any]:
    """`own`, with None for each part of a model that only `other` has.

    A model's identity leaves out what is off, such as an adapter, so a missing part is a difference.
    """
    filled = dict(own)
    for key in other:
        if "_model." in key and key.partition(".")[0] in own:
            filled.setdefault(key, None)
    return filled


def _in_proportion(one: Mapping[str, Any], other: Mapping[str, Any], steps: str, length: str) -> bool:
    """Whether two records both have these steps, and as many for each token of the length."""
    if not all(record.get(name) for record in (one, other) for name in (steps, length)):
        return False
    return bool(one[steps] * other[length] == other[steps] * one[length])


def _follows(key: str, differing: Collection[str]) -> bool:
    """Whether a field differs only because another does: the field that it is part of, or a setting that brings it."""
    whole = key.partition(".")[0]
    if whole != key and whole in differing:
        return True
    brought = {field for name in differing if name in SETTINGS for field in SETTINGS[name].brings}
    return whole in brought or key in brought
