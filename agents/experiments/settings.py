"""The settings of one point of a grid, as the user gave them, and of a benchmark's data."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError

from store import InputError
from store.errors import unknown

MAX_TOKENS = 1_000_000  # of a length, a step count or a budget

_Name = Annotated[Annotated[str, StringConstraints(min_length=1)] | None, Field(description="a name")]
_Whole = Annotated[int, Field(ge=1, le=MAX_TOKENS)]
_Count = Annotated[_Whole | None, Field(description="a whole number from 1 to 1,000,000")]
_Size = Annotated[
    _Whole | Annotated[str, StringConstraints(pattern=r"^[0-9]{1,3}(\.[0-9]{1,6})?x$")] | None,
    Field(description="a whole number from 1 to 1,000,000, or a multiple of the default such as 1.5x"),
]
_Amount = Annotated[Annotated[float, Field(ge=0, allow_inf_nan=False)] | None, Field(description="a number, 0 or more")]
_Off = Literal["none"]  # even where a preset turns it on
_Chance = Annotated[
    Annotated[float, Field(gt=0, le=1)] | _Off | None, Field(description="above 0 and at most 1, or none")
]
_Top = Annotated[_Whole | _Off | None, Field(description="a whole number from 1 to 1,000,000, or none")]
_Seed = Annotated[Annotated[int, Field(ge=0, lt=2**63)] | None, Field(description="a whole number, 0 or more")]
_Switch = Annotated[bool | None, Field(description="true or false")]
SWITCHED_OFF_BY_NONE = ("threshold", "top_k", "top_p")

Grid = Mapping[str, tuple[Any, ...]]
"""The values of each axis. Its points are every combination of them."""


class Point(BaseModel):
    """Each field is an axis, and a flag. None leaves it to the model's preset, else to the paper's default."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    benchmark: _Name = None
    executor: _Name = None
    planner: _Name = None
    format: _Name = None
    budget: _Size = None
    planner_temperature: _Amount = None
    plan_seed: _Seed = None
    corrupt: _Name = None
    writer: _Name = None
    template: _Name = None
    gen_length: _Size = None
    steps: _Size = None
    block_length: _Count = None
    temperature: _Amount = None
    cfg_scale: _Amount = None
    order: _Name = None
    schedule: _Name = None
    top_k: _Top = None
    top_p: _Chance = None
    ban_eos: _Switch = None
    defer_end_tokens: _Switch = None
    cache: _Name = None
    threshold: _Chance = None
    seed: _Seed = None


class Data(BaseModel):
    """Where a benchmark's problems come from, and how they are asked and graded."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    data: Annotated[str | None, Field(description="a file's path")] = None
    instruction: Annotated[str | None, Field(description="a file's path")] = None
    grader: _Name = None
    problem_column: _Name = None
    gold_column: _Name = None
    id_column: _Name = None
    limit: Annotated[Annotated[int, Field(ge=1)] | None, Field(description="a whole number, 1 or more")] = None

    def updated(self, other: "Data") -> "Data":
        return self.model_copy(update=other.model_dump(exclude_none=True))


AXES = tuple(Point.model_fields)


def checked(model: type[BaseModel], key: str, value: Any, where: str, *, strict: bool = True) -> Any:
    """One setting's value, checked. Text from the command line is not ``strict``: "64" is then a number."""
    if key not in model.model_fields:
        raise unknown(f"key in {where}" if where else "setting", key, model.model_fields)
    if key == "corrupt" and value == "none":
        return None
    try:
        return getattr(model.model_validate({key: value}, strict=strict), key)
    except ValidationError:
        name = f"{where}: {key}" if where else f"--{key.replace('_', '-')}"
        raise InputError(f"{name} must be {model.model_fields[key].description}, not {value!r:.80}.") from None


def grid_of(table: Mapping[str, Any], where: str, *, strict: bool = True) -> Grid:
    """A grid from a table in which each axis has one value or a list of them."""
    grid = {}
    for key, given in table.items():
        values = given if isinstance(given, list | tuple) else [given]
        if not values:
            raise InputError(f"{where or 'The flags'}: {key} has no values. Give one, or leave it out.")
        grid[key] = distinct(checked(Point, key, value, where, strict=strict) for value in values)
    return grid


def flag_grid(flags: Mapping[str, Any]) -> Grid:
    """A grid from flags or keyword arguments, where text with commas is a list."""
    lists = {
        key: [part.strip() for part in value.split(",")] if isinstance(value, str) else value
        for key, value in flags.items()
        if value is not None
    }
    return grid_of(lists, "", strict=False)


def data_of(table: Mapping[str, Any], where: str) -> Data:
    return Data(**{key: checked(Data, key, value, where) for key, value in table.items() if value is not None})


def distinct(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(dict.fromkeys(values))


def sized(given: int | str | None, default: int) -> int:
    """A size as a number: itself, a multiple of the default, or the default."""
    if isinstance(given, str):
        return round(float(given.removesuffix("x")) * default)
    return default if given is None else given
