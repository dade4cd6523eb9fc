"""JSON and JSON Lines, whichever the file turns out to hold."""

import json
import logging
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from agents.data.tables.table import ID_NAMES, MAX_DEPTH, DataTable, Row, listed, plain_name, plain_names
from store import InputError
from store.display import shorten

_BETWEEN = re.compile(r"(?:[\s,]+|(?://|#)[^\n]*)*")  # blank lines, stray commas and comment lines
_SURROGATE = re.compile("[\ud800-\udfff]")
_IDS = plain_names(ID_NAMES)
log = logging.getLogger(__name__)


def read_records(path: Path, text: str, words: frozenset[str], *, one_per_line: bool) -> DataTable:
    """The records in `text`. `one_per_line` says that a sole object is a record, and not a wrapper around them."""
    documents = list(_documents(path, text))
    if len(documents) == 1 and not (one_per_line and isinstance(documents[0][1], dict)):
        unit, items = "item", list(enumerate(_unwrap(path, documents[0][1], words), 1))
    else:
        unit, items = "line", documents
    rows = []
    for line, item in items:
        if not isinstance(item, dict):
            raise InputError(
                f"{path}, {unit} {line} is {shorten(json.dumps(item))}, not an object. Write each record with named "
                'values, such as {"question": "...", "answer": "..."}.'
            )
        if item:
            rows.append(Row(line, item))
    return DataTable(path, tuple(dict.fromkeys(name for row in rows for name in row.values)), tuple(rows), unit)


def _documents(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line, so that pretty-printed records read like those on one line."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_object_with_unique_keys,
        parse_float=_finite_float_or_text,
        parse_constant=lambda name: None if name == "NaN" else name,
    )
    line, start, end = 1, 0, 0
    while True:
        gap = _BETWEEN.match(text, end)
        assert gap is not None  # the pattern matches the empty string
        if gap.end() == len(text):
            return
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
            _check_value(value, 0)
        except json.JSONDecodeError as error:
            cut = error.pos >= len(text.rstrip()) or ("Unterminated" in error.msg and "\n" not in text[error.pos :])
            cause = "the file ends in the middle of it" if cut else error.msg.removesuffix(" at")
            hint = r" Write a backslash twice, as in \\frac." if "escape" in error.msg else ""
            raise InputError(
                f"{path}, line {line}: the JSON that starts here is not valid "
                f"({cause}, at line {error.lineno}, column {error.colno}).{hint}"
            ) from None
        except RecursionError:
            raise InputError(f"{path}, line {line}: values are nested more than {MAX_DEPTH} deep.") from None
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {str(error).split(';')[0]}.") from None
        yield line, value


def _object_with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        for key, value in pairs:
            if record[key] != value:
                raise ValueError(f"the key {shorten(key)} is given twice, with different values. Remove one")
    return record


def _finite_float_or_text(text: str) -> float | str:
    return value if math.isfinite(value := float(text)) else text


def _check_value(value: object, depth: int) -> None:
    """Refuse a value that could not be stored: one nested too deeply, or with half of a surrogate pair."""
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, str):
        if not value.isascii() and (half := _SURROGATE.search(value)):
            raise ValueError(f"{half[0]!a} is half of a character, as when text is cut inside an emoji. Remove it")
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check_value(item, depth + 1)


def _unwrap(path: Path, document: Any, words: frozenset[str]) -> list[Any]:
    """The records of a file that is one JSON value, in whichever layout it holds them."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict):
        return [document]
    if records := _records_grouped_by_id(document):
        return records
    for key, value in document.items():
        if records := _records_grouped_by_id(value):
            _warn_of_other_keys(path, document, key)
            return records
    from_pandas = _pandas_records(document, words)
    if from_pandas is not None:
        return from_pandas
    return _wrapped_records(path, document, words)


def _pandas_records(document: dict[str, Any], words: frozenset[str]) -> list[Any] | None:
    """The records of one of the layouts that pandas writes. None for any other object."""
    if not document:
        return None
    names, data = document.get("columns"), document.get("data")
    if isinstance(names, list) and isinstance(data, list) and _are_lists_of_length(data, len(names)):
        return [dict(zip(map(str, names), cells, strict=True)) for cells in data]
    values = list(document.values())
    first = values[0]
    if isinstance(first, list) and _are_lists_of_length(values, len(first)):  # {column: [value, ...]}
        if any(isinstance(cell, dict) for cell in first):
            return None
        return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    if all(isinstance(value, dict) for value in values):
        if _has_header_word(first, words):  # {id: record}
            return [{"id": key, **record} for key, record in document.items()]
        if all(value.keys() == first.keys() for value in values):  # {column: {index: value}}
            return [{name: column[index] for name, column in document.items()} for index in first]
    return None


def _wrapped_records(path: Path, document: dict[str, Any], words: frozenset[str]) -> list[Any]:
    """The list in a wrapper such as `{"data": [...]}`. An object that wraps none is itself the one record."""
    lists = [key for key, value in document.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    with_known_names = [key for key in lists if _has_header_word(document[key][0], words)]
    if with_known_names:
        lists = with_known_names
    elif not lists or _has_header_word(document.keys() - lists, words):
        return [document]
    if len(lists) > 1:
        raise InputError(f"{path} holds several lists of records ({listed(lists)}). Save the one you mean on its own.")
    _warn_of_other_keys(path, document, lists[0])
    return list(document[lists[0]])


def _are_lists_of_length(values: list[Any], length: int) -> bool:
    return all(isinstance(value, list) and len(value) == length for value in values)


def _has_header_word(names: Iterable[str], words: frozenset[str]) -> bool:
    return any(plain_name(name) in words for name in names)


def _warn_of_other_keys(path: Path, document: dict[str, Any], key: str) -> None:
    if len(document) > 1:
        log.warning("%s: read the records under %r, and nothing beside them.", path, key)


def _records_grouped_by_id(groups: Any) -> list[Any]:
    """The records of `{id: [record, ...]}`, as evalplus writes it. Empty unless each record repeats its id."""
    if not isinstance(groups, dict) or not all(isinstance(group, list) for group in groups.values()):
        return []
    records = []
    for key, group in groups.items():
        for record in group:
            if not isinstance(record, dict):
                return []
            if key not in [str(value) for name, value in record.items() if plain_name(name) in _IDS]:
                return []
            records.append(record)
    return records
