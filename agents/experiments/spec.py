"""The settings of one point of a grid, as the user gave them, and of a benchmark's data."""

from collections.abc import Callable, Iterable, Mapping
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    StringConstraints,
    ValidationError,
    create_model,
)

from agents.data.in_memory import RowsInMemory
from agents.graph.builtin import graph_type
from agents.graph.graph import GraphOptions
from agents.graph.templates import GivenTemplate
from agents.plugins import plugin_of
from executor.decoding import FAST
from store import InputError
from store.errors import unknown
from store.settings import FLAGS, OFF, Kind, Setting, names_in
from store.splits import Split

_Text = Annotated[str, StringConstraints(min_length=1)]
_Name = Annotated[_Text | None, Field(description="a name")]
_Whole = Annotated[int, Field(ge=1, le=1_000_000)]
_Multiple = Annotated[str, StringConstraints(pattern=r"^[0-9]{1,3}(\.[0-9]{1,6})?x$")]
_KINDS: Mapping[Kind, tuple[Any, str]] = {
    "name": (_Text, "a name"),
    "code": (_Text | Callable[..., Any], "a name, or FILE.py:NAME"),
    "count": (_Whole, "a whole number from 1 to 1,000,000"),
    "size": (_Whole | _Multiple, "a whole number from 1 to 1,000,000, or a multiple of the default such as 1.5x"),
    "amount": (Annotated[float, Field(ge=0, allow_inf_nan=False)], "a number, 0 or more"),
    "chance": (Annotated[float, Field(gt=0, le=1)], "above 0 and at most 1"),
    "share": (Annotated[float, Field(ge=0, le=1)], "from 0 to 1"),
    "whole": (Annotated[int, Field(ge=0, lt=2**63)], "a whole number, 0 or more"),
    "switch": (bool, "true or false"),
}

FILE_AXES = ("instruction", "shots_from")  # their values are paths

Grid = Mapping[str, tuple[Any, ...]]
"""The values of each axis. Its points are every combination of them."""


