"""Reading JSON that another program wrote, and checking its shape."""

from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter, ValidationError

from agents.data.tables.encodings import decode
from agents.data.tables.records import read_records
from store import InputError


def parse_document(data: bytes, path: Path, what: str, encoding: str | None = None) -> dict[str, Any]:
    """The one JSON object in `data`, which should be `what`."""
    text = decode(data, path, encoding)
    if not text.strip():
        raise InputError(f"{path} is empty. Give {what}.")
    table = read_records(path, text, frozenset(), one_per_line=True)
    if len(table) != 1:
        raise InputError(f"{path} is not {what}, which is one JSON object. Check the kind given to --from.")
    return table.rows[0].values


T = TypeVar("T")


def checked(shape: type[T], value: object, where: str, what: str) -> T:
    """`value` as a `shape`. Otherwise the error says that `where` is not `what`, and names the field."""
    try:
        return cast(T, _adapter(cast(Any, shape)).validate_python(value))
    except ValidationError as error:
        fault = error.errors(include_url=False)[0]
        field = ".".join(str(part) for part in fault["loc"])[:80]
        message = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
        if not field and fault["type"] != "value_error":
            cause = "it should be a JSON object"
        else:
            cause = f"{field} is missing" if fault["type"] == "missing" else f"{field} {message}".strip()
        raise InputError(f"{where} is not {what}: {cause}. Check the file, and the kind given to --from.") from None


@cache
def _adapter(shape: Any) -> TypeAdapter[Any]:
    return TypeAdapter(shape)
