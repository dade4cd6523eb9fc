"""JSON and JSON Lines, whichever the file turns out to hold."""

import json
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agents.data.tables.table import ID_NAMES, MAX_DEPTH, Row, Table, listed, plain_name, plain_names
from store import InputError
from store.display import shorten

_BETWEEN = re.compile(r"(?:[\s,]+|(?://|#)[^\n]*)*")  # blank lines, stray commas and comment lines
_SURROGATE = re.compile("[\ud800-\udfff]")
_IDS = plain_names(ID_NAMES)
_log = logging.getLogger(__name__)


def read_records(path: Path, text: str, words: frozenset[str], *, one_per_line: bool) -> Table:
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
    return Table(path, tuple(dict.fromkeys(name for row in rows for name in row.values)), tuple(rows), unit)


def _documents(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line, so that pretty-printed records read like those on one line."""
    decoder = json.JSONDecoder(
        object_pairs_hook=_object, parse_float=_float, parse_constant=lambda name: None if name == "NaN" else name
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
            _check(value, 0)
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


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        for key, value in pairs:
            if record[key] != value:
                raise ValueError(f"the key {shorten(key)} is given twice, with different values. Remove one")
    return record


def _float(text: str) -> float | str:
    return value if math.isfinite(value := float(text)) else text


def _check(value: object, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, str):
        if not value.isascii() and (half := _SURROGATE.search(value)):
            raise ValueError(f"{half[0]!a} is half of a character, as when text is cut inside an emoji. Remove it")
    elif isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            _check(item, depth + 1)


def _unwrap(path: Path, document: Any, words: frozenset[str]) -> list[Any]:
    """The records of a sole JSON value: a list, a wrapper around one, or one of the layouts that pandas writes."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    values = list(document.values())
    for key, groups in ((None, document), *document.items()):
        if records := _grouped(groups):
            if key is not None and len(document) > 1:
                _log.warning("%s: read the records under %r, and nothing beside them.", path, key)
            return records
    if isinstance(names := document.get("columns"), list) and isinstance(data := document.get("data"), list):
        fits = all(isinstance(cells, list) and len(cells) == len(names) for cells in data)
        if fits:
            return [dict(zip(map(str, names), cells, strict=True)) for cells in data]
    if values and all(isinstance(value, list) and len(value) == len(values[0]) for value in values):
        if not any(isinstance(cell, dict) for cell in values[0]):
            return [dict(zip(document, cells, strict=True)) for cells in zip(*values, strict=True)]
    elif values and all(isinstance(value, dict) for value in values):
        if any(plain_name(key) in words for key in values[0]):  # {id: record}
            return [{"id": key, **record} for key, record in document.items()]
        if all(value.keys() == values[0].keys() for value in values):  # {column: {index: value}}
            return [{name: column[index] for name, column in document.items()} for index in values[0]]
    lists = [key for key, value in document.items() if isinstance(value, list) and value and isinstance(value[0], dict)]
    fitting = [key for key in lists if any(plain_name(name) in words for name in document[key][0])]
    if not fitting and any(plain_name(key) in words and key not in lists for key in document):
        return [document]
    lists = fitting or lists
    if len(lists) > 1:
        raise InputError(f"{path} holds several lists of records ({listed(lists)}). Save the one you mean on its own.")
    if lists and len(document) > 1:
        _log.warning("%s: read the records under %r, and nothing beside them.", path, lists[0])
    return list(document[lists[0]]) if lists else [document]


def _grouped(groups: Any) -> list[Any]:
    """The records of `{id: [record, ...]}`, as evalplus writes it, where each names its own id. Otherwise none."""
    if not isinstance(groups, dict) or not all(isinstance(group, list) for group in groups.values()):
        return []
    pairs = [(key, record) for key, group in groups.items() for record in group]
    named = all(
        isinstance(record, dict) and any(str(record[name]) == key for name in record if plain_name(name) in _IDS)
        for key, record in pairs
    )
    return [record for _, record in pairs] if named else []