class _Axes(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    benchmark: _Name = None


def _field(row: Setting) -> Any:
    takes, described = _KINDS[row.kind]
    if row.name == "template":
        takes = takes | InstanceOf[GivenTemplate]
    if row.can_be_off:
        takes = takes | Literal["none"]
        described = f"{described}, or none"
    return takes | None, Field(None, description=described)


if TYPE_CHECKING:

    class Point(_Axes):
        """A field for each flag of the table. None leaves it to the model's preset, else to the table's default."""

        def __init__(self, **values: Any) -> None: ...
        def __getattr__(self, key: str) -> Any: ...

else:
    Point = create_model("Point", __base__=_Axes, **{key: _field(row) for key, row in FLAGS.items()})


def _date_of(value: object) -> object:
    return date.fromisoformat(value) if isinstance(value, str) else value


_Date = Annotated[date | None, BeforeValidator(_date_of), Field(description="a date such as 2025-01-31")]


class Data(BaseModel):
    """Where a benchmark's problems come from, and how they are asked and graded."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    data: Annotated[str | InstanceOf[RowsInMemory] | None, Field(description="a file's path")] = None
    split: Annotated[Split | None, Field(description="train, validation or test")] = None
    instruction: Annotated[str | None, Field(description="a file's path")] = None  # the benchmark's own
    grader: _Name = None
    problem_column: _Name = None
    gold_column: _Name = None
    id_column: _Name = None
    encoding: _Name = None
    no_header: Annotated[bool | None, Field(description="true or false")] = None
    since: _Date = None
    until: _Date = None
    limit: Annotated[Annotated[int, Field(ge=1)] | None, Field(description="a whole number, 1 or more")] = None

    def updated(self, other: "Data") -> "Data":
        return self.model_copy(update={key: value for key, value in other if value is not None})


AXES = tuple(Point.model_fields)


def checked(model: type[BaseModel], key: str, value: Any, where: str, *, strict: bool = True) -> Any:
    """One setting's value, checked. Text from the command line is not ``strict``: "64" is then a number."""
    if key not in model.model_fields:
        raise unknown(f"key in {where}" if where else "setting", key, model.model_fields)
    if value == OFF and model is Point and key in FLAGS and FLAGS[key].can_be_off and FLAGS[key].group != "decoding":
        return None  # no preset can turn it on, so off is the same point as not given
    if model is Point and key in FLAGS and FLAGS[key].kind == "code" and (callable(value) or hasattr(value, "nodes")):
        return plugin_of(value)
    if model is Point and key == "template" and isinstance(value, Mapping):
        return GivenTemplate.of(value)
    if model is Data and key == "data" and not where and not isinstance(value, str | RowsInMemory):  # from Python
        return RowsInMemory(value)
    try:
        return getattr(model.model_validate({key: value}, strict=strict), key)
    except ValidationError:
        name = f"{where}: {key}" if where else f"--{key.replace('_', '-')}"
        raise InputError(f"{name} must be {model.model_fields[key].description}, not {value!r:.80}.") from None


def grid_of(table: Mapping[str, Any], where: str, *, strict: bool = True) -> Grid:
    """A grid from a table in which each axis has one value or a list of them."""
    grid = {}
    for key, given in _with_fast_expanded(table, where).items():
        values = given if isinstance(given, list | tuple) else [given]
        if not values:
            raise InputError(f"{where or 'The flags'}: {key} has no values. Give one, or leave it out.")
        grid[key] = distinct(checked(Point, key, value, where, strict=strict) for value in values)
    return grid


def changes_of(table: Mapping[str, Any], where: str) -> dict[str, Any]:
    """The settings of a rung, a member or one call of a graph, checked."""
    if fixed := table.keys() & {"benchmark", "shots", "shots_from", *names_in("graph")}:
        key = min(fixed)
        raise InputError(f"{where or 'A graph'} cannot change {key}, which is the whole run's. Set it in the grid.")
    if table.get("fast") is False:  # which must undo the run's own
        table = {"cache": "none", "focus": OFF, "refresh": OFF, **table}
    where = where or "a graph's settings"
    return {key: checked(Point, key, value, where) for key, value in _with_fast_expanded(table, where).items()}


def _with_fast_expanded(table: Mapping[str, Any], where: str) -> dict[str, Any]:
    """The table with `fast` replaced by the settings that it stands for. Those that the table states itself win."""
    stated = dict(table)
    fast = stated.pop("fast", False)
    if not isinstance(fast, bool):
        raise InputError(f"{where or 'The flags'}: fast must be true or false, not {fast!r:.80}.")
    if fast and stated.get("cache", "dual") not in ("dual", ["dual"], ("dual",)):
        raise InputError(f"{where or 'The flags'}: fast needs the dual cache. Leave out fast or cache.")
    return {**FAST, **stated} if fast else stated


def options_of(kind: str, table: Mapping[str, Any], where: str) -> GraphOptions:
    """A built-in graph's options, checked, with the settings of its parts."""
    model = graph_type(kind).options_type
    try:
        options = model.model_validate(table)
    except ValidationError as error:
        fault = error.errors()[0]
        key = str(fault["loc"][0])
        if fault["type"] == "extra_forbidden":
            raise unknown(f"key in {where}", key, ["kind", *model.model_fields]) from None
        name = f"{where}: {key}" if where else f"--{key}"
        raise InputError(f"{name} cannot be {table[key]!r:.60}. {fault['msg']}.") from None
    for key, parts in options:
        for part in parts if isinstance(parts, list) else ():
            changes_of(part, f"{where} {key}".strip())
    return options


def flag_grid(flags: Mapping[str, Any]) -> Grid:
    """A grid from flags or keyword arguments, where text with commas is a list."""
    return grid_of({key: _listed(key, value) for key, value in flags.items() if value is not None}, "", strict=False)


def _listed(key: str, given: Any) -> Any:
    if isinstance(given, bool):
        return given
    if isinstance(given, str) and not (key in FILE_AXES and Path(given).is_file()):
        return [part.strip() for part in given.split(",")]
    values = given if isinstance(given, list | tuple) else [given]
    return [str(value) if isinstance(value, Path) else value for value in values]


def data_of(table: Mapping[str, Any], where: str) -> Data:
    return Data(**{key: checked(Data, key, value, where) for key, value in table.items() if value is not None})


def distinct(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(values))


def sized(given: int | str | None, default: int) -> int:
    """A size as a number: itself, a multiple of the default, or the default."""
    if isinstance(given, str):
        return round(float(given.removesuffix("x")) * default)
    return default if given is None else given
