"""How a model is trained, and the record that ``train`` leaves in the folder that it writes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError

from store import InputError
from store.errors import unknown

RECORD_FILE = "thinkfirst.json"
Role = Literal["planner", "executor"]
_COUNT = "a whole number above 0"


class TrainingSettings(BaseModel):
    """The keys of a preset's ``training`` table, which are also flags. Each description completes "KEY must be"."""

    model_config = ConfigDict(frozen=True, strict=True, extra="forbid", allow_inf_nan=False)

    epochs: float = Field(default=3.0, gt=0, description="a number above 0")
    batch_size: int = Field(default=16, gt=0, description=_COUNT)  # the examples of one step, over all devices
    micro_batch: int = Field(default=1, gt=0, description=_COUNT)  # the most examples in one pass; it sets the memory
    learning_rate: float = Field(default=1e-4, gt=0, description="a number above 0")
    rank: int = Field(default=16, gt=0, description=_COUNT)
    seed: int = Field(default=0, ge=0, lt=2**32, description="a whole number from 0 to 4294967295")

    @classmethod
    def checked(cls, values: Mapping[str, Any], where: str) -> Self:
        """The settings with these values. Raises `InputError` for the first that is wrong."""
        try:
            return cls(**values)
        except ValidationError as error:
            key = str(error.errors()[0]["loc"][0])
        if key not in cls.model_fields:
            raise unknown(f"key of {where}", key, cls.model_fields)
        raise InputError(f"{key} of {where} must be {cls.model_fields[key].description}, not {values[key]!r:.40}.")


class TrainingRecord(BaseModel):
    """What an adapter was trained for, from what, and how."""

    role: Role
    preset: dict[str, JsonValue]  # the defaults that the folder brings, as keys of a preset
    base: dict[str, JsonValue]  # the identity of the weights that it adapts
    run: str  # the teacher run's name
    benchmark: str
    settings: dict[str, JsonValue]
    steps: int
    validation_losses: list[tuple[int, float]] = []  # each with its step, from 0
    problems: list[str]  # the keys of those that it was trained on


def read_record(folder: str | Path) -> TrainingRecord | None:
    """The record in a model's folder. None if ``train`` did not write the folder."""
    path = Path(folder, RECORD_FILE)
    if not os.path.isfile(path):  # noqa: PTH113 - pathlib's raises on a long name
        return None
    try:
        return TrainingRecord.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError):
        raise InputError(f"{path} is damaged, or of a later thinkfirst. Copy the folder again, or upgrade.") from None
